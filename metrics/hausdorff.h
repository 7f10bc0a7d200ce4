// The distance between the surfaces of a class in two masks.
#ifndef VG_METRICS_HAUSDORFF_H
#define VG_METRICS_HAUSDORFF_H

#include "voxgrad/context.h"

// Both masks must have the class. NaN on failure.
double vg_hausdorff95(vg_context *ctx, const uint8_t *const masks[2], const int64_t size[3],
                      const double spacing[3], int label);

#endif
