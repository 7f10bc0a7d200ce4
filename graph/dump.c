// Prints the tape, one line per node:
//   %2 = conv3d(input %0, weight %1) -> f32 [1,4,8,8,8]  forward: direct3d  backward: input direct3d, weight
//   wgrad3d
#include <inttypes.h>
#include <stdlib.h>

#include "graph/node.h"
#include "voxgrad/autograd.h"

typedef struct listed_node {
    uint64_t sequence;
    const vg_node *node;
} listed_node;

typedef struct listing {
    listed_node *items;
    int64_t count;
} listing;

static int oldest_first(const void *a, const void *b) {
    uint64_t first = ((const listed_node *)a)->sequence, second = ((const listed_node *)b)->sequence;
    return (first > second) - (first < second);
}

static void print_inputs(const vg_node *node, const listing *all, FILE *stream) {
    for (int i = 0; node->rule && i < node->edge_count; i++) {
        const vg_edge *edge = &node->edges[i];
        if (!vg_array_present(&edge->input)) continue;
        fprintf(stream, "%s%s ", i ? ", " : "", node->rule->inputs[i].name);
        if (vg_edge_is_live(edge, 0)) {
            listed_node key = {.sequence = edge->source->sequence};
            const listed_node *found = bsearch(&key, all->items, (size_t)all->count, sizeof key, oldest_first);
            fprintf(stream, "%%%td", found - all->items);
        } else {
            fputs(vg_show_shape(&edge->input.shape).text, stream);
        }
    }
}

static void print_node(const listing *all, int64_t index, FILE *stream) {
    const vg_node *node = all->items[index].node;
    fprintf(stream, "%%%" PRId64 " = %s(", index, node->rule ? node->rule->name : "leaf");
    print_inputs(node, all, stream);
    fprintf(stream, ") -> %s %s", vg_dtype_name(node->output.dtype), vg_show_shape(&node->output.shape).text);
    if (node->rule) fprintf(stream, "  forward: %s", node->algorithm);
    const char *separator = "  backward: ";
    for (int i = 0; node->rule && i < node->edge_count; i++) {
        if (!node->edges[i].algorithm) continue;
        fprintf(stream, "%s%s %s", separator, node->rule->inputs[i].name, node->edges[i].algorithm);
        separator = ", ";
    }
    fputc('\n', stream);
}

bool vg_tape_dump(vg_tensor tensor, FILE *stream) {
    vg_context *ctx = tensor.context;
    const vg_slot *slot = vg_use(ctx, tensor, "tape_dump", "tensor");
    if (!slot) return false;
    if (!stream) return vg_fail(ctx, VG_ERROR_ARGUMENT, "tape_dump: stream is NULL");
    vg_node *root = (vg_node *)slot->history;
    if (!root)
        return vg_fail(ctx, VG_ERROR_TAPE, "tape_dump: tensor %s has no history",
                       vg_show_shape(&slot->array.shape).text);

    vg_walk_begin(root, 0);
    int64_t bytes = 0;
    for (const vg_node *node = root; node; node = node->next_reached) bytes += sizeof(listed_node);
    listing all = {vg_take_record(ctx, bytes, "tape_dump"), 0};
    if (all.items) {
        for (const vg_node *node = root; node; node = node->next_reached)
            all.items[all.count++] = (listed_node){node->sequence, node};
        qsort(all.items, (size_t)all.count, sizeof(listed_node), oldest_first);
        for (int64_t index = 0; index < all.count; index++) print_node(&all, index, stream);
    }
    vg_give_record(ctx, all.items, bytes);
    vg_walk_end(ctx, root);
    if (ferror(stream)) vg_fail(ctx, VG_ERROR_IO, "tape_dump: cannot write to the stream");
    return vg_ok(ctx);
}
