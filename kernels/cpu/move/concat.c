// Concatenation. In memory order, the whole is a matrix whose rows are the parts' rows end to
// end. A task copies about 64 KiB of the whole: several short rows, or a piece of a long one.
#include <string.h>

#include "core/arithmetic.h"
#include "kernels/cpu/cpu.h"

enum { TASK_BYTES = 64 << 10 };

typedef struct copy_job {
    char *whole;
    int64_t rows, row_bytes, task_rows, pieces_per_row;
    const vg_simd *simd; // NULL for integers
    int64_t element_bytes;
    int part_count;
    struct {
        char *data;
        int64_t start, row_bytes;
    } parts[VG_MAX_INPUTS];
} copy_job;

// Rows are often one cache line, which is too short for a call to memcpy each.
static void copy_rows(const copy_job *job, vg_grid target, vg_grid source, int64_t rows, int64_t bytes) {
    if (job->simd)
        job->simd->pack(target, source, rows, bytes / job->element_bytes, bytes / job->element_bytes);
    else
        for (int64_t row = 0; row < rows; row++)
            memcpy(target.data + row * target.row_step, source.data + row * source.row_step, (size_t)bytes);
}

static void copy_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const copy_job *job = argument;
    int64_t first_row = task / job->pieces_per_row * job->task_rows,
            piece = task % job->pieces_per_row * TASK_BYTES;
    for (int i = 0; i < job->part_count; i++) {
        int64_t start = job->parts[i].start, part_bytes = job->parts[i].row_bytes, begin = vg_max(piece, start);
        int64_t bytes = vg_min(piece + TASK_BYTES, start + part_bytes) - begin;
        if (bytes <= 0) continue;
        vg_grid whole = {job->whole + first_row * job->row_bytes + begin, job->row_bytes, job->element_bytes};
        vg_grid part = {job->parts[i].data + first_row * part_bytes + begin - start, part_bytes,
                        job->element_bytes};
        copy_rows(job, whole, part, vg_min(job->task_rows, job->rows - first_row), bytes);
    }
}

void vg_cpu_concat(vg_context *ctx, const vg_call *call) {
    const vg_array *whole = call->out, *parts = call->in;
    int count = 0;
    while (count < VG_MAX_INPUTS && vg_array_present(&parts[count])) count++;
    int axis = call->params.along.axis;
    vg_axis_view view = vg_view_along(whole, axis);
    int64_t step = view.inner * vg_dtype_size(whole->dtype), start = 0;
    copy_job job = {vg_array_data(whole),
                    view.outer,
                    view.length * step,
                    .part_count = count,
                    .element_bytes = vg_dtype_size(whole->dtype),
                    .simd = vg_is_floating(whole->dtype) ? vg_simd_for(ctx, call) : NULL};
    job.task_rows = vg_max(1, TASK_BYTES / job.row_bytes);
    job.pieces_per_row = vg_ceil_div(job.row_bytes, TASK_BYTES);
    for (int i = 0; i < count; i++) {
        job.parts[i].data = vg_array_data(&parts[i]);
        job.parts[i].start = start;
        start += job.parts[i].row_bytes = parts[i].shape.dims[axis] * step;
    }
    vg_parallel(ctx, vg_ceil_div(job.rows, job.task_rows) * job.pieces_per_row, copy_task, &job);
}
