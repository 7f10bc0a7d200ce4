#include "core/tensor/loans.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/arithmetic.h"

// Not in a pool, because it can outlast the context. The lock guards the lists and `context_ended`.
typedef struct vg_ledger {
    vg_resource resource;
    vg_context *ctx;
    pthread_mutex_t lock;
    vg_loan *out, *returned;
    bool context_ended;
    vg_pool inherited;
} vg_ledger;

static void destroy_ledger(vg_ledger *ledger) {
    vg_pool_destroy(&ledger->inherited);
    pthread_mutex_destroy(&ledger->lock);
    free(ledger);
}

// Runs ahead of the device's end, since the ledger is the newer resource.
static void drop_device_copies(vg_resource *resource) {
    vg_ledger *ledger = (vg_ledger *)resource;
    vg_resource_remove(ledger->ctx, resource);
    pthread_mutex_lock(&ledger->lock);
    for (vg_loan *loan = ledger->out; loan; loan = loan->next)
        vg_array_changed(ledger->ctx, &loan->array, false);
    pthread_mutex_unlock(&ledger->lock);
    vg_collect_loans(ledger->ctx);
}

static vg_ledger *ledger_of(vg_context *ctx) {
    if (ctx->ledger) return ctx->ledger;
    vg_ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger || pthread_mutex_init(&ledger->lock, NULL) != 0) {
        free(ledger);
        return NULL;
    }
    ledger->ctx = ctx;
    vg_resource_add(ctx, &ledger->resource, drop_device_copies);
    return ctx->ledger = ledger;
}

void *vg_lend(vg_context *ctx, const char *caller, vg_array array, size_t bytes) {
    vg_collect_loans(ctx);
    vg_ledger *ledger = vg_ok(ctx) ? ledger_of(ctx) : NULL;
    vg_loan *loan = ledger ? calloc(1, bytes) : NULL;
    if (!loan) {
        vg_fail(ctx, VG_ERROR_MEMORY, "%s: out of memory for a record of %zu bytes", caller, bytes);
        vg_array_drop(ctx, &array);
        return NULL;
    }
    pthread_mutex_lock(&ledger->lock);
    *loan = (vg_loan){ledger, .next = ledger->out, .array = array};
    if (loan->next) loan->next->previous = loan;
    ledger->out = loan;
    pthread_mutex_unlock(&ledger->lock);
    return loan;
}

void vg_loan_return(vg_loan *loan) {
    vg_ledger *ledger = loan->ledger;
    pthread_mutex_lock(&ledger->lock);
    if (loan->next) loan->next->previous = loan->previous;
    *(loan->previous ? &loan->previous->next : &ledger->out) = loan->next;
    if (ledger->context_ended) {
        free(loan);
    } else {
        loan->next = ledger->returned;
        ledger->returned = loan;
    }
    bool is_last = ledger->context_ended && !ledger->out;
    pthread_mutex_unlock(&ledger->lock);
    if (is_last) destroy_ledger(ledger);
}

static void drop_loans(vg_context *ctx, vg_loan *loans) {
    for (vg_loan *next; loans; loans = next) {
        next = loans->next;
        vg_array_drop(ctx, &loans->array);
        free(loans);
    }
}

void vg_collect_loans(vg_context *ctx) {
    vg_ledger *ledger = ctx->ledger;
    if (!ledger) return;
    pthread_mutex_lock(&ledger->lock);
    vg_loan *returned = ledger->returned;
    ledger->returned = NULL;
    pthread_mutex_unlock(&ledger->lock);
    drop_loans(ctx, returned);
}

static int compare_starts(const void *first, const void *second) {
    uintptr_t a = (uintptr_t)((const vg_pool_range *)first)->start,
              b = (uintptr_t)((const vg_pool_range *)second)->start;
    return (a > b) - (a < b);
}

// Gives back the whole pages between two offsets of a segment.
static void discard(const vg_pool_range *segment, int64_t start, int64_t end) {
    int64_t page = sysconf(_SC_PAGESIZE), first = vg_round_up(start, page), last = end / page * page;
    if (first < last) madvise(segment->start + first, (size_t)(last - first), MADV_DONTNEED);
}

// So that one small loan does not keep a whole training run's memory resident. Without memory for the list, it
// does.
static void discard_all_but(const vg_pool *pool, const vg_loan *loans) {
    size_t count = 0;
    for (const vg_loan *loan = loans; loan; loan = loan->next) count++;
    vg_pool_range *kept = malloc(count * sizeof *kept);
    if (!kept) return;
    for (size_t i = 0; loans; loans = loans->next)
        kept[i++] = (vg_pool_range){.start = loans->array.buffer->data, .bytes = loans->array.buffer->bytes};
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

void vg_bequeath_to_loans(vg_context *ctx) {
    vg_ledger *ledger = ctx->ledger;
    if (!ledger) return;
    pthread_mutex_lock(&ledger->lock);
    ledger->context_ended = true;
    drop_loans(ctx, ledger->returned);
    bool has_heirs = ledger->out;
    if (has_heirs) {
        if (!ctx->data.source.reserve) discard_all_but(&ctx->data, ledger->out);
        ledger->inherited = ctx->data;
        ledger->inherited.room = NULL;
        ctx->data = (vg_pool){0};
    }
    pthread_mutex_unlock(&ledger->lock);
    if (!has_heirs) destroy_ledger(ledger);
}
