// vg_check_gpu: every row on all of its problems, small and large, and then whether that left any kernel out.
#include <string.h>

#include "core/text.h"
#include "kernels/cuda/packed/storage.h"
#include "kernels/cuda/self_test/script.h"
#include "voxgrad/cuda.h"

typedef struct report {
    vg_context *ctx;
    FILE *stream;
    int passed, failed, kernels, map_functions;
} report;

static void add_line(report *r, bool passed, const char *name, const char *type, const char *detail) {
    vg_print(r->stream, "%s %-34s %-5s %s\n", passed ? "pass" : "FAIL", name, type, detail);
    fflush(r->stream); // the next kernel may hang
    r->passed += passed;
    r->failed += !passed;
}

// One line for the problems from `problem.number` up to `end`. An error that is no verdict ends the report.
static bool check_problems(report *r, const char *name, vg_problem problem, int end, bool specialised) {
    if (!vg_ok(r->ctx)) return false;
    vg_trial trial = {0};
    for (; problem.number < end; problem.number++)
        for (int size = 0; size < 2; size++) {
            problem.is_large = size;
            vg_try_problem(r->ctx, &problem, specialised, &trial);
        }
    if (vg_ok(r->ctx) && specialised && !vg_gpu_of(r->ctx)->settings.specialises) return false; // NVRTC gave up
    char detail[sizeof trial.refusal] = "no problem covers it";
    if (trial.problems) vg_describe_trial(&trial, detail, sizeof detail);
    add_line(r, vg_ok(r->ctx) && trial.problems && !vg_trial_failed(&trial), name, vg_dtype_name(problem.dtype),
             vg_ok(r->ctx) ? detail : vg_error_message(r->ctx));
    return vg_ok(r->ctx) && trial.problems;
}

static void check_row(report *r, const vg_kernel_row *row, vg_dtype dtype) {
    vg_problem problem = {row, .dtype = dtype};
    int count = vg_problem_count(row->kernel), length;
    char name[80];
    if (row->kernel != VG_KERNEL_MAP) check_problems(r, row->name, problem, count, false);
    for (; row->kernel == VG_KERNEL_MAP && problem.number < count; problem.number++) {
        const char *function = vg_map_function_name(problem.number, &length);
        snprintf(name, sizeof name, "%s %.*s", row->name, length, function);
        r->map_functions += check_problems(r, name, problem, problem.number + 1, false);
    }
    if (!row->algorithm || !vg_gpu_of(r->ctx)->settings.specialises) return;
    snprintf(name, sizeof name, "%s, specialised", row->name);
    check_problems(r, name, problem, count, true);
}

static void check_launched(report *r, const char *kernel, vg_dtype dtype) {
    if (vg_gpu_has_launched(vg_gpu_of(r->ctx), kernel, dtype))
        r->kernels++;
    else
        add_line(r, false, kernel, vg_dtype_name(dtype), "this kernel did not run");
}

static void check_all_launched(report *r, vg_family family, vg_dtype dtype) {
    static const char directive[] = ".entry ";
    const vg_family_text *text = &vg_family_texts[family];
    for (const char *at = dtype == VG_F64 ? text->f64_ptx : text->f32_ptx;
         at && (at = strstr(at, directive));) {
        at += strlen(directive);
        char kernel[80];
        snprintf(kernel, sizeof kernel, "%.*s", (int)strcspn(at, "("), at);
        check_launched(r, kernel, dtype);
    }
}

static void check_graphs(report *r) {
    if (!vg_ok(r->ctx)) return;
    if (!vg_gpu_of(r->ctx)->settings.makes_graphs) {
        vg_print(r->stream, "skip graphs: they are off (%s)\n", r->ctx->device_note);
        return;
    }
    const char *reason = vg_try_graphs(r->ctx);
    if (!vg_ok(r->ctx)) reason = vg_error_message(r->ctx);
    add_line(r, !reason, "graphs", "i32", reason ? reason : "exact after updates");
}

// ---- Packed values ----

static void check_script(report *r, const vg_script *script, const vg_script_example *example) {
    if (!vg_ok(r->ctx)) return;
    vg_trial trial = {0};
    // The large problem of a variant has all that the small one has, and is slow enough under an interpreter.
    for (int size = script->variant != NULL; size < 2; size++)
        vg_try_script(r->ctx, script, &example->call, size, &trial);
    char name[80], detail[sizeof trial.refusal];
    snprintf(name, sizeof name, "%s %s", script->name, example->name);
    vg_describe_trial(&trial, detail, sizeof detail);
    add_line(r, vg_ok(r->ctx) && !vg_trial_failed(&trial), name, vg_precision_name(r->ctx->precision),
             vg_ok(r->ctx) ? detail : vg_error_message(r->ctx));
}

static void check_scripts(report *r) {
    for (const vg_script *script = vg_scripts; script->name; script++) {
        vg_script_example example = {.name = ""};
        for (int i = 0; script->example ? script->example(i, &example) : i == 0; i++)
            check_script(r, script, &example);
    }
}

static void check_packed(report *r) {
    vg_context *ctx = r->ctx;
    vg_precision users = ctx->precision;
    ctx->precision = VG_PRECISION_MIXED;
    bool can_pack = vg_gpu_can_pack(ctx);
    if (can_pack) check_scripts(r);
    ctx->precision = VG_PRECISION_TF32;
    if (can_pack) check_scripts(r);
    ctx->precision = users;
    for (const vg_kernel_row *row = vg_cuda_backend.rows; row->name; row++)
        if (row->fusions & VG_READS_PACKED && !vg_script_of(row->name))
            add_line(r, false, row->name, "f32", "no script covers it");
    for (int family = 0; family < VG_FAMILY_COUNT && can_pack; family++)
        for (vg_kernel_cursor kernel = {.family = family}; vg_next_compiled_kernel(&kernel);)
            check_launched(r, kernel.name, VG_F32);
    if (!can_pack && vg_ok(ctx))
        vg_print(r->stream, "skip tf32 and mixed: %s (%s)\n",
                 vg_gpu_of(ctx)->settings.specialises ? "they need sm_80 or later"
                                                      : "NVRTC is off or not usable",
                 ctx->device_note);
}

bool vg_check_gpu(vg_context *ctx, FILE *stream) {
    if (!vg_ok(ctx)) return false;
    if (!stream) return vg_fail(ctx, VG_ERROR_ARGUMENT, "check_gpu: the stream is NULL");
    if (!ctx->device)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "check_gpu: the context runs on %s, and has no GPU%s%s",
                       vg_device_name(ctx), *ctx->device_note ? ": " : "", ctx->device_note);
    if (!vg_synchronize(ctx)) return false;
    const vg_gpu *gpu = vg_gpu_of(ctx);
    vg_print(stream, "voxgrad %s on %s, driver for CUDA %d.%d, against the cpu (%s)\n", vg_version(),
             ctx->device_note, gpu->driver_version / 1000, gpu->driver_version % 1000 / 10, vg_isa_name(ctx));
    report r = {ctx, .stream = stream};
    check_graphs(&r);
    const vg_dtype dtypes[] = {VG_F32, VG_F64};
    for (int i = 0; i < VG_COUNT_OF(dtypes); i++)
        for (const vg_kernel_row *row = vg_cuda_backend.rows; row->name; row++)
            if (row->types & VG_TYPE(dtypes[i]) && !(row->fusions & VG_READS_PACKED))
                check_row(&r, row, dtypes[i]);
    for (int i = 0; i < VG_COUNT_OF(dtypes); i++)
        for (int family = 0; family < VG_FAMILY_COUNT; family++) check_all_launched(&r, family, dtypes[i]);
    check_packed(&r);
    if (!gpu->settings.specialises)
        vg_print(stream, "skip specialised kernels: NVRTC is off or not usable (%s)\n", ctx->device_note);
    int functions = VG_COUNT_OF(dtypes) * vg_problem_count(VG_KERNEL_MAP);
    vg_print(stream, "%d passed, %d failed; counting f32 and f64, %d kernels and %d of %d map functions ran\n",
             r.passed, r.failed, r.kernels, r.map_functions, functions);
    if (fflush(stream) != 0 || ferror(stream))
        vg_fail(ctx, VG_ERROR_IO, "check_gpu: cannot write to the stream");
    if (r.failed)
        vg_fail(ctx, VG_ERROR_VERIFY, "check_gpu: %d of %d checks failed", r.failed, r.passed + r.failed);
    return vg_ok(ctx);
}
