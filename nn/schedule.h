// Learning-rate schedules.
#ifndef VG_NN_SCHEDULE_H
#define VG_NN_SCHEDULE_H

#include "voxgrad/optim.h"

// All zeros keeps the rate and the momentum constant.
typedef struct vg_schedule {
    int64_t steps;
    vg_one_cycle_options cycle; // with the defaults filled in
} vg_schedule;

bool vg_make_one_cycle(vg_context *ctx, int64_t steps, const vg_one_cycle_options *options,
                       vg_schedule *schedule);

static inline bool vg_schedule_sets_momentum(const vg_schedule *schedule) {
    return schedule->steps && !schedule->cycle.constant_momentum;
}

// Both count steps from 0.
double vg_scheduled_rate(const vg_schedule *schedule, int64_t step, double peak);
double vg_scheduled_momentum(const vg_schedule *schedule, int64_t step, double constant);

#endif
