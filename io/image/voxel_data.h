// The voxels that a header of text describes. NRRD and MetaImage store them in the same ways, after the header
// or in a data file of their own, and differ only in the words for it.
#ifndef VG_IO_IMAGE_VOXEL_DATA_H
#define VG_IO_IMAGE_VOXEL_DATA_H

#include "io/elements.h"
#include "io/text_input.h"
#include "voxgrad/nifti.h"

typedef enum vg_voxel_storage { VG_VOXELS_RAW, VG_VOXELS_COMPRESSED, VG_VOXELS_TEXT } vg_voxel_storage;

// As a number of bytes to skip: all but those that the voxels need.
enum { VG_SKIP_TO_LAST_BYTES = -1 };

typedef struct vg_image_header {
    vg_shape shape;   // [C, D, H, W]; each is positive, but their product may overflow
    bool interleaved; // the channels of a voxel lie together
    vg_encoding encoding;
    vg_voxel_storage storage;
    char data_file[VG_LINE_BYTES]; // empty if the voxels are in the header's file
    // From `start` in that file, lines are skipped, then any decompression begins, and then bytes are skipped.
    int64_t start, skipped_lines, skipped_bytes;
    vg_nifti_geometry geometry;
} vg_image_header;

// Takes a field that names the data file. Fails if it lists several, or gives a pattern for their names.
bool vg_set_data_file(const vg_file *file, const vg_header_field *field, vg_image_header *header);

// Gives `volume`, whose type is set, its shape and values. `input` is the header's file.
bool vg_read_voxel_data(vg_input *input, const vg_image_header *header, vg_array *volume);

#endif
