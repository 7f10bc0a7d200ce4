#include "kernels/dispatch.h"
#include "kernels/reference/kernels.h"
#include "kernels/reference/reference.h"

static const vg_kernel_function in_f64[VG_KERNEL_COUNT] = {
    [VG_KERNEL_CONV_FORWARD] = vg_reference_conv_forward,
    [VG_KERNEL_CONV_INPUT_GRAD] = vg_reference_conv_input_grad,
    [VG_KERNEL_CONV_WEIGHT_GRAD] = vg_reference_conv_weight_grad,
    [VG_KERNEL_MATMUL] = vg_reference_matmul,
    [VG_KERNEL_Q4K_MATMUL] = vg_reference_q4k_matmul,
    [VG_KERNEL_DEQUANTIZE] = vg_reference_dequantize,
    [VG_KERNEL_MAP] = vg_reference_map,
    [VG_KERNEL_REDUCE] = vg_reference_reduce,
    [VG_KERNEL_ARGMAX] = vg_reference_argmax,
    [VG_KERNEL_DROPOUT] = vg_reference_dropout,
    [VG_KERNEL_CONCAT] = vg_reference_concat,
    [VG_KERNEL_REARRANGE] = vg_reference_rearrange,
    [VG_KERNEL_RESAMPLE] = vg_reference_resample,
    [VG_KERNEL_RESAMPLE_GRAD] = vg_reference_resample_grad,
    [VG_KERNEL_MAX_POOL] = vg_reference_max_pool,
    [VG_KERNEL_MAX_POOL_GRAD] = vg_reference_max_pool_grad,
    [VG_KERNEL_NORM] = vg_reference_norm,
    [VG_KERNEL_NORM_GRAD] = vg_reference_norm_grad,
    [VG_KERNEL_TRACK_MOMENTS] = vg_reference_track_moments,
    [VG_KERNEL_ROW_NORM] = vg_reference_row_norm,
    [VG_KERNEL_ROW_NORM_GRAD] = vg_reference_row_norm_grad,
    [VG_KERNEL_SOFTMAX] = vg_reference_softmax,
    [VG_KERNEL_SOFTMAX_GRAD] = vg_reference_softmax_grad,
    [VG_KERNEL_CROSS_ENTROPY] = vg_reference_cross_entropy,
    [VG_KERNEL_CROSS_ENTROPY_GRAD] = vg_reference_cross_entropy_grad,
    [VG_KERNEL_DICE] = vg_reference_dice,
    [VG_KERNEL_DICE_GRAD] = vg_reference_dice_grad,
    [VG_KERNEL_SGD] = vg_reference_sgd,
    [VG_KERNEL_ADAMW] = vg_reference_adamw,
};

static vg_array widen(vg_context *ctx, const vg_array *array) {
    bool narrow = array->dtype == VG_F32 || array->dtype == VG_Q4_K;
    return vg_array_as(ctx, "reference", array, narrow ? VG_F64 : array->dtype, VG_PLANAR);
}

void vg_reference_run(vg_context *ctx, const vg_call *call) {
    vg_call wide = *call;
    for (int i = 0; i < VG_MAX_INPUTS; i++) wide.in[i] = widen(ctx, &call->in[i]);
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) wide.out[i] = widen(ctx, &call->out[i]);
    if (vg_ok(ctx)) in_f64[call->kernel](ctx, &wide);
    for (int i = 0; i < VG_MAX_OUTPUTS && vg_ok(ctx); i++)
        if (wide.out[i].buffer != call->out[i].buffer) vg_array_copy(ctx, &call->out[i], &wide.out[i]);
    vg_call_drop_inputs(ctx, &wide);
    vg_call_drop_outputs(ctx, &wide);
}

#define ROW(kernel, algorithm) \
    { kernel, algorithm, VG_WANTS_PLANAR, vg_reference_run, NULL }

// clang-format off
static const vg_kernel_row rows[] = {
    ROW(VG_KERNEL_CONV_FORWARD, "im2col3d"),
    ROW(VG_KERNEL_CONV_INPUT_GRAD, "col2im3d"),
    ROW(VG_KERNEL_CONV_WEIGHT_GRAD, "im2col3d"),
    ROW(VG_KERNEL_MATMUL, "openblas"),
    ROW(VG_KERNEL_Q4K_MATMUL, "openblas"),
    ROW(VG_KERNEL_DEQUANTIZE, "loops"),
    ROW(VG_KERNEL_MAP, "loops"),
    ROW(VG_KERNEL_REDUCE, "loops"),
    ROW(VG_KERNEL_ARGMAX, "loops"),
    ROW(VG_KERNEL_DROPOUT, "loops"),
    ROW(VG_KERNEL_CONCAT, "loops"),
    ROW(VG_KERNEL_REARRANGE, "loops"),
    ROW(VG_KERNEL_RESAMPLE, "loops"),
    ROW(VG_KERNEL_RESAMPLE_GRAD, "loops"),
    ROW(VG_KERNEL_MAX_POOL, "loops"),
    ROW(VG_KERNEL_MAX_POOL_GRAD, "loops"),
    ROW(VG_KERNEL_NORM, "loops"),
    ROW(VG_KERNEL_NORM_GRAD, "loops"),
    ROW(VG_KERNEL_TRACK_MOMENTS, "loops"),
    ROW(VG_KERNEL_ROW_NORM, "loops"),
    ROW(VG_KERNEL_ROW_NORM_GRAD, "loops"),
    ROW(VG_KERNEL_SOFTMAX, "loops"),
    ROW(VG_KERNEL_SOFTMAX_GRAD, "loops"),
    ROW(VG_KERNEL_CROSS_ENTROPY, "loops"),
    ROW(VG_KERNEL_CROSS_ENTROPY_GRAD, "loops"),
    ROW(VG_KERNEL_DICE, "loops"),
    ROW(VG_KERNEL_DICE_GRAD, "loops"),
    ROW(VG_KERNEL_SGD, "loops"),
    ROW(VG_KERNEL_ADAMW, "loops"),
    {0},
};
// clang-format on

const vg_backend vg_reference_backend = {"reference", rows, NULL};
