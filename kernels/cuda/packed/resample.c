// The rows that resample and pool packed values, and take gradients back through that.
#include "kernels/cuda/packed/blocking.h"
#include "kernels/cuda/packed/rows.h"

// Winners are planar, so a warp that moves them keeps to a few chunks and takes whole sectors of voxels.
enum { WINNERS_SPAN = 4 };

// A thread adds a whole footprint, in plain f32. Larger ones are left to the kernel that compensates its sums.
enum { LARGEST_SHRINKING = 512 };

// One position for each channel is what a linear layer reads next, and that wants it planar.
vg_fit vg_gpu_packed_resample_fit(const vg_context *ctx, const vg_call *call) {
    int64_t from = vg_array_positions(&call->in[0]), to = vg_array_positions(&call->out[0]);
    bool suits = vg_is_packed(ctx, &call->in[0], VG_MAY_BE_NORMALIZED) && to > 1 &&
                 from / to <= LARGEST_SHRINKING && vg_max(from, to) <= INT32_MAX;
    return suits ? VG_FIT_GOOD : VG_FIT_NONE;
}

void vg_gpu_packed_resample(vg_context *ctx, const vg_call *call) {
    vg_stored_taps tables = vg_gpu_take_taps(ctx, call);
    if (!tables.block) return;
    const vg_array *y = &call->out[0];
    bool pools = call->kernel == VG_KERNEL_MAX_POOL;
    const char *kernel = pools                                     ? "packed_max_pool"
                         : call->kernel == VG_KERNEL_MAX_POOL_GRAD ? "packed_max_pool_grad"
                                                                   : "packed_resample";
    vg_packed_input x = vg_begin_packed_input(ctx, call->op, &call->in[0], VG_MAY_BE_NORMALIZED);
    vg_packed_resample_arguments p = {.x = x.operand.parts[0],
                                      vg_packed_output(ctx, call->op, y, NULL).parts[0],
                                      tables.table,
                                      vg_divisor_of(y->shape.dims[3]),
                                      vg_divisor_of(y->shape.dims[4])};
    p.winners = pools ? vg_plain_output(ctx, call->op, &call->out[1]) : vg_on_device(&call->in[1]);
    if (vg_ok(ctx)) {
        p.grid = vg_stream_grid_for(y, p.y.chunks, p.winners ? WINNERS_SPAN : VG_WIDEST_SPAN, INT32_MAX);
        vg_launch_packed(ctx, VG_PACKED_RESAMPLE, kernel, vg_packed_element_bytes(ctx),
                         vg_blocks_of_grid(&p.grid), &p, sizeof p);
    }
    vg_end_packed_input(ctx, &x);
    vg_gpu_give(ctx, tables.block, tables.bytes);
}
