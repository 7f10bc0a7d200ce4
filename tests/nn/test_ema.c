// The moving average of a model's weights, and checkpoints that hold one.
#include <string.h>

#include "tests/support/files.h"

typedef struct tiny {
    vg_module *model;
    vg_tensor weight, buffer, counter;
} tiny;

static tiny make_tiny(vg_context *ctx, vg_dtype dtype) {
    tiny t = {.model = vg_module_create(ctx, NULL, NULL, 0)};
    t.weight = vg_module_add_parameter(t.model, "weight", vg_full(ctx, dtype, VG_SHAPE(1), -1));
    t.buffer = vg_module_add_buffer(t.model, "buffer", vg_full(ctx, dtype, VG_SHAPE(1), -1));
    t.counter = vg_module_add_buffer(t.model, "counter", vg_full(ctx, VG_I64, VG_SHAPE(1), -1));
    return t;
}

static void set_all(const tiny *t, double value) {
    vg_tensors all = vg_module_tensors(t->model);
    for (int64_t i = 0; i < all.count; i++) vg_write(all.items[i], VG_F64, &value, 1);
}

static void expect_all(const tiny *t, double weight, double buffer, double counter) {
    expect_values(t->weight, 1e-5, VALUES(weight));
    expect_values(t->buffer, 1e-5, VALUES(buffer));
    expect_values(t->counter, 0, VALUES(counter));
}

static void averages_start_at_the_first_update_and_go_in_and_out(vg_context *ctx, vg_dtype dtype) {
    for (int with_buffers = 0; with_buffers <= 1; with_buffers++) {
        tiny t = make_tiny(ctx, dtype);
        vg_ema *ema = vg_ema_create(t.model, 0.75, &(vg_ema_options){.average_buffers = with_buffers});
        assert_true(vg_ema_apply(ema) && vg_ema_restore(ema));
        for (int step = 1; step <= 3; step++) {
            set_all(&t, 16 * step);
            assert_true(vg_ema_update(ema) && vg_ema_apply(ema));
            double average = (const double[]){16, 20, 27}[step - 1];
            expect_all(&t, average, with_buffers ? average : 16 * step, 16 * step);
            vg_write(t.counter, VG_F64, &average, 1);
            assert_true(vg_ema_restore(ema));
            expect_all(&t, 16 * step, 16 * step, 16 * step);
        }
        vg_ema_apply(ema);
        vg_ema_destroy(ema);
        expect_values(t.weight, 1e-5, VALUES(27));
    }
}

static void a_warm_up_lowers_the_first_decays(void **state) {
    tiny t = make_tiny(*state, VG_F64);
    vg_ema *ema = vg_ema_create(t.model, 0.2, &(vg_ema_options){.warmup = true});
    for (int step = 0; step < 3; step++) {
        set_all(&t, step == 0 ? 55 : 0);
        vg_ema_update(ema);
    }
    vg_ema_apply(ema);
    expect_values(t.weight, 1e-12, VALUES(55 * (2.0 / 11) * 0.2));
}

static void frozen_and_quantized_weights_cost_nothing_until_they_change(void **state) {
    vg_context *ctx = *state;
    vg_module *layers[] = {vg_linear_layer(ctx, 256, 256, NULL), vg_linear_layer(ctx, 256, 256, NULL)};
    vg_module *model = vg_sequential(ctx, layers, 2);
    vg_module_quantize(model, "0", NULL);
    assert_int_equal(vg_dtype_of(vg_parameter(model, "0.weight")), VG_Q4_K);
    vg_tensor weight = vg_parameter(model, "1.weight"), first = vg_mul_scalar(vg_detach(weight), 1);
    int64_t before = vg_memory_statistics(ctx).used_bytes;
    vg_ema *ema = vg_ema_create(model, 0.5, NULL);
    vg_set_profile(ctx, true);
    assert_true(vg_ema_update(ema) && vg_ema_update(ema) && vg_ema_apply(ema) && vg_ema_restore(ema));
    assert_in_range(vg_memory_statistics(ctx).used_bytes - before, 0, 16 << 10);
    assert_null(strstr(profile_text(ctx), "ema_update"));

    vg_set_grad(weight, vg_detach(first));
    vg_optimizer_step(vg_sgd(ctx, (vg_tensors){&weight, 1}, 1, NULL));
    assert_true(vg_ema_update(ema) && vg_ema_apply(ema));
    assert_non_null(strstr(profile_text(ctx), "ema_update"));
    expect_identical(weight, vg_mul_scalar(first, 0.5));
}

static void averages_follow_a_cast(void **state) {
    tiny t = make_tiny(*state, VG_F32);
    vg_ema *ema = vg_ema_create(t.model, 0.5, NULL);
    vg_ema_update(ema);
    vg_module_cast(t.model, VG_F64);
    set_all(&t, 3);
    assert_true(vg_ema_update(ema) && vg_ema_apply(ema));
    assert_int_equal(vg_dtype_of(t.weight), VG_F64);
    expect_values(t.weight, 0, VALUES(1));
    vg_module_cast(t.model, VG_F32);
    vg_ema_restore(ema);
    expect_error(*state, VG_ERROR_ARGUMENT, "was f64", "is f32 now");
}

static void calls_out_of_turn_are_refused(void **state) {
    vg_context *ctx = *state;
    tiny t = make_tiny(ctx, VG_F32);
    assert_null(vg_ema_create(t.model, 1, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "ema_create", "decay");
    vg_ema *ema = vg_ema_create(t.model, 0.5, NULL);
    vg_ema_restore(ema);
    expect_error(ctx, VG_ERROR_ARGUMENT, "not applied");
    vg_ema_apply(ema);
    vg_ema_apply(ema);
    expect_error(ctx, VG_ERROR_ARGUMENT, "ema_apply", "are applied");
    vg_ema_update(ema);
    expect_error(ctx, VG_ERROR_ARGUMENT, "ema_update", "are applied");
    vg_training_save_with_ema(t.model, vg_sgd(ctx, vg_parameters(t.model), 1, NULL), ema, 0,
                              scratch_path("no").text, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "training_save", "are applied");
    vg_ema_restore(ema);
    vg_module_destroy(t.model);
    vg_ema_update(ema);
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "ema_update", "is gone");
}

// ---- Checkpoints ----

typedef struct run {
    vg_module *model;
    vg_optimizer *optimizer;
    vg_ema *ema;
} run;

static run begin(vg_context *ctx, double decay, const vg_ema_options *options) {
    vg_module *layers[2];
    layers[0] = vg_conv3d_layer(ctx, 2, 3, &(vg_conv_layer_options){.kernel_size = {2, 2, 2}});
    layers[1] = vg_batch_norm_layer(ctx, 3, NULL);
    vg_module *model = vg_sequential(ctx, layers, 2);
    vg_module_set_trainable(model, "1.bias", false);
    return (run){model, vg_adamw(ctx, vg_parameters(model), 0.1, 0.1, NULL),
                 vg_ema_create(model, decay, options)};
}

static void take_steps(vg_context *ctx, run training, int steps) {
    for (int i = 0; i < steps; i++) {
        vg_backward(
            vg_mean(vg_sigmoid(vg_forward(training.model, vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 4, 4, 4))))));
        vg_optimizer_step(training.optimizer);
        vg_ema_update(training.ema);
    }
}

static void expect_same_model(vg_module *actual, vg_module *expected) {
    vg_tensors a = vg_module_tensors(actual), b = vg_module_tensors(expected);
    assert_true(a.count > 0);
    for (int64_t i = 0; i < a.count; i++) expect_identical(a.items[i], b.items[i]);
}

// The resumed average starts with other settings, and a bias starts to train only after the checkpoint. Looking
// at the averages on the way changes nothing.
static void a_resumed_run_has_the_same_averages(void **state) {
    vg_context *ctx = *state;
    for (int64_t steps = 0; steps <= 2; steps++) {
        test_path path = scratch_path(steps == 1 ? "run.gguf" : "run.safetensors");
        run whole = begin(ctx, 0.3, &(vg_ema_options){.warmup = true, .average_buffers = true});
        take_steps(ctx, whole, (int)steps);
        assert_true(vg_training_save_with_ema(whole.model, whole.optimizer, whole.ema, steps, path.text, NULL));
        vg_module_set_trainable(whole.model, "1.bias", true);
        take_steps(ctx, whole, 4);

        run resumed = begin(ctx, 0.9, NULL);
        take_steps(ctx, resumed, 2);
        assert_int_equal(vg_training_load(resumed.model, resumed.optimizer, path.text, NULL), steps);
        assert_int_equal(
            vg_training_load_with_ema(resumed.model, resumed.optimizer, resumed.ema, path.text, NULL), steps);
        vg_module_set_trainable(resumed.model, "1.bias", true);
        take_steps(ctx, resumed, 2);
        assert_true(vg_ema_apply(resumed.ema) && vg_ema_restore(resumed.ema));
        take_steps(ctx, resumed, 2);
        expect_same_model(resumed.model, whole.model);
        vg_ema_apply(resumed.ema);
        assert_true(relative_error(vg_parameter(resumed.model, "1.bias"), vg_parameter(whole.model, "1.bias")) >
                    0.01);
        vg_ema_apply(whole.ema);
        expect_same_model(resumed.model, whole.model);
    }
}

static void a_checkpoint_without_these_averages_changes_nothing(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("other.safetensors");
    run saved = begin(ctx, 0.5, NULL), loaded = begin(ctx, 0.5, NULL);
    vg_tensor weight = vg_parameter(loaded.model, "0.weight"), before = vg_detach(weight);
    vg_training_save(saved.model, saved.optimizer, 0, path.text, NULL);
    assert_int_equal(vg_training_load_with_ema(loaded.model, loaded.optimizer, loaded.ema, path.text, NULL),
                     -1);
    expect_error(ctx, VG_ERROR_FORMAT, "voxgrad.ema");
    vg_ema *of_a_layer = vg_ema_create(vg_module_child(saved.model, "0"), 0.5, NULL);
    vg_training_save_with_ema(saved.model, saved.optimizer, of_a_layer, 0, path.text, NULL);
    vg_training_load_with_ema(loaded.model, loaded.optimizer, loaded.ema, path.text, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "its moving average has 2 tensors");
    vg_training_save_with_ema(saved.model, saved.optimizer, loaded.ema, 0, path.text, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "the moving average's tensor 0 is not the model's");
    expect_identical(weight, before);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(averages_start_at_the_first_update_and_go_in_and_out),
        CONTEXT_TEST(a_warm_up_lowers_the_first_decays),
        CONTEXT_TEST(frozen_and_quantized_weights_cost_nothing_until_they_change),
        CONTEXT_TEST(averages_follow_a_cast),
        CONTEXT_TEST(calls_out_of_turn_are_refused),
        CONTEXT_TEST(a_resumed_run_has_the_same_averages),
        CONTEXT_TEST(a_checkpoint_without_these_averages_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
