// Checkpoints give the gradients of the plain tape, in less memory.
#include <stdlib.h>
#include <string.h>

#include "core/context.h"
#include "tests/support/support.h"

static void expect_same_bits(vg_tensor actual, vg_tensor expected) {
    double *a = values_of(actual), *b = values_of(expected);
    assert_int_equal(vg_numel(actual), vg_numel(expected));
    assert_memory_equal(a, b, (size_t)vg_numel(actual) * sizeof *a);
    free(a);
    free(b);
}

// ---- Random programs with shared weights, skip connections, dropout, batch norm and nesting ----

typedef struct program {
    vg_tensor weights[2], running[2];
    vg_rng choices;
    int depth;
    bool checkpoints;
} program;

static vg_tensor square_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_custom_save(call, inputs[0]);
    return vg_mul(inputs[0], inputs[0]);
}

static void square_backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    input_grads[0] = vg_mul(vg_add(grad, grad), vg_custom_saved(call, 0));
}

static vg_tensor run_program(const vg_tensor *inputs, void *state) {
    static const vg_custom_op square = {"square", square_forward, .backward = square_backward};
    program *self = state;
    vg_context *ctx = vg_context_of(inputs[0]);
    vg_tensor values[8] = {inputs[0], inputs[1]};
    for (int made = 2; made < COUNT_OF(values); made++) {
        vg_tensor two[] = {values[made - 1], values[vg_rng_int(&self->choices, 0, made)]},
                  *next = &values[made];
        vg_tensor weight = self->weights[vg_rng_int(&self->choices, 0, 2)];
        program inner = *self;
        inner.choices = (vg_rng){.seed = vg_rng_bits(&self->choices)};
        inner.depth--;
        switch (vg_rng_int(&self->choices, 0, self->depth ? 12 : 8)) {
        case 0: *next = vg_add(two[0], two[1]); break;
        case 1: *next = vg_mul(two[0], vg_rand(ctx, vg_dtype_of(two[0]), vg_shape_of(two[0]), 0, 2)); break;
        case 2: *next = vg_leaky_relu(vg_instance_norm(two[1], VG_NONE, VG_NONE, NULL), 0.1); break;
        case 3:
            *next =
                vg_custom_apply(ctx, &square, (vg_tensors){&(vg_tensor[]){vg_softmax(two[0], 1)}[0], 1}, NULL);
            break;
        case 4: *next = vg_dropout(two[0], 0.25, true); break;
        case 5:
            *next = vg_batch_norm(two[1], self->running[0], self->running[1], VG_NONE, VG_NONE, NULL);
            break;
        case 6:
        case 7: *next = vg_add(vg_conv3d(two[0], weight, VG_NONE, NULL), two[1]); break;
        default:
            *next = self->checkpoints
                        ? vg_checkpoint(ctx, run_program, (vg_tensors){two, 2}, &inner, sizeof inner)
                        : run_program(two, &inner);
        }
    }
    return vg_add(values[7], vg_conv3d(values[4], self->weights[0], VG_NONE, NULL));
}

static void random_programs_give_the_same_bits(vg_context *ctx, vg_dtype dtype) {
    int64_t idle_bytes = 0;
    for (int seed = 0; seed < sweep_size(12, 300); seed++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor results[2][5];
        for (int checkpoints = 0; checkpoints < 2; checkpoints++) {
            vg_seed(ctx, (uint64_t)seed);
            program all = {.choices.seed = (uint64_t)seed, .depth = 3, .checkpoints = checkpoints};
            vg_tensor x = vg_set_requires_grad(vg_randn(ctx, dtype, VG_SHAPE(1, 2, 2, 2, 2)), seed % 2);
            for (int i = 0; i < 2; i++)
                all.weights[i] = leaf(vg_rand(ctx, dtype, VG_SHAPE(2, 2, 1, 1, 1), -0.5, 0.5));
            for (int i = 0; i < 2; i++) all.running[i] = vg_full(ctx, dtype, VG_SHAPE(2), i);
            vg_tensor loss =
                vg_sum(vg_conv3d(run_program((vg_tensor[]){x, x}, &all), all.weights[1], VG_NONE, NULL));
            if (seed % 3 == 0) vg_backward_from(loss, VG_NONE, &(vg_backward_options){.keep_tape = true});
            vg_backward(loss);
            for (int i = 0; i < 2; i++) results[checkpoints][i] = vg_grad(all.weights[i]);
            results[checkpoints][2] = seed % 2 ? vg_grad(x) : loss;
            results[checkpoints][3] = vg_randn(ctx, dtype, VG_SCALAR); // the generator is where it would be
            results[checkpoints][4] = vg_cat(ctx, all.running, 2, 0);
        }
        for (int i = 0; i < COUNT_OF(results[0]); i++) expect_same_bits(results[1][i], results[0][i]);
        vg_scope_end(scope);
        // Only the table of tensors may have grown, by doubling.
        int64_t growth = vg_memory_statistics(ctx).used_bytes - idle_bytes;
        assert_true(growth == 0 || growth > 16384);
        idle_bytes += growth;
    }
}

// ---- Memory ----

typedef struct step_result {
    vg_context *ctx;
    vg_module *model;
    int64_t peak_bytes;
} step_result;

static step_result unet_step(vg_unet_options options, const char *const *checkpointed, bool fuses) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 2});
    if (!fuses) ctx->fusion_rules = NULL;
    vg_set_winograd(ctx, false); // its scratch memory would hide the activations of so small a volume
    vg_module *model = vg_unet(ctx, 1, 2, &options);
    for (; *checkpointed; checkpointed++) vg_module_set_checkpoint(vg_module_child(model, *checkpointed), true);
    vg_tensor logits = vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(2, 1, 24, 24, 24)));
    vg_backward(vg_cross_entropy(logits, vg_randint(ctx, VG_U8, VG_SHAPE(2, 24, 24, 24), 0, 2), NULL));
    expect_ok(ctx);
    return (step_result){ctx, model, vg_memory_statistics(ctx).peak_bytes};
}

static void a_unet_needs_less_memory_for_the_same_gradients(void **state) {
    (void)state;
    static const char *const none[] = {NULL}, *const stages[] = {"down.0", "down.0.2", "down.1", NULL};
    for (int trial = 0; trial < 4; trial++) {
        int levels = trial % 2 ? 3 : 1;
        bool fuses = trial / 2; // which leaves less to save
        vg_unet_options plain = {.levels = levels}, placed = {.levels = levels, .checkpoint = true};
        step_result steps[] = {unet_step(plain, none, fuses), unet_step(placed, none, fuses),
                               unet_step(plain, levels > 1 ? stages : none, fuses)};
        vg_tensors expected = vg_parameters(steps[0].model);
        for (int s = 1; s < COUNT_OF(steps); s++)
            for (int64_t i = 0; i < expected.count; i++)
                expect_same_bits(vg_grad(vg_parameters(steps[s].model).items[i]), vg_grad(expected.items[i]));
        if (levels > 1) assert_true(steps[1].peak_bytes < steps[0].peak_bytes * (fuses ? 80 : 55) / 100);
        if (levels > 1) assert_true(steps[2].peak_bytes < steps[0].peak_bytes * (fuses ? 90 : 85) / 100);
        for (int s = 0; s < COUNT_OF(steps); s++) vg_context_destroy(steps[s].ctx);
    }
}

// ---- What may happen between forward and backward ----

typedef struct layer {
    vg_tensor weight, bias, calls;
    int *replays;
} layer;

static layer make_layer(vg_context *ctx) {
    return (layer){leaf(vg_full(ctx, VG_F64, VG_SHAPE(2), 3)), vg_full(ctx, VG_F64, VG_SHAPE(2), 1),
                   vg_zeros(ctx, VG_F64, VG_SCALAR), NULL};
}

// (weight x + bias)^2 times the number of this call
static vg_tensor run_layer(const vg_tensor *inputs, void *state) {
    const layer *self = state;
    double calls = vg_item(self->calls) + 1;
    vg_write(self->calls, VG_F64, &calls, 1);
    if (self->replays) *self->replays += vg_is_replaying(vg_context_of(inputs[0]));
    vg_tensor y = vg_add(vg_mul(inputs[0], self->weight), self->bias);
    return vg_mul(y, vg_mul_scalar(y, calls));
}

static vg_tensor loss_of(const layer *self, vg_tensor x) {
    return vg_sum(vg_checkpoint(vg_context_of(x), run_layer, (vg_tensors){&x, 1}, self, sizeof *self));
}

static void the_repeat_sees_state_as_it_was_and_does_not_update_it(void **state) {
    vg_context *ctx = *state;
    int replays = 0;
    layer self = make_layer(ctx);
    self.replays = &replays;
    vg_tensor x = vg_full(ctx, VG_F64, VG_SHAPE(2), 1), first = loss_of(&self, x), second = loss_of(&self, x);
    assert_non_null(strstr(tape_text(first), "(checkpointed)"));
    vg_scope scope = vg_no_grad_begin(ctx);
    vg_backward(first);
    vg_scope_end(scope);
    expect_values(vg_grad(self.weight), 0, VALUES(8, 8));
    vg_backward(second);
    expect_values(vg_grad(self.weight), 0, VALUES(24, 24));
    expect_values(self.calls, 0, VALUES(2));
    assert_true(replays == 2 && !vg_is_replaying(ctx));
}

static void freezing_after_the_forward_pass_works_as_on_a_plain_tape(void **state) {
    vg_context *ctx = *state;
    layer self = make_layer(ctx);
    vg_tensor x = leaf(vg_full(ctx, VG_F64, VG_SHAPE(2), 1)), loss = loss_of(&self, x);
    vg_set_requires_grad(self.weight, false);
    leaf(self.bias);
    vg_backward(loss);
    expect_values(vg_grad(x), 0, VALUES(24, 24));
    assert_false(vg_has_grad(self.weight) || vg_requires_grad(self.weight) || vg_has_grad(self.bias));
}

static void a_changed_or_dead_tensor_fails_backward_and_changes_no_leaf(void **state) {
    vg_context *ctx = *state;
    for (int fault = 0; fault < 4; fault++) {
        layer self = make_layer(ctx);
        vg_tensor x = vg_full(ctx, VG_F64, VG_SHAPE(2), 1), other = leaf(vg_zeros(ctx, VG_F64, VG_SCALAR));
        vg_tensor loss = vg_add(loss_of(&self, x), other);
        if (fault < 3)
            vg_write((vg_tensor[]){x, self.weight, self.bias}[fault], VG_F64, VALUES(5, 5));
        else
            vg_release(self.bias);
        assert_false(vg_backward(loss));
        expect_error(ctx, fault < 3 ? VG_ERROR_TAPE : VG_ERROR_DEAD_TENSOR, "checkpoint", "[2]",
                     fault < 3 ? "was changed" : "is dead");
        assert_false(vg_has_grad(self.weight) || vg_has_grad(other));
    }
}

static void a_module_that_was_cast_or_destroyed_fails_backward(void **state) {
    vg_context *ctx = *state;
    vg_module *linear = vg_linear_layer(ctx, 2, 2, NULL), *bare = vg_leaky_relu_layer(ctx, 0.1);
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(2)));
    assert_true(vg_module_set_checkpoint(linear, true) && vg_module_set_checkpoint(bare, true));
    vg_tensor losses[] = {vg_sum(vg_forward(linear, x)), vg_sum(vg_forward(bare, x))};
    vg_module_cast(linear, VG_F64);
    vg_backward(losses[0]);
    expect_error(ctx, VG_ERROR_TAPE, "was changed");
    vg_module_destroy(bare);
    vg_backward(losses[1]);
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "model has ended");
    vg_module_set_checkpoint(vg_module_create(ctx, NULL, NULL, 0), true);
    expect_error(ctx, VG_ERROR_ARGUMENT, "no forward function");
}

static vg_tensor by_mode(vg_module *self, vg_tensor input) {
    if (!vg_is_replaying(vg_context_of(input)) && vg_module_is_training(self)) ++*(int *)vg_module_state(self);
    return vg_mul(input, vg_mul_scalar(input, vg_module_is_training(self) ? 2 : 3));
}

static void the_repeat_finds_each_module_in_the_mode_that_it_had(void **state) {
    vg_context *ctx = *state;
    vg_module *parts[2];
    for (int i = 0; i < 2; i++) parts[i] = vg_module_create(ctx, by_mode, &(int){0}, sizeof(int));
    vg_module *model = vg_sequential(ctx, parts, 2);
    vg_module_set_checkpoint(model, true);
    vg_module_set_checkpoint(parts[1], true);
    vg_module_set_training(parts[1], false);
    vg_tensor x = leaf(vg_full(ctx, VG_F64, VG_SCALAR, 1)), y = vg_forward(model, x); // 3 (2 x^2)^2
    vg_module_set_training(parts[0], false);
    vg_module_set_training(parts[1], true);
    vg_backward(y);
    expect_values(vg_grad(x), 0, VALUES(48));
    assert_true(!vg_module_is_training(parts[0]) && vg_module_is_training(parts[1]));
    assert_int_equal(*(int *)vg_module_state(parts[0]), 1);
}

static vg_tensor fickle(const vg_tensor *inputs, void *state) {
    vg_context *ctx = vg_context_of(inputs[0]);
    vg_tensor y = vg_mul(inputs[0], inputs[0]);
    int fault = *(int *)state;
    if (fault == 3) vg_backward(vg_sum(y));
    if (!vg_is_replaying(ctx)) return vg_mul(y, y);
    if (fault == 2) vg_fail(ctx, VG_ERROR_MEMORY, "no room");
    return fault ? vg_leaky_relu(y, 0.1) : y;
}

static vg_tensor first_input(const vg_tensor *inputs, void *state) {
    assert_null(state);
    return inputs[0];
}

static void a_function_that_differs_or_fails_the_second_time_is_named(void **state) {
    vg_context *ctx = *state;
    static const char *const parts[] = {"2 ops that save values, and then 1",
                                        "ran mul for a result [2], and then leaky_relu",
                                        "repeating a checkpoint: no room", "still running"};
    vg_tensor x = leaf(vg_full(ctx, VG_F64, VG_SHAPE(2), 1));
    for (int fault = 0; fault < COUNT_OF(parts); fault++) {
        vg_backward(vg_sum(vg_checkpoint(ctx, fickle, (vg_tensors){&x, 1}, &fault, sizeof fault)));
        expect_error(ctx, fault == 2 ? VG_ERROR_MEMORY : VG_ERROR_TAPE, parts[fault]);
        assert_false(vg_has_grad(x) || vg_is_replaying(ctx));
    }
    vg_checkpoint(ctx, NULL, (vg_tensors){&x, 1}, NULL, 0);
    expect_error(ctx, VG_ERROR_ARGUMENT, "function is NULL");
    vg_checkpoint(ctx, first_input, (vg_tensors){(vg_tensor[]){VG_NONE}, 1}, NULL, 0);
    expect_error(ctx, VG_ERROR_ARGUMENT, "the function's result");
    vg_backward(vg_sum(vg_checkpoint(ctx, first_input, (vg_tensors){(vg_tensor[]){x, VG_NONE}, 2}, NULL, 0)));
    expect_values(vg_grad(x), 0, VALUES(1, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(random_programs_give_the_same_bits),
        cmocka_unit_test(a_unet_needs_less_memory_for_the_same_gradients),
        CONTEXT_TEST(the_repeat_sees_state_as_it_was_and_does_not_update_it),
        CONTEXT_TEST(freezing_after_the_forward_pass_works_as_on_a_plain_tape),
        CONTEXT_TEST(a_changed_or_dead_tensor_fails_backward_and_changes_no_leaf),
        CONTEXT_TEST(a_module_that_was_cast_or_destroyed_fails_backward),
        CONTEXT_TEST(the_repeat_finds_each_module_in_the_mode_that_it_had),
        CONTEXT_TEST(a_function_that_differs_or_fails_the_second_time_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
