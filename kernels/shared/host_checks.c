#include "kernels/shared/host_checks.h"

#include <inttypes.h>

#include "core/arithmetic.h"

enum { CACHED_BYTES = 2 << 20, EFFICIENT_POSITIONS = 192 };

bool vg_fail_for_label(vg_context *ctx, const char *op, const vg_shape *logits, int64_t index, int64_t label) {
    vg_shape position = {.rank = logits->rank - 1};
    for (int axis = position.rank - 1; axis > 0; index /= logits->dims[1 + axis--])
        position.dims[axis] = index % logits->dims[1 + axis];
    position.dims[0] = index;
    return vg_fail(ctx, VG_ERROR_ARGUMENT,
                   "%s: label %" PRId64 " at %s is not a class of logits %s, 0 to %" PRId64, op, label,
                   vg_show_shape(&position).text, vg_show_shape(logits).text, logits->dims[1] - 1);
}

// The loop has no early exit, so that the compiler makes vectors of it.
static bool bytes_are_classes(const uint8_t *labels, int64_t count, int64_t classes, int64_t ignored) {
    uint8_t largest = 0, skipped = ignored >= 0 && ignored <= UINT8_MAX ? (uint8_t)ignored : 0;
    for (int64_t i = 0; i < count; i++) {
        uint8_t label = labels[i] == skipped ? 0 : labels[i];
        largest = label > largest ? label : largest;
    }
    return largest < classes;
}

bool vg_check_labels(vg_context *ctx, const vg_call *call) {
    const vg_array *labels = &call->in[1];
    int64_t classes = call->in[0].shape.dims[1], count = vg_array_numel(labels), index = 0;
    int64_t ignored = call->params.loss.ignored;
    if (labels->dtype == VG_U8 && bytes_are_classes(vg_array_data(labels), count, classes, ignored))
        return true;
    vg_array wide = vg_array_on_host(ctx, call->op, labels, VG_I64);
    const int64_t *values = vg_array_data(&wide);
    while (values && index < count && ((uint64_t)values[index] < (uint64_t)classes || values[index] == ignored))
        index++;
    if (values && index < count) vg_fail_for_label(ctx, call->op, &call->in[0].shape, index, values[index]);
    vg_array_drop(ctx, &wide);
    return vg_ok(ctx);
}

int64_t vg_unfolded_positions(vg_context *ctx, int64_t position_bytes) {
    if (position_bytes > ctx->workspace_limit)
        vg_fail(ctx, VG_ERROR_MEMORY,
                "convolution: one output position unfolds to %" PRId64
                " bytes, but the workspace limit is %" PRId64 "; raise it with vg_set_workspace_limit",
                position_bytes, ctx->workspace_limit);
    if (vg_runs_on_device(ctx)) return ctx->workspace_limit / position_bytes;
    return vg_min(ctx->workspace_limit / position_bytes,
                  vg_max(CACHED_BYTES / position_bytes, EFFICIENT_POSITIONS));
}
