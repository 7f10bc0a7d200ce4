// Steps as CUDA graphs: that they compute what plain launches do, when they are used, and that nothing is lost.
#include <string.h>

#include "kernels/cuda/driver/queue.h"
#include "tests/support/stand_in/attach.h"
#include "tests/support/support.h"

static const stand_in_controls *driver;
static stand_in_counters start;

#define SINCE_START(counter) (driver->counters().counter - start.counter)

enum { STEPS_TO_LEARN = 4 };

static vg_context *open_gpu(bool with_graphs) {
    setenv("VOXGRAD_CUDA_GRAPH", with_graphs ? "1" : "0", 1);
    start = driver->counters();
    return vg_context_create(NULL);
}

static void close_and_expect_no_leak(vg_context *ctx) {
    expect_ok(ctx);
    vg_context_destroy(ctx);
    stand_in_counters left = driver->counters();
    assert_int_equal(
        left.live_graphs + left.live_graph_executables + left.live_allocations + left.live_host_allocations, 0);
}

// ---- The same bits ----

enum { UNET_STEPS = 12, MOST_VALUES = 1024 };

// The losses, and then the parameters. The size changes from step to step, and some steps read no loss.
static void train_unet(bool with_graphs, vg_precision precision, float *values) {
    static const int64_t widths[UNET_STEPS] = {2, 2, 2, 2, 2, 4, 2, 4, 2, 4, 4, 2};
    vg_context *ctx = open_gpu(with_graphs);
    vg_set_precision(ctx, precision);
    vg_module *model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 1, .levels = 2});
    vg_tensors parameters = vg_parameters(model);
    vg_optimizer *optimizer = vg_adamw(ctx, parameters, 1, 0.1, NULL);
    for (int step = 0; step < UNET_STEPS; step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_optimizer_set_learning_rate(optimizer, 0.1 / (1 + step));
        vg_tensor logits = vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 2, 4, widths[step])));
        vg_tensor labels = vg_randint(ctx, VG_I64, VG_SHAPE(1, 2, 4, widths[step]), 0, 2);
        vg_tensor loss = vg_cross_entropy(vg_dropout(logits, 0.25, true), labels, NULL);
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        if (step % 4 != 3) *values++ = (float)vg_item(loss);
        vg_scope_end(scope);
    }
    for (int64_t i = 0; i < parameters.count; values += vg_numel(parameters.items[i++]))
        vg_read(parameters.items[i], VG_F32, values, vg_numel(parameters.items[i]));
    assert_true(with_graphs ? SINCE_START(graph_kernels) > SINCE_START(launches) / 2
                            : SINCE_START(graphs_instantiated) == 0);
    close_and_expect_no_leak(ctx);
}

static void training_has_the_same_bits_while_rates_masks_batches_and_shapes_change(void **state) {
    (void)state;
    const vg_precision precisions[] = {VG_PRECISION_F32, VG_PRECISION_MIXED, VG_PRECISION_TF32};
    for (int i = 0; i < COUNT_OF(precisions); i++) {
        float plain[MOST_VALUES] = {0}, graphed[MOST_VALUES] = {0};
        train_unet(false, precisions[i], plain);
        train_unet(true, precisions[i], graphed);
        assert_true(plain[0] > 0 && plain[1] > 0 && plain[0] != plain[1]);
        assert_memory_equal(plain, graphed, sizeof plain);
    }
}

// ---- When graphs are used ----

// A weight that each step lowers by exactly its batch's value, after `depth` kernels in each direction.
typedef struct descent {
    vg_context *ctx;
    vg_tensor weight;
    vg_optimizer *sgd;
    int depth;
} descent;

static descent start_descent(int depth) {
    descent d = {open_gpu(true), .depth = depth};
    d.weight = leaf(vg_zeros(d.ctx, VG_F32, VG_SHAPE(1)));
    d.sgd = vg_sgd(d.ctx, (vg_tensors){&d.weight, 1}, 1, NULL);
    return d;
}

static void find_gradient(const descent *d, double value) {
    vg_scope scope = vg_scope_begin(d->ctx);
    vg_tensor y = vg_mul(d->weight, vg_full(d->ctx, VG_F32, VG_SHAPE(1), value));
    for (int i = 0; i < d->depth; i++) y = vg_mul_scalar(y, i % 2 ? 2 : 0.5);
    vg_backward(vg_sum(y));
    vg_scope_end(scope);
}

static void descend(const descent *d, int steps, bool waits) {
    for (int step = 0; step < steps; step++) {
        find_gradient(d, 1);
        vg_optimizer_step(d->sgd);
        if (waits) vg_synchronize(d->ctx);
    }
}

static void a_steady_step_is_three_graphs_that_start_without_a_wait(void **state) {
    (void)state;
    for (int waits = 0; waits <= 1; waits++) {
        descent d = start_descent(76);
        descend(&d, 2 * STEPS_TO_LEARN, waits);
        start = driver->counters();
        descend(&d, 1, false);
        assert_in_range(SINCE_START(graph_launches), 1, 3);
        assert_true(SINCE_START(graph_kernels) > 2 * d.depth && SINCE_START(graph_copies) == 2);
        assert_int_equal(SINCE_START(launches), SINCE_START(graph_kernels));
        assert_int_equal(SINCE_START(stream_waits) + SINCE_START(graphs_instantiated), 0);
        assert_in_range(SINCE_START(calls), 1, 20);
        int64_t queued = SINCE_START(launches);
        expect_values(d.weight, 0, VALUES(-2 * STEPS_TO_LEARN - 1));
        assert_int_equal(SINCE_START(launches), queued);
        close_and_expect_no_leak(d.ctx);
    }
}

// A chain of kernels that is known by its length and by the blocks that each takes.
static vg_tensor add_up(vg_context *ctx, int length, int64_t blocks) {
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(256 * blocks));
    for (int i = 0; i < length; i++) x = vg_add_scalar(x, 1);
    return x;
}

static void repeat_chain(vg_context *ctx, int length, int64_t blocks, int times) {
    for (int i = 0; i < times; i++) {
        vg_scope scope = vg_scope_begin(ctx);
        add_up(ctx, length, blocks);
        vg_synchronize(ctx);
        vg_scope_end(scope);
    }
}

static void only_the_start_of_a_known_sequence_is_held_back(void **state) {
    (void)state;
    vg_context *ctx = open_gpu(true);
    repeat_chain(ctx, 8, 1, 2);
    start = driver->counters();
    add_up(ctx, 8, 1);
    assert_true(SINCE_START(graph_launches) == 1 && SINCE_START(launches) == 8);
    vg_tensor part = add_up(ctx, 5, 1);
    assert_int_equal(SINCE_START(launches), 8);
    vg_tensor total = vg_sum(part);
    assert_true(SINCE_START(launches) > 8 + 5);
    expect_values(total, 0, VALUES(5 * 256));
    expect_values(vg_sum(add_up(ctx, 6, 1)), 0, VALUES(6 * 256));
    close_and_expect_no_leak(ctx);
}

static void graphs_are_few_do_not_thrash_and_give_way_to_new_ones(void **state) {
    (void)state;
    enum { SHAPES = VG_MOST_GRAPHS + 8 };
    setenv("STAND_IN_DRY", "1", 1);
    vg_context *ctx = open_gpu(true);
    for (int i = 0; i < 20 * SHAPES; i++) repeat_chain(ctx, 4, 1 + i % SHAPES, 1);
    assert_int_equal(SINCE_START(graphs_instantiated), VG_MOST_GRAPHS);
    repeat_chain(ctx, 4, SHAPES + 1, 1100);
    assert_int_equal(SINCE_START(graphs_instantiated), VG_MOST_GRAPHS + 1);
    assert_int_equal(driver->counters().live_graph_executables, VG_MOST_GRAPHS);
    close_and_expect_no_leak(ctx);
    unsetenv("STAND_IN_DRY");
}

static void a_loop_that_never_waits_or_steps_is_still_launched(void **state) {
    (void)state;
    vg_context *ctx = open_gpu(true);
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SCALAR);
    for (int i = 1; i <= 5 * VG_LONGEST_SEQUENCE; i++) {
        x = vg_add_scalar(x, 1);
        assert_true(SINCE_START(launches) > i - VG_LONGEST_SEQUENCE);
    }
    expect_values(x, 0, VALUES(5 * VG_LONGEST_SEQUENCE));
    assert_true(SINCE_START(graph_launches) > 0);
    close_and_expect_no_leak(ctx);
}

// ---- Nothing is lost ----

static void held_work_comes_before_products_large_uploads_and_frees(void **state) {
    (void)state;
    for (int interruption = 0; interruption < 3; interruption++) {
        vg_context *ctx = open_gpu(true);
        repeat_chain(ctx, 8, 1, 2);
        start = driver->counters();
        vg_tensor x = vg_reshape(add_up(ctx, 5, 1), VG_SHAPE(1, 256));
        assert_int_equal(SINCE_START(launches), 0);
        if (interruption == 0) expect_values(vg_linear(x, x, VG_NONE), 0, VALUES(25 * 256));
        if (interruption == 1) vg_relu(vg_zeros(ctx, VG_F32, VG_SHAPE(1 << 15)));
        if (interruption == 2) vg_trim_memory(ctx);
        assert_true(SINCE_START(launches) >= 5);
        assert_int_equal(driver->counters().live_graphs, interruption != 2);
        expect_values(vg_sum(x), 0, VALUES(5 * 256));
        close_and_expect_no_leak(ctx);
    }
}

static void an_error_between_holding_and_launching_loses_nothing(void **state) {
    (void)state;
    descent d = start_descent(2);
    descend(&d, STEPS_TO_LEARN, true);
    start = driver->counters();
    find_gradient(&d, 3);
    assert_int_equal(SINCE_START(launches), 0);
    vg_reshape(d.weight, VG_SHAPE(2));
    assert_false(vg_optimizer_step(d.sgd));
    vg_clear_error(d.ctx);
    vg_optimizer_step(d.sgd);
    expect_values(d.weight, 0, VALUES(-STEPS_TO_LEARN - 3));
    close_and_expect_no_leak(d.ctx);
}

// Repeats what fails, as a careful program would. Returns whether anything did.
static bool step_with_retry(const descent *d, double value) {
    bool failed = false;
    for (find_gradient(d, value); !vg_ok(d->ctx); find_gradient(d, value)) {
        failed = true;
        vg_clear_error(d->ctx);
        vg_optimizer_clear_grads(d->sgd);
    }
    for (; !vg_optimizer_step(d->sgd); vg_clear_error(d->ctx)) failed = true;
    for (; !vg_synchronize(d->ctx); vg_clear_error(d->ctx)) failed = true;
    return failed;
}

// A graph's failure shows as an error only if the plain launches that replace it fail too.
static void every_update_counts_once_whichever_calls_fail(void **state) {
    (void)state;
    enum { STEPS = 4 };
    for (int in_a_row = 1; in_a_row <= 2; in_a_row++) {
        int absorbed = 0;
        for (int64_t nth = 1, calls = 1; nth <= calls; nth++) {
            descent d = start_descent(0);
            descend(&d, 1, true);
            start = driver->counters();
            driver->fail_calls(nth, in_a_row, VG_CU_ERROR_INVALID_VALUE);
            bool failed = false;
            for (int step = 0; step < STEPS; step++) {
                vg_optimizer_set_learning_rate(d.sgd, 1 << step);
                failed |= step_with_retry(&d, 3);
            }
            driver->fail_call(0, VG_CU_SUCCESS);
            calls = SINCE_START(calls);
            absorbed += !failed && nth <= calls;
            if (nth > calls) assert_true(SINCE_START(graph_updates) > 0 && SINCE_START(graph_launches) > 0);
            expect_values(d.weight, 0, VALUES(-1 - 3 * ((1 << STEPS) - 1)));
            close_and_expect_no_leak(d.ctx);
        }
        assert_true(absorbed > 0 || in_a_row > 1);
    }
}

static void a_fault_under_a_graph_loses_the_context(void **state) {
    (void)state;
    descent d = start_descent(2);
    descend(&d, STEPS_TO_LEARN, true);
    driver->fault(VG_CU_ERROR_ILLEGAL_ADDRESS);
    descend(&d, 1, false);
    assert_true(vg_is_lost(d.ctx) && strstr(vg_error_message(d.ctx), "CUDA_ERROR_ILLEGAL_ADDRESS"));
    vg_context_destroy(d.ctx);
    assert_int_equal(driver->counters().live_graphs + driver->counters().live_graph_executables, 0);
}

static void the_self_test_sets_aside_graphs_that_ignore_updates(void **state) {
    (void)state;
    setenv("VOXGRAD_CUDA_SELF_TEST", "1", 1);
    for (int is_wrong = 0; is_wrong <= 1; is_wrong++) {
        setenv("STAND_IN_WRONG", is_wrong ? "graphs" : "", 1);
        vg_context *ctx = open_gpu(true);
        for (int i = 0; i < 4; i++) {
            start = driver->counters();
            expect_values(vg_sum(add_up(ctx, 4, 1)), 0, VALUES(4 * 256));
        }
        assert_int_equal(SINCE_START(graph_launches), !is_wrong);
        assert_int_equal(strstr(vg_device_note(ctx), "graphs failed their self-test") != NULL, is_wrong);
        close_and_expect_no_leak(ctx);
    }
    unsetenv("STAND_IN_WRONG");
    setenv("VOXGRAD_CUDA_SELF_TEST", "0", 1);
}

int main(void) {
    driver = attach_stand_in();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_has_the_same_bits_while_rates_masks_batches_and_shapes_change),
        cmocka_unit_test(a_steady_step_is_three_graphs_that_start_without_a_wait),
        cmocka_unit_test(only_the_start_of_a_known_sequence_is_held_back),
        cmocka_unit_test(graphs_are_few_do_not_thrash_and_give_way_to_new_ones),
        cmocka_unit_test(a_loop_that_never_waits_or_steps_is_still_launched),
        cmocka_unit_test(held_work_comes_before_products_large_uploads_and_frees),
        cmocka_unit_test(an_error_between_holding_and_launching_loses_nothing),
        cmocka_unit_test(every_update_counts_once_whichever_calls_fail),
        cmocka_unit_test(a_fault_under_a_graph_loses_the_context),
        cmocka_unit_test(the_self_test_sets_aside_graphs_that_ignore_updates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
