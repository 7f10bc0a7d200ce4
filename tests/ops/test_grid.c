// Grid sampling and affine grids: known answers, hostile positions, errors, and agreement between back ends.
#include <string.h>

#include "tests/support/support.h"

enum { MODES = 12 };

static vg_grid_sample_options mode_of(int number) {
    return (vg_grid_sample_options){
        .nearest = number / 6, .padding = (vg_grid_padding)(number % 3), .align_corners = number / 3 % 2};
}

// A leaf [1, 1, 1, count, 3] whose positions have these values on one axis, and 0 on the others.
static vg_tensor positions_on(vg_context *ctx, vg_dtype dtype, int axis, const double *values, int64_t count) {
    double triples[3 * 8] = {0};
    for (int64_t i = 0; i < count; i++) triples[3 * i + axis] = values[i];
    return leaf(tensor_of(ctx, dtype, VG_SHAPE(1, 1, 1, count, 3), triples, 3 * count));
}

static vg_tensor sample(vg_tensor x, vg_tensor grid, vg_grid_sample_options options) {
    return vg_grid_sample(x, grid, &options);
}

// Without aligned corners, the positions are the voxel coordinates -2, -0.5, 0.5, 1.5, 2.75 and 4.5.
static void each_axis_and_mode_reads_where_it_should(vg_context *ctx, vg_dtype dtype) {
    for (int axis = 0; axis < 3; axis++) {
        vg_shape shape = VG_SHAPE(1, 1, 1, 1, 1);
        shape.dims[4 - axis] = 4;
        vg_tensor x = leaf(tensor_of(ctx, dtype, shape, VALUES(2, 4, 8, 16)));
        vg_tensor grid = positions_on(ctx, dtype, axis, VALUES(-1.75, -1, -0.5, 0, 0.625, 1.5));
        expect_values(vg_grid_sample(x, grid, NULL), 0, VALUES(0, 1, 3, 6, 14, 0));
        expect_values(sample(x, grid, (vg_grid_sample_options){.padding = VG_GRID_BORDER}), 0,
                      VALUES(2, 2, 3, 6, 14, 16));
        expect_values(sample(x, grid, (vg_grid_sample_options){.nearest = true}), 0, VALUES(0, 2, 2, 8, 16, 0));
        expect_values(sample(x, grid, (vg_grid_sample_options){.align_corners = true}), 0,
                      VALUES(0, 2, 3.5, 6, 11.5, 4));
        vg_tensor mirrored = sample(x, grid, (vg_grid_sample_options){.padding = VG_GRID_REFLECTION});
        expect_values(mirrored, 0, VALUES(4, 2, 3, 6, 14, 12));
        vg_backward(vg_sum(mirrored));
        expect_values(vg_grad(x), 0, VALUES(1.5, 2, 1.25, 1.25));
        expect_values(vg_slice(vg_grad(grid), 4, axis, axis + 1, 1), 0, VALUES(-8, 0, 4, 8, 16, -16));
    }
}

static void positions_that_are_not_finite_read_nothing_or_the_border(vg_context *ctx, vg_dtype dtype) {
    for (int number = 0; number < 3 * MODES; number++) {
        vg_grid_sample_options options = mode_of(number % MODES);
        vg_tensor x = leaf(vg_full(ctx, dtype, VG_SHAPE(1, 1, 3, 3, 3), 5));
        vg_tensor grid = positions_on(ctx, dtype, number / MODES, VALUES(NAN, INFINITY, -INFINITY, 1e30, -3e9));
        vg_tensor y = sample(x, grid, options);
        double infinite = options.padding == VG_GRID_BORDER ? 5 : 0, far = options.padding ? 5 : 0;
        expect_values(y, 1e-5, VALUES(0, infinite, infinite, far, far));
        vg_backward(vg_sum(y));
        expect_values(vg_sum(vg_grad(x)), 1e-5, VALUES(2 * (infinite + far) / 5));
        expect_values(vg_sum(vg_abs(vg_grad(grid))), 1e-5, VALUES(0));
    }
}

static void a_voxel_that_is_not_read_has_no_effect(vg_context *ctx, vg_dtype dtype) {
    vg_tensor line = tensor_of(ctx, dtype, VG_SHAPE(1, 1, 1, 1, 4), VALUES(NAN, 1, 3, INFINITY));
    for (int channels = 1; channels < 3; channels++) {
        vg_tensor x = channels == 1
                          ? line
                          : vg_permute(vg_expand(vg_reshape(line, VG_SHAPE(4, 1)), VG_SHAPE(1, 1, 1, 4, 2)),
                                       VG_AXES(0, 4, 1, 2, 3));
        vg_tensor grid = positions_on(ctx, dtype, 0, VALUES(-2, 0, 2)), y = vg_grid_sample(x, grid, NULL);
        expect_values(vg_mean_axes(y, VG_AXES(1), false), 0, VALUES(0, 2, 0));
        vg_backward(vg_sum(y));
        expect_values(vg_slice(vg_grad(grid), 4, 0, 1, 1), 0, VALUES(0, 4 * channels, 0));
    }
}

static void an_empty_grid_gives_gradients_of_zero(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(vg_full(ctx, dtype, VG_SHAPE(1, 1, 1, 1, 2), 1));
    vg_backward(vg_sum(vg_grid_sample(x, leaf(vg_zeros(ctx, dtype, VG_SHAPE(1, 2, 0, 2, 3))), NULL)));
    expect_values(vg_grad(x), 0, VALUES(0, 0));
}

static void an_affine_grid_maps_each_voxel(vg_context *ctx, vg_dtype dtype) {
    vg_tensor theta =
        leaf(tensor_of(ctx, dtype, VG_SHAPE(1, 3, 4), VALUES(1, 2, 3, 4, 0, 1, 0, 0, 0, 0, 4, 1)));
    vg_tensor grid = vg_affine_grid(theta, VG_SHAPE(1, 7, 2, 1, 2), false);
    assert_true(vg_shape_equal(vg_shape_of(grid), VG_SHAPE(1, 2, 1, 2, 3)));
    expect_values(grid, 0, VALUES(2, 0, -1, 3, 0, -1, 5, 0, 3, 6, 0, 3));
    vg_backward_from(grid, vg_detach(grid), NULL);
    expect_values(vg_grad(theta), 0, VALUES(1, 0, 3, 16, 0, 0, 0, 0, 0, 0, 4, 4));
    expect_values(vg_affine_grid(theta, VG_SHAPE(1, 1, 1, 3, 1), true), 0, VALUES(2, -1, 1, 4, 0, 1, 6, 1, 1));
    vg_tensor identity = tensor_of(ctx, dtype, VG_SHAPE(1, 3, 4), VALUES(1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0));
    vg_tensor x = vg_randn(ctx, dtype, VG_SHAPE(1, 2, 3, 4, 5));
    for (int aligns = 0; aligns < 2; aligns++) {
        grid = vg_affine_grid(identity, vg_shape_of(x), aligns);
        expect_near(relative_error(sample(x, grid, (vg_grid_sample_options){.align_corners = aligns}), x), 0,
                    1e-5);
    }
}

static void bad_shapes_and_options_are_refused(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 1, 2, 2, 3));
    vg_grid_sample(x, vg_zeros(ctx, VG_F32, VG_SHAPE(2, 3, 2, 2, 2)), NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "grid must be [N,D,H,W,3]", "[2,3,2,2,2]");
    vg_grid_sample(x, vg_zeros(ctx, VG_F32, VG_SHAPE(1, 2, 2, 2, 3)), NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "the N of input [2,1,2,2,3]");
    vg_grid_sample(vg_zeros(ctx, VG_F32, VG_SHAPE(2, 0, 2048, 1024, 1024)), x, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "below 2^31");
    sample(x, x, (vg_grid_sample_options){.padding = (vg_grid_padding)3});
    expect_error(ctx, VG_ERROR_ARGUMENT, "grid_sample: padding");
    vg_affine_grid(vg_zeros(ctx, VG_F32, VG_SHAPE(1, 3, 4)), vg_shape_of(x), false);
    expect_error(ctx, VG_ERROR_SHAPE, "theta must be [N,3,4]", "[1,3,4]");
    vg_affine_grid(vg_zeros(ctx, VG_F32, VG_SHAPE(1, 3, 4)), VG_SHAPE(1, 1, 4, 4), false);
    expect_error(ctx, VG_ERROR_SHAPE, "size must be [N,C,D,H,W]");
}

static vg_tensor sample_in_mode(const vg_tensor *inputs, void *options) {
    return vg_grid_sample(inputs[0], inputs[1], options);
}

static void the_reference_passes_the_gradient_check_in_every_mode(void **state) {
    (void)state;
    vg_context *ctx = open_backend(0);
    for (int number = 0; number < MODES; number++) {
        vg_grid_sample_options options = mode_of(number);
        vg_tensor inputs[] = {leaf(vg_randn(ctx, VG_F64, VG_SHAPE(2, 2, 2, 3, 4))),
                              leaf(vg_rand(ctx, VG_F64, VG_SHAPE(2, 1, 3, 4, 3), -1.6, 1.6))};
        vg_gradcheck_result result = vg_gradcheck(ctx, sample_in_mode, &options, (vg_tensors){inputs, 2}, NULL);
        if (!result.passed) fail_msg("mode %d: %s", number, result.message);
    }
    vg_context_destroy(ctx);
}

typedef struct problem {
    vg_dtype dtype;
    int mode;
    int64_t channels, width;
    bool after_conv;
    int frozen; // 1 for the volume, 2 for the grid, else neither
} problem;

// The result and both gradients. The positions are odd multiples of 1/128, which f32 maps to voxels exactly.
static void run(vg_context *ctx, problem p, vg_tensor results[3]) {
    vg_seed(ctx, 5);
    vg_tensor x = vg_set_requires_grad(vg_randn(ctx, p.dtype, VG_SHAPE(2, p.channels, 5, 3, 4)), p.frozen != 1);
    vg_tensor steps = vg_randint(ctx, p.dtype, VG_SHAPE(2, 1, 3, p.width, 3), -90, 90);
    vg_tensor grid = vg_set_requires_grad(vg_div_scalar(vg_add_scalar(steps, 0.5), 64), p.frozen != 2);
    results[0] = results[1] = results[2] = sample(p.after_conv ? as_conv_output(x) : x, grid, mode_of(p.mode));
    vg_tensor gradient = vg_randn(ctx, p.dtype, vg_shape_of(results[0]));
    vg_backward_from(results[0], p.after_conv ? as_conv_output(gradient) : gradient, NULL);
    if (p.frozen != 1) results[1] = vg_grad(x);
    if (p.frozen != 2) results[2] = vg_grad(grid);
    expect_ok(ctx);
}

static void expect_alike(vg_context *ctx, vg_context *other, problem p, double tolerance) {
    vg_scope scopes[] = {vg_scope_begin(ctx), vg_scope_begin(other)};
    vg_tensor actual[3], expected[3];
    run(ctx, p, actual);
    run(other, p, expected);
    for (int i = 0; i < 3; i++) {
        double error = relative_error(actual[i], expected[i]);
        if (error > tolerance)
            fail_msg("mode %d on %s, %d channels, layout %d: result %d is off by %g", p.mode, vg_isa_name(ctx),
                     (int)p.channels, p.after_conv, i, error);
    }
    for (int i = 0; i < 2; i++) vg_scope_end(scopes[i]);
}

static void every_back_end_agrees_with_the_reference_in_every_mode_and_layout(void **state) {
    (void)state;
    const int64_t channels[] = {1, 3, 16, 19, 2};
    vg_context *reference = open_backend(0), *ctx;
    for (int index = 1; (ctx = open_backend(index)); index++) {
        bool on_cpu = strcmp(vg_device_name(ctx), "cpu") == 0;
        for (int number = 0; number < (on_cpu ? 4 : 2) * MODES; number++) {
            problem p = {number / MODES % 2 ? VG_F64 : VG_F32,
                         number % MODES,
                         channels[number % 5],
                         7,
                         number >= 2 * MODES,
                         number % 7};
            expect_alike(ctx, reference, p, p.dtype == VG_F32 ? 1e-5 : 1e-12);
        }
        if (on_cpu) expect_alike(ctx, reference, (problem){VG_F32, .channels = 19, .width = 700}, 1e-5);
        vg_context_destroy(ctx);
    }
    vg_context_destroy(reference);
}

static void the_bits_are_the_same_on_any_threads(void **state) {
    (void)state;
    vg_context *one = vg_context_create(&(vg_context_options){.threads = 1});
    vg_context *several = vg_context_create(&(vg_context_options){.threads = 5});
    bool on_cpu = strcmp(vg_device_name(one), "cpu") == 0;
    for (int number = 0; number < (on_cpu ? 4 : 1); number++)
        expect_alike(several, one,
                     (problem){VG_F32, number / 2 * 7, 17, on_cpu ? 700 : 50, .after_conv = number % 2}, 0);
    vg_context_destroy(one);
    vg_context_destroy(several);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(each_axis_and_mode_reads_where_it_should),
        EVERYWHERE(positions_that_are_not_finite_read_nothing_or_the_border),
        EVERYWHERE(a_voxel_that_is_not_read_has_no_effect),
        EVERYWHERE(an_empty_grid_gives_gradients_of_zero),
        EVERYWHERE(an_affine_grid_maps_each_voxel),
        CONTEXT_TEST(bad_shapes_and_options_are_refused),
        cmocka_unit_test(the_reference_passes_the_gradient_check_in_every_mode),
        cmocka_unit_test(every_back_end_agrees_with_the_reference_in_every_mode_and_layout),
        cmocka_unit_test(the_bits_are_the_same_on_any_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
