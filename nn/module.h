// A module as the library sees it.
#ifndef VG_NN_MODULE_H
#define VG_NN_MODULE_H

#include "core/tensor.h"
#include "voxgrad/nn.h"

// A child if `child` is set, else a parameter.
typedef struct vg_module_part {
    char *name;
    vg_module *child;
    vg_tensor parameter;
} vg_module_part;

// The parameters of a whole subtree, built when asked for.
typedef struct vg_parameter_list {
    vg_tensor *tensors;
    char **paths;
    int64_t count;
} vg_parameter_list;

struct vg_module {
    vg_resource resource; // in the context's list only while there is no parent
    vg_context *ctx;
    vg_module *parent;
    vg_forward_function forward;
    vg_module_part *parts;
    int64_t part_count;
    vg_parameter_list flat;
    max_align_t state[];
};

// Fills `module->flat` unless it is current. Fails while an error is recorded.
bool vg_module_flatten(vg_module *module);
void vg_parameter_list_free(vg_parameter_list *list);

// The part at a dotted path, or NULL. Records no error.
const vg_module_part *vg_module_find(const vg_module *module, const char *path);

// Adds `child` under the name `index`.
vg_module *vg_module_add_numbered(vg_module *parent, int64_t index, vg_module *child);

// Returns the module; or, if an error came up while it was built, destroys it and returns NULL.
vg_module *vg_module_finish(vg_module *module);

#endif
