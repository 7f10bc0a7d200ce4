#include "nn/schedule.h"

#include <math.h>

#include "core/options.h"

static const double resting_momentum = 0.95, peak_momentum = 0.85;

bool vg_make_one_cycle(vg_context *ctx, int64_t steps, const vg_one_cycle_options *options,
                       vg_schedule *schedule) {
    const char *caller = "schedule_one_cycle";
    vg_one_cycle_options cycle = options ? *options : (vg_one_cycle_options){0};
    cycle.warmup_fraction = vg_real_option(cycle.warmup_fraction, 0.3);
    cycle.start_divisor = vg_real_option(cycle.start_divisor, 25);
    cycle.final_divisor = vg_real_option(cycle.final_divisor, 1e4);
    *schedule = (vg_schedule){steps, cycle};
    return VG_CHECK_RESERVED(ctx, caller, &cycle) && vg_check_int(ctx, caller, "steps", steps, 1, INT64_MAX) &&
           vg_check_real(ctx, caller, "warmup_fraction", cycle.warmup_fraction, VG_FRACTION) &&
           vg_check_real(ctx, caller, "start_divisor", cycle.start_divisor, VG_POSITIVE) &&
           vg_check_real(ctx, caller, "final_divisor", cycle.final_divisor, VG_POSITIVE);
}

static double cosine_between(double from, double to, double done, double length) {
    return length > 0 ? to + (from - to) / 2 * (cos(M_PI * done / length) + 1) : to;
}

static double along_cycle(const vg_schedule *schedule, int64_t step, double start, double peak, double end) {
    double at = (double)vg_min(step, schedule->steps - 1), last = (double)(schedule->steps - 1);
    double turn = schedule->cycle.warmup_fraction * (double)schedule->steps - 1;
    return at <= turn ? cosine_between(start, peak, at, turn)
                      : cosine_between(peak, end, at - turn, last - turn);
}

double vg_scheduled_rate(const vg_schedule *schedule, int64_t step, double peak) {
    if (!schedule->steps) return peak;
    double start = peak / schedule->cycle.start_divisor;
    return along_cycle(schedule, step, start, peak, start / schedule->cycle.final_divisor);
}

double vg_scheduled_momentum(const vg_schedule *schedule, int64_t step, double constant) {
    return vg_schedule_sets_momentum(schedule)
               ? along_cycle(schedule, step, resting_momentum, peak_momentum, resting_momentum)
               : constant;
}
