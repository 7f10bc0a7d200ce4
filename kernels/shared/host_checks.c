#include "kernels/shared/host_checks.h"

#include <inttypes.h>

#include "core/arithmetic.h"

enum { CACHED_BYTES = 2 << 20, EFFICIENT_POSITIONS = 192 };

bool vg_check_labels(vg_context *ctx, const vg_call *call) {
    const char *op = call->op;
    const vg_array *labels = &call->in[1];
    if (!vg_array_fetch(ctx, op, labels)) return false;
    const int64_t *values = vg_array_data(labels);
    int64_t classes = call->in[0].shape.dims[1], count = vg_array_numel(labels), index = 0;
    int64_t ignored = call->params.loss.ignored;
    while (index < count && ((uint64_t)values[index] < (uint64_t)classes || values[index] == ignored)) index++;
    if (index == count) return true;
    vg_shape position = labels->shape;
    int64_t rest = index;
    for (int axis = position.rank - 1; axis >= 0; axis--) {
        position.dims[axis] = rest % labels->shape.dims[axis];
        rest /= labels->shape.dims[axis];
    }
    return vg_fail(ctx, VG_ERROR_ARGUMENT,
                   "%s: label %" PRId64 " at %s is not a class of logits %s, 0 to %" PRId64, op, values[index],
                   vg_show_shape(&position).text, vg_show_shape(&call->in[0].shape).text, classes - 1);
}

int64_t vg_unfolded_positions(vg_context *ctx, int64_t position_bytes) {
    if (position_bytes > ctx->workspace_limit)
        vg_fail(ctx, VG_ERROR_MEMORY,
                "convolution: one output position unfolds to %" PRId64
                " bytes, but the workspace limit is %" PRId64 "; raise it with vg_set_workspace_limit",
                position_bytes, ctx->workspace_limit);
    if (ctx->device) return ctx->workspace_limit / position_bytes;
    return vg_min(ctx->workspace_limit / position_bytes,
                  vg_max(CACHED_BYTES / position_bytes, EFFICIENT_POSITIONS));
}
