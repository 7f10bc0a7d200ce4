// Checkpoint files.
#include <string.h>

#include "tests/support/files.h"

typedef struct run {
    vg_module *model;
    vg_optimizer *optimizer;
} run;

enum { ADAMW, SGD, ADAM, KINDS };

// Dropout and the inputs draw from the context's generator, and batch norm has buffers.
static run begin(vg_context *ctx, int kind, int64_t features) {
    vg_module *layers[3];
    layers[0] = vg_conv3d_layer(ctx, 2, features, &(vg_conv_layer_options){.kernel_size = {3, 3, 3}});
    layers[1] = vg_batch_norm_layer(ctx, features, NULL);
    layers[2] = vg_dropout_layer(ctx, 0.3);
    vg_module *model = vg_sequential(ctx, layers, 3);
    vg_module_set_trainable(model, "0.bias", false);
    vg_tensors parameters = vg_parameters(model);
    return (run){model, kind == SGD ? vg_sgd(ctx, parameters, 1, NULL)
                                    : (kind == ADAM ? vg_adam : vg_adamw)(ctx, parameters, 1, 0.1, NULL)};
}

static void take_steps(vg_context *ctx, run training, int steps) {
    for (int i = 0; i < steps; i++) {
        vg_backward(
            vg_mean(vg_sigmoid(vg_forward(training.model, vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 5, 5, 5))))));
        vg_optimizer_step(training.optimizer);
    }
}

static void expect_same_model(vg_module *actual, vg_module *expected) {
    vg_tensors a = vg_module_tensors(actual), b = vg_module_tensors(expected);
    assert_true(a.count > 0);
    for (int64_t i = 0; i < a.count; i++) expect_identical(a.items[i], b.items[i]);
}

// The resumed optimizer starts with no schedule, no groups and another rate: the file has to bring them.
static void a_resumed_run_has_the_same_bits(void **state) {
    vg_context *ctx = *state;
    for (int kind = 0; kind < KINDS; kind++) {
        test_path path = scratch_path(kind == ADAM ? "run.gguf" : "run.safetensors");
        run whole = begin(ctx, kind, 4);
        vg_optimizer_set_learning_rate(whole.optimizer, 0.1 / 3);
        vg_optimizer_set_group(whole.optimizer, vg_select_parameters(whole.model, "1"),
                               &(vg_group_options){.rate_factor = 3, .weight_decay = 0.3});
        if (kind == ADAMW)
            vg_schedule_polynomial(whole.optimizer, 9, 0.9,
                                   &(vg_decay_options){.warmup_steps = 4, .final_factor = 0.1});
        if (kind != ADAMW) vg_schedule_one_cycle(whole.optimizer, 9, NULL);
        take_steps(ctx, whole, 3);
        assert_true(vg_training_save(whole.model, whole.optimizer, 3, path.text,
                                     &(vg_save_options){.metadata = (const char *[]){"note", "mine", NULL}}));
        take_steps(ctx, whole, 5);

        run resumed = begin(ctx, kind, 4);
        assert_int_equal(vg_training_load(resumed.model, resumed.optimizer, path.text, NULL), 3);
        take_steps(ctx, resumed, 5);
        expect_same_model(resumed.model, whole.model);
        char note[8];
        assert_true(vg_module_load(resumed.model, path.text, NULL) &&
                    vg_read_metadata(ctx, path.text, "note", note, sizeof note));
        assert_string_equal(note, "mine");
    }
}

static void a_checkpoint_that_does_not_fit_changes_nothing(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("other.safetensors");
    run saved = begin(ctx, ADAMW, 4);
    take_steps(ctx, saved, 1);
    vg_optimizer_set_learning_rate(saved.optimizer, 0.5);
    vg_training_save(saved.model, saved.optimizer, 1, path.text, NULL);
    for (int kind = ADAMW; kind <= SGD; kind++) {
        vg_seed(ctx, 5);
        run other = begin(ctx, kind, 3);
        vg_seed(ctx, 5);
        run untouched = begin(ctx, kind, 3);
        assert_int_equal(vg_training_load(other.model, other.optimizer, path.text, NULL), -1);
        if (kind == SGD)
            expect_error(ctx, VG_ERROR_ARGUMENT, "other.safetensors", "\"adamw\", but this one is \"sgd\"");
        if (kind == ADAMW)
            expect_error(ctx, VG_ERROR_SHAPE, "other.safetensors", "\"0.weight\" is [3,2,3,3,3]");
        expect_same_model(other.model, untouched.model);
        expect_near(vg_optimizer_learning_rate(other.optimizer), 1, 0);
        assert_false(vg_training_save(saved.model, other.optimizer, 1, path.text, NULL));
        expect_error(ctx, VG_ERROR_ARGUMENT, "is not the model's");
    }
    vg_module_save(saved.model, path.text, NULL);
    vg_training_load(saved.model, saved.optimizer, path.text, NULL);
    expect_error(ctx, VG_ERROR_FORMAT, "has no \"voxgrad.training\"");
    vg_module_save(
        saved.model, path.text,
        &(vg_save_options){.metadata = (const char *[]){"voxgrad.training", "{\"version\":2}", NULL}});
    vg_training_load(saved.model, saved.optimizer, path.text, NULL);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "format version 2");
}

// Each setting in turn is made negative.
static void a_checkpoint_with_a_setting_out_of_range_is_refused(void **state) {
    vg_context *ctx = *state;
    const char *const keys[] = {"learning_rate", "weight_decay",    "momentum",       "beta2",
                                "eps",           "rate_factor",     "schedule_steps", "power",
                                "final_factor",  "warmup_fraction", "start_divisor",  "final_divisor"};
    enum { FIRST_OF_CYCLE = 9 };
    test_path path = scratch_path("settings.safetensors");
    run saved = begin(ctx, ADAMW, 4);
    vg_schedule_polynomial(saved.optimizer, 9, 0.9, &(vg_decay_options){.final_factor = 0.1});
    for (int i = 0; i < COUNT_OF(keys); i++) {
        if (i == FIRST_OF_CYCLE) vg_schedule_one_cycle(saved.optimizer, 9, NULL);
        char text[4096], changed[sizeof text + 1], quoted[32];
        vg_training_save(saved.model, saved.optimizer, 0, path.text, NULL);
        assert_true(vg_read_metadata(ctx, path.text, "voxgrad.training", text, sizeof text));
        snprintf(quoted, sizeof quoted, "\"%s\":", keys[i]);
        const char *value = strstr(text, quoted) + strlen(quoted);
        snprintf(changed, sizeof changed, "%.*s-%s", (int)(value - text), text, value);
        vg_module_save(saved.model, path.text,
                       &(vg_save_options){.metadata = (const char *[]){"voxgrad.training", changed, NULL}});
        assert_int_equal(vg_training_load(saved.model, saved.optimizer, path.text, NULL), -1);
        expect_error(ctx, VG_ERROR_ARGUMENT, "settings.safetensors", keys[i], "but is -");
    }
}

// Parameter i holds i, and so does its gradient. The optimizer has them in the opposite order.
static run with_many_tensors(vg_context *ctx, vg_tensor *reversed, int count) {
    vg_module *model = vg_module_create(ctx, NULL, NULL, 0);
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "p%d", i);
        reversed[count - 1 - i] = vg_module_add_parameter(model, name, vg_full(ctx, VG_F32, VG_SCALAR, i));
    }
    return (run){model, vg_sgd(ctx, (vg_tensors){reversed, count}, 0.5, &(vg_sgd_options){.momentum = 0.5})};
}

static void step_on_squares(run training) {
    vg_tensors all = vg_parameters(training.model);
    for (int64_t i = 0; i < all.count; i++) vg_backward(vg_mul_scalar(vg_mul(all.items[i], all.items[i]), 0.5));
    vg_optimizer_step(training.optimizer);
}

static void each_of_thousands_of_tensors_gets_its_own_state_back(void **state) {
    enum { COUNT = 3000 };
    static vg_tensor listed[2][COUNT];
    vg_context *ctx = *state;
    test_path path = scratch_path("many.safetensors");
    run saved = with_many_tensors(ctx, listed[0], COUNT), loaded = with_many_tensors(ctx, listed[1], COUNT);
    step_on_squares(saved);
    vg_optimizer_set_group(saved.optimizer, (vg_tensors){listed[0], COUNT / 2},
                           &(vg_group_options){.rate_factor = 2});
    vg_training_save(saved.model, saved.optimizer, 1, path.text, NULL);
    assert_int_equal(vg_training_load(loaded.model, loaded.optimizer, path.text, NULL), 1);
    step_on_squares(loaded);
    // From i / 2, the second step takes its rate times a velocity of i.
    for (int i = 0; i < COUNT; i++)
        expect_near(vg_item(listed[1][COUNT - 1 - i]), i < COUNT / 2 ? 0 : -0.5 * i, 0);
    assert_false(vg_training_save(saved.model, loaded.optimizer, 1, path.text, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "parameter 0 is not the model's");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_resumed_run_has_the_same_bits),
        CONTEXT_TEST(a_checkpoint_that_does_not_fit_changes_nothing),
        CONTEXT_TEST(a_checkpoint_with_a_setting_out_of_range_is_refused),
        CONTEXT_TEST(each_of_thousands_of_tensors_gets_its_own_state_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
