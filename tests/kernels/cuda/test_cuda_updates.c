// An optimizer's step, and the clipping of its gradients, as one launch for each element type.
#include <stdlib.h>
#include <string.h>

#include "tests/support/files.h"
#include "tests/support/stand_in/attach.h"

static const stand_in_controls *driver;

enum { MOST = 200, STEPS = 3 };
enum { PLAIN_SGD, NESTEROV, ADAM, ADAMW, KIND_COUNT };

static vg_optimizer *create(vg_context *ctx, int kind, vg_tensors parameters) {
    if (kind == ADAM || kind == ADAMW)
        return (kind == ADAM ? vg_adam : vg_adamw)(ctx, parameters, 0.1, 0.2, NULL);
    return vg_sgd(ctx, parameters, 0.1,
                  &(vg_sgd_options){kind == NESTEROV ? 0.8 : 0, 0.2, .nesterov = kind == NESTEROV});
}

// Sizes around a pack and around a block, and an empty one. Every `f64_period`th parameter is in f64.
static void draw_parameters(vg_context *ctx, vg_tensor *parameters, int count, int f64_period) {
    static const int64_t sizes[] = {5, 2048, 1, 0, 4099, 2, 2049, 3, 4, 2047};
    vg_seed(ctx, 1);
    for (int i = 0; i < count; i++)
        parameters[i] = leaf(vg_randn(ctx, (i + 1) % f64_period ? VG_F32 : VG_F64,
                                      VG_SHAPE(i < COUNT_OF(sizes) ? sizes[i] : i % 9 + 1)));
}

static void give_gradient(vg_tensor parameter) {
    vg_set_grad(parameter, vg_randn(parameter.context, vg_dtype_of(parameter), VG_SHAPE(vg_numel(parameter))));
}

static void set_group(vg_optimizer *optimizer, vg_tensor *parameter, int group) {
    vg_optimizer_set_group(
        optimizer, (vg_tensors){parameter, 1},
        &(vg_group_options){1 + (group - group % 2) * 0.25, .weight_decay = 0.1 + group % 2 * 0.3});
}

// Every seventh parameter misses the first step, so that the counts of steps differ.
static void expect_the_bits_of_single_updates(vg_context *ctx, int kind, int count, int f64_period, int groups,
                                              int uploads) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor together[MOST], alone[MOST];
    vg_optimizer *singles[MOST];
    draw_parameters(ctx, together, count, f64_period);
    draw_parameters(ctx, alone, count, f64_period);
    vg_optimizer *optimizer = create(ctx, kind, (vg_tensors){together, count});
    for (int i = 0; i < count; i++) {
        singles[i] = create(ctx, kind, (vg_tensors){&alone[i], 1});
        set_group(singles[i], &alone[i], i % groups);
        set_group(optimizer, &together[i], i % groups);
    }
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < count; i++) {
            if (step == 0 && i % 7 == 6) continue;
            give_gradient(alone[i]);
            vg_set_grad(together[i], vg_grad(alone[i]));
            vg_optimizer_step(singles[i]);
        }
        stand_in_counters before = driver->counters();
        assert_true(vg_optimizer_step(optimizer));
        assert_int_equal(driver->counters().launches - before.launches, f64_period <= count ? 2 : 1);
        if (step > 0) assert_int_equal(driver->counters().copies_to_device - before.copies_to_device, uploads);
        assert_int_equal(driver->counters().stream_waits, before.stream_waits);
    }
    for (int i = 0; i < count; i++) {
        expect_identical(together[i], alone[i]);
        assert_false(vg_has_grad(together[i]));
        vg_optimizer_destroy(singles[i]);
    }
    vg_optimizer_destroy(optimizer);
    vg_scope_end(scope);
}

static void a_step_is_one_launch_for_each_type(void **state) {
    for (int kind = 0; kind < KIND_COUNT; kind++) expect_the_bits_of_single_updates(*state, kind, 30, 3, 4, 0);
}

// The arguments hold 90 tensors, and one of these parameters is empty.
static void tables_are_uploaded_only_if_the_arguments_cannot_hold_them(void **state) {
    expect_the_bits_of_single_updates(*state, ADAMW, 91, MOST + 1, 1, 0);
    expect_the_bits_of_single_updates(*state, ADAMW, 92, MOST + 1, 1, 1);
    expect_the_bits_of_single_updates(*state, NESTEROV, MOST, 2, 3, 2);
    expect_the_bits_of_single_updates(*state, ADAM, 12, MOST + 1, 12, 1);
}

static void verification_and_the_profile_see_each_parameter_of_the_launch(void **state) {
    vg_context *ctx = *state;
    vg_tensor parameters[10];
    draw_parameters(ctx, parameters, COUNT_OF(parameters), 3);
    vg_set_verify(ctx, true);
    vg_set_profile(ctx, true);
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        vg_optimizer *optimizer = create(ctx, kind, (vg_tensors){parameters, COUNT_OF(parameters)});
        for (int i = 0; i < COUNT_OF(parameters); i++) give_gradient(parameters[i]);
        vg_clip_grad_norm(ctx, (vg_tensors){parameters, COUNT_OF(parameters)}, 50);
        int64_t before = driver->counters().launches;
        vg_optimizer_step(optimizer);
        expect_ok(ctx);
        assert_int_equal(driver->counters().launches - before, 2);
    }
    const char *profile = profile_text(ctx);
    assert_true(strstr(profile, "cuda_sgd") && strstr(profile, "cuda_adamw") &&
                strstr(profile, "[4099] -> [4099]"));
}

static void verification_catches_a_wrong_step(void **state) {
    vg_context *ctx = *state;
    vg_tensor parameters[3];
    draw_parameters(ctx, parameters, COUNT_OF(parameters), MOST);
    vg_optimizer *optimizer = create(ctx, ADAMW, (vg_tensors){parameters, COUNT_OF(parameters)});
    for (int i = 0; i < COUNT_OF(parameters); i++) give_gradient(parameters[i]);
    vg_set_verify(ctx, true);
    setenv("STAND_IN_WRONG", "adamw", 1);
    vg_optimizer_step(optimizer);
    unsetenv("STAND_IN_WRONG");
    expect_error(ctx, VG_ERROR_VERIFY, "cuda_adamw");
}

// Each call of the driver is refused in turn, in a step that uploads the tables of both types.
static void a_step_that_the_driver_refuses_is_finished_by_repeating_it(void **state) {
    vg_context *ctx = *state;
    enum { COUNT = 24, INVALID_VALUE = 1 };
    vg_tensor expected[COUNT], parameters[COUNT];
    bool was_refused = true;
    for (int nth = 0; was_refused; nth++) {
        vg_tensor *these = nth ? parameters : expected;
        draw_parameters(ctx, these, COUNT, 2);
        vg_optimizer *optimizer = create(ctx, ADAMW, (vg_tensors){these, COUNT});
        for (int i = 0; i < COUNT; i++) {
            set_group(optimizer, &these[i], i);
            vg_set_grad(these[i], vg_mul_scalar(vg_detach(these[i]), 2));
        }
        driver->fail_call(nth, INVALID_VALUE);
        was_refused = !vg_optimizer_step(optimizer) || nth == 0;
        driver->fail_call(0, 0);
        assert_true(was_refused || nth > 4);
        vg_clear_error(ctx);
        assert_true(vg_optimizer_step(optimizer));
        for (int i = 0; i < COUNT; i++) expect_identical(these[i], expected[i]);
        vg_optimizer_destroy(optimizer);
    }
}

static void clipping_takes_three_launches_for_each_type_and_one_download(void **state) {
    vg_context *ctx = *state;
    for (int count = 10; count <= MOST; count *= 20) {
        vg_tensor parameters[MOST], gradients[MOST];
        draw_parameters(ctx, parameters, count, 3);
        double squares = 0;
        for (int i = 0; i < count; i++) {
            vg_set_grad(parameters[i], vg_neg(vg_detach(parameters[i])));
            gradients[i] = vg_neg(vg_detach(parameters[i]));
            vg_tensor wide = vg_cast(gradients[i], VG_F64);
            squares += vg_item(vg_sum(vg_mul(wide, wide)));
        }
        stand_in_counters before = driver->counters();
        double norm = vg_clip_grad_norm(ctx, (vg_tensors){parameters, count}, 2);
        expect_near(norm, sqrt(squares), 1e-10);
        assert_true(vg_synchronize(ctx));
        assert_int_equal(driver->counters().launches - before.launches, 6);
        assert_int_equal(driver->counters().copies_to_host - before.copies_to_host, 1);
        for (int i = 0; i < count; i++)
            expect_identical(vg_grad(parameters[i]), vg_mul_scalar(gradients[i], 2 / (norm + 1e-6)));
    }
}

int main(void) {
    driver = attach_stand_in();
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_step_is_one_launch_for_each_type),
        CONTEXT_TEST(tables_are_uploaded_only_if_the_arguments_cannot_hold_them),
        CONTEXT_TEST(verification_and_the_profile_see_each_parameter_of_the_launch),
        CONTEXT_TEST(verification_catches_a_wrong_step),
        CONTEXT_TEST(a_step_that_the_driver_refuses_is_finished_by_repeating_it),
        CONTEXT_TEST(clipping_takes_three_launches_for_each_type_and_one_download),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
