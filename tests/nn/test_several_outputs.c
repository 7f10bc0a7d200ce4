// Modules with several inputs and outputs.
#include <string.h>

#include "nn/module.h"
#include "tests/support/support.h"

typedef struct gate {
    int runs, second_heads;
    bool has_wrong_rule;
} gate;

// Takes [N,3] twice, and gives [N,2], [N,4] and labels. It leaves out the outputs that nobody wants.
static void gate_forward(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs) {
    gate *self = vg_module_state(module);
    self->runs++;
    vg_tensor gated = vg_is_none(inputs[1]) ? inputs[0] : vg_mul(inputs[0], vg_sigmoid(inputs[1]));
    vg_tensor shared = vg_tanh(vg_forward(vg_module_child(module, "body"), gated));
    outputs[0] = vg_forward(vg_module_child(module, "first"), shared);
    if (module->outputs_wanted == 1) return;
    self->second_heads++;
    outputs[1] = vg_tanh(vg_forward(vg_module_child(module, "second"), shared));
    if (self->has_wrong_rule) outputs[1] = vg_mul(outputs[1], vg_detach(outputs[1]));
    outputs[2] = vg_zeros(vg_context_of(shared), VG_U8, VG_SHAPE(7));
}

static vg_module *make_gate(vg_context *ctx) {
    vg_module *module = vg_module_create_many(ctx, gate_forward, 2, 3, &(gate){0}, sizeof(gate));
    vg_module_add(module, "body", vg_linear_layer(ctx, 3, 5, NULL));
    vg_module_add(module, "first", vg_linear_layer(ctx, 5, 2, NULL));
    vg_module_add(module, "second", vg_linear_layer(ctx, 5, 4, NULL));
    return module;
}

static vg_tensor input(vg_context *ctx) {
    return leaf(vg_randn(ctx, VG_F32, VG_SHAPE(2, 3)));
}

static void only_the_wanted_outputs_are_made_and_outlive_the_call(void **state) {
    vg_context *ctx = *state;
    vg_module *module = make_gate(ctx);
    const gate *self = vg_module_state(module);
    assert_true(vg_module_input_count(module) == 2 && vg_module_output_count(module) == 3);
    vg_tensor inputs[] = {input(ctx), VG_NONE}, all[3], first;
    vg_scope scope = vg_scope_begin(ctx);
    assert_true(vg_forward_many(module, (vg_tensors){inputs, 2}, &first, 1) && self->second_heads == 0);
    assert_true(vg_forward_many(module, (vg_tensors){inputs, 2}, all, 3) && self->second_heads == 1);
    assert_true(relative_error(first, all[0]) == 0 && vg_numel(all[1]) == 8 && vg_numel(all[2]) == 7);
    vg_scope_end(scope);
    assert_false(vg_is_valid(first) || vg_is_valid(all[0]) || vg_is_valid(all[1]) || vg_is_valid(all[2]));
}

static void forgetful(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs) {
    (void)module;
    outputs[0] = inputs[0];
}

static void wrong_counts_are_named(void **state) {
    vg_context *ctx = *state;
    vg_module *module = make_gate(ctx), *holder = vg_module_create(ctx, NULL, NULL, 0);
    vg_tensor inputs[] = {input(ctx), input(ctx)}, outputs[4];
    assert_false(vg_is_valid(vg_forward(module, inputs[0])));
    expect_error(ctx, VG_ERROR_ARGUMENT, "takes 2 inputs, but got 1", "vg_forward_many");
    assert_false(vg_forward_many(module, (vg_tensors){inputs, 2}, outputs, 4));
    expect_error(ctx, VG_ERROR_ARGUMENT, "gives 3 outputs, but 4");
    assert_false(vg_is_valid(outputs[3]) || vg_is_none(outputs[3]));
    assert_false(vg_forward_many(module, (vg_tensors){inputs, 2}, NULL, 1));
    expect_error(ctx, VG_ERROR_ARGUMENT, "outputs is NULL");
    assert_null(vg_module_create_many(ctx, forgetful, 1, 0, NULL, 0));
    expect_error(ctx, VG_ERROR_ARGUMENT, "output_count");
    assert_null(vg_module_create_many(ctx, NULL, 1, 1, NULL, 0));
    expect_error(ctx, VG_ERROR_ARGUMENT, "forward is NULL");
    vg_module *child = vg_module_add(holder, "child", vg_module_create_many(ctx, forgetful, 1, 2, NULL, 0));
    assert_false(vg_forward_many(child, (vg_tensors){inputs, 1}, outputs, 2));
    expect_error(ctx, VG_ERROR_ARGUMENT, "output 1", "VG_NONE", "(in module child)");
    assert_int_equal(vg_module_input_count(holder) + vg_module_output_count(holder), 0);
}

static vg_tensor gradient_of_both_heads(vg_module *module, const vg_tensor *inputs) {
    vg_tensor outputs[2], weight = vg_parameter(module, "body.weight");
    vg_clear_grad(weight);
    assert_true(vg_forward_many(module, (vg_tensors){inputs, 2}, outputs, 2));
    vg_backward(vg_add(vg_sum(outputs[0]), vg_mean(outputs[1])));
    return vg_grad(weight);
}

static void a_checkpoint_covers_every_output(void **state) {
    vg_context *ctx = *state;
    vg_module *module = make_gate(ctx);
    const gate *self = vg_module_state(module);
    vg_tensor inputs[] = {input(ctx), input(ctx)}, plain = gradient_of_both_heads(module, inputs);
    assert_true(vg_module_set_checkpoint(module, true));
    assert_true(relative_error(gradient_of_both_heads(module, inputs), plain) == 0);
    assert_true(self->runs == 3 && self->second_heads == 3);

    vg_tensor outputs[3];
    vg_scope scope = vg_scope_begin(ctx);
    vg_forward_many(module, (vg_tensors){inputs, 2}, outputs, 3);
    assert_true(vg_backward(vg_sum(outputs[1])) && self->runs == 5);
    vg_scope_end(scope);
    assert_false(vg_is_valid(outputs[1]) || vg_is_valid(outputs[2]));
}

static void the_checker_looks_at_every_output(void **state) {
    vg_context *ctx = *state;
    vg_module *module = make_gate(ctx);
    vg_tensors inputs = {(vg_tensor[]){input(ctx), input(ctx)}, 2};
    vg_gradcheck_options options = {.mode = VG_GRADCHECK_DIRECTIONS, .directions = 1};
    vg_gradcheck_result result = vg_gradcheck_module(module, NULL, NULL, inputs, &options);
    assert_true(result.passed && result.checked == 8 && !strstr(result.message, "not used"));
    ((gate *)vg_module_state(module))->has_wrong_rule = true;
    assert_int_equal(vg_gradcheck_module(module, NULL, NULL, inputs, &options).verdict,
                     VG_GRADCHECK_WRONG_GRADIENT);
    vg_gradcheck_module(module, NULL, NULL, (vg_tensors){inputs.items, 1}, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "must be 2 inputs, not 1");
}

static void twice(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs) {
    (void)module;
    outputs[0] = outputs[1] = vg_neg(inputs[0]);
}

static void a_sequence_hands_on_as_many_results_as_the_next_child_takes(void **state) {
    vg_context *ctx = *state;
    vg_module *steps[] = {vg_module_create_many(ctx, twice, 1, 2, NULL, 0), make_gate(ctx)};
    vg_module *sequence = vg_sequential(ctx, steps, 2);
    assert_true(vg_module_input_count(sequence) == 1 && vg_module_output_count(sequence) == 3);
    vg_tensor x = input(ctx), expected[2], outputs[2];
    vg_forward_many(steps[1], (vg_tensors){(vg_tensor[]){vg_neg(x), vg_neg(x)}, 2}, expected, 2);
    assert_true(vg_forward_many(sequence, (vg_tensors){&x, 1}, outputs, 2));
    assert_true(relative_error(outputs[0], expected[0]) == 0 && relative_error(outputs[1], expected[1]) == 0);

    vg_module_add(sequence, "relu", vg_relu_layer(ctx));
    assert_true(relative_error(vg_forward(sequence, x), vg_relu(expected[0])) == 0);
    vg_module_add(sequence, "last", make_gate(ctx));
    vg_forward(sequence, x);
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"last\" takes 2 inputs, but \"relu\" before it gives 1");
}

static void the_summary_shows_every_output(void **state) {
    vg_context *ctx = *state;
    char text[2048];
    FILE *stream = fmemopen(text, sizeof text, "w");
    assert_true(
        vg_module_summary_many(make_gate(ctx), (vg_tensors){(vg_tensor[]){input(ctx), input(ctx)}, 2}, stream));
    fclose(stream);
    assert_true(strstr(text, "[2,2]") && strstr(text, " [2,4]\n") && strstr(text, " [7]\n"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(only_the_wanted_outputs_are_made_and_outlive_the_call),
        CONTEXT_TEST(wrong_counts_are_named),
        CONTEXT_TEST(a_checkpoint_covers_every_output),
        CONTEXT_TEST(the_checker_looks_at_every_output),
        CONTEXT_TEST(a_sequence_hands_on_as_many_results_as_the_next_child_takes),
        CONTEXT_TEST(the_summary_shows_every_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
