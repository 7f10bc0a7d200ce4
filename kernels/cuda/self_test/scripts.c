// The table of scripts, and those of the streaming kernels. script.h explains them.
#include "kernels/cuda/self_test/script.h"

static vg_array result_like(vg_array model) {
    return vg_array_spec(VG_F32, model.shape);
}

static vg_array packed_values(vg_script_run *s) {
    return vg_script_packed(s, vg_script_values(s, vg_script_shape(s)));
}

static vg_array normalized_integers(vg_script_run *s) {
    return vg_script_normalized(s,
                                vg_script_packed(s, vg_script_integers(s, VG_F32, vg_script_shape(s), -3, 3)));
}

// With a second input, the gradient of the activation that gave it.
static vg_array leaky_relu(vg_script_run *s, vg_array x, vg_array y) {
    vg_call call = {VG_KERNEL_MAP, .in = {x, y}, .out = {result_like(x)},
                    .params.map = {VG_MAP_LEAKY_RELU, .constant = 0.5}};
    return vg_script_call(s, "deferred_activation", call).out[0];
}

// ---- Packing ----

static void unpack_formulas(vg_script_run *s, vg_shape shape) {
    vg_array planar = vg_script_integers(s, VG_F32, shape, -3, 3);
    vg_array x = vg_script_packed(s, planar), y = vg_script_normalized(s, x);
    vg_array gradient = vg_script_values(s, shape), wide = result_like(x);
    wide.shape.dims[1] *= 3;
    vg_call joined = {VG_KERNEL_CONCAT, .in = {x, y, gradient}, .out = {wide}, .params.along.axis = 1};
    vg_script_expect(s, vg_script_call(s, "deferred_concat", joined).out[0], VG_EXACT);
    vg_script_expect(s, leaky_relu(s, vg_script_packed(s, gradient), y), VG_EXACT);
    // A planar operand is packed as f32 in any precision, by other kernels.
    vg_script_expect(s, leaky_relu(s, gradient, y), VG_EXACT);
}

// Voxels are moved four at a time if their number allows it.
static void packing(vg_script_run *s) {
    vg_shape shape = vg_script_shape(s), in_fours = VG_SHAPE(2, shape.dims[1], 3, 5, 4);
    unpack_formulas(s, shape);
    vg_script_expect(
        s, vg_script_stored(s, vg_script_packed(s, vg_script_integers(s, VG_F32, in_fours, -2000, 2000))),
        VG_EXACT);
}

// ---- Maps ----

static void map(vg_script_run *s) {
    vg_call call = {VG_KERNEL_MAP, .in = {vg_script_normalized(s, packed_values(s))},
                    .params.map = {s->model->params.map.function, .constant = 0.75}};
    if (s->model->in[1].buffer) call.in[1] = packed_values(s);
    call.out[0] = result_like(call.in[0]);
    vg_script_expect(s, vg_script_call(s, "packed_map", call).out[0], VG_CLOSE);
}

static uint64_t map_variant(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    return 2 * (uint64_t)call->params.map.function + (call->in[1].buffer != NULL);
}

static bool map_example(int number, vg_script_example *example) {
    static vg_buffer present;
    static const struct {
        vg_map_function function;
        bool has_second;
    } maps[] = {{VG_MAP_ADD, true}, {VG_MAP_RELU, false}, {VG_MAP_GELU, false}, {VG_MAP_SILU_GRAD, true}};
    if (number == VG_COUNT_OF(maps)) return false;
    example->call = (vg_call){VG_KERNEL_MAP, .params.map.function = maps[number].function};
    example->call.in[1].buffer = maps[number].has_second ? &present : NULL;
    int length;
    const char *name = vg_map_function_name(maps[number].function, &length);
    snprintf(example->name, sizeof example->name, "%.*s", length, name);
    return true;
}

// ---- Sums and norms ----

static void sums(vg_script_run *s) {
    vg_array x = normalized_integers(s);
    for (int samples = 1; samples <= 2; samples++) {
        vg_call call = {VG_KERNEL_REDUCE, .in = {x},
                        .out = {vg_array_spec(VG_F32, VG_SHAPE(samples, x.shape.dims[1], 1, 1, 1))},
                        .params.reduce.divisor = samples};
        vg_script_expect(s, vg_script_call(s, "packed_sums", call).out[0], VG_EXACT);
    }
}

static void norm_both_ways(vg_script_run *s, vg_array x, vg_array dy, vg_norm norm) {
    int64_t channels = x.shape.dims[1];
    vg_call forward = {
        VG_KERNEL_NORM, .in = {x}, .params.norm = norm,
        .out = {result_like(x), vg_array_spec(VG_F32, VG_SHAPE(norm.over_batch ? 1 : 2, 2, channels))}};
    for (int i = 1; i < (norm.fixed ? 4 : 3); i++) forward.in[i] = vg_script_values(s, VG_SHAPE(channels));
    if (norm.fixed) forward.in[4] = vg_script_integers(s, VG_F32, VG_SHAPE(channels), 1, 3);
    if (norm.over_batch && !norm.fixed) forward.out[2] = vg_array_spec(VG_F32, VG_SHAPE(2, channels));
    forward = vg_script_call(s, "packed_norm", forward);
    vg_array y = leaky_relu(s, forward.out[0], (vg_array){0}), weight = forward.in[1];
    vg_call backward = {VG_KERNEL_NORM_GRAD, .in = {leaky_relu(s, dy, y), x, forward.out[1], weight},
                        .out = {result_like(x), result_like(weight), result_like(weight)}, .params.norm = norm,
                        .gives_gradient = true};
    backward = vg_script_call(s, "packed_norm_grad", backward);
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) {
        if (forward.out[i].buffer) vg_script_expect(s, i ? forward.out[i] : y, VG_CLOSE);
        vg_script_expect(s, backward.out[i], VG_CLOSE);
    }
}

static void norms(vg_script_run *s) {
    vg_array x = packed_values(s), dy = packed_values(s);
    norm_both_ways(s, x, dy, (vg_norm){1e-5, .group = 2});
    norm_both_ways(s, x, dy, (vg_norm){1e-5, .group = 1, .over_batch = true});
    norm_both_ways(s, x, dy, (vg_norm){1e-5, .group = 1, .over_batch = true, .fixed = true});
}

// ---- Resampling and dropout ----

// Overlapping windows of 2 x 2 x 2 with padding. Their mean and their maximum are both exact.
static void pool_both_ways(vg_script_run *s, vg_array x, bool takes_max) {
    const vg_resampling pool = {VG_RESAMPLE_POOL, {2, 2, 2}, {2, 1, 2},
                                {1, 0, 1},        {1, 1, 1}, .counts_padding = true};
    vg_shape shape = x.shape;
    for (int axis = 0; axis < 3; axis++)
        shape.dims[2 + axis] = (shape.dims[2 + axis] + 2 * pool.padding[axis] - 2) / pool.stride[axis] + 1;
    vg_call forward = {takes_max ? VG_KERNEL_MAX_POOL : VG_KERNEL_RESAMPLE, .in = {x},
                       .out = {vg_array_spec(VG_F32, shape)}, .params.resampling = pool};
    if (takes_max) forward.out[1] = vg_array_spec(VG_I32, shape);
    forward = vg_script_call(s, takes_max ? "packed_max_pool" : "packed_resample", forward);
    vg_script_expect(s, forward.out[0], VG_EXACT);
    vg_call backward = {
        takes_max ? VG_KERNEL_MAX_POOL_GRAD : VG_KERNEL_RESAMPLE_GRAD,
        .in = {vg_script_packed(s, vg_script_integers(s, VG_F32, shape, -3, 3)), forward.out[1]},
        .out = {result_like(x)}, .params.resampling = pool};
    vg_script_expect(
        s, vg_script_call(s, takes_max ? "packed_max_pool_grad" : "packed_resample_grad", backward).out[0],
        VG_EXACT);
}

static void resampling(vg_script_run *s) {
    vg_array x = normalized_integers(s);
    pool_both_ways(s, x, false);
    pool_both_ways(s, x, true);
}

static void dropout(vg_script_run *s) {
    vg_array x = normalized_integers(s);
    for (int whole_channels = 0; whole_channels < 2; whole_channels++) {
        vg_call call = {VG_KERNEL_DROPOUT, .in = {x}, .out = {result_like(x)},
                        .params.dropout = {{0xFFFFFF00, 12345}, 1U << 31, whole_channels, 2}};
        vg_script_expect(s, vg_script_call(s, "packed_dropout", call).out[0], VG_EXACT);
    }
}

const vg_script vg_scripts[] = {
    {"packing", {"unpack"}, .run = packing},
    {"mma3d",
     {"mma3d", "mma3d_input_grad", "mma3d_weight_grad"},
     vg_mma_script,
     vg_mma_variant,
     vg_mma_example},
    {"head",
     {"head", "head_input_grad", "head_grads", "head_cross_entropy", "head_dice"},
     vg_head_script,
     vg_head_variant,
     vg_head_example},
    {"packed_map", {"packed_map"}, map, map_variant, map_example},
    {"packed_sums", {"packed_sums"}, .run = sums},
    {"packed_norm", {"packed_norm", "packed_norm_grad"}, .run = norms},
    {"depthwise3d",
     {"depthwise3d", "depthwise3d_input_grad", "depthwise3d_weight_grad"},
     vg_depthwise_script,
     vg_depthwise_variant,
     vg_depthwise_example},
    {"packed_resample",
     {"packed_resample", "packed_resample_grad", "packed_max_pool", "packed_max_pool_grad"},
     .run = resampling},
    {"packed_dropout", {"packed_dropout"}, .run = dropout},
    {0},
};
