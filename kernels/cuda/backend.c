// The table of the cuda back end, and the calls that are one launch or one product.
#include <math.h>

#include "kernels/cuda/kernels.h"
#include "kernels/shared/host_checks.h"
#include "kernels/shared/indexing.h"

_Static_assert((int)VG_DEVICE_F32 == VG_F32 && (int)VG_DEVICE_F64 == VG_F64 && (int)VG_DEVICE_U8 == VG_U8 &&
                   (int)VG_DEVICE_I32 == VG_I32 && (int)VG_DEVICE_I64 == VG_I64,
               "the kernels number the types as the host does");

static vg_launch pointwise(const char *kernel, vg_dtype dtype, int64_t count) {
    return (vg_launch){VG_POINTWISE, kernel, dtype == VG_F64 ? VG_F64 : VG_F32, .blocks = vg_blocks_for(count)};
}

static void map(vg_context *ctx, const vg_call *call) {
    const vg_map *m = &call->params.map;
    vg_map_arguments p = {vg_index_broadcast(call),
                          vg_on_device(&call->in[0]),
                          vg_on_device(&call->in[1]),
                          vg_on_device(&call->in[2]),
                          vg_on_device(&call->out[0]),
                          vg_array_numel(&call->out[0]),
                          m->function,
                          m->constant,
                          m->high};
    vg_gpu_launch(ctx, (vg_launch){VG_MAP, "map", call->out[0].dtype, .blocks = vg_blocks_for(p.count)}, &p,
                  sizeof p);
}

static void dropout(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0];
    const vg_dropout_params *mask = &call->params.dropout;
    vg_dropout_arguments p = {vg_on_device(x),
                              vg_on_device(&call->out[0]),
                              vg_array_numel(x),
                              mask->whole_channels ? vg_array_positions(x) : 1,
                              {mask->key[0], mask->key[1]},
                              mask->threshold,
                              mask->scale};
    vg_gpu_launch(ctx, pointwise("dropout", x->dtype, p.count), &p, sizeof p);
}

void vg_gpu_start_from_bias(vg_context *ctx, const vg_array *array, const vg_array *bias) {
    vg_fill_arguments p = {vg_on_device(bias), vg_on_device(array), vg_array_numel(array),
                           vg_array_positions(array), vg_array_numel(bias)};
    vg_gpu_launch(ctx, pointwise("fill", array->dtype, p.count), &p, sizeof p);
}

void vg_gpu_convert(vg_context *ctx, const vg_array *target, const vg_array *source) {
    int64_t count = vg_array_numel(target);
    vg_copy_arguments p = {vg_on_device(source), vg_on_device(target), count, count, count,
                           source->dtype,        target->dtype};
    vg_gpu_launch(ctx, pointwise("copy", source->dtype, count), &p, sizeof p);
}

static void concat(vg_context *ctx, const vg_call *call) {
    int axis = call->params.along.axis;
    vg_axis_view view = vg_view_along(&call->out[0], axis);
    char *to = vg_on_device(&call->out[0]);
    for (const vg_array *part = call->in; part < call->in + VG_MAX_INPUTS && part->buffer; part++) {
        vg_copy_arguments p = {
            vg_on_device(part),       to,          vg_array_numel(part), part->shape.dims[axis] * view.inner,
            view.length * view.inner, part->dtype, part->dtype};
        vg_gpu_launch(ctx, pointwise("copy", part->dtype, p.count), &p, sizeof p);
        to += p.length * vg_dtype_size(part->dtype);
    }
}

static void rearrange(vg_context *ctx, const vg_call *call) {
    vg_rearrange_arguments p = {vg_index_copy(ctx, call), vg_array_numel(&call->out[0])};
    vg_gpu_launch(ctx, pointwise("rearrange", call->out[0].dtype, p.count), &p, sizeof p);
}

// The tables are uploaded for each launch, which does not wait.
static void resample(vg_context *ctx, const vg_call *call) {
    vg_stored_taps tables = vg_index_taps(ctx, call);
    if (!tables.block) return;
    char *copy = vg_gpu_take(ctx, tables.bytes, call->op);
    if (copy) {
        bool pools = call->kernel == VG_KERNEL_MAX_POOL;
        const char *kernel = pools                                     ? "max_pool"
                             : call->kernel == VG_KERNEL_MAX_POOL_GRAD ? "max_pool_grad"
                                                                       : "resample";
        vg_resample_arguments p = {tables.table, vg_on_device(&call->in[0]), vg_on_device(&call->out[0]),
                                   (int *)vg_on_device(pools ? &call->out[1] : &call->in[1]),
                                   vg_array_numel(&call->out[0])};
        p.table.starts = (const vg_index *)copy;
        p.table.taps = (const vg_tap *)(copy + ((const char *)tables.table.taps - (const char *)tables.block));
        ctx->device->upload(ctx, copy, tables.block, tables.bytes);
        vg_gpu_launch(ctx,
                      (vg_launch){VG_RESAMPLE, kernel, call->in[0].dtype, .blocks = vg_blocks_for(p.count)}, &p,
                      sizeof p);
        vg_gpu_give(ctx, copy, tables.bytes);
    }
    vg_give_data(ctx, tables.block, tables.bytes);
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
    const int64_t *size = array->shape.dims + array->shape.rank - 2;
    return (vg_gpu_matrix){vg_on_device(array), size[1], size[0] * size[1], transposed};
}

static void matmul(vg_context *ctx, const vg_call *call) {
    const vg_array *c = &call->out[0], *bias = &call->in[2];
    bool transpose_a = call->params.matmul.transpose_a;
    int stacked = c->shape.rank - 2;
    if (bias->buffer) vg_gpu_start_from_bias(ctx, c, bias);
    vg_gpu_gemm(ctx, c->dtype,
                &(vg_gpu_product){c->shape.dims[stacked], c->shape.dims[stacked + 1],
                                  call->in[0].shape.dims[stacked + !transpose_a],
                                  vg_shape_span(&c->shape, 0, stacked), matrix_of(&call->in[0], transpose_a),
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
    {VG_KERNEL_REDUCE, "cuda", VG_WANTS_PLANAR, vg_gpu_reduce, NULL},
    {VG_KERNEL_ARGMAX, "cuda", VG_WANTS_PLANAR, vg_gpu_argmax, NULL},
    {VG_KERNEL_DROPOUT, "cuda", VG_WANTS_PLANAR, dropout, NULL},
    {VG_KERNEL_CONCAT, "cuda", VG_WANTS_PLANAR, concat, NULL},
    {VG_KERNEL_REARRANGE, "cuda", VG_WANTS_PLANAR, rearrange, NULL},
    {VG_KERNEL_RESAMPLE, "cuda", VG_WANTS_PLANAR, resample, NULL},
    {VG_KERNEL_RESAMPLE_GRAD, "cuda", VG_WANTS_PLANAR, resample, NULL},
    {VG_KERNEL_MAX_POOL, "cuda", VG_WANTS_PLANAR, resample, NULL},
    {VG_KERNEL_MAX_POOL_GRAD, "cuda", VG_WANTS_PLANAR, resample, NULL},
    {VG_KERNEL_NORM, "cuda", VG_WANTS_PLANAR, vg_gpu_norm, NULL},
    {VG_KERNEL_NORM_GRAD, "cuda", VG_WANTS_PLANAR, vg_gpu_norm_grad, NULL},
    {VG_KERNEL_TRACK_MOMENTS, "cuda", VG_WANTS_PLANAR, vg_gpu_track_moments, NULL},
    {VG_KERNEL_ROW_NORM, "cuda", VG_WANTS_PLANAR, vg_gpu_row_norm, NULL},
    {VG_KERNEL_ROW_NORM_GRAD, "cuda", VG_WANTS_PLANAR, vg_gpu_row_norm, NULL},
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

const vg_backend vg_cuda_backend = {"cuda", rows, NULL};
