#include "kernels/cuda/self_test/trial.h"

#include <math.h>
#include <string.h>

#include "kernels/cuda/driver/gpu.h"
#include "kernels/rows.h"

static const char *const caller = "self-test";

// Enough for any of the problems, whatever limit the user has set.
enum { WORKSPACE_LIMIT = 16 << 20 };

// ---- Keeping out of the user's way ----

static vg_circumstances exchange(vg_context *ctx, vg_circumstances next) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    vg_circumstances former = {ctx->backend,        ctx->fusion_rules,    ctx->pending,      gpu->device.check,
                               gpu->packed.weights, ctx->workspace_limit, ctx->precision,    ctx->verify,
                               ctx->profiling,      ctx->allows_winograd, gpu->settings.tf32};
    ctx->backend = next.backend;
    ctx->fusion_rules = next.fusion_rules;
    ctx->pending = next.pending;
    gpu->device.check = next.check;
    gpu->packed.weights = next.packed_weights;
    ctx->workspace_limit = next.workspace_limit;
    ctx->precision = next.precision;
    ctx->verify = next.verify;
    ctx->profiling = next.profiling;
    ctx->allows_winograd = next.allows_winograd;
    gpu->settings.tf32 = next.tf32;
    return former;
}

vg_circumstances vg_begin_trial(vg_context *ctx, vg_precision precision, bool specialised) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    gpu->self_test.is_running = true;
    gpu->self_test.wants_generic = !specialised;
    return exchange(ctx, (vg_circumstances){gpu->settings.cpu_backend, .workspace_limit = WORKSPACE_LIMIT,
                                            .precision = precision});
}

void vg_end_trial(vg_context *ctx, vg_circumstances users) {
    vg_gpu_of(ctx)->self_test.is_running = false;
    exchange(ctx, users);
}

void vg_take_refusal(vg_context *ctx, vg_trial *trial) {
    if (ctx->is_lost) return;
    snprintf(trial->refusal, sizeof trial->refusal, "%.*s", (int)sizeof trial->refusal - 1, ctx->message);
    vg_clear_error(ctx);
}

// ---- The expected results ----

static void map_result(vg_context *ctx, vg_array *values, vg_map map, vg_array other) {
    vg_call call = {VG_KERNEL_MAP, .in = {*values, other}, .out = {vg_array_like(values)}, .params.map = map};
    vg_run(ctx, caller, &call);
    vg_array_drop(ctx, values);
    *values = call.out[0];
}

vg_call vg_solve_in_steps(vg_context *ctx, const vg_call *posed) {
    vg_call call = *posed;
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) {
        call.out[i].buffer = NULL;
        if (posed->out[i].buffer && vg_array_allocate(ctx, caller, &call.out[i]))
            vg_array_copy(ctx, &call.out[i], &posed->out[i]);
    }
    if (call.kernel == VG_KERNEL_NORM) call.in[VG_NORM_CHANNEL_MOMENTS] = (vg_array){0};
    bool may_have_epilogue = call.kernel == VG_KERNEL_CONV_FORWARD || call.kernel == VG_KERNEL_CONV_INPUT_GRAD;
    if (may_have_epilogue) call.in[VG_CONV_RESIDUAL] = call.out[1] = (vg_array){0};
    call.activation = (vg_map){.function = VG_MAP_COPY};
    if (!vg_run(ctx, caller, &call) || !may_have_epilogue) return call;
    const vg_array *residual = &posed->in[VG_CONV_RESIDUAL];
    if (residual->buffer) map_result(ctx, &call.out[0], (vg_map){.function = VG_MAP_ADD}, *residual);
    map_result(ctx, &call.out[0], posed->activation, (vg_array){0});
    if (vg_ok(ctx) && vg_array_present(&posed->out[1])) call.out[1] = vg_channel_moments(ctx, &call.out[0]);
    return call;
}

// ---- Comparing ----

double vg_relative_error(vg_context *ctx, const vg_array *actual, const vg_array *expected) {
    vg_array left = vg_array_on_host(ctx, caller, actual, VG_F64);
    vg_array right = vg_array_on_host(ctx, caller, expected, VG_F64);
    const double *got = vg_array_data(&left), *wanted = vg_array_data(&right);
    double worst = 0, largest = 0;
    for (int64_t i = 0, count = got && wanted ? vg_array_numel(&left) : 0; i < count; i++) {
        if (!isfinite(got[i]) != !isfinite(wanted[i])) worst = INFINITY;
        if (!isfinite(got[i]) || !isfinite(wanted[i])) continue;
        worst = fmax(worst, fabs(got[i] - wanted[i]));
        largest = fmax(largest, fabs(wanted[i]));
    }
    vg_array_drop(ctx, &left);
    vg_array_drop(ctx, &right);
    return largest > 0 ? worst / largest : worst;
}

// Integers must be equal, so any difference in them counts as infinite.
static void compare(vg_context *ctx, const vg_call *actual, const vg_call *expected, vg_trial *trial) {
    for (int i = 0; i < VG_MAX_OUTPUTS && vg_ok(ctx); i++) {
        if (!expected->out[i].buffer) continue;
        double error = vg_relative_error(ctx, &actual->out[i], &expected->out[i]);
        trial->error =
            fmax(trial->error, error > 0 && !vg_is_floating(expected->out[i].dtype) ? INFINITY : error);
    }
}

// Labels that only the GPU holds are checked there (labels.c). This runs a call on u8 labels again, with a bad
// last one, and reads the flag directly: a wrong kernel may have left anything in it.
static void try_bad_label(vg_context *ctx, const vg_kernel_row *row, vg_call call, vg_trial *trial) {
    const vg_array *labels = &call.in[1];
    int64_t last = vg_array_numel(labels) - 1;
    ((uint8_t *)vg_array_data(labels))[last] = UINT8_MAX;
    vg_array_changed(ctx, labels, false);
    if (!vg_array_send(ctx, caller, labels)) return;
    vg_array_changed(ctx, labels, true);
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) call.out[i] = vg_array_like(&call.out[i]);
    vg_run_row(ctx, row, &call);
    vg_call_drop_outputs(ctx, &call);
    vg_device_check *check = ctx->device->check;
    vg_label_flag flag = {0};
    if (check && vg_ok(ctx)) ctx->device->download(ctx, &flag, check->flag, sizeof flag);
    if (check) check->resource.destroy(&check->resource);
    if (!flag.is_set || (int64_t)flag.position != last || flag.label != UINT8_MAX) trial->error = INFINITY;
}

void vg_try_problem(vg_context *ctx, const vg_problem *problem, bool specialised, vg_trial *trial) {
    if (!vg_ok(ctx)) return;
    const vg_kernel_row *row = problem->row;
    vg_circumstances users =
        vg_begin_trial(ctx, VG_PRECISION_F32, specialised); // or cuBLAS would round to TF32
    trial->limit = vg_traits_of(problem->dtype)->tolerance;

    vg_call call = vg_pose_problem(ctx, problem);
    if (vg_ok(ctx) && (!row->fit || row->fit(ctx, &call) != VG_FIT_NONE)) {
        vg_call expected = vg_solve_in_steps(ctx, &call);
        ctx->backend = &vg_cuda_backend;
        if (vg_ok(ctx) && vg_run_row(ctx, row, &call)) compare(ctx, &call, &expected, trial);
        vg_call_drop_outputs(ctx, &expected);
        bool checks_labels = row->kernel == VG_KERNEL_CROSS_ENTROPY || row->kernel == VG_KERNEL_DICE ||
                             row->kernel == VG_KERNEL_GATHER || row->kernel == VG_KERNEL_SCATTER;
        if (vg_ok(ctx) && checks_labels && call.in[1].dtype == VG_U8) try_bad_label(ctx, row, call, trial);
        trial->problems++;
    }
    if (vg_error(ctx) == VG_ERROR_DEVICE) vg_take_refusal(ctx, trial);
    vg_call_drop_inputs(ctx, &call);
    vg_call_drop_outputs(ctx, &call);
    vg_end_trial(ctx, users);
}

void vg_describe_trial(const vg_trial *trial, char *text, size_t size) {
    if (*trial->refusal)
        snprintf(text, size, "%s", trial->refusal);
    else
        snprintf(text, size, "error %.1e, limit %.0e", trial->error, trial->limit);
}
