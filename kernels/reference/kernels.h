// The reference kernels. Their floating-point operands are f64.
#ifndef VG_KERNELS_REFERENCE_KERNELS_H
#define VG_KERNELS_REFERENCE_KERNELS_H

#include "core/backend.h"

void vg_reference_conv_forward(vg_context *ctx, const vg_call *call);
void vg_reference_conv_input_grad(vg_context *ctx, const vg_call *call);
void vg_reference_conv_weight_grad(vg_context *ctx, const vg_call *call);
void vg_reference_matmul(vg_context *ctx, const vg_call *call);
void vg_reference_q4k_matmul(vg_context *ctx, const vg_call *call);
void vg_reference_dequantize(vg_context *ctx, const vg_call *call);
void vg_reference_map(vg_context *ctx, const vg_call *call);
void vg_reference_sum(vg_context *ctx, const vg_call *call);
void vg_reference_spread(vg_context *ctx, const vg_call *call);
void vg_reference_channel_sum(vg_context *ctx, const vg_call *call);
void vg_reference_concat(vg_context *ctx, const vg_call *call);
void vg_reference_slice(vg_context *ctx, const vg_call *call);
void vg_reference_norm(vg_context *ctx, const vg_call *call);
void vg_reference_norm_grad(vg_context *ctx, const vg_call *call);
void vg_reference_softmax(vg_context *ctx, const vg_call *call);
void vg_reference_softmax_grad(vg_context *ctx, const vg_call *call);
void vg_reference_cross_entropy(vg_context *ctx, const vg_call *call);
void vg_reference_cross_entropy_grad(vg_context *ctx, const vg_call *call);
void vg_reference_dice(vg_context *ctx, const vg_call *call);
void vg_reference_dice_grad(vg_context *ctx, const vg_call *call);
void vg_reference_sgd(vg_context *ctx, const vg_call *call);
void vg_reference_adamw(vg_context *ctx, const vg_call *call);

static inline const double *vg_input(const vg_call *call, int index) {
    return vg_array_data(&call->in[index]);
}

static inline double *vg_output(const vg_call *call, int index) {
    return vg_array_data(&call->out[index]);
}

#endif
