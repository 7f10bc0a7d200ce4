// Convolutions with enough positions run on their weight with the adapter folded in.
#include <string.h>

#include "tests/support/support.h"

typedef struct layer {
    bool transposed, is_quantized;
    int64_t in, out, side, stride;
    const char *way; // to the adapter's gradients, on a cpu
} layer;

// The weight that the adapter stands for, from ops that the tape differentiates by itself.
static vg_tensor merged(vg_tensor weight, vg_tensor a, vg_tensor b, double scale) {
    const int64_t rank = vg_shape_of(a).dims[0];
    vg_tensor change = vg_matmul(vg_reshape(b, VG_SHAPE(-1, rank)), vg_reshape(a, VG_SHAPE(rank, -1)));
    return vg_add(weight, vg_reshape(vg_mul_scalar(change, scale), vg_shape_of(weight)));
}

static void check_layer(vg_context *ctx, vg_dtype dtype, layer l) {
    const vg_conv_layer_options options = {
        .kernel_size = {l.side, l.side, l.side},
        .conv = {.stride = {l.stride, l.stride, l.stride}, .padding = {0, l.side / 3, 0}}};
    vg_module *module =
        (l.transposed ? vg_conv_transpose3d_layer : vg_conv3d_layer)(ctx, l.in, l.out, &options);
    vg_module_cast(module, dtype);
    if (l.is_quantized) vg_module_quantize(module, "*", NULL);
    vg_tensor weight = vg_detach(vg_cast(vg_parameter(module, "weight"), dtype));
    vg_lora_add(module, "*", &(vg_lora_options){.rank = 3, .alpha = 6});
    vg_tensor a = vg_parameter(module, "lora_A"), b = vg_parameter(module, "lora_B");
    vg_assign(b, vg_randn(ctx, dtype, vg_shape_of(b)));
    const vg_tensor inputs[] = {leaf(vg_randn(ctx, dtype, VG_SHAPE(2, l.in, 9, 10, 11))), a, b};

    vg_set_verify(ctx, l.is_quantized);
    vg_tensor actual = vg_forward(module, inputs[0]), dy = vg_randn(ctx, dtype, vg_shape_of(actual)),
              gradients[3];
    vg_backward_from(actual, dy, &(vg_backward_options){.keep_tape = true});
    const char *tape = tape_text(actual);
    assert_null(strstr(tape, "add"));
    if (strcmp(vg_device_name(ctx), "cuda") != 0) assert_non_null(strstr(tape, l.way));
    for (int i = 0; i < 3; i++) {
        gradients[i] = vg_grad(inputs[i]);
        vg_clear_grad(inputs[i]);
    }
    vg_tensor expected = (l.transposed ? vg_conv_transpose3d : vg_conv3d)(
        inputs[0], merged(weight, a, b, 2), vg_parameter(module, "bias"), &options.conv);
    vg_backward_from(expected, dy, NULL);
    const double tolerance = dtype == VG_F32 ? 3e-5 : 1e-12;
    assert_true(relative_error(actual, expected) < tolerance);
    for (int i = 0; i < 3; i++) assert_true(relative_error(gradients[i], vg_grad(inputs[i])) < tolerance);
    vg_module_destroy(module);
}

static void outputs_and_gradients_are_those_of_the_merged_weight(vg_context *ctx, vg_dtype dtype) {
    static const layer layers[] = {
        {false, false, 5, 6, 3, 1, "whole"}, {false, true, 8, 48, 3, 2, "thin"},
        {false, true, 7, 9, 1, 1, "whole"},  {true, false, 40, 24, 2, 2, "thin"},
        {true, true, 3, 2, 3, 2, "whole"},
    };
    for (int i = 0; i < COUNT_OF(layers); i++) check_layer(ctx, dtype, layers[i]);
}

static void the_tape_keeps_no_weight_of_full_size(void **state) {
    vg_context *ctx = *state;
    vg_module *module = vg_conv3d_layer(ctx, 64, 32, &(vg_conv_layer_options){.kernel_size = {3, 3, 3}});
    vg_module_quantize(module, "*", NULL);
    vg_lora_add(module, "*", NULL);
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 64, 6, 6, 6)));
    const int64_t before = vg_memory_statistics(ctx).used_bytes;
    assert_null(strstr(tape_text(vg_forward(module, x)), "add"));
    assert_true(vg_memory_statistics(ctx).used_bytes - before < 64 * 32 * 27 * (int64_t)sizeof(float) / 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(outputs_and_gradients_are_those_of_the_merged_weight),
        CONTEXT_TEST(the_tape_keeps_no_weight_of_full_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
