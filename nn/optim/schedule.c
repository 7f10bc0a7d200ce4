#include "nn/optim/schedule.h"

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
    *schedule = (vg_schedule){VG_ONE_CYCLE, steps, .cycle = cycle};
    return VG_CHECK_RESERVED(ctx, caller, &cycle) && vg_check_int(ctx, caller, "steps", steps, 1, INT64_MAX) &&
           vg_check_real(ctx, caller, "warmup_fraction", cycle.warmup_fraction, VG_FRACTION) &&
           vg_check_real(ctx, caller, "start_divisor", cycle.start_divisor, VG_POSITIVE) &&
           vg_check_real(ctx, caller, "final_divisor", cycle.final_divisor, VG_POSITIVE);
}

bool vg_make_decay(vg_context *ctx, const char *caller, const vg_decay_options *options,
                   vg_schedule *schedule) {
    vg_decay_options *decay = &schedule->decay;
    if (options) *decay = *options;
    decay->warmup_steps = vg_int_option(decay->warmup_steps, 0);
    decay->final_factor = vg_real_option(decay->final_factor, 0);
    return VG_CHECK_RESERVED(ctx, caller, decay) &&
           vg_check_int(ctx, caller, "steps", schedule->steps, 1, INT64_MAX) &&
           vg_check_int(ctx, caller, "warmup_steps", decay->warmup_steps, 0, schedule->steps - 1) &&
           vg_check_real(ctx, caller, "final_factor", decay->final_factor, VG_FRACTION);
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

static double share_of_peak(const vg_schedule *schedule, int64_t step) {
    int64_t warmup = schedule->decay.warmup_steps;
    if (step < warmup) return ((double)step + 1) / ((double)warmup + 1);
    if (schedule->kind == VG_CONSTANT) return 1;
    double done = fmin(1, (double)(step - warmup) / (double)(schedule->steps - warmup)),
           last = schedule->decay.final_factor;
    return schedule->kind == VG_COSINE ? cosine_between(1, last, done, 1)
                                       : last + (1 - last) * pow(1 - done, schedule->power);
}

double vg_scheduled_rate(const vg_schedule *schedule, int64_t step, double peak) {
    if (schedule->kind != VG_ONE_CYCLE) return peak * share_of_peak(schedule, step);
    double start = peak / schedule->cycle.start_divisor;
    return along_cycle(schedule, step, start, peak, start / schedule->cycle.final_divisor);
}

double vg_scheduled_momentum(const vg_schedule *schedule, int64_t step, double constant) {
    return vg_schedule_sets_momentum(schedule)
               ? along_cycle(schedule, step, resting_momentum, peak_momentum, resting_momentum)
               : constant;
}
