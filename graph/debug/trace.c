#include "graph/debug/trace.h"

static int64_t values_bytes(const vg_node *node) {
    return vg_traced_count(node) * (int64_t)sizeof(vg_array);
}

void vg_trace_notice(vg_context *ctx, vg_node *node, const vg_array *inputs, const vg_array *outputs) {
    if (!ctx->tape.trace) return;
    vg_array *values = vg_take_record(ctx, values_bytes(node), "gradcheck");
    vg_traced_op *op = values ? VG_LIST_ADD(ctx, ctx->tape.trace, vg_traced_op) : NULL;
    if (!op) {
        vg_give_record(ctx, values, values_bytes(node));
        return;
    }
    *op = (vg_traced_op){node, values};
    node->history.references++;
    for (int i = 0; i < node->edge_count; i++) values[i] = vg_array_share(&inputs[i]);
    for (int i = 0; i < node->output_count; i++) values[node->edge_count + i] = vg_array_share(&outputs[i]);
}

void vg_trace_free(vg_context *ctx, vg_list *trace) {
    for (int64_t index = 0; index < trace->count; index++) {
        vg_traced_op *op = VG_LIST_ITEM(*trace, vg_traced_op, index);
        for (int i = 0; i < vg_traced_count(op->node); i++) vg_array_drop(ctx, &op->values[i]);
        vg_give_record(ctx, op->values, values_bytes(op->node));
        vg_history_release(ctx, &op->node->history);
    }
    vg_list_free(ctx, trace);
}
