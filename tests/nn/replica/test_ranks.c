// The scenarios with threads for ranks, and what only such a transport can show.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/nn/replica/threads.h"
#include "tests/support/support.h"

static bool run_list(vg_context *ctx, const void *list) {
    bool passed = true;
    for (const scenario *next = list; next->name; next++) passed &= run_scenario(ctx, next);
    vg_context_destroy(ctx);
    return passed;
}

static void ranks_train_like_one_process(void **state) {
    (void)state;
    assert_true(run_on_threads((thread_team){3, .run = run_list, training_scenarios}));
}

static void ranks_agree_on_values_and_errors_with_or_without_a_thread(void **state) {
    (void)state;
    assert_true(run_on_threads((thread_team){2, .run = run_list, protocol_scenarios}));
    assert_true(run_on_threads((thread_team){4, .forbids_threads = true, .run = run_list, protocol_scenarios}));
}

static bool ends_with(vg_context *ctx, const char *part) {
    bool matches = !vg_ok(ctx) && strstr(vg_error_message(ctx), part);
    if (!matches) fprintf(stderr, "wanted \"%s\", but got \"%s\"\n", part, vg_error_message(ctx));
    vg_context_destroy(ctx);
    return matches;
}

static bool leave_early(vg_context *ctx, const void *message) {
    if (is_last(ctx)) {
        if (message) vg_fail(ctx, VG_ERROR_IO, "%s", (const char *)message);
        vg_context_destroy(ctx);
        return true;
    }
    vg_ranks_meet(ctx);
    bool was_told =
        strstr(vg_error_message(ctx), message ? "rank 2: no disk" : "but rank 2 in context_destroy");
    vg_clear_error(ctx);
    vg_ranks_meet(ctx);
    return ends_with(ctx, "no longer connected") && was_told;
}

static void a_rank_that_leaves_stops_the_others(void **state) {
    (void)state;
    assert_true(run_on_threads((thread_team){3, .run = leave_early}));
    assert_true(run_on_threads((thread_team){3, .run = leave_early, "no disk"}));
}

// The alarm ends a child that waits for the link's thread or for the other rank.
static bool fork_a_child(vg_context *ctx, const void *unused) {
    (void)unused;
    vg_ranks_meet(ctx);
    int status = 0;
    pid_t child = vg_own_rank(ctx) == 0 ? fork() : -1;
    if (child == 0) {
        alarm(60);
        vg_ranks_meet(ctx);
        _exit(!ends_with(ctx, "from which this one was forked"));
    }
    bool passed = (vg_own_rank(ctx) > 0 || waitpid(child, &status, 0) == child) && status == 0;
    passed &= vg_ranks_meet(ctx);
    vg_context_destroy(ctx);
    return passed;
}

static void a_forked_child_is_no_rank_and_leaves_its_parent_one(void **state) {
    (void)state;
    assert_true(run_on_threads((thread_team){2, .run = fork_a_child}));
    assert_true(run_on_threads((thread_team){2, .forbids_threads = true, .run = fork_a_child}));
}

static const char *train_a_little(vg_context *ctx) {
    vg_module *model = vg_linear_layer(ctx, 2, 2, NULL);
    vg_replica *replica = vg_replicate(model, &(vg_replica_options){.bucket_bytes = 1});
    for (int step = 0; step < 8; step++)
        vg_replica_backward(replica, vg_sum(vg_forward(model, vg_full(ctx, VG_F32, VG_SHAPE(1, 2), 1))), 1);
    return vg_replica_statistics(replica).route;
}

static bool train_until(vg_context *ctx, const void *message) {
    train_a_little(ctx);
    return ends_with(ctx, message);
}

static void each_call_of_the_transport_may_fail(void **state) {
    (void)state;
    for (int call = 1; call <= 40; call++)
        assert_true(run_on_threads((thread_team){2, .failing_call = call, train_until, "the cable was cut"}));
}

static void a_context_alone_is_rank_0_of_1(void **state) {
    vg_context *ctx = *state;
    assert_true(vg_own_rank(ctx) == 0 && vg_rank_count(ctx) == 1 && vg_ranks_on_machine(ctx) == 1);
    vg_tensor values = tensor_of(ctx, VG_F32, VG_SHAPE(2), VALUES(1, 2));
    expect_values(vg_ranks_gather(vg_ranks_sum(values)), 0, VALUES(1, 2));
    assert_true(vg_ranks_check_same(ctx, "the text", "a\nb"));
    assert_string_equal(train_a_little(ctx), "alone");
    vg_ranks_sum(vg_cast(values, VG_U8));
    expect_error(ctx, VG_ERROR_ARGUMENT, "but is u8");
    vg_ranks_gather(vg_sum(values));
    expect_error(ctx, VG_ERROR_SHAPE, "is a scalar");
    assert_true(ends_with(vg_context_join(&(vg_transport){.count = 1}, NULL), "all four functions"));
}

static bool train_through(vg_context *ctx, const void *wanted_route) {
    const char *route = train_a_little(ctx);
    bool passed = vg_ok(ctx) && strcmp(route, wanted_route) == 0;
    vg_context_destroy(ctx);
    return passed;
}

// NULL unless NCCL is required, and is the stand-in.
static void *stand_in_symbol(const char *name) {
    const char *nccl = getenv("VOXGRAD_NCCL");
    void *library = nccl && *nccl == '1' ? dlopen("libnccl.so.2", RTLD_NOW) : NULL;
    return library ? dlsym(library, name) : NULL;
}

static void nccl_may_be_set_not_to_block(void **state) {
    (void)state;
    if (!stand_in_symbol("stand_in_nccl_live")) skip();
    setenv("NCCL_COMM_BLOCKING", "0", 1);
    bool passed = run_on_threads((thread_team){2, .run = train_through, "nccl"});
    unsetenv("NCCL_COMM_BLOCKING");
    assert_true(passed);
}

static void nccl_is_aborted_only_after_a_failure(void **state) {
    (void)state;
    const char **failing = stand_in_symbol("stand_in_nccl_failing");
    const int *live = stand_in_symbol("stand_in_nccl_live"), *aborts = stand_in_symbol("stand_in_nccl_aborts");
    if (!failing || !live || !aborts) {
        skip();
        return;
    }
    int before = *aborts;
    assert_true(run_on_threads((thread_team){2, .run = train_through, "nccl"}));
    assert_true(*aborts == before && *live == 0);
    *failing = "ncclAllReduce";
    bool ended = run_on_threads((thread_team){2, .run = train_until, "ncclAllReduce"});
    *failing = NULL;
    assert_true(ended && *aborts == before + 2 && *live == 0);
}

static bool train_after_a_failed_self_test(vg_context *ctx, const void *unused) {
    (void)unused;
    bool is_on_gpu = strcmp(vg_device_name(ctx), "cuda") == 0;
    vg_module *model = vg_linear_layer(ctx, 2, 2, NULL);
    vg_replica *replica = vg_replicate(model, NULL);
    vg_tensor scores = vg_forward(model, vg_full(ctx, VG_F32, VG_SHAPE(1, 2), 1));
    vg_replica_backward(replica, vg_sum(is_last(ctx) ? vg_softmax(scores, 1) : scores), 1);
    is_on_gpu &= strcmp(vg_device_name(ctx), "cuda") == 0;
    return ends_with(ctx, "cuda_softmax in f32 failed its self-test") && is_on_gpu;
}

// Only the last rank meets the wrong kernel, on a device that it got by default.
static void a_rank_whose_gpu_fails_its_self_test_stops_all_of_them(void **state) {
    (void)state;
    if (!stand_in_symbol("stand_in_nccl_live")) skip();
    unsetenv("VOXGRAD_DEVICE");
    setenv("VOXGRAD_CUDA_SELF_TEST", "1", 1);
    setenv("STAND_IN_WRONG", "softmax", 1);
    bool ended = run_on_threads((thread_team){2, .run = train_after_a_failed_self_test});
    unsetenv("STAND_IN_WRONG");
    setenv("VOXGRAD_CUDA_SELF_TEST", "0", 1);
    setenv("VOXGRAD_DEVICE", "cuda", 1);
    assert_true(ended);
}

static bool train_until_lost(vg_context *ctx, const void *lost) {
    train_a_little(ctx);
    ((bool *)lost)[vg_own_rank(ctx)] = vg_is_lost(ctx);
    vg_context_destroy(ctx);
    return true;
}

static void a_fault_of_the_device_during_a_sum_loses_the_context(void **state) {
    (void)state;
    const char **failing = stand_in_symbol("stand_in_nccl_failing");
    if (!failing) {
        skip();
        return;
    }
    *failing = "the device";
    setenv("VOXGRAD_CUDA_POOL", "1", 1); // without it, freeing any buffer would show the fault
    bool lost[2] = {0}, parted_in_order = run_on_threads((thread_team){2, .run = train_until_lost, lost});
    setenv("VOXGRAD_CUDA_POOL", "0", 1);
    *failing = NULL;
    assert_true(lost[0] && lost[1] && !parted_in_order);
}

static void a_failure_of_nccl_on_one_rank_reaches_all(void **state) {
    (void)state;
    const char **failing = stand_in_symbol("stand_in_nccl_failing");
    const int *live = stand_in_symbol("stand_in_nccl_live");
    if (!failing || !live) {
        skip();
        return;
    }
    const char *const calls[] = {"ncclGetUniqueId", "ncclCommInitRank", "ncclAllReduce"};
    for (int i = 0; i < COUNT_OF(calls); i++) {
        *failing = calls[i];
        assert_true(run_on_threads((thread_team){3, .run = train_until, calls[i]}));
    }
    unsetenv("VOXGRAD_NCCL");
    *failing = "ncclCommInitRank";
    assert_true(run_on_threads((thread_team){3, .run = train_through, "host"}));
    assert_int_equal(*live, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_train_like_one_process),
        cmocka_unit_test(ranks_agree_on_values_and_errors_with_or_without_a_thread),
        cmocka_unit_test(a_rank_that_leaves_stops_the_others),
        cmocka_unit_test(a_forked_child_is_no_rank_and_leaves_its_parent_one),
        cmocka_unit_test(each_call_of_the_transport_may_fail),
        CONTEXT_TEST(a_context_alone_is_rank_0_of_1),
        cmocka_unit_test(nccl_may_be_set_not_to_block),
        cmocka_unit_test(a_rank_whose_gpu_fails_its_self_test_stops_all_of_them),
        cmocka_unit_test(nccl_is_aborted_only_after_a_failure),
        cmocka_unit_test(a_fault_of_the_device_during_a_sum_loses_the_context),
        cmocka_unit_test(a_failure_of_nccl_on_one_rank_reaches_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
