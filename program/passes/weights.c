// Which of a file's tensors are parameters. ONNX does not say: a layer's weight, a buffer such as a grid of
// coordinates, and a number from the source code are all just constants there. So this goes by use and by name:
//
//   the weight or bias of a convolution, a linear layer, a norm or a PReLU   trains
//   the running statistics of a batch norm                                   is a buffer
//   any other with a name such as "cls_token" or "vit.position_embeddings"   trains
//   any other with a path such as "warp.ref_grid"                            is a frozen parameter
//   a factor or a term with one value for each channel                       is a frozen parameter
//   the rest                                                                 stays a constant
#include <string.h>

#include "core/arithmetic.h"
#include "program/operators.h"
#include "program/passes/passes.h"

enum { MEAN = 3, VARIANCE = 4 }; // among the operands of a batch norm

static bool sounds_learned(const char *name) {
    static const char *const words[] = {"weight", "bias", "gamma", "beta", "embed", "token", "layer_scale"};
    const char *dot = strrchr(name, '.');
    for (int i = 0; i < VG_COUNT_OF(words) && name[0] != '/'; i++)
        if (strstr(dot ? dot : name, words[i])) return true;
    return strstr(name, "parametrizations.") && strncmp(dot, ".original", strlen(".original")) == 0;
}

bool vg_is_users_name(const char *name) {
    const char *dot = strrchr(name, '.');
    // The older exporter numbers its values as in "input.12".
    return sounds_learned(name) || (name[0] != '/' && dot && dot[1 + strspn(dot + 1, "0123456789")]);
}

static bool has_bit(unsigned bits, int index) {
    return index < 32 && bits >> index & 1;
}

static bool is_statistic(const vg_instruction *instruction, int index) {
    return (index == MEAN || index == VARIANCE) && vg_is_op(instruction, "BatchNormalization");
}

// Those of norms, and of PReLU.
static bool has_initial_values(const vg_value *value) {
    return vg_is_filled_with(value, 0) || vg_is_filled_with(value, 1) || vg_is_filled_with(value, 0.25);
}

// While the choice is made, `trains` marks the chosen constants.
static void choose_by_use(vg_instruction *instruction, int index) {
    vg_value *value = instruction->inputs[index];
    if (!vg_is_constant(value) || !vg_is_floating(value->dtype)) return;
    bool is_named = vg_is_users_name(value->name);
    bool is_initial = (value->uses > 1 || !is_named) && has_initial_values(value);
    // ONNX's norms need a weight and a bias, so an exporter makes them up for a layer that has none. The older
    // one names them after its own nodes. The newer one's names tell nothing, but it keeps those of an instance
    // norm that has them.
    bool is_made_up = value->name[0] == '/' ? strstr(instruction->op->name, "Norm") != NULL
                                            : !is_named && vg_is_op(instruction, "InstanceNormalization");
    if (is_initial && is_made_up) return;
    // An exporter stores equal tensors once, which would tie all norms of a model that has not been trained.
    if (is_initial && value->uses > 1 && (value->trains || !is_named))
        value = vg_add_constant(instruction->program, value->name, value->tensor);
    if (!value) return;
    instruction->inputs[index] = value;
    value->trains = true;
}

// An exporter has computed weight[:, None, None, None] and lost its name, unless it is a fixed scale after all.
static bool is_channel_vector(const vg_instruction *instruction, const vg_value *value) {
    if (!(vg_is_op(instruction, "Mul") || vg_is_op(instruction, "Add")) || !vg_is_constant(value) ||
        !vg_is_floating(value->dtype) || value->shape.rank < 4 || value->shape.rank > 5)
        return false;
    int64_t channels = value->shape.dims[value->shape.rank - 4];
    return channels > 1 && channels == vg_shape_numel(&value->shape);
}

void vg_choose_parameters(vg_program *program) {
    for (vg_instruction *at = program->first; at && vg_ok(program->ctx); at = at->next)
        for (int i = 0; i < at->input_count; i++)
            if (has_bit(at->op->learned, i) || is_statistic(at, i))
                choose_by_use(at, i);
            else if (is_channel_vector(at, at->inputs[i]))
                at->inputs[i]->trains = true;
    for (vg_value *value = program->values; value; value = value->next)
        value->trains |= vg_is_constant(value) && vg_is_floating(value->dtype) && vg_is_users_name(value->name);
    for (vg_instruction *at = program->first; at; at = at->next)
        for (int i = 0; i < at->input_count; i++)
            if (at->inputs[i] && has_bit(at->op->settings, i)) at->inputs[i]->trains = false;
    vg_program_tidy(program);
    for (vg_value *value = program->values; value; value = value->next)
        if (value->trains && value->uses && !value->is_output) value->role = VG_VALUE_PARAMETER;
}

static bool is_parameter(const vg_value *value) {
    return value && value->role == VG_VALUE_PARAMETER;
}

// While they are described, `readers` counts the uses as one and the same kind of weight.
static void note_weight(const vg_instruction *instruction) {
    vg_value *weight = vg_input_of(instruction, 1), *bias = vg_input_of(instruction, 2);
    bool is_linear = vg_is_op(instruction, "voxgrad.Linear"), is_conv = vg_is_op(instruction, "Conv");
    if (!is_parameter(weight) || !(is_linear || is_conv || vg_is_op(instruction, "ConvTranspose")) ||
        weight->shape.rank != (is_linear ? 2 : 5) || vg_shape_numel(&weight->shape) == 0)
        return;
    vg_weight_use use = is_linear ? VG_WEIGHT_LINEAR : is_conv ? VG_WEIGHT_CONV : VG_WEIGHT_CONV_TRANSPOSE;
    int64_t groups = vg_int_attribute(instruction, "group", 1);
    if (groups < 1 || weight->shape.dims[0] % groups) return;
    if (weight->readers == 0) {
        weight->use = use;
        weight->groups = groups;
        weight->bias = is_parameter(bias) && bias->shape.rank == 1 && bias->uses == weight->uses ? bias : NULL;
    }
    weight->readers += weight->use == use && weight->groups == groups;
    weight->is_weight = weight->readers == weight->uses;
}

void vg_describe_parameters(vg_program *program) {
    vg_program_tidy(program);
    for (vg_value *value = program->values; value; value = value->next) {
        value->readers = 0;
        value->is_weight = false;
        value->trains = is_parameter(value) && sounds_learned(value->name);
    }
    for (vg_instruction *at = program->first; at && vg_ok(program->ctx); at = at->next) {
        for (int i = 0; i < at->input_count; i++) {
            if (!is_parameter(at->inputs[i])) continue;
            at->inputs[i]->trains |= has_bit(at->op->learned, i);
            at->inputs[i]->is_buffer |= is_statistic(at, i);
        }
        note_weight(at);
    }
}
