#include "kernels/conv_algorithms.h"

#include <string.h>

#include "core/arithmetic.h"

enum { PASSES = 3 };

static const char *const pass_names[PASSES] = {"forward", "input_grad", "weight_grad"};

#define NARROW "f32 tensors, the precision tf32 or mixed, and cuda with NVRTC on sm_80 or later"

static const struct {
    const char *name;
    bool runs[PASSES];
    const char *needs; // beyond a layer that is not too large
} known[] = {
    [VG_CONV_AUTO] = {"auto", .runs = {true, true, true}},
    [VG_CONV_IM2COL3D] = {"im2col3d", .runs = {true, false, true}},
    [VG_CONV_DIRECT3D] = {"direct3d", .runs = {true, true, false}},
    [VG_CONV_COL2IM3D] = {"col2im3d", .runs = {false, true, false}},
    [VG_CONV_WGRAD3D] = {"wgrad3d", .runs = {false, false, true}},
    [VG_CONV_WINOGRAD3D] = {"winograd3d", .runs = {true, true, true}},
    [VG_CONV_MMA3D] = {"mma3d", {true, true, true}, "; it needs one group, at most 8 taps on an axis, " NARROW},
    [VG_CONV_DEPTHWISE3D] = {
        "depthwise3d", {true, true, true}, "; it needs a group for each channel, " NARROW}};

const char *vg_forced_conv_name(vg_conv_algorithm algorithm) {
    return algorithm == VG_CONV_AUTO ? NULL : known[algorithm].name;
}

const char *vg_conv_algorithm_needs(vg_conv_algorithm algorithm) {
    return known[algorithm].needs ? known[algorithm].needs : "";
}

bool vg_check_conv_algorithms(vg_context *ctx, const char *caller, const vg_conv_algorithms *algorithms) {
    const vg_conv_algorithm chosen[PASSES] = {algorithms->forward, algorithms->input_grad,
                                              algorithms->weight_grad};
    for (int pass = 0; pass < PASSES; pass++) {
        if ((unsigned)chosen[pass] >= (unsigned)VG_COUNT_OF(known))
            return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s algorithm %d does not exist", caller,
                           pass_names[pass], (int)chosen[pass]);
        if (!known[chosen[pass]].runs[pass])
            return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is not an algorithm for the %s pass", caller,
                           known[chosen[pass]].name, pass_names[pass]);
    }
    return vg_ok(ctx);
}

static bool set_algorithms(vg_context *ctx, const char *caller, vg_conv_algorithms algorithms) {
    if (!vg_check_conv_algorithms(ctx, caller, &algorithms)) return false;
    ctx->conv_algorithms = algorithms;
    return true;
}

bool vg_set_conv_algorithms(vg_context *ctx, vg_conv_algorithms algorithms) {
    return set_algorithms(ctx, "set_conv_algorithms", algorithms);
}

bool vg_set_winograd(vg_context *ctx, bool allowed) {
    if (!ctx) return false;
    bool former = ctx->allows_winograd;
    ctx->allows_winograd = allowed;
    return former;
}

static int algorithm_named(const char *name, size_t length) {
    for (int index = 0; index < VG_COUNT_OF(known); index++)
        if (strlen(known[index].name) == length && strncmp(known[index].name, name, length) == 0) return index;
    return -1;
}

bool vg_parse_conv_algorithms(vg_context *ctx, const char *caller, const char *text) {
    vg_conv_algorithm chosen[PASSES];
    const char *name = text;
    for (int pass = 0; pass < PASSES; pass++) {
        size_t length = strcspn(name, ",");
        int index = algorithm_named(name, length);
        if (index < 0 || name[length] != (pass < PASSES - 1 ? ',' : '\0'))
            return vg_fail(ctx, VG_ERROR_ARGUMENT,
                           "%s is \"%s\", but must name the forward, input gradient and weight gradient "
                           "algorithms, as in \"im2col3d,col2im3d,auto\"",
                           caller, text);
        chosen[pass] = (vg_conv_algorithm)index;
        name += length + 1;
    }
    return set_algorithms(ctx, caller, (vg_conv_algorithms){chosen[0], chosen[1], chosen[2]});
}
