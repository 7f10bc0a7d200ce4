#include "kernels/cuda/packed/sums.h"

// One block reads the sums of all slices, in a few microseconds if there are no more than this.
enum { MOST_PARTIAL_SUMS = 1 << 16, WANTED_BLOCKS = 1024 };

// Threads share the splits of an element until there are this many, or each has few splits left.
enum { WANTED_THREADS = 1 << 17, FEWEST_SPLITS = 4, MOST_SHARERS = 32 };

vg_stream_grid vg_summing_grid(const vg_array *array, int element_bytes, int count) {
    int64_t samples = array->shape.dims[0], channels = array->shape.dims[1];
    int64_t slices = vg_min(WANTED_BLOCKS / samples, MOST_PARTIAL_SUMS / (samples * channels * count));
    return vg_stream_grid_for(array, vg_chunks_for(channels, element_bytes), VG_WIDEST_SPAN, vg_max(1, slices));
}

// The ticket lasts as long as the GPU is open. It lies outside the pool, where it would keep a segment in use.
static unsigned *ticket_of(vg_context *ctx) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    vg_cu_address made;
    if (!gpu->packed.ticket && vg_ok(ctx) && vg_gpu_flush(gpu) && vg_gpu_enter(gpu)) {
        if (VG_DRIVER_CALL(gpu, cuMemAlloc_v2, &made, sizeof(unsigned))) {
            if (VG_DRIVER_CALL(gpu, cuMemsetD8Async, made, 0, sizeof(unsigned), gpu->stream))
                gpu->packed.ticket = made;
            else
                gpu->driver.cuMemFree_v2(made);
        }
        vg_gpu_leave(gpu);
    }
    return (unsigned *)(uintptr_t)gpu->packed.ticket; // NOLINT(performance-no-int-to-ptr)
}

static int64_t bytes_of(const vg_stream_grid *grid, int64_t per_sample) {
    return (grid->slices + 1) * per_sample * grid->samples * (int64_t)sizeof(float);
}

vg_voxel_sums vg_take_voxel_sums(vg_context *ctx, const char *op, const vg_stream_grid *grid,
                                 int64_t per_sample) {
    unsigned *ticket = ticket_of(ctx);
    return (vg_voxel_sums){vg_ok(ctx) ? vg_gpu_take(ctx, bytes_of(grid, per_sample), op) : NULL, ticket};
}

void vg_give_voxel_sums(vg_context *ctx, const vg_voxel_sums *sums, const vg_stream_grid *grid,
                        int64_t per_sample) {
    vg_gpu_give(ctx, sums->of_slices, bytes_of(grid, per_sample));
}

void vg_sum_splits(vg_context *ctx, const float *of_splits, int splits, int64_t count, float *result) {
    vg_split_sum_arguments p = {of_splits, result, count, splits, .sharers = 1};
    int64_t quads = vg_ceil_div(count, 4);
    while (p.sharers < MOST_SHARERS && quads * p.sharers < WANTED_THREADS && p.sharers * FEWEST_SPLITS < splits)
        p.sharers *= 2;
    vg_launch_packed(ctx, VG_WEIGHTS, "sum_splits", vg_packed_element_bytes(ctx),
                     vg_ceil_div(quads, VG_BLOCK / p.sharers), &p, sizeof p);
}
