// An optimizer as the library sees it.
#ifndef VG_NN_OPTIM_OPTIMIZER_H
#define VG_NN_OPTIM_OPTIMIZER_H

#include "graph/node.h"
#include "nn/optim/schedule.h"
#include "nn/tensor_places.h"

enum { VG_MOST_STATES = VG_MAX_OUTPUTS - 1 };

typedef struct vg_optimized {
    vg_tensor parameter;
    vg_array states[VG_MOST_STATES];
    int64_t steps;
    double rate_factor, weight_decay;
} vg_optimized;

struct vg_optimizer {
    vg_resource resource;
    vg_context *ctx;
    const char *name;
    vg_kernel kernel;
    vg_update settings;
    int state_count;
    vg_schedule schedule;
    int64_t schedule_step;
    vg_tensor_places places; // of the parameters among the members
    vg_update_part *parts;   // room for a step, behind the members
    int64_t count;
    vg_optimized members[];
};

#endif
