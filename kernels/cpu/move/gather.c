// Gathers and scatters. A task walks a slice of the table in gather_table.h, one innermost run at a time.
//
// Two elements of a scatter can have the same place only if they differ on the indexed axis alone. So tasks
// split another axis: no two of them write the same place, and each place gets its elements in their order.
#include <string.h>

#include "kernels/cpu/tasks.h"
#include "kernels/shared/gather_table.h"
#include "kernels/shared/host_checks.h"

#define INLINE static inline __attribute__((always_inline))

enum { TASK_ELEMENTS = 1 << 14, SHORTEST_RUN = 64 };

typedef struct index_job {
    vg_gather_table table;
    char *base, *dense;
    const void *indices;
    int64_t *winners;
    vg_dtype dtype, index_type;
    void (*run)(const struct index_job *job, const int64_t at[VG_WALKED], int64_t count);
    int level; // of the table, which the tasks split
    vg_cut cut;
} index_job;

// ---- One run ----

// Where element `i` of a run is in the base.
INLINE int64_t place_of(const index_job *job, const int64_t at[VG_WALKED], int64_t i) {
    const vg_broadcast_table *walk = &job->table.walk;
    int64_t index =
        vg_integer_at(job->indices, job->index_type, at[VG_WALK_INDICES] + i * walk->step[VG_WALK_INDICES][0]);
    if (index < 0) index += job->table.length;
    return at[VG_WALK_BASE] + i * walk->step[VG_WALK_BASE][0] + index * job->table.stride;
}

// True if one index serves the whole run, and it is adjacent elements on both sides.
INLINE bool has_whole_rows(const index_job *job) {
    const vg_broadcast_table *walk = &job->table.walk;
    return walk->step[VG_WALK_INDICES][0] == 0 && walk->step[VG_WALK_BASE][0] == 1 &&
           walk->step[VG_WALK_DENSE][0] == 1;
}

INLINE void read_elements(const index_job *job, const int64_t at[VG_WALKED], int64_t count, int64_t bytes) {
    char *to = job->dense + at[VG_WALK_DENSE] * bytes;
    if (has_whole_rows(job) && !job->winners) {
        memcpy(to, job->base + place_of(job, at, 0) * bytes, (size_t)(count * bytes));
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t place = place_of(job, at, i);
        if (job->winners && job->winners[place] != at[VG_WALK_DENSE] + i + 1)
            memset(to + i * bytes, 0, (size_t)bytes);
        else
            memcpy(to + i * bytes, job->base + place * bytes, (size_t)bytes);
    }
}

INLINE void write_elements(const index_job *job, const int64_t at[VG_WALKED], int64_t count, int64_t bytes) {
    for (int64_t i = 0; i < count; i++) {
        int64_t place = place_of(job, at, i),
                from = at[VG_WALK_DENSE] + i * job->table.walk.step[VG_WALK_DENSE][0];
        memcpy(job->base + place * bytes, job->dense + from * bytes, (size_t)bytes);
        if (job->winners) job->winners[place] = from + 1;
    }
}

// Integers are added without their sign, so that they wrap around.
INLINE void add_element(void *base, int64_t to, const void *dense, int64_t from, vg_dtype dtype) {
    if (dtype == VG_F32) ((float *)base)[to] += ((const float *)dense)[from];
    if (dtype == VG_F64) ((double *)base)[to] += ((const double *)dense)[from];
    if (dtype == VG_U8) ((uint8_t *)base)[to] += ((const uint8_t *)dense)[from];
    if (dtype == VG_I32) ((uint32_t *)base)[to] += ((const uint32_t *)dense)[from];
    if (dtype == VG_I64) ((uint64_t *)base)[to] += ((const uint64_t *)dense)[from];
}

INLINE void add_elements(const index_job *job, const int64_t at[VG_WALKED], int64_t count, vg_dtype dtype) {
    int64_t from = at[VG_WALK_DENSE], step = job->table.walk.step[VG_WALK_DENSE][0];
    if (has_whole_rows(job))
        for (int64_t i = 0, first = place_of(job, at, 0); i < count; i++)
            add_element(job->base, first + i, job->dense, from + i, dtype);
    else
        for (int64_t i = 0; i < count; i++)
            add_element(job->base, place_of(job, at, i), job->dense, from + i * step, dtype);
}

// These give the loops above a constant size or type, so that an element takes one instruction.
static void read_run(const index_job *job, const int64_t at[VG_WALKED], int64_t count) {
    if (job->dtype == VG_U8) read_elements(job, at, count, 1);
    if (job->dtype == VG_F32 || job->dtype == VG_I32) read_elements(job, at, count, 4);
    if (job->dtype == VG_F64 || job->dtype == VG_I64) read_elements(job, at, count, 8);
}

static void write_run(const index_job *job, const int64_t at[VG_WALKED], int64_t count) {
    if (job->dtype == VG_U8) write_elements(job, at, count, 1);
    if (job->dtype == VG_F32 || job->dtype == VG_I32) write_elements(job, at, count, 4);
    if (job->dtype == VG_F64 || job->dtype == VG_I64) write_elements(job, at, count, 8);
}

static void add_run(const index_job *job, const int64_t at[VG_WALKED], int64_t count) {
    if (job->dtype == VG_F32)
        add_elements(job, at, count, VG_F32);
    else
        add_elements(job, at, count, job->dtype);
}

// ---- Tasks ----

static void walk_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const index_job *job = argument;
    vg_broadcast_table walk = job->table.walk;
    int64_t at[VG_WALKED], done[VG_TABLE_RANK] = {0};
    for (int i = 0; i < VG_WALKED; i++) at[i] = task * job->cut.size * walk.step[i][job->level];
    walk.size[job->level] = vg_cut_size(&job->cut, task);
    int level;
    do {
        job->run(job, at, walk.size[0]);
        for (level = 1; level < walk.rank; level++) {
            int64_t move = ++done[level] < walk.size[level] ? 1 : 1 - walk.size[level];
            for (int i = 0; i < VG_WALKED; i++) at[i] += move * walk.step[i][level];
            if (done[level] < walk.size[level]) break;
            done[level] = 0;
        }
    } while (level < walk.rank);
}

// Splits the outermost level that gives enough tasks, or else the one that gives the most.
static void run_job(vg_context *ctx, const vg_call *call, index_job job) {
    job.table = vg_index_gather(call);
    job.dtype = call->out[0].dtype;
    job.indices = vg_array_data(&call->in[1]), job.index_type = call->in[1].dtype;
    const vg_broadcast_table *walk = &job.table.walk;
    int64_t wanted =
        ctx->thread_count == 1 ? 1 : vg_min(job.table.count / TASK_ELEMENTS, vg_tasks_for(ctx->thread_count));
    int64_t tasks = 1;
    for (int level = walk->rank - 1; level >= 0; level--) {
        int64_t parts = vg_min(wanted, walk->size[level] / (level ? 1 : SHORTEST_RUN));
        bool may_split = call->kernel == VG_KERNEL_GATHER || walk->step[VG_WALK_BASE][level] != 0;
        if (may_split && parts > tasks) tasks = parts, job.level = level;
    }
    job.cut = vg_cut_evenly(walk->size[job.level], vg_ceil_div(walk->size[job.level], tasks), 1);
    vg_parallel(ctx, job.cut.count, walk_task, &job);
}

void vg_cpu_gather(vg_context *ctx, const vg_call *call) {
    if (!vg_check_labels(ctx, call)) return;
    run_job(ctx, call,
            (index_job){.base = vg_array_data(&call->in[0]),
                        .dense = vg_array_data(&call->out[0]),
                        .winners = vg_array_data(&call->in[2]),
                        .run = read_run});
}

void vg_cpu_scatter(vg_context *ctx, const vg_call *call) {
    if (!vg_check_labels(ctx, call)) return;
    if (call->in[2].buffer)
        vg_array_copy(ctx, &call->out[0], &call->in[2]);
    else
        vg_array_fill(ctx, &call->out[0], 0);
    if (call->out[1].buffer) vg_array_fill(ctx, &call->out[1], 0);
    run_job(ctx, call,
            (index_job){.base = vg_array_data(&call->out[0]),
                        .dense = vg_array_data(&call->in[0]),
                        .winners = vg_array_data(&call->out[1]),
                        .run = call->params.indexing.adds ? add_run : write_run});
}
