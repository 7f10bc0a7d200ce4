// A module's tensors, or those that finetuning changes, in a safetensors or GGUF file.
#include "nn/files/weights.h"

#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "io/archive.h"
#include "nn/finetune/patterns.h"
#include "nn/layers/dense.h"
#include "voxgrad/autograd.h"
#include "voxgrad/finetune.h"

static bool is_gguf(const char *path) {
    return path && vg_has_extension(path, ".gguf");
}

static const char *last_name(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

static bool is_finetuned(const vg_module *module, int64_t index) {
    const vg_parameter_list *list = &module->flat;
    return index >= list->count || vg_requires_grad(list->tensors[index]) ||
           vg_differs_from_base(module, index) ||
           strncmp(last_name(list->paths[index]), "lora_", strlen("lora_")) == 0;
}

static bool save(vg_module *module, const char *caller, const char *path, const vg_save_options *options,
                 bool is_partial, const char *const *extra_names, vg_tensors extras) {
    if (!vg_module_flatten(module) || (options && !VG_CHECK_RESERVED(module->ctx, caller, options)))
        return false;
    vg_context *ctx = module->ctx;
    const vg_parameter_list *list = &module->flat;
    int64_t room = list->total + extras.count;
    int64_t bytes = (room + 1) * (int64_t)(sizeof(vg_tensor) + sizeof(char *)), count = 0;
    vg_tensor *tensors = vg_take_record(ctx, bytes, caller);
    if (!tensors) return false;
    const char **names = (const char **)(tensors + room);
    vg_scope scope = vg_scope_begin(ctx);
    for (int64_t i = 0; i < list->total; i++) {
        if (is_partial && !is_finetuned(module, i)) continue;
        // GGUF has no u8; loading converts it back.
        bool widens = is_gguf(path) && vg_dtype_of(list->tensors[i]) == VG_U8;
        tensors[count] = widens ? vg_cast(list->tensors[i], VG_I32) : list->tensors[i];
        names[count++] = list->paths[i];
    }
    for (int64_t i = 0; i < extras.count; i++) {
        tensors[count] = extras.items[i];
        names[count++] = extra_names[i];
    }
    if (is_partial && count == 0)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "lora_save: nothing differs from the base, and nothing trains");
    const char *const *metadata = options ? options->metadata : NULL;
    if (is_gguf(path))
        vg_gguf_save(ctx, path, names, (vg_tensors){tensors, count}, &(vg_gguf_options){.metadata = metadata});
    else
        vg_safetensors_save(ctx, path, names, (vg_tensors){tensors, count},
                            &(vg_safetensors_options){.metadata = metadata});
    vg_scope_end(scope);
    vg_give_record(ctx, tensors, bytes);
    return vg_ok(ctx);
}

// A file with adapters in it is a snapshot of a finetuning, not a new base.
static void mark_base(const vg_module *module, const char *skip) {
    for (int64_t i = 0; i < module->flat.count; i++)
        if (vg_adapted_layer(module, i)) return;
    for (int64_t i = 0; i < module->flat.count; i++)
        if (!vg_pattern_selects(skip, module->flat.paths[i])) vg_mark_as_base(module, i);
}

bool vg_module_save(vg_module *module, const char *path, const vg_save_options *options) {
    bool saved = save(module, "module_save", path, options, false, NULL, (vg_tensors){0});
    if (saved) mark_base(module, NULL);
    return saved;
}

bool vg_lora_save(vg_module *module, const char *path, const vg_save_options *options) {
    return save(module, "lora_save", path, options, true, NULL, (vg_tensors){0});
}

bool vg_save_with_extras(vg_module *module, const char *caller, const char *path,
                         const vg_save_options *options, const char *const *names, vg_tensors extras) {
    return save(module, caller, path, options, false, names, extras);
}

vg_weight_file vg_weight_file_open(vg_context *ctx, const char *path) {
    return is_gguf(path) ? (vg_weight_file){.gguf = vg_gguf_open(ctx, path)}
                         : (vg_weight_file){.safetensors = vg_safetensors_open(ctx, path)};
}

void vg_weight_file_close(vg_weight_file file) {
    vg_gguf_close(file.gguf);
    vg_safetensors_close(file.safetensors);
}

vg_tensor vg_weight_file_read(vg_weight_file file, const char *name) {
    return file.gguf ? vg_gguf_read(file.gguf, name) : vg_safetensors_read(file.safetensors, name);
}

const char *vg_weight_file_metadata(vg_weight_file file, const char *key) {
    return file.gguf ? vg_gguf_metadata(file.gguf, key) : vg_safetensors_metadata(file.safetensors, key);
}

// Q4_K, the densest type, takes more than half a byte for each.
bool vg_check_room_for_weights(const vg_file *file, vg_weight_file stored, const char *what, double count) {
    const vg_archive *archive =
        stored.gguf ? (const vg_archive *)stored.gguf : (const vg_archive *)stored.safetensors;
    if (archive && count / 2 > (double)archive->input.size)
        vg_file_fail(file, VG_ERROR_FORMAT,
                     "%s needs at least %.0f weights, which its %" PRId64 " bytes cannot hold", what, count,
                     archive->input.size);
    return vg_ok(file->ctx);
}

bool vg_read_metadata(vg_context *ctx, const char *path, const char *key, char *text, size_t capacity) {
    if (!key || !text || capacity == 0)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "read_metadata: needs a key, and room for the text");
    vg_weight_file file = vg_weight_file_open(ctx, path);
    const char *found = vg_weight_file_metadata(file, key);
    size_t length = (size_t)snprintf(text, capacity, "%s", found ? found : "");
    if (!found) vg_fail(ctx, VG_ERROR_FORMAT, "read_metadata: %s has no \"%s\" in its metadata", path, key);
    if (length >= capacity)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "read_metadata: %s: \"%s\" needs %zu bytes, but there is room for %zu",
                path, key, length + 1, capacity);
    vg_weight_file_close(file);
    return vg_ok(ctx);
}

typedef struct source {
    const char *caller, *path, *skip;
    vg_weight_file file;
    bool is_partial;
} source;

static source open_source(vg_module *module, const char *path, const vg_load_options *options,
                          bool is_partial) {
    source from = {is_partial ? "lora_load" : "module_load", path, options ? options->skip : NULL,
                   .is_partial = is_partial};
    if (options) VG_CHECK_RESERVED(module->ctx, from.caller, options);
    if (from.skip) vg_check_pattern(module, from.caller, from.skip, VG_ANY_TENSOR);
    from.file = vg_weight_file_open(module->ctx, path);
    return from;
}

static const char *name_at(const source *from, int64_t index) {
    return from->file.gguf ? vg_gguf_name(from->file.gguf, index)
                           : vg_safetensors_name(from->file.safetensors, index);
}

static bool has(const source *from, const char *name) {
    return (vg_gguf_has(from->file.gguf, name) || vg_safetensors_has(from->file.safetensors, name)) &&
           !vg_pattern_selects(from->skip, name) &&
           strncmp(name, VG_EXTRA_PREFIX, strlen(VG_EXTRA_PREFIX)) != 0;
}

static vg_tensor make_loaded(vg_module *module, int64_t index, void *argument) {
    const source *from = argument;
    vg_context *ctx = module->ctx;
    const char *name = module->flat.paths[index], *kind = index < module->flat.count ? "parameter" : "buffer";
    if (!has(from, name)) {
        if (!from->is_partial && !vg_pattern_selects(from->skip, name))
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s has no tensor for %s \"%s\"", from->caller, from->path,
                    kind, name);
        return VG_NONE;
    }
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor stored = vg_weight_file_read(from->file, name), current = module->flat.tensors[index];
    vg_shape wanted = vg_shape_of(current), found = vg_shape_of(stored);
    if (!vg_shape_equal(wanted, found))
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: %s \"%s\" is %s, but in %s it is %s", from->caller, kind, name,
                vg_show_shape(&wanted).text, from->path, vg_show_shape(&found).text);
    vg_dtype dtype = vg_dtype_of(current);
    if (vg_is_quantized(vg_dtype_of(stored)) && (vg_is_quantized(dtype) || vg_layer_of_weight(module, index)))
        return vg_scope_return(scope, stored);
    if (vg_is_quantized(dtype) && !from->is_partial)
        return vg_scope_return(scope, vg_quantize_named(stored, from->caller, name));
    return vg_scope_return(
        scope, vg_cast(stored, vg_is_quantized(dtype) ? vg_model_dtype(module->flat.owners[index]) : dtype));
}

static void load(vg_module *module, source *from) {
    const char *name;
    for (int64_t i = 0; vg_ok(module->ctx) && (name = name_at(from, i)); i++) {
        const vg_module_part *part = vg_module_find(module, name);
        if ((!part || part->child) && has(from, name))
            vg_fail(module->ctx, VG_ERROR_ARGUMENT,
                    "%s: %s has tensor \"%s\", which is no parameter of the module%s", from->caller, from->path,
                    name,
                    !from->is_partial && strstr(name, "lora_") ? "; see vg_lora_add and vg_lora_load" : "");
    }
    vg_module_replace(module, from->caller, make_loaded, from);
}

bool vg_module_load(vg_module *module, const char *path, const vg_load_options *options) {
    if (!vg_module_flatten(module)) return false;
    source from = open_source(module, path, options, false);
    load(module, &from);
    if (vg_ok(module->ctx)) mark_base(module, from.skip);
    vg_weight_file_close(from.file);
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
        vg_tensor b = vg_weight_file_read(from->file, name);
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

static bool check_room_for_adapter(vg_context *ctx, const source *from, const vg_dense_layer *layer,
                                   int64_t rank) {
    const vg_shape shape = vg_shape_of(layer->weight);
    double per_rank = (double)shape.dims[0] + (double)vg_shape_span(&shape, 1, shape.rank);
    return vg_check_room_for_weights(&(vg_file){ctx, from->caller, from->path}, from->file,
                                     "the rank of an adapter", (double)rank * per_rank);
}

bool vg_lora_load(vg_module *module, const char *path, const vg_load_options *options) {
    if (!vg_module_flatten(module)) return false;
    vg_context *ctx = module->ctx;
    source from = open_source(module, path, options, true);
    if (vg_ok(ctx) && !name_at(&from, 0)) vg_fail(ctx, VG_ERROR_FORMAT, "lora_load: %s holds no tensor", path);
    // Attaching outdates the module's list, and draws values that the file's then replace.
    const vg_parameter_list before = module->flat;
    vg_rng rng = ctx->rng;
    vg_layer_list added = vg_layer_list_for(module, from.caller);
    for (int64_t i = 0; added.owners && i < before.count && vg_ok(ctx); i++) {
        const vg_dense_layer *layer = vg_as_dense_layer(before.owners[i], before.tensors[i]);
        if (!layer || vg_pattern_selects(from.skip, before.paths[i])) continue;
        int64_t rank = stored_rank(ctx, &from, before.paths[i]);
        if (rank == 0 && !vg_is_none(layer->adapter.a))
            vg_fail(ctx, VG_ERROR_ARGUMENT,
                    "lora_load: \"%s\" has an adapter, but %s has none for it; see vg_lora_remove",
                    before.paths[i], path);
        if (rank > 0 && vg_is_none(layer->adapter.a) && check_room_for_adapter(ctx, &from, layer, rank))
            vg_attach_adapter(added.owners[added.count++] = before.owners[i], rank, 1);
    }
    ctx->rng = rng;
    load(module, &from);
    vg_weight_file_close(from.file);
    return vg_finish_adapting(ctx, &added);
}
