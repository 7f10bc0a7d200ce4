// A convolution whose weight has a low-rank adapter folded in: it runs on W + B A, at the cost of a plain one.
// The sum is made again for the input gradient, so the tape keeps only what the module holds anyway.
#ifndef VG_OPS_LOW_RANK_H
#define VG_OPS_LOW_RANK_H

#include "graph/op.h"

// The op's inputs after the first three, and the places of the same two among its saved arrays.
enum { VG_LOW_RANK_A = 3, VG_LOW_RANK_B };
enum { VG_SAVED_A = 2, VG_SAVED_B };

// As vg_conv3d or vg_conv_transpose3d with one group, for a weight without an adapter of its own. `b` is
// scaled.
vg_tensor vg_folded_conv(bool transposed, vg_tensor input, vg_tensor weight, vg_tensor bias, vg_tensor a,
                         vg_tensor b, const vg_conv_options *options);

// W + B A, in the type of A. Absent on failure.
vg_array vg_folded_weight(vg_context *ctx, const char *op, const vg_array *weight, const vg_array *a,
                          const vg_array *b);

// Gives A and B their gradients, where the weight's is that of the convolution from `x` to `y`. `whole` is that
// gradient if the step has it already, or absent.
void vg_low_rank_gradients(vg_step *step, const vg_array *x, const vg_array *y, const vg_array *whole);

#endif
