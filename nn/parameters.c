// A module's parameters as one list: naming, converting, saving and loading them.
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "nn/module.h"
#include "voxgrad/autograd.h"
#include "voxgrad/safetensors.h"

void vg_parameter_list_free(vg_parameter_list *list) {
    for (int64_t i = 0; i < list->count; i++) free(list->paths[i]);
    free(list->paths);
    free(list->tensors);
    *list = (vg_parameter_list){0};
}

static size_t count_parameters(const vg_module *module) {
    size_t count = 0;
    for (int64_t i = 0; i < module->part_count; i++)
        count += module->parts[i].child ? count_parameters(module->parts[i].child) : 1;
    return count;
}

static bool collect(const vg_module *module, const char *prefix, vg_parameter_list *list) {
    for (int children = 0; children <= 1; children++) {
        for (int64_t i = 0; i < module->part_count; i++) {
            const vg_module_part *part = &module->parts[i];
            if ((part->child != NULL) != children) continue;
            char *path;
            if (asprintf(&path, "%s%s%s", prefix, part->name, children ? "." : "") < 0) return false;
            if (!part->child) {
                list->tensors[list->count] = part->parameter;
                list->paths[list->count++] = path;
                continue;
            }
            bool collected = collect(part->child, path, list);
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
    size_t room = count_parameters(module) + 1;
    *list = (vg_parameter_list){calloc(room, sizeof(vg_tensor)), calloc(room, sizeof(char *)), 0};
    if (list->tensors && list->paths && collect(module, "", list)) return true;
    vg_parameter_list_free(list);
    return vg_fail(module->ctx, VG_ERROR_MEMORY, "parameters: out of memory for a list of %zu", room - 1);
}

vg_tensors vg_parameters(vg_module *module) {
    return vg_module_flatten(module) ? (vg_tensors){module->flat.tensors, module->flat.count} : (vg_tensors){0};
}

const char *vg_parameter_name(vg_module *module, int64_t index) {
    if (!vg_module_flatten(module) ||
        !vg_check_int(module->ctx, "parameter_name", "index", index, 0, module->flat.count - 1))
        return NULL;
    return module->flat.paths[index];
}

static vg_slot *slot_of(vg_tensor tensor) {
    return &tensor.context->tensors.slots[tensor.slot];
}

// Makes every new value with `make` before it replaces any, so that a failure changes nothing.
static bool replace_all(vg_module *module, const char *caller,
                        vg_tensor (*make)(vg_tensor parameter, const char *path, void *argument),
                        void *argument) {
    vg_context *ctx = module->ctx;
    const vg_parameter_list *list = &module->flat;
    int64_t bytes = list->count * (int64_t)sizeof(vg_tensor);
    vg_tensor *values = vg_take_record(ctx, bytes, caller);
    vg_scope scope = vg_no_grad_begin(ctx);
    for (int64_t i = 0; values && i < list->count; i++)
        values[i] = make(list->tensors[i], list->paths[i], argument);
    for (int64_t i = 0; values && i < list->count && vg_ok(ctx); i++) {
        vg_slot *parameter = slot_of(list->tensors[i]), *value = slot_of(values[i]), old = *parameter;
        parameter->array = value->array;
        value->array = old.array;
        if (old.array.buffer != parameter->array.buffer)
            old.array.buffer->version++; // outdates a tape that saved it
        if (parameter->array.dtype == old.array.dtype) continue;
        // Gradients of the old type belong to the old leaf.
        parameter->history = value->history;
        value->history = old.history;
        vg_set_requires_grad(values[i], false);
    }
    vg_scope_end(scope);
    vg_give_record(ctx, values, bytes);
    return vg_ok(ctx);
}

static vg_tensor make_cast(vg_tensor parameter, const char *path, void *dtype) {
    (void)path;
    return vg_set_requires_grad(vg_cast(parameter, *(vg_dtype *)dtype), vg_requires_grad(parameter));
}

bool vg_module_cast(vg_module *module, vg_dtype dtype) {
    if (!vg_module_flatten(module)) return false;
    if (!vg_is_floating(dtype))
        return vg_fail(module->ctx, VG_ERROR_ARGUMENT, "module_cast: dtype must be f32 or f64, but is %s",
                       vg_dtype_name(dtype));
    if (!replace_all(module, "module_cast", make_cast, &dtype)) return false;
    for (int64_t i = 0; i < module->flat.count; i++) vg_clear_grad(module->flat.tensors[i]);
    return true;
}

bool vg_module_save(vg_module *module, const char *path) {
    return vg_module_flatten(module) &&
           vg_safetensors_save(module->ctx, path, (const char *const *)module->flat.paths,
                               vg_parameters(module), NULL);
}

typedef struct source_file {
    vg_safetensors *file;
    const char *path;
} source_file;

static vg_tensor make_loaded(vg_tensor parameter, const char *name, void *argument) {
    const source_file *source = argument;
    vg_context *ctx = parameter.context;
    if (!vg_safetensors_has(source->file, name))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "module_load: %s has no tensor for parameter \"%s\"", source->path,
                name);
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor stored = vg_safetensors_read(source->file, name);
    vg_shape wanted = vg_shape_of(parameter), found = vg_shape_of(stored);
    if (!vg_shape_equal(wanted, found))
        vg_fail(ctx, VG_ERROR_SHAPE, "module_load: parameter \"%s\" is %s, but in %s it is %s", name,
                vg_show_shape(&wanted).text, source->path, vg_show_shape(&found).text);
    return vg_scope_return(scope, vg_cast(stored, vg_dtype_of(parameter)));
}

bool vg_module_load(vg_module *module, const char *path) {
    if (!vg_module_flatten(module)) return false;
    source_file source = {vg_safetensors_open(module->ctx, path), path};
    if (!source.file) return false;
    for (int64_t i = 0; i < vg_safetensors_count(source.file) && vg_ok(module->ctx); i++) {
        const char *name = vg_safetensors_name(source.file, i);
        const vg_module_part *part = vg_module_find(module, name);
        if (!part || part->child)
            vg_fail(module->ctx, VG_ERROR_ARGUMENT,
                    "module_load: %s has tensor \"%s\", which is no parameter of the module", path, name);
    }
    replace_all(module, "module_load", make_loaded, &source);
    vg_safetensors_close(source.file);
    return vg_ok(module->ctx);
}
