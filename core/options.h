// Reading the public option structs, where zero means the default.
#ifndef VG_CORE_OPTIONS_H
#define VG_CORE_OPTIONS_H

#include "core/arithmetic.h"
#include "voxgrad/context.h"

static inline double vg_real_option(double given, double fallback) {
    return given == 0 ? fallback : given == VG_ZERO ? 0 : given;
}

static inline int64_t vg_int_option(int64_t given, int64_t fallback) {
    return given == 0 ? fallback : given == VG_ZERO ? 0 : given;
}

// Fails unless the context is fine and `options->reserved` is all zeros.
#define VG_CHECK_RESERVED(ctx, caller, options) \
    vg_check_zeros(ctx, caller, (options)->reserved, VG_COUNT_OF((options)->reserved))
bool vg_check_zeros(vg_context *ctx, const char *caller, const uint64_t *reserved, int count);

typedef enum vg_real_range { VG_FINITE, VG_NOT_NEGATIVE, VG_POSITIVE, VG_FRACTION, VG_SHARE } vg_real_range;

// Both fail, naming the argument, unless the context is fine and the value is in range. VG_FRACTION is [0, 1),
// and VG_SHARE [0, 1].
bool vg_check_real(vg_context *ctx, const char *caller, const char *name, double value, vg_real_range range);
bool vg_check_int(vg_context *ctx, const char *caller, const char *name, int64_t value, int64_t low,
                  int64_t high);

#endif
