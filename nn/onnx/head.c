// A file does not say which layers are its head, so that follows from the program: a head is the last
// convolution or linear layer on the way to an output, and the other such layers are the body.
//
// The walks below mark values in `readers`, which the interpreter counts anew for each run.
#include "nn/onnx/head.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/options.h"
#include "nn/onnx/imported.h"
#include "ops/adapter.h"
#include "program/onnx/onnx.h"
#include "program/operators.h"
#include "program/passes/passes.h"
#include "program/run.h"
#include "voxgrad/autograd.h"
#include "voxgrad/onnx.h"

enum { WEIGHT = 1, BIAS = 2, VOLUME_RANK = 5 };

// NULL unless the instruction is a layer that can be quantized and adapted.
static vg_value *weight_of(const vg_instruction *instruction) {
    vg_value *weight = vg_input_of(instruction, WEIGHT);
    return weight && weight->is_weight ? weight : NULL;
}

// False for an operand that gives only a shape or a setting.
static bool passes_values(const vg_instruction *instruction, int index) {
    const vg_operator *op = instruction->op;
    return instruction->inputs[index] && !(op->flags & VG_OP_READS_SHAPE) &&
           !(index < 32 && op->settings >> index & 1);
}

static void clear_marks(vg_program *program) {
    for (vg_value *value = program->values; value; value = value->next) value->readers = 0;
}

// ---- Body and head ----

// Marks each value with the number, from 1, of the last layer behind it. Returns how many layers there are.
static int64_t number_layers(vg_program *program) {
    int64_t count = 0;
    clear_marks(program);
    for (const vg_instruction *at = program->first; at; at = at->next) {
        int64_t last = weight_of(at) ? ++count : 0;
        for (int i = 0; i < at->input_count; i++)
            if (passes_values(at, i)) last = vg_max(last, at->inputs[i]->readers);
        for (int i = 0; i < at->output_count; i++)
            if (at->outputs[i]) at->outputs[i]->readers = last;
    }
    return count;
}

// Marks the weights of the heads, and nothing else.
static bool mark_heads(vg_program *program) {
    int64_t bytes = (number_layers(program) + 1) * (int64_t)sizeof(bool), number = 0;
    bool *is_head = vg_take_record(program->ctx, bytes, "onnx_body");
    if (!is_head) return false;
    for (int i = 0; i < program->output_count; i++) is_head[program->outputs[i]->readers] = true;
    clear_marks(program);
    for (const vg_instruction *at = program->first; at; at = at->next)
        if (weight_of(at)) weight_of(at)->readers |= is_head[++number];
    vg_give_record(program->ctx, is_head, bytes);
    return true;
}

static bool is_in_body(const vg_value *value) {
    return value->is_weight && value->uses && !value->readers;
}

const char *vg_onnx_body(vg_module *module) {
    if (!module || !vg_ok(module->ctx)) return NULL;
    vg_program *program = vg_program_of_module(module);
    if (!program) vg_fail(module->ctx, VG_ERROR_ARGUMENT, "onnx_body: the module is not an imported one");
    if (!program || !mark_heads(program)) return NULL;
    int64_t bytes = 0;
    for (const vg_value *value = program->values; value; value = value->next)
        if (is_in_body(value)) bytes += (int64_t)strlen(value->name) + 1;
    if (bytes == 0)
        vg_fail(module->ctx, VG_ERROR_UNSUPPORTED,
                "onnx_body: the model has no 3D convolution or linear layer before its head");
    char *pattern = bytes ? vg_program_take(program, bytes, 1) : NULL, *end = pattern;
    for (const vg_value *value = program->values; value && pattern; value = value->next)
        if (is_in_body(value)) end += sprintf(end, "%s%s", end > pattern ? "|" : "", value->name);
    return pattern;
}

static const vg_instruction *stem_of(const vg_module *module) {
    const vg_instruction *at = vg_program_of_module(module)->first;
    while (at && !(vg_is_op(at, "Conv") && weight_of(at))) at = at->next;
    return at;
}

int64_t vg_stem_width(const vg_module *module) {
    const vg_instruction *stem = stem_of(module);
    return stem ? weight_of(stem)->shape.dims[0] : 0;
}

int64_t vg_stem_channels(const vg_module *module) {
    const vg_instruction *stem = stem_of(module);
    if (!stem || stem->inputs[0]->role != VG_VALUE_INPUT) return 0;
    return weight_of(stem)->shape.dims[1] * weight_of(stem)->groups;
}

// ---- One output, of any batch and size ----

vg_module *vg_import_first_output(const vg_file *file) {
    vg_program *program = vg_import_onnx(file);
    if (!program) return NULL;
    for (; program->output_count > 1; program->output_count--)
        program->outputs[program->output_count - 1]->is_output = false;
    int64_t batch = 0;
    if (program->output_count == 1) {
        program->outputs[0]->is_output = true;
        vg_shape *output = &program->outputs[0]->shape;
        vg_shape *input = program->input_count == 1 ? &program->inputs[0]->shape : NULL;
        if (input && input->rank == VOLUME_RANK) batch = input->dims[0];
        if (batch > 0 && output->rank < 0) *output = VG_SHAPE(1, -1, -1, -1, -1);
        if (batch > 0 && output->rank > 0) input->dims[0] = output->dims[0] = 1;
    }
    vg_describe_parameters(program);
    vg_module *module = vg_module_of_program(program);
    if (module && batch > 1 && !vg_runs_whole_batches(program))
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "its graph is written for batches of exactly %" PRId64
                     "; export it with a batch of 1, or a dynamic one",
                     batch);
    return vg_module_finish(module);
}

void vg_allow_any_size(vg_module *module) {
    vg_program_of_module(module)->any_size = true;
}

// ---- Stopping before the head ----

static bool has_only(const vg_instruction *instruction, const char *attribute, int64_t value) {
    vg_ints numbers = vg_ints_attribute(instruction, attribute);
    for (int64_t i = 0; i < numbers.count; i++)
        if (numbers.items[i] != value) return false;
    return true;
}

// The convolution of single voxels that gives the first output; NULL if something else does.
static const vg_instruction *pointwise_head(const vg_program *program) {
    const vg_instruction *at = vg_producer(program->outputs[0]);
    while (vg_is_op(at, "Identity")) at = vg_producer(at->inputs[0]);
    if (!vg_is_op(at, "Conv") || !weight_of(at)) return NULL;
    const vg_value *weight = weight_of(at), *bias = vg_input_of(at, BIAS), *features = at->inputs[0];
    return weight->shape.rank == VOLUME_RANK && vg_shape_span(&weight->shape, 2, VOLUME_RANK) == 1 &&
                   weight->groups == 1 && (!bias || bias->role == VG_VALUE_PARAMETER) &&
                   features->role == VG_VALUE_RESULT && !features->is_static && has_only(at, "strides", 1) &&
                   has_only(at, "pads", 0)
               ? at
               : NULL;
}

// The interpreter computes only what its outputs need. The head has no static operand, so its cache serves
// both.
static vg_tensor run_body(vg_module *module, vg_tensor input) {
    vg_program *program = vg_program_of_module(module);
    vg_value *output = program->outputs[0];
    vg_tensor features = vg_failed_tensor(module->ctx);
    program->outputs[0] = pointwise_head(program)->inputs[0];
    vg_program_run(program, &input, &features, 1, vg_module_is_training(module));
    program->outputs[0] = output;
    return features;
}

static vg_tensor run_head(vg_module *module, vg_tensor features) {
    const vg_instruction *head = pointwise_head(vg_program_of_module(module));
    const vg_value *bias = vg_input_of(head, BIAS);
    return vg_conv3d(features, weight_of(head)->tensor, bias ? bias->tensor : VG_NONE, NULL);
}

// ---- Logits ----

// True for an instruction that only hands its operand on, perhaps with its axes in another order or as other
// floats. `axis` then goes from one of the result to the same one of the operand.
static bool only_moves(const vg_instruction *instruction, int64_t *axis) {
    if (vg_is_op(instruction, "Cast"))
        return vg_is_floating(vg_dtype_from_onnx(vg_int_attribute(instruction, "to", 0)));
    if (!vg_is_op(instruction, "Transpose")) return vg_is_op(instruction, "Identity");
    vg_ints order = vg_ints_attribute(instruction, "perm");
    if (order.count != VOLUME_RANK || order.items[*axis] < 0 || order.items[*axis] >= VOLUME_RANK) return false;
    *axis = order.items[*axis];
    return true;
}

// The last instruction that computes anything for the first output, and where its result has the classes. Old
// opsets have a softmax over the last axis only, so exporters put it between two transposes.
static vg_instruction *last_computation(const vg_program *program, int64_t *class_axis) {
    vg_instruction *at = vg_producer(program->outputs[0]);
    *class_axis = 1;
    while (only_moves(at, class_axis)) at = vg_producer(at->inputs[0]);
    return at;
}

// What an output is once it has passed through the instruction; NULL if it may still be logits.
static const char *what_it_makes(const vg_instruction *instruction) {
    static const char labels[] = "labels", overlapping[] = "probabilities of classes that may overlap";
    static const struct {
        const char *op, *result;
    } rows[] = {{"Sigmoid", overlapping},     {"HardSigmoid", overlapping},
                {"Softmax", "probabilities"}, {"Exp", "probabilities"},
                {"ArgMax", labels},           {"ArgMin", labels},
                {"OneHot", labels},           {"Round", labels}};
    for (int i = 0; i < VG_COUNT_OF(rows); i++)
        if (vg_is_op(instruction, rows[i].op)) return rows[i].result;
    return instruction->op->flags & VG_OP_GIVES_BOOL ? labels : NULL;
}

bool vg_end_in_logits(const vg_file *file, vg_module *module, vg_ending *ending) {
    vg_program *program = vg_program_of_module(module);
    int64_t class_axis;
    vg_instruction *last = last_computation(program, &class_axis);
    *ending = vg_is_op(last, "Sigmoid") ? VG_ENDS_IN_SIGMOID : VG_ENDS_IN_LOGITS;
    if (vg_is_op(last, "Softmax") || vg_is_op(last, "LogSoftmax")) {
        int64_t axis = vg_int_attribute(last, "axis", -1);
        if (axis == class_axis || axis == class_axis - VOLUME_RANK) *ending = VG_ENDS_IN_SOFTMAX;
    }
    if (*ending != VG_ENDS_IN_LOGITS) vg_rewrite(last, "Identity", VG_VALUES(last->inputs[0]));
    clear_marks(program);
    program->outputs[0]->readers = 1;
    for (const vg_instruction *at = program->last; at; at = at->previous) {
        bool is_after_head = false;
        for (int i = 0; i < at->output_count; i++) is_after_head |= at->outputs[i] && at->outputs[i]->readers;
        if (!is_after_head || weight_of(at)) continue;
        if (what_it_makes(at))
            return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                                "its output \"%s\" comes through %s, and so is %s; segmentation needs logits, "
                                "or just their softmax or sigmoid",
                                program->outputs[0]->name, at->op->name, what_it_makes(at));
        for (int i = 0; i < at->input_count; i++)
            if (passes_values(at, i)) at->inputs[i]->readers = 1;
    }
    if (pointwise_head(program)) {
        module->body = run_body;
        module->head = run_head;
    }
    return vg_ok(file->ctx);
}

// ---- A new head ----

typedef struct new_head {
    vg_tensor weight, bias;
    int64_t channels;
    int axis; // of the weight, along which they lie
} new_head;

// As a new layer starts.
static vg_tensor draw_head(vg_module *module, int64_t index, void *argument) {
    const new_head *head = argument;
    vg_tensor old = module->flat.tensors[index];
    const vg_slot *slot = vg_slot_at(old);
    if (slot != vg_slot_at(head->weight) && (vg_is_none(head->bias) || slot != vg_slot_at(head->bias)))
        return VG_NONE;
    vg_shape shape = vg_shape_of(old), weight = vg_shape_of(head->weight);
    weight.dims[head->axis] = head->channels;
    shape = shape.rank == 1 ? VG_SHAPE(head->channels) : weight;
    double bound = 1 / sqrt((double)vg_shape_span(&weight, 1, weight.rank));
    vg_clear_grad(old);
    return vg_set_requires_grad(vg_rand(module->ctx, vg_model_dtype(module), shape, -bound, bound), true);
}

static bool draw_anew(vg_module *module, const char *caller, new_head head) {
    if (vg_ok(module->ctx) && vg_adapter_of(head.weight))
        vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: the head has an adapter; see vg_lora_merge", caller);
    return vg_module_replace(module, caller, draw_head, &head);
}

// Nothing but the first output may depend on its number of channels.
static bool is_plain_head(const vg_program *program, const vg_instruction *last) {
    const vg_value *bias = vg_input_of(last, BIAS), *result = program->outputs[0];
    // A linear layer's results lie along the last axis, which has the classes only in a classifier.
    if (!weight_of(last) || (weight_of(last)->use == VG_WEIGHT_LINEAR && result->shape.rank != 2) ||
        weight_of(last)->uses != 1 || weight_of(last)->groups != 1 || (bias && weight_of(last)->bias != bias))
        return false;
    while (result->uses == 1 && result->producer != last) result = result->producer->inputs[0];
    return result->uses == 1;
}

bool vg_replace_head(vg_module *module, const char *caller, int64_t channels) {
    vg_program *program = vg_program_of_module(module);
    if (!program && strcmp(module->kind, "resnet") == 0)
        return draw_anew(
            module, caller,
            (new_head){vg_parameter(module, "fc.weight"), vg_parameter(module, "fc.bias"), channels, 0});
    if (!program)
        return draw_anew(
            module, caller,
            (new_head){vg_parameter(module, "head.weight"), vg_parameter(module, "head.bias"), channels, 0});
    int64_t class_axis;
    const vg_instruction *last = last_computation(program, &class_axis);
    if (class_axis != 1 || !is_plain_head(program, last))
        return vg_fail(module->ctx, VG_ERROR_UNSUPPORTED,
                       "%s: %" PRId64 " classes need a new head, but the model ends in %s and not in a plain "
                       "convolution or linear layer of its own; change its head before you export it",
                       caller, channels, last ? last->op->name : "its input");
    vg_value *weight = weight_of(last), *bias = weight->bias, *result = program->outputs[0];
    int axis = weight->use == VG_WEIGHT_CONV_TRANSPOSE;
    if (!draw_anew(module, caller, (new_head){weight->tensor, bias ? bias->tensor : VG_NONE, channels, axis}))
        return false;
    weight->shape.dims[axis] = channels;
    if (bias) bias->shape.dims[0] = channels;
    if (result->shape.rank > 1) result->shape.dims[1] = channels;
    while (result->producer != last) {
        result = result->producer->inputs[0];
        result->shape.rank = -1;
    }
    return true;
}

bool vg_onnx_replace_head(vg_module *module, int64_t outputs) {
    const char *caller = "onnx_replace_head";
    if (!module || !vg_ok(module->ctx)) return false;
    if (!vg_program_of_module(module))
        return vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: the module is not an imported one", caller);
    return vg_check_int(module->ctx, caller, "outputs", outputs, 1, INT32_MAX) &&
           vg_replace_head(module, caller, outputs);
}
