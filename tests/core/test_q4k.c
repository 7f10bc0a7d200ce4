// Q4_K tensors: the format, the quantizer, and products and gradients on every back end.
#include <stdlib.h>
#include <string.h>

#include "core/types/half.h"
#include "tests/support/support.h"

static vg_tensor random_weight(vg_context *ctx, vg_shape shape) {
    return vg_q4k_quantize(vg_randn(ctx, VG_F32, shape));
}

// d = 0.5 and dmin = -2^-24. Sub-block 1 has scale 3 and minimum 5; sub-block 6 has 0x2A and 0x31.
static void a_block_decodes_as_ggml_lays_it_out(vg_context *ctx, vg_dtype dtype) {
    uint8_t block[VG_Q4K_BLOCK_BYTES] = {
        0x00, 0x38, 0x01, 0x80, [5] = 3, [9] = 5, [6] = 0x80, [10] = 0xC0, [14] = 0x1A};
    block[16 + 2] = 0x70;
    block[16 + 96 + 31] = 0x0F;
    vg_tensor weight = vg_q4k_from_blocks(ctx, VG_SHAPE(1, 256), block, sizeof block);
    double expected[256] = {0};
    for (int i = 0; i < 32; i++) expected[32 + i] = 5 * 0x1p-24, expected[192 + i] = 0x31 * 0x1p-24;
    expected[34] = (float)(0.5 * 3 * 7 + 5 * 0x1p-24);
    expected[223] = (float)(0.5 * 0x2A * 15 + 0x31 * 0x1p-24);
    expect_values(vg_cast(weight, dtype), 0, expected, 256);
    expect_values(weight, 0, expected, 256);
}

static void blocks_come_back_in_the_order_given(void **state) {
    enum { ROWS = 35, BYTES = ROWS * 2 * VG_Q4K_BLOCK_BYTES };
    static uint8_t given[BYTES + 1], returned[BYTES + 1];
    vg_rng rng = {0};
    for (int i = 0; i <= BYTES; i++) given[i] = (uint8_t)vg_rng_bits(&rng) & 0xBF; // no half is infinite
    vg_tensor weight = vg_q4k_from_blocks(*state, VG_SHAPE(ROWS, 16, 3, 3, 3), given + 1, BYTES);
    assert_int_equal(vg_storage_bytes(weight), BYTES);
    assert_true(vg_q4k_read_blocks(weight, returned + 1, BYTES));
    assert_memory_equal(given + 1, returned + 1, BYTES);
}

static void every_half_is_found_again(void **state) {
    (void)state;
    for (uint16_t bits = 0; bits < 0x7C00; bits++) {
        assert_int_equal(vg_half_below(vg_from_half(bits)), bits);
        assert_int_equal(vg_half_below(nextafterf(vg_from_half(bits + 1), 0)), bits);
    }
}

// ggml's quantizer leaves 0.07132 on normal values; `bench/compare quantizer` measures both.
static void the_quantizer_is_closer_than_ggmls(void **state) {
    vg_tensor weight = vg_randn(*state, VG_F32, VG_SHAPE(256, 1024));
    assert_true(relative_rms(vg_q4k_quantize(weight), weight) < 0.0705);
}

static void values_of_any_size_and_offset_are_kept(void **state) {
    vg_context *ctx = *state;
    static const double ranges[][2] = {{-1e-5, 1e-5}, {-4.1e6, 5.7e7}, {3, 4}, {-4, -3}, {0, 1}};
    for (int i = 0; i < COUNT_OF(ranges); i++) {
        vg_tensor weight = vg_rand(ctx, VG_F64, VG_SHAPE(3, 300), ranges[i][0], ranges[i][1]);
        expect_near(relative_rms(vg_q4k_quantize(weight), weight), 0, 1.0 / 15); // what 16 even levels leave
    }
    static const double constants[] = {-0.5, 0.3, -4126752, 57774528};
    for (int i = 0; i < COUNT_OF(constants); i++) {
        vg_tensor weight = vg_full(ctx, VG_F32, VG_SHAPE(257), constants[i]);
        assert_true(relative_error(vg_q4k_quantize(weight), weight) < (i < 3 ? 1e-3 : 1e-2));
    }
}

static void vanishing_blocks_get_finite_scales(void **state) {
    static const double values[] = {0, 1e-38, -1e-38, 1e-45, -1e-45, 1e-19, 1e-12};
    for (int i = 0; i < COUNT_OF(values); i++) {
        uint8_t block[VG_Q4K_BLOCK_BYTES];
        vg_q4k_read_blocks(vg_q4k_quantize(vg_full(*state, VG_F32, VG_SHAPE(256), values[i])), block,
                           sizeof block);
        expect_values(vg_q4k_from_blocks(*state, VG_SHAPE(256), block, sizeof block), 1e-11, (double[256]){0},
                      256);
    }
}

static void weights_that_do_not_fit_are_refused(void **state) {
    vg_context *ctx = *state;
    static const double values[] = {NAN, INFINITY, -5e6, 6e7};
    static const char *const shown[] = {"nan", "inf", "-5000000", "60000000"};
    for (int i = 0; i < COUNT_OF(values); i++) {
        assert_false(
            vg_is_valid(vg_q4k_quantize(tensor_of(ctx, VG_F32, VG_SHAPE(1, 3), VALUES(1, 2, values[i])))));
        expect_error(ctx, VG_ERROR_ARGUMENT, "element 2 of [1,3]", shown[i]);
    }
    uint8_t blocks[2 * VG_Q4K_BLOCK_BYTES] = {0};
    for (int i = 0; i < 4; i++) {
        uint8_t *high_byte = &blocks[VG_Q4K_BLOCK_BYTES + 1 + i % 2 * 2];
        *high_byte = i < 2 ? 0x7C : 0xFE;
        assert_false(vg_is_valid(vg_q4k_from_blocks(ctx, VG_SHAPE(2, 9), blocks, sizeof blocks)));
        expect_error(ctx, VG_ERROR_FORMAT, "block 0 of row 1", i < 2 ? "inf" : "nan");
        *high_byte = 0;
    }
}

static void misuse_is_an_error(void **state) {
    vg_context *ctx = *state;
    vg_tensor weight = random_weight(ctx, VG_SHAPE(2, 2, 2)), plain = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 2, 2));
    uint8_t blocks[2 * VG_Q4K_BLOCK_BYTES];
    test_path path = scratch_path("weight");
    for (int misuse = 0; misuse < 14; misuse++) {
        if (misuse == 0) vg_zeros(ctx, VG_Q4_K, VG_SHAPE(256));
        if (misuse == 1) vg_cast(plain, VG_Q4_K);
        if (misuse == 2) vg_cast(weight, VG_I32);
        if (misuse == 3) vg_write(weight, VG_F32, (float[8]){0}, 8);
        if (misuse == 4) vg_assign(weight, plain);
        if (misuse == 5) vg_read(plain, VG_Q4_K, blocks, 8);
        if (misuse == 6) vg_set_requires_grad(weight, true);
        if (misuse == 7) vg_add(plain, weight);
        if (misuse == 8) vg_reshape(weight, VG_SHAPE(8));
        if (misuse == 9) vg_cat(ctx, &weight, 1, 0);
        if (misuse == 10) vg_cross_entropy(vg_zeros(ctx, VG_F32, VG_SHAPE(2, 3, 2, 2)), weight, NULL);
        if (misuse == 11) vg_q4k_quantize(weight);
        if (misuse == 12) vg_q4k_read_blocks(plain, blocks, sizeof blocks);
        if (misuse == 13) vg_nifti_write(weight, path.text, NULL);
        expect_error(ctx, VG_ERROR_ARGUMENT, "q4_k");
    }
    vg_q4k_read_blocks(weight, blocks, 144);
    expect_error(ctx, VG_ERROR_SHAPE, "288", "144");
    vg_q4k_from_blocks(ctx, VG_SHAPE(2, 2), NULL, 288);
    expect_error(ctx, VG_ERROR_ARGUMENT, "NULL");
    vg_q4k_quantize(vg_zeros(ctx, VG_F32, VG_SHAPE(0, 256)));
    expect_error(ctx, VG_ERROR_SHAPE, "[0,256]");
    assert_int_equal(
        vg_q4k_bytes(VG_SHAPE(INT64_MAX, 1)) + vg_q4k_bytes(VG_SHAPE(-1, -1)) + vg_q4k_bytes(VG_SCALAR), 0);
}

static void large_sums_do_not_overflow(vg_context *ctx, vg_dtype dtype) {
    for (int exact = 0; exact <= 1; exact++) {
        vg_set_q4k_exact(ctx, exact);
        vg_tensor weight = vg_q4k_quantize(vg_full(ctx, VG_F32, VG_SHAPE(1, 256), -0.5));
        expect_values(vg_linear(vg_full(ctx, dtype, VG_SHAPE(256), 3000), weight, VG_NONE), 200,
                      VALUES(-384000));
        // Every nibble, scale and minimum is at its largest, with d = 1 and dmin = 2.
        uint8_t block[VG_Q4K_BLOCK_BYTES];
        memcpy(memset(block, 255, sizeof block), (uint8_t[]){0, 0x3C, 0, 0x40}, 4);
        weight = vg_q4k_from_blocks(ctx, VG_SHAPE(1, 256), block, sizeof block);
        expect_values(vg_linear(vg_full(ctx, dtype, VG_SHAPE(256), -127), weight, VG_NONE), 64,
                      VALUES(-127.0 * 256 * 63 * 13));
    }
}

// Whole numbers with 127 in each block pass through 8 bits unchanged, so both modes must match f32 weights.
static vg_tensor whole_inputs(vg_context *ctx, vg_dtype dtype, int64_t batch, int64_t columns) {
    double *values = values_of(vg_randint(ctx, VG_F64, VG_SHAPE(batch, columns), -127, 128));
    for (int64_t i = 0; i < batch * columns; i++) {
        int64_t step = 1 + i % columns / 256 + i / columns % 3;
        values[i] = (i % columns % 256 ? values[i] : -127) * (double)step;
    }
    vg_tensor inputs = tensor_of(ctx, dtype, VG_SHAPE(batch, columns), values, batch * columns);
    free(values);
    return inputs;
}

static void check_linear(vg_context *ctx, vg_dtype dtype, int64_t rows, int64_t columns, int64_t batch) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor weight = random_weight(ctx, VG_SHAPE(rows, columns)),
              x = whole_inputs(ctx, dtype, batch, columns);
    vg_tensor bias = batch % 2 ? vg_rand(ctx, dtype, VG_SHAPE(rows), 100, 900) : VG_NONE;
    vg_tensor gradient = vg_randn(ctx, dtype, VG_SHAPE(batch, rows)), plain_x = leaf(vg_detach(x));
    vg_tensor values = vg_zeros(ctx, dtype, vg_shape_of(weight));
    vg_assign(values, weight);
    assert_true(relative_error(vg_cast(weight, dtype), values) == 0);
    vg_tensor expected = vg_linear(plain_x, values, bias);
    vg_backward_from(expected, gradient, NULL);
    for (int exact = 0; exact <= 1; exact++) {
        vg_set_q4k_exact(ctx, exact);
        vg_tensor input = leaf(vg_detach(x)), y = vg_linear(input, weight, bias);
        vg_backward_from(y, gradient, NULL);
        double error = fmax(relative_error(y, expected), relative_error(vg_grad(input), vg_grad(plain_x)));
        if (error > (dtype == VG_F32 ? 2e-5 : 1e-12))
            fail_msg("%dx%d, batch %d, exact %d on %s (%s) is off by %g", (int)rows, (int)columns, (int)batch,
                     exact, vg_device_name(ctx), vg_isa_name(ctx), error);
    }
    vg_scope_end(scope);
}

static void linear_layers_of_any_shape_match_their_values(vg_context *ctx, vg_dtype dtype) {
    static const int64_t problems[][3] = {{1, 1, 3},    {15, 255, 1}, {16, 256, 4},  {17, 257, 2},
                                          {33, 432, 7}, {70, 31, 19}, {3, 300, 125}, {18, 4700, 1}};
    for (int i = 0; i < COUNT_OF(problems); i++)
        check_linear(ctx, dtype, problems[i][0], problems[i][1], problems[i][2]);
    vg_rng rng = {.seed = 4};
    for (int i = 0; i < sweep_size(0, 20); i++) {
        int64_t rows = vg_rng_int(&rng, 2, 100), columns = vg_rng_int(&rng, 1, 1100);
        check_linear(ctx, dtype, rows, columns, vg_rng_int(&rng, 1, 22));
    }
    vg_set_workspace_limit(ctx, 30000); // several slabs on cuda
    check_linear(ctx, dtype, 37, 500, 3);
    vg_set_workspace_limit(ctx, 64 << 20);
}

// Rounding to steps of max / 127 leaves about 3 / 127 / sqrt(12) of a normal input.
static void eight_bit_inputs_add_a_small_error(vg_context *ctx, vg_dtype dtype) {
    vg_tensor weight = random_weight(ctx, VG_SHAPE(48, 700)), x = vg_randn(ctx, dtype, VG_SHAPE(2, 3, 700));
    vg_set_q4k_exact(ctx, true);
    vg_tensor exact = vg_linear(x, weight, VG_NONE);
    vg_set_q4k_exact(ctx, false);
    vg_set_verify(ctx, true);
    double error = relative_rms(vg_linear(x, weight, VG_NONE), exact);
    vg_set_verify(ctx, false);
    expect_near(error, dtype == VG_F32 ? 0.007 : 0, dtype == VG_F32 ? 0.002 : 0);
}

static void special_inputs_stay_in_their_row(vg_context *ctx, vg_dtype dtype) {
    vg_set_q4k_exact(ctx, false);
    vg_tensor weight = vg_q4k_quantize(vg_full(ctx, VG_F32, VG_SHAPE(1, 2), -1));
    vg_tensor x =
        tensor_of(ctx, dtype, VG_SHAPE(5, 2), VALUES(NAN, 1, 0, 0, 1e-42, 0, INFINITY, 1, 1e30, 1e30));
    double *y = values_of(vg_linear(x, weight, VG_NONE));
    assert_true(isnan(y[0]) && y[1] == 0 && fabs(y[2]) < 1e-41 && !isfinite(y[3]));
    expect_near(y[4], -2e30, 2e27);
    free(y);
    assert_int_equal(vg_numel(vg_linear(vg_zeros(ctx, dtype, VG_SHAPE(0, 2)), weight, VG_NONE)), 0);
}

static void the_input_gradient_of_a_sum_is_the_column_sums(vg_context *ctx, vg_dtype dtype) {
    vg_tensor weight = random_weight(ctx, VG_SHAPE(21, 257)), bias = leaf(vg_zeros(ctx, dtype, VG_SHAPE(257)));
    vg_tensor hidden =
        vg_linear(vg_randn(ctx, dtype, VG_SHAPE(1, 3)), leaf(vg_randn(ctx, dtype, VG_SHAPE(257, 3))), bias);
    vg_backward(vg_sum(vg_linear(hidden, weight, VG_NONE)));
    double *values = values_of(weight), sums[257] = {0};
    for (int i = 0; i < 21 * 257; i++) sums[i % 257] += values[i];
    free(values);
    expect_values(vg_grad(bias), 1e-5, sums, 257);
}

// A GPU holds on to uploads until it has run.
static int64_t settled_bytes(vg_context *ctx) {
    vg_synchronize(ctx);
    return vg_memory_statistics(ctx).used_bytes;
}

static void convolutions_match_their_values_and_keep_no_copy(vg_context *ctx, vg_dtype dtype) {
    vg_conv_options options = {.stride = {2, 1, 1}, .padding = {1, 1, 1}, .groups = 2};
    vg_tensor weight = random_weight(ctx, VG_SHAPE(18, 10, 3, 3, 3));
    for (int transposed = 0; transposed <= 1; transposed++) {
        vg_tensor x = vg_randn(ctx, dtype, VG_SHAPE(1, transposed ? 18 : 20, 3, 2, 2)), y[2], inputs[2];
        for (int packed = 0; packed <= 1; packed++) {
            inputs[packed] = leaf(vg_detach(x));
            int64_t before = settled_bytes(ctx);
            y[packed] = (transposed ? vg_conv_transpose3d : vg_conv3d)(
                inputs[packed], packed ? weight : vg_cast(weight, dtype), VG_NONE, &options);
            // The cast is such a copy, but a GPU without its pool does not count it.
            bool holds_copy = settled_bytes(ctx) - before >= vg_numel(weight) * 4;
            assert_true(packed ? !holds_copy : holds_copy || strcmp(vg_device_name(ctx), "cuda") == 0);
            vg_backward_from(y[packed], vg_detach(y[0]), NULL);
        }
        assert_true(relative_error(y[1], y[0]) == 0 &&
                    relative_error(vg_grad(inputs[1]), vg_grad(inputs[0])) == 0);
    }
}

static vg_tensor through_frozen_layers(const vg_tensor *inputs, void *user) {
    const vg_tensor *weights = user;
    vg_tensor hidden = vg_conv3d(inputs[0], weights[0], inputs[1], &(vg_conv_options){.padding = {1, 0, 0}});
    return vg_linear(vg_conv_transpose3d(hidden, weights[1], VG_NONE, NULL), weights[2], VG_NONE);
}

static void the_gradient_check_passes_through_frozen_layers(vg_context *ctx, vg_dtype dtype) {
    vg_tensor weights[] = {random_weight(ctx, VG_SHAPE(3, 2, 3, 1, 2)),
                           random_weight(ctx, VG_SHAPE(3, 2, 1, 1, 2)), random_weight(ctx, VG_SHAPE(4, 3))};
    vg_tensor inputs[] = {leaf(vg_randn(ctx, dtype, VG_SHAPE(1, 2, 2, 1, 3))),
                          leaf(vg_randn(ctx, dtype, VG_SHAPE(3)))};
    vg_gradcheck_result result =
        vg_gradcheck(ctx, through_frozen_layers, weights, (vg_tensors){inputs, 2}, NULL);
    assert_true(result.passed && result.checked == 15);
}

static void the_thread_count_changes_no_bit(void **state) {
    (void)state;
    vg_tensor results[2][3];
    for (int run = 0; run < 2; run++) {
        vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1 + 4 * run});
        vg_tensor weight = random_weight(ctx, VG_SHAPE(300, 1000)),
                  x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(21, 1000)));
        vg_backward(vg_sum(results[run][0] = vg_linear(x, weight, VG_NONE)));
        results[run][1] = vg_grad(x);
        results[run][2] = weight;
    }
    for (int i = 0; i < 3; i++) assert_true(relative_error(results[0][i], results[1][i]) == 0);
    for (int run = 0; run < 2; run++) vg_context_destroy(vg_context_of(results[run][0]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(a_block_decodes_as_ggml_lays_it_out),
        CONTEXT_TEST(blocks_come_back_in_the_order_given),
        cmocka_unit_test(every_half_is_found_again),
        CONTEXT_TEST(the_quantizer_is_closer_than_ggmls),
        CONTEXT_TEST(values_of_any_size_and_offset_are_kept),
        CONTEXT_TEST(vanishing_blocks_get_finite_scales),
        CONTEXT_TEST(weights_that_do_not_fit_are_refused),
        CONTEXT_TEST(misuse_is_an_error),
        EVERYWHERE(large_sums_do_not_overflow),
        EVERYWHERE(linear_layers_of_any_shape_match_their_values),
        EVERYWHERE(eight_bit_inputs_add_a_small_error),
        EVERYWHERE(special_inputs_stay_in_their_row),
        EVERYWHERE(the_input_gradient_of_a_sum_is_the_column_sums),
        EVERYWHERE(convolutions_match_their_values_and_keep_no_copy),
        EVERYWHERE(the_gradient_check_passes_through_frozen_layers),
        cmocka_unit_test(the_thread_count_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
