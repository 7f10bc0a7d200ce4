// Custom ops with several results, and with kernels in plain C.
#include <stdatomic.h>
#include <string.h>

#include "tests/support/support.h"

// ---- a b, the index of a's largest element, and a^2 ----

enum { PRODUCT, INDEX, SQUARE, RESULTS };

static int backward_calls;

static void three_forward(vg_custom_call *call, const vg_tensor *inputs, vg_tensor *outputs) {
    assert_int_equal(vg_custom_output_count(call), RESULTS);
    vg_custom_save(call, inputs[0]);
    vg_custom_save(call, inputs[1]);
    outputs[PRODUCT] = vg_mul(inputs[0], inputs[1]);
    outputs[INDEX] = vg_argmax(inputs[0], VG_AXES(0), false);
    outputs[SQUARE] = vg_mul(inputs[0], inputs[0]);
}

// The state is the factor in the square's derivative, so that it can be made wrong.
static void three_backward(vg_custom_call *call, const vg_tensor *grads, vg_tensor *input_grads) {
    backward_calls++;
    assert_true(vg_is_none(grads[INDEX]));
    vg_tensor a = vg_custom_saved(call, 0), b = vg_custom_saved(call, 1);
    vg_tensor by_square = vg_mul_scalar(vg_mul(grads[SQUARE], a), *(double *)vg_custom_state(call));
    input_grads[0] = vg_add(vg_mul(grads[PRODUCT], b), by_square);
    input_grads[1] = vg_mul(grads[PRODUCT], a);
}

static const vg_custom_op three = {"three", .state_bytes = sizeof(double), .forward_many = three_forward,
                                   .backward_many = three_backward};

static bool apply_three(const vg_tensor *inputs, double factor, vg_tensor *results) {
    return vg_custom_apply_many(vg_context_of(inputs[0]), &three, (vg_tensors){inputs, 2}, results, RESULTS,
                                &factor);
}

// The square has two consumers, one of which comes after the product's.
static vg_tensor use_both(const vg_tensor *inputs, void *factor) {
    vg_tensor r[RESULTS];
    apply_three(inputs, *(double *)factor, r);
    return vg_add(vg_add(r[SQUARE], vg_mul_scalar(r[PRODUCT], 10)), r[SQUARE]);
}

static void make_inputs(vg_context *ctx, vg_dtype dtype, vg_tensor *inputs) {
    inputs[0] = leaf(tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(1, 2)));
    inputs[1] = leaf(tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(3, 5)));
}

static void backward_runs_once_with_every_gradient(vg_context *ctx, vg_dtype dtype) {
    for (int recomputes = 0; recomputes <= 1; recomputes++) {
        vg_tensor in[2];
        make_inputs(ctx, dtype, in);
        double factor = 2;
        vg_tensor y = recomputes ? vg_checkpoint(ctx, use_both, (vg_tensors){in, 2}, &factor, sizeof factor)
                                 : use_both(in, &factor);
        assert_int_equal(strstr(tape_text(y), "(checkpointed)") != NULL, recomputes);
        backward_calls = 0;
        vg_backward(vg_sum(y));
        expect_values(y, 0, VALUES(32, 108));
        expect_values(vg_grad(in[0]), 0, VALUES(34, 58));
        expect_values(vg_grad(in[1]), 0, VALUES(10, 20));
        assert_int_equal(backward_calls, 1);
    }
}

static void an_unused_result_counts_as_zeros_in_each_pass(void **state) {
    vg_tensor in[2], r[RESULTS], ones = vg_full(*state, VG_F64, VG_SHAPE(2), 1);
    make_inputs(*state, VG_F64, in);
    assert_true(apply_three(in, 2, r));
    expect_values(r[INDEX], 0, VALUES(1));
    assert_false(vg_requires_grad(r[INDEX]));
    vg_backward_from(r[SQUARE], ones, &(vg_backward_options){.keep_tape = true});
    expect_values(vg_grad(in[0]), 0, VALUES(2, 4));
    expect_values(vg_grad(in[1]), 0, VALUES(0, 0));
    vg_clear_grad(in[0]);
    vg_release(r[SQUARE]);
    vg_backward_from(r[PRODUCT], ones, NULL);
    expect_values(vg_grad(in[0]), 0, VALUES(3, 5));
    vg_backward_from(r[PRODUCT], ones, NULL);
    expect_error(*state, VG_ERROR_TAPE, "an earlier backward freed what three saved");
}

static vg_tensor double_it(vg_custom_call *call, const vg_tensor *inputs) {
    (void)call;
    return vg_mul_scalar(inputs[0], 2);
}

static void pass_on(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    (void)call;
    input_grads[0] = grad;
}

static vg_tensor double_the_product_wrongly(const vg_tensor *inputs, void *factor) {
    static const vg_custom_op op = {.name = "double", .forward = double_it, .backward = pass_on};
    vg_tensor r[RESULTS];
    apply_three(inputs, *(double *)factor, r);
    return vg_custom_apply(vg_context_of(inputs[0]), &op, (vg_tensors){&r[PRODUCT], 1}, NULL);
}

static void the_checker_judges_an_op_by_the_results_that_are_used(void **state) {
    vg_tensor in[2];
    make_inputs(*state, VG_F64, in);
    vg_tensors inputs = {in, 2};
    assert_true(vg_gradcheck(*state, use_both, &(double){2}, inputs, NULL).passed);
    vg_gradcheck_result result = vg_gradcheck(*state, use_both, &(double){2.1}, inputs, NULL);
    assert_non_null(strstr(result.message, "three (op 1 of 4)"));
    result = vg_gradcheck(*state, double_the_product_wrongly, &(double){2.1}, inputs, NULL);
    assert_non_null(strstr(result.message, "double (op 2 of 2)"));
}

static void dumps_and_nan_detection_see_every_result(void **state) {
    vg_context *ctx = *state;
    vg_tensor in[2], r[RESULTS];
    make_inputs(ctx, VG_F64, in);
    apply_three(in, NAN, r);
    assert_non_null(strstr(tape_text(r[SQUARE]),
                           "%2 = three(0 %0, 1 %1) -> f64 [2], i64 [], f64 [2]  forward: custom\n"
                           "%3 = result(2 of %2) -> f64 [2]\n"));
    vg_set_detect_nan(ctx, true);
    vg_backward(vg_sum(r[SQUARE]));
    expect_error(ctx, VG_ERROR_NAN, "three: backward: mul_scalar");
}

static void nan_if_negative(vg_custom_call *call, const vg_tensor *inputs, vg_tensor *outputs) {
    outputs[0] = vg_abs(inputs[0]);
    outputs[1] = vg_full(vg_custom_context(call), VG_F64, VG_SHAPE(3), vg_item(inputs[0]) < 0 ? NAN : 1);
}

static void a_faulty_op_or_call_is_named(void **state) {
    vg_context *ctx = *state;
    const vg_custom_op op = {"two", .forward_many = nan_if_negative};
    vg_tensor x = leaf(vg_full(ctx, VG_F64, VG_SHAPE(1), -1)), r[3];
    vg_tensors inputs = {&x, 1};
    assert_false(vg_custom_apply_many(ctx, &op, inputs, r, 3, NULL));
    assert_false(vg_is_valid(r[0]) || vg_is_none(r[2]));
    expect_error(ctx, VG_ERROR_ARGUMENT, "two", "output 2 of forward_many");
    vg_custom_apply_many(ctx, &op, inputs, r, 0, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "output_count");
    vg_custom_apply_many(ctx, &(vg_custom_op){"one", .forward = double_it}, inputs, r, 1, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "one: forward_many is NULL");
    assert_true(vg_custom_apply_many(ctx, &op, inputs, r, 2, NULL));
    vg_backward(r[0]);
    expect_error(ctx, VG_ERROR_TAPE, "two has no backward_many function");
    vg_set_detect_nan(ctx, true);
    vg_custom_apply_many(ctx, &op, inputs, r, 2, NULL);
    expect_error(ctx, VG_ERROR_NAN, "two: forward produced NaN", "[3]");
}

// ---- exp(x), in plain C ----

typedef struct exp_job {
    const double *a, *b;
    double *result;
    int threads;
    atomic_int strays; // tasks whose thread is out of range
} exp_job;

// exp(a), or a b in backward.
static void exp_task(void *argument, int64_t task, int thread) {
    exp_job *job = argument;
    job->result[task] += job->b ? job->a[task] * job->b[task] : exp(job->a[task]);
    job->strays += thread < 0 || thread >= job->threads;
}

static vg_tensor run_exp_tasks(vg_custom_call *call, vg_tensor a, vg_tensor b) {
    vg_tensor result;
    exp_job job = {vg_custom_view(call, a, VG_F64), vg_is_none(b) ? NULL : vg_custom_view(call, b, VG_F64),
                   vg_custom_allocate(call, VG_F64, vg_shape_of(a), &result),
                   .threads = vg_thread_count(vg_custom_context(call))};
    if (!job.b) vg_custom_save(call, result); // before it is written
    assert_true(vg_custom_parallel_for(call, vg_numel(a), exp_task, &job));
    assert_int_equal(job.strays, 0);
    assert_ptr_equal(vg_custom_view(call, result, VG_F64), job.result);
    return vg_cast(result, vg_dtype_of(a));
}

static vg_tensor exp_forward(vg_custom_call *call, const vg_tensor *inputs) {
    return run_exp_tasks(call, inputs[0], VG_NONE);
}

static void exp_backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    input_grads[0] = run_exp_tasks(call, grad, vg_custom_saved(call, 0));
}

static void a_kernel_in_c_sees_row_major_values_on_any_back_end(vg_context *ctx, vg_dtype dtype) {
    const vg_custom_op op = {.name = "exp", .forward = exp_forward, .backward = exp_backward};
    vg_tensor x = leaf(vg_randn(ctx, dtype, VG_SHAPE(1, 3, 2, 3, 4))), stored = as_conv_output(x);
    vg_tensor y = vg_custom_apply(ctx, &op, (vg_tensors){&stored, 1}, NULL);
    vg_backward_from(y, vg_detach(x), NULL);
    assert_true(relative_error(y, vg_exp(x)) < 1e-5);
    assert_true(relative_error(vg_grad(x), vg_mul(vg_exp(x), x)) < 1e-5);
}

static vg_tensor view_then_release(vg_custom_call *call, const vg_tensor *inputs) {
    vg_context *ctx = vg_custom_context(call);
    assert_ptr_equal(vg_custom_view(call, inputs[0], VG_F64), *(const double **)vg_custom_state(call));
    vg_scope scope = vg_scope_begin(ctx);
    const double *sevens = vg_custom_view(call, vg_full(ctx, VG_F64, VG_SHAPE(2), 7), VG_F64);
    vg_scope_end(scope);
    vg_full(ctx, VG_F64, VG_SHAPE(2), 8);
    vg_tensor empty;
    assert_non_null(vg_custom_allocate(call, VG_U8, VG_SHAPE(0), &empty));
    return vg_full(ctx, VG_F64, VG_SCALAR, sevens[1]);
}

static void a_view_is_no_copy_and_lasts_for_the_callback(void **state) {
    const double values[] = {1, 2}, *address = values;
    const vg_custom_op op = {"view", view_then_release, .state_bytes = sizeof address};
    vg_tensor x = vg_wrap(*state, VG_F64, VG_SHAPE(2), values, NULL);
    int64_t before = 0;
    for (int round = 0; round < 2; round++) {
        before = vg_memory_statistics(*state).used_bytes;
        vg_tensor y = vg_custom_apply(*state, &op, (vg_tensors){&x, 1}, &address);
        expect_values(y, 0, VALUES(7));
        vg_release(y);
    }
    assert_int_equal(vg_memory_statistics(*state).used_bytes, before);
}

static void start_more_tasks(void *call, int64_t task, int thread) {
    (void)task, (void)thread;
    vg_custom_parallel_for(call, 2, start_more_tasks, call);
}

static vg_tensor misuse(vg_custom_call *call, const vg_tensor *inputs) {
    vg_tensor result = inputs[0];
    int fault = *(int *)vg_custom_state(call);
    if (fault == 0) assert_false(vg_custom_parallel_for(call, 4, start_more_tasks, call));
    if (fault == 1) assert_false(vg_custom_parallel_for(call, -1, start_more_tasks, call));
    if (fault == 2) assert_null(vg_custom_view(call, inputs[0], VG_Q4_K));
    if (fault == 3) assert_null(vg_custom_allocate(call, VG_F32, VG_SHAPE(-1), &result));
    return result;
}

static void a_misused_call_fails_and_is_named(void **state) {
    static const char *const causes[] = {"tasks of its own", "count", "custom_view", "custom_allocate"};
    const vg_custom_op op = {"misuse", misuse, .state_bytes = sizeof(int)};
    vg_tensor x = vg_zeros(*state, VG_F32, VG_SHAPE(256));
    for (int fault = 0; fault < COUNT_OF(causes); fault++) {
        vg_custom_apply(*state, &op, (vg_tensors){&x, 1}, &fault);
        expect_error(*state, fault == 3 ? VG_ERROR_SHAPE : VG_ERROR_ARGUMENT, "misuse: forward", causes[fault]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(backward_runs_once_with_every_gradient),
        CONTEXT_TEST(an_unused_result_counts_as_zeros_in_each_pass),
        CONTEXT_TEST(the_checker_judges_an_op_by_the_results_that_are_used),
        CONTEXT_TEST(dumps_and_nan_detection_see_every_result),
        CONTEXT_TEST(a_faulty_op_or_call_is_named),
        EVERYWHERE(a_kernel_in_c_sees_row_major_values_on_any_back_end),
        CONTEXT_TEST(a_view_is_no_copy_and_lasts_for_the_callback),
        CONTEXT_TEST(a_misused_call_fails_and_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
