// The forward pass of a deep, small layer with Q4_K weights, in `mixed`. Its time would go into the weights, so
// the input is unfolded in their order instead, and meets the packed bytes as the rows of a linear layer do.
#include "kernels/cpu/matmul/q4k.h"

#include "kernels/cpu/conv/volumes.h"
#include "kernels/cpu/move/transpose.h"

// Beyond so many positions Winograd's method is as fast, and with fewer outputs unfolding takes too long.
enum { MOST_POSITIONS = 128, FEWEST_OUTPUTS = 128 };

typedef struct unfold_job {
    const vg_conv *conv;
    vg_volumes x;
    int64_t row_bytes;
    char *rows, *scratch; // the last has a row for each thread
} unfold_job;

// A task is one position, whose voxels are read as [tap][channel].
static void unfold_task(const void *argument, int64_t task, int thread) {
    const unfold_job *job = argument;
    const vg_conv *c = job->conv;
    const int64_t voxel_bytes = c->group_in * (int64_t)sizeof(float), taps = vg_volume(c->kernel);
    char *voxels = job->scratch + thread * job->row_bytes;
    vg_line corner = {task, .step = c->dilation[2], .count = c->kernel[2], .channels = c->group_in};
    for (int axis = 2; axis >= 0; corner.sample /= c->out[axis--])
        corner.first[axis] = corner.sample % c->out[axis] * c->stride[axis] - c->padding[axis];
    for (int64_t i = 0; i < c->kernel[0] * c->kernel[1]; i++) {
        vg_line line = corner;
        line.first[0] += i / c->kernel[1] * c->dilation[0], line.first[1] += i % c->kernel[1] * c->dilation[1];
        vg_read_line(&job->x, &line, (vg_grid){voxels + i * line.count * voxel_bytes, .row_step = voxel_bytes},
                     c->group_in);
    }
    vg_transpose((vg_rows){job->rows + task * job->row_bytes, .step = taps * (int64_t)sizeof(float)},
                 (vg_rows){voxels, .step = voxel_bytes}, taps, c->group_in, sizeof(float));
}

void vg_cpu_q4k_conv(vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    const int64_t positions = c->batch * vg_volume(c->out), depth = c->group_in * vg_volume(c->kernel);
    vg_call product = {VG_KERNEL_Q4K_MATMUL,
                       .in = {vg_array_spec(VG_F32, VG_SHAPE(positions, depth)), call->in[1], call->in[2]},
                       .out = {call->out[0]}, .op = call->op};
    unfold_job job = {c, vg_volumes_of(vg_simd_for(ctx, call), &call->in[0]),
                      .row_bytes = depth * (int64_t)sizeof(float)};
    job.scratch = vg_take_data(ctx, ctx->thread_count * job.row_bytes, call->op);
    if (job.scratch && vg_array_allocate(ctx, call->op, &product.in[0])) {
        job.rows = vg_array_data(&product.in[0]);
        vg_parallel(ctx, positions, unfold_task, &job);
        vg_cpu_q4k_integer(ctx, &product);
    }
    vg_array_drop(ctx, &product.in[0]);
    vg_give_data(ctx, job.scratch, ctx->thread_count * job.row_bytes);
}

vg_fit vg_cpu_q4k_conv_fit(const vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    const int64_t positions = c->batch * vg_volume(c->out);
    const bool suits =
        call->in[1].dtype == VG_Q4_K && !ctx->q4k_exact && vg_cpu_is_mixed(ctx, call) && c->groups == 1 &&
        positions <= MOST_POSITIONS && c->group_out >= FEWEST_OUTPUTS &&
        c->group_in * vg_volume(c->kernel) <= ctx->workspace_limit / positions / (int64_t)sizeof(float);
    return suits ? VG_FIT_GOOD : VG_FIT_NONE;
}
