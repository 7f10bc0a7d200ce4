// Exporting a module: a copy of its program if it was imported, and else a trace of its forward function.
#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "graph/node.h"
#include "io/saving.h"
#include "nn/onnx/imported.h"
#include "ops/adapter.h"
#include "program/onnx/onnx.h"
#include "program/onnx/tensors.h"
#include "program/passes/passes.h"
#include "program/run.h"
#include "program/trace/trace.h"
#include "voxgrad/autograd.h"
#include "voxgrad/onnx.h"

// ---- An imported module ----

static void pin_to_evaluation(vg_instruction *node) {
    vg_program *program = node->program;
    if (vg_is_op(node, "Dropout")) node->input_count = 1;
    if (!vg_is_op(node, "BatchNormalization")) return;
    vg_remove_attribute(node, "training_mode");
    // Its further results are the new running statistics, which in evaluation are the old ones.
    for (int i = 1; i < node->output_count; i++) {
        vg_instruction *copy = node->outputs[i] ? vg_insert_instruction(program, node, 1) : NULL;
        if (!copy) continue;
        vg_rewrite(copy, "Identity", VG_VALUES(node->inputs[2 + i]));
        copy->outputs[0] = node->outputs[i];
        copy->outputs[0]->producer = copy;
    }
    node->output_count = 1;
}

static void open_axes(vg_value *const *ports, int count, bool batch, bool sides) {
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < ports[i]->shape.rank; axis++)
            if (axis == 0 ? batch : axis >= 2 && sides) ports[i]->shape.dims[axis] = -1;
}

// The sizes of the outputs come from a forward pass, which also checks the examples.
static void fix_axes(const vg_file *file, vg_module *module, vg_program *copy, vg_tensors examples) {
    const vg_program *source = vg_program_of_module(module);
    vg_tensor *outputs = vg_program_take(copy, copy->output_count, sizeof(vg_tensor));
    vg_evaluate_for_now(module, true);
    vg_forward_many(module, examples, outputs, copy->output_count);
    vg_evaluate_for_now(module, false);
    if (!vg_ok(file->ctx)) return;
    for (int i = 0; i < copy->input_count; i++) copy->inputs[i]->shape = vg_shape_of(examples.items[i]);
    for (int i = 0; i < copy->output_count; i++) copy->outputs[i]->shape = vg_shape_of(outputs[i]);
    int64_t batch = copy->inputs[0]->shape.dims[0];
    if (vg_takes_any_batch(source) && !vg_runs_whole_batches(source) && batch != 1)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "the imported graph has a batch of 1 written into it, but the examples have %" PRId64,
                     batch);
}

static vg_program *copy_imported(const vg_file *file, vg_module *module, vg_tensors examples, bool is_fixed) {
    const vg_program *source = vg_program_of_module(module);
    vg_program *copy = vg_restore_program(file, vg_store_program(file, source));
    if (!copy) return NULL;
    for (vg_value *value = copy->values; value; value = value->next) {
        if (value->role != VG_VALUE_PARAMETER) continue;
        // The writer converts the values, so a module that was cast still fits the types in its graph.
        value->tensor = vg_effective_weight(vg_find_value(source, value->name)->tensor);
        value->is_borrowed = true;
    }
    for (vg_instruction *at = copy->first; at; at = at->next) pin_to_evaluation(at);
    if (!is_fixed) {
        open_axes(copy->inputs, copy->input_count, vg_runs_whole_batches(source), source->any_size);
        open_axes(copy->outputs, copy->output_count, vg_runs_whole_batches(source), source->any_size);
    } else if (examples.count) {
        fix_axes(file, module, copy, examples);
    }
    return copy;
}

// ---- Any other module ----

static void run_module(void *module, const vg_tensor *inputs, vg_tensor *outputs) {
    vg_forward_many(module, (vg_tensors){inputs, vg_module_input_count(module)}, outputs,
                    vg_module_output_count(module));
}

static vg_program *trace_module(const vg_file *file, vg_module *module, vg_tensors examples, bool is_fixed) {
    if (!vg_module_flatten(module)) return NULL;
    const vg_traced_function function = {run_module,
                                         module,
                                         (int)vg_module_output_count(module),
                                         {module->flat.tensors, module->flat.total},
                                         module->flat.paths};
    vg_evaluate_for_now(module, true);
    vg_program *program = vg_trace_function(file->ctx, &function, examples, !is_fixed);
    vg_evaluate_for_now(module, false);
    vg_explain_error(file->ctx, file->caller, file->path);
    return program;
}

// ---- Names ----

static int count_ports_named(const vg_program *program, const char *name, const vg_value *except) {
    int count = 0;
    for (int i = 0; i < program->input_count + program->output_count; i++) {
        const vg_value *port =
            i < program->input_count ? program->inputs[i] : program->outputs[i - program->input_count];
        count += port != except && strcmp(port->name, name) == 0;
    }
    return count;
}

static void name_port(const vg_file *file, vg_program *program, vg_value *port, const char *name) {
    vg_value *holder = vg_find_value(program, name);
    if (!holder) {
        vg_rename_value(program, port, name);
        return;
    }
    // The table of names never forgets one, so the holder may have moved on already.
    bool is_held = holder != port && strcmp(holder->name, name) == 0;
    if (is_held && holder->role == VG_VALUE_PARAMETER)
        vg_file_fail(file, VG_ERROR_ARGUMENT, "the name \"%s\" is that of a parameter", name);
    if (is_held) vg_rename_value(program, holder, NULL);
    const char *copy = vg_program_copy(program, name, strlen(name));
    if (copy) port->name = copy;
}

static bool check_names(const vg_file *file, const char *option, const char *const *names, int64_t wanted) {
    int64_t count = 0;
    for (; names && names[count]; count++)
        if (!*names[count] || strlen(names[count]) >= VG_ONNX_NAME_BYTES)
            return vg_file_fail(file, VG_ERROR_ARGUMENT, "each of %s must have from 1 to %d bytes", option,
                                VG_ONNX_NAME_BYTES - 1);
    return !names || count == wanted ||
           vg_file_fail(file, VG_ERROR_ARGUMENT, "%s has %" PRId64 " names, but the module needs %" PRId64,
                        option, count, wanted);
}

static void name_ports(const vg_file *file, vg_program *program, const vg_onnx_save_options *options) {
    vg_value *const *ports[] = {program->inputs, program->outputs};
    const char *const *names[] = {options->input_names, options->output_names};
    for (int side = 0; side < 2; side++)
        for (int i = 0; names[side] && names[side][i]; i++)
            name_port(file, program, ports[side][i], names[side][i]);
    for (int side = 0; side < 2; side++)
        for (int i = 0; names[side] && names[side][i] && vg_ok(file->ctx); i++)
            if (strcmp(ports[side][i]->name, names[side][i]) != 0 ||
                count_ports_named(program, names[side][i], ports[side][i]))
                vg_file_fail(file, VG_ERROR_ARGUMENT, "the name \"%s\" does not stand for exactly one port",
                             names[side][i]);
}

// ---- The file ----

static bool check_arguments(const vg_file *file, const vg_module *module, vg_tensors examples,
                            const vg_onnx_save_options *options) {
    int64_t takes = vg_module_input_count(module);
    if (!vg_check_path(file) || !VG_CHECK_RESERVED(file->ctx, file->caller, options)) return false;
    if (file->ctx->forwards_running)
        return vg_file_fail(file, VG_ERROR_ARGUMENT, "it cannot run inside a module's forward function");
    if (takes == 0) return vg_file_fail(file, VG_ERROR_ARGUMENT, "the module has no forward function");
    if (examples.count != takes && !(examples.count == 0 && vg_module_is_imported(module)))
        return vg_file_fail(file, VG_ERROR_ARGUMENT,
                            "it needs an example for each of the module's %" PRId64 " inputs, but got %" PRId64,
                            takes, examples.count);
    if (examples.count && !examples.items) return vg_file_fail(file, VG_ERROR_ARGUMENT, "examples is NULL");
    return vg_check_metadata(file, options->metadata);
}

bool vg_onnx_save(vg_module *module, const char *path, vg_tensors examples,
                  const vg_onnx_save_options *options) {
    if (!module) return false;
    const vg_file file = {module->ctx, "onnx_save", path};
    vg_onnx_save_options given = options ? *options : (vg_onnx_save_options){0};
    if (!check_arguments(&file, module, examples, &given)) return false;
    vg_scope scope = vg_no_grad_begin(file.ctx);
    vg_program *program = (vg_module_is_imported(module) ? copy_imported : trace_module)(
        &file, module, examples, given.fixed_sizes);
    if (program && check_names(&file, "input_names", given.input_names, program->input_count) &&
        check_names(&file, "output_names", given.output_names, program->output_count)) {
        for (const char *const *pair = given.metadata; pair && *pair; pair += 2)
            vg_set_program_metadata(program, pair[0], pair[1]);
        vg_lower(program);
        if (vg_ok(file.ctx)) name_ports(&file, program, &given);
        vg_write_onnx(&file, program);
    }
    vg_program_destroy(program);
    vg_scope_end(scope);
    return vg_ok(file.ctx);
}
