// The scores that come from the distances between two surfaces.
#ifndef VG_METRICS_DISTANCES_H
#define VG_METRICS_DISTANCES_H

#include "metrics/surfaces.h"

// Sets the Hausdorff distance and the surface Dice of each class whose surfaces are listed, and reorders the
// lists. The options' defaults must be filled in. Takes memory of the current scope.
void vg_score_surfaces(vg_context *ctx, const char *caller, const vg_class_census *census, int64_t classes,
                       const vg_score_options *options, vg_class_score *scores);

#endif
