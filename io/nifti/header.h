// The header of a NIfTI-1 or NIfTI-2 file, reduced to what is needed to find, decode and place its voxels.
#ifndef VG_IO_NIFTI_HEADER_H
#define VG_IO_NIFTI_HEADER_H

#include "io/elements.h"
#include "io/output.h"
#include "voxgrad/nifti.h"

enum { VG_NIFTI_MOST_AXES = 7 };

typedef struct vg_nifti_header {
    vg_shape shape; // [C, D, H, W]; each is positive, but their product may overflow
    vg_encoding encoding;
    bool paired; // the voxels are in an .img file of their own
    int64_t voxel_offset;
    vg_nifti_geometry geometry;
} vg_nifti_header;

bool vg_nifti_read_header(vg_input *input, vg_nifti_header *header);

// Checks what a caller gives to be written, in any format: `shape` becomes [C, D, H, W], and `geometry`, which
// may be NULL, is copied to `completed` with its defaults. Returns the volume's array, or NULL on failure.
const vg_array *vg_check_volume_to_write(const vg_file *file, vg_tensor volume,
                                         const vg_nifti_geometry *geometry, vg_shape *shape,
                                         vg_nifti_geometry *completed);

// Writes all that comes before the voxels of a single file. `shape` is [C, D, H, W].
void vg_nifti_write_header(vg_output *output, const vg_shape *shape, vg_dtype dtype,
                           const vg_nifti_geometry *geometry);

#endif
