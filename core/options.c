#include "core/options.h"

#include <inttypes.h>
#include <math.h>

bool vg_check_zeros(vg_context *ctx, const char *caller, const uint64_t *reserved, int count) {
    for (int i = 0; i < count; i++)
        if (reserved[i])
            return vg_fail(
                ctx, VG_ERROR_ARGUMENT,
                "%s: the options' reserved fields are not zero: the struct is uninitialised, or uses "
                "a field newer than voxgrad %s",
                caller, vg_version());
    return vg_ok(ctx);
}

bool vg_check_real(vg_context *ctx, const char *caller, const char *name, double value, vg_real_range range) {
    if (value == VG_ZERO)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is VG_ZERO, which is for option fields only; pass 0",
                       caller, name);
    static const char *const wanted[] = {"finite", "finite and not negative", "finite and positive",
                                         "at least 0 and below 1", "from 0 to 1"};
    const bool within[] = {true, value >= 0, value > 0, value >= 0 && value < 1, value >= 0 && value <= 1};
    if (isfinite(value) && within[range]) return vg_ok(ctx);
    return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s must be %s, but is %g", caller, name, wanted[range], value);
}

bool vg_check_int(vg_context *ctx, const char *caller, const char *name, int64_t value, int64_t low,
                  int64_t high) {
    if (value >= low && value <= high) return vg_ok(ctx);
    return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s must be at %s %" PRId64 ", but is %" PRId64, caller, name,
                   value < low ? "least" : "most", value < low ? low : high, value);
}
