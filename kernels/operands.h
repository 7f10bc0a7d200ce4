// Bringing a call's operands into the types and the layout that a row states, and its results back.
#ifndef VG_KERNELS_OPERANDS_H
#define VG_KERNELS_OPERANDS_H

#include "kernels/rows.h"

// The set of the operands' types, but for those that the kernel fixes.
unsigned vg_types_of(const vg_call *call);

// Changes the operands' descriptions, not their buffers, to the types in which a row with `types` gets them.
// False if one of them cannot be widened to any of those.
bool vg_describe_in_types(vg_call *call, unsigned types);

// `prepared` becomes the call that the row runs: it owns its operands, and they are where the row runs. Always
// follow this with vg_finish_operands, which gives `call` its results unless an error is recorded.
bool vg_prepare_operands(vg_context *ctx, const vg_kernel_row *row, const vg_call *call, vg_call *prepared);
bool vg_finish_operands(vg_context *ctx, vg_call *prepared, vg_call *call);

#endif
