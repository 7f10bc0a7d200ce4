// A module's parameters and buffers as one list: naming, replacing and converting them.
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "nn/layers/dense.h"
#include "voxgrad/autograd.h"

static void free_contents(vg_parameter_list *list) {
    for (int64_t i = 0; i < list->total; i++) free(list->paths[i]);
    for (vg_selection *next; list->selections; list->selections = next) {
        next = list->selections->next;
        free(list->selections);
    }
    free(list->paths);
    free(list->owners);
    free(list->tensors);
    free(list->spare);
    *list = (vg_parameter_list){.older = list->older};
}

void vg_parameter_list_free(vg_parameter_list *list) {
    free_contents(list);
    for (vg_parameter_list *old; (old = list->older); free(old)) {
        free_contents(old);
        list->older = old->older;
    }
}

void vg_parameter_list_outdate(vg_parameter_list *list) {
    vg_parameter_list *spare = list->spare;
    if (!spare) return;
    *spare = *list;
    spare->spare = NULL;
    *list = (vg_parameter_list){.older = spare};
}

static size_t count_tensors(const vg_module *module) {
    size_t count = 0;
    for (int64_t i = 0; i < module->part_count; i++)
        count += module->parts[i].child ? count_tensors(module->parts[i].child) : 1;
    return count;
}

static bool collect(vg_module *module, const char *prefix, bool buffers, vg_parameter_list *list) {
    for (int children = 0; children <= 1; children++) {
        for (int64_t i = 0; i < module->part_count; i++) {
            const vg_module_part *part = &module->parts[i];
            if ((part->child != NULL) != children || (!part->child && part->is_buffer != buffers)) continue;
            size_t bytes = strlen(prefix) + strlen(part->name) + sizeof ".";
            char *path = malloc(bytes);
            if (!path) return false;
            snprintf(path, bytes, "%s%s%s", prefix, part->name, children ? "." : "");
            if (!part->child) {
                list->tensors[list->total] = part->tensor;
                list->owners[list->total] = module;
                list->paths[list->total++] = path;
                continue;
            }
            bool collected = collect(part->child, path, buffers, list);
            free(path);
            if (!collected) return false;
        }
    }
    return true;
}

bool vg_module_flatten(vg_module *module) {
    if (!module || !vg_ok(module->ctx)) return false;
    vg_parameter_list *list = &module->flat;
    if (list->tensors) return true;
    size_t room = count_tensors(module) + 1;
    *list = (vg_parameter_list){calloc(room, sizeof(vg_tensor)), calloc(room, sizeof(char *)),
                                .owners = calloc(room, sizeof(vg_module *)), .spare = malloc(sizeof *list),
                                .older = list->older};
    if (list->tensors && list->paths && list->owners && list->spare && collect(module, "", false, list)) {
        list->count = list->total;
        if (collect(module, "", true, list)) return true;
    }
    free_contents(list);
    return vg_fail(module->ctx, VG_ERROR_MEMORY, "parameters: out of memory for a list of %zu", room - 1);
}

vg_tensors vg_parameters(vg_module *module) {
    return vg_module_flatten(module) ? (vg_tensors){module->flat.tensors, module->flat.count} : (vg_tensors){0};
}

vg_tensors vg_module_tensors(vg_module *module) {
    return vg_module_flatten(module) ? (vg_tensors){module->flat.tensors, module->flat.total} : (vg_tensors){0};
}

const char *vg_parameter_name(vg_module *module, int64_t index) {
    if (!vg_module_flatten(module) ||
        !vg_check_int(module->ctx, "parameter_name", "index", index, 0, module->flat.total - 1))
        return NULL;
    return module->flat.paths[index];
}

static vg_dtype first_floating_type(const vg_module *module) {
    vg_dtype found = VG_NO_DTYPE;
    for (int64_t i = 0; i < module->part_count && !vg_is_floating(found); i++)
        found = module->parts[i].child ? first_floating_type(module->parts[i].child)
                                       : vg_dtype_of(module->parts[i].tensor);
    return found;
}

vg_dtype vg_model_dtype(const vg_module *module) {
    for (; module; module = module->parent) {
        vg_dtype found = first_floating_type(module);
        if (vg_is_floating(found)) return found;
        if (module->cast_to) return module->cast_to;
    }
    return VG_F32;
}

static vg_slot *slot_of(vg_tensor tensor) {
    return &tensor.context->tensors.slots[tensor.slot];
}

static vg_module_part *part_at(const vg_module *module, int64_t index) {
    vg_module_part *part = module->flat.owners[index]->parts;
    while (part->child || part->tensor.slot != module->flat.tensors[index].slot) part++;
    return part;
}

void vg_mark_as_base(const vg_module *module, int64_t index) {
    part_at(module, index)->base_version = slot_of(module->flat.tensors[index])->array.buffer->version;
}

bool vg_differs_from_base(const vg_module *module, int64_t index) {
    return part_at(module, index)->base_version != slot_of(module->flat.tensors[index])->array.buffer->version;
}

static void swap_in(vg_tensor target, vg_tensor replacement) {
    vg_slot *parameter = slot_of(target), *value = slot_of(replacement), old = *parameter;
    parameter->array = value->array;
    value->array = old.array;
    vg_array_outdate(target.context, &old.array);
    if (parameter->array.dtype == old.array.dtype) return;
    // Gradients of the old type belong to the old leaf.
    parameter->history = value->history;
    value->history = old.history;
    vg_set_requires_grad(replacement, false);
}

bool vg_module_replace(vg_module *module, const char *caller, vg_replacement make, void *argument) {
    if (!vg_module_flatten(module)) return false;
    vg_context *ctx = module->ctx;
    const vg_parameter_list *list = &module->flat;
    int64_t bytes = list->total * (int64_t)sizeof(vg_tensor);
    vg_tensor *values = vg_take_record(ctx, bytes, caller);
    vg_scope scope = vg_no_grad_begin(ctx);
    for (int64_t i = 0; values && i < list->total && vg_ok(ctx); i++) values[i] = make(module, i, argument);
    for (int64_t i = 0; values && i < list->total && vg_ok(ctx); i++) {
        if (!values[i].context) continue; // VG_NONE
        swap_in(list->tensors[i], values[i]);
        const vg_dense_layer *layer = vg_layer_of_weight(module, i);
        if (layer && vg_is_quantized(vg_dtype_of(layer->weight))) vg_freeze_layer(layer);
    }
    vg_scope_end(scope);
    vg_give_record(ctx, values, bytes);
    return vg_ok(ctx);
}

static vg_tensor make_cast(vg_module *module, int64_t index, void *dtype) {
    vg_tensor tensor = module->flat.tensors[index];
    if (!vg_is_floating(vg_dtype_of(tensor))) return VG_NONE;
    return vg_set_requires_grad(vg_cast(tensor, *(vg_dtype *)dtype), vg_requires_grad(tensor));
}

bool vg_module_cast(vg_module *module, vg_dtype dtype) {
    if (!vg_module_flatten(module)) return false;
    if (!vg_is_floating(dtype))
        return vg_fail(module->ctx, VG_ERROR_ARGUMENT, "module_cast: dtype must be f32 or f64, but is %s%s",
                       vg_dtype_name(dtype), vg_is_quantized(dtype) ? "; see vg_module_quantize" : "");
    if (!vg_module_replace(module, "module_cast", make_cast, &dtype)) return false;
    module->cast_to = dtype;
    for (int64_t i = 0; i < module->flat.count; i++) vg_clear_grad(module->flat.tensors[i]);
    return true;
}
