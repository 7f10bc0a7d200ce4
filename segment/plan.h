// What choosing a plan and loading one share.
#ifndef VG_SEGMENT_PLAN_H
#define VG_SEGMENT_PLAN_H

#include "voxgrad/plan.h"

// Fails unless the plan is complete, and its fields are in range and fit each other.
bool vg_check_plan(vg_context *ctx, const char *caller, const vg_plan *plan);

#endif
