// Custom ops, the mode that stops at NaN, and the tape as a graph.
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

static vg_tensor pair(vg_context *ctx, double first, double second) {
    return tensor_of(ctx, VG_F64, VG_SHAPE(2), VALUES(first, second));
}

static vg_tensor apply(const vg_custom_op *op, vg_tensor input, const void *state) {
    return vg_custom_apply(vg_context_of(input), op, (vg_tensors){&input, 1}, state);
}

// ---- The product of any number of tensors, times the state ----

static vg_tensor product_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_tensor product = vg_mul_scalar(inputs[0], *(double *)vg_custom_state(call));
    for (int64_t i = 0; i < vg_custom_input_count(call); i++) {
        assert_int_equal(vg_custom_save(call, inputs[i]), i);
        if (i > 0 && !vg_is_none(inputs[i])) product = vg_mul(product, inputs[i]);
    }
    assert_false(vg_ok(vg_custom_context(call)) && vg_requires_grad(product));
    return product;
}

static int gradients_computed;

static void product_backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    for (int64_t i = 0; i < vg_custom_input_count(call); i++) {
        if (!vg_custom_needs_grad(call, i)) continue;
        gradients_computed++;
        input_grads[i] = vg_mul_scalar(grad, *(double *)vg_custom_state(call));
        for (int64_t j = 0; j < vg_custom_input_count(call); j++) {
            vg_tensor factor = vg_custom_saved(call, j);
            if (j != i && !vg_is_none(factor)) input_grads[i] = vg_mul(input_grads[i], factor);
        }
    }
}

static const vg_custom_op product = {"product", product_forward, product_backward,
                                     .state_bytes = sizeof(double)};

static void an_op_takes_many_inputs_and_skips_needless_gradients(vg_context *ctx, vg_dtype dtype) {
    vg_tensor inputs[20];
    for (int i = 0; i < COUNT_OF(inputs); i++) inputs[i] = tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(2, -1));
    inputs[5] = VG_NONE;
    inputs[19] = leaf(inputs[0]);
    leaf(inputs[12]);
    double scale = 0.5;
    vg_tensor y = vg_custom_apply(ctx, &product, (vg_tensors){inputs, COUNT_OF(inputs)}, &scale);
    scale = 7;
    gradients_computed = 0;
    vg_backward(vg_sum(y));
    expect_values(y, 0, VALUES(1 << 18, -0.5));
    expect_values(vg_grad(inputs[12]), 0, VALUES(1 << 17, 0.5));
    expect_values(vg_grad(inputs[0]), 0, VALUES(1 << 18, 1));
    assert_int_equal(gradients_computed, 3);
}

static void a_call_holds_memory_only_until_backward_or_its_end(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 1, 2));
    int64_t before = 0;
    for (int round = 0; round < 6; round++) { // in the first three, a device loads what it keeps
        int mode = round % 3;
        vg_scope scope = mode ? vg_scope_begin(ctx) : vg_no_grad_begin(ctx);
        vg_tensor y = apply(&product, vg_add(x, x), NULL);
        assert_int_equal(vg_requires_grad(y), mode > 0);
        if (mode == 2) vg_backward(vg_sum(y));
        vg_clear_grad(x);
        vg_scope_end(scope);
        if (round < 3) before = vg_memory_statistics(ctx).used_bytes;
        assert_int_equal(vg_memory_statistics(ctx).used_bytes, before);
    }
}

static void saved_tensors_are_guarded_like_those_of_any_op(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 1, 2)), loss = vg_sum(apply(&product, x, &(double){3}));
    vg_backward_from(loss, VG_NONE, &(vg_backward_options){.keep_tape = true});
    vg_backward(loss);
    vg_backward(loss);
    expect_error(ctx, VG_ERROR_TAPE, "product", "keep_tape");
    loss = vg_sum(apply(&product, x, &(double){3}));
    vg_write(x, VG_F64, VALUES(0, 0));
    vg_backward(loss);
    expect_error(ctx, VG_ERROR_TAPE, "was changed", "product");
    expect_values(vg_grad(x), 0, VALUES(6, 6));
}

// ---- The identity, with a backward function that the state picks ----

typedef vg_tensor (*gradient_rule)(vg_custom_call *call, vg_tensor grad);

static vg_tensor identity_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_custom_save(call, inputs[0]);
    return inputs[0];
}

static void chosen_backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    input_grads[0] = (*(gradient_rule *)vg_custom_state(call))(call, grad);
}

static const vg_custom_op mine = {"mine", identity_forward, chosen_backward,
                                  .state_bytes = sizeof(gradient_rule)};

static vg_tensor outside;

static vg_tensor of_wrong_shape(vg_custom_call *call, vg_tensor grad) {
    (void)call;
    return vg_sum(grad);
}

static vg_tensor of_wrong_type(vg_custom_call *call, vg_tensor grad) {
    (void)call;
    return vg_cast(grad, VG_F32);
}

static vg_tensor released(vg_custom_call *call, vg_tensor grad) {
    (void)call;
    vg_release(grad);
    return grad;
}

static vg_tensor never_saved(vg_custom_call *call, vg_tensor grad) {
    return vg_mul(grad, vg_custom_saved(call, 1));
}

static vg_tensor saved_late(vg_custom_call *call, vg_tensor grad) {
    vg_custom_save(call, grad);
    return grad;
}

static vg_tensor through_the_running_tape(vg_custom_call *call, vg_tensor grad) {
    vg_set_grad_enabled(vg_custom_context(call), true);
    vg_backward(vg_sum(outside));
    return grad;
}

static void a_faulty_backward_is_named_and_changes_no_leaf(void **state) {
    vg_context *ctx = *state;
    static const struct {
        gradient_rule rule;
        vg_status status;
        const char *part;
    } faults[] = {{of_wrong_shape, VG_ERROR_SHAPE, "input 0: the tensor is f64 [2], but gradient is f64 []"},
                  {of_wrong_type, VG_ERROR_ARGUMENT, "gradient is f32 [2]"},
                  {released, VG_ERROR_DEAD_TENSOR, "input 0"},
                  {never_saved, VG_ERROR_ARGUMENT, "index is 1, but the call has 1 saved"},
                  {saved_late, VG_ERROR_ARGUMENT, "only forward"},
                  {through_the_running_tape, VG_ERROR_TAPE, "vg_detach"}};
    outside = leaf(pair(ctx, 1, 2));
    for (int i = 0; i < COUNT_OF(faults); i++) {
        assert_false(vg_backward(vg_sum(vg_add(apply(&mine, outside, &faults[i].rule), outside))));
        expect_error(ctx, faults[i].status, "mine: backward", faults[i].part);
        assert_false(vg_has_grad(outside));
    }
    vg_backward(vg_sum(outside));
    expect_values(vg_grad(outside), 0, VALUES(1, 1));
}

static vg_tensor left_out(vg_custom_call *call, vg_tensor grad) {
    (void)call, (void)grad;
    return VG_NONE;
}

static vg_tensor from_a_tape_of_its_own(vg_custom_call *call, vg_tensor grad) {
    vg_set_grad_enabled(vg_custom_context(call), true);
    vg_tensor x = leaf(vg_custom_saved(call, 0));
    vg_backward_from(vg_mul(x, x), grad, NULL);
    return vg_grad(x);
}

static vg_tensor written_in_place(vg_custom_call *call, vg_tensor grad) {
    vg_write(vg_custom_saved(call, 0), VG_F64, VALUES(0, 0));
    vg_write(grad, VG_F64, VALUES(10, 10));
    vg_release(outside);
    return grad;
}

static void backward_may_leave_out_differentiate_and_write(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 1, 2));
    vg_backward(vg_sum(apply(&mine, vg_add(x, x), &(gradient_rule){left_out})));
    expect_values(vg_grad(x), 0, VALUES(0, 0));
    vg_backward(vg_sum(apply(&mine, x, &(gradient_rule){from_a_tape_of_its_own})));
    expect_values(vg_grad(x), 0, VALUES(2, 4));

    vg_clear_grad(x);
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor y = vg_mul_scalar(x, 1), square = vg_mul(y, y);
    outside =
        vg_scope_return(scope, vg_sum(vg_add(square, apply(&mine, y, &(gradient_rule){written_in_place}))));
    vg_backward(outside);
    expect_values(vg_grad(x), 0, VALUES(12, 14));
}

static vg_tensor refusing_forward(vg_custom_call *call, const vg_tensor *inputs) {
    if (vg_numel(inputs[0]) == 1) vg_fail(vg_custom_context(call), VG_ERROR_SHAPE, "needs a pair");
    return VG_NONE;
}

static void a_faulty_op_or_call_is_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = leaf(pair(ctx, 1, 2)), dead = pair(ctx, 1, 2);
    vg_release(dead);
    apply(NULL, x, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "op is NULL");
    apply(&(vg_custom_op){.forward = identity_forward}, x, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "name");
    apply(&(vg_custom_op){.name = "idle"}, x, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "idle: forward is NULL");
    apply(&(vg_custom_op){"huge", identity_forward, .state_bytes = SIZE_MAX}, x, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "huge: state_bytes");
    vg_custom_apply(ctx, &product, (vg_tensors){(vg_tensor[]){x, dead}, 2}, NULL);
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "product: input 1");
    apply(&(vg_custom_op){"picky", .forward = refusing_forward}, vg_sum(x), NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "picky: forward: needs a pair");
    apply(&(vg_custom_op){"picky", .forward = refusing_forward}, x, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "picky: what forward returned", "VG_NONE");
    vg_backward(vg_sum(apply(&(vg_custom_op){"one_way", .forward = identity_forward}, x, NULL)));
    expect_error(ctx, VG_ERROR_TAPE, "one_way has no backward");
}

// ---- NaN ----

static vg_tensor times_nan(vg_custom_call *call, vg_tensor grad) {
    return vg_mul(grad, pair(vg_custom_context(call), 1, NAN));
}

static vg_tensor made_nan(vg_custom_call *call, vg_tensor grad) {
    (void)grad;
    return pair(vg_custom_context(call), 1, NAN);
}

static void the_first_op_to_produce_nan_is_named(vg_context *ctx, vg_dtype dtype) {
    double huge = dtype == VG_F32 ? 3e38 : 1e308;
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(1, 2, 1, 1, 2), VALUES(1, huge, 1, 1)));
    vg_tensor zeros = vg_zeros(ctx, dtype, vg_shape_of(x));
    vg_mul(vg_mul_scalar(x, NAN), zeros);
    expect_ok(ctx);

    assert_false(vg_set_detect_nan(ctx, true));
    vg_tensor overflow = vg_leaky_relu(vg_add(as_conv_output(x), x), 0.5);
    expect_ok(ctx);
    vg_sum(vg_mul(zeros, overflow));
    expect_error(ctx, VG_ERROR_NAN, "mul: forward produced NaN at element 1 ", "\"b\" has an infinity",
                 "was add");
    vg_sum(vg_full(ctx, dtype, VG_SHAPE(3), NAN));
    expect_error(ctx, VG_ERROR_NAN, "sum: forward", "\"input\" has NaN at element 0");
    vg_instance_norm(zeros, VG_NONE, VG_NONE, &(vg_norm_options){.eps = VG_ZERO});
    expect_error(ctx, VG_ERROR_NAN, "instance_norm: forward", "inputs are finite");

    vg_backward(vg_sum(vg_mul_scalar(vg_mul_scalar(vg_mul(x, zeros), huge), 4)));
    expect_error(ctx, VG_ERROR_NAN, "mul_scalar: backward produced an infinity");
    vg_tensor tiny = leaf(vg_zeros(ctx, dtype, VG_SHAPE(1)));
    vg_backward(vg_mul_scalar(vg_add(tiny, tiny), huge));
    expect_error(ctx, VG_ERROR_NAN, "add: backward produced an infinity", "once added");
    vg_backward_from(tiny, vg_full(ctx, dtype, VG_SHAPE(1), NAN), NULL);
    expect_error(ctx, VG_ERROR_NAN, "the given gradient");
    assert_false(vg_has_grad(x) || vg_has_grad(tiny));
    assert_true(vg_set_detect_nan(ctx, false));
}

static void the_variable_finds_nan_in_a_custom_op(void **state) {
    (void)state;
    setenv("VOXGRAD_DETECT_NAN", "1", 1);
    vg_context *ctx = vg_context_create(NULL);
    unsetenv("VOXGRAD_DETECT_NAN");
    vg_tensor x = leaf(pair(ctx, 1, 2));
    vg_backward(vg_sum(apply(&mine, vg_add(x, x), &(gradient_rule){made_nan})));
    expect_error(ctx, VG_ERROR_NAN, "mine: backward produced NaN at element 1");
    vg_backward(vg_sum(apply(&mine, x, &(gradient_rule){times_nan})));
    expect_error(ctx, VG_ERROR_NAN, "mine: backward: mul: forward produced NaN");
    apply(&mine, pair(ctx, 0, NAN), NULL);
    expect_error(ctx, VG_ERROR_NAN, "mine: forward produced NaN at element 1");
    vg_context_destroy(ctx);
}

// ---- Dumps ----

static void the_graph_shows_names_shapes_algorithms_and_saved_bytes(void **state) {
    vg_context *ctx = *state;
    char name[] = "a \"b\"\n\\N &lt;", text[2048];
    vg_custom_op op = product;
    op.name = name;
    vg_tensor x = leaf(pair(ctx, 1, 2));
    vg_tensor y = vg_custom_apply(ctx, &op, (vg_tensors){(vg_tensor[]){x, x, pair(ctx, 3, 4)}, 3}, NULL);
    memset(name, 'x', sizeof name - 1);
    assert_non_null(strstr(tape_text(y), "&lt;(0 %0, 1 %0, 2 [2]) -> f64 [2]  forward: custom"));
    FILE *stream = fmemopen(text, sizeof text, "w");
    assert_true(vg_tape_dot(apply(&product, y, NULL), stream));
    fclose(stream);
    assert_string_equal(
        text, "digraph tape {\n"
              "  label=\"saved by all ops: 48 bytes\";\n"
              "  node [shape=box];\n"
              "  n0 [label=\"%0 leaf\\nf64 [2]\", shape=ellipse];\n"
              "  n1 [label=\"%1 a \\\"b\\\"?\\\\N &amp;lt;\\nf64 [2]\\nforward: custom\\nsaved: 32 bytes\"];\n"
              "  n0 -> n1 [label=\"0\"];\n"
              "  n0 -> n1 [label=\"1\"];\n"
              "  c1_2 [label=\"f64 [2]\", shape=plaintext];\n"
              "  c1_2 -> n1 [label=\"2\"];\n"
              "  n2 [label=\"%2 product\\nf64 [2]\\nforward: custom\\nsaved: 16 bytes\"];\n"
              "  n1 -> n2 [label=\"0\"];\n"
              "}\n");
    vg_tape_dot(vg_detach(x), stdout);
    expect_error(ctx, VG_ERROR_TAPE, "tape_dot", "no history");
}

static vg_tensor typed_forward(vg_custom_call *call, const vg_tensor *inputs) {
    assert_int_equal(vg_custom_input_dtype(call, 0), VG_F64);
    return vg_neg(inputs[0]);
}

static void count_release(void *state) {
    ++**(int **)state;
}

static void state_is_released_once_however_the_call_ends(void **state) {
    (void)state;
    static const vg_custom_op op = {"counted", typed_forward, .state_bytes = sizeof(int *),
                                    .release = count_release};
    int releases = 0, *counter = &releases;
    vg_context *ctx = vg_context_create(NULL);
    apply(&op, pair(ctx, 1, 2), &counter);
    vg_tensor recorded = apply(&op, leaf(pair(ctx, 1, 2)), &counter);
    apply(&op, leaf(pair(ctx, 1, 2)), &counter);
    assert_int_equal(releases, 1);
    vg_release(recorded);
    assert_int_equal(releases, 2);
    vg_context_destroy(ctx);
    assert_int_equal(releases, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(an_op_takes_many_inputs_and_skips_needless_gradients),
        CONTEXT_TEST(a_call_holds_memory_only_until_backward_or_its_end),
        CONTEXT_TEST(saved_tensors_are_guarded_like_those_of_any_op),
        CONTEXT_TEST(a_faulty_backward_is_named_and_changes_no_leaf),
        CONTEXT_TEST(backward_may_leave_out_differentiate_and_write),
        cmocka_unit_test(state_is_released_once_however_the_call_ends),
        CONTEXT_TEST(a_faulty_op_or_call_is_named),
        EVERYWHERE(the_first_op_to_produce_nan_is_named),
        cmocka_unit_test(the_variable_finds_nan_in_a_custom_op),
        CONTEXT_TEST(the_graph_shows_names_shapes_algorithms_and_saved_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
