// Values that are not stored yet. A back end may give a buffer a formula over other arrays in place of memory.
// A kernel that knows the formula applies it as it reads; for anything else, vg_array_fetch stores the values.
// Both ways give the same bits.
#ifndef VG_CORE_BACKEND_FORMULA_H
#define VG_CORE_BACKEND_FORMULA_H

#include "core/backend/backend.h"

typedef enum vg_formula_kind {
    VG_FORMULA_NORMALIZED,      // x, factors: the activation of z = (x - mean) slope + shift
    VG_FORMULA_ACTIVATION_GRAD, // x, factors, gradient: the gradient, taken back through the activation at z
    VG_FORMULA_CONCATENATED,    // parts, one after the other along the channels
} vg_formula_kind;

// Factors are [N, 3, C], or [1, 3, C] for all samples: mean, slope and shift.
enum { VG_FORMULA_X, VG_FORMULA_FACTORS, VG_FORMULA_GRADIENT };

// The result and all operands but the factors are channels-last. No operand wraps the caller's memory.
typedef struct vg_formula {
    vg_formula_kind kind;
    vg_array result; // described only
    vg_array operands[VG_MAX_INPUTS];
    vg_map activation; // VG_MAP_RELU, VG_MAP_LEAKY_RELU, or VG_MAP_COPY for none
    void (*compute)(vg_context *ctx, const struct vg_formula *formula, const vg_array *target);
} vg_formula;

// The formula's result, which shares its operands. Absent on failure.
vg_array vg_array_defer(vg_context *ctx, const char *caller, const vg_formula *formula);

// NULL unless the array stands for a formula of this kind, in the formula's own shape.
const vg_formula *vg_formula_of(const vg_array *array, vg_formula_kind kind);

// The stored values, without changing how `array` holds them. Absent on failure.
vg_array vg_array_evaluate(vg_context *ctx, const char *caller, const vg_array *array);

// Leaves the buffer without a formula.
void vg_formula_drop(vg_context *ctx, vg_buffer *buffer);

#endif
