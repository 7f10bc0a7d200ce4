// A module as the library sees it.
#ifndef VG_NN_MODULE_H
#define VG_NN_MODULE_H

#include "core/tensor/tensor.h"
#include "voxgrad/nn.h"

// A child if `child` is set, else a parameter or a buffer.
typedef struct vg_module_part {
    char *name;
    vg_module *child;
    vg_tensor tensor;
    bool is_buffer;
    uint64_t base_version; // of the values that were last loaded, saved or quantized; else of the first ones
} vg_module_part;

// The parameters that a pattern has selected.
typedef struct vg_selection {
    struct vg_selection *next;
    char *pattern; // follows the tensors
    int64_t count;
    vg_tensor tensors[];
} vg_selection;

// The tensors of a whole subtree, built when asked for: `count` parameters, then buffers up to `total`.
typedef struct vg_parameter_list {
    vg_tensor *tensors;
    char **paths;
    vg_module **owners;
    int64_t count, total;
    vg_selection *selections;
    // Users may still hold an outdated list, so it moves to `spare` and joins the `older` ones.
    struct vg_parameter_list *spare, *older;
} vg_parameter_list;

struct vg_module {
    vg_resource resource; // in the context's list only while there is no parent
    vg_context *ctx;
    vg_module *parent;
    vg_forward_function forward;
    char kind[32];
    vg_shape last_output; // for the summary; its rank is negative until the module runs
    vg_module_part *parts;
    int64_t part_count;
    vg_parameter_list flat;
    bool evaluating; // read it through vg_module_is_training, which a recomputation's repeat answers as before
    struct vg_quantize_report *quantize_report;
    vg_dtype cast_to;    // for a model whose every weight is Q4_K
    bool was_evaluating; // before a summary or a prediction
    bool is_recomputed;
    vg_tensor sentinel; // an empty tensor, whose death tells a recomputation that the module is gone
    void (*release_state)(vg_module *module); // if set, runs when the module ends, while its parts still exist
    max_align_t state[];
};

// vg_forward after its checks: plainly, or as a recomputation.
vg_tensor vg_module_run(vg_module *module, vg_tensor input);
vg_tensor vg_module_run_recomputed(vg_module *module, vg_tensor input);

// Puts the module and all beneath it into evaluation, or each back into the mode that it had.
void vg_evaluate_for_now(vg_module *module, bool begin);

bool vg_is_batch_norm(const vg_module *module);

// Tells the batch norm layers beneath the module whether to train on the statistics of all ranks.
void vg_share_batch_norms(vg_module *module, bool shared);

// Fills `module->flat` unless it is current. Fails while an error is recorded.
bool vg_module_flatten(vg_module *module);
void vg_parameter_list_free(vg_parameter_list *list);
void vg_parameter_list_outdate(vg_parameter_list *list);

// Notes item `index` of `module->flat` as a part of the base, or tells whether it has changed since.
void vg_mark_as_base(const vg_module *module, int64_t index);
bool vg_differs_from_base(const vg_module *module, int64_t index);

// Gives a new tensor for item `index` of `module->flat`, or VG_NONE to leave it.
typedef vg_tensor (*vg_replacement)(vg_module *module, int64_t index, void *argument);

// Makes every new value, with nothing recorded, before it replaces any, so that a failure changes nothing. A
// value of another type also decides whether the parameter trains.
bool vg_module_replace(vg_module *module, const char *caller, vg_replacement make, void *argument);

// The type that the module computes in, or failing that the model around it.
vg_dtype vg_model_dtype(const vg_module *module);

// Frees one of the module's own parameters or buffers; any other tensor is ignored.
void vg_module_remove_tensor(vg_module *module, vg_tensor tensor);

// The part at a dotted path, or NULL. Records no error.
const vg_module_part *vg_module_find(const vg_module *module, const char *path);

// Runs the children among the first `end` parts in turn.
vg_tensor vg_run_children(vg_module *module, int64_t end, vg_tensor input);

// Adds `child` under the name `index`.
vg_module *vg_module_add_numbered(vg_module *parent, int64_t index, vg_module *child);

// Returns the module; or, if an error came up while it was built, destroys it and returns NULL.
vg_module *vg_module_finish(vg_module *module);

#endif
