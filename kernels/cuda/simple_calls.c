// The calls on planar values that are one launch or one product.
#include "kernels/cuda/kernels.h"

_Static_assert((int)VG_DEVICE_F32 == VG_F32 && (int)VG_DEVICE_F64 == VG_F64 && (int)VG_DEVICE_U8 == VG_U8 &&
                   (int)VG_DEVICE_I32 == VG_I32 && (int)VG_DEVICE_I64 == VG_I64,
               "the kernels number the types as the host does");

enum { PACK_BYTES = 16 };

// The threads that a kernel wants for the packs of device/stream.cuh. If it cannot use packs, they take more
// turns.
static int64_t packs_of(const vg_array *array) {
    return vg_ceil_div(vg_array_numel(array) * vg_dtype_size(array->dtype), PACK_BYTES);
}

// The kernels that move any type are given VG_F32, whose module has them.
static vg_launch pointwise(const char *kernel, vg_dtype dtype, int64_t count) {
    return (vg_launch){VG_POINTWISE, kernel, dtype, .blocks = vg_blocks_for(count)};
}

void vg_gpu_map(vg_context *ctx, const vg_call *call) {
    const vg_map *m = &call->params.map;
    vg_map_arguments p = {vg_index_broadcast(call),
                          vg_on_device(&call->in[0]),
                          vg_on_device(&call->in[1]),
                          vg_on_device(&call->in[2]),
                          vg_on_device(&call->out[0]),
                          vg_array_numel(&call->out[0]),
                          m->function,
                          vg_constant_of(m->constant),
                          vg_constant_of(m->constant - 1),
                          vg_constant_of(m->high)};
    vg_gpu_launch(
        ctx, (vg_launch){VG_MAP, "map", call->out[0].dtype, .blocks = vg_blocks_for(packs_of(&call->out[0]))},
        &p, sizeof p);
}

void vg_gpu_dropout(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0];
    const vg_dropout_params *mask = &call->params.dropout;
    vg_dropout_arguments p = {vg_on_device(x),
                              vg_on_device(&call->out[0]),
                              vg_array_numel(x),
                              mask->whole_channels ? vg_array_positions(x) : 1,
                              {mask->key[0], mask->key[1]},
                              mask->threshold,
                              vg_constant_of(mask->scale)};
    vg_gpu_launch(ctx, pointwise("dropout", x->dtype, packs_of(x)), &p, sizeof p);
}

void vg_gpu_start_from_bias(vg_context *ctx, const vg_array *array, const vg_array *bias) {
    vg_fill_arguments p = {vg_on_device(bias), vg_on_device(array), vg_array_numel(array),
                           vg_array_positions(array), vg_array_numel(bias)};
    vg_gpu_launch(ctx, pointwise("fill", array->dtype, packs_of(array)), &p, sizeof p);
}

static void change_type(vg_context *ctx, const vg_call *call, void *to) {
    int64_t count = vg_array_numel(&call->in[0]);
    vg_copy_arguments p = {vg_on_device(&call->in[0]), to, count, count, count, call->in[0].dtype,
                           call->out[0].dtype};
    vg_gpu_launch(ctx, pointwise("copy", VG_F32, count), &p, sizeof p);
}

static void change_layout(vg_context *ctx, const void *from, const vg_array *y) {
    int64_t channels = y->shape.dims[1], positions = vg_array_positions(y);
    bool to_planar = y->layout == VG_PLANAR;
    vg_transpose_arguments p = {from,
                                vg_on_device(y),
                                y->shape.dims[0],
                                to_planar ? positions : channels,
                                to_planar ? channels : positions,
                                vg_dtype_size(y->dtype)};
    int64_t tiles = vg_ceil_div(channels, VG_TRANSPOSE_TILE) * vg_ceil_div(positions, VG_TRANSPOSE_TILE);
    vg_gpu_launch(ctx, (vg_launch){VG_POINTWISE, "transpose", VG_F32, .blocks = p.matrices * tiles}, &p,
                  sizeof p);
}

void vg_gpu_convert(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0], *y = &call->out[0];
    if (vg_array_has_layout(x, y->layout)) {
        change_type(ctx, call, vg_on_device(y));
    } else if (x->dtype == y->dtype) {
        change_layout(ctx, vg_on_device(x), y);
    } else {
        void *between = vg_gpu_take(ctx, y->buffer->bytes, call->op);
        change_type(ctx, call, between);
        change_layout(ctx, between, y);
        vg_gpu_give(ctx, between, y->buffer->bytes);
    }
}

// Moves 16 bytes at a time if every row starts and ends at a multiple of that. The types must be the same.
static void widen_copy(vg_copy_arguments *p) {
    int64_t width = PACK_BYTES / vg_dtype_size((vg_dtype)p->from_type);
    if ((uintptr_t)p->to % PACK_BYTES || p->length % width || p->pitch % width) return;
    *p = (vg_copy_arguments){
        p->from,           p->to, p->count / width, p->length / width, p->pitch / width, VG_DEVICE_16_BYTES,
        VG_DEVICE_16_BYTES};
}

void vg_gpu_copy_part(vg_context *ctx, const vg_array *part, void *to, int64_t length, int64_t pitch) {
    vg_copy_arguments p = {vg_on_device(part), to,         vg_array_numel(part), length, pitch,
                           part->dtype,        part->dtype};
    widen_copy(&p);
    vg_gpu_launch(ctx, pointwise("copy", VG_F32, p.count), &p, sizeof p);
}

void vg_gpu_concat(vg_context *ctx, const vg_call *call) {
    int axis = call->params.along.axis;
    vg_axis_view view = vg_view_along(&call->out[0], axis);
    char *to = vg_on_device(&call->out[0]);
    for (const vg_array *part = call->in; part < call->in + VG_MAX_INPUTS && part->buffer; part++) {
        int64_t length = part->shape.dims[axis] * view.inner;
        vg_gpu_copy_part(ctx, part, to, length, view.length * view.inner);
        to += length * vg_dtype_size(part->dtype);
    }
}

void vg_gpu_rearrange(vg_context *ctx, const vg_call *call) {
    vg_rearrange_arguments p = {vg_index_copy(ctx, call), vg_array_numel(&call->out[0])};
    vg_gpu_launch(ctx, pointwise("rearrange", VG_F32, p.count), &p, sizeof p);
}

// The tables are uploaded for each launch, which does not wait.
vg_stored_taps vg_gpu_take_taps(vg_context *ctx, const vg_call *call) {
    vg_stored_taps on_host = vg_index_taps(ctx, call), tables = on_host;
    if (!on_host.block) return tables;
    char *copy = tables.block = vg_gpu_take(ctx, tables.bytes, call->op);
    if (copy) {
        tables.table.starts = (const vg_index *)copy;
        tables.table.taps =
            (const vg_tap *)(copy + ((const char *)on_host.table.taps - (const char *)on_host.block));
        ctx->device->upload(ctx, copy, on_host.block, tables.bytes);
    }
    vg_give_data(ctx, on_host.block, on_host.bytes);
    return tables;
}

void vg_gpu_resample(vg_context *ctx, const vg_call *call) {
    vg_stored_taps tables = vg_gpu_take_taps(ctx, call);
    if (!tables.block) return;
    bool pools = call->kernel == VG_KERNEL_MAX_POOL;
    const char *kernel = pools                                     ? "max_pool"
                         : call->kernel == VG_KERNEL_MAX_POOL_GRAD ? "max_pool_grad"
                                                                   : "resample";
    vg_resample_arguments p = {tables.table, vg_on_device(&call->in[0]), vg_on_device(&call->out[0]),
                               (int *)vg_on_device(pools ? &call->out[1] : &call->in[1]),
                               vg_array_numel(&call->out[0])};
    vg_gpu_launch(ctx, (vg_launch){VG_RESAMPLE, kernel, call->in[0].dtype, .blocks = vg_blocks_for(p.count)},
                  &p, sizeof p);
    vg_gpu_give(ctx, tables.block, tables.bytes);
}

static vg_gpu_matrix matrix_of(const vg_array *array, bool transposed) {
    const int64_t *size = array->shape.dims + array->shape.rank - 2;
    return (vg_gpu_matrix){vg_on_device(array), size[1], size[0] * size[1], transposed};
}

void vg_gpu_matmul(vg_context *ctx, const vg_call *call) {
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
