// A safetensors file is the length of its header as a little-endian u64, the header, and the tensors' bytes
// with nothing between them. The header is a JSON object that gives each name a dtype, a shape and
// data_offsets, which count from the header's end.
#ifndef VG_IO_SAFETENSORS_FORMAT_H
#define VG_IO_SAFETENSORS_FORMAT_H

#include "io/elements.h"

// The one key of the header that names no tensor.
#define VG_SAFETENSORS_METADATA "__metadata__"

// The limit of the format's own implementation.
enum { VG_SAFETENSORS_LONGEST_HEADER = 100000000 };

typedef struct vg_safetensors_type {
    const char *name;
    vg_stored_type stored;
    vg_dtype dtype; // the narrowest of its kind that holds every value
} vg_safetensors_type;

// NULL for a type that no tensor can hold.
const vg_safetensors_type *vg_safetensors_type_named(const char *name);

const char *vg_safetensors_type_name(vg_dtype dtype);

#endif
