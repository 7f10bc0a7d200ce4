#include "tests/support/conv_problems.h"

#include <inttypes.h>
#include <string.h>

static int64_t draw_channels(vg_rng *rng) {
    return PICK(rng, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 31, 32, 33, 47, 48, 63, 64, 65, 130);
}

// Returns the size of the result on this axis.
static int64_t draw_axis(vg_rng *rng, conv_problem *p, int axis, int64_t longest, bool cubic) {
    int64_t kernel = p->kernel[axis] = cubic ? 3 : PICK(rng, 1, 1, 2, 3, 3, 3, 3, 4, 5, 11);
    int64_t stride = p->options.stride[axis] =
        cubic ? PICK(rng, 1, 1, 1, 1, 1, 2) : PICK(rng, 1, 1, 1, 1, 2, 2, 3, 4);
    int64_t dilation = p->options.dilation[axis] =
        cubic ? PICK(rng, 1, 1, 1, 2, 3) : PICK(rng, 1, 1, 1, 1, 2, 3, 4);
    int64_t padding = p->options.padding[axis] = PICK(rng, 0, 0, 1, 1, 2, 5, dilation * (kernel / 2));
    int64_t size = p->size[axis] = vg_rng_int(rng, 1, longest + 1), reach = dilation * (kernel - 1) + 1;
    if (!p->transposed) return size + 2 * padding < reach ? 0 : (size + 2 * padding - reach) / stride + 1;
    p->options.output_padding[axis] = vg_rng_int(rng, 0, stride > dilation ? stride : dilation);
    return (size - 1) * stride - 2 * padding + reach + p->options.output_padding[axis];
}

conv_problem draw_problem(int number, int64_t most_products, bool cubic) {
    vg_rng rng = {.seed = 2026, .stream = (uint64_t)number};
    conv_problem p = {number, number % 3 ? VG_F32 : VG_F64, .transposed = number % 5 == 4,
                      .integers = number % 2};
    p.has_bias = vg_rng_int(&rng, 0, 2);
    p.tight_workspace = vg_rng_int(&rng, 0, 3) == 0;
    p.batch = PICK(&rng, 0, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 5);
    bool depthwise = vg_rng_int(&rng, 0, 6) == 0;
    int64_t longest = PICK(&rng, 4, 9, 9, 20, 40);
    for (;;) {
        p.options.groups = depthwise ? draw_channels(&rng) : PICK(&rng, 1, 1, 1, 2, 3, 4);
        p.group_in = depthwise ? 1 : draw_channels(&rng);
        p.group_out = depthwise ? PICK(&rng, 1, 1, 1, 2) : draw_channels(&rng);
        int64_t products = (p.batch ? p.batch : 1) * p.options.groups * p.group_out * p.group_in;
        int64_t elements = (p.batch ? p.batch : 1) * p.options.groups * (p.group_in + p.group_out);
        for (int axis = 0; axis < 3 && products > 0; axis++) {
            int64_t result = draw_axis(&rng, &p, axis, longest, cubic);
            products *= result < 1 ? 0 : p.kernel[axis] * (p.transposed ? p.size[axis] : result);
            elements *= result > p.size[axis] ? result : p.size[axis];
        }
        if (products > 0 && products * (depthwise ? 8 : 1) < most_products && elements < most_products / 30)
            return p;
    }
}

static void print_triple(const char *name, const int64_t values[3]) {
    fprintf(stderr, " %s=%" PRId64 "x%" PRId64 "x%" PRId64, name, values[0], values[1], values[2]);
}

void print_problem(const conv_problem *p) {
    fprintf(stderr, "VG_TEST_CASE=%d: %s%s batch=%" PRId64 " groups=%" PRId64 " in=%" PRId64 " out=%" PRId64,
            p->number, vg_dtype_name(p->dtype), p->transposed ? " transposed" : "", p->batch, p->options.groups,
            p->group_in, p->group_out);
    print_triple("size", p->size);
    print_triple("kernel", p->kernel);
    print_triple("stride", p->options.stride);
    print_triple("padding", p->options.padding);
    print_triple("dilation", p->options.dilation);
    fprintf(stderr, "\n");
}

// Sums of these integers stay far below 2^24, so every order of addition gives the same f32.
static vg_tensor draw_values(vg_context *ctx, const conv_problem *p, vg_shape shape) {
    return p->integers ? vg_randint(ctx, p->dtype, shape, -3, 4) : vg_rand(ctx, p->dtype, shape, -1, 1.5);
}

void solve_problem(vg_context *ctx, const conv_problem *p, vg_conv_algorithms algorithms,
                   vg_tensor results[RESULTS]) {
    int64_t groups = p->options.groups, in = groups * p->group_in, out = groups * p->group_out;
    const int64_t *k = p->kernel;
    vg_seed(ctx, (uint64_t)p->number);
    vg_tensor x = draw_values(ctx, p, VG_SHAPE(p->batch, in, p->size[0], p->size[1], p->size[2]));
    vg_tensor w = draw_values(
        ctx, p,
        VG_SHAPE(p->transposed ? in : out, p->transposed ? p->group_out : p->group_in, k[0], k[1], k[2]));
    vg_tensor b = p->has_bias ? vg_set_requires_grad(draw_values(ctx, p, VG_SHAPE(out)), true) : VG_NONE;
    vg_set_requires_grad(x, true);
    vg_set_requires_grad(w, true);

    // Room for a few positions, so that tiles end in the middle of lines.
    int64_t unfolded_bytes = ((p->transposed ? p->group_out : p->group_in) * k[0] * k[1] * k[2] + 64) * 16;
    bool unfolds = algorithms.forward == VG_CONV_IM2COL3D;
    if (strcmp(vg_device_name(ctx), "cuda") == 0) unfolded_bytes *= groups; // it unfolds all groups at once
    vg_set_workspace_limit(ctx, p->tight_workspace && unfolds ? 7 * unfolded_bytes : 64 << 20);
    vg_conv_options options = p->options;
    options.algorithms = algorithms;
    results[OUTPUT] = (p->transposed ? vg_conv_transpose3d : vg_conv3d)(x, w, b, &options);
    vg_backward_from(results[OUTPUT], draw_values(ctx, p, vg_shape_of(results[OUTPUT])), NULL);
    results[INPUT_GRAD] = vg_grad(x);
    results[WEIGHT_GRAD] = vg_grad(w);
    results[BIAS_GRAD] = p->has_bias ? vg_grad(b) : vg_zeros(ctx, p->dtype, VG_SCALAR);
}

vg_context *open_yardstick(void) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "reference"});
    vg_tensor one = vg_full(ctx, VG_F64, VG_SHAPE(1, 1), 1);
    if (vg_item(vg_linear(one, one, VG_NONE)) == 1) return ctx;
    vg_context_destroy(ctx);
    return vg_context_create(&(vg_context_options){.device = "cpu"});
}
