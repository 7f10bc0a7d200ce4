// Memory runs out at each allocation in turn. That must be an error which changes no gradient and leaks
// nothing.
#include "core/pool.h"
#include "tests/support/support.h"

static int64_t allocations_left = -1;

// The linker sends the library's calls of vg_pool_take here.
void *real_take(vg_pool *pool, int64_t bytes) __asm__("__real_vg_pool_take");
void *limited_take(vg_pool *pool, int64_t bytes) __asm__("__wrap_vg_pool_take");

void *limited_take(vg_pool *pool, int64_t bytes) {
    return allocations_left-- == 0 ? NULL : real_take(pool, bytes);
}

static vg_tensor square_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_custom_save(call, inputs[0]);
    return vg_mul(inputs[0], inputs[0]);
}

static void square_backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    input_grads[0] = vg_mul_scalar(vg_mul(grad, vg_custom_saved(call, 0)), *(double *)vg_custom_state(call));
}

typedef struct fixture {
    vg_module *model;
    vg_tensor x;
    double slope; // of the square at 1, as its backward pass has it
    vg_context *other;
} fixture;

static vg_tensor squared_model(const vg_tensor *inputs, void *state) {
    static const vg_custom_op square = {"square", square_forward, square_backward,
                                        .state_bytes = sizeof(double)};
    const fixture *self = state;
    vg_tensor y = vg_leaky_relu(vg_forward(self->model, inputs[0]), 0.1);
    return vg_custom_apply(vg_context_of(inputs[0]), &square, (vg_tensors){&y, 1}, &self->slope);
}

static vg_tensor nested(const vg_tensor *inputs, void *state) {
    return vg_checkpoint(vg_context_of(inputs[0]), squared_model, (vg_tensors){inputs, 1}, state,
                         sizeof(fixture));
}

static void train(fixture *self) {
    vg_tensor loss = vg_sum(nested(&self->x, self));
    char text[2048];
    FILE *stream = fmemopen(text, sizeof text, "w");
    vg_tape_dot(loss, stream);
    fclose(stream);
    if (!vg_backward(loss)) return;
    vg_clear_grad(self->x);
    vg_clear_grad(vg_parameter(self->model, "weight"));
}

static void check(fixture *self) {
    vg_gradcheck_result result = vg_gradcheck_module(self->model, nested, self, (vg_tensors){&self->x, 1},
                                                     &(vg_gradcheck_options){.compare_with = self->other});
    vg_gradcheck_verdict expected = self->slope == 2 ? VG_GRADCHECK_PASSED : VG_GRADCHECK_WRONG_GRADIENT;
    assert_int_equal(result.verdict, vg_ok(vg_context_of(self->x)) ? expected : VG_GRADCHECK_ERROR);
}

static void check_drift(fixture *self) {
    vg_gradcheck_result result = vg_driftcheck_module(self->model, nested, self, (vg_tensors){&self->x, 1},
                                                      &(vg_driftcheck_options){.compare_with = self->other});
    assert_true(result.passed == vg_ok(vg_context_of(self->x)));
}

static void run_out_everywhere(void (*work)(fixture *), double slope) {
    const vg_context_options options = {.device = "cpu", .threads = 1};
    vg_context *ctx = vg_context_create(&options);
    fixture self = {vg_linear_layer(ctx, 1, 1, &(vg_linear_layer_options){.no_bias = true}),
                    leaf(vg_full(ctx, VG_F32, VG_SHAPE(1), 2)), slope, vg_context_create(&options)};
    vg_module_set_checkpoint(self.model, true);
    vg_tensor weight = vg_parameter(self.model, "weight");
    int64_t idle_bytes = vg_memory_statistics(ctx).used_bytes,
            other_bytes = vg_memory_statistics(self.other).used_bytes, limit = 0;
    for (bool ran_out = true; ran_out; limit++) {
        vg_scope scope = vg_scope_begin(ctx);
        allocations_left = limit;
        work(&self);
        ran_out = allocations_left < 0;
        allocations_left = -1;
        vg_scope_end(scope);
        if (ran_out) expect_error(ctx, VG_ERROR_MEMORY, "out of memory");
        assert_true(vg_ok(ctx) && vg_ok(self.other) && !vg_is_replaying(ctx) && vg_dtype_of(weight) == VG_F32);
        assert_false(vg_has_grad(self.x) || vg_has_grad(weight));
        assert_int_equal(vg_memory_statistics(ctx).used_bytes, idle_bytes);
        assert_int_equal(vg_memory_statistics(self.other).used_bytes, other_bytes);
    }
    assert_true(limit > 50);
    vg_context_destroy(self.other);
    vg_context_destroy(ctx);
}

static void in_nested_checkpoints_and_a_custom_op(void **state) {
    (void)state;
    run_out_everywhere(train, 2);
}

static void in_a_check_that_passes_or_fails(void **state) {
    (void)state;
    run_out_everywhere(check, 2);
    run_out_everywhere(check, 3);
    run_out_everywhere(check_drift, 2);
}

static void pair_forward(vg_custom_call *call, const vg_tensor *inputs, vg_tensor *outputs) {
    vg_custom_view(call, inputs[0], VG_F64);
    vg_custom_allocate(call, VG_F32, VG_SHAPE(2), &outputs[0]);
    outputs[1] = inputs[0];
}

static void pair_backward(vg_custom_call *call, const vg_tensor *grads, vg_tensor *input_grads) {
    (void)call;
    input_grads[0] = grads[1];
}

// Two heads that are each a block of their own.
static void attend_to_a_second_result(fixture *self) {
    static const vg_custom_op pair = {"pair", .forward_many = pair_forward, .backward_many = pair_backward};
    vg_context *ctx = vg_context_of(self->x);
    vg_tensor tokens = vg_mul(vg_full(ctx, VG_F32, VG_SHAPE(2, 260, 1), 1), self->x), results[2];
    vg_custom_apply_many(ctx, &pair, (vg_tensors){&tokens, 1}, results, 2, NULL);
    vg_attention_options options = {.bias = self->x, .causal = true};
    if (vg_backward(vg_sum(vg_attention(results[1], tokens, tokens, &options)))) vg_clear_grad(self->x);
}

static void in_attention_and_an_op_with_several_results(void **state) {
    (void)state;
    run_out_everywhere(attend_to_a_second_result, 2);
}

static void in_a_fused_unet(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1});
    vg_module *model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 16, .levels = 2});
    vg_tensor images = vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 4, 8, 8)), first = vg_parameters(model).items[0];
    int64_t idle_bytes = vg_memory_statistics(ctx).used_bytes, limit = 0;
    for (;; limit++) {
        vg_scope scope = vg_scope_begin(ctx);
        allocations_left = limit;
        vg_backward(vg_sum(vg_forward(model, images)));
        bool ran_out = allocations_left < 0;
        allocations_left = -1;
        vg_scope_end(scope);
        if (!ran_out) break;
        expect_error(ctx, VG_ERROR_MEMORY, "out of memory");
        assert_false(vg_has_grad(first));
        assert_int_equal(vg_memory_statistics(ctx).used_bytes, idle_bytes);
    }
    assert_true(limit > 200 && vg_has_grad(first));
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_nested_checkpoints_and_a_custom_op),
        cmocka_unit_test(in_a_check_that_passes_or_fails),
        cmocka_unit_test(in_attention_and_an_op_with_several_results),
        cmocka_unit_test(in_a_fused_unet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
