// Conversions. Between the layouts of f32 they go by vectors; all others are those of the host's copy.
#include "kernels/cpu/tasks.h"

// A block's rows of 16 channels are whole cache lines on the channels-last side.
enum { TASK_ELEMENTS = 16 << 10, BLOCK_CHANNELS = 16, FEWEST_POSITIONS = 256 };

typedef struct layout_job {
    const vg_simd *simd;
    float *planar, *last;
    bool to_planar;
    int64_t channels;
    vg_cut positions;
} layout_job;

static void layout_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const layout_job *job = argument;
    const int64_t channels = job->channels, total = job->positions.total, element = sizeof(float);
    const int64_t piece = task % job->positions.count, start = task / job->positions.count * channels * total;
    const int64_t first = piece * job->positions.size, count = vg_cut_size(&job->positions, piece);
    for (int64_t c = 0; c < channels; c += BLOCK_CHANNELS) {
        vg_grid rows = {(char *)(job->planar + start + c * total + first), total * element, element};
        vg_grid voxels = {(char *)(job->last + start + first * channels + c), channels * element, element};
        if (job->to_planar)
            job->simd->split_channels(rows, voxels, count, vg_min(BLOCK_CHANNELS, channels - c));
        else
            job->simd->join_channels(voxels, rows, count, vg_min(BLOCK_CHANNELS, channels - c), NULL);
    }
}

void vg_cpu_convert(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0], *y = &call->out[0];
    if (x->dtype != VG_F32 || y->dtype != VG_F32 || vg_array_has_layout(y, x->layout)) {
        vg_array_copy(ctx, y, x);
        return;
    }
    const bool to_planar = y->layout == VG_PLANAR;
    const int64_t channels = y->shape.dims[1];
    layout_job job = {
        vg_simd_of(ctx, VG_F32),
        vg_array_data(to_planar ? y : x),
        vg_array_data(to_planar ? x : y),
        to_planar,
        channels,
        vg_cut_evenly(vg_array_positions(y), vg_max(FEWEST_POSITIONS, TASK_ELEMENTS / channels), 16)};
    vg_parallel(ctx, y->shape.dims[0] * job.positions.count, layout_task, &job);
}
