// The cpu's shortcuts for long rows and for packed weights, which small tensors never reach.
#include "tests/support/conv_problems.h"
#include "tests/support/support.h"

// Verify mode compares each call with the reference.
static void run_shortcuts(vg_context *ctx, vg_tensor x) {
    const vg_shape shape = vg_shape_of(x);
    vg_dropout3d(x, 0.4, true);
    vg_prelu(x, vg_randn(ctx, VG_F32, VG_SHAPE(shape.dims[1])));
    vg_mul(x, vg_randn(ctx, VG_F32, VG_SHAPE(2, shape.dims[1], 1, 1, 1)));
    vg_mul(x, vg_randn(ctx, VG_F32, VG_SHAPE(shape.dims[2], 1, shape.dims[4])));
    vg_flip(x, VG_AXES(4));
    vg_floor(x);
    vg_sum(vg_abs(x));
    vg_amax(x, VG_AXES(2), false);
    vg_log_softmax(x, 1);
    vg_interpolate(x, &(vg_interpolate_options){.size = {13, 40, 50}});
    for (vg_pad_mode mode = VG_PAD_REFLECT; mode <= VG_PAD_CIRCULAR; mode++)
        vg_pad(x, (int64_t[]){3, 1, 0, 2, 1, 1}, 6, &(vg_pad_options){.mode = mode});
}

static void shortcuts_agree_with_the_reference(void **state) {
    (void)state;
    static const int64_t sizes[][2] = {{1, 32}, {2, 19}, {3, 32}, {4, 21}, {12, 16}, {16, 9}};
    for (int isa = 0; vg_available_isa(isa); isa++) {
        vg_context *ctx =
            vg_context_create(&(vg_context_options){.device = "cpu", .isa = vg_available_isa(isa)});
        for (int i = 0; i < COUNT_OF(sizes); i++) {
            vg_scope scope = vg_scope_begin(ctx);
            vg_set_verify(ctx, false);
            vg_tensor x =
                vg_randn(ctx, VG_F32, VG_SHAPE(2, sizes[i][0], 9, sizes[i][0] < 4 ? 72 : 20, sizes[i][1]));
            vg_tensor last = as_conv_output(x);
            vg_set_verify(ctx, true);
            run_shortcuts(ctx, x);
            run_shortcuts(ctx, last);
            expect_ok(ctx);
            vg_scope_end(scope);
        }
        vg_context_destroy(ctx);
    }
}

static void q4k_filters_give_the_bits_of_their_floats(vg_context *ctx, vg_dtype dtype) {
    for (int number = 0; number < sweep_size(16, 400); number++) {
        const conv_problem p = draw_problem(5 * number, 2000000, number % 2); // none is transposed
        const int64_t groups = p.options.groups, *k = p.kernel;
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor x =
            vg_randn(ctx, dtype, VG_SHAPE(p.batch, groups * p.group_in, p.size[0], p.size[1], p.size[2]));
        vg_tensor w = vg_q4k_quantize(
            vg_randn(ctx, VG_F32, VG_SHAPE(groups * p.group_out, p.group_in, k[0], k[1], k[2])));
        assert_true(relative_error(vg_conv3d(x, w, VG_NONE, &p.options),
                                   vg_conv3d(x, vg_cast(w, dtype), VG_NONE, &p.options)) == 0);
        vg_scope_end(scope);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shortcuts_agree_with_the_reference),
        EVERYWHERE(q4k_filters_give_the_bits_of_their_floats),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
