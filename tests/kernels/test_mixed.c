// The precision `mixed` on the cpu: products of 16-bit integers, and activations in bf16.
#include <string.h>

#include "core/backend/formula.h"
#include "core/tensor/tensor.h"
#include "tests/support/conv_problems.h"
#include "tests/support/support.h"

#define PADDED(...) .kernel = CUBE(3), .options = {.padding = CUBE(1), __VA_ARGS__}

static const double most_rms_error = 3e-3;

static vg_context *open_mixed(const char *isa, int threads) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .isa = isa, .threads = threads});
    vg_set_precision(ctx, VG_PRECISION_MIXED);
    return ctx;
}

typedef void (*isa_check)(const char *isa);

// Runs the check on each instruction set that has kernels for `mixed`, and skips the test if none has.
static void run_on_each_isa(void **state) {
    const isa_check check = *(const isa_check *)*state;
    bool has_any = false;
    for (int i = 0; vg_available_isa(i); i++) {
        vg_context *ctx = open_mixed(vg_available_isa(i), 1);
        const bool is_mixed = vg_device_precision(ctx) == VG_PRECISION_MIXED;
        vg_context_destroy(ctx);
        if (is_mixed) check(vg_available_isa(i));
        has_any |= is_mixed;
    }
    if (!has_any) skip();
}

#define ISA_TEST(check)                                     \
    {                                                       \
#check, run_on_each_isa, NULL, NULL, &(isa_check) { \
            check                                           \
        }                                                   \
    }

static bool is_bf16(vg_tensor tensor) {
    return vg_formula_of(&vg_slot_at(tensor)->array, VG_FORMULA_BF16);
}

// ---- Convolutions ----

// Returns the largest error. Few values may all be rounded the wrong way, so they get bf16's worst case.
static double check_problem(const char *isa, conv_problem p, vg_conv_algorithms algorithms) {
    vg_context *exact = open_mixed(isa, 1), *alone = open_mixed(isa, 1), *shared = open_mixed(isa, 7);
    vg_tensor expected[RESULTS], actual[RESULTS], again[RESULTS];
    p.dtype = VG_F32;
    vg_set_precision(exact, VG_PRECISION_F32);
    solve_problem(exact, &p, direct, expected);
    solve_problem(alone, &p, algorithms, actual);
    solve_problem(shared, &p, algorithms, again);
    double largest = 0;
    for (int i = 0; i < RESULTS; i++) {
        const bool is_exact = relative_error(actual[i], expected[i]) == 0; // perhaps empty, or all zeros
        const double error = is_exact ? 0 : relative_rms(actual[i], expected[i]);
        const double difference = relative_error(again[i], actual[i]);
        if (!(error <= (vg_numel(expected[i]) < 256 ? 0x1p-8 : most_rms_error)) || difference != 0) {
            print_problem(&p);
            fail_msg("%s: result %d errs by %g, and by %g between thread counts", isa, i, error, difference);
        }
        largest = fmax(largest, error);
    }
    vg_context *contexts[] = {exact, alone, shared};
    for (int i = 0; i < COUNT_OF(contexts); i++) {
        expect_ok(contexts[i]);
        vg_context_destroy(contexts[i]);
    }
    return largest;
}

static void random_layers_are_close_to_f32_with_any_threads(const char *isa) {
    const vg_conv_algorithms choices[] = {{0}, winograd, direct};
    for (int number = 0; number < sweep_size(120, 3000); number++) {
        conv_problem p = draw_problem(number, 20000000, number % 2);
        if (number % 4 < 2 && p.options.groups <= 4)
            p.group_in = vg_round_up(p.group_in, 16), p.group_out = vg_round_up(p.group_out, 16);
        p.integers = false;
        check_problem(isa, p, choices[number % COUNT_OF(choices)]);
    }
}

// With stored filters and without, in several chunks, with ragged panels and with an odd depth.
static void large_layers_are_rounded_but_close(const char *isa) {
    static const conv_problem layers[] = {
        {.batch = 2,
         .group_in = 32,
         .group_out = 48,
         .size = {9, 22, 30},
         .has_bias = true,
         PADDED(.groups = 1)},
        {.batch = 1, .group_in = 41, .group_out = 27, .size = {7, 13, 14}, PADDED(.groups = 2)},
        {.batch = 1, .group_in = 272, .group_out = 16, .size = {8, 12, 12}, PADDED(.groups = 1)},
        {.batch = 3, .group_in = 130, .group_out = 80, .size = {3, 5, 6}, PADDED(.groups = 1)},
        {.batch = 2,
         .group_in = 16,
         .group_out = 32,
         .size = {13, 30, 33},
         PADDED(.groups = 1, .stride = CUBE(2))},
        {.batch = 1,
         .group_in = 304,
         .group_out = 96,
         .size = {5, 9, 11},
         .kernel = CUBE(1),
         .has_bias = true,
         .options.groups = 1},
        {.batch = 2,
         .group_in = 80,
         .group_out = 48,
         .size = {5, 9, 10},
         .kernel = CUBE(2),
         .has_bias = true,
         .transposed = true,
         .options = {.stride = CUBE(2), .groups = 1}},
    };
    for (int i = 0; i < COUNT_OF(layers); i++) {
        const bool is_patch = layers[i].kernel[0] < 3;
        assert_true(check_problem(isa, layers[i], is_patch ? (vg_conv_algorithms){0} : winograd) > 2e-5);
    }
}

static void differentiate(vg_tensor x, vg_tensor w, vg_tensor dy, vg_dtype dtype, vg_tensor results[3]) {
    x = leaf(vg_detach(vg_cast(x, dtype))), w = leaf(vg_detach(vg_cast(w, dtype)));
    results[0] = vg_conv3d(x, w, VG_NONE, &(vg_conv_options){.padding = CUBE(1)});
    vg_backward_from(results[0], vg_cast(dy, dtype), NULL);
    results[1] = vg_grad(x), results[2] = vg_grad(w);
}

// Each sample and each filter is held to the limit by itself, however small it is beside the others.
static void offsets_and_tiny_gradients_cost_no_accuracy(const char *isa) {
    vg_context *ctx = open_mixed(isa, 2);
    const vg_shape shape = VG_SHAPE(2, 32, 8, 12, 16);
    vg_tensor x = vg_add_scalar(vg_randn(ctx, VG_F32, shape), 1000), actual[3], expected[3];
    vg_tensor w = vg_randn(ctx, VG_F32, VG_SHAPE(32, 32, 3, 3, 3));
    vg_tensor dy = vg_mul(vg_randn(ctx, VG_F32, shape),
                          tensor_of(ctx, VG_F32, VG_SHAPE(2, 1, 1, 1, 1), VALUES(1e-3, 1e-9)));
    dy = vg_mul(dy, vg_exp(vg_rand(ctx, VG_F32, VG_SHAPE(32, 1, 1, 1), log(1e-6), 0)));
    differentiate(x, w, dy, VG_F32, actual);
    differentiate(x, w, dy, VG_F64, expected);
    for (int i = 0; i < 3; i++)
        for (int64_t j = 0; j < vg_shape_of(expected[i]).dims[0]; j++)
            assert_true(relative_rms(vg_slice(actual[i], 0, j, j + 1, 1),
                                     vg_slice(expected[i], 0, j, j + 1, 1)) < most_rms_error);
    expect_ok(ctx);
    vg_context_destroy(ctx);
}

static void what_is_not_finite_or_too_large_shows_in_all_passes(const char *isa) {
    static const double planted[] = {NAN, INFINITY, 1e25};
    vg_context *ctx = open_mixed(isa, 1);
    const vg_shape shape = VG_SHAPE(1, 32, 8, 8, 8);
    vg_set_conv_algorithms(ctx, winograd);
    for (int i = 0; i < COUNT_OF(planted); i++) {
        vg_tensor noise = vg_randn(ctx, VG_F32, shape), results[3];
        vg_tensor x = vg_where(vg_eq(noise, vg_amax(noise, VG_AXES(1, 2, 3, 4), true)),
                               vg_full(ctx, VG_F32, shape, planted[i]), noise);
        differentiate(x, vg_randn(ctx, VG_F32, VG_SHAPE(32, 32, 3, 3, 3)), x, VG_F32, results);
        for (int pass = 0; pass < 3; pass++) assert_false(isfinite(vg_item(vg_sum(results[pass]))));
    }
    expect_ok(ctx);
    vg_context_destroy(ctx);
}

static void a_small_q4k_layer_rounds_its_input_unless_it_must_be_exact(const char *isa) {
    vg_context *ctx = open_mixed(isa, 3);
    const vg_conv_options options = {.stride = {1, 2, 1}, .padding = {1, 1, 2}, .dilation = {1, 1, 2}};
    vg_tensor x = vg_relu(vg_randn(ctx, VG_F32, VG_SHAPE(2, 37, 3, 5, 4))),
              bias = vg_randn(ctx, VG_F32, VG_SHAPE(131));
    vg_tensor w = vg_q4k_quantize(vg_randn(ctx, VG_F32, VG_SHAPE(131, 37, 2, 3, 3)));
    vg_tensor expected = vg_conv3d(vg_cast(x, VG_F64), w, vg_cast(bias, VG_F64), &options);
    vg_set_verify(ctx, true);
    const double error = relative_rms(vg_conv3d(x, w, bias, &options), expected);
    assert_true(error > most_rms_error && error < 1e-2);
    vg_set_q4k_exact(ctx, true);
    assert_true(relative_rms(vg_conv3d(x, w, bias, &options), expected) < most_rms_error);
    vg_set_q4k_exact(ctx, false);
    vg_set_precision(ctx, VG_PRECISION_F32);
    assert_true(relative_rms(vg_conv3d(x, w, bias, &options), expected) < 1e-5);
    expect_ok(ctx);
    vg_context_destroy(ctx);
}

// ---- bf16 ----

// The volume of one channel, times a gain for each of 32.
static vg_tensor spread(vg_tensor volume, vg_tensor gains) {
    vg_tensor result = vg_conv3d(volume, gains, VG_NONE, NULL);
    assert_true(is_bf16(result));
    return result;
}

static void activations_round_to_the_nearest_bf16(const char *isa) {
    vg_context *ctx = open_mixed(isa, 1);
    float values[] = {1 + 0x1.fp-9F, 1 + 0x1.1p-8F, -2 + 0x1p-10F, 0x1.01p-100F, 0x1.fep127F, -INFINITY, 0};
    memset(values + COUNT_OF(values) - 1, 0xFF, sizeof *values); // a NaN that a carry would turn into zero
    vg_tensor y = spread(vg_from_data(ctx, VG_F32, VG_SHAPE(1, 1, 1, 1, COUNT_OF(values)), values),
                         vg_full(ctx, VG_F32, VG_SHAPE(32, 1, 1, 1, 1), 1));
    expect_values(vg_slice(y, 1, 31, 32, 1), 0,
                  VALUES(1, 1 + 0x1p-7, -2, 0x1.02p-100, 0x1.fep127, -INFINITY, NAN));
    expect_ok(ctx);
    vg_context_destroy(ctx);
}

static vg_tensor normalized(vg_tensor x) {
    return vg_leaky_relu(vg_group_norm(x, 8, VG_NONE, VG_NONE, NULL), 0.1);
}

static vg_tensor through_weights(vg_tensor x, int64_t outputs, int64_t side, int64_t groups) {
    vg_seed(vg_context_of(x), 3);
    vg_tensor w = vg_randn(vg_context_of(x), VG_F32,
                           VG_SHAPE(outputs, vg_shape_of(x).dims[1] / groups, side, side, side));
    return vg_conv3d(x, w, VG_NONE, &(vg_conv_options){.groups = groups});
}

enum { READERS = 11 };

static vg_tensor read_by(int reader, vg_tensor x) {
    vg_context *ctx = vg_context_of(x);
    switch (reader) {
    case 0: return normalized(x);
    case 1: return vg_add(vg_silu(x), x);
    case 2: return vg_add(x, vg_full(ctx, VG_F32, vg_shape_of(x), 1000));
    case 3: return vg_mean_axes(x, VG_AXES(0, 2, 3, 4), true);
    case 4: return vg_max_pool3d(x, &(vg_pool_options){.kernel_size = CUBE(2)});
    case 5: return vg_reshape(x, VG_SHAPE(2, -1));
    case 6: return through_weights(vg_cat(ctx, (vg_tensor[]){normalized(x), x}, 2, 1), 32, 3, 1);
    case 7: return through_weights(normalized(x), 3, 3, 1);
    case 8: return through_weights(normalized(x), 24, 3, 8);
    case 9: return through_weights(normalized(x), 32, 3, 32);
    default: return through_weights(normalized(x), 5, 1, 1);
    }
}

// Going back, too, the only difference is that a result may be rounded to bf16 in its turn.
static void every_reader_takes_bf16_for_the_floats_that_it_holds(const char *isa) {
    vg_context *ctx = open_mixed(isa, 2);
    vg_tensor volume = vg_randn(ctx, VG_F32, VG_SHAPE(2, 1, 6, 20, 21));
    vg_tensor gains = vg_rand(ctx, VG_F32, VG_SHAPE(32, 1, 1, 1, 1), -2, 2);
    for (int reader = 0; reader < READERS; reader++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor narrow = leaf(vg_detach(spread(volume, gains)));
        vg_tensor wide = leaf(vg_detach(vg_cast(vg_cast(spread(volume, gains), VG_F64), VG_F32)));
        assert_true(is_bf16(narrow));
        vg_tensor actual = read_by(reader, narrow), dy = vg_randn(ctx, VG_F32, vg_shape_of(actual));
        vg_backward_from(actual, dy, NULL);
        vg_set_precision(ctx, VG_PRECISION_F32);
        vg_tensor expected = read_by(reader, wide);
        vg_backward_from(expected, dy, NULL);
        vg_set_precision(ctx, VG_PRECISION_MIXED);
        assert_true(relative_rms(actual, expected) <=
                    (reader == 1 || reader == 6 || reader == 9 ? most_rms_error : 1e-4));
        assert_true(relative_rms(vg_grad(narrow), vg_grad(wide)) <= 2 * most_rms_error);
        expect_ok(ctx);
        vg_scope_end(scope);
    }
    vg_context_destroy(ctx);
}

// ---- A network ----

// Returns the gradient of the first layer.
static vg_tensor unet_gradient(vg_context *ctx, bool checkpoint) {
    vg_seed(ctx, 1);
    vg_module *model =
        vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 16, .levels = 2, .checkpoint = checkpoint});
    vg_tensor labels = vg_randint(ctx, VG_U8, VG_SHAPE(1, 8, 12, 16), 0, 3);
    vg_tensor images = vg_reshape(vg_cast(labels, VG_F32), VG_SHAPE(1, 1, 8, 12, 16));
    vg_backward(vg_cross_entropy(vg_forward(model, images), labels, NULL));
    expect_ok(ctx);
    return vg_grad(vg_parameter(model, "down.0.0.weight"));
}

static void a_unet_has_the_same_bits_when_verified_recomputed_or_shared_out(const char *isa) {
    vg_context *ctx = open_mixed(isa, 1), *shared = open_mixed(isa, 5);
    vg_tensor gradient = unet_gradient(ctx, false);
    assert_true(relative_error(unet_gradient(shared, false), gradient) == 0);
    assert_true(relative_error(unet_gradient(ctx, true), gradient) == 0);
    vg_set_verify(ctx, true);
    assert_true(relative_error(unet_gradient(ctx, false), gradient) == 0);
    vg_set_precision(shared, VG_PRECISION_F32);
    const double error = relative_rms(gradient, unet_gradient(shared, false));
    assert_true(error > 1e-4 && error < 0.1); // rounding flips some activations
    vg_context_destroy(shared);
    vg_context_destroy(ctx);
}

static vg_tensor resnet_gradient(vg_context *ctx) {
    vg_seed(ctx, 1);
    vg_module *model = vg_resnet(
        ctx, 1, 2, &(vg_resnet_options){16, {1, 1, 1}, .stem_kernel = {5, 5, 5}, .no_max_pool = true});
    vg_backward(vg_mean(vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(2, 1, 32, 32, 32)))));
    return vg_grad(vg_parameter(model, "conv1.weight"));
}

// A residual block's last norm has no activation of its own, and so gets its gradient in bf16 as it is stored.
static void a_resnet_has_nearly_the_gradient_of_f32(const char *isa) {
    vg_context *ctx = open_mixed(isa, 1), *exact = open_mixed(isa, 1);
    vg_set_precision(exact, VG_PRECISION_F32);
    assert_true(relative_rms(resnet_gradient(ctx), resnet_gradient(exact)) <
                0.3); // rounding flips some activations
    vg_context_destroy(exact);
    vg_context_destroy(ctx);
}

static int64_t bytes_on_tape(const char *isa, vg_precision precision) {
    vg_context *ctx = open_mixed(isa, 1);
    vg_set_precision(ctx, precision);
    vg_module *model = vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 16, .levels = 2});
    vg_tensor images = vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 16, 32, 32));
    const int64_t before = vg_memory_statistics(ctx).used_bytes;
    vg_forward(model, images);
    const int64_t bytes = vg_memory_statistics(ctx).used_bytes - before;
    expect_ok(ctx);
    vg_context_destroy(ctx);
    return bytes;
}

static void the_tape_takes_little_over_half_the_memory(const char *isa) {
    assert_true((double)bytes_on_tape(isa, VG_PRECISION_MIXED) <
                0.6 * (double)bytes_on_tape(isa, VG_PRECISION_F32));
}

static void without_faster_kernels_the_bits_are_those_of_f32(void **state) {
    (void)state;
    vg_context *ctx = open_mixed("portable", 1);
    assert_int_equal(vg_device_precision(ctx), VG_PRECISION_F32);
    vg_tensor gradient = unet_gradient(ctx, false);
    vg_set_precision(ctx, VG_PRECISION_F32);
    assert_true(relative_error(gradient, unet_gradient(ctx, false)) == 0);
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISA_TEST(random_layers_are_close_to_f32_with_any_threads),
        ISA_TEST(large_layers_are_rounded_but_close),
        ISA_TEST(offsets_and_tiny_gradients_cost_no_accuracy),
        ISA_TEST(what_is_not_finite_or_too_large_shows_in_all_passes),
        ISA_TEST(a_small_q4k_layer_rounds_its_input_unless_it_must_be_exact),
        ISA_TEST(activations_round_to_the_nearest_bf16),
        ISA_TEST(every_reader_takes_bf16_for_the_floats_that_it_holds),
        ISA_TEST(a_unet_has_the_same_bits_when_verified_recomputed_or_shared_out),
        ISA_TEST(a_resnet_has_nearly_the_gradient_of_f32),
        ISA_TEST(the_tape_takes_little_over_half_the_memory),
        cmocka_unit_test(without_faster_kernels_the_bits_are_those_of_f32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
