// The self-test of the rows on packed values: which scripts have run, and what follows from a failure.
#include "kernels/conv_algorithms.h"
#include "kernels/cuda/driver/gpu.h"
#include "kernels/cuda/self_test/script.h"

// So many wrong kernels have a common cause, and compiling the others would only waste the user's time.
enum { MOST_FAILURES = 3 };

typedef struct vg_script_verdict {
    struct vg_script_verdict *next;
    const vg_script *script;
    uint64_t variant;
    bool has_passed;
    char reason[120];
} vg_script_verdict;

static vg_packed_test *test_of(const vg_context *ctx) {
    return &vg_gpu_of(ctx)->self_test.packed[ctx->precision == VG_PRECISION_MIXED];
}

bool vg_precision_is_set_aside(const vg_context *ctx) {
    return ctx->precision != VG_PRECISION_F32 && test_of(ctx)->fatal;
}

// The note is short, so only the first failure gives its reason.
static void set_aside(vg_context *ctx, const vg_script_verdict *verdict) {
    vg_packed_test *test = test_of(ctx);
    const char *name = verdict->script->name, *precision = vg_precision_name(ctx->precision);
    if (++test->failures == MOST_FAILURES || verdict->script == vg_scripts) test->fatal = verdict;
    if (test->fatal)
        vg_add_to_note(ctx, "; %s is set aside for f32, since %s failed its self-test", precision, name);
    else
        vg_add_to_note(ctx, "; %s%s in %s failed its self-test and is set aside",
                       verdict->script->variant ? "a kernel of " : "", name, precision);
    if (test->failures == 1) vg_add_to_note(ctx, " (%.80s)", verdict->reason);
}

// An error gives NULL, and the script is tried again once that is cleared.
static vg_script_verdict *reach_verdict(vg_context *ctx, const vg_script *script, const vg_call *call,
                                        uint64_t variant) {
    vg_trial trial = {0};
    if (!vg_settle_gpu(ctx)) return NULL;
    vg_try_script(ctx, script, call, false, &trial);
    if (ctx->is_lost)
        vg_explain_fault(ctx, script->name, vg_precision_name(ctx->precision), "VOXGRAD_PRECISION=f32");
    vg_script_verdict *verdict = vg_ok(ctx) ? vg_take_record(ctx, sizeof *verdict, "self-test") : NULL;
    if (!verdict) return NULL;
    *verdict = (vg_script_verdict){NULL, script, variant, .has_passed = !vg_trial_failed(&trial)};
    vg_describe_trial(&trial, verdict->reason, sizeof verdict->reason);
    if (!verdict->has_passed) set_aside(ctx, verdict);
    return verdict;
}

// The verdicts are a hash table, since each convolution of each step looks one up.
static const vg_script_verdict *verdict_on(vg_context *ctx, const vg_script *script, const vg_call *call) {
    vg_packed_test *test = test_of(ctx);
    if (test->fatal) return test->fatal;
    uint64_t variant = script->variant ? script->variant(ctx, call) : 0;
    vg_script_verdict **link = &test->verdicts[(variant + (uint64_t)(script - vg_scripts)) % VG_VERDICT_LISTS];
    while (*link && ((*link)->script != script || (*link)->variant != variant)) link = &(*link)->next;
    return *link ? *link : (*link = reach_verdict(ctx, script, call, variant));
}

bool vg_passes_script(vg_context *ctx, const vg_script *script, const vg_call *call) {
    if (!ctx->device->admits || vg_gpu_of(ctx)->self_test.is_running) return true;
    const vg_script_verdict *verdict = verdict_on(ctx, vg_scripts, NULL);
    if (verdict && verdict->has_passed && script) verdict = verdict_on(ctx, script, call);
    if (verdict && !verdict->has_passed && call && call->forced_algorithm)
        vg_fail(ctx, VG_ERROR_DEVICE,
                "%s: %s was asked for, but in %s it failed its self-test on this GPU (%s)", call->op,
                vg_forced_conv_name(call->forced_algorithm), vg_precision_name(ctx->precision),
                verdict->reason);
    return verdict && verdict->has_passed;
}
