// What an image's header says beside its voxels and their geometry.
#ifndef VG_IO_IMAGE_IMAGE_H
#define VG_IO_IMAGE_IMAGE_H

#include <jansson.h>

#include "io/file.h"
#include "io/nifti/contradiction.h"

typedef struct vg_image_notes {
    vg_contradiction contradiction;
    double step;      // between the values that a file of scaled integers can hold; else 0
    json_t *segments; // as in io/nrrd/segments.h; may be NULL. The caller releases it
} vg_image_notes;

// Reads only the header. A file that is missing or malformed has no notes, and its fault is left for
// vg_image_read to report. A failed read is an error, since the next may succeed and the notes would be lost.
vg_image_notes vg_read_image_notes(const vg_file *file);

#endif
