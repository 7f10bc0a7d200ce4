// Draws convolutions at random and compares every algorithm, on every instruction set, with the reference.
// A failure prints VG_TEST_CASE=n, which runs that case alone.
#include <inttypes.h>
#include <stdlib.h>

#include "tests/support.h"

enum { OUTPUT, INPUT_GRAD, WEIGHT_GRAD, BIAS_GRAD, RESULTS };
enum { MOST_BACKENDS = 8, MOST_PRODUCTS = 30000000 };

static const char *const result_names[RESULTS] = {"output", "input gradient", "weight gradient",
                                                  "bias gradient"};

static const vg_conv_algorithms *const choices[] = {&direct, &unfolding, &(const vg_conv_algorithms){0}};

typedef struct problem {
    int number;
    vg_dtype dtype;
    bool transposed, has_bias, integers, tight_workspace;
    int64_t batch, group_in, group_out, size[3], kernel[3];
    vg_conv_options options;
} problem;

#define PICK(rng, ...) \
    ((const int64_t[]){__VA_ARGS__})[vg_rng_int(rng, 0, COUNT_OF(((const int64_t[]){__VA_ARGS__})))]

static int64_t draw_channels(vg_rng *rng) {
    return PICK(rng, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 31, 32, 33, 47, 48, 63, 64, 65, 130);
}

// Returns the size of the result on this axis.
static int64_t draw_axis(vg_rng *rng, problem *p, int axis, int64_t longest) {
    int64_t kernel = p->kernel[axis] = PICK(rng, 1, 1, 2, 3, 3, 3, 3, 4, 5, 11);
    int64_t stride = p->options.stride[axis] = PICK(rng, 1, 1, 1, 1, 2, 2, 3, 4);
    int64_t dilation = p->options.dilation[axis] = PICK(rng, 1, 1, 1, 1, 2, 3, 4);
    int64_t padding = p->options.padding[axis] = PICK(rng, 0, 0, 1, 1, 2, 5, dilation * (kernel / 2));
    int64_t size = p->size[axis] = vg_rng_int(rng, 1, longest + 1), reach = dilation * (kernel - 1) + 1;
    if (!p->transposed) return size + 2 * padding < reach ? 0 : (size + 2 * padding - reach) / stride + 1;
    p->options.output_padding[axis] = vg_rng_int(rng, 0, stride > dilation ? stride : dilation);
    return (size - 1) * stride - 2 * padding + reach + p->options.output_padding[axis];
}

static problem draw_problem(int number) {
    vg_rng rng = {.seed = 2026, .stream = (uint64_t)number};
    problem p = {number, number % 3 ? VG_F32 : VG_F64, .transposed = number % 5 == 4, .integers = number % 2};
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
            int64_t result = draw_axis(&rng, &p, axis, longest);
            products *= result < 1 ? 0 : p.kernel[axis] * (p.transposed ? p.size[axis] : result);
            elements *= result > p.size[axis] ? result : p.size[axis];
        }
        if (products > 0 && products * (depthwise ? 8 : 1) < MOST_PRODUCTS && elements < MOST_PRODUCTS / 30)
            return p;
    }
}

static void print_triple(const char *name, const int64_t values[3]) {
    print_error(" %s=%" PRId64 "x%" PRId64 "x%" PRId64, name, values[0], values[1], values[2]);
}

static void print_problem(const problem *p) {
    print_error("VG_TEST_CASE=%d: %s%s batch=%" PRId64 " groups=%" PRId64 " in=%" PRId64 " out=%" PRId64,
                p->number, vg_dtype_name(p->dtype), p->transposed ? " transposed" : "", p->batch,
                p->options.groups, p->group_in, p->group_out);
    print_triple("size", p->size);
    print_triple("kernel", p->kernel);
    print_triple("stride", p->options.stride);
    print_triple("padding", p->options.padding);
    print_triple("dilation", p->options.dilation);
    print_error("\n");
}

// Sums of these integers stay far below 2^24, so every order of addition gives the same f32.
static vg_tensor draw_values(vg_context *ctx, const problem *p, vg_shape shape) {
    return p->integers ? vg_randint(ctx, p->dtype, shape, -3, 4) : vg_rand(ctx, p->dtype, shape, -1, 1.5);
}

static void solve(vg_context *ctx, const problem *p, vg_conv_algorithms algorithms,
                  vg_tensor results[RESULTS]) {
    int64_t groups = p->options.groups, in = groups * p->group_in, out = groups * p->group_out;
    const int64_t *k = p->kernel;
    vg_seed(ctx, (uint64_t)p->number);
    vg_tensor x = draw_values(ctx, p, VG_SHAPE(p->batch, in, p->size[0], p->size[1], p->size[2]));
    vg_tensor w = draw_values(
        ctx, p,
        VG_SHAPE(p->transposed ? in : out, p->transposed ? p->group_out : p->group_in, k[0], k[1], k[2]));
    vg_tensor b = p->has_bias ? leaf(draw_values(ctx, p, VG_SHAPE(out))) : VG_NONE;
    leaf(x);
    leaf(w);

    // Room for a few positions, so that tiles end in the middle of lines.
    int64_t unfolded_bytes = ((p->transposed ? p->group_out : p->group_in) * k[0] * k[1] * k[2] + 64) * 16;
    bool unfolds = algorithms.forward == VG_CONV_IM2COL3D;
    vg_set_workspace_limit(ctx, p->tight_workspace && unfolds ? 7 * unfolded_bytes : 64 << 20);
    vg_conv_options options = p->options;
    options.algorithms = algorithms;
    results[OUTPUT] = (p->transposed ? vg_conv_transpose3d : vg_conv3d)(x, w, b, &options);
    vg_backward_from(results[OUTPUT], draw_values(ctx, p, vg_shape_of(results[OUTPUT])), NULL);
    results[INPUT_GRAD] = vg_grad(x);
    results[WEIGHT_GRAD] = vg_grad(w);
    results[BIAS_GRAD] = p->has_bias ? vg_grad(b) : vg_zeros(ctx, p->dtype, VG_SCALAR);
    if (!vg_ok(ctx)) print_problem(p);
    expect_ok(ctx);
}

static void compare(vg_context *ctx, const problem *p, int choice, const vg_tensor expected[RESULTS]) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor actual[RESULTS];
    solve(ctx, p, *choices[choice], actual);
    for (int i = 0; i < RESULTS; i++) {
        double error = relative_error(actual[i], expected[i]);
        if (error <= (p->integers ? 0 : p->dtype == VG_F32 ? 2e-5 : 1e-12)) continue;
        print_problem(p);
        fail_msg("the %s is off by %g on %s with algorithm set %d", result_names[i], error, vg_isa_name(ctx),
                 choice);
    }
    vg_scope_end(scope);
}

static void every_algorithm_agrees_with_the_reference(void **state) {
    (void)state;
    vg_context *contexts[MOST_BACKENDS];
    int count = 0;
    while (count < MOST_BACKENDS && (contexts[count] = open_backend(count))) count++;
    assert_true(count >= 2);
    const char *only = getenv("VG_TEST_CASE");
    int first = only ? (int)strtol(only, NULL, 10) : 0, end = only ? first + 1 : sweep_size(400, 6000);
    for (int number = first; number < end; number++) {
        problem p = draw_problem(number);
        vg_scope scope = vg_scope_begin(contexts[0]);
        vg_tensor expected[RESULTS];
        solve(contexts[0], &p, unfolding, expected);
        for (int backend = 1; backend < count; backend++)
            for (int choice = 0; choice < COUNT_OF(choices); choice++)
                compare(contexts[backend], &p, choice, expected);
        vg_scope_end(scope);
    }
    for (int backend = 0; backend < count; backend++) vg_context_destroy(contexts[backend]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_algorithm_agrees_with_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
