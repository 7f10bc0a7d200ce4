// vg-balance: how a U-Net step would spread over more cores than this machine has. It links the static library
// and takes the place of its thread pool: tasks run one by one, and each is booked to the thread that would be
// free first. So it shows the cuts and their overhead, but not the contention for memory.
#include <math.h>
#include <string.h>

#include "bench/commands.h"
#include "bench/parse.h"
#include "bench/unet.h"
#include "kernels/dispatch.h"
#include "os/clock.h"

enum { MOST_THREADS = 1024, ROUNDS = 3, MOST_LOOPS = 1 << 14 };

// One parallel loop: the seconds of all its tasks, and of its busiest thread.
typedef struct loop {
    vg_kernel kernel;
    int64_t tasks;
    double work, span;
} loop;

static struct {
    int64_t threads;
    vg_kernel kernel;
    int count;
    loop loops[MOST_LOOPS];
    double in_loops;
} record;

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names
const char *__real_vg_run(vg_context *ctx, const char *op, vg_call *call);

const char *__wrap_vg_run(vg_context *ctx, const char *op, vg_call *call) {
    record.kernel = call->kernel;
    return __real_vg_run(ctx, op, call);
}

// Every step has the same loops, so each keeps its best round.
void __wrap_vg_threads_run(vg_threads *pool, int64_t tasks, vg_task_function function, const void *job) {
    static double busy[MOST_THREADS];
    const int threads = pool ? (int)record.threads : 1;
    memset(busy, 0, (size_t)threads * sizeof *busy);
    loop timed = {record.kernel, .tasks = tasks};
    double begin = vg_seconds();
    for (int64_t task = 0; task < tasks; task++) {
        int thread = 0;
        for (int other = 1; other < threads; other++)
            if (busy[other] < busy[thread]) thread = other;
        double start = vg_seconds();
        function(job, task, thread);
        double took = vg_seconds() - start;
        timed.work += took;
        timed.span = fmax(timed.span, busy[thread] += took);
    }
    loop *best = &record.loops[record.count];
    if (!best->tasks || timed.span < best->span) *best = timed;
    record.count += record.count < MOST_LOOPS - 1;
    record.in_loops += vg_seconds() - begin;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

// Tasks are averaged by the time in their loops.
static void print_row(const char *name, vg_kernel first, vg_kernel last, double serial) {
    double work = serial, span = serial, tasks = 0;
    for (const loop *l = record.loops; l < record.loops + record.count; l++) {
        if (l->kernel < first || l->kernel > last) continue;
        work += l->work, span += l->span;
        tasks += l->work * log((double)l->tasks);
    }
    if (work > 0)
        printf("%-19s %9.0f %9.2f %9.2f %8.0f%%\n", name, exp(tasks / (work - serial)), 1e3 * work, 1e3 * span,
               100 * work / span / (double)record.threads);
}

static void print_report(double serial) {
    printf("%-19s %9s %9s %9s %9s\n", "kernel", "tasks", "work ms", "span ms", "balance");
    for (vg_kernel kernel = 0; kernel < VG_KERNEL_COUNT; kernel++)
        print_row(vg_signature_of(kernel)->name, kernel, kernel, 0);
    print_row("step", 0, VG_KERNEL_COUNT, serial);
    printf("%.2f ms of the step are outside all loops\n", 1e3 * serial);
}

int main(int argc, char **argv) {
    vg_unet_options unet;
    int64_t batch, size[3];
    if (argc != 6 || !parse_argument("THREADS", argv[1], 1, &record.threads) || record.threads > MOST_THREADS ||
        !parse_unet(argv + 2, &unet) || !parse_argument("BATCH", argv[4], 1, &batch) ||
        !parse_argument("the size", argv[5], 3, size)) {
        fputs("Usage: vg-balance THREADS WIDTH LEVELS BATCH DxHxW, with at most 1024 threads\n", stderr);
        return EXIT_USAGE;
    }
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = (int)record.threads});
    training state = {.model = vg_unet(ctx, UNET_CHANNELS, UNET_CLASSES, &unet)};
    state.optimizer = default_adamw(ctx, vg_parameters(state.model));
    state.images = vg_randn(ctx, VG_F32, VG_SHAPE(batch, UNET_CHANNELS, size[0], size[1], size[2]));
    state.labels = vg_randint(ctx, VG_I64, VG_SHAPE(batch, size[0], size[1], size[2]), 0, UNET_CLASSES);
    train_step(&state); // which also makes the optimizer's state
    memset(record.loops, 0, sizeof record.loops);
    double serial = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        record.count = 0, record.in_loops = 0;
        double start = vg_seconds();
        train_step(&state);
        serial = fmin(serial, vg_seconds() - start - record.in_loops);
    }
    bool ok = vg_ok(ctx);
    if (ok)
        print_report(serial);
    else
        fprintf(stderr, "vg-balance: %s\n", vg_error_message(ctx));
    vg_context_destroy(ctx);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
