// Whether the files of one case lie on one grid.
#ifndef VG_DATA_SAME_GRID_H
#define VG_DATA_SAME_GRID_H

#include "data/segmentations.h"

// Fails, and says what differs, unless `other` is one channel on the grid of `first`. With `by_size_alone`, the
// transforms are not compared.
bool vg_check_same_grid(vg_context *ctx, const vg_file_volume *first, const vg_file_volume *other,
                        bool by_size_alone);

#endif
