#include "kernels/debug/profile.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/backend/formula.h"
#include "core/text.h"
#include "kernels/dispatch.h"

typedef struct entry {
    const char *op, *algorithm;
    vg_kernel kernel;
    vg_shape input, output;
    int64_t calls;
    double seconds, flops, bytes;
} entry;

typedef struct vg_profile {
    vg_resource resource;
    vg_context *ctx;
    bool print_at_exit;
    entry *entries;
    int64_t count, capacity;
} vg_profile;

static void destroy(vg_resource *resource) {
    vg_profile *profile = (vg_profile *)resource;
    if (profile->print_at_exit) vg_profile_print(profile->ctx, stderr);
    vg_resource_remove(profile->ctx, resource);
}

bool vg_set_profile(vg_context *ctx, bool enabled) {
    if (!ctx) return false;
    vg_store_pending(ctx); // under the setting that it was called with
    bool former = ctx->profiling;
    if (enabled && !ctx->profile && (ctx->profile = vg_take_record(ctx, sizeof *ctx->profile, "profile"))) {
        ctx->profile->ctx = ctx;
        vg_resource_add(ctx, &ctx->profile->resource, destroy);
    }
    ctx->profiling = enabled && ctx->profile;
    if (ctx->profiling) ctx->profile->count = 0;
    return former;
}

void vg_profile_until_exit(vg_context *ctx) {
    vg_set_profile(ctx, true);
    if (ctx->profile) ctx->profile->print_at_exit = true;
}

// The usual count for products, padding included; one per element for everything else.
static double flops_of(const vg_call *call) {
    const vg_conv *conv = &call->params.conv;
    const vg_shape *result = &call->out[0].shape;
    switch (call->kernel) {
    case VG_KERNEL_CONV_FORWARD:
    case VG_KERNEL_CONV_INPUT_GRAD:
    case VG_KERNEL_CONV_WEIGHT_GRAD:
        return 2 * (double)(conv->batch * conv->groups * conv->group_out * vg_volume(conv->out)) *
               (double)(conv->group_in * vg_volume(conv->kernel));
    case VG_KERNEL_Q4K_MATMUL:
    case VG_KERNEL_MATMUL:
        return 2 * (double)vg_array_numel(&call->in[0]) * (double)result->dims[result->rank - 1];
    default: return (double)vg_max(vg_array_numel(&call->in[0]), vg_array_numel(&call->out[0]));
    }
}

static double bytes_of(const vg_array *arrays, int count) {
    double bytes = 0;
    for (int i = 0; i < count; i++) bytes += arrays[i].buffer ? (double)arrays[i].buffer->bytes : 0;
    return bytes;
}

static entry *find_or_add(vg_profile *profile, const entry *key) {
    for (int64_t i = 0; i < profile->count; i++) {
        entry *known = &profile->entries[i];
        if (known->op == key->op && known->kernel == key->kernel && known->algorithm == key->algorithm &&
            vg_shape_equal(known->input, key->input) && vg_shape_equal(known->output, key->output))
            return known;
    }
    if (profile->count == profile->capacity) {
        int64_t capacity = 2 * profile->capacity + 64, bytes = profile->count * (int64_t)sizeof(entry);
        entry *entries = vg_take_record(profile->ctx, capacity * (int64_t)sizeof(entry), "profile");
        if (!entries) return NULL;
        if (bytes) memcpy(entries, profile->entries, (size_t)bytes);
        vg_give_record(profile->ctx, profile->entries, bytes);
        profile->entries = entries;
        profile->capacity = capacity;
    }
    profile->entries[profile->count] = *key;
    return &profile->entries[profile->count++];
}

void vg_profile_add(vg_context *ctx, const char *op, const char *algorithm, const vg_call *call,
                    double seconds) {
    entry key = {op, algorithm, call->kernel, call->in[0].shape, .output = call->out[0].shape};
    entry *total = find_or_add(ctx->profile, &key);
    if (!total) return;
    total->calls++;
    total->seconds += seconds;
    total->flops += flops_of(call);
    total->bytes += bytes_of(call->in, VG_MAX_INPUTS) + bytes_of(call->out, VG_MAX_OUTPUTS);
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const entry *)a)->seconds, second = ((const entry *)b)->seconds;
    return (first < second) - (first > second);
}

void vg_profile_print(vg_context *ctx, FILE *stream) {
    if (!ctx || !stream) return;
    vg_store_pending(ctx);
    vg_profile *profile = ctx->profile;
    if (!profile || profile->count == 0) {
        fprintf(stream, "no kernel was timed\n");
        return;
    }
    qsort(profile->entries, (size_t)profile->count, sizeof(entry), slowest_first);
    double total = 0;
    for (int64_t i = 0; i < profile->count; i++) total += profile->entries[i].seconds;
    fprintf(stream, "%-17s %-19s %-26s %7s %10s %6s %8s %6s  %s\n", "op", "kernel", "algorithm", "calls",
            "total ms", "share", "GFLOP/s", "GB/s", "input -> output");
    for (int64_t i = 0; i < profile->count; i++) {
        const entry *row = &profile->entries[i];
        vg_print(stream, "%-17s %-19s %-26s %7" PRId64 " %10.3f %5.1f%% %8.1f %6.1f  %s -> %s\n", row->op,
                 vg_signature_of(row->kernel)->name, row->algorithm, row->calls, 1e3 * row->seconds,
                 100 * row->seconds / total, 1e-9 * row->flops / row->seconds, 1e-9 * row->bytes / row->seconds,
                 vg_show_shape(&row->input).text, vg_show_shape(&row->output).text);
    }
    vg_print(stream, "%-72s %10.3f\n", "all kernels", 1e3 * total);
}
