#include "core/tensor/borrowed.h"

#include <stdlib.h>

#include "core/arithmetic.h"
#include "os/pages.h"
#include "os/threads.h"

// Not in a pool, because it can outlast the context. The lock guards the lists and `context_ended`.
typedef struct vg_borrow_list {
    vg_resource resource;
    vg_context *ctx;
    vg_mutex lock;
    vg_borrowed *out, *returned;
    bool context_ended;
    vg_pool pool;
} vg_borrow_list;

static void destroy_list(vg_borrow_list *list) {
    vg_pool_destroy(&list->pool);
    vg_mutex_destroy(&list->lock);
    free(list);
}

// Runs ahead of the device's end, since the list is the newer resource.
static void drop_device_copies(vg_resource *resource) {
    vg_borrow_list *list = (vg_borrow_list *)resource;
    vg_resource_remove(list->ctx, resource);
    vg_mutex_lock(&list->lock);
    for (vg_borrowed *borrowed = list->out; borrowed; borrowed = borrowed->next)
        vg_array_changed(list->ctx, &borrowed->array, false);
    vg_mutex_unlock(&list->lock);
    vg_collect_returned(list->ctx);
}

static vg_borrow_list *list_of(vg_context *ctx) {
    if (ctx->borrow_list) return ctx->borrow_list;
    vg_borrow_list *list = calloc(1, sizeof *list);
    if (!list) return NULL;
    vg_mutex_init(&list->lock);
    list->ctx = ctx;
    vg_resource_add(ctx, &list->resource, drop_device_copies);
    return ctx->borrow_list = list;
}

void *vg_borrow(vg_context *ctx, const char *caller, vg_array array, size_t bytes) {
    vg_collect_returned(ctx);
    vg_borrow_list *list = vg_ok(ctx) ? list_of(ctx) : NULL;
    vg_borrowed *borrowed = list ? calloc(1, bytes) : NULL;
    if (!borrowed) {
        vg_fail(ctx, VG_ERROR_MEMORY, "%s: out of memory for a record of %zu bytes", caller, bytes);
        vg_array_drop(ctx, &array);
        return NULL;
    }
    vg_mutex_lock(&list->lock);
    *borrowed = (vg_borrowed){list, .next = list->out, .array = array};
    if (borrowed->next) borrowed->next->previous = borrowed;
    list->out = borrowed;
    vg_mutex_unlock(&list->lock);
    return borrowed;
}

void vg_borrowed_return(vg_borrowed *borrowed) {
    vg_borrow_list *list = borrowed->list;
    vg_mutex_lock(&list->lock);
    if (borrowed->next) borrowed->next->previous = borrowed->previous;
    *(borrowed->previous ? &borrowed->previous->next : &list->out) = borrowed->next;
    if (list->context_ended) {
        free(borrowed);
    } else {
        borrowed->next = list->returned;
        list->returned = borrowed;
    }
    bool is_last = list->context_ended && !list->out;
    vg_mutex_unlock(&list->lock);
    if (is_last) destroy_list(list);
}

static void drop_borrowed(vg_context *ctx, vg_borrowed *first) {
    for (vg_borrowed *next; first; first = next) {
        next = first->next;
        vg_array_drop(ctx, &first->array);
        free(first);
    }
}

void vg_collect_returned(vg_context *ctx) {
    vg_borrow_list *list = ctx->borrow_list;
    if (!list) return;
    vg_mutex_lock(&list->lock);
    vg_borrowed *returned = list->returned;
    list->returned = NULL;
    vg_mutex_unlock(&list->lock);
    drop_borrowed(ctx, returned);
}

static int compare_starts(const void *first, const void *second) {
    uintptr_t a = (uintptr_t)((const vg_pool_range *)first)->start,
              b = (uintptr_t)((const vg_pool_range *)second)->start;
    return (a > b) - (a < b);
}

// Gives back the whole pages between two offsets of a segment.
static void discard(const vg_pool_range *segment, int64_t start, int64_t end) {
    int64_t page = vg_page_bytes(), first = vg_round_up(start, page), last = end / page * page;
    if (first < last) vg_discard_pages(segment->start + first, last - first);
}

// So that one small borrowed buffer does not keep a whole training run's memory resident. Without memory for
// the list, it does.
static void discard_all_but(const vg_pool *pool, const vg_borrowed *first) {
    size_t count = 0;
    for (const vg_borrowed *borrowed = first; borrowed; borrowed = borrowed->next) count++;
    vg_pool_range *kept = malloc(count * sizeof *kept);
    if (!kept) return;
    for (size_t i = 0; first; first = first->next)
        kept[i++] = (vg_pool_range){.start = first->array.buffer->data, .bytes = first->array.buffer->bytes};
    qsort(kept, count, sizeof *kept, compare_starts);
    for (int index = 0; index < pool->segment_count; index++) {
        const vg_pool_range *segment = &pool->segments[index];
        int64_t done = 0;
        for (size_t i = 0; i < count; i++) {
            uintptr_t offset = (uintptr_t)kept[i].start - (uintptr_t)segment->start;
            if (offset >= (uintptr_t)segment->bytes) continue;
            discard(segment, done, (int64_t)offset);
            done = (int64_t)offset + kept[i].bytes;
        }
        discard(segment, done, segment->bytes);
    }
    free(kept);
}

void vg_hand_pool_to_borrowers(vg_context *ctx) {
    vg_borrow_list *list = ctx->borrow_list;
    if (!list) return;
    vg_mutex_lock(&list->lock);
    list->context_ended = true;
    drop_borrowed(ctx, list->returned);
    bool has_borrowers = list->out;
    if (has_borrowers) {
        if (!ctx->data.source.reserve) discard_all_but(&ctx->data, list->out);
        list->pool = ctx->data;
        list->pool.room = NULL;
        ctx->data = (vg_pool){0};
    }
    vg_mutex_unlock(&list->lock);
    if (!has_borrowers) destroy_list(list);
}
