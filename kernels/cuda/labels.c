// Checking a loss's labels, or the indices of a gather or a scatter, without waiting for the GPU.
//
// Labels that the host holds are checked there, at once. Those that only the GPU holds are checked by two
// launches that leave the first bad one in a flag. The host reads that when it next waits anyway, or before a
// backward pass. Until then the kernels pass over bad labels, and running statistics see the flag and stay as
// they are.
#include <string.h>

#include "kernels/cuda/kernels.h"
#include "kernels/shared/host_checks.h"

_Static_assert(sizeof(vg_label_rule) <= sizeof((vg_label_use){0}.rule), "a rule fits in the flag");

static void end_check(vg_resource *resource) {
    vg_device_check *check = (vg_device_check *)resource;
    vg_context *ctx = check->ctx;
    vg_resource_remove(ctx, resource);
    ctx->device->check = NULL;
    vg_gpu_give(ctx, check->flag, sizeof(vg_label_flag));
    vg_give_record(ctx, check, sizeof *check);
}

static void report(vg_context *ctx) {
    vg_device_check *check = ctx->device->check;
    vg_label_flag flag;
    ctx->device->download(ctx, &flag, check->flag, sizeof flag);
    if (!vg_ok(ctx)) return;
    end_check(&check->resource);
    if (!flag.is_set) return;
    vg_label_rule rule;
    memcpy(&rule, flag.use.rule, sizeof rule);
    vg_fail_for_label(ctx, flag.use.op, &rule, (int64_t)flag.position, flag.label);
}

static bool begin_check(vg_context *ctx, const char *op) {
    vg_device_check *check = vg_take_record(ctx, sizeof *check, op);
    if (!check) return false;
    *check =
        (vg_device_check){.ctx = ctx, .flag = vg_gpu_take(ctx, sizeof(vg_label_flag), op), .report = report};
    vg_resource_add(ctx, &check->resource, end_check);
    ctx->device->check = check;
    if (check->flag)
        ctx->device->upload(ctx, check->flag, &(vg_label_flag){.position = ~0ULL}, sizeof(vg_label_flag));
    if (!vg_ok(ctx)) end_check(&check->resource);
    return vg_ok(ctx);
}

const vg_label_flag *vg_gpu_label_flag(const vg_context *ctx) {
    return ctx->device->check ? ctx->device->check->flag : NULL;
}

vg_labels vg_gpu_labels(const vg_array *labels) {
    return (vg_labels){vg_on_device(labels), vg_dtype_size(labels->dtype)};
}

bool vg_gpu_check_labels(vg_context *ctx, const vg_call *call) {
    const vg_array *labels = &call->in[1];
    if (vg_array_data(labels)) return vg_check_labels(ctx, call);
    if (!ctx->device->check && !begin_check(ctx, call->op)) return false;
    const vg_label_rule rule = vg_label_rule_of(call);
    vg_label_arguments p = {vg_gpu_labels(labels), vg_array_numel(labels),          rule.lowest, rule.count,
                            rule.ignored,          .flag = ctx->device->check->flag};
    snprintf(p.use.op, sizeof p.use.op, "%s", call->op);
    memcpy(p.use.rule, &rule, sizeof rule);
    vg_launch launch = {VG_SOFTMAX, "find_bad_label", VG_F32, .blocks = vg_blocks_for(p.count)};
    vg_gpu_launch(ctx, launch, &p, sizeof p);
    launch.kernel = "flag_bad_label", launch.blocks = 1;
    vg_gpu_launch(ctx, launch, &p, sizeof p);
    return vg_ok(ctx);
}
