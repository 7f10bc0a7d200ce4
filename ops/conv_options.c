#include "ops/conv_options.h"

#include <inttypes.h>

#include "core/options.h"
#include "kernels/conv_algorithms.h"

// Far beyond any use, and small enough that no product with a size wraps.
enum { LARGEST_OPTION = 1 << 24 };

bool vg_resolve_triple(vg_context *ctx, const char *caller, const char *name, int64_t values[3],
                       int64_t least) {
    bool left_out = !values[0] && !values[1] && !values[2], in_range = true;
    for (int axis = 0; axis < 3; axis++) {
        values[axis] = left_out ? least : vg_int_option(values[axis], 0);
        in_range &= values[axis] >= least && values[axis] <= LARGEST_OPTION;
    }
    return in_range || vg_fail(ctx, VG_ERROR_ARGUMENT,
                               "%s: %s must be from %" PRId64 " to %d on every axis, but is (%" PRId64
                               ",%" PRId64 ",%" PRId64 ")",
                               caller, name, least, LARGEST_OPTION, values[0], values[1], values[2]);
}

static bool check_output_padding(vg_context *ctx, const char *caller, const vg_conv_options *options,
                                 bool transposed) {
    for (int axis = 0; axis < 3; axis++) {
        int64_t extra = options->output_padding[axis];
        if (extra && !transposed)
            return vg_fail(ctx, VG_ERROR_ARGUMENT,
                           "%s: output_padding is %" PRId64 " on %c, but only a transposed convolution has one",
                           caller, extra, "DHW"[axis]);
        if (extra >= vg_max(options->stride[axis], options->dilation[axis]))
            return vg_fail(ctx, VG_ERROR_ARGUMENT,
                           "%s: output_padding %" PRId64 " on %c must be less than stride %" PRId64
                           " or dilation %" PRId64,
                           caller, extra, "DHW"[axis], options -> stride[axis], options -> dilation[axis]);
    }
    return true;
}

static bool check_same_padding(vg_context *ctx, const char *caller, const vg_conv_options *options,
                               bool transposed) {
    if (!options->same_padding) return true;
    if (transposed)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: a transposed convolution has no same_padding", caller);
    for (int axis = 0; axis < 3; axis++)
        if (options->stride[axis] != 1 || options->padding[axis] != 0)
            return vg_fail(ctx, VG_ERROR_ARGUMENT,
                           "%s: same_padding needs stride 1 and no other padding, but %c has stride %" PRId64
                           " and padding %" PRId64,
                           caller, "DHW"[axis], options -> stride[axis], options -> padding[axis]);
    return true;
}

bool vg_resolve_same_padding(vg_context *ctx, const char *caller, const vg_shape *weight,
                             vg_conv_options *options) {
    if (!options->same_padding) return true;
    for (int axis = 0; axis < 3; axis++)
        options->padding[axis] = vg_saturating_mul(options->dilation[axis], weight->dims[2 + axis] - 1) / 2;
    return vg_resolve_triple(ctx, caller, "the padding for same_padding", options->padding, 0);
}

bool vg_resolve_conv_options(vg_context *ctx, const char *caller, const vg_conv_options *options,
                             bool transposed, vg_conv_options *resolved) {
    *resolved = options ? *options : (vg_conv_options){0};
    resolved->groups = vg_int_option(resolved->groups, 1);
    return VG_CHECK_RESERVED(ctx, caller, resolved) &&
           vg_resolve_triple(ctx, caller, "stride", resolved->stride, 1) &&
           vg_resolve_triple(ctx, caller, "padding", resolved->padding, 0) &&
           vg_resolve_triple(ctx, caller, "dilation", resolved->dilation, 1) &&
           vg_resolve_triple(ctx, caller, "output_padding", resolved->output_padding, 0) &&
           vg_check_int(ctx, caller, "groups", resolved->groups, 1, LARGEST_OPTION) &&
           check_output_padding(ctx, caller, resolved, transposed) &&
           check_same_padding(ctx, caller, resolved, transposed) &&
           vg_check_conv_algorithms(ctx, caller, &resolved->algorithms);
}
