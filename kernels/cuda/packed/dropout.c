// The row of dropout on packed values.
#include "kernels/cuda/packed/rows.h"

vg_fit vg_gpu_packed_dropout_fit(const vg_context *ctx, const vg_call *call) {
    return vg_is_packed(ctx, &call->in[0], VG_MAY_BE_NORMALIZED) ? VG_FIT_GOOD : VG_FIT_NONE;
}

void vg_gpu_packed_dropout(vg_context *ctx, const vg_call *call) {
    const vg_dropout_params *mask = &call->params.dropout;
    const vg_array *spare = call->may_overwrite_input && !ctx->verify ? &call->in[0] : NULL;
    vg_packed_input x = vg_begin_packed_input(ctx, call->op, &call->in[0], VG_MAY_BE_NORMALIZED);
    vg_packed_dropout_arguments p = {.x = x.operand.parts[0],
                                     vg_packed_output(ctx, call->op, &call->out[0], spare).parts[0],
                                     {mask->key[0], mask->key[1]},
                                     mask->threshold,
                                     mask->whole_channels,
                                     (float)mask->scale};
    if (vg_ok(ctx)) {
        p.grid = vg_stream_grid_for(&call->out[0], p.y.chunks, VG_WIDEST_SPAN, INT32_MAX);
        vg_launch_packed(ctx, VG_PACKED_DROPOUT, "packed_dropout", vg_packed_element_bytes(ctx),
                         vg_blocks_of_grid(&p.grid), &p, sizeof p);
    }
    vg_end_packed_input(ctx, &x);
}
