// Building an imported module: from ONNX, or from a file of weights that holds its program.
#include <string.h>

#include "core/options.h"
#include "nn/files/weights.h"
#include "nn/onnx/imported.h"
#include "program/onnx/onnx.h"
#include "voxgrad/finetune.h"
#include "voxgrad/onnx.h"

vg_module *vg_onnx_load(vg_context *ctx, const char *path, const vg_onnx_load_options *options) {
    const vg_file file = {ctx, "onnx_load", path};
    if (options && !VG_CHECK_RESERVED(ctx, file.caller, options)) return NULL;
    vg_program *program = vg_import_onnx(&file);
    if (program) program->any_size = options && options->any_size;
    return vg_module_of_program(program);
}

static void read_parameter(const vg_file *file, vg_weight_file stored, vg_value *value) {
    vg_tensor tensor = vg_weight_file_read(stored, value->name);
    vg_shape shape = vg_shape_of(tensor);
    vg_dtype dtype = vg_dtype_of(tensor), declared = value->dtype;
    if (!vg_shape_equal(shape, value->shape) || !(vg_is_floating(dtype) || vg_is_quantized(dtype)))
        vg_file_fail(file, VG_ERROR_SHAPE, "its network needs \"%s\" as floats %s, but it is %s %s",
                     value->name, vg_show_shape(&value->shape).text, vg_dtype_name(dtype),
                     vg_show_shape(&shape).text);
    vg_set_constant(value, tensor);
    value->dtype = declared;
    vg_release(tensor);
}

vg_module *vg_imported_module_load(vg_context *ctx, const char *path) {
    const vg_file file = {ctx, "imported_module_load", path};
    if (!vg_check_path(&file)) return NULL;
    vg_weight_file stored = vg_weight_file_open(ctx, path);
    bool has_network = false;
    int64_t unread = 0;
    for (const char *name; (name = vg_weight_file_name(stored, unread)); unread++)
        has_network |= strcmp(name, VG_NETWORK_TENSOR) == 0;
    if (!has_network)
        vg_file_fail(&file, VG_ERROR_FORMAT, "it holds weights, but no imported network; see vg_module_load");
    vg_tensor network = vg_weight_file_read(stored, VG_NETWORK_TENSOR);
    vg_program *program = vg_restore_program(&file, network);
    vg_release(network);
    for (vg_value *value = program ? program->values : NULL; value && vg_ok(ctx); value = value->next) {
        if (value->role != VG_VALUE_PARAMETER || !value->uses) continue;
        read_parameter(&file, stored, value);
        unread--;
    }
    vg_weight_file_close(stored);
    vg_module *module = vg_module_of_program(program);
    // Whatever else the file holds must be adapters, or the state of a training.
    if (module && unread > 1) vg_lora_load(module, path, NULL);
    return vg_module_finish(module);
}
