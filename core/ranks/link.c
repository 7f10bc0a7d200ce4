#include "core/ranks/link.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/backend/device.h"
#include "os/threads.h"

typedef struct greeting {
    int32_t status;
    int16_t kind, dtype;
    int64_t count;
    uint64_t fingerprint;
    char caller[24];
} greeting;

typedef struct vg_link {
    vg_transport transport;
    vg_device *device; // as of the latest exchange

    // The thread's while the queue holds anything, and the context's otherwise.
    vg_fault fault;
    bool ended, broken; // a rank has left, or the transport has failed

    int process; // that is the rank
    bool has_thread;
    vg_thread thread;
    vg_mutex mutex;     // guards the next two
    vg_exchange *queue; // its head is under way
    bool stopping;
    vg_condition changed;

    greeting greetings[];
} vg_link;

bool vg_set_fault(vg_fault *fault, vg_status status, const char *format, ...) {
    if (fault->status != VG_OK) return false;
    fault->status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->message, sizeof fault->message, format, arguments);
    va_end(arguments);
    return false;
}

uint64_t vg_fingerprint(uint64_t hash, const void *data, size_t bytes) {
    if (hash == 0) hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < bytes; i++) hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
    return hash;
}

static bool succeeded(vg_link *link, const char *caller, const char *failure) {
    if (!failure) return true;
    link->ended = link->broken = true;
    return vg_set_fault(&link->fault, VG_ERROR_RANKS, "%s: rank %d has lost the others: %s", caller,
                        link->transport.rank, failure);
}

static bool pass_on_error(vg_link *link, const char *caller, int rank, const vg_fault *own) {
    const vg_transport *transport = &link->transport;
    vg_fault theirs = *own;
    if (!succeeded(link, caller,
                   transport->broadcast(transport->state, theirs.message, sizeof theirs.message, rank)))
        return false;
    return vg_set_fault(&link->fault, (vg_status)link->greetings[rank].status, "rank %d: %.1000s", rank,
                        theirs.message);
}

static bool check_in_step(vg_link *link, int rank) {
    const greeting *first = &link->greetings[0], *other = &link->greetings[rank];
    if (memcmp(first, other, sizeof *first) == 0) return true;
    bool same_call = strncmp(first->caller, other->caller, sizeof first->caller) == 0;
    if (same_call && first->kind == other->kind && first->count != other->count)
        return vg_set_fault(&link->fault, VG_ERROR_RANKS,
                            "%.23s: rank 0 has %" PRId64 " %s, but rank %d has %" PRId64, first->caller,
                            first->count, first->dtype ? "values" : "bytes", rank, other->count);
    if (same_call && first->fingerprint != other->fingerprint)
        return vg_set_fault(
            &link->fault, VG_ERROR_RANKS,
            "%.23s: the tensors of ranks 0 and %d differ in shape, in type or in what is frozen", first->caller,
            rank);
    return vg_set_fault(&link->fault, VG_ERROR_RANKS,
                        "ranks out of step: rank 0 is in %.23s, but rank %d in %.23s", first->caller, rank,
                        other->caller);
}

static bool greet(vg_link *link, const vg_exchange *exchange, const vg_fault *own) {
    const vg_transport *transport = &link->transport;
    if (link->ended)
        return vg_set_fault(&link->fault, VG_ERROR_RANKS, "%s: the ranks are no longer connected",
                            exchange->caller);
    greeting mine = {own->status,     (int16_t)exchange->kind, (int16_t)exchange->dtype,
                     exchange->count, exchange->fingerprint,   ""};
    snprintf(mine.caller, sizeof mine.caller, "%s", exchange->caller);
    if (!succeeded(link, exchange->caller,
                   transport->gather(transport->state, &mine, link->greetings, sizeof mine)))
        return false;
    for (int rank = 0; rank < transport->count; rank++)
        link->ended |= link->greetings[rank].kind == VG_EXCHANGE_LEAVE;
    for (int rank = 0; rank < transport->count; rank++)
        if (link->greetings[rank].status != VG_OK) return pass_on_error(link, exchange->caller, rank, own);
    for (int rank = 1; rank < transport->count; rank++)
        if (!check_in_step(link, rank)) return false;
    return true;
}

// A device only queues the sum, and would wait for ever for a rank that could not. So they greet once more.
static void sum_on_device(vg_link *link, const vg_exchange *exchange) {
    const vg_device_ring *ring = link->device->ring;
    vg_fault own = {0};
    ring->await(link->device, exchange->mark, &own);
    if (!greet(link, exchange, &own)) return;
    ring->start_sum(link->device, exchange->data, exchange->count, exchange->dtype, &own);
    if (!greet(link, exchange, &own)) {
        ring->leave(link->device);
        return;
    }
    // Other ranks may have finished, so they cannot be told.
    if (!ring->finish_sum(link->device, &own)) succeeded(link, exchange->caller, own.message);
}

static void perform(vg_link *link, const vg_exchange *exchange, const vg_fault *own) {
    const vg_transport *transport = &link->transport;
    if (exchange->kind == VG_EXCHANGE_DEVICE_SUM) {
        sum_on_device(link, exchange);
        return;
    }
    if (!greet(link, exchange, own) || exchange->count == 0) return;
    void *state = transport->state;
    succeeded(link, exchange->caller,
              exchange->kind == VG_EXCHANGE_GATHER
                  ? transport->gather(state, exchange->own, exchange->data, exchange->count)
              : exchange->kind == VG_EXCHANGE_BROADCAST
                  ? transport->broadcast(state, exchange->data, exchange->count, 0)
                  : transport->sum(state, exchange->data, exchange->count, exchange->dtype));
}

// After a fault every rank drops the rest of its queue, however long that is.
static void perform_unless_failed(vg_link *link, const vg_exchange *exchange) {
    if (link->fault.status == VG_OK) perform(link, exchange, &(vg_fault){0});
}

static void *work(void *argument) {
    vg_link *link = argument;
    vg_mutex_lock(&link->mutex);
    while (!link->stopping) {
        const vg_exchange *exchange = link->queue;
        if (!exchange) {
            vg_condition_wait(&link->changed, &link->mutex);
            continue;
        }
        vg_mutex_unlock(&link->mutex);
        perform_unless_failed(link, exchange);
        vg_mutex_lock(&link->mutex);
        link->queue = exchange->next;
        vg_condition_broadcast(&link->changed);
    }
    vg_mutex_unlock(&link->mutex);
    return NULL;
}

bool vg_check_summable(vg_context *ctx, const char *caller, vg_dtype dtype) {
    return VG_TYPE(dtype) & (VG_F32_F64 | VG_TYPE(VG_I32) | VG_TYPE(VG_I64)) ||
           vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: tensor must be f32, f64, i32 or i64, but is %s", caller,
                   vg_dtype_name(dtype));
}

// A forked child has neither the link's thread nor a place among the ranks.
static bool check_not_forked(vg_context *ctx) {
    return ctx->link->process == vg_process_id() ||
           vg_fail(ctx, VG_ERROR_RANKS,
                   "rank %d is process %d, from which this one was forked; only it can reach the others",
                   ctx->rank, ctx->link->process);
}

void vg_link_start(vg_context *ctx, vg_exchange *exchange) {
    if (exchange->dtype) vg_check_summable(ctx, exchange->caller, exchange->dtype);
    vg_link *link = vg_ok(ctx) ? ctx->link : NULL;
    if (!link || !check_not_forked(ctx)) return;
    if (!link->device) link->device = ctx->device;
    if (!link->has_thread) {
        perform_unless_failed(link, exchange);
        return;
    }
    vg_mutex_lock(&link->mutex);
    vg_exchange **end = &link->queue;
    while (*end) end = &(*end)->next;
    exchange->next = NULL;
    *end = exchange;
    vg_condition_broadcast(&link->changed);
    vg_mutex_unlock(&link->mutex);
}

bool vg_link_wait(vg_context *ctx) {
    vg_link *link = ctx ? ctx->link : NULL;
    if (!link || !check_not_forked(ctx)) return vg_ok(ctx);
    vg_mutex_lock(&link->mutex);
    while (link->queue) vg_condition_wait(&link->changed, &link->mutex);
    vg_mutex_unlock(&link->mutex);
    if (link->fault.status == VG_OK) return vg_ok(ctx);
    vg_fail(ctx, link->fault.status, "%s", link->fault.message);
    ctx->all_ranks_failed = true;
    link->fault.status = VG_OK;
    return false;
}

bool vg_link_run(vg_context *ctx, vg_exchange exchange) {
    if (!ctx || !ctx->link || !check_not_forked(ctx)) return vg_ok(ctx);
    vg_link_wait(ctx);
    if (ctx->all_ranks_failed && exchange.kind != VG_EXCHANGE_LEAVE) return false;
    vg_fault own = {0};
    if (!vg_ok(ctx) && !ctx->all_ranks_failed) vg_set_fault(&own, ctx->status, "%s", ctx->message);
    perform(ctx->link, &exchange, &own);
    return vg_link_wait(ctx);
}

bool vg_true_on_all_ranks(vg_context *ctx, const char *caller, bool value) {
    int32_t dissent = !value;
    return vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_SUM, caller, &dissent, 1, .dtype = VG_I32}) &&
           dissent == 0;
}

// Without a thread, exchanges happen as they are started.
void vg_link_open(vg_context *ctx, const vg_transport *transport) {
    vg_link *link = ctx ? calloc(1, sizeof *link + (size_t)transport->count * sizeof(greeting)) : NULL;
    if (!link) {
        vg_fail(ctx, VG_ERROR_MEMORY, "context_join: out of memory for %d ranks", transport->count);
        transport->close(transport->state, false);
        return;
    }
    link->transport = *transport;
    link->process = vg_process_id();
    vg_mutex_init(&link->mutex);
    vg_condition_init(&link->changed);
    link->has_thread =
        transport->allows_threads && transport->count > 1 && vg_thread_start(&link->thread, work, link) == 0;
    ctx->link = link;
    ctx->rank = transport->rank;
    ctx->rank_count = transport->count;
}

static void leave(vg_context *ctx, vg_link *link) {
    vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_LEAVE, .caller = "context_destroy"});
    vg_mutex_lock(&link->mutex);
    link->stopping = true;
    vg_condition_broadcast(&link->changed);
    vg_mutex_unlock(&link->mutex);
    if (link->has_thread) vg_thread_join(link->thread);
    vg_condition_destroy(&link->changed);
    vg_mutex_destroy(&link->mutex);
    link->transport.close(link->transport.state, !link->broken);
}

void vg_link_close(vg_context *ctx) {
    vg_link *link = ctx->link;
    if (link && link->process == vg_process_id()) leave(ctx, link);
    free(link);
    ctx->link = NULL;
}
