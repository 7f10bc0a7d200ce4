// The structures that a model finds: its regions if it has any, and else its classes but the background.
#ifndef CLI_STRUCTURES_H
#define CLI_STRUCTURES_H

#include <jansson.h>

#include "program.h"

typedef struct structure {
    const char *name;               // may be NULL
    int64_t label;                  // its class, as are those below
    bool has_label[VG_MAX_CLASSES]; // a region may cover several
    char file[121];                 // a safe name that no other has, without an extension
} structure;

typedef struct structure_list {
    int64_t count;
    bool are_regions;
    const vg_plan *plan;
    structure items[VG_MAX_CLASSES];
} structure_list;

// The caller frees it, and keeps the plan until then. NULL on failure.
structure_list *list_structures(vg_context *ctx, const vg_plan *plan);

// Reads a mask that was saved with the plan's labels, as classes [D, H, W].
vg_tensor read_mask(vg_context *ctx, const structure_list *list, const char *path, vg_nifti_geometry *geometry);

// The mask with only the largest connected part of each.
vg_tensor keep_largest_components(const structure_list *list, vg_tensor mask);

// A mask of 0 and 1 for each, in the folder.
void write_structures(const structure_list *list, vg_tensor mask, const vg_nifti_geometry *geometry,
                      const char *folder, const char *extension);

// An object for each, with its "class", "name", "voxels" and "millilitres". NULL on failure.
json_t *measure_structures(const structure_list *list, vg_tensor mask, const vg_nifti_geometry *geometry);

// `cases` has such a list under the name of each case.
void write_volume_csv(vg_context *ctx, const char *path, json_t *cases);

#endif
