#include "kernels/cuda/packed/weights.h"

#include <string.h>

_Static_assert(sizeof(vg_weight_arguments) <= 4096, "a kernel's arguments have at most 4 KiB");

// Another volume size can ask for another order. A weight keeps this many, and then gives up the oldest.
enum { MOST_COPIES = 4 };

typedef struct vg_packed_weight {
    vg_derived derived;
    struct vg_packed_weight *next, **link; // among all of the GPU's
    const vg_buffer *source;
    vg_weight_order order;
    void *values;
    uint64_t version; // of the source, when it was packed
    bool was_used;    // since then
} vg_packed_weight;

static int64_t threads_for(const vg_weight_order *order) {
    return (int64_t)order->steps * order->rows * order->taps[0] * order->taps[1] * order->taps[2];
}

static int64_t bytes_for(const vg_weight_order *order) {
    return threads_for(order) * 2 * VG_CHUNK_BYTES;
}

// ---- Packing ----

typedef struct batch {
    vg_weight_arguments arguments;
    vg_packed_weight *copies[VG_MOST_WEIGHT_JOBS];
    int count;
} batch;

static void add_job(batch *b, const vg_buffer *source, void *to, const vg_weight_order *order) {
    unsigned first = b->count ? b->arguments.jobs[b->count - 1].end_block : 0;
    b->arguments.jobs[b->count++] = (vg_weight_job){
        source->device_data, to, *order, first + (unsigned)vg_ceil_div(threads_for(order), VG_BLOCK)};
}

static void launch(vg_context *ctx, batch *b) {
    if (b->count == 0) return;
    const vg_weight_job *last = &b->arguments.jobs[b->count - 1];
    vg_launch_packed(ctx, VG_WEIGHTS, "pack_weights", last->order.element_bytes, last->end_block, &b->arguments,
                     sizeof b->arguments);
    for (int i = 0; i < b->count && vg_ok(ctx); i++) {
        if (!b->copies[i]) continue;
        b->copies[i]->version = b->copies[i]->source->version;
        b->copies[i]->was_used = false;
    }
    b->count = 0;
}

static void pack_changed(vg_context *ctx, int element_bytes) {
    batch b = {.count = 0};
    for (vg_packed_weight *copy = vg_gpu_of(ctx)->packed.weights; copy; copy = copy->next) {
        if (!copy->was_used || copy->version == copy->source->version || !copy->source->device_data ||
            copy->order.element_bytes != element_bytes)
            continue;
        b.copies[b.count] = copy;
        add_job(&b, copy->source, copy->values, &copy->order);
        if (b.count == VG_MOST_WEIGHT_JOBS) launch(ctx, &b);
    }
    launch(ctx, &b);
}

// ---- The copies that are kept ----

static void end_copy(vg_context *ctx, vg_derived *derived) {
    vg_packed_weight *copy = (vg_packed_weight *)derived;
    if (copy->next) copy->next->link = copy->link;
    *copy->link = copy->next;
    vg_gpu_give(ctx, copy->values, bytes_for(&copy->order));
    vg_give_record(ctx, copy, sizeof *copy);
}

static vg_packed_weight *new_copy(vg_context *ctx, const char *op, vg_buffer *source,
                                  const vg_weight_order *order) {
    vg_packed_weight **first = &vg_gpu_of(ctx)->packed.weights, *copy = vg_take_record(ctx, sizeof *copy, op);
    void *values = copy ? vg_gpu_take(ctx, bytes_for(order), op) : NULL;
    if (!values) {
        vg_give_record(ctx, copy, sizeof *copy);
        return NULL;
    }
    *copy = (vg_packed_weight){{source->derived, end_copy}, *first, first, source, *order, .values = values};
    if (copy->next) copy->next->link = &copy->next;
    source->derived = &copy->derived;
    return *first = copy;
}

static vg_packed_weight *copy_of(vg_context *ctx, const char *op, vg_buffer *source,
                                 const vg_weight_order *order) {
    int count = 0;
    for (vg_derived **link = &source->derived; *link; link = &(*link)->next) {
        vg_packed_weight *copy = (*link)->end == end_copy ? (vg_packed_weight *)*link : NULL;
        if (copy && memcmp(&copy->order, order, sizeof *order) == 0) return copy;
        if (copy && ++count == MOST_COPIES) {
            *link = copy->derived.next;
            end_copy(ctx, &copy->derived);
            break;
        }
    }
    return new_copy(ctx, op, source, order);
}

static bool is_kept(const vg_array *weight) {
    return !vg_is_quantized(weight->dtype) && !weight->buffer->wrapping;
}

void *vg_begin_packed_weight(vg_context *ctx, const char *op, const vg_array *weight,
                             const vg_weight_order *order) {
    if (!vg_ok(ctx)) return NULL;
    if (!is_kept(weight)) {
        batch b = {.count = 0};
        void *scratch = vg_gpu_take(ctx, bytes_for(order), op);
        add_job(&b, weight->buffer, scratch, order);
        launch(ctx, &b);
        return scratch;
    }
    vg_packed_weight *copy = copy_of(ctx, op, weight->buffer, order);
    if (!copy) return NULL;
    copy->was_used = true;
    if (copy->version != copy->source->version) pack_changed(ctx, order->element_bytes);
    copy->was_used = true;
    return copy->values;
}

void vg_end_packed_weight(vg_context *ctx, const vg_array *weight, const vg_weight_order *order, void *packed) {
    if (!is_kept(weight)) vg_gpu_give(ctx, packed, bytes_for(order));
}
