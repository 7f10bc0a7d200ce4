// A table of stages as a stored plan holds it.
#ifndef VG_SEGMENT_ARCHITECTURE_JSON_H
#define VG_SEGMENT_ARCHITECTURE_JSON_H

#include "io/json/fields.h"
#include "voxgrad/nn.h"

// Takes a checked architecture. NULL if memory ran out.
json_t *vg_architecture_to_json(const vg_unet_architecture *architecture);

// Both give an architecture that lasts as long as the context; NULL on failure. They are for one from a file,
// where every number is meant as it stands, even a zero. They leave the checks to vg_check_architecture.
const vg_unet_architecture *vg_architecture_from_json(const vg_file *file, const json_t *stored);
const vg_unet_architecture *vg_intern_architecture(vg_context *ctx, const vg_unet_architecture *literal);

#endif
