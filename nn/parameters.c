// A module's parameters and buffers as one list: naming, replacing and converting them.
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "nn/module.h"
#include "ops/adapter.h"
#include "voxgrad/autograd.h"

static void free_contents(vg_parameter_list *list) {
    for (int64_t i = 0; list->paths && i < list->name_count; i++) free(list->paths[i]);
    for (vg_selection *next; list->selections; list->selections = next) {
        next = list->selections->next;
        free(list->selections);
    }
    free(list->paths);
    free(list->owners);
    free(list->places);
    free(list->firsts);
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

static size_t count_names(const vg_module *module) {
    size_t count = 0;
    for (int64_t i = 0; i < module->part_count; i++)
        count += module->parts[i].child ? count_names(module->parts[i].child) : 1;
    return count;
}

// First paths fill the list from its start, and further ones from `*back` downwards, until the two meet.
static void add_item(vg_parameter_list *list, int64_t *back, vg_module *owner, int64_t place, char *path) {
    const vg_module_part *part = &owner->parts[place];
    int64_t first = part->held->listed_at;
    bool is_listed = first < list->total && list->tensors[first].slot == part->tensor.slot;
    int64_t index = is_listed ? --*back : list->total++;
    if (!is_listed) part->held->listed_at = index;
    list->tensors[index] = part->tensor;
    list->paths[index] = path;
    list->owners[index] = owner;
    list->places[index] = place;
    list->firsts[index] = part->held->listed_at;
}

static bool collect(vg_module *module, const char *prefix, bool buffers, vg_parameter_list *list,
                    int64_t *back) {
    for (int children = 0; children <= 1; children++) {
        for (int64_t i = 0; i < module->part_count; i++) {
            const vg_module_part *part = &module->parts[i];
            if ((part->child != NULL) != children || (!part->child && part->is_buffer != buffers)) continue;
            size_t bytes = strlen(prefix) + strlen(part->name) + sizeof ".";
            char *path = malloc(bytes);
            if (!path) return false;
            snprintf(path, bytes, "%s%s%s", prefix, part->name, children ? "." : "");
            if (!part->child) {
                add_item(list, back, module, i, path);
                continue;
            }
            bool collected = collect(part->child, path, buffers, list, back);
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
    size_t room = count_names(module) + 1;
    int64_t back = (int64_t)room - 1;
    *list = (vg_parameter_list){.tensors = calloc(room, sizeof(vg_tensor)),
                                .paths = calloc(room, sizeof(char *)),
                                .owners = calloc(room, sizeof(vg_module *)),
                                .places = calloc(room, sizeof(int64_t)),
                                .firsts = calloc(room, sizeof(int64_t)),
                                .name_count = back,
                                .spare = malloc(sizeof *list),
                                .older = list->older};
    if (list->tensors && list->paths && list->owners && list->places && list->firsts && list->spare &&
        collect(module, "", false, list, &back)) {
        list->count = list->total;
        if (collect(module, "", true, list, &back)) return true;
    }
    free_contents(list);
    vg_fail(module->ctx, VG_ERROR_MEMORY, "parameters: out of memory for a list of %zu", room - 1);
    return false;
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

bool vg_set_lazy_init(vg_context *ctx, bool enabled) {
    if (!ctx) return false;
    bool previous = ctx->lazy_init;
    ctx->lazy_init = enabled;
    return previous;
}

void vg_set_trains(vg_tensor tensor, bool trains) {
    if (!vg_is_valid(tensor)) return;
    vg_buffer *buffer = vg_slot_at(tensor)->array.buffer;
    struct vg_draw *undrawn = buffer->undrawn;
    buffer->undrawn = NULL;
    vg_set_requires_grad(tensor, trains);
    buffer->undrawn = undrawn;
}

void vg_freeze_weight(const vg_module_part *part) {
    vg_set_trains(part->tensor, false);
    vg_set_trains(part->bias, false);
}

void vg_mark_as_base(const vg_module *module, int64_t index) {
    const vg_module_part *part = vg_part_at(&module->flat, index);
    part->held->base_version = vg_slot_at(part->tensor)->array.buffer->version;
}

bool vg_differs_from_base(const vg_module *module, int64_t index) {
    const vg_module_part *part = vg_part_at(&module->flat, index);
    return part->held->base_version != vg_slot_at(part->tensor)->array.buffer->version;
}

static void swap_in(vg_tensor target, vg_tensor replacement) {
    vg_slot *parameter = vg_slot_at(target), *value = vg_slot_at(replacement), old = *parameter;
    parameter->array = value->array;
    value->array = old.array;
    vg_array_outdate(target.context, &old.array);
    if (parameter->array.dtype == old.array.dtype) return;
    // Gradients of the old type belong to the old leaf.
    parameter->history = value->history;
    value->history = old.history;
    vg_set_trains(replacement, false);
}

bool vg_module_replace(vg_module *module, const char *caller, vg_replacement make, void *argument) {
    if (!vg_module_flatten(module)) return false;
    vg_context *ctx = module->ctx;
    const vg_parameter_list *list = &module->flat;
    int64_t bytes = list->total * (int64_t)sizeof(vg_tensor);
    vg_tensor *values = vg_take_record(ctx, bytes, caller);
    vg_scope scope = vg_no_grad_begin(ctx);
    for (int64_t i = 0; values && i < list->total && vg_ok(ctx); i++) values[i] = make(module, i, argument);
    for (int64_t i = 0; values && i < list->total && vg_ok(ctx); i++)
        if (values[i].context) swap_in(list->tensors[i], values[i]); // unless it is VG_NONE
    for (int64_t i = 0; values && i < list->name_count && vg_ok(ctx); i++)
        if (values[list->firsts[i]].context && vg_is_quantized(vg_dtype_of(list->tensors[i])))
            vg_freeze_weight(vg_part_at(list, i));
    vg_scope_end(scope);
    vg_give_record(ctx, values, bytes);
    return vg_ok(ctx);
}

static vg_tensor make_cast(vg_module *module, int64_t index, void *dtype) {
    vg_tensor tensor = module->flat.tensors[index];
    if (!vg_is_floating(vg_dtype_of(tensor))) return VG_NONE;
    return vg_set_requires_grad(vg_cast_without_adapter(tensor, *(vg_dtype *)dtype), vg_requires_grad(tensor));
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
