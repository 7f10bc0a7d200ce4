// Connected components of masks.
#ifndef VG_METRICS_COMPONENTS_H
#define VG_METRICS_COMPONENTS_H

#include "voxgrad/context.h"

// Sets to 1 each zero that no path of zeros, from face to face, joins to the volume's border, as
// scipy.ndimage.binary_fill_holes does. `size` is {D, H, W}. On failure the mask is as it was.
bool vg_fill_holes(vg_context *ctx, const char *caller, uint8_t *mask, const int64_t size[3]);

#endif
