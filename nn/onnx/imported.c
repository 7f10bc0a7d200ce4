// A module that runs a program. A parameter's name is its path, so each part before a dot becomes a child that
// only holds others, and patterns select in it as they do in a network that is written in C.
#include "nn/onnx/imported.h"

#include <string.h>

#include "program/operators.h"
#include "program/run.h"
#include "voxgrad/autograd.h"
#include "voxgrad/onnx.h"

enum { DEEPEST_PATH = 64 };

// Where a parameter's tensor is. The program asks at each run, because tying replaces tensors.
typedef struct binding {
    struct binding *next;
    vg_value *value;
    const vg_module *owner;
    int64_t place;
} binding;

typedef struct imported {
    vg_program *program;
    binding *bindings;
} imported;

static void forward(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs) {
    vg_program_run(vg_program_of_module(module), inputs, outputs, (int)module->outputs_wanted,
                   vg_module_is_training(module));
}

bool vg_module_is_imported(const vg_module *module) {
    return module && module->forward_many == forward;
}

vg_program *vg_program_of_module(const vg_module *module) {
    if (!vg_module_is_imported(module)) return NULL;
    const imported *self = (const imported *)module->state;
    for (const binding *at = self->bindings; at; at = at->next)
        at->value->tensor = vg_own_tensor(at->owner, at->place);
    return self->program;
}

static void release_program(vg_module *module) {
    vg_program_destroy(((imported *)vg_module_state(module))->program);
}

// ---- From names to paths ----

// True if no part of it is empty, and it leads through nothing but children to a place that is free.
static bool is_free_path(const vg_module *module, char *path) {
    if (strncmp(path, VG_OWN_DOMAIN ".", sizeof VG_OWN_DOMAIN) == 0) return false; // files keep these for us
    int depth = 0;
    for (char *part = path, *dot; (dot = strchr(part, '.')); part = dot + 1) {
        *dot = '\0';
        const vg_module_part *found = vg_module_find(module, path);
        *dot = '.';
        if (dot == part || !dot[1] || ++depth == DEEPEST_PATH || (found && !found->child)) return false;
    }
    return !vg_module_find(module, path);
}

static void replace_characters(char *text, const char *unwanted) {
    while ((text = strpbrk(text, unwanted))) *text = '_';
}

// Returns the parameter's path, in a copy. A name that cannot be one gets underscores, and changes in the
// program.
static char *choose_path(const vg_module *module, vg_program *program, vg_value *value) {
    char *path = vg_program_copy(program, value->name, strlen(value->name));
    if (!path) return NULL;
    replace_characters(path, "|*!");
    if (!is_free_path(module, path)) replace_characters(path, ".");
    if (strcmp(path, value->name) == 0 && !vg_module_find(module, path)) return path;
    vg_rename_value(program, value, path);
    return choose_path(module, program, value);
}

static vg_module *child_named(vg_module *parent, const char *name) {
    const vg_module_part *part = parent ? vg_module_find(parent, name) : NULL;
    if (part) return part->child;
    vg_module *child = parent ? vg_module_create(parent->ctx, NULL, NULL, 0) : NULL;
    if (child && !vg_module_add(parent, name, child)) vg_module_destroy(child);
    return parent && vg_ok(parent->ctx) ? child : NULL;
}

static vg_tensor add_tensor(vg_module *owner, const char *name, const vg_value *value) {
    if (value->is_buffer) return vg_module_add_buffer(owner, name, value->tensor);
    if (value->is_weight)
        return vg_module_add_weight(owner, name, value->tensor,
                                    &(vg_weight_options){.use = value->use, .groups = value->groups});
    vg_tensor tensor = vg_module_add_parameter(owner, name, value->tensor);
    return value->trains ? tensor : vg_set_requires_grad(tensor, false);
}

static void bind(vg_module *module, vg_value *value) {
    imported *self = vg_module_state(module);
    char *name = choose_path(module, self->program, value);
    vg_module *owner = name ? module : NULL;
    for (char *dot; owner && (dot = strchr(name, '.')); name = dot + 1) {
        *dot = '\0';
        owner = child_named(owner, name);
    }
    binding *added = owner ? vg_program_take(self->program, 1, sizeof *added) : NULL;
    vg_tensor tensor = added ? add_tensor(owner, name, value) : VG_NONE;
    if (!added || !vg_ok(module->ctx)) return;
    *added = (binding){self->bindings, value, owner, owner->part_count - 1};
    self->bindings = added;
    vg_tensor_destroy(value->tensor);
    value->tensor = tensor;
    value->is_borrowed = true;
}

// A bias may come after its weight, so this waits until all are there.
static void link_bias(const binding *weight) {
    vg_module_part *part = &weight->owner->parts[weight->place];
    const vg_value *value = weight->value;
    if (!value->is_weight) return;
    if (value->bias && !value->bias->is_buffer) part->bias = value->bias->tensor;
    if (vg_is_quantized(vg_dtype_of(value->tensor))) vg_freeze_weight(part);
}

vg_module *vg_module_of_program(vg_program *program) {
    if (!program) return NULL;
    vg_context *ctx = program->ctx;
    if (program->input_count == 0) vg_fail(ctx, VG_ERROR_UNSUPPORTED, "onnx_load: the model has no input");
    vg_module *module = vg_program_prepare(program)
                            ? vg_module_create_many(ctx, forward, program->input_count, program->output_count,
                                                    &(imported){.program = program}, sizeof(imported))
                            : NULL;
    if (!module) {
        vg_program_destroy(program);
        return NULL;
    }
    module->release_state = release_program;
    // In the order of their use, which is a network's own order more often than the file's is.
    for (const vg_instruction *at = program->first; at; at = at->next)
        for (int i = 0; i < at->input_count && vg_ok(ctx); i++)
            if (at->inputs[i] && at->inputs[i]->role == VG_VALUE_PARAMETER && !at->inputs[i]->is_borrowed)
                bind(module, at->inputs[i]);
    for (const binding *at = ((imported *)vg_module_state(module))->bindings; at && vg_ok(ctx); at = at->next)
        link_bias(at);
    return vg_module_finish(vg_module_set_kind(module, "onnx"));
}

// ---- Describing ----

static vg_onnx_port port_at(vg_value *const *ports, int count, int64_t index) {
    if (index < 0 || index >= count) return (vg_onnx_port){0};
    return (vg_onnx_port){ports[index]->name, ports[index]->dtype, .shape = ports[index]->shape};
}

vg_onnx_port vg_onnx_input(const vg_module *module, int64_t index) {
    const vg_program *program = vg_program_of_module(module);
    return program ? port_at(program->inputs, program->input_count, index) : (vg_onnx_port){0};
}

vg_onnx_port vg_onnx_output(const vg_module *module, int64_t index) {
    const vg_program *program = vg_program_of_module(module);
    return program ? port_at(program->outputs, program->output_count, index) : (vg_onnx_port){0};
}

const char *vg_onnx_metadata(const vg_module *module, const char *key) {
    const vg_program *program = vg_program_of_module(module);
    return program && key ? vg_program_metadata(program, key) : NULL;
}

const char *vg_onnx_operator(int64_t index) {
    const vg_operator *op = index >= 0 ? vg_operator_at(index) : NULL;
    return op ? op->name : NULL;
}
