// Contexts, their settings, the thread pool and the memory pool.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/context.h"
#include "tests/support/support.h"

static vg_context *create_with(const char *variable, const char *value, const vg_context_options *options) {
    const char *current = getenv(variable);
    char *previous = current ? strdup(current) : NULL;
    setenv(variable, value, 1);
    vg_context *ctx = vg_context_create(options);
    if (previous)
        setenv(variable, previous, 1);
    else
        unsetenv(variable);
    free(previous);
    return ctx;
}

static void variables_choose_and_options_override_them(void **state) {
    (void)state;
    vg_context *made[] = {create_with("VOXGRAD_DEVICE", "reference", NULL),
                          create_with("VOXGRAD_DEVICE", "reference", &(vg_context_options){.device = "cpu"}),
                          create_with("VOXGRAD_ISA", "portable", NULL),
                          create_with("VOXGRAD_THREADS", "3", NULL),
                          create_with("VOXGRAD_THREADS", "3", &(vg_context_options){.threads = 5}),
                          create_with("VOXGRAD_VERIFY", "1", NULL),
                          create_with("VOXGRAD_CONV", "im2col3d,auto,wgrad3d", NULL)};
    assert_string_equal(vg_device_name(made[0]), "reference");
    assert_string_equal(vg_device_name(made[1]), "cpu");
    assert_string_equal(vg_isa_name(made[2]), "portable");
    assert_int_equal(vg_thread_count(made[3]), 3);
    assert_int_equal(vg_thread_count(made[4]), 5);
    assert_true(made[5]->verify);
    assert_memory_equal(&made[6]->conv_algorithms,
                        &((vg_conv_algorithms){VG_CONV_IM2COL3D, VG_CONV_AUTO, VG_CONV_WGRAD3D}),
                        sizeof(vg_conv_algorithms));
    for (int i = 0; i < COUNT_OF(made); i++) {
        expect_ok(made[i]);
        vg_context_destroy(made[i]);
    }
}

static void a_bad_variable_is_named_and_the_context_then_works(void **state) {
    (void)state;
    static const struct {
        const char *variable, *value;
        vg_status status;
    } cases[] = {{"VOXGRAD_DEVICE", "tpu", VG_ERROR_UNSUPPORTED},
                 {"VOXGRAD_ISA", "sse9", VG_ERROR_UNSUPPORTED},
                 {"VOXGRAD_THREADS", "0", VG_ERROR_ARGUMENT},
                 {"VOXGRAD_THREADS", "2x", VG_ERROR_ARGUMENT},
                 {"VOXGRAD_THREADS", "99999", VG_ERROR_ARGUMENT},
                 {"VOXGRAD_VERIFY", "maybe", VG_ERROR_ARGUMENT},
                 {"VOXGRAD_PRECISION", "bf16", VG_ERROR_ARGUMENT},
                 {"VOXGRAD_PRECISION", "mixed ", VG_ERROR_ARGUMENT},
                 {"VOXGRAD_PRECISION", "tf", VG_ERROR_ARGUMENT},
                 {"VOXGRAD_CONV", "im2col3d", VG_ERROR_ARGUMENT},
                 {"VOXGRAD_CONV", "auto,auto,auto,", VG_ERROR_ARGUMENT}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        vg_context *ctx = create_with(cases[i].variable, cases[i].value, NULL);
        expect_error(ctx, cases[i].status, cases[i].variable, cases[i].value);
        expect_values(vg_sum(vg_full(ctx, VG_F32, VG_SHAPE(3), 2)), 0, VALUES(6));
        vg_context_destroy(ctx);
    }
}

static void the_precision_is_named_in_any_case_and_an_empty_variable_is_unset(void **state) {
    (void)state;
    static const struct {
        const char *value, *name;
    } cases[] = {{"", "f32"}, {"f32", "f32"}, {"TF32", "tf32"}, {"Mixed", "mixed"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        vg_context *ctx = create_with("VOXGRAD_PRECISION", cases[i].value,
                                      &(vg_context_options){.device = "cpu", .isa = "portable"});
        expect_ok(ctx);
        assert_string_equal(vg_precision_name(vg_get_precision(ctx)), cases[i].name);
        assert_int_equal(vg_device_precision(ctx), VG_PRECISION_F32);
        vg_context_destroy(ctx);
    }
}

static void a_precision_that_does_not_exist_leaves_the_setting_alone(void **state) {
    vg_context *ctx = *state;
    assert_true(vg_set_precision(ctx, VG_PRECISION_TF32));
    assert_false(vg_set_precision(ctx, (vg_precision)3));
    expect_error(ctx, VG_ERROR_ARGUMENT, "set_precision", "3");
    assert_int_equal(vg_get_precision(ctx), VG_PRECISION_TF32);
    assert_true(!vg_precision_name((vg_precision)3) && !vg_precision_name((vg_precision)-1));
    assert_false(vg_set_precision(NULL, VG_PRECISION_MIXED));
    assert_true(vg_get_precision(NULL) == VG_PRECISION_F32 && vg_device_precision(NULL) == VG_PRECISION_F32);
}

static void the_first_error_wins_and_stops_all_work(void **state) {
    vg_context *ctx = *state;
    vg_tensor ones = vg_full(ctx, VG_F32, VG_SHAPE(2), 1);
    vg_tensor failed = vg_add(ones, vg_zeros(ctx, VG_F32, VG_SHAPE(3)));
    assert_false(vg_fail(ctx, VG_ERROR_IO, "later"));
    assert_false(vg_is_valid(vg_sum(ones)));
    float values[2] = {0};
    assert_false(vg_read(ones, VG_F32, values, 2));
    expect_near(values[1], NAN, 0);
    expect_near(vg_item(failed), NAN, 0);
    expect_error(ctx, VG_ERROR_SHAPE, "add", "[2]", "[3]");
    expect_values(vg_sum(ones), 0, VALUES(2));
    vg_sum(failed);
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "sum: input", "call that failed");
}

static void a_null_context_acts_as_one_in_error(void **state) {
    (void)state;
    vg_scope scope = vg_no_grad_begin(NULL);
    vg_module *model = vg_unet(NULL, 1, 2, NULL);
    vg_tensor loss = vg_sum(vg_forward(model, vg_randn(NULL, VG_F32, VG_SHAPE(1, 1, 4, 4, 4))));
    assert_false(vg_backward(loss));
    assert_false(vg_optimizer_step(vg_adamw(NULL, vg_parameters(model), 1, 0, NULL)));
    expect_near(vg_item(loss), NAN, 0);
    vg_scope_end(scope);
    assert_int_equal(vg_error(NULL), VG_ERROR_MEMORY);
    assert_non_null(strstr(vg_error_message(NULL), "NULL"));
    vg_context_destroy(NULL);
}

static void unknown_option_fields_are_refused(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 1, 2, 2, 2));
    vg_conv3d(x, x, VG_NONE, &(vg_conv_options){.reserved[3] = 1});
    expect_error(ctx, VG_ERROR_ARGUMENT, "conv3d", "reserved", vg_version());
}

static void count_task(const void *job, int64_t task, int thread) {
    atomic_int *counts = (atomic_int *)job;
    atomic_fetch_add(&counts[task], thread >= 0 && thread < 5 ? 1 : 1000000);
}

static void every_task_runs_once(void **state) {
    (void)state;
    enum { TASKS = 40, ROUNDS = 100 };
    atomic_int counts[TASKS] = {0};
    vg_threads *threads = vg_threads_create(5);
    for (int round = 0; round < ROUNDS; round++) {
        for (int tasks = 0; tasks <= TASKS; tasks++) vg_threads_run(threads, tasks, count_task, counts);
        if (round % 10 == 0)
            nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL); // lets the workers fall asleep
    }
    vg_threads_destroy(threads);
    for (int task = 0; task < TASKS; task++) assert_int_equal(counts[task], ROUNDS * (TASKS - task));
}

static void *sum_a_convolution(void *result) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.threads = 2});
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(2, 8, 12, 12, 12)),
              w = vg_randn(ctx, VG_F32, VG_SHAPE(8, 8, 3, 3, 3));
    for (int i = 0; i < 5; i++)
        x = vg_instance_norm(vg_conv3d(x, w, VG_NONE, &(vg_conv_options){.padding = {1, 1, 1}}), VG_NONE,
                             VG_NONE, NULL);
    *(double *)result = vg_item(vg_sum(vg_leaky_relu(x, 0)));
    vg_context_destroy(ctx);
    return NULL;
}

static void two_contexts_work_from_two_threads(void **state) {
    (void)state;
    double alone, together[2];
    sum_a_convolution(&alone);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, sum_a_convolution, &together[i]), 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    assert_true(alone > 0 && together[0] == alone && together[1] == alone);
}

static void a_forked_child_can_use_and_destroy_a_context(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 3});
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL); // lets the workers fall asleep
    pid_t child = fork();
    if (child == 0) alarm(60);
    double sum = vg_item(vg_sum(vg_full(ctx, VG_F32, VG_SHAPE(1 << 18), 1)));
    vg_context_destroy(ctx);
    if (child == 0) _exit(sum == 1 << 18 ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

static void pool_blocks_never_overlap_and_all_come_back(void **state) {
    (void)state;
    enum { BLOCKS = 64 };
    vg_pool pool = {0};
    vg_rng rng = {.seed = 3};
    unsigned char *blocks[BLOCKS] = {0};
    int64_t sizes[BLOCKS] = {0};
    for (int step = 0; step < 20000 + BLOCKS; step++) {
        int64_t i = step < 20000 ? vg_rng_int(&rng, 0, BLOCKS) : step - 20000;
        for (int64_t byte = 0; blocks[i] && byte < sizes[i]; byte += 61) assert_int_equal(blocks[i][byte], i);
        vg_pool_give(&pool, blocks[i], sizes[i]);
        if (step % 1000 == 0) vg_pool_trim(&pool);
        if (step >= 20000) continue;
        sizes[i] = vg_rng_int(&rng, 0, (int64_t)1 << vg_rng_int(&rng, 0, 18));
        blocks[i] = vg_pool_take(&pool, sizes[i]);
        assert_true(blocks[i] && (uintptr_t)blocks[i] % 64 == 0);
        memset(blocks[i], (int)i, (size_t)sizes[i]);
    }
    assert_int_equal(pool.used_bytes, 0);
    vg_pool_trim(&pool);
    assert_int_equal(pool.reserved_bytes, 0);
    vg_pool_destroy(&pool);
}

static void too_much_memory_is_an_error(void **state) {
    vg_context *ctx = *state;
    vg_zeros(ctx, VG_F64, VG_SHAPE((int64_t)1 << 50));
    expect_error(ctx, VG_ERROR_MEMORY, "zeros", "9007199254740992 bytes");
    vg_zeros(ctx, VG_F64, VG_SHAPE((int64_t)1 << 40, (int64_t)1 << 40));
    expect_error(ctx, VG_ERROR_SHAPE, "too large");
}

static void trimming_returns_unused_memory(void **state) {
    vg_context *ctx = *state;
    vg_release(vg_zeros(ctx, VG_U8, VG_SHAPE(8 << 20)));
    assert_true(vg_memory_statistics(ctx).reserved_bytes >= 8 << 20 &&
                vg_memory_statistics(ctx).peak_bytes >= 8 << 20);
    vg_trim_memory(ctx);
    assert_true(vg_memory_statistics(ctx).reserved_bytes < 1 << 20);
}

static void a_switch_returns_the_setting_that_it_replaces(void **state) {
    bool (*const switches[])(vg_context *, bool) = {vg_set_verify,   vg_set_profile,   vg_set_detect_nan,
                                                    vg_set_winograd, vg_set_q4k_exact, vg_set_grad_enabled};
    for (int i = 0; i < COUNT_OF(switches); i++) {
        bool usual = switches[i](*state, true);
        assert_true(switches[i](*state, false));
        assert_false(switches[i](*state, usual));
    }
}

static void an_exact_zero_may_have_any_type(void **state) {
    (void)state;
    volatile float single = 0;
    volatile unsigned count = 0;
    volatile double reals[] = {VG_EXACTLY(single), VG_EXACTLY(count)};
    volatile int64_t whole = VG_EXACTLY(count);
    assert_true(reals[0] == VG_ZERO && reals[1] == VG_ZERO && whole == VG_ZERO);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(variables_choose_and_options_override_them),
        cmocka_unit_test(a_bad_variable_is_named_and_the_context_then_works),
        cmocka_unit_test(the_precision_is_named_in_any_case_and_an_empty_variable_is_unset),
        CONTEXT_TEST(a_precision_that_does_not_exist_leaves_the_setting_alone),
        CONTEXT_TEST(the_first_error_wins_and_stops_all_work),
        cmocka_unit_test(a_null_context_acts_as_one_in_error),
        CONTEXT_TEST(unknown_option_fields_are_refused),
        CONTEXT_TEST(a_switch_returns_the_setting_that_it_replaces),
        cmocka_unit_test(an_exact_zero_may_have_any_type),
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(two_contexts_work_from_two_threads),
        cmocka_unit_test(a_forked_child_can_use_and_destroy_a_context),
        cmocka_unit_test(pool_blocks_never_overlap_and_all_come_back),
        CONTEXT_TEST(too_much_memory_is_an_error),
        CONTEXT_TEST(trimming_returns_unused_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
