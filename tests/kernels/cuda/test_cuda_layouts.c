// Changes of type and layout on the device, and rows there that want channels-last.
#include <string.h>

#include "core/backend/device.h"
#include "core/tensor/tensor.h"
#include "kernels/rows.h"
#include "tests/support/files.h"
#include "tests/support/stand_in/attach.h"

static const stand_in_controls *driver;

static vg_array array_of(vg_tensor tensor) {
    return vg_slot_of(tensor.context, tensor, "test", "tensor")->array;
}

// The bytes as they lie on the device, whatever the array says about them.
static void *bytes_on_device(vg_context *ctx, const vg_array *array) {
    void *bytes = malloc((size_t)array->buffer->bytes);
    assert_non_null(array->buffer->device_data);
    ctx->device->download(ctx, bytes, array->buffer->device_data, array->buffer->bytes);
    return bytes;
}

static void expect_as_on_host(vg_context *ctx, const vg_array *given, vg_dtype dtype, vg_layout layout) {
    vg_array expected = vg_array_as(ctx, "test", given, dtype, layout);
    assert_true(vg_array_send(ctx, "test", given));
    int64_t downloads = driver->counters().copies_to_host;
    vg_array actual = vg_converted(ctx, "test", given, dtype, layout);
    assert_int_equal(driver->counters().copies_to_host, downloads);
    void *bytes = bytes_on_device(ctx, &actual);
    assert_memory_equal(bytes, vg_array_data(&expected), (size_t)expected.buffer->bytes);
    free(bytes);
    vg_array_drop(ctx, &actual);
    vg_array_drop(ctx, &expected);
}

static void every_change_of_type_and_layout_gives_the_hosts_bytes(void **state) {
    vg_context *ctx = *state;
    const vg_shape shapes[] = {VG_SHAPE(2, 3, 2, 3, 7), VG_SHAPE(2, 35, 33)};
    static const vg_dtype types[] = {VG_F32, VG_F64, VG_U8, VG_I32, VG_I64};
    for (int s = 0; s < COUNT_OF(shapes); s++) {
        vg_array values = array_of(vg_rand(ctx, VG_F64, shapes[s], -40, 300));
        for (int from = 0; from < 2 * COUNT_OF(types); from++) {
            vg_array given = vg_array_as(ctx, "test", &values, types[from / 2], (vg_layout)(from % 2));
            for (int to = 0; to < 2 * COUNT_OF(types); to++)
                expect_as_on_host(ctx, &given, types[to / 2], (vg_layout)(to % 2));
            vg_array_drop(ctx, &given);
        }
    }
}

// ---- Rows that want channels-last ----

static const vg_backend *cuda;
static float seen[12];

// The map and concatenation kernels find their elements by the arrays' layout, so they serve for either.
static void run_and_look(vg_context *ctx, const vg_call *call) {
    if (call->in[0].buffer->bytes == sizeof seen)
        ctx->device->download(ctx, seen, call->in[0].buffer->device_data, sizeof seen);
    const vg_kernel_row *row = cuda->rows;
    while (row->kernel != call->kernel || row->fusions) row++;
    row->run(ctx, call);
}

static void want_channels_last(vg_context *ctx) {
    static vg_kernel_row rows[2 * VG_KERNEL_COUNT];
    static vg_backend changed;
    cuda = ctx->backend;
    for (int i = 0; cuda->rows[i].name; i++) {
        rows[i] = cuda->rows[i];
        if (rows[i].fusions || (rows[i].kernel != VG_KERNEL_MAP && rows[i].kernel != VG_KERNEL_CONCAT &&
                                rows[i].kernel != VG_KERNEL_SGD))
            continue;
        rows[i].layouts = VG_ONLY_CHANNELS_LAST;
        rows[i].run = run_and_look;
    }
    changed = *cuda;
    changed.rows = rows;
    ctx->backend = &changed;
}

static void a_row_that_wants_channels_last_gets_it_on_the_device(void **state) {
    vg_context *ctx = *state;
    vg_tensor x =
        tensor_of(ctx, VG_F32, VG_SHAPE(1, 3, 1, 2, 2), VALUES(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12));
    x = vg_flip(vg_flip(x, VG_AXES(1)), VG_AXES(1)); // now it is planar, and only on the device
    want_channels_last(ctx);
    vg_tensor y = vg_neg(x);
    assert_memory_equal(seen, ((float[]){1, 5, 9, 2, 6, 10, 3, 7, 11, 4, 8, 12}), sizeof seen);
    assert_true(array_of(y).layout == VG_CHANNELS_LAST && !array_of(x).buffer->data);
    expect_values(vg_slice(y, 1, 1, 2, 1), 0, VALUES(-5, -6, -7, -8));
    expect_values(y, 0, VALUES(-1, -2, -3, -4, -5, -6, -7, -8, -9, -10, -11, -12));
    vg_assign(x, vg_mul_scalar(y, -2));
    expect_values(vg_reshape(x, VG_SHAPE(12)), 0, VALUES(2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24));
}

static vg_module *train(vg_context *ctx) {
    vg_module *model = vg_unet(ctx, 2, 3, &(vg_unet_options){.width = 3, .levels = 2});
    vg_optimizer *sgd = vg_sgd(ctx, vg_parameters(model), 0.1, &(vg_sgd_options){.momentum = 0.9});
    for (int step = 0; step < 2; step++) {
        vg_tensor logits = vg_tanh(vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 4, 4, 6))));
        vg_backward(vg_cross_entropy(logits, vg_randint(ctx, VG_U8, VG_SHAPE(2, 4, 4, 6), 0, 3), NULL));
        vg_optimizer_step(sgd);
    }
    expect_ok(ctx);
    return model;
}

static void training_through_both_layouts_gives_the_same_weights(void **state) {
    vg_context *ctx = *state, *planar = vg_context_create(NULL);
    want_channels_last(ctx);
    vg_tensors actual = vg_parameters(train(ctx)), expected = vg_parameters(train(planar));
    for (int64_t i = 0; i < expected.count; i++) expect_identical(actual.items[i], expected.items[i]);
    vg_context_destroy(planar);
}

int main(void) {
    driver = attach_stand_in();
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_change_of_type_and_layout_gives_the_hosts_bytes),
        CONTEXT_TEST(a_row_that_wants_channels_last_gets_it_on_the_device),
        CONTEXT_TEST(training_through_both_layouts_gives_the_same_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
