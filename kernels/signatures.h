// What dispatch knows about each kernel's operands. core/backend/backend.h says what they mean.
#ifndef VG_KERNELS_SIGNATURES_H
#define VG_KERNELS_SIGNATURES_H

#include "core/backend/backend.h"

// Each set has a bit per operand.
typedef struct vg_kernel_signature {
    const char *name;
    unsigned activations_in, activations_out; // in the row's layout
    unsigned fixed_in, fixed_out;             // of one type, whatever the row's are
    bool has_labels;                          // or indices, as its second input
    bool in_place;                            // the outputs exist before the call, which updates them
} vg_kernel_signature;

const vg_kernel_signature *vg_signature_of(vg_kernel kernel);

static inline bool vg_has_operand(unsigned set, int operand) {
    return set >> operand & 1;
}

#endif
