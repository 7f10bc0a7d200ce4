// Makes the plans of plans.h from a call whose operands are in place, on the host or on the context's device.
#ifndef VG_KERNELS_SHARED_PLANNING_H
#define VG_KERNELS_SHARED_PLANNING_H

#include "core/backend/backend.h"
#include "kernels/shared/plans.h"

// Sizes beyond the rank are 1.
vg_broadcast_plan vg_plan_broadcast(const vg_call *call);

vg_copy_plan vg_plan_copy(const vg_context *ctx, const vg_call *call);

typedef struct vg_reducer {
    int64_t row_part,
        column_part; // the most that a pass reduces to one value, where `inner` is 1 and elsewhere
    void (*run)(vg_context *ctx, vg_dtype dtype, const vg_reduce_pass *pass);
} vg_reducer;

// Runs a reduction as a tree of passes, which depends on the shapes alone.
void vg_reduce_in_passes(vg_context *ctx, const vg_call *call, const vg_reducer *reducer);

// The plan for a resampling or pooling kernel. Its tables are one block of host memory, for vg_give_data.
typedef struct vg_window_tables {
    vg_window_plan plan;
    void *block; // NULL on failure
    int64_t bytes;
} vg_window_tables;

vg_window_tables vg_plan_windows(vg_context *ctx, const vg_call *call);

#endif
