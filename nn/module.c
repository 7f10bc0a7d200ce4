// The tree of modules.
#include "nn/module.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "graph/recompute.h"
#include "voxgrad/autograd.h"

static void free_tree(vg_module *module) {
    if (module->release_state) module->release_state(module);
    for (int64_t i = 0; i < module->part_count; i++) {
        const vg_module_part *part = &module->parts[i];
        if (part->child)
            free_tree(part->child);
        else
            vg_tensor_destroy(part->tensor);
        free(part->name);
    }
    if (vg_is_valid(module->sentinel)) vg_tensor_destroy(module->sentinel);
    vg_parameter_list_free(&module->flat);
    free(module->quantize_report);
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
    module->last_output.rank = -1;
    if (state) memcpy(module->state, state, state_bytes);
    vg_resource_add(ctx, &module->resource, destroy);
    return module;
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

static void append_text(vg_context *ctx, const char *text) {
    size_t used = strlen(ctx->message);
    snprintf(ctx->message + used, sizeof ctx->message - used, "%s", text);
}

static void append_path(const vg_module *module) {
    const vg_module *parent = module->parent;
    if (parent->parent) {
        append_path(parent);
        append_text(module->ctx, ".");
    }
    for (int64_t i = 0; i < parent->part_count; i++)
        if (parent->parts[i].child == module) append_text(module->ctx, parent->parts[i].name);
}

// The innermost module gets here first.
static void name_in_error(const vg_module *module) {
    static const char opening[] = " (in module ";
    if (!module->parent || strstr(module->ctx->message, opening)) return;
    append_text(module->ctx, opening);
    append_path(module);
    append_text(module->ctx, ")");
}

vg_tensor vg_module_run(vg_module *module, vg_tensor input) {
    vg_context *ctx = module->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    if (!vg_ok(ctx)) return vg_scope_return(scope, vg_failed_tensor(ctx));
    vg_tensor output = module->forward(module, input);
    if (!vg_ok(ctx)) name_in_error(module);
    if (vg_is_valid(output)) module->last_output = vg_shape_of(output);
    return vg_scope_return(scope, output);
}

vg_tensor vg_forward(vg_module *module, vg_tensor input) {
    vg_context *ctx = module ? module->ctx : input.context;
    if (!module || !module->forward)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "forward: the module %s",
                module ? "has no forward function" : "is NULL");
    if (!module || !module->forward || !vg_use(ctx, input, "forward", "input")) return vg_failed_tensor(ctx);
    return (module->is_recomputed ? vg_module_run_recomputed : vg_module_run)(module, input);
}

const vg_module_part *vg_module_find(const vg_module *module, const char *path) {
    size_t length = strcspn(path, ".");
    for (int64_t i = 0; i < module->part_count; i++) {
        const vg_module_part *part = &module->parts[i];
        if (strncmp(part->name, path, length) != 0 || part->name[length]) continue;
        return !path[length] ? part : part->child ? vg_module_find(part->child, path + length + 1) : NULL;
    }
    return NULL;
}

static void outdate_lists(vg_module *module) {
    for (; module; module = module->parent) vg_parameter_list_outdate(&module->flat);
}

static bool add_part(vg_module *module, const char *caller, const char *name, vg_module_part part) {
    vg_context *ctx = module->ctx;
    // Paths and patterns give these characters a meaning, or are free to.
    if (!name || !*name || strpbrk(name, ".|*!"))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: name \"%s\" is empty or has a dot or one of |*!", caller,
                       name ? name : "");
    if (vg_module_find(module, name))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: name \"%s\" is taken", caller, name);
    if (!vg_ok(ctx)) return false;
    vg_module_part *parts = realloc(module->parts, (size_t)(module->part_count + 1) * sizeof *parts);
    if (parts) module->parts = parts;
    if (!parts || !(part.name = strdup(name)))
        return vg_fail(ctx, VG_ERROR_MEMORY, "%s: out of memory for \"%s\"", caller, name);
    parts[module->part_count++] = part;
    outdate_lists(module);
    return true;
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
    if (!add_part(parent, "module_add", name, (vg_module_part){.child = child})) return NULL;
    vg_resource_remove(child->ctx, &child->resource);
    child->parent = parent;
    return child;
}

vg_module *vg_module_add_numbered(vg_module *parent, int64_t index, vg_module *child) {
    char name[24];
    snprintf(name, sizeof name, "%" PRId64, index);
    return vg_module_add(parent, name, child);
}

static vg_tensor add_tensor(vg_module *module, const char *name, vg_tensor initial, bool is_buffer) {
    const char *caller = is_buffer ? "module_add_buffer" : "module_add_parameter";
    vg_context *ctx = module ? module->ctx : initial.context;
    if (!module) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the module is NULL", caller);
    if (!module || !vg_use(ctx, initial, caller, "initial")) return vg_failed_tensor(ctx);
    vg_tensor tensor = vg_detach(initial);
    vg_set_requires_grad(tensor, !is_buffer && !vg_is_quantized(vg_dtype_of(tensor)));
    vg_slot *slot = vg_use(ctx, tensor, caller, "initial");
    // Q4_K memory is wrapped only by vg_module_share, and never changes.
    if (slot && vg_is_wrapped(tensor) && !vg_is_quantized(slot->array.dtype))
        vg_array_unshare(ctx, caller, &slot->array);
    vg_module_part part = {
        .tensor = tensor, .is_buffer = is_buffer, .base_version = slot ? slot->array.buffer->version : 0};
    if (!add_part(module, caller, name, part)) {
        vg_release(tensor);
        return vg_failed_tensor(ctx);
    }
    vg_tensor_set_owner(tensor, VG_OWNER_MODULE);
    return tensor;
}

vg_tensor vg_module_add_parameter(vg_module *module, const char *name, vg_tensor initial) {
    return add_tensor(module, name, initial, false);
}

vg_tensor vg_module_add_buffer(vg_module *module, const char *name, vg_tensor initial) {
    return add_tensor(module, name, initial, true);
}

void vg_module_remove_tensor(vg_module *module, vg_tensor tensor) {
    for (vg_module_part *part = module->parts; part < module->parts + module->part_count; part++) {
        if (part->child || part->tensor.slot != tensor.slot) continue;
        vg_tensor_destroy(part->tensor);
        free(part->name);
        memmove(part, part + 1, (size_t)(module->parts + --module->part_count - part) * sizeof *part);
        outdate_lists(module);
        return;
    }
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

vg_tensor vg_parameter(vg_module *module, const char *path) {
    const vg_module_part *part = require_part(module, path, false);
    return part ? part->tensor : vg_failed_tensor(module ? module->ctx : NULL);
}
