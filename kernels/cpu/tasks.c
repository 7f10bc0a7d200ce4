#include "kernels/cpu/tasks.h"

enum { MOST_SLICE_BYTES = 8 << 20, TASK_BYTES = 128 << 10, FEWEST_TASK_BYTES = 1 << 10 };

int64_t vg_count_slices(int64_t slice_bytes, int64_t most, int64_t tasks_per_slice) {
    return vg_clamp_int(vg_min(MOST_SLICE_BYTES / slice_bytes, vg_ceil_div(VG_WANTED_TASKS, tasks_per_slice)),
                        1, most);
}

bool vg_begin_slices(vg_context *ctx, vg_slices *slices, const vg_array *result, int64_t count) {
    *slices = (vg_slices){vg_array_data(result), NULL, count, result->buffer->bytes};
    if (count > 1) slices->later = vg_take_data(ctx, (count - 1) * slices->bytes, "convolution");
    return vg_ok(ctx);
}

typedef struct sum_job {
    const vg_slices *slices;
    const vg_simd *simd;
    int64_t run_bytes;
} sum_job;

static void add_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const sum_job *job = argument;
    const vg_slices *slices = job->slices;
    int64_t first = task * job->run_bytes, bytes = vg_min(job->run_bytes, slices->bytes - first);
    vg_grid total = {.data = slices->first + first};
    job->simd->add(total, total, (vg_grid){slices->later + first, .row_step = slices->bytes}, slices->count - 1,
                   bytes / job->simd->element_bytes);
}

void vg_end_slices(vg_context *ctx, const vg_slices *slices, const vg_simd *simd) {
    if (!slices->later) return;
    sum_job job = {slices, simd, vg_round_up(TASK_BYTES / slices->count, FEWEST_TASK_BYTES)};
    if (vg_ok(ctx)) vg_parallel(ctx, vg_ceil_div(slices->bytes, job.run_bytes), add_task, &job);
    vg_give_data(ctx, slices->later, (slices->count - 1) * slices->bytes);
}
