#include "core/context.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/backend/device.h"
#include "core/backend/formula.h"
#include "core/options.h"
#include "core/ranks/link.h"
#include "core/tensor/borrowed.h"
#include "core/text.h"

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)

enum { DEFAULT_WORKSPACE_LIMIT = 64 << 20 };

const char *vg_version(void) {
    return VERSION_TEXT(VG_VERSION_MAJOR, VG_VERSION_MINOR, VG_VERSION_PATCH);
}

vg_context *vg_context_allocate(void) {
    vg_context *ctx = calloc(1, sizeof *ctx);
    if (!ctx) return NULL;
    ctx->workspace_limit = DEFAULT_WORKSPACE_LIMIT;
    ctx->thread_count = ctx->rank_count = ctx->ranks_on_machine = 1;
    ctx->grad_enabled = true;
    vg_seed(ctx, 0);
    return ctx;
}

// Tensors and the tape live wholly in the pools, so they need no walk.
void vg_context_destroy(vg_context *ctx) {
    if (!ctx) return;
    vg_link_close(ctx);
    while (ctx->resources) ctx->resources->destroy(ctx->resources);
    vg_threads_destroy(ctx->threads);
    vg_hand_pool_to_borrowers(ctx);
    vg_pool_destroy(&ctx->data);
    vg_pool_destroy(&ctx->bookkeeping);
    free(ctx);
}

int vg_thread_count(const vg_context *ctx) {
    return ctx ? ctx->thread_count : 0;
}

bool vg_ok(const vg_context *ctx) {
    return ctx && ctx->status == VG_OK;
}

vg_status vg_error(const vg_context *ctx) {
    return ctx ? ctx->status : VG_ERROR_MEMORY;
}

const char *vg_error_message(const vg_context *ctx) {
    return ctx ? ctx->message : "the context is NULL: there was no memory to create it";
}

bool vg_is_lost(const vg_context *ctx) {
    return ctx && ctx->is_lost;
}

void vg_clear_error(vg_context *ctx) {
    if (!ctx || ctx->is_lost) return;
    ctx->status = VG_OK;
    ctx->message[0] = '\0';
    ctx->all_ranks_failed = false;
}

bool vg_fail(vg_context *ctx, vg_status status, const char *format, ...) {
    if (!vg_ok(ctx)) return false;
    ctx->status = status == VG_OK ? VG_ERROR_ARGUMENT : status;
    va_list arguments;
    va_start(arguments, format);
    vg_format_message(ctx->message, sizeof ctx->message, format ? format : "unnamed error", arguments);
    va_end(arguments);
    return false;
}

void vg_context_set_memory(vg_context *ctx, const vg_context_options *options) {
    const char *caller = "context_create";
    const vg_allocator *allocator = &options->allocator;
    if (!allocator->allocate != !allocator->release)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: an allocator needs both of its functions", caller);
    if (!VG_CHECK_RESERVED(ctx, caller, allocator) ||
        !vg_check_int(ctx, caller, "memory_limit", options->memory_limit, 0, INT64_MAX) ||
        !vg_check_int(ctx, caller, "device_memory_limit", options->device_memory_limit, 0, INT64_MAX))
        return;
    ctx->memory_limit = ctx->memory_room = options->memory_limit;
    ctx->data.room = ctx->bookkeeping.room = options->memory_limit ? &ctx->memory_room : NULL;
    ctx->data.source = ctx->bookkeeping.source =
        (vg_pool_source){allocator->allocate, allocator->release, allocator->user, .is_host_memory = true};
}

static void *take(vg_context *ctx, vg_pool *pool, int64_t bytes, const char *purpose) {
    void *block = vg_pool_take(pool, bytes);
    if (!block && ctx->data.reserved_bytes > ctx->data.used_bytes && (pool->room || pool->source.reserve)) {
        vg_pool_trim(&ctx->data);
        block = vg_pool_take(pool, bytes);
    }
    if (block) return block;
    char limit[48] = "";
    if (pool->room) snprintf(limit, sizeof limit, " and a limit of %" PRId64, ctx->memory_limit);
    vg_fail(ctx, VG_ERROR_MEMORY, "%s: out of memory for %" PRId64 " bytes, with %" PRId64 " in use%s", purpose,
            bytes, vg_memory_statistics(ctx).used_bytes, limit);
    return NULL;
}

void *vg_take_data(vg_context *ctx, int64_t bytes, const char *purpose) {
    return take(ctx, &ctx->data, bytes, purpose);
}

void vg_give_data(vg_context *ctx, void *block, int64_t bytes) {
    vg_pool_give(&ctx->data, block, bytes);
}

void *vg_take_record(vg_context *ctx, int64_t bytes, const char *purpose) {
    void *record = take(ctx, &ctx->bookkeeping, bytes, purpose);
    return record ? memset(record, 0, (size_t)bytes) : NULL;
}

void vg_give_record(vg_context *ctx, void *record, int64_t bytes) {
    vg_pool_give(&ctx->bookkeeping, record, bytes);
}

vg_memory_stats vg_memory_statistics(const vg_context *ctx) {
    if (!ctx) return (vg_memory_stats){0};
    const vg_pool *pools[] = {&ctx->data, &ctx->bookkeeping, ctx->device ? ctx->device->pool : NULL};
    vg_memory_stats total = {0};
    for (int i = 0; i < (ctx->device ? 3 : 2); i++) {
        total.used_bytes += pools[i]->used_bytes;
        total.peak_bytes += pools[i]->peak_bytes;
        total.reserved_bytes += pools[i]->reserved_bytes;
        total.system_requests += pools[i]->system_requests;
    }
    return total;
}

void vg_trim_memory(vg_context *ctx) {
    if (!ctx) return;
    vg_collect_returned(ctx);
    if (ctx->pending && ctx->pending->references == 1) vg_set_pending(ctx, NULL);
    vg_pool_trim(&ctx->data);
    vg_pool_trim(&ctx->bookkeeping);
    if (ctx->device) ctx->device->trim(ctx);
}

bool vg_synchronize(vg_context *ctx) {
    if (!vg_ok(ctx) || !vg_store_pending(ctx) || !ctx->device) return vg_ok(ctx);
    ctx->device->wait(ctx);
    vg_report_device_check(ctx);
    return vg_ok(ctx);
}

bool vg_set_workspace_limit(vg_context *ctx, int64_t bytes) {
    if (!vg_ok(ctx)) return false;
    if (bytes <= 0)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "set_workspace_limit: bytes must be positive, but is %" PRId64,
                       bytes);
    ctx->workspace_limit = bytes;
    return true;
}

void vg_resource_add(vg_context *ctx, vg_resource *resource, void (*destroy)(vg_resource *)) {
    *resource = (vg_resource){.next = ctx->resources, .destroy = destroy};
    if (resource->next) resource->next->previous = resource;
    ctx->resources = resource;
}

void vg_resource_remove(vg_context *ctx, vg_resource *resource) {
    if (resource->next) resource->next->previous = resource->previous;
    *(resource->previous ? &resource->previous->next : &ctx->resources) = resource->next;
    resource->previous = resource->next = NULL;
}
