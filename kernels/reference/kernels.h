// The reference kernels. Their floating-point operands are f64.
#ifndef VG_KERNELS_REFERENCE_KERNELS_H
#define VG_KERNELS_REFERENCE_KERNELS_H

#include "core/backend/backend.h"

void vg_reference_conv_forward(vg_context *ctx, const vg_call *call);
void vg_reference_conv_input_grad(vg_context *ctx, const vg_call *call);
void vg_reference_conv_weight_grad(vg_context *ctx, const vg_call *call);
void vg_reference_matmul(vg_context *ctx, const vg_call *call);
void vg_reference_q4k_matmul(vg_context *ctx, const vg_call *call);
void vg_reference_dequantize(vg_context *ctx, const vg_call *call);
void vg_reference_map(vg_context *ctx, const vg_call *call);
void vg_reference_reduce(vg_context *ctx, const vg_call *call);
void vg_reference_argmax(vg_context *ctx, const vg_call *call);
void vg_reference_dropout(vg_context *ctx, const vg_call *call);
void vg_reference_concat(vg_context *ctx, const vg_call *call);
void vg_reference_rearrange(vg_context *ctx, const vg_call *call);
void vg_reference_gather(vg_context *ctx, const vg_call *call);
void vg_reference_scatter(vg_context *ctx, const vg_call *call);
void vg_reference_grid_sample(vg_context *ctx, const vg_call *call);
void vg_reference_grid_sample_grad(vg_context *ctx, const vg_call *call);
void vg_reference_resample(vg_context *ctx, const vg_call *call);
void vg_reference_resample_grad(vg_context *ctx, const vg_call *call);
void vg_reference_max_pool(vg_context *ctx, const vg_call *call);
void vg_reference_max_pool_grad(vg_context *ctx, const vg_call *call);
void vg_reference_norm(vg_context *ctx, const vg_call *call);
void vg_reference_norm_grad(vg_context *ctx, const vg_call *call);
void vg_reference_track_moments(vg_context *ctx, const vg_call *call);
void vg_reference_row_norm(vg_context *ctx, const vg_call *call);
void vg_reference_row_norm_grad(vg_context *ctx, const vg_call *call);
void vg_reference_softmax(vg_context *ctx, const vg_call *call);
void vg_reference_softmax_grad(vg_context *ctx, const vg_call *call);
void vg_reference_cross_entropy(vg_context *ctx, const vg_call *call);
void vg_reference_cross_entropy_grad(vg_context *ctx, const vg_call *call);
void vg_reference_dice(vg_context *ctx, const vg_call *call);
void vg_reference_dice_grad(vg_context *ctx, const vg_call *call);
void vg_reference_sum_squares(vg_context *ctx, const vg_call *call);
void vg_reference_scale(vg_context *ctx, const vg_call *call);
void vg_reference_sgd(vg_context *ctx, const vg_call *call);
void vg_reference_adamw(vg_context *ctx, const vg_call *call);

static inline const double *vg_input(const vg_call *call, int index) {
    return vg_array_data(&call->in[index]);
}

static inline double *vg_output(const vg_call *call, int index) {
    return vg_array_data(&call->out[index]);
}

// The index on each axis of row-major element `element`.
static inline void vg_unravel(const vg_shape *shape, int64_t element, int64_t index[VG_MAX_RANK]) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        index[axis] = element % shape->dims[axis];
        element /= shape->dims[axis];
    }
}

// The reverse, where an axis of size 1 takes any index.
static inline int64_t vg_ravel(const vg_shape *shape, const int64_t index[VG_MAX_RANK]) {
    int64_t element = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1) element = element * shape->dims[axis] + index[axis];
    return element;
}

#endif
