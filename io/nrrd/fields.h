// The fields of an NRRD header that decide its voxels and their places, still as text.
#ifndef VG_IO_NRRD_FIELDS_H
#define VG_IO_NRRD_FIELDS_H

#include "io/nrrd/nrrd.h"

typedef struct vg_nrrd_fields {
    vg_header_field dimension, sizes, type, encoding, endian, data_file, line_skip, byte_skip;
    vg_header_field kinds, space, space_dimension, space_directions, space_origin, space_units;
    vg_header_field spacings, axis_mins, axis_maxs, centers, units;
} vg_nrrd_fields;

// Sets the header's shape, its order of channels and its geometry.
bool vg_nrrd_parse_axes(const vg_file *file, const vg_nrrd_fields *fields, vg_image_header *header);

#endif
