// The rows that pass over packed values once or twice: maps, sums and norms.
#include "kernels/cuda/packed/rows.h"
#include "kernels/cuda/packed/sums.h"

// The kernels count samples times channels in 32 bits.
enum { MOST_ROWS = 1 << 26 };

static vg_fit fit_if(bool suits, const vg_array *array) {
    return suits && array->shape.dims[0] * array->shape.dims[1] <= MOST_ROWS ? VG_FIT_GOOD : VG_FIT_NONE;
}

static const float *floats_of(const vg_array *array) {
    return (const float *)vg_on_device(array);
}

static int64_t padded_channels(const vg_context *ctx, const vg_packed_part *part) {
    return (int64_t)part->chunks * VG_CHUNK_BYTES / vg_packed_element_bytes(ctx);
}

// The array, if the call may write over it.
static const vg_array *if_spare(const vg_context *ctx, const vg_call *call, const vg_array *array) {
    bool is_own = array == &call->in[0] || array->buffer->references == 1;
    return call->may_overwrite_input && !ctx->verify && is_own ? array : NULL;
}

// ---- Maps ----

// What networks do between their layers. Powers, logarithms and losses need more bits, and are left to f32.
static bool may_be_narrow(vg_map_function function) {
    switch (function) {
    case VG_MAP_ADD:
    case VG_MAP_SUB:
    case VG_MAP_MUL:
    case VG_MAP_MUL_SCALAR:
    case VG_MAP_NEG:
    case VG_MAP_RELU:
    case VG_MAP_LEAKY_RELU:
    case VG_MAP_ELU:
    case VG_MAP_ELU_GRAD:
    case VG_MAP_GELU:
    case VG_MAP_GELU_GRAD:
    case VG_MAP_GELU_TANH:
    case VG_MAP_GELU_TANH_GRAD:
    case VG_MAP_SILU:
    case VG_MAP_SILU_GRAD: return true;
    default: return false;
    }
}

// Going forward, a planar input may be a target or a constant, whose bits must not be lost. A planar gradient
// is packed instead, which is less work than unpacking the saved values and packing the result again.
vg_fit vg_gpu_packed_map_fit(const vg_context *ctx, const vg_call *call) {
    const vg_array *a = &call->in[0], *b = call->in[1].buffer ? &call->in[1] : a;
    return fit_if(vg_is_packed(ctx, b, VG_MAY_BE_NORMALIZED) &&
                      (call->gives_gradient || vg_is_packed(ctx, a, VG_MAY_BE_NORMALIZED)) &&
                      may_be_narrow(call->params.map.function) && !call->in[2].buffer &&
                      vg_shape_equal(a->shape, b->shape) && vg_shape_equal(a->shape, call->out[0].shape),
                  a);
}

void vg_gpu_packed_map(vg_context *ctx, const vg_call *call) {
    int count = call->in[1].buffer ? 2 : 1;
    vg_packed_input inputs[2];
    vg_packed_map_arguments p = {.constant = (float)call->params.map.constant};
    for (int i = 0; i < count; i++) {
        inputs[i] = vg_begin_packed_input(ctx, call->op, &call->in[i], VG_MAY_BE_NORMALIZED);
        p.in[i] = inputs[i].operand.parts[0];
    }
    p.out = vg_packed_output(ctx, call->op, &call->out[0], if_spare(ctx, call, &call->in[0])).parts[0];
    const int constants[] = {vg_packed_element_bytes(ctx), call->params.map.function, count};
    p.grid = vg_stream_grid_for(&call->out[0], vg_chunks_for(p.out.channels, constants[0]), VG_WIDEST_SPAN,
                                INT32_MAX);
    vg_gpu_launch(ctx,
                  (vg_launch){VG_PACKED_MAP, "packed_map", VG_F32, vg_blocks_of_grid(&p.grid),
                              .constants = constants, .constant_count = VG_COUNT_OF(constants)},
                  &p, sizeof p);
    for (int i = 0; i < count; i++) vg_end_packed_input(ctx, &inputs[i]);
}

// ---- Sums ----

vg_fit vg_gpu_channel_sums_fit(const vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0], *sums = &call->out[0];
    return fit_if(vg_is_packed(ctx, x, VG_MAY_BE_NORMALIZED) && !call->params.reduce.takes_max &&
                      sums->shape.dims[1] == x->shape.dims[1] && vg_array_positions(sums) == 1,
                  x);
}

void vg_gpu_channel_sums(vg_context *ctx, const vg_call *call) {
    int element_bytes = vg_packed_element_bytes(ctx);
    vg_packed_input x = vg_begin_packed_input(ctx, call->op, &call->in[0], VG_MAY_BE_NORMALIZED);
    vg_channel_sum_arguments p = {vg_summing_grid(&call->in[0], element_bytes, 1), x.operand.parts[0],
                                  .result = (float *)vg_on_device(&call->out[0]),
                                  .over_batch = call->out[0].shape.dims[0] == 1,
                                  .divisor = (float)call->params.reduce.divisor};
    p.sums = vg_take_voxel_sums(ctx, call->op, &p.grid, padded_channels(ctx, &p.x));
    vg_launch_packed(ctx, VG_PACKED_NORM, "channel_sums", element_bytes, vg_blocks_of_grid(&p.grid), &p,
                     sizeof p);
    vg_give_voxel_sums(ctx, &p.sums, &p.grid, padded_channels(ctx, &p.x));
    vg_end_packed_input(ctx, &x);
}

// ---- Norms ----

// The row only ever writes factors, so its result must be allowed to stay a formula.
vg_fit vg_gpu_packed_norm_fit(const vg_context *ctx, const vg_call *call) {
    return fit_if(ctx->fusion_rules && vg_is_packed(ctx, &call->in[0], 0) && vg_gpu_can_pack(ctx),
                  &call->in[0]);
}

void vg_gpu_packed_norm(vg_context *ctx, const vg_call *call) {
    const vg_array *in = call->in, *factors = &call->out[0].buffer->formula->operands[VG_FORMULA_FACTORS];
    const vg_norm *norm = &call->params.norm;
    int element_bytes = vg_packed_element_bytes(ctx);
    vg_packed_input x = vg_begin_packed_input(ctx, call->op, &in[0], 0);
    vg_packed_norm_arguments p = {vg_summing_grid(&in[0], element_bytes, 1),
                                  x.operand.parts[0],
                                  .weight = floats_of(&in[1]),
                                  .bias = floats_of(&in[2]),
                                  .mean = floats_of(&in[3]),
                                  .variance = floats_of(&in[4]),
                                  .statistics = vg_plain_output(ctx, call->op, &call->out[1]),
                                  .moments = vg_plain_output(ctx, call->op, &call->out[2]),
                                  .group = (int)norm->group,
                                  .over_batch = norm->over_batch,
                                  .eps = norm->eps};
    p.factors = vg_factors_output(ctx, call->op, factors, &p.padded_factors);
    int64_t tiles = p.grid.slices, rows = (int64_t)p.grid.samples * p.x.channels;
    int64_t bytes = rows * tiles * (int64_t)sizeof(vg_tile_moments);
    p.tile_moments = vg_tile_moments_of(&in[VG_NORM_CHANNEL_MOMENTS], &tiles);
    p.tiles = tiles;
    bool measures = !p.tile_moments && !norm->fixed;
    if (measures) {
        p.tile_moments = vg_gpu_take(ctx, bytes, call->op);
        vg_launch_packed(ctx, VG_PACKED_NORM, "measure_slices", element_bytes, vg_blocks_of_grid(&p.grid), &p,
                         sizeof p);
    }
    vg_launch_packed(ctx, VG_PACKED_NORM, "norm_factors", element_bytes,
                     factors->shape.dims[0] * p.x.channels / p.group, &p, sizeof p);
    if (measures) vg_gpu_give(ctx, p.tile_moments, bytes);
    vg_end_packed_input(ctx, &x);
}

vg_fit vg_gpu_packed_norm_grad_fit(const vg_context *ctx, const vg_call *call) {
    return fit_if(vg_is_packed(ctx, &call->in[1], 0), &call->in[1]);
}

void vg_gpu_packed_norm_grad(vg_context *ctx, const vg_call *call) {
    const vg_array *in = call->in, *out = call->out;
    const vg_norm *norm = &call->params.norm;
    const vg_formula *activated = vg_formula_of(&in[0], VG_FORMULA_ACTIVATION_GRAD);
    const vg_array *gradient = activated ? &activated->operands[VG_FORMULA_GRADIENT] : &in[0];
    int element_bytes = vg_packed_element_bytes(ctx);
    vg_packed_input x = vg_begin_packed_input(ctx, call->op, &in[1], 0);
    vg_packed_input dy = vg_begin_packed_input(ctx, call->op, gradient, 0);
    vg_packed_norm_grad_arguments p = {vg_summing_grid(&in[1], element_bytes, 2),
                                       x.operand.parts[0],
                                       dy.operand.parts[0],
                                       .statistics = floats_of(&in[2]),
                                       .weight = floats_of(&in[3]),
                                       .group = (int)norm->group,
                                       .over_batch = norm->over_batch,
                                       .fixed = norm->fixed};
    if (activated) vg_take_factors(&p.x, activated);
    p.dx = vg_packed_output(ctx, call->op, &out[0], if_spare(ctx, call, gradient)).parts[0];
    p.weight_grad = vg_plain_output(ctx, call->op, &out[1]);
    p.bias_grad = vg_plain_output(ctx, call->op, &out[2]);
    int64_t sums = 2 * padded_channels(ctx, &p.x),
            bytes = 3 * in[2].shape.dims[0] * p.x.channels * (int64_t)sizeof(float);
    p.sums = vg_take_voxel_sums(ctx, call->op, &p.grid, sums);
    p.coefficients = vg_gpu_take(ctx, bytes, call->op);
    vg_launch_packed(ctx, VG_PACKED_NORM, "packed_norm_grad_sums", element_bytes, vg_blocks_of_grid(&p.grid),
                     &p, sizeof p);
    vg_give_voxel_sums(ctx, &p.sums, &p.grid, sums);
    if (p.dx.values) {
        p.grid = vg_stream_grid_for(&in[1], p.x.chunks, VG_WIDEST_SPAN, INT32_MAX);
        vg_launch_packed(ctx, VG_PACKED_NORM, "packed_norm_grad_apply", element_bytes,
                         vg_blocks_of_grid(&p.grid), &p, sizeof p);
    }
    vg_gpu_give(ctx, p.coefficients, bytes);
    vg_end_packed_input(ctx, &dy);
    vg_end_packed_input(ctx, &x);
}
