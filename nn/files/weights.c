// Files of weights in any format, and saving a module's tensors, or those that finetuning changes, to one.
#include "nn/files/weights.h"

#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "io/archive.h"
#include "io/pytorch/pytorch.h"
#include "nn/onnx/imported.h"
#include "ops/adapter.h"
#include "program/onnx/onnx.h"
#include "voxgrad/autograd.h"
#include "voxgrad/finetune.h"
#include "voxgrad/onnx.h"

static bool is_gguf(const char *path) {
    return path && vg_has_extension(path, ".gguf");
}

static bool is_finetuned(const vg_module *module, int64_t index) {
    const vg_parameter_list *list = &module->flat;
    return index >= list->count || vg_requires_grad(list->tensors[index]) ||
           vg_differs_from_base(module, index) ||
           strncmp(vg_last_name(list->paths[index]), "lora_", strlen("lora_")) == 0;
}

static bool save(vg_module *module, const char *caller, const char *path, const vg_save_options *options,
                 bool is_partial, const char *const *extra_names, vg_tensors extras) {
    if (!vg_module_flatten(module) || (options && !VG_CHECK_RESERVED(module->ctx, caller, options)))
        return false;
    vg_context *ctx = module->ctx;
    const vg_parameter_list *list = &module->flat;
    int64_t room = list->total + extras.count + 1;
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
    if (!is_partial && vg_module_is_imported(module)) {
        tensors[count] = vg_store_program(&(vg_file){ctx, caller, path}, vg_program_of_module(module));
        names[count++] = VG_NETWORK_TENSOR;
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
void vg_mark_base(const vg_module *module, const vg_tensor *loaded) {
    for (int64_t i = 0; i < module->flat.count; i++)
        if (vg_adapter_of(module->flat.tensors[i])) return;
    for (int64_t i = 0; i < module->flat.count; i++)
        if (!loaded || !vg_is_none(loaded[i])) vg_mark_as_base(module, i);
}

bool vg_module_save(vg_module *module, const char *path, const vg_save_options *options) {
    bool saved = save(module, "module_save", path, options, false, NULL, (vg_tensors){0});
    if (saved) vg_mark_base(module, NULL);
    return saved;
}

bool vg_lora_save(vg_module *module, const char *path, const vg_save_options *options) {
    return save(module, "lora_save", path, options, true, NULL, (vg_tensors){0});
}

bool vg_save_with_extras(vg_module *module, const char *caller, const char *path,
                         const vg_save_options *options, const char *const *names, vg_tensors extras) {
    return save(module, caller, path, options, false, names, extras);
}

// The content tells the other two formats apart, because a safetensors file may well be called "model.pt".
vg_weight_file vg_weight_file_open(vg_context *ctx, const char *path) {
    if (is_gguf(path)) return (vg_weight_file){.gguf = vg_gguf_open(ctx, path)};
    if (vg_ok(ctx) && vg_pytorch_recognizes(path))
        return (vg_weight_file){.pytorch = vg_pytorch_open(ctx, path)};
    return (vg_weight_file){.safetensors = vg_safetensors_open(ctx, path)};
}

static vg_archive *archive_of(vg_weight_file file) {
    if (file.gguf) return (vg_archive *)file.gguf;
    return file.pytorch ? (vg_archive *)file.pytorch : (vg_archive *)file.safetensors;
}

void vg_weight_file_close(vg_weight_file file) {
    vg_archive_close(archive_of(file));
}

const char *vg_weight_file_name(vg_weight_file file, int64_t index) {
    return vg_archive_name(archive_of(file), index);
}

vg_tensor vg_weight_file_read(vg_weight_file file, const char *name) {
    if (file.gguf) return vg_gguf_read(file.gguf, name);
    return file.pytorch ? vg_pytorch_read(file.pytorch, name) : vg_safetensors_read(file.safetensors, name);
}

const char *vg_weight_file_metadata(vg_weight_file file, const char *key) {
    return file.gguf ? vg_gguf_metadata(file.gguf, key) : vg_safetensors_metadata(file.safetensors, key);
}

// Q4_K, the densest type, takes more than half a byte for each.
bool vg_check_room_for_weights(const vg_file *file, vg_weight_file stored, const char *what, double count) {
    const vg_archive *archive = archive_of(stored);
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
