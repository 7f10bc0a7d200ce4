// A forked child has none of the library's threads, and must never wait for one.
//
// Each test forks while such a thread is held inside a scan reader, which is when a child would hang for
// certain.
#include <semaphore.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/support.h"

typedef struct gate {
    vg_context *owner; // whose reads pass
    int passes;        // further reads that do
    sem_t reached, open;
} gate;

static vg_scan read_at_gate(vg_context *ctx, int64_t index, void *user) {
    gate *self = user;
    if (ctx != self->owner && self->passes-- <= 0) {
        sem_post(&self->reached);
        sem_wait(&self->open);
        sem_post(&self->open);
    }
    return (vg_scan){.image = vg_full(ctx, VG_F32, VG_SHAPE(1, 2, 2, 2), (double)index),
                     .labels = vg_zeros(ctx, VG_U8, VG_SHAPE(2, 2, 2))};
}

static vg_dataset *cases_behind(gate *self, vg_context *ctx) {
    *self = (gate){.owner = ctx};
    assert_true(sem_init(&self->reached, 0, 0) == 0 && sem_init(&self->open, 0, 0) == 0);
    return vg_dataset_create(ctx, 2, read_at_gate, self, NULL);
}

// The child also destroys the context, with all that is left in it. An alarm ends it if it hangs.
static void expect_in_child(vg_context *ctx, bool (*check)(vg_context *ctx, void *), void *argument) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        bool passed = check(ctx, argument);
        vg_context_destroy(ctx);
        _exit(passed ? 0 : 1);
    }
    int status = -1;
    assert_true(waitpid(child, &status, 0) == child);
    assert_int_equal(status, 0);
}

static vg_context *open_cpu(void) {
    return vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1});
}

static bool leave_it_to_the_context(vg_context *ctx, void *unused) {
    (void)unused;
    return vg_ok(ctx);
}

static bool is_refused_a_batch(vg_context *ctx, void *loader) {
    bool refused = !vg_is_valid(vg_loader_batch(loader, 1).images) && vg_error(ctx) == VG_ERROR_UNSUPPORTED &&
                   strstr(vg_error_message(ctx), "forked") && vg_loader_statistics(loader).held_bytes == 0;
    vg_loader_destroy(loader);
    return refused;
}

// Step 0 passes the gate, and the loader is then held as it runs ahead.
static void a_loader_fails_in_a_child_and_goes_on_in_the_parent(void **state) {
    (void)state;
    gate held;
    vg_context *ctx = open_cpu();
    vg_dataset *cases = cases_behind(&held, ctx);
    // With room for one batch and no scan, each step reads its case.
    vg_loader *loader = vg_loader_create(cases, &(vg_loader_options){{2, 2, 2}, 1, .memory_limit = 40});
    held.passes = 1;
    assert_true(vg_is_valid(vg_loader_batch(loader, 0).images));
    sem_wait(&held.reached);
    expect_in_child(ctx, is_refused_a_batch, loader);
    expect_in_child(ctx, leave_it_to_the_context, NULL);
    sem_post(&held.open);
    assert_true(vg_is_valid(vg_loader_batch(loader, 1).images));
    vg_context_destroy(ctx);
}

typedef struct prediction_job {
    vg_predictor *predictor;
    vg_dataset *cases;
} prediction_job;

static bool predicts_the_second_case(vg_context *ctx, void *argument) {
    const prediction_job *job = argument;
    return vg_numel(vg_predictor_run_case(job->predictor, job->cases, 1, NULL).mask) == 8 && vg_ok(ctx);
}

static void a_child_reads_for_itself_the_case_that_was_being_read_ahead(void **state) {
    (void)state;
    gate held;
    vg_context *ctx = open_cpu();
    prediction_job job = {vg_predictor_create(ctx, NULL), cases_behind(&held, ctx)};
    vg_predictor_add(job.predictor, vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 1, .levels = 1}),
                     &(vg_plan){.channels = 1, .classes = 2, .patch = {2, 2, 2}});
    vg_predictor_run_case(job.predictor, job.cases, 0, &(vg_prediction_options){.read_ahead = true});
    expect_ok(ctx);
    sem_wait(&held.reached);
    expect_in_child(ctx, predicts_the_second_case, &job);
    expect_in_child(ctx, leave_it_to_the_context, NULL);
    sem_post(&held.open);
    assert_true(predicts_the_second_case(ctx, &job));
    vg_context_destroy(ctx);
}

static bool loads_a_batch(vg_context *ctx, void *cases) {
    vg_loader *own = vg_loader_create(cases, &(vg_loader_options){.patch = {2, 2, 2}});
    return vg_numel(vg_loader_batch(own, 0).labels) == 16 && vg_ok(ctx);
}

static void a_child_can_have_a_loader_of_its_own(void **state) {
    (void)state;
    gate passed;
    vg_context *ctx = open_cpu();
    vg_dataset *cases = cases_behind(&passed, ctx);
    sem_post(&passed.open);
    expect_in_child(ctx, loads_a_batch, cases);
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_can_have_a_loader_of_its_own),
        cmocka_unit_test(a_loader_fails_in_a_child_and_goes_on_in_the_parent),
        cmocka_unit_test(a_child_reads_for_itself_the_case_that_was_being_read_ahead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
