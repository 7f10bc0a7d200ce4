// Learning-rate schedules.
#ifndef VG_NN_OPTIM_SCHEDULE_H
#define VG_NN_OPTIM_SCHEDULE_H

#include "voxgrad/optim.h"

typedef enum vg_schedule_kind { VG_CONSTANT, VG_ONE_CYCLE, VG_COSINE, VG_POLYNOMIAL } vg_schedule_kind;

// All zeros keeps the rate and the momentum constant. Options have their defaults filled in.
typedef struct vg_schedule {
    vg_schedule_kind kind;
    int64_t steps;
    vg_one_cycle_options cycle;
    vg_decay_options decay;
    double power;
} vg_schedule;

// Fills in `schedule->decay`, and checks it against the steps.
bool vg_make_decay(vg_context *ctx, const char *caller, const vg_decay_options *options, vg_schedule *schedule);

bool vg_make_one_cycle(vg_context *ctx, int64_t steps, const vg_one_cycle_options *options,
                       vg_schedule *schedule);

static inline bool vg_schedule_sets_momentum(const vg_schedule *schedule) {
    return schedule->kind == VG_ONE_CYCLE && !schedule->cycle.constant_momentum;
}

// Both count steps from 0.
double vg_scheduled_rate(const vg_schedule *schedule, int64_t step, double peak);
double vg_scheduled_momentum(const vg_schedule *schedule, int64_t step, double constant);

#endif
