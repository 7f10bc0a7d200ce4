#include "kernels/cuda/self_test/self_test.h"

#include <stdarg.h>
#include <string.h>

#include "kernels/conv_algorithms.h"
#include "kernels/cuda/driver/gpu.h"
#include "kernels/cuda/self_test/script.h"
#include "kernels/operands.h"
#include "kernels/rows.h"

typedef struct vg_verdict {
    enum { UNTESTED, PASSED, FAILED } state;
    char reason[120];
    const vg_script *script; // of a row on packed values, once it has been looked up
} vg_verdict;

bool vg_may_specialise(vg_self_test *test, vg_family family, vg_dtype dtype, bool reversed) {
    uint8_t bit = (uint8_t)(1 << (2 * (dtype == VG_F64) + reversed));
    if (!test->is_running) return !(test->set_aside[family] & bit);
    if (!test->wants_generic) test->tried[family] |= bit;
    return !test->wants_generic;
}

// ---- Reaching a verdict ----

void vg_add_to_note(vg_context *ctx, const char *format, ...) {
    size_t length = strlen(ctx->device_note);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(ctx->device_note + length, sizeof ctx->device_note - length, format, arguments);
    va_end(arguments);
}

static void note_set_aside(vg_context *ctx, const char *kind, const vg_problem *problem, const char *reason) {
    vg_add_to_note(ctx, "; %s%s in %s failed its self-test and is set aside (%s)", kind, problem->row->name,
                   vg_dtype_name(problem->dtype), reason);
}

// A fault takes the values that only the GPU held with it, so nothing can take over.
void vg_explain_fault(vg_context *ctx, const char *name, const char *type, const char *setting) {
    char cause[sizeof ctx->message];
    memcpy(cause, ctx->message, sizeof cause);
    snprintf(ctx->message, sizeof ctx->message,
             "cuda: %s in %s faulted the GPU in its self-test, so run with %s (%.800s)", name, type, setting,
             cause);
}

// Returns whether the row was found wrong, and then gives the reason.
static bool fails(vg_context *ctx, vg_problem problem, bool specialised, vg_verdict *verdict) {
    vg_trial trial = {0};
    for (int count = vg_problem_count(problem.row->kernel); problem.number < count; problem.number++)
        vg_try_problem(ctx, &problem, specialised, &trial);
    if (ctx->is_lost)
        vg_explain_fault(ctx, problem.row->name, vg_dtype_name(problem.dtype), "VOXGRAD_DEVICE=cpu");
    if (!vg_ok(ctx) || !vg_trial_failed(&trial)) return false;
    vg_describe_trial(&trial, verdict->reason, sizeof verdict->reason);
    return true;
}

// Compiling takes far longer than a test, so this borrows the layer that is about to be compiled anyway.
static void test_specialised(vg_context *ctx, vg_problem problem, const vg_conv *layer, vg_verdict *verdict) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    vg_self_test *test = &gpu->self_test;
    memset(test->tried, 0, sizeof test->tried);
    problem.layer = layer;
    if (!fails(ctx, problem, true, verdict)) return;
    if (gpu->settings.must_specialise) {
        vg_fail(ctx, VG_ERROR_DEVICE,
                "cuda: specialised %s in %s failed its self-test (%s), and VOXGRAD_CUDA_NVRTC=1 forbids the "
                "generic kernel",
                problem.row->name, vg_dtype_name(problem.dtype), verdict->reason);
        return;
    }
    for (int family = 0; family < VG_FAMILY_COUNT; family++) test->set_aside[family] |= test->tried[family];
    note_set_aside(ctx, "specialised ", &problem, verdict->reason);
}

// The last row of a kernel is the plain one. The host stands behind conversions.
static bool has_substitute(const vg_kernel_row *row) {
    for (const vg_kernel_row *later = row + 1; later->name; later++)
        if (later->kernel == row->kernel) return true;
    return row->kernel == VG_KERNEL_CONVERT;
}

// Plain launches compute the same, so a failure only becomes part of the note.
static void test_graphs(vg_gpu *gpu) {
    vg_context *ctx = gpu->ctx;
    if (!vg_ok(ctx) || !gpu->settings.makes_graphs || gpu->self_test.has_tried_graphs) return;
    const char *reason = vg_try_graphs(ctx);
    gpu->self_test.has_tried_graphs = vg_ok(ctx);
    if (!reason) return;
    gpu->settings.makes_graphs = false;
    vg_add_to_note(ctx, "; graphs failed their self-test and are set aside (%s)", reason);
}

bool vg_settle_gpu(vg_context *ctx) {
    if (vg_ok(ctx)) ctx->device->wait(ctx);
    test_graphs(vg_gpu_of(ctx));
    return vg_ok(ctx);
}

// An error leaves the row untested, so that it is tried again once the error is cleared.
static void test_row(vg_context *ctx, const vg_problem *problem, const vg_call *call, vg_verdict *verdict) {
    if (!vg_settle_gpu(ctx)) return;
    if (fails(ctx, *problem, false, verdict)) {
        verdict->state = FAILED;
        if (has_substitute(problem->row)) note_set_aside(ctx, "", problem, verdict->reason);
        return;
    }
    if (vg_ok(ctx) && problem->row->algorithm && vg_gpu_of(ctx)->settings.specialises)
        test_specialised(ctx, *problem, &call->params.conv, verdict);
    if (vg_ok(ctx)) verdict->state = PASSED;
}

static vg_verdict *verdict_on(vg_context *ctx, const vg_problem *problem) {
    vg_self_test *test = &vg_gpu_of(ctx)->self_test;
    if (!test->verdicts) {
        int64_t rows = 0;
        while (vg_cuda_backend.rows[rows].name) rows++;
        test->verdicts = vg_take_record(ctx, 2 * rows * (int64_t)sizeof(vg_verdict), "self-test");
    }
    if (!test->verdicts) return NULL;
    return &test->verdicts[2 * (problem->row - vg_cuda_backend.rows) + (problem->dtype == VG_F64)];
}

// ---- Acting on it ----

// A rank that went on alone on the cpu would round its updates otherwise, and drift from the others. Its error
// reaches them at their next exchange.
static void give_up_gpu(vg_context *ctx, const vg_problem *problem, const char *reason) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    const char *name = problem->row->name, *type = vg_dtype_name(problem->dtype);
    if (!gpu->settings.may_fall_back || ctx->rank_count > 1) {
        vg_fail(
            ctx, VG_ERROR_DEVICE,
            "cuda: %s in %s failed its self-test (%s); run with VOXGRAD_DEVICE=cpu, and send us the report of "
            "`voxgrad devices --check`",
            name, type, reason);
        return;
    }
    char former[sizeof ctx->device_note];
    memcpy(former, ctx->device_note, sizeof former);
    snprintf(ctx->device_note, sizeof ctx->device_note,
             "%.30s in %.4s failed its self-test (%.120s), so the cpu took over from %.100s", name, type,
             reason, former);
    ctx->backend = gpu->settings.cpu_backend;
    if (ctx->workspace_limit == gpu->self_test.gpu_workspace_limit)
        ctx->workspace_limit = gpu->self_test.cpu_workspace_limit;
}

static bool admits(vg_context *ctx, const vg_problem *problem, const vg_call *call) {
    vg_verdict *verdict = verdict_on(ctx, problem);
    if (verdict && verdict->state == UNTESTED) test_row(ctx, problem, call, verdict);
    if (!verdict || verdict->state != FAILED) return vg_ok(ctx);
    if (!has_substitute(problem->row))
        give_up_gpu(ctx, problem, verdict->reason);
    else if (call->forced_algorithm)
        vg_fail(ctx, VG_ERROR_DEVICE,
                "%s: %s was asked for, but in %s it failed its self-test on this GPU (%s)", call->op,
                vg_forced_conv_name(call->forced_algorithm), vg_dtype_name(problem->dtype), verdict->reason);
    return false;
}

static bool admits_packed(vg_context *ctx, const vg_kernel_row *row, const vg_call *call) {
    vg_verdict *verdict = verdict_on(ctx, &(vg_problem){row, .dtype = VG_F32});
    if (verdict && !verdict->script) verdict->script = vg_script_of(row->name);
    return verdict && vg_passes_script(ctx, verdict->script, call);
}

// Weights are decoded after their row was chosen, which is too late for the back end to change. So the row that
// decodes them is asked now.
bool vg_gpu_admits(vg_context *ctx, const vg_kernel_row *row, const vg_call *call) {
    if (!vg_ok(ctx) || vg_gpu_of(ctx)->self_test.is_running) return true;
    if (row->fusions & VG_READS_PACKED) return admits_packed(ctx, row, call);
    vg_dtype dtype = vg_types_of(call) & row->types & VG_TYPE(VG_F64) ? VG_F64 : VG_F32;
    for (int i = 0; i < VG_MAX_INPUTS; i++) {
        if (!vg_is_quantized(call->in[i].dtype) || row->types & VG_TYPE(call->in[i].dtype)) continue;
        const vg_kernel_row *decoder =
            vg_row_with(&vg_cuda_backend, VG_KERNEL_DEQUANTIZE, 0, call->in[i].dtype);
        if (!admits(ctx, &(vg_problem){decoder, .dtype = dtype}, call)) return false;
    }
    return admits(ctx, &(vg_problem){row, .dtype = dtype}, call);
}
