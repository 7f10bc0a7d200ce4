// The tree of modules.
#include "nn/module.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "graph/recompute.h"

enum { MOST_TENSORS = 1 << 16 }; // that a module takes, or gives

static void free_tree(vg_module *module) {
    if (module->release_state) module->release_state(module);
    for (int64_t i = 0; i < module->part_count; i++) {
        const vg_module_part *part = &module->parts[i];
        if (part->child) free_tree(part->child);
        vg_release_part(part);
    }
    if (vg_is_valid(module->sentinel)) vg_tensor_destroy(module->sentinel);
    vg_parameter_list_free(&module->flat);
    free(module->quantize_report);
    free(module->load_report);
    free(module->further_outputs);
    free(module->parts);
    free(module);
}

static void destroy(vg_resource *resource) {
    vg_module *module = (vg_module *)resource;
    vg_resource_remove(module->ctx, resource);
    free_tree(module);
}

void vg_module_destroy(vg_module *module) {
    if (module && module->parent)
        vg_fail(module->ctx, VG_ERROR_ARGUMENT, "module_destroy: the module has a parent, which frees it");
    else if (module)
        destroy(&module->resource);
}

vg_module *vg_module_create(vg_context *ctx, vg_forward_function forward, const void *state,
                            size_t state_bytes) {
    if (!state && state_bytes)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "module_create: state is NULL but has %zu bytes", state_bytes);
    if (!vg_ok(ctx)) return NULL;
    vg_module *module = state_bytes < SIZE_MAX / 2 ? calloc(1, sizeof *module + state_bytes) : NULL;
    if (!module) {
        vg_fail(ctx, VG_ERROR_MEMORY, "module_create: out of memory for a state of %zu bytes", state_bytes);
        return NULL;
    }
    module->ctx = ctx;
    module->forward = forward;
    module->input_count = module->output_count = forward ? 1 : 0;
    module->last_output.rank = -1;
    if (state) memcpy(module->state, state, state_bytes);
    vg_resource_add(ctx, &module->resource, destroy);
    return module;
}

vg_module *vg_module_create_many(vg_context *ctx, vg_forward_many_function forward, int64_t input_count,
                                 int64_t output_count, const void *state, size_t state_bytes) {
    const char *caller = "module_create_many";
    if (!forward) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: forward is NULL", caller);
    vg_check_int(ctx, caller, "input_count", input_count, 1, MOST_TENSORS);
    vg_check_int(ctx, caller, "output_count", output_count, 1, MOST_TENSORS);
    vg_module *module = vg_module_create(ctx, NULL, state, state_bytes);
    if (!module) return NULL;
    module->forward_many = forward;
    module->input_count = input_count;
    module->output_count = output_count;
    if (output_count > 1 && !(module->further_outputs = calloc((size_t)output_count - 1, sizeof(vg_shape))))
        vg_fail(ctx, VG_ERROR_MEMORY, "%s: out of memory for %" PRId64 " outputs", caller, output_count);
    return vg_module_finish(module);
}

vg_module *vg_module_finish(vg_module *module) {
    if (module && vg_ok(module->ctx)) return module;
    vg_module_destroy(module);
    return NULL;
}

vg_module *vg_module_set_kind(vg_module *module, const char *kind) {
    if (module) snprintf(module->kind, sizeof module->kind, "%s", kind ? kind : "");
    return module;
}

void *vg_module_state(vg_module *module) {
    return module ? module->state : NULL;
}

vg_module *vg_module_add(vg_module *parent, const char *name, vg_module *child) {
    if (!parent || !child) {
        vg_fail(parent  ? parent->ctx
                : child ? child->ctx
                        : NULL,
                VG_ERROR_ARGUMENT, "module_add: the %s is NULL", parent ? "child" : "parent");
        return NULL;
    }
    const vg_module *root = parent;
    while (root->parent) root = root->parent;
    const char *fault = child->ctx != parent->ctx ? "belongs to another context"
                        : child->parent           ? "has a parent already"
                        : child == root           ? "would contain itself"
                                                  : NULL;
    if (fault) vg_fail(parent->ctx, VG_ERROR_ARGUMENT, "module_add: child \"%s\" %s", name ? name : "", fault);
    if (!vg_module_add_part(parent, "module_add", name, (vg_module_part){.child = child})) return NULL;
    vg_resource_remove(child->ctx, &child->resource);
    child->parent = parent;
    return child;
}

vg_module *vg_module_add_numbered(vg_module *parent, int64_t index, vg_module *child) {
    char name[24];
    snprintf(name, sizeof name, "%" PRId64, index);
    return vg_module_add(parent, name, child);
}

void vg_module_set_training(vg_module *module, bool training) {
    if (!module) return;
    module->evaluating = !training;
    for (int64_t i = 0; i < module->part_count; i++) vg_module_set_training(module->parts[i].child, training);
}

void vg_evaluate_for_now(vg_module *module, bool begin) {
    if (begin) module->was_evaluating = module->evaluating;
    module->evaluating = begin || module->was_evaluating;
    for (int64_t i = 0; i < module->part_count; i++)
        if (module->parts[i].child) vg_evaluate_for_now(module->parts[i].child, begin);
}

bool vg_module_is_training(const vg_module *module) {
    return module && !vg_recompute_recall(module->ctx, &module->evaluating);
}

static const vg_module_part *require_part(vg_module *module, const char *path, bool is_child) {
    const vg_module_part *part = module && path ? vg_module_find(module, path) : NULL;
    if (part && (part->child != NULL) == is_child) return part;
    if (module)
        vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: the module has no %s \"%s\"",
                is_child ? "module_child" : "parameter", is_child ? "child" : "parameter", path ? path : "");
    return NULL;
}

vg_module *vg_module_child(vg_module *module, const char *path) {
    const vg_module_part *part = require_part(module, path, true);
    return part ? part->child : NULL;
}

int64_t vg_module_child_count(const vg_module *module) {
    return module ? module->child_count : 0;
}

static const vg_module_part *require_child(const vg_module *module, const char *caller, int64_t index) {
    if (module && index >= 0 && index < module->child_count) return vg_child_part(module, index);
    if (module)
        vg_fail(module->ctx, VG_ERROR_ARGUMENT,
                "%s: index is %" PRId64 ", but the module has %" PRId64 " children", caller, index,
                module->child_count);
    return NULL;
}

vg_module *vg_module_child_at(vg_module *module, int64_t index) {
    const vg_module_part *part = require_child(module, "module_child_at", index);
    return part ? part->child : NULL;
}

const char *vg_module_child_name(const vg_module *module, int64_t index) {
    const vg_module_part *part = require_child(module, "module_child_name", index);
    return part ? part->name : NULL;
}

vg_tensor vg_parameter(vg_module *module, const char *path) {
    const vg_module_part *part = require_part(module, path, false);
    return part ? part->tensor : vg_failed_tensor(module ? module->ctx : NULL);
}
