// The table of the cuda back end, and the calls that are one launch of device/pointwise.cu or one product.
#include <math.h>

#include "kernels/cuda/gpu.h"
#include "kernels/host_checks.h"

_Static_assert((int)VG_DEVICE_ADD == VG_MAP_ADD && (int)VG_DEVICE_MUL == VG_MAP_MUL &&
                   (int)VG_DEVICE_SCALE == VG_MAP_SCALE && (int)VG_DEVICE_LEAK == VG_MAP_LEAK,
               "the kernels number the maps as the host does");
_Static_assert((int)VG_DEVICE_F32 == VG_F32 && (int)VG_DEVICE_F64 == VG_F64 && (int)VG_DEVICE_U8 == VG_U8 &&
                   (int)VG_DEVICE_I32 == VG_I32 && (int)VG_DEVICE_I64 == VG_I64,
               "the kernels number the types as the host does");

static vg_launch pointwise(const char *kernel, vg_dtype dtype, int64_t count) {
    return (vg_launch){VG_POINTWISE, kernel, dtype == VG_F64 ? VG_F64 : VG_F32, .blocks = vg_blocks_for(count)};
}

static void map(vg_context *ctx, const vg_call *call) {
    vg_map_arguments p = {vg_on_device(&call->in[0]),  vg_on_device(&call->in[1]),
                          vg_on_device(&call->out[0]), vg_array_numel(&call->out[0]),
                          call->params.map.function,   call->params.map.constant};
    vg_gpu_launch(ctx, pointwise("map", call->out[0].dtype, p.count), &p, sizeof p);
}

static void fill(vg_context *ctx, const vg_array *array, const vg_array *values, int64_t inner, double factor) {
    vg_fill_arguments p = {vg_on_device(values),   vg_on_device(array),
                           vg_array_numel(array),  inner,
                           vg_array_numel(values), factor};
    vg_gpu_launch(ctx, pointwise("fill", array->dtype, p.count), &p, sizeof p);
}

void vg_gpu_start_from_bias(vg_context *ctx, const vg_array *array, const vg_array *bias) {
    fill(ctx, array, bias, vg_array_positions(array), 1);
}

static void spread(vg_context *ctx, const vg_call *call) {
    fill(ctx, &call->out[0], &call->in[0], 1, call->params.factor);
}

void vg_gpu_convert(vg_context *ctx, const vg_array *target, const vg_array *source) {
    int64_t count = vg_array_numel(target);
    vg_copy_arguments p = {vg_on_device(source), vg_on_device(target), count, count, 0, 0,
                           source->dtype,        target->dtype};
    vg_gpu_launch(ctx, pointwise("copy", source->dtype, count), &p, sizeof p);
}

// Copies between `part` and the range of `whole` that begins at `start` along the axis.
static void copy_part(vg_context *ctx, const vg_array *whole, const vg_array *part, int axis, int64_t start,
                      bool into_whole) {
    vg_axis_view view = vg_view_along(whole, axis);
    char *in_whole = vg_on_device(whole) + start * view.inner * vg_dtype_size(whole->dtype);
    int64_t length = part->shape.dims[axis] * view.inner, pitch = view.length * view.inner;
    vg_copy_arguments p = {into_whole ? vg_on_device(part) : in_whole,
                           into_whole ? in_whole : vg_on_device(part),
                           vg_array_numel(part),
                           length,
                           into_whole ? length : pitch,
                           into_whole ? pitch : length,
                           part->dtype,
                           part->dtype};
    vg_gpu_launch(ctx, pointwise("copy", part->dtype, p.count), &p, sizeof p);
}

static void concat(vg_context *ctx, const vg_call *call) {
    int axis = call->params.along.axis;
    for (int64_t i = 0, start = 0; i < VG_MAX_INPUTS && call->in[i].buffer;
         start += call->in[i++].shape.dims[axis])
        copy_part(ctx, &call->out[0], &call->in[i], axis, start, true);
}

static void slice(vg_context *ctx, const vg_call *call) {
    copy_part(ctx, &call->in[0], &call->out[0], call->params.along.axis, call->params.along.start, false);
}

static void update(vg_context *ctx, const vg_call *call) {
    const vg_update *u = &call->params.update;
    vg_update_arguments p = {vg_on_device(&call->in[0]),
                             vg_on_device(&call->out[0]),
                             vg_on_device(&call->out[1]),
                             vg_on_device(&call->out[2]),
                             vg_array_numel(&call->in[0]),
                             u->learning_rate,
                             u->weight_decay,
                             u->momentum,
                             u->beta2,
                             u->eps,
                             1 - pow(u->momentum, (double)u->step),
                             1 - pow(u->beta2, (double)u->step),
                             u->nesterov,
                             u->coupled_decay};
    vg_gpu_launch(ctx, pointwise(call->kernel == VG_KERNEL_SGD ? "sgd" : "adamw", call->in[0].dtype, p.count),
                  &p, sizeof p);
}

static vg_gpu_matrix matrix_of(const vg_array *array, bool transposed) {
    return (vg_gpu_matrix){vg_on_device(array), array->shape.dims[1], 0, transposed};
}

static void matmul(vg_context *ctx, const vg_call *call) {
    const vg_array *c = &call->out[0], *bias = &call->in[2];
    bool transpose_a = call->params.matmul.transpose_a;
    if (bias->buffer) vg_gpu_start_from_bias(ctx, c, bias);
    vg_gpu_gemm(ctx, c->dtype,
                &(vg_gpu_product){c->shape.dims[0], c->shape.dims[1], call->in[0].shape.dims[!transpose_a], 1,
                                  matrix_of(&call->in[0], transpose_a),
                                  matrix_of(&call->in[1], call->params.matmul.transpose_b), matrix_of(c, false),
                                  bias->buffer != NULL});
}

static const vg_kernel_row rows[] = {
    {VG_KERNEL_CONV_FORWARD, "direct3d", VG_WANTS_PLANAR, vg_gpu_direct, vg_gpu_direct_fit},
    {VG_KERNEL_CONV_FORWARD, "im2col3d", VG_WANTS_PLANAR, vg_gpu_unfolded, NULL},
    {VG_KERNEL_CONV_INPUT_GRAD, "direct3d", VG_WANTS_PLANAR, vg_gpu_direct, vg_gpu_direct_fit},
    {VG_KERNEL_CONV_INPUT_GRAD, "col2im3d", VG_WANTS_PLANAR, vg_gpu_unfolded, NULL},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "wgrad3d", VG_WANTS_PLANAR, vg_gpu_wgrad, vg_gpu_wgrad_fit},
    {VG_KERNEL_CONV_WEIGHT_GRAD, "im2col3d", VG_WANTS_PLANAR, vg_gpu_unfolded, NULL},
    {VG_KERNEL_MATMUL, "cublas", VG_WANTS_PLANAR, matmul, NULL},
    {VG_KERNEL_Q4K_MATMUL, "q4k_int8", VG_WANTS_PLANAR, vg_gpu_q4k_integer, vg_fit_if_rounded},
    {VG_KERNEL_Q4K_MATMUL, "q4k_exact", VG_WANTS_PLANAR, vg_gpu_q4k_exact, NULL},
    {VG_KERNEL_DEQUANTIZE, "cuda", VG_WANTS_PLANAR, vg_gpu_dequantize, NULL},
    {VG_KERNEL_MAP, "cuda", VG_WANTS_PLANAR, map, NULL},
    {VG_KERNEL_SUM, "cuda", VG_WANTS_PLANAR, vg_gpu_sum, NULL},
    {VG_KERNEL_SPREAD, "cuda", VG_WANTS_PLANAR, spread, NULL},
    {VG_KERNEL_CHANNEL_SUM, "cuda", VG_WANTS_PLANAR, vg_gpu_sum, NULL},
    {VG_KERNEL_CONCAT, "cuda", VG_WANTS_PLANAR, concat, NULL},
    {VG_KERNEL_SLICE, "cuda", VG_WANTS_PLANAR, slice, NULL},
    {VG_KERNEL_NORM, "cuda", VG_WANTS_PLANAR, vg_gpu_norm, NULL},
    {VG_KERNEL_NORM_GRAD, "cuda", VG_WANTS_PLANAR, vg_gpu_norm_grad, NULL},
    {VG_KERNEL_SOFTMAX, "cuda", VG_WANTS_PLANAR, vg_gpu_per_position, NULL},
    {VG_KERNEL_SOFTMAX_GRAD, "cuda", VG_WANTS_PLANAR, vg_gpu_per_position, NULL},
    {VG_KERNEL_CROSS_ENTROPY, "cuda", VG_WANTS_PLANAR, vg_gpu_cross_entropy, NULL},
    {VG_KERNEL_CROSS_ENTROPY_GRAD, "cuda", VG_WANTS_PLANAR, vg_gpu_per_position, NULL},
    {VG_KERNEL_DICE, "cuda", VG_WANTS_PLANAR, vg_gpu_dice, NULL},
    {VG_KERNEL_DICE_GRAD, "cuda", VG_WANTS_PLANAR, vg_gpu_per_position, NULL},
    {VG_KERNEL_SGD, "cuda", VG_WANTS_PLANAR, update, NULL},
    {VG_KERNEL_ADAMW, "cuda", VG_WANTS_PLANAR, update, NULL},
    {0},
};

const vg_backend vg_cuda_backend = {"cuda", rows};
