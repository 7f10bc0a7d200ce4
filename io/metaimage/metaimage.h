// MetaImage, as ITK reads and writes it: an .mha, or an .mhd with a data file.
#ifndef VG_IO_METAIMAGE_METAIMAGE_H
#define VG_IO_METAIMAGE_METAIMAGE_H

#include "io/image/grid.h"
#include "io/image/voxel_data.h"
#include "io/output.h"

// The caller must be in the C locale.
bool vg_metaimage_read_header(vg_input *input, vg_image_header *header);

// Writes a header and the compressed voxels. `shape` is the volume's as [C, D, H, W].
void vg_metaimage_write(vg_output *output, const vg_array *volume, const vg_shape *shape,
                        const vg_lps_grid *grid);

#endif
