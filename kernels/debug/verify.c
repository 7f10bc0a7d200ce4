// An output may differ from the reference by a tolerance times its largest magnitude. That alone would blame
// sums that cancel, such as the gradient of a bias ahead of a norm. So before a difference counts, the
// reference runs on inputs shaken by that same tolerance, and the allowance grows by how far its result moves.
#include "kernels/debug/verify.h"

#include <inttypes.h>
#include <math.h>

#include "core/backend/formula.h"
#include "kernels/dispatch.h"
#include "kernels/precision.h"
#include "kernels/reference/reference.h"

enum { SHAKEN_RUNS = 4 };

// The share of a narrow precision's tolerance that one rounding to it takes at most.
static const double narrow_shake = 0.4;

static const char *const caller = "verify";

bool vg_set_verify(vg_context *ctx, bool enabled) {
    if (!ctx) return false;
    vg_store_pending(ctx); // under the setting that it was called with
    bool former = ctx->verify;
    ctx->verify = enabled;
    return former;
}

// Only products, and kernels that write or read packed values, may round to a narrower form. A norm that reads
// them writes only factors, in f32.
static double narrow_tolerance(const vg_context *ctx, const vg_call *call) {
    if (call->in[0].dtype != VG_F32 || call->kernel == VG_KERNEL_NORM) return 0;
    bool narrows = call->kernel == VG_KERNEL_CONV_FORWARD || call->kernel == VG_KERNEL_CONV_INPUT_GRAD ||
                   call->kernel == VG_KERNEL_CONV_WEIGHT_GRAD || call->kernel == VG_KERNEL_MATMUL ||
                   (call->kernel == VG_KERNEL_Q4K_MATMUL && !call->params.matmul.rounds_a) ||
                   (call->out[0].buffer && call->out[0].buffer->formula) ||
                   (call->in[0].buffer && call->in[0].buffer->formula) ||
                   (call->in[1].buffer && call->in[1].buffer->formula);
    if (!narrows) return 0;
    if (vg_runs_on_device(ctx)) return vg_precision_tolerance(ctx->precision);
    // The cpu may round the input of a Q4_K convolution to 8 bits, which is about three times as coarse as
    // bf16.
    const bool has_8_bits =
        call->kernel == VG_KERNEL_CONV_FORWARD && call->in[1].dtype == VG_Q4_K && !ctx->q4k_exact;
    return (has_8_bits ? 3 : 1) * vg_precision_tolerance(vg_host_precision(ctx));
}

// A floating-point output is no more exact than the call's first, whatever its own type is.
static double tolerance_of(const vg_call *call, int output) {
    double own = vg_traits_of(call->out[output].dtype)->tolerance;
    return own > 0 ? fmax(own, vg_traits_of(call->out[0].dtype)->tolerance) : 0;
}

// A planar copy, in f64 if it is floating-point, with each value moved at random by up to `shake` of itself.
static vg_array copy_of(vg_context *ctx, const vg_array *array, double shake, vg_rng *rng) {
    bool floating = vg_is_floating(array->dtype) || vg_is_quantized(array->dtype);
    vg_array copy = vg_array_spec(floating ? VG_F64 : array->dtype, array->shape);
    if (!array->buffer || !vg_array_allocate(ctx, caller, &copy)) return copy;
    vg_array stored = vg_array_evaluate(ctx, caller, array);
    if (stored.buffer) vg_array_copy(ctx, &copy, &stored);
    vg_array_drop(ctx, &stored);
    double *values = vg_array_data(&copy);
    for (int64_t i = 0, count = shake > 0 && floating ? vg_array_numel(&copy) : 0; i < count; i++)
        values[i] *= 1 + shake * (2 * vg_rng_uniform(rng) - 1);
    return copy;
}

bool vg_verify_begin(vg_context *ctx, const vg_call *call, vg_call *original) {
    if (!ctx->verify || ctx->backend == &vg_reference_backend) return false;
    *original = *call;
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) {
        if (!vg_signature_of(call->kernel)->in_place) original->out[i].buffer = NULL;
        original->out[i] = copy_of(ctx, &original->out[i], 0, NULL);
    }
    return true;
}

// The reference's outputs, in a call whose inputs are already dropped.
static vg_call run_reference(vg_context *ctx, const vg_call *original, double shake, vg_rng *rng) {
    vg_call call = *original;
    // A shaken input would round to other 8-bit values, and so excuse far more than the tolerance.
    bool rounds = call.kernel == VG_KERNEL_Q4K_MATMUL && call.params.matmul.rounds_a;
    for (int i = 0; i < VG_MAX_INPUTS; i++)
        call.in[i] = copy_of(ctx, &original->in[i], i == 0 && rounds ? 0 : shake, rng);
    if (vg_signature_of(call.kernel)->has_labels && vg_ok(ctx)) {
        vg_array labels = call.in[1];
        call.in[1] = vg_array_as(ctx, caller, &labels, VG_I64, VG_PLANAR);
        vg_array_drop(ctx, &labels);
    }
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) {
        call.out[i] = copy_of(ctx, &original->out[i], shake, rng);
        if (vg_array_present(&call.out[i]) && !call.out[i].buffer) vg_array_allocate(ctx, caller, &call.out[i]);
    }
    if (vg_ok(ctx)) vg_reference_run(ctx, &call);
    vg_call_drop_inputs(ctx, &call);
    return call;
}

typedef struct difference {
    double size, actual, expected, largest_expected;
    int64_t index;
} difference;

// Values beyond the range of the actual type agree with any that is not finite.
static difference compare(vg_context *ctx, const vg_array *actual, const vg_array *expected) {
    vg_array stored = vg_array_evaluate(ctx, caller, actual); // so that later kernels still meet a formula
    vg_array left = vg_array_on_host(ctx, caller, &stored, VG_F64);
    vg_array_drop(ctx, &stored);
    vg_array right = vg_array_on_host(ctx, caller, expected, VG_F64);
    const double *got = vg_array_data(&left), *wanted = vg_array_data(&right);
    double limit = vg_is_floating(actual->dtype) ? vg_traits_of(actual->dtype)->largest : INFINITY;
    difference worst = {0};
    for (int64_t i = 0, count = got && wanted ? vg_array_numel(&left) : 0; i < count; i++) {
        bool in_range = fabs(wanted[i]) <= limit;
        double size = in_range != (bool)isfinite(got[i]) ? INFINITY : in_range ? fabs(got[i] - wanted[i]) : 0;
        if (size > worst.size) worst = (difference){size, got[i], wanted[i], worst.largest_expected, i};
        if (in_range) worst.largest_expected = fmax(worst.largest_expected, fabs(wanted[i]));
    }
    vg_array_drop(ctx, &left);
    vg_array_drop(ctx, &right);
    return worst;
}

static double sensitivity(vg_context *ctx, const vg_call *original, int output, const vg_array *expected,
                          double shake) {
    vg_rng rng = {0};
    double moved = 0;
    for (int run = 0; run < SHAKEN_RUNS && vg_ok(ctx); run++) {
        vg_call shaken = run_reference(ctx, original, shake, &rng);
        double size = vg_ok(ctx) ? compare(ctx, &shaken.out[output], expected).size : 0;
        if (isfinite(size)) moved = fmax(moved, size);
        vg_call_drop_outputs(ctx, &shaken);
    }
    return moved;
}

void vg_verify_end(vg_context *ctx, const char *op, const char *algorithm, const vg_call *call,
                   vg_call *original) {
    vg_call expected = run_reference(ctx, original, 0, NULL);
    for (int i = 0; i < VG_MAX_OUTPUTS && vg_ok(ctx); i++) {
        const vg_array *actual = &call->out[i];
        difference worst = compare(ctx, actual, &expected.out[i]);
        double tolerance = tolerance_of(call, i), narrow = tolerance > 0 ? narrow_tolerance(ctx, call) : 0;
        double shake = fmax(tolerance, narrow_shake * narrow);
        tolerance = fmax(tolerance, narrow);
        double allowed = tolerance * fmax(worst.largest_expected, call->term_size) +
                         vg_traits_of(actual->dtype)->smallest_normal;
        if (worst.size > allowed) allowed += sensitivity(ctx, original, i, &expected.out[i], shake);
        if (worst.size > allowed)
            vg_fail(ctx, VG_ERROR_VERIFY,
                    "%s: %s (%s) on %s disagrees with the reference for input %s: element %" PRId64
                    " of output %d %s is %.9g, not %.9g within %.3g",
                    op, vg_signature_of(call->kernel)->name, algorithm, ctx->backend->name,
                    vg_show_shape(&call->in[0].shape).text, worst.index, i, vg_show_shape(&actual->shape).text,
                    worst.actual, worst.expected, allowed);
    }
    vg_call_drop_outputs(ctx, &expected);
    vg_call_drop_outputs(ctx, original);
}
