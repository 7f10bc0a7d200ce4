// Scans and masks in any format that voxgrad knows: NIfTI, NRRD with 3D Slicer's segmentations, and MetaImage.
// A path's extension, in either case, chooses the format. See docs/reference/formats.md.
//
// Whatever the format, the geometry is NIfTI's: vg_nifti_affine and vg_voxel_size apply, and an image that was
// read from one format can be written in another.
#ifndef VOXGRAD_IMAGE_H
#define VOXGRAD_IMAGE_H

#include "voxgrad/nifti.h"

VG_BEGIN_C

typedef struct vg_image_read_options {
    vg_dtype dtype; // VG_F32; an integer type is an error unless it holds every value exactly
    uint64_t reserved[8];
} vg_image_read_options;

// Reads an image as [C, D, H, W] into the current scope. W is the file's first axis in space, and C holds its
// components, time points or layers of segments. A path with none of the extensions below is read as NIfTI.
// Fills `geometry` unless it is NULL, with zeros on failure. Fails if a file is missing, truncated or
// malformed, or if a detached header names a data file that is not in its own folder or below.
VG_API vg_tensor vg_image_read(vg_context *ctx, const char *path, vg_nifti_geometry *geometry,
                               const vg_image_read_options *options);

typedef struct vg_image_write_options {
    // For a ".seg.nrrd": NULL, or the names of the labels from 0 to `class_count` - 1, any of which may be
    // NULL.
    const char *const *class_names;
    int64_t class_count;
    uint64_t reserved[8];
} vg_image_write_options;

// Writes a volume [D, H, W] or [C, D, H, W] in its own type, as one file that is compressed unless it is a
// ".nii". A ".seg.nrrd" takes one channel of labels from 0 to 65,535, and gets a segment for each one above 0
// that occurs or has a name. `geometry` may be NULL. Fails on an empty volume, and for ".nhdr", ".mhd" and
// unknown extensions. A failure leaves an existing file as it was.
VG_API bool vg_image_write(vg_tensor volume, const char *path, const vg_nifti_geometry *geometry,
                           const vg_image_write_options *options);

// Which of ".nii", ".nii.gz", ".nrrd", ".seg.nrrd", ".nhdr", ".seg.nhdr", ".mha" and ".mhd" the path ends in,
// as a constant in lower case. NULL if it is none of them, or the path is NULL.
VG_API const char *vg_image_extension(const char *path);

// True if the path is a DICOM file, or a folder in which a short search of up to five levels finds one. The
// library does not read them; the command does, through dcm2niix. Records no error.
VG_API bool vg_is_dicom(const char *path);

VG_END_C

#endif
