// Random values that are drawn at their first use, under vg_set_lazy_init. The generator is counter-based, so
// such a buffer only notes the position where its draws start, and the generator moves on past them. The values
// and all later draws are then what they would have been, and a weight that a file replaces first never takes
// memory. vg_use draws them, and so do vg_array_fetch and vg_array_send for an array that came another way.
#ifndef VG_CORE_TENSOR_DRAW_H
#define VG_CORE_TENSOR_DRAW_H

#include "core/tensor/array.h"

// Both take a buffer that is undrawn.
bool vg_draw_now(vg_context *ctx, const char *caller, vg_buffer *buffer);
void vg_forget_draw(vg_context *ctx, vg_buffer *buffer);

// If the tensor is undrawn, makes it stand for vg_randn times `deviation` instead, and returns true.
bool vg_redraw_as_normal(vg_tensor tensor, double deviation);

#endif
