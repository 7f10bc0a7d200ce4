// NRRD, as Teem specifies it and as ITK and 3D Slicer write it.
#ifndef VG_IO_NRRD_NRRD_H
#define VG_IO_NRRD_NRRD_H

#include <jansson.h>

#include "io/image/grid.h"
#include "io/image/voxel_data.h"
#include "io/output.h"

// `segments` is NULL, or an object to fill as io/nrrd/segments.h says. The caller must be in the C locale.
bool vg_nrrd_read_header(vg_input *input, vg_image_header *header, json_t *segments);

// The fields for gzipped voxels of the shape [C, D, H, W]. More lines may follow before the voxels are written.
void vg_nrrd_write_fields(vg_output *output, const vg_shape *shape, vg_dtype dtype, const vg_lps_grid *grid);
void vg_nrrd_write_voxels(vg_output *output, const vg_array *volume);

#endif
