// The back ends' tables, the table of types, and the widening that joins the two.
#include <string.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/reference/reference.h"
#include "kernels/rows.h"
#include "tests/support/files.h"

static void every_row_has_its_own_name_and_every_kernel_a_row_for_any_call(void **state) {
    (void)state;
    const vg_backend *backends[] = {&vg_reference_backend, &vg_cpu_backend, &vg_cuda_backend};
    for (int i = 0; i < COUNT_OF(backends); i++) {
        bool is_served[VG_KERNEL_COUNT] = {[VG_KERNEL_EVALUATE] = true};
        for (const vg_kernel_row *row = backends[i]->rows; row->name; row++) {
            for (const vg_kernel_row *other = row + 1; other->name; other++)
                assert_string_not_equal(row->name, other->name);
            assert_true(row->types && row->layouts && row->run);
            is_served[row->kernel] |= !row->fit && row->types & VG_TYPE(VG_F64);
        }
        for (vg_kernel kernel = 0; kernel < VG_KERNEL_COUNT; kernel++)
            if (!is_served[kernel])
                fail_msg("%s has no general %s", backends[i]->name, vg_signature_of(kernel)->name);
    }
}

static void every_type_keeps_its_extremes_through_each_wider_one(void **state) {
    vg_context *ctx = *state;
    int checked = 0;
    for (vg_dtype dtype = VG_F32; vg_traits_of(dtype)->kind != VG_KIND_NONE; dtype++) {
        const vg_type_traits *traits = vg_traits_of(dtype);
        assert_int_equal(vg_widen_into(dtype, VG_TYPE(VG_F64) | VG_TYPE(VG_I64)),
                         traits->kind == VG_KIND_INTEGER ? VG_I64 : VG_F64);
        if (vg_is_quantized(dtype)) continue;
        vg_tensor x = tensor_of(ctx, dtype, VG_SHAPE(3),
                                VALUES(traits->lowest, traits->smallest_normal, traits->largest));
        for (vg_dtype wider = dtype; wider != VG_NO_DTYPE; wider = vg_traits_of(wider)->wider, checked++)
            expect_values(vg_cast(vg_cast(x, wider), dtype), 0,
                          VALUES(traits->lowest, traits->smallest_normal, traits->largest));
    }
    assert_true(checked >= 9);
}

// Each type that the table has, now or later, goes through ops, the tape and an optimizer.
static void every_floating_point_type_trains_like_f64(void **state) {
    (void)state;
    vg_context *ctx;
    for (int index = 0; (ctx = open_backend(index)); index++) {
        for (vg_dtype dtype = VG_F32; vg_traits_of(dtype)->kind != VG_KIND_NONE; dtype++) {
            if (!vg_is_floating(dtype)) continue;
            vg_tensor weights[2], losses[2];
            for (int wide = 0; wide < 2; wide++) {
                vg_dtype used = wide ? VG_F64 : dtype;
                vg_seed(ctx, 1);
                vg_tensor x = vg_cast(vg_randn(ctx, dtype, VG_SHAPE(2, 2, 4, 4, 4)), used);
                weights[wide] = leaf(vg_cast(vg_randn(ctx, dtype, VG_SHAPE(3, 2, 3, 3, 3)), used));
                vg_optimizer *sgd =
                    vg_sgd(ctx, (vg_tensors){&weights[wide], 1}, 1, &(vg_sgd_options){.momentum = 0.5});
                vg_tensor y = vg_relu(
                    vg_instance_norm(vg_conv3d(x, weights[wide], VG_NONE, NULL), VG_NONE, VG_NONE, NULL));
                y = vg_cat(ctx, (vg_tensor[]){y, vg_flip(y, VG_AXES(2))}, 2, 1);
                losses[wide] = vg_cross_entropy(y, vg_randint(ctx, VG_U8, VG_SHAPE(2, 2, 2, 2), 0, 6), NULL);
                vg_backward(losses[wide]);
                vg_optimizer_step(sgd);
                expect_ok(ctx);
                assert_true(vg_dtype_of(losses[wide]) == used && vg_dtype_of(weights[wide]) == used);
            }
            assert_true(relative_error(losses[0], losses[1]) <= vg_traits_of(dtype)->tolerance);
            assert_true(relative_error(weights[0], weights[1]) <= vg_traits_of(dtype)->tolerance);
        }
        vg_context_destroy(ctx);
    }
}

// ---- A row that lacks a type ----

static vg_dtype types_seen[2];

static void note_types(vg_context *ctx, const vg_call *call) {
    types_seen[0] = call->in[0].dtype, types_seen[1] = call->out[0].dtype;
    vg_row_with(&vg_cpu_backend, call->kernel, 0, call->in[0].dtype)->run(ctx, call);
}

static vg_context *open_with_row(vg_kernel kernel, unsigned types) {
    static vg_kernel_row rows[2 * VG_KERNEL_COUNT];
    static const vg_backend changed = {"changed", .rows = rows};
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu"});
    for (int i = 0; vg_cpu_backend.rows[i].name; i++) {
        rows[i] = vg_cpu_backend.rows[i];
        if (rows[i].kernel == kernel) rows[i].types = types, rows[i].run = note_types;
    }
    ctx->backend = &changed;
    return ctx;
}

static void dispatch_widens_for_a_row_and_narrows_its_result(void **state) {
    (void)state;
    vg_context *ctx = open_with_row(VG_KERNEL_REARRANGE, VG_TYPE(VG_I32));
    vg_tensor flipped = vg_flip(tensor_of(ctx, VG_U8, VG_SHAPE(3), VALUES(1, 2, 255)), VG_AXES(0));
    assert_true(types_seen[0] == VG_I32 && types_seen[1] == VG_I32 && vg_dtype_of(flipped) == VG_U8);
    expect_values(flipped, 0, VALUES(255, 2, 1));
    vg_flip(vg_zeros(ctx, VG_I64, VG_SHAPE(3)), VG_AXES(0)); // which is never narrowed to suit a row
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "flip: the changed back end cannot run rearrange on i64 [3]");
    vg_context_destroy(ctx);

    ctx = open_with_row(VG_KERNEL_SGD, VG_TYPE(VG_F64));
    vg_tensor weight = leaf(tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, 2)));
    vg_optimizer *sgd = vg_sgd(ctx, (vg_tensors){&weight, 1}, 1, &(vg_sgd_options){.momentum = 0.5});
    for (int step = 0; step < 2; step++) {
        vg_backward(vg_sum(weight));
        vg_optimizer_step(sgd);
    }
    assert_true(types_seen[0] == VG_F64 && types_seen[1] == VG_F64 && vg_dtype_of(weight) == VG_F32);
    expect_values(weight, 0, VALUES(-1.5, -0.5));
    vg_context_destroy(ctx);
}

// Programs fill one tensor or buffer with the labels of each batch in turn.
static void labels_may_be_overwritten_before_backward(vg_context *ctx, vg_dtype dtype) {
    for (int wraps = 0; wraps < 2; wraps++) {
        uint8_t memory[] = {1};
        vg_tensor logits = leaf(vg_zeros(ctx, dtype, VG_SHAPE(1, 2)));
        vg_tensor labels = wraps ? vg_wrap(ctx, VG_U8, VG_SHAPE(1), memory, NULL)
                                 : vg_from_data(ctx, VG_U8, VG_SHAPE(1), memory);
        vg_tensor loss = vg_cross_entropy(logits, labels, NULL);
        memory[0] = 0;
        vg_write(labels, VG_U8, memory, 1);
        vg_backward(loss);
        expect_values(vg_grad(logits), 1e-6, VALUES(0.5, -0.5));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_has_its_own_name_and_every_kernel_a_row_for_any_call),
        CONTEXT_TEST(every_type_keeps_its_extremes_through_each_wider_one),
        cmocka_unit_test(every_floating_point_type_trains_like_f64),
        cmocka_unit_test(dispatch_widens_for_a_row_and_narrows_its_result),
        EVERYWHERE(labels_may_be_overwritten_before_backward),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
