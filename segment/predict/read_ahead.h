// Reading and preparing the next case on a thread of its own, while the network runs on this one.
#ifndef VG_SEGMENT_PREDICT_READ_AHEAD_H
#define VG_SEGMENT_PREDICT_READ_AHEAD_H

#include "core/context.h"
#include "os/threads.h"
#include "segment/predict/engine.h"

// What a scan is to be prepared for.
typedef struct vg_scan_order {
    const vg_model_group *groups;
    int64_t group_count, channels;
} vg_scan_order;

typedef struct vg_prepared_case {
    vg_prepared_scan *scans; // one for each group
    vg_nifti_geometry geometry;
} vg_prepared_case;

// Both make the case in the current scope. Messages call the voxels `source`.
bool vg_prepare_voxels(vg_context *ctx, const vg_scan_order *order, const vg_voxels *voxels, const char *source,
                       vg_prepared_case *prepared);
bool vg_prepare_case(vg_context *ctx, const vg_scan_order *order, const vg_dataset *dataset, int64_t index,
                     vg_prepared_case *prepared);

// All zeros is idle.
typedef struct vg_read_ahead {
    vg_resource resource;
    vg_context *owner, *worker; // the second is NULL while it is idle
    vg_thread thread;
    int process; // that has the thread
    vg_scan_order order;
    vg_dataset *dataset; // a copy, since the caller may destroy theirs
    int64_t index;
    vg_prepared_case prepared;
} vg_read_ahead;

// The groups must stay as they are until the case is taken or dropped. If no thread can be had, it stays idle.
void vg_begin_read_ahead(vg_read_ahead *ahead, vg_context *ctx, const vg_scan_order *order,
                         const vg_dataset *dataset, int64_t index);

// Leaves it idle. If it has made this very case, fills `prepared` and returns the context that holds it, which
// the caller destroys. Otherwise, as after a failure, it gives NULL, and the caller reads the case and meets
// the error itself.
vg_context *vg_take_read_ahead(vg_read_ahead *ahead, const vg_dataset *dataset, int64_t index,
                               vg_prepared_case *prepared);

void vg_drop_read_ahead(vg_read_ahead *ahead);

#endif
