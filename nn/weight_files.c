// A module's tensors, or those that finetuning changes, in a safetensors or GGUF file.
#include <string.h>

#include "core/arithmetic.h"
#include "io/file.h"
#include "nn/dense_layers.h"
#include "voxgrad/autograd.h"
#include "voxgrad/finetune.h"
#include "voxgrad/gguf.h"
#include "voxgrad/safetensors.h"

static bool is_gguf(const char *path) {
    return path && vg_has_extension(path, ".gguf");
}

static bool save(vg_context *ctx, const char *path, char *const *paths, vg_tensors tensors) {
    const char *const *names = (const char *const *)paths;
    return is_gguf(path) ? vg_gguf_save(ctx, path, names, tensors, NULL)
                         : vg_safetensors_save(ctx, path, names, tensors, NULL);
}

bool vg_module_save(vg_module *module, const char *path) {
    return vg_module_flatten(module) &&
           save(module->ctx, path, module->flat.paths, (vg_tensors){module->flat.tensors, module->flat.total});
}

static const char *last_name(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

bool vg_lora_save(vg_module *module, const char *path) {
    if (!vg_module_flatten(module)) return false;
    const vg_parameter_list *list = &module->flat;
    int64_t bytes = (list->total + 1) * (int64_t)(sizeof(vg_tensor) + sizeof(char *)), count = 0;
    vg_tensor *tensors = vg_take_record(module->ctx, bytes, "lora_save");
    if (!tensors) return false;
    char **paths = (char **)(tensors + list->total);
    for (int64_t i = 0; i < list->total; i++) {
        if (i < list->count && !vg_requires_grad(list->tensors[i]) &&
            strncmp(last_name(list->paths[i]), "lora_", 5) != 0)
            continue;
        tensors[count] = list->tensors[i];
        paths[count++] = list->paths[i];
    }
    if (count == 0)
        vg_fail(module->ctx, VG_ERROR_ARGUMENT,
                "lora_save: the module has no adapter, and nothing in it trains");
    save(module->ctx, path, paths, (vg_tensors){tensors, count});
    vg_give_record(module->ctx, tensors, bytes);
    return vg_ok(module->ctx);
}

// One of the two files is open.
typedef struct source {
    const char *caller, *path;
    vg_safetensors *safetensors;
    vg_gguf *gguf;
    bool is_partial;
} source;

static source open_source(const vg_module *module, const char *caller, const char *path) {
    if (is_gguf(path)) return (source){caller, path, .gguf = vg_gguf_open(module->ctx, path)};
    return (source){caller, path, .safetensors = vg_safetensors_open(module->ctx, path)};
}

static void close_source(const source *from) {
    vg_gguf_close(from->gguf);
    vg_safetensors_close(from->safetensors);
}

static const char *name_at(const source *from, int64_t index) {
    return from->gguf ? vg_gguf_name(from->gguf, index) : vg_safetensors_name(from->safetensors, index);
}

static bool has(const source *from, const char *name) {
    return vg_gguf_has(from->gguf, name) || vg_safetensors_has(from->safetensors, name);
}

static vg_tensor read_tensor(const source *from, const char *name) {
    return from->gguf ? vg_gguf_read(from->gguf, name) : vg_safetensors_read(from->safetensors, name);
}

static vg_tensor make_loaded(vg_module *module, int64_t index, void *argument) {
    const source *from = argument;
    vg_context *ctx = module->ctx;
    const char *name = module->flat.paths[index], *kind = index < module->flat.count ? "parameter" : "buffer";
    if (!has(from, name)) {
        if (!from->is_partial)
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s has no tensor for %s \"%s\"", from->caller, from->path,
                    kind, name);
        return VG_NONE;
    }
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor stored = read_tensor(from, name), current = module->flat.tensors[index];
    vg_shape wanted = vg_shape_of(current), found = vg_shape_of(stored);
    if (!vg_shape_equal(wanted, found))
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: %s \"%s\" is %s, but in %s it is %s", from->caller, kind, name,
                vg_show_shape(&wanted).text, from->path, vg_show_shape(&found).text);
    if (vg_dtype_of(stored) == VG_Q4_K && vg_layer_of_weight(module, index))
        return vg_scope_return(scope, stored);
    if (vg_dtype_of(current) == VG_Q4_K)
        return vg_scope_return(scope, vg_quantize_named(stored, from->caller, name));
    return vg_scope_return(scope, vg_cast(stored, vg_dtype_of(current)));
}

static void load(vg_module *module, source *from) {
    const char *name;
    for (int64_t i = 0; vg_ok(module->ctx) && (name = name_at(from, i)); i++) {
        const vg_module_part *part = vg_module_find(module, name);
        if (!part || part->child)
            vg_fail(module->ctx, VG_ERROR_ARGUMENT,
                    "%s: %s has tensor \"%s\", which is no parameter of the module%s", from->caller, from->path,
                    name,
                    !from->is_partial && strstr(name, "lora_") ? "; see vg_lora_add and vg_lora_load" : "");
    }
    vg_module_replace(module, from->caller, make_loaded, from);
}

bool vg_module_load(vg_module *module, const char *path) {
    if (!vg_module_flatten(module)) return false;
    source from = open_source(module, "module_load", path);
    load(module, &from);
    close_source(&from);
    return vg_ok(module->ctx);
}

// The rank of the adapter that the file has for the weight at `path`; 0 if it has none.
static int64_t stored_rank(vg_context *ctx, const source *from, const char *path) {
    static const char *const parts[] = {"lora_A", "lora_alpha", "lora_B"};
    int prefix = (int)(last_name(path) - path), found = 0;
    int64_t bytes = prefix + (int64_t)sizeof "lora_alpha", rank = 0;
    char *name = vg_take_record(ctx, bytes, from->caller);
    for (int i = 0; name && i < VG_COUNT_OF(parts); i++) {
        snprintf(name, (size_t)bytes, "%.*s%s", prefix, path, parts[i]);
        found += has(from, name);
    }
    if (found == VG_COUNT_OF(parts)) {
        vg_tensor b = read_tensor(from, name);
        rank = vg_numel(b) > 0 ? vg_shape_of(b).dims[1] : 0;
        vg_release(b);
    }
    if (found && rank == 0)
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s: in %s, the adapter of \"%s\" needs lora_A, lora_alpha and a matrix lora_B", from->caller,
                from->path, path);
    vg_give_record(ctx, name, bytes);
    return rank;
}

// Attaching an adapter leaves the earlier items of the flattened list, and so its weight, where they were.
bool vg_lora_load(vg_module *module, const char *path) {
    if (!vg_module_flatten(module)) return false;
    vg_context *ctx = module->ctx;
    source from = open_source(module, "lora_load", path);
    from.is_partial = true;
    vg_layer_list added = vg_layer_list_for(module, from.caller);
    for (int64_t i = 0; added.owners && vg_module_flatten(module) && i < module->flat.count; i++) {
        const vg_dense_layer *layer = vg_layer_of_weight(module, i);
        int64_t rank = layer ? stored_rank(ctx, &from, module->flat.paths[i]) : 0;
        if (rank == 0 || !vg_is_none(layer->adapter.a)) continue;
        added.owners[added.count] = module->flat.owners[i];
        vg_attach_adapter(added.owners[added.count++], rank, 1);
    }
    load(module, &from);
    close_source(&from);
    return vg_finish_adapting(ctx, &added);
}
