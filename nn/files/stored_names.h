// The names in a file of weights, as the paths that they stand for in a module.
#ifndef VG_NN_FILES_STORED_NAMES_H
#define VG_NN_FILES_STORED_NAMES_H

#include "io/names.h"
#include "nn/files/weights.h"

typedef struct vg_stored_names {
    vg_names paths;       // after the prefix and the renaming of vg_load_options, in the file's order
    const char **in_file; // what each is called there
} vg_stored_names;

// The strings last until the current scope ends or the file is closed. Free `paths` even after a failure.
vg_stored_names vg_map_stored_names(const vg_file *file, vg_weight_file stored, const vg_module *module,
                                    const vg_load_options *options);

typedef struct vg_prefix_hint {
    char text[256];
} vg_prefix_hint;

// A clause for a message, with the prefix that makes the most names fit the module; "" if none makes any.
vg_prefix_hint vg_hint_at_prefix(vg_weight_file stored, const vg_module *module);

#endif
