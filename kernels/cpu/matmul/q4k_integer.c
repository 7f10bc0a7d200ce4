// The product of 8-bit inputs with Q4_K weights. A task streams a run of whole groups, in the order that they
// lie in memory. No sum spans tasks, so their size cannot change a result.
#include <string.h>

#include "kernels/cpu/matmul/q4k.h"

// A task is long enough for prefetching to get ahead, where that leaves each thread a few.
enum { ROUNDED_PER_TASK = 32, TASK_BYTES = 512 << 10, SMALLEST_TASK_BYTES = 32 << 10, TASKS_PER_THREAD = 4 };

typedef struct integer_job {
    const vg_q4k_integer *kernel;
    vg_q4k_matrix weight;
    int64_t batch, task_groups;
    const float *x, *bias;
    float *y;
    vg_q8_block *rounded; // [block][input]
} integer_job;

static void round_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const integer_job *job = argument;
    int64_t end = vg_min((task + 1) * ROUNDED_PER_TASK, job->batch * job->weight.blocks);
    for (int64_t index = task * ROUNDED_PER_TASK; index < end; index++) {
        int64_t input = index / job->weight.blocks, block = index % job->weight.blocks;
        int64_t length = vg_q4k_block_length(&job->weight, block);
        const float *values = job->x + input * job->weight.columns + block * VG_Q4K_BLOCK_VALUES;
        float padded[VG_Q4K_BLOCK_VALUES];
        if (length < VG_Q4K_BLOCK_VALUES)
            values = memcpy(memset(padded, 0, sizeof padded), values, (size_t)length * sizeof *values);
        job->kernel->round(&job->rounded[block * job->batch + input], values);
    }
}

// The last group may be narrower than the kernel's.
static const uint32_t *at_full_width(vg_q4k_block block, uint32_t (*spare)[VG_Q4K_GROUP]) {
    if (block.step == VG_Q4K_GROUP) return block.words;
    memset(spare, 0, VG_Q4K_WORDS * sizeof *spare);
    for (int word = 0; word < VG_Q4K_WORDS; word++)
        memcpy(spare[word], block.words + word * block.step, (size_t)block.step * sizeof(uint32_t));
    return (const uint32_t *)spare;
}

static void multiply_group(const integer_job *job, int64_t row, int64_t first_input) {
    int count = (int)vg_min(VG_Q4K_MOST_INPUTS, job->batch - first_input);
    _Alignas(64) float sums[VG_Q4K_MOST_INPUTS][VG_Q4K_GROUP];
    _Alignas(64) uint32_t spare[VG_Q4K_WORDS][VG_Q4K_GROUP];
    memset(sums, 0, (size_t)count * sizeof *sums);
    for (int64_t block = 0; block < job->weight.blocks; block++)
        job->kernel->multiply(sums, at_full_width(vg_q4k_block_at(&job->weight, row, block), spare),
                              &job->rounded[block * job->batch + first_input], count);
    for (int i = 0; i < count; i++)
        for (int64_t r = 0; r < vg_min(VG_Q4K_GROUP, job->weight.rows - row); r++)
            job->y[(first_input + i) * job->weight.rows + row + r] =
                sums[i][r] + (job->bias ? job->bias[row + r] : 0);
}

static void multiply_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const integer_job *job = argument;
    int64_t passes = vg_ceil_div(job->batch, VG_Q4K_MOST_INPUTS), rows = job->task_groups * VG_Q4K_GROUP;
    int64_t first = task / passes * rows;
    for (int64_t row = first; row < vg_min(first + rows, job->weight.rows); row += VG_Q4K_GROUP)
        multiply_group(job, row, task % passes * VG_Q4K_MOST_INPUTS);
}

void vg_cpu_q4k_integer(vg_context *ctx, const vg_call *call) {
    integer_job job = {ctx->isa->q4k(),
                       vg_q4k_matrix_of(&call->in[1]),
                       call->in[0].shape.dims[0],
                       .x = vg_array_data(&call->in[0]),
                       .bias = vg_array_data(&call->in[2]),
                       .y = vg_array_data(&call->out[0])};
    int64_t blocks = job.batch * job.weight.blocks, bytes = vg_saturating_mul(blocks, sizeof(vg_q8_block));
    if (!(job.rounded = vg_take_data(ctx, bytes, "linear"))) return;
    vg_parallel(ctx, vg_ceil_div(blocks, ROUNDED_PER_TASK), round_task, &job);

    int64_t inputs = vg_min(job.batch, VG_Q4K_MOST_INPUTS), groups = vg_ceil_div(job.weight.rows, VG_Q4K_GROUP);
    int64_t task_bytes = vg_clamp_int(call->in[1].buffer->bytes / ctx->thread_count / TASKS_PER_THREAD,
                                      SMALLEST_TASK_BYTES / inputs, TASK_BYTES / inputs);
    job.task_groups =
        vg_even_part(groups, task_bytes / (job.weight.blocks * VG_Q4K_GROUP * VG_Q4K_BLOCK_BYTES));
    vg_parallel(ctx, vg_ceil_div(groups, job.task_groups) * vg_ceil_div(job.batch, inputs), multiply_task,
                &job);
    vg_give_data(ctx, job.rounded, bytes);
}
