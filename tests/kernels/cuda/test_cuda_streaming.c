// The kernels that move 16 bytes at a time, on sizes where they can, where they cannot, and where a tail is
// left. Verify mode compares each call with the reference, and the stand-in refuses a misaligned or stray
// access.
#include "tests/support/files.h"
#include "tests/support/stand_in/attach.h"

static const stand_in_controls *driver;

static vg_tensor volume_of(vg_context *ctx, vg_dtype dtype, int64_t width) {
    return vg_randn(ctx, dtype, VG_SHAPE(3, 3, 1, 1, width));
}

static void maps(vg_tensor x) {
    vg_context *ctx = x.context;
    vg_dtype dtype = vg_dtype_of(x);
    vg_tensor per_channel = vg_randn(ctx, dtype, VG_SHAPE(3, 1, 1, 1)),
              scalar = vg_randn(ctx, dtype, VG_SCALAR);
    vg_tensor row = vg_randn(ctx, dtype, VG_SHAPE(vg_numel(x) / 9));
    vg_tensor y = vg_mul(vg_add(vg_sub(per_channel, x), row), scalar);
    vg_backward_from(vg_relu(vg_div(vg_mul_scalar(y, 3), vg_add_scalar(vg_abs(x), 1))), x, NULL);
}

static void dropouts(vg_tensor x) {
    vg_dropout3d(vg_dropout(x, 0.5, true), 0.5, true);
}

static void concatenations(vg_tensor x) {
    vg_cat(x.context, (vg_tensor[]){x, x}, 2, 1);
}

static void reductions(vg_tensor x) {
    vg_sum_axes(x, VG_AXES(4), false);
    vg_amax(x, VG_AXES(4), false);
}

static void norms(vg_tensor x) {
    vg_tensor weight = leaf(vg_randn(x.context, vg_dtype_of(x), VG_SHAPE(3)));
    vg_tensor y =
        vg_batch_norm(vg_instance_norm(x, weight, weight, NULL), VG_NONE, VG_NONE, weight, weight, NULL);
    vg_backward_from(vg_group_norm(y, 1, weight, weight, NULL), x, NULL);
}

static void (*const families[])(vg_tensor) = {maps, dropouts, concatenations, reductions, norms};

static void every_remainder_agrees_with_the_reference(void **state) {
    vg_context *ctx = *state;
    static const int64_t widths[] = {3, 4, 5, 6, 7, 32, 34, 36, 132};
    vg_set_verify(ctx, true);
    for (vg_dtype dtype = VG_F32; dtype <= VG_F64; dtype++)
        for (int i = 0; i < COUNT_OF(widths); i++)
            for (int family = 0; family < COUNT_OF(families); family++) {
                vg_scope scope = vg_scope_begin(ctx);
                families[family](leaf(volume_of(ctx, dtype, widths[i])));
                expect_ok(ctx);
                vg_scope_end(scope);
            }
}

static void rows_in_several_parts_agree_with_the_reference(void **state) {
    vg_context *ctx = *state;
    vg_set_verify(ctx, true);
    for (int64_t width = 8204; width <= 8205; width++) {
        vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(2, 3, 1, 1, width)));
        reductions(x);
        norms(x);
        expect_ok(ctx);
    }
}

// The second part is whole packs, but starts behind one that is not.
static void a_part_of_any_type_may_start_at_any_offset(void **state) {
    vg_context *ctx = *state;
    static const vg_dtype types[] = {VG_U8, VG_I32, VG_F32, VG_I64};
    vg_set_verify(ctx, true);
    for (int i = 0; i < COUNT_OF(types); i++)
        for (int64_t first = 1; first <= 16; first *= 2) {
            const int64_t lengths[] = {first, 16, 32 - first};
            vg_tensor parts[3];
            for (int j = 0; j < 3; j++)
                parts[j] = vg_cast(vg_randint(ctx, VG_U8, VG_SHAPE(2, lengths[j]), 0, 200), types[i]);
            vg_cat(ctx, parts, 3, 1);
            expect_ok(ctx);
        }
}

static void a_bias_fills_channels_of_any_size(void **state) {
    vg_context *ctx = *state;
    vg_set_conv_algorithms(ctx, unfolding);
    vg_tensor weight = vg_zeros(ctx, VG_F32, VG_SHAPE(3, 3, 1, 1, 1)),
              bias = vg_randn(ctx, VG_F32, VG_SHAPE(3));
    for (int64_t width = 3; width <= 8; width++) {
        vg_tensor x = volume_of(ctx, VG_F32, width);
        expect_identical(vg_conv3d(x, weight, bias, NULL),
                         vg_add(vg_sub(x, x), vg_reshape(bias, VG_SHAPE(3, 1, 1, 1))));
    }
}

static int64_t instructions_of(vg_context *ctx, void (*family)(vg_tensor), int64_t width) {
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(3, 3, 1, 1, width)));
    int64_t before = driver->counters().thread_instructions;
    family(x);
    assert_true(vg_synchronize(ctx));
    return driver->counters().thread_instructions - before;
}

static void whole_packs_take_fewer_instructions(void **state) {
    for (int family = 0; family < COUNT_OF(families); family++) {
        double share = (double)instructions_of(*state, families[family], 4096) /
                       (double)instructions_of(*state, families[family], 4095);
        if (share > 0.8) fail_msg("family %d takes %.2f of the instructions", family, share);
    }
}

// ---- Q4_K ----

// Random nibbles and scales, under factors of 1/64. Quantizing this many weights would take too long.
static vg_tensor q4k_weight(vg_context *ctx, int64_t rows, int64_t columns) {
    int64_t bytes = vg_q4k_bytes(VG_SHAPE(rows, columns));
    uint8_t *blocks = test_malloc((size_t)bytes);
    vg_read(vg_randint(ctx, VG_U8, VG_SHAPE(bytes), 0, 256), VG_U8, blocks, bytes);
    for (int64_t i = 0; i < bytes; i += VG_Q4K_BLOCK_BYTES) blocks[i + 1] = blocks[i + 3] = 0x24;
    vg_tensor weight = vg_q4k_from_blocks(ctx, VG_SHAPE(rows, columns), blocks, bytes);
    test_free(blocks);
    return weight;
}

// Two inputs are rounded by a kernel of their own. The shapes have a narrow last group, a last block that is
// partly padding, rows longer than shared memory holds, and more groups than the GPU has room for at once.
static void one_input_takes_one_launch_and_gives_the_bits_that_it_gives_among_others(void **state) {
    vg_context *ctx = *state;
    static const int64_t shapes[][2] = {{1, 1}, {19, 301}, {33, 4357}, {17, 33100}, {7500, 260}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        int64_t rows = shapes[i][0], columns = shapes[i][1];
        vg_tensor weight = q4k_weight(ctx, rows, columns), bias = vg_randn(ctx, VG_F32, VG_SHAPE(rows));
        vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, columns));
        int64_t before = driver->counters().launches;
        vg_set_verify(ctx, true);
        vg_tensor y = vg_linear(x, weight, bias);
        vg_set_verify(ctx, false);
        expect_ok(ctx);
        assert_int_equal(driver->counters().launches - before, 1);
        expect_identical(vg_cat(ctx, (vg_tensor[]){y, y}, 2, 0),
                         vg_linear(vg_cat(ctx, (vg_tensor[]){x, x}, 2, 0), weight, bias));
    }
}

int main(void) {
    driver = attach_stand_in();
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_remainder_agrees_with_the_reference),
        CONTEXT_TEST(rows_in_several_parts_agree_with_the_reference),
        CONTEXT_TEST(a_part_of_any_type_may_start_at_any_offset),
        CONTEXT_TEST(a_bias_fills_channels_of_any_size),
        CONTEXT_TEST(whole_packs_take_fewer_instructions),
        CONTEXT_TEST(one_input_takes_one_launch_and_gives_the_bits_that_it_gives_among_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
