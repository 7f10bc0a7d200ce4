// Telling the format of an image by its name.
#ifndef VG_IO_IMAGE_FORMATS_H
#define VG_IO_IMAGE_FORMATS_H

#include "voxgrad/image.h"

typedef enum vg_image_format {
    VG_FORMAT_UNKNOWN,
    VG_FORMAT_NIFTI,
    VG_FORMAT_NRRD,
    VG_FORMAT_METAIMAGE
} vg_image_format;

typedef struct vg_image_kind {
    const char *extension; // NULL for an unknown format
    vg_image_format format;
    bool is_detached, is_segmentation;
} vg_image_kind;

vg_image_kind vg_image_kind_of(const char *path);

// The extensions, for a message.
#define VG_IMAGE_EXTENSIONS ".nii, .nii.gz, .nrrd, .nhdr, .mha or .mhd"

// The name of a format for scans that voxgrad does not read, such as "MINC"; NULL if the path's is none of
// them.
const char *vg_foreign_format_of(const char *path);

#endif
