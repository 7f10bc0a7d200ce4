// What the scores need to know of two masks, gathered for all classes at once.
#ifndef VG_METRICS_SURFACES_H
#define VG_METRICS_SURFACES_H

#include "metrics/point_tree.h"
#include "voxgrad/metrics.h"

typedef struct vg_class_census {
    int64_t voxels[2], shared; // in each mask, and in both
    // The voxels that have a face outside the class. They are listed only if both masks have the class, and
    // never for the background.
    int64_t surface_count[2];
    vg_point *surface[2];
} vg_class_census;

// Returns VG_MAX_CLASSES entries in the current scope, or NULL on failure. For surfaces, the shape must be
// [D, H, W].
vg_class_census *vg_take_census(vg_context *ctx, const char *caller, const uint8_t *const masks[2],
                                const vg_shape *shape, bool with_surfaces);

#endif
