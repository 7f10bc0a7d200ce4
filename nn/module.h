// A module as the library sees it.
#ifndef VG_NN_MODULE_H
#define VG_NN_MODULE_H

#include "core/tensor/tensor.h"
#include "voxgrad/nn.h"

// What a module keeps beside a parameter or a buffer. Tied names share one.
typedef struct vg_held_tensor {
    int64_t name_count;
    uint64_t base_version;    // of the values that were last loaded, saved or quantized; else of the first ones
    bool is_declared_weight;  // under any of its names
    vg_module *adapter_owner; // has the adapter's tensors as parts; NULL without an adapter
    vg_adapter adapter;
    int64_t listed_at; // in the list that was built last, which tells a first name from a later one
    bool is_counted;   // while the summary adds up
} vg_held_tensor;

typedef enum vg_tensor_role {
    VG_ROLE_UNKNOWN,      // a pattern may still select it as a weight
    VG_ROLE_WEIGHT,       // from vg_module_add_weight
    VG_ROLE_LAYER_WEIGHT, // the same in a built-in layer, which is known to apply an adapter
    VG_ROLE_NORM,
    VG_ROLE_ADAPTER,
} vg_tensor_role;

// A child if `child` is set, else a parameter or a buffer.
typedef struct vg_module_part {
    char *name;
    vg_module *child;
    vg_tensor tensor;
    vg_held_tensor *held;
    bool is_buffer;
    vg_tensor_role role;
    int64_t groups; // of a declared weight
    vg_tensor bias; // that is frozen along with it, or VG_NONE
} vg_module_part;

// The parameters that a pattern has selected.
typedef struct vg_selection {
    struct vg_selection *next;
    char *pattern; // follows the tensors
    int64_t count;
    vg_tensor tensors[];
} vg_selection;

// The tensors of a whole subtree, built when asked for: `count` parameters, then buffers up to `total`.
// Each tensor is there once, under its first path. The further paths of tied ones follow, up to `name_count`.
typedef struct vg_parameter_list {
    vg_tensor *tensors;
    char **paths;
    vg_module **owners;
    int64_t *places; // among the owner's parts
    int64_t *firsts; // the item that has the tensor's first path
    int64_t count, total, name_count;
    vg_selection *selections;
    // Users may still hold an outdated list, so it moves to `spare` and joins the `older` ones.
    struct vg_parameter_list *spare, *older;
} vg_parameter_list;

struct vg_module {
    vg_resource resource; // in the context's list only while there is no parent
    vg_context *ctx;
    vg_module *parent;
    // A module has at most one of the two.
    vg_forward_function forward;
    vg_forward_many_function forward_many;
    // Set if the first output is head(body(input)), where the head is an affine map of each voxel's channels
    // that takes any size. Prediction then never holds the logits of a whole window.
    vg_forward_function body, head;
    int64_t input_count, output_count; // a sequence takes them from its children instead
    // While `forward_many` runs: how many outputs the caller takes. It may leave those after them VG_NONE.
    int64_t outputs_wanted;
    bool is_sequence;
    bool is_claimed; // while vg_sequential checks its list
    char kind[32];
    vg_shape last_output;      // for the summary; its rank is negative until the module runs
    vg_shape *further_outputs; // the same after the first, for a module from vg_module_create_many
    vg_module_part *parts;     // one allocation with `child_places` and `name_table`; see nn/parts.c
    int64_t *child_places, *name_table;
    int64_t part_count, child_count, part_capacity;
    bool has_dead_parts;
    vg_parameter_list flat;
    bool evaluating; // read it through vg_module_is_training, which a recomputation's repeat answers as before
    struct vg_quantize_report *quantize_report;
    vg_load_report *load_report;
    vg_dtype cast_to;    // for a model whose every weight is Q4_K
    bool was_evaluating; // before a summary or a prediction
    bool is_recomputed;
    vg_tensor sentinel;            // an empty tensor, whose death tells a recomputation that the module is gone
    vg_tensor *first_pass_outputs; // see nn/recompute.c
    void (*release_state)(vg_module *module); // if set, runs when the module ends, while its parts still exist
    max_align_t state[];
};

// vg_forward_many after its checks: plainly, or as a recomputation. After an error, `outputs` are undefined.
void vg_module_run(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs, int64_t wanted);
void vg_module_run_recomputed(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs, int64_t wanted);

// Runs the module's `body` or `head` as vg_forward runs the whole.
vg_tensor vg_forward_part(vg_module *module, vg_forward_function part, vg_tensor input);

// Puts the module and all beneath it into evaluation, or each back into the mode that it had.
void vg_evaluate_for_now(vg_module *module, bool begin);

bool vg_is_batch_norm(const vg_module *module);

// Tells the batch norm layers beneath the module whether to train on the statistics of all ranks.
void vg_share_batch_norms(vg_module *module, bool shared);

// Fills `module->flat` unless it is current. Fails while an error is recorded.
bool vg_module_flatten(vg_module *module);
void vg_parameter_list_free(vg_parameter_list *list);
void vg_parameter_list_outdate(vg_parameter_list *list);

// The part behind item `index`. An outdated list still serves, as long as parts were only added.
static inline const vg_module_part *vg_part_at(const vg_parameter_list *list, int64_t index) {
    return &list->owners[index]->parts[list->places[index]];
}

// vg_set_requires_grad that leaves random values undrawn (core/tensor/draw.h).
void vg_set_trains(vg_tensor tensor, bool trains);

// Freezes a weight, and the bias that was declared with it.
void vg_freeze_weight(const vg_module_part *part);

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

// Appends the part under a copy of `name`.
bool vg_module_add_part(vg_module *module, const char *caller, const char *name, vg_module_part part);

// Adds a tensor with the values of `initial`, which `part` describes, and returns it.
vg_tensor vg_add_tensor(vg_module *module, const char *caller, const char *name, vg_tensor initial,
                        vg_module_part part);

// The tensor of part `place`. A layer reads its tensors from there at each run, because tying replaces them.
static inline vg_tensor vg_own_tensor(const vg_module *module, int64_t place) {
    return module->parts[place].tensor;
}

// Frees a part's name, and its tensor unless that has another name.
void vg_release_part(const vg_module_part *part);

// If `has_dead_parts` is set, takes away the parts whose tensors were destroyed.
void vg_drop_dead_parts(vg_module *module);

static inline bool vg_is_declared_weight(const vg_module_part *part) {
    return part->role == VG_ROLE_WEIGHT || part->role == VG_ROLE_LAYER_WEIGHT;
}

// True for a parameter that was not declared as a weight, but has the shape of one.
bool vg_may_be_weight(const vg_module_part *part);

// The part at a dotted path, or NULL. Records no error.
const vg_module_part *vg_module_find(const vg_module *module, const char *path);

// What follows the last dot of a path, or all of it.
const char *vg_last_name(const char *path);

static inline const vg_module_part *vg_child_part(const vg_module *module, int64_t index) {
    return &module->parts[module->child_places[index]];
}

// Runs the first `end` children in turn.
vg_tensor vg_run_children(vg_module *module, int64_t end, vg_tensor input);

// Adds `child` under the name `index`.
vg_module *vg_module_add_numbered(vg_module *parent, int64_t index, vg_module *child);

// Returns the module; or, if an error came up while it was built, destroys it and returns NULL.
vg_module *vg_module_finish(vg_module *module);

#endif
