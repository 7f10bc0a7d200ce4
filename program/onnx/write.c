// From a program to the bytes of an ONNX model.
#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "program/onnx/fields.h"
#include "program/onnx/onnx.h"
#include "program/onnx/wire.h"
#include "program/operators.h"

// The oldest opset in which the usual operators have the form that programs give them.
enum { USUAL_OPSET = 18 };

// A part of the model, with what the functions that write it need to know.
typedef struct part {
    const vg_program *program;
    bool is_stored;
    const void *what;
    int axis;
} part;

static void put_part(vg_wire_sink *sink, int number, void (*put_fields)(vg_wire_sink *, const void *),
                     const part *outer, const void *what) {
    vg_put_message(sink, number, put_fields, &(part){outer->program, outer->is_stored, what, outer->axis});
}

static void put_tensor(vg_wire_sink *sink, const void *argument) {
    const part *p = argument;
    const vg_value *value = p->what;
    for (int axis = 0; axis < value->shape.rank; axis++) vg_put_int(sink, TENSOR_DIMS, value->shape.dims[axis]);
    vg_put_int(sink, TENSOR_TYPE, vg_onnx_type_of(value->dtype, value->is_bool));
    if (!value->is_attribute) vg_put_text(sink, TENSOR_NAME, value->name);
    if (p->is_stored && value->role == VG_VALUE_PARAMETER) {
        vg_put_int(sink, TENSOR_LOCATION, LOCATION_EXTERNAL);
        return;
    }
    vg_scope scope = vg_scope_begin(p->program->ctx);
    const void *elements = vg_sink_only_counts(sink) ? NULL : vg_host_values(value->tensor, value->dtype);
    if (vg_ok(p->program->ctx))
        vg_put_bytes(sink, TENSOR_RAW, elements, vg_shape_numel(&value->shape) * vg_dtype_size(value->dtype));
    vg_scope_end(scope);
}

static void put_attribute(vg_wire_sink *sink, const void *argument) {
    const part *p = argument;
    const vg_attribute *attribute = p->what;
    bool is_list = attribute->kind >= VG_ATTRIBUTE_REALS;
    vg_put_text(sink, ATTRIBUTE_NAME, attribute->name);
    for (int64_t i = 0; i < attribute->count; i++) {
        if (attribute->reals)
            vg_put_float(sink, is_list ? ATTRIBUTE_REALS : ATTRIBUTE_REAL, attribute->reals[i]);
        if (attribute->ints) vg_put_int(sink, is_list ? ATTRIBUTE_INTS : ATTRIBUTE_INT, attribute->ints[i]);
    }
    if (attribute->text) vg_put_text(sink, ATTRIBUTE_TEXT, attribute->text);
    if (attribute->tensor) put_part(sink, ATTRIBUTE_TENSOR, put_tensor, p, attribute->tensor);
    vg_put_int(sink, ATTRIBUTE_KIND, attribute->kind);
}

static void put_names(vg_wire_sink *sink, int number, vg_value *const *values, int count) {
    while (count > 0 && !values[count - 1]) count--;
    for (int i = 0; i < count; i++) vg_put_text(sink, number, values[i] ? values[i]->name : "");
}

static void put_node(vg_wire_sink *sink, const void *argument) {
    const part *p = argument;
    const vg_instruction *node = p->what;
    bool is_own = vg_is_own_operator(node->op);
    put_names(sink, NODE_INPUT, node->inputs, node->input_count);
    put_names(sink, NODE_OUTPUT, node->outputs, node->output_count);
    if (*node->name) vg_put_text(sink, NODE_NAME, node->name);
    vg_put_text(sink, NODE_OP, node->op->name + (is_own ? sizeof VG_OWN_DOMAIN : 0));
    for (const vg_attribute *at = node->attributes; at; at = at->next)
        if (p->is_stored || !strstr(at->name, VG_OWN_ATTRIBUTE))
            put_part(sink, NODE_ATTRIBUTE, put_attribute, p, at);
    if (is_own) vg_put_text(sink, NODE_DOMAIN, VG_OWN_DOMAIN);
}

// Equal symbols would promise equal sizes, so each open size gets its own.
static void put_dim(vg_wire_sink *sink, const void *argument) {
    const part *p = argument;
    const vg_value *value = p->what;
    char symbol[80];
    snprintf(symbol, sizeof symbol, "%.60s_%d", value->name, p->axis);
    for (char *c = symbol; *c; c++)
        if (!strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", *c)) *c = '_';
    if (value->shape.dims[p->axis] >= 0)
        vg_put_int(sink, DIM_SIZE, value->shape.dims[p->axis]);
    else
        vg_put_text(sink, DIM_SYMBOL, symbol);
}

static void put_shape(vg_wire_sink *sink, const void *argument) {
    part dim = *(const part *)argument;
    const vg_value *value = dim.what;
    for (dim.axis = 0; dim.axis < value->shape.rank; dim.axis++) vg_put_message(sink, SHAPE_DIM, put_dim, &dim);
}

static void put_tensor_type(vg_wire_sink *sink, const void *argument) {
    const vg_value *value = ((const part *)argument)->what;
    vg_put_int(sink, TYPE_ELEMENT, vg_onnx_type_of(value->dtype, value->is_bool));
    if (value->shape.rank >= 0) vg_put_message(sink, TYPE_SHAPE, put_shape, argument);
}

static void put_type(vg_wire_sink *sink, const void *argument) {
    vg_put_message(sink, TYPE_TENSOR, put_tensor_type, argument);
}

static void put_port(vg_wire_sink *sink, const void *argument) {
    const vg_value *value = ((const part *)argument)->what;
    vg_put_text(sink, INFO_NAME, value->name);
    vg_put_message(sink, INFO_TYPE, put_type, argument);
}

static void put_graph(vg_wire_sink *sink, const void *argument) {
    const part *p = argument;
    const vg_program *program = p->program;
    for (const vg_instruction *at = program->first; at; at = at->next)
        put_part(sink, GRAPH_NODE, put_node, p, at);
    vg_put_text(sink, GRAPH_NAME, "model");
    for (const vg_value *value = program->values; value; value = value->next)
        if (value->uses && !value->is_attribute && (vg_is_constant(value) || value->role == VG_VALUE_PARAMETER))
            put_part(sink, GRAPH_INITIALIZER, put_tensor, p, value);
    for (int i = 0; i < program->input_count; i++) put_part(sink, GRAPH_INPUT, put_port, p, program->inputs[i]);
    for (int i = 0; i < program->output_count; i++)
        put_part(sink, GRAPH_OUTPUT, put_port, p, program->outputs[i]);
}

typedef struct opset {
    const char *domain;
    int64_t version;
} opset;

static void put_opset(vg_wire_sink *sink, const void *argument) {
    const opset *set = argument;
    vg_put_text(sink, OPSET_DOMAIN, set->domain);
    vg_put_int(sink, OPSET_VERSION, set->version);
}

static void put_pair(vg_wire_sink *sink, const void *argument) {
    const vg_text_pair *pair = argument;
    vg_put_text(sink, PAIR_KEY, pair->key);
    vg_put_text(sink, PAIR_TEXT, pair->text);
}

static bool has_text(const vg_instruction *instruction, const char *name, const char *text) {
    const vg_attribute *attribute = vg_find_attribute(instruction, name);
    return attribute && attribute->text && strcmp(attribute->text, text) == 0;
}

// The oldest opset that has all of it, so that the most runtimes take the file.
static int64_t opset_for(const vg_program *program) {
    int64_t version = USUAL_OPSET;
    for (const vg_instruction *at = program->first; at; at = at->next) {
        version = vg_max(version, at->op->since);
        if (has_text(at, "mode", "wrap") ||
            has_text(at, "coordinate_transformation_mode", "half_pixel_symmetric") ||
            (vg_is_op(at, "AveragePool") && vg_find_attribute(at, "dilations")))
            version = vg_max(version, 19);
        if (vg_is_op(at, "Attention") && at->input_count > 6) version = vg_max(version, 24);
    }
    return version;
}

static void put_model(vg_wire_sink *sink, const part *p) {
    int64_t version = opset_for(p->program);
    vg_put_int(sink, MODEL_IR_VERSION,
               version <= 18   ? 8
               : version <= 20 ? 9
               : version <= 22 ? 10
                               : version - 12);
    vg_put_text(sink, MODEL_PRODUCER, "voxgrad");
    vg_put_message(sink, MODEL_GRAPH, put_graph, p);
    vg_put_message(sink, MODEL_OPSET, put_opset, &(opset){"", version});
    if (p->is_stored) vg_put_message(sink, MODEL_OPSET, put_opset, &(opset){VG_OWN_DOMAIN, OWN_OPSET});
    for (const vg_text_pair *pair = p->program->metadata; pair; pair = pair->next)
        if (strcmp(pair->key, VG_ANY_SIZE_KEY) != 0) vg_put_message(sink, MODEL_METADATA, put_pair, pair);
    if (p->is_stored && p->program->any_size)
        vg_put_message(sink, MODEL_METADATA, put_pair, &(vg_text_pair){.key = VG_ANY_SIZE_KEY, .text = "1"});
}

// Returns 0 on failure.
static int64_t measure(const vg_file *file, const part *model) {
    vg_wire_sink sink = {0};
    if (vg_ok(file->ctx)) put_model(&sink, model);
    if (sink.size > INT32_MAX)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED, "the model takes %" PRId64 " bytes, but ONNX ends at 2 GiB",
                     sink.size);
    return vg_ok(file->ctx) ? sink.size : 0;
}

bool vg_write_onnx(const vg_file *file, const vg_program *program) {
    const part model = {.program = program};
    if (!vg_check_path(file) || !measure(file, &model)) return false;
    vg_output output;
    vg_wire_sink sink = {.output = &output};
    vg_output_open(&output, file, false);
    put_model(&sink, &model);
    vg_flush_sink(&sink);
    return vg_output_close(&output);
}

vg_tensor vg_store_program(const vg_file *file, const vg_program *program) {
    const part model = {program, .is_stored = true};
    int64_t size = measure(file, &model), count = 1 + vg_ceil_div(size, sizeof(int32_t));
    vg_tensor stored;
    int32_t *words = vg_host_result(file->ctx, VG_I32, VG_SHAPE(count), &stored);
    if (!words) return stored;
    words[count - 1] = 0;
    words[0] = (int32_t)size;
    put_model(&(vg_wire_sink){.memory = (unsigned char *)(words + 1)}, &model);
    return stored;
}
