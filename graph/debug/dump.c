// Prints the tape, as one line per node or as a Graphviz graph.
#include <inttypes.h>
#include <stdlib.h>

#include "core/text.h"
#include "graph/node.h"
#include "voxgrad/autograd.h"

// ---- Text ----

static void print_backward_algorithms(const vg_node *node, const char *separator, FILE *stream) {
    for (int i = 0; i < node->edge_count; i++) {
        if (!node->edges[i].algorithm) continue;
        fprintf(stream, "%s%s %s", separator, vg_name_of_input(node->rule, i).text, node->edges[i].algorithm);
        separator = ", ";
    }
}

static void print_outputs(const vg_node *node, FILE *stream) {
    for (int i = 0; i < node->output_count; i++)
        fprintf(stream, "%s%s %s", i ? ", " : "", vg_dtype_name(node->outputs[i].dtype),
                vg_show_shape(&node->outputs[i].shape).text);
}

static vg_input_name name_of_edge(const vg_node *node, int index) {
    if (!node->is_result) return vg_name_of_input(node->rule, index);
    vg_input_name name;
    snprintf(name.text, sizeof name.text, "%d of", node->result_index);
    return name;
}

static void print_inputs(const vg_node *node, const vg_list *nodes, FILE *stream) {
    const char *separator = "";
    for (int i = 0; i < node->edge_count; i++) {
        const vg_edge *edge = &node->edges[i];
        if (!vg_array_present(&edge->input)) continue;
        fprintf(stream, "%s%s ", separator, name_of_edge(node, i).text);
        separator = ", ";
        if (vg_edge_is_live(edge, 0))
            fprintf(stream, "%%%" PRId64, vg_find_node(nodes, edge->source));
        else
            fputs(vg_show_shape(&edge->input.shape).text, stream);
    }
}

static void print_lines(vg_context *ctx, const vg_list *nodes, FILE *stream) {
    (void)ctx;
    for (int64_t index = 0; index < nodes->count; index++) {
        const vg_node *node = vg_node_at(nodes, index);
        fprintf(stream, "%%%" PRId64 " = %s(", index,
                vg_show_name(node->rule ? node->rule->name : "leaf").text);
        print_inputs(node, nodes, stream);
        fputs(") -> ", stream);
        print_outputs(node, stream);
        if (node->algorithm) fprintf(stream, "  forward: %s", node->algorithm);
        print_backward_algorithms(node, "  backward: ", stream);
        fputs(node->recomputation ? "  (checkpointed)\n" : "\n", stream);
    }
}

// ---- Graphviz ----

// Inside a quoted label, where Graphviz reads backslash escapes and HTML entities.
static void print_escaped(const char *name, FILE *stream) {
    vg_shown_name shown = vg_show_name(name);
    for (const char *text = shown.text; *text; text++) {
        if (*text == '"' || *text == '\\') fputc('\\', stream);
        fputc(*text, stream);
        if (*text == '&') fputs("amp;", stream);
    }
}

static int by_address(const void *a, const void *b) {
    uintptr_t first = (uintptr_t)(*(vg_buffer *const *)a), second = (uintptr_t)(*(vg_buffer *const *)b);
    return (first > second) - (first < second);
}

// What nodes `first` to `end - 1` hold, counting once the values that several share.
static int64_t saved_bytes(vg_context *ctx, const vg_list *nodes, int64_t first, int64_t end) {
    vg_list list = {0};
    for (int64_t index = first; index < end; index++) {
        const vg_list *saved = &vg_node_at(nodes, index)->saved;
        for (int64_t i = 0; i < saved->count; i++) {
            vg_buffer *buffer = VG_LIST_ITEM(*saved, vg_saved, i)->array.buffer;
            vg_buffer **item = buffer ? VG_LIST_ADD(ctx, &list, vg_buffer *) : NULL;
            if (item) *item = buffer;
        }
    }
    vg_buffer **buffers = list.items;
    if (buffers) qsort(buffers, (size_t)list.count, sizeof(vg_buffer *), by_address);
    int64_t bytes = 0;
    for (int64_t i = 0; buffers && i < list.count; i++)
        if (i == 0 || buffers[i] != buffers[i - 1]) bytes += buffers[i]->bytes;
    vg_list_free(ctx, &list);
    return bytes;
}

static void draw_node(const vg_node *node, int64_t index, int64_t bytes, FILE *stream) {
    fprintf(stream, "  n%" PRId64 " [label=\"%%%" PRId64 " ", index, index);
    print_escaped(node->rule ? node->rule->name : "leaf", stream);
    fputs("\\n", stream);
    print_outputs(node, stream);
    if (node->algorithm) fprintf(stream, "\\nforward: %s", node->algorithm);
    print_backward_algorithms(node, "\\nbackward: ", stream);
    if (bytes) fprintf(stream, "\\nsaved: %" PRId64 " bytes", bytes);
    fputs(!node->rule           ? "\", shape=ellipse];\n"
          : node->recomputation ? "\\ncheckpointed\", style=dashed];\n"
                                : "\"];\n",
          stream);
}

// An input that takes no gradient has no node, and is drawn as plain text.
static void draw_inputs(const vg_list *nodes, int64_t index, FILE *stream) {
    const vg_node *node = vg_node_at(nodes, index);
    for (int i = 0; i < node->edge_count; i++) {
        const vg_edge *edge = &node->edges[i];
        if (!vg_array_present(&edge->input)) continue;
        if (vg_edge_is_live(edge, 0))
            fprintf(stream, "  n%" PRId64, vg_find_node(nodes, edge->source));
        else
            fprintf(stream, "  c%" PRId64 "_%d [label=\"%s %s\", shape=plaintext];\n  c%" PRId64 "_%d", index,
                    i, vg_dtype_name(edge->input.dtype), vg_show_shape(&edge->input.shape).text, index, i);
        fprintf(stream, " -> n%" PRId64 " [label=\"%s\"];\n", index,
                vg_name_of_input(node->rule, node->is_result ? node->result_index : i).text);
    }
}

static void print_graph(vg_context *ctx, const vg_list *nodes, FILE *stream) {
    fprintf(stream, "digraph tape {\n  label=\"saved by all ops: %" PRId64 " bytes\";\n  node [shape=box];\n",
            saved_bytes(ctx, nodes, 0, nodes->count));
    for (int64_t index = 0; index < nodes->count; index++) {
        draw_node(vg_node_at(nodes, index), index, saved_bytes(ctx, nodes, index, index + 1), stream);
        draw_inputs(nodes, index, stream);
    }
    fputs("}\n", stream);
}

// ---- Both ----

static bool print_tape(const char *caller, vg_tensor tensor, FILE *stream,
                       void (*print)(vg_context *ctx, const vg_list *nodes, FILE *stream)) {
    vg_context *ctx = tensor.context;
    const vg_slot *slot = vg_use(ctx, tensor, caller, "tensor");
    if (!slot) return false;
    if (!stream) return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: stream is NULL", caller);
    if (!slot->history)
        return vg_fail(ctx, VG_ERROR_TAPE, "%s: tensor %s has no history", caller,
                       vg_show_shape(&slot->array.shape).text);
    vg_list nodes = vg_list_nodes(ctx, caller, (vg_node *)slot->history, 0);
    if (vg_ok(ctx)) print(ctx, &nodes, stream);
    vg_list_free(ctx, &nodes);
    if (fflush(stream) != 0 || ferror(stream))
        vg_fail(ctx, VG_ERROR_IO, "%s: cannot write to the stream", caller);
    return vg_ok(ctx);
}

bool vg_tape_dump(vg_tensor tensor, FILE *stream) {
    return print_tape("tape_dump", tensor, stream, print_lines);
}

bool vg_tape_dot(vg_tensor tensor, FILE *stream) {
    return print_tape("tape_dot", tensor, stream, print_graph);
}
