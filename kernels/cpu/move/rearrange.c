// Slicing, flipping, permuting and constant padding. The output is written once and in order, about 64 KiB to a
// task: the axes inside one axis of the table, for a range of that axis.
#include <string.h>

#include "core/arithmetic.h"
#include "kernels/cpu/cpu.h"
#include "kernels/shared/indexing.h"

enum { TASK_BYTES = 64 << 10 };

typedef struct rearrange_job {
    vg_copy_table table;
    int64_t spans[VG_TABLE_RANK]; // the output's bytes per index of each axis
    int split;                    // the axis that tasks cut
    int64_t task_indices, pieces;
    const vg_simd *simd; // NULL for integers
} rearrange_job;

// Inlined for each element size, so that memcpy becomes a move.
static inline void copy_elements_of(size_t bytes, char *to, int64_t to_step, const char *from,
                                    int64_t from_step, int64_t count) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, bytes);
}

// The steps are in bytes.
static void copy_elements(const vg_copy_table *table, char *to, int64_t to_step, const char *from,
                          int64_t from_step, int64_t count) {
    if (to_step == table->element_bytes && from_step == to_step)
        memcpy(to, from, (size_t)(count * to_step));
    else if (table->element_bytes == 4)
        copy_elements_of(4, to, to_step, from, from_step, count);
    else if (table->element_bytes == 8)
        copy_elements_of(8, to, to_step, from, from_step, count);
    else
        copy_elements_of(1, to, to_step, from, from_step, count);
}

static void fill(const vg_copy_table *table, char *to, int64_t bytes) {
    if (bytes == 0) return;
    if (table->fill == 0)
        memset(to, 0, (size_t)bytes);
    else
        copy_elements(table, to, table->element_bytes, (const char *)&table->fill, 0,
                      bytes / table->element_bytes);
}

// How many of the indices that an axis reads for are below `index`.
static int64_t reads_below(const vg_copy_axis *axis, int64_t index) {
    return vg_clamp_int(axis->every == 1 ? index - axis->first : vg_ceil_div(index - axis->first, axis->every),
                        0, axis->count);
}

// Writes the indices from `begin` to below `end` of one axis, whose index 0 is at `to`.
static void write_range(const rearrange_job *job, int level, char *to, const char *from, int64_t begin,
                        int64_t end) {
    const vg_copy_table *table = &job->table;
    const vg_copy_axis *axis = &table->axes[level], *run = &table->axes[0];
    int64_t span = job->spans[level], element = table->element_bytes;
    int64_t skipped = reads_below(axis, begin), count = reads_below(axis, end) - skipped;
    int64_t first = axis->first + skipped * axis->every, to_step = axis->every * span,
            from_step = axis->step * element;
    if (count == 0 || axis->every > 1) {
        fill(table, to + begin * span, (end - begin) * span);
    } else {
        fill(table, to + begin * span, (first - begin) * span);
        fill(table, to + (first + count) * span, (end - first - count) * span);
    }
    if (count == 0) return;
    to += first * span;
    from += skipped * from_step;
    if (level == 0)
        copy_elements(table, to, to_step, from, from_step, count);
    else if (level == 1 && job->simd && run->count == run->size) // runs are often too short for a call each
        job->simd->pack((vg_grid){to, to_step, element},
                        (vg_grid){(char *)from, from_step, run->step * element}, count, run->size, run->size);
    else
        for (int64_t j = 0; j < count; j++)
            write_range(job, level - 1, to + j * to_step, from + j * from_step, 0, table->axes[level - 1].size);
}

static void rearrange_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const rearrange_job *job = argument;
    const vg_copy_table *table = &job->table;
    int64_t begin = task % job->pieces * job->task_indices, size = table->axes[job->split].size,
            span = job->spans[job->split];
    int64_t end = vg_min(begin + job->task_indices, size), rest = task / job->pieces, offset = 0;
    char *to = table->to + rest * size * span;
    bool reads = true;
    for (int level = job->split + 1; level < table->rank; rest /= table->axes[level++].size) {
        const vg_copy_axis *axis = &table->axes[level];
        int64_t j = reads_below(axis, rest % axis->size);
        reads &= reads_below(axis, rest % axis->size + 1) > j;
        offset += j * axis->step;
    }
    if (reads)
        write_range(job, job->split, to, table->from + offset * table->element_bytes, begin, end);
    else
        fill(table, to + begin * span, (end - begin) * span);
}

void vg_cpu_rearrange(vg_context *ctx, const vg_call *call) {
    rearrange_job job = {vg_index_copy(ctx, call),
                         .simd = vg_is_floating(call->in[0].dtype) ? vg_simd_for(ctx, call) : NULL};
    job.spans[0] = job.table.element_bytes;
    int64_t bytes = job.spans[0] * job.table.axes[0].size;
    for (int level = 1; level < job.table.rank; bytes *= job.table.axes[level++].size) {
        job.spans[level] = bytes;
        if (bytes <= TASK_BYTES) job.split = level;
    }
    int64_t size = job.table.axes[job.split].size, span = job.spans[job.split];
    job.task_indices = vg_even_part(size, TASK_BYTES / span);
    job.pieces = vg_ceil_div(size, job.task_indices);
    vg_parallel(ctx, bytes / span / size * job.pieces, rearrange_task, &job);
}
