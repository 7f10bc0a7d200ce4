// From the bytes of an ONNX model to a program.
#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "graph/node.h"
#include "io/json/json.h"
#include "program/onnx/fields.h"
#include "program/onnx/onnx.h"
#include "program/onnx/tensors.h"
#include "program/operators.h"
#include "program/passes/passes.h"

enum {
    MOST_NODES = 1 << 18,
    MOST_VALUES = 1 << 20,
    MOST_PORTS = 1 << 10, // inputs, and outputs
    MOST_ATTRIBUTES = 32,
    MOST_METADATA = 1 << 10,
    LONGEST_METADATA = 1 << 24,
};

typedef struct reader {
    vg_program *program;
    const vg_file *file;
    vg_message model, graph;
    bool is_stored, is_from_pytorch;
    int64_t opset, value_count;
    vg_external_usage usage;
} reader;

typedef struct name {
    char text[VG_ONNX_NAME_BYTES + 1];
} name;

static bool is_fine(const reader *r) {
    return vg_ok(r->file->ctx);
}

static name name_in(vg_message body) {
    name found;
    vg_wire_text(body, "a name", found.text, sizeof found.text);
    return found;
}

static name name_field(vg_message message, int number) {
    return name_in(vg_message_field(message, number));
}

static const char *kept_text(const reader *r, vg_message body, const char *what, int64_t limit) {
    int64_t room = vg_min(body.end - body.position, limit) + 1;
    char *text = vg_program_take(r->program, room, 1);
    return text && vg_wire_text(body, what, text, room) ? text : "";
}

static bool check_count(const reader *r, int64_t count, int64_t limit, const char *things) {
    return (count <= limit ||
            vg_file_fail(r->file, VG_ERROR_UNSUPPORTED, "it has more than %" PRId64 " %s", limit, things)) &&
           is_fine(r);
}

static bool is_standard(const char *domain) {
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

// ---- Values ----

static vg_value *define(reader *r, const char *text, vg_value_role role) {
    if (!*text || vg_find_value(r->program, text))
        vg_file_fail(r->file, VG_ERROR_FORMAT, "the name \"%s\" is empty, or stands for two values", text);
    return check_count(r, ++r->value_count, MOST_VALUES, "values") ? vg_add_value(r->program, text, role)
                                                                   : NULL;
}

static vg_value *look_up(const reader *r, const char *text) {
    vg_value *value = vg_find_value(r->program, text);
    if (!value) vg_file_fail(r->file, VG_ERROR_FORMAT, "it uses \"%s\" before anything defines that", text);
    return value;
}

// Returns the ONNX type, which is 0 unless it is a tensor. A size that is a symbol, or unknown, becomes -1.
static int64_t read_type(vg_message info, vg_value *value) {
    vg_message tensor = vg_message_field(vg_message_field(info, INFO_TYPE), TYPE_TENSOR);
    int64_t type = vg_int_field(tensor, TYPE_ELEMENT);
    vg_wire_field dims = vg_find_field(tensor, TYPE_SHAPE, VG_WIRE_BYTES);
    value->dtype = vg_dtype_from_onnx(type);
    value->is_bool |= type == VG_ONNX_BOOL;
    value->shape =
        (vg_shape){.rank = dims.number && vg_count_messages(dims.body, SHAPE_DIM) <= VG_MAX_RANK ? 0 : -1};
    for (vg_message dim; value->shape.rank >= 0 && value->shape.rank < VG_MAX_RANK &&
                         vg_next_message(&dims.body, SHAPE_DIM, &dim);) {
        vg_wire_field size = vg_find_field(dim, DIM_SIZE, VG_WIRE_VARINT);
        value->shape.dims[value->shape.rank++] = size.number ? vg_max((int64_t)size.bits, -1) : -1;
    }
    return type;
}

static void read_ports(reader *r, bool are_inputs) {
    vg_program *program = r->program;
    int number = are_inputs ? GRAPH_INPUT : GRAPH_OUTPUT, count = 0;
    int64_t room = vg_min(vg_count_messages(r->graph, number), MOST_PORTS);
    vg_value **ports = vg_program_take(program, room, sizeof(vg_value *));
    for (vg_message graph = r->graph, info; ports && vg_next_message(&graph, number, &info);) {
        name port = name_field(info, INFO_NAME);
        // Older files list their weights among the inputs.
        if (are_inputs && vg_is_constant(vg_find_value(program, port.text))) continue;
        vg_value *value = are_inputs ? define(r, port.text, VG_VALUE_INPUT) : look_up(r, port.text);
        if (!value || !check_count(r, count + 1, room, are_inputs ? "inputs" : "outputs")) return;
        // An output that is an input or a constant has its type already.
        int64_t type = read_type(info, are_inputs || value->role == VG_VALUE_RESULT ? value : &(vg_value){0});
        if (!vg_dtype_from_onnx(type) && (are_inputs || type))
            vg_file_fail(r->file, VG_ERROR_UNSUPPORTED,
                         "\"%s\" is no tensor of integers or floats, but of ONNX type %" PRId64, port.text,
                         type);
        value->is_output |= !are_inputs;
        ports[count++] = value;
    }
    *(are_inputs ? &program->inputs : &program->outputs) = ports;
    *(are_inputs ? &program->input_count : &program->output_count) = count;
    if (!are_inputs && count == 0) vg_file_fail(r->file, VG_ERROR_FORMAT, "its graph has no output");
}

// ---- Nodes ----

typedef struct operator_name {
    char text[2 * sizeof(name)];
} operator_name;

static const vg_operator *operator_of(const reader *r, vg_message node, operator_name *full) {
    name domain = name_field(node, NODE_DOMAIN), op = name_field(node, NODE_OP);
    bool standard = is_standard(domain.text);
    snprintf(full->text, sizeof full->text, "%s%s%s", standard ? "" : domain.text, standard ? "" : ".",
             op.text);
    const vg_operator *found = vg_find_operator(full->text);
    return found && (r->is_stored || !vg_is_own_operator(found)) ? found : NULL;
}

// This comes before any weight is read, and names every operator that is missing.
static bool check_operators(const reader *r) {
    char list[600] = ", ";
    size_t length = strlen(list);
    int64_t nodes = 0, unlisted = 0;
    for (vg_message graph = r->graph, node; vg_next_message(&graph, GRAPH_NODE, &node);) {
        operator_name full;
        char entry[72];
        if (!check_count(r, ++nodes, MOST_NODES, "nodes") || operator_of(r, node, &full)) continue;
        size_t size = (size_t)snprintf(entry, sizeof entry, ", %.64s, ", full.text);
        if (strstr(list, entry)) continue;
        if (length + size > sizeof list)
            unlisted++;
        else
            length += (size_t)snprintf(list + length, sizeof list - length, "%s", entry + 2);
    }
    if (length == 2) return is_fine(r);
    const char *advice = "";
    if (strstr(list, ", If, ") || strstr(list, "Sequence"))
        advice =
            "; PyTorch writes If for squeeze under dynamic sizes, and sequences for chunk, but neither with "
            "dynamo=True and optimize=True";
    if (vg_count_messages(r->model, MODEL_FUNCTION) > 0)
        advice = "; onnx.inliner.inline_local_functions expands those that the file defines";
    return vg_file_fail(r->file, VG_ERROR_UNSUPPORTED, "these operators are not supported: %.*s%s%s",
                        (int)length - 4, list + 2, unlisted ? ", and more" : "", advice);
}

static void read_numbers(const reader *r, vg_message body, vg_attribute *attribute) {
    bool are_reals = attribute->kind == VG_ATTRIBUTE_REAL || attribute->kind == VG_ATTRIBUTE_REALS;
    bool is_list = attribute->kind == VG_ATTRIBUTE_INTS || attribute->kind == VG_ATTRIBUTE_REALS;
    vg_numbers numbers = {body,
                          is_list     ? (are_reals ? ATTRIBUTE_REALS : ATTRIBUTE_INTS)
                          : are_reals ? ATTRIBUTE_REAL
                                      : ATTRIBUTE_INT,
                          .kind = are_reals ? VG_WIRE_32_BITS : VG_WIRE_VARINT};
    // A single number that is left out is 0.
    attribute->count = is_list ? vg_count_numbers(numbers) : 1;
    size_t size = are_reals ? sizeof(float) : sizeof(int64_t);
    void *values = vg_program_take(r->program, attribute->count, size);
    uint64_t bits;
    for (int64_t i = 0; values && i < attribute->count && vg_next_number(&numbers, &bits); i += is_list)
        memcpy((char *)values + (size_t)i * size, &bits, size);
    attribute->reals = are_reals ? values : NULL;
    attribute->ints = are_reals ? NULL : values;
}

// A Constant's tensor goes straight into its result.
static void read_attribute(reader *r, vg_message body, vg_instruction *instruction) {
    int64_t kind = vg_int_field(body, ATTRIBUTE_KIND);
    vg_attribute attribute = {
        .name = kept_text(r, vg_message_field(body, ATTRIBUTE_NAME), "a name", VG_ONNX_NAME_BYTES)};
    if (kind < VG_ATTRIBUTE_REAL || kind > VG_ATTRIBUTE_INTS || kind == VG_ATTRIBUTE_TENSOR + 1 ||
        vg_find_attribute(instruction, attribute.name) ||
        (!r->is_stored && strstr(attribute.name, VG_OWN_ATTRIBUTE))) {
        vg_fail(r->file->ctx, VG_ERROR_UNSUPPORTED,
                "attribute \"%s\" of kind %" PRId64 " is repeated or not supported", attribute.name, kind);
        return;
    }
    attribute.kind = (vg_attribute_kind)kind;
    if (kind == VG_ATTRIBUTE_TEXT) {
        attribute.text =
            kept_text(r, vg_message_field(body, ATTRIBUTE_TEXT), "an attribute", VG_ONNX_NAME_BYTES);
    } else if (kind == VG_ATTRIBUTE_TENSOR) {
        bool is_own = !vg_is_op(instruction, "Constant");
        // No text in a file is this name, which is never written.
        attribute.tensor =
            is_own ? vg_add_value(r->program, "\xFF", VG_VALUE_CONSTANT) : instruction->outputs[0];
        if (attribute.tensor) attribute.tensor->is_attribute = is_own;
        vg_read_onnx_tensor(vg_message_field(body, ATTRIBUTE_TENSOR), attribute.tensor, &r->usage);
    } else {
        read_numbers(r, body, &attribute);
    }
    vg_set_attribute(instruction, attribute);
}

static bool is_listed(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *at = list ? list : ""; *at; at += strcspn(at, " ") + 1)
        if (strcspn(at, " ") == length && strncmp(at, word, length) == 0) return true;
    return strncmp(word, VG_OWN_ATTRIBUTE, strlen(VG_OWN_ATTRIBUTE)) == 0;
}

// An attribute that we passed over could change the result without a word.
static void check_form(vg_instruction *instruction) {
    vg_context *ctx = instruction->program->ctx;
    const vg_operator *op = instruction->op;
    for (const vg_attribute *at = instruction->attributes; at; at = at->next)
        if (!is_listed(op->attributes, at->name))
            vg_fail(ctx, VG_ERROR_UNSUPPORTED, "attribute \"%s\" is not supported", at->name);
    while (instruction->input_count > op->least_inputs && !instruction->inputs[instruction->input_count - 1])
        instruction->input_count--;
    if (instruction->input_count > op->most_inputs)
        vg_fail(ctx, VG_ERROR_FORMAT, "it has %d inputs, but takes at most %d", instruction->input_count,
                op->most_inputs);
    int needed = op->most_inputs == VG_ANY_COUNT ? (int)vg_max(instruction->input_count, 1) : op->least_inputs;
    for (int i = 0; i < needed; i++)
        if (!vg_input_of(instruction, i)) vg_fail(ctx, VG_ERROR_FORMAT, "input %d is missing", i);
    for (int i = 1 + op->further_outputs; i < instruction->output_count; i++)
        if (instruction->outputs[i])
            vg_fail(ctx, VG_ERROR_UNSUPPORTED, "output %d is not supported%s", i,
                    vg_is_op(instruction, "BatchNormalization")
                        ? "; export in evaluation mode, or with opset 14 or later"
                        : "");
}

static void become_constant(vg_instruction *instruction) {
    vg_context *ctx = instruction->program->ctx;
    const vg_attribute *given = instruction->attributes;
    if (!given || given->next || given->text) {
        vg_fail(ctx, VG_ERROR_FORMAT, "it needs one attribute, with a tensor or numbers");
    } else if (!given->tensor) {
        vg_shape shape = given->kind >= VG_ATTRIBUTE_REALS ? VG_SHAPE(given->count) : VG_SCALAR;
        vg_tensor tensor = given->reals ? vg_from_data(ctx, VG_F32, shape, given->reals)
                                        : vg_from_data(ctx, VG_I64, shape, given->ints);
        vg_set_constant(instruction->outputs[0], tensor);
        vg_release(tensor);
    }
}

// We hold both bool and uint8 as u8, but CastLike and the export must tell them apart.
static bool gives_bool(const vg_instruction *instruction, int index) {
    const vg_attribute *fill = vg_find_attribute(instruction, "value");
    if (instruction->op->flags & VG_OP_GIVES_BOOL || (index == 1 && vg_is_op(instruction, "Dropout")))
        return true;
    if (vg_is_op(instruction, "Cast")) return vg_int_attribute(instruction, "to", 0) == VG_ONNX_BOOL;
    if (fill) return fill->tensor && fill->tensor->is_bool;
    const vg_value *like =
        vg_input_of(instruction, vg_is_op(instruction, "Where") || vg_is_op(instruction, "CastLike"));
    return like && like->is_bool && !(instruction->op->flags & VG_OP_READS_SHAPE);
}

static void read_node(reader *r, vg_message node) {
    operator_name full;
    const vg_operator *op = operator_of(r, node, &full);
    int64_t inputs = vg_count_messages(node, NODE_INPUT), outputs = vg_count_messages(node, NODE_OUTPUT);
    if (!op || !check_count(r, vg_max(inputs, outputs), VG_ANY_COUNT, "inputs or outputs of a node") ||
        !check_count(r, vg_count_messages(node, NODE_ATTRIBUTE), MOST_ATTRIBUTES, "attributes of a node"))
        return;
    vg_instruction *added = vg_insert_instruction(r->program, NULL, (int)outputs);
    if (!added) return;
    added->op = op;
    added->name = kept_text(r, vg_message_field(node, NODE_NAME), "a name", VG_ONNX_NAME_BYTES);
    if (inputs) vg_set_input(added, (int)inputs - 1, NULL);
    vg_message rest = node, body;
    for (int i = 0; i < added->input_count && vg_next_message(&rest, NODE_INPUT, &body); i++)
        if (body.end > body.position) added->inputs[i] = look_up(r, name_in(body).text);
    rest = node;
    for (int i = 0; i < outputs && vg_next_message(&rest, NODE_OUTPUT, &body); i++) {
        if (i == 0 || body.end > body.position)
            added->outputs[i] = define(r, name_in(body).text, VG_VALUE_RESULT);
        if (added->outputs[i]) added->outputs[i]->producer = added;
    }
    if (outputs == 0) vg_file_fail(r->file, VG_ERROR_FORMAT, "a node of %s has no output", op->name);
    if (!is_fine(r)) return;
    for (rest = node; vg_next_message(&rest, NODE_ATTRIBUTE, &body);) read_attribute(r, body, added);
    if (!r->is_stored && is_fine(r)) vg_upgrade(added, r->opset, r->is_from_pytorch);
    if (is_fine(r)) check_form(added);
    if (vg_is_op(added, "Constant") && is_fine(r)) become_constant(added);
    for (int i = 0; i < outputs && is_fine(r); i++)
        if (added->outputs[i]) added->outputs[i]->is_bool = gives_bool(added, i);
    vg_blame_instruction(added);
}

// ---- The model ----

static bool check_opsets(reader *r) {
    for (vg_message model = r->model, entry; vg_next_message(&model, MODEL_OPSET, &entry);) {
        name domain = name_field(entry, OPSET_DOMAIN);
        int64_t version = vg_int_field(entry, OPSET_VERSION);
        if (is_standard(domain.text)) r->opset = version;
        if (r->is_stored && strcmp(domain.text, VG_OWN_DOMAIN) == 0 && version != OWN_OPSET)
            vg_file_fail(r->file, VG_ERROR_UNSUPPORTED,
                         "its network has format version %" PRId64 ", but this library reads %d", version,
                         OWN_OPSET);
    }
    if (r->graph.end == r->graph.position || r->opset == 0)
        return vg_file_fail(r->file, VG_ERROR_FORMAT,
                            "it is truncated or not ONNX: it has no graph, or no opset");
    return (r->opset >= VG_OLDEST_OPSET && r->opset <= VG_NEWEST_OPSET) ||
           vg_file_fail(r->file, VG_ERROR_UNSUPPORTED,
                        "it has opset %" PRId64
                        ", but %d to %d are supported; export it again with opset_version=20, or "
                        "convert it with onnx.version_converter",
                        r->opset, VG_OLDEST_OPSET, VG_NEWEST_OPSET);
}

static void read_model(reader *r) {
    r->graph = vg_message_field(r->model, MODEL_GRAPH);
    name producer = name_field(r->model, MODEL_PRODUCER);
    r->is_from_pytorch = strcmp(producer.text, "pytorch") == 0 || strcmp(producer.text, "voxgrad") == 0;
    if (!check_opsets(r) || !check_operators(r)) return;
    if (vg_count_messages(r->model, MODEL_GRAPH) > 1 || vg_count_messages(r->graph, GRAPH_SPARSE_INITIALIZER))
        vg_file_fail(r->file, VG_ERROR_UNSUPPORTED, "it has several graphs, or sparse tensors");
    check_count(r, vg_count_messages(r->model, MODEL_METADATA), MOST_METADATA, "keys in its metadata");
    vg_message rest, body;
    for (rest = r->model; vg_next_message(&rest, MODEL_METADATA, &body);)
        vg_set_program_metadata(
            r->program, name_field(body, PAIR_KEY).text,
            kept_text(r, vg_message_field(body, PAIR_TEXT), "a text in its metadata", LONGEST_METADATA));
    for (rest = r->graph; vg_next_message(&rest, GRAPH_INITIALIZER, &body);)
        vg_read_onnx_tensor(body, define(r, name_field(body, TENSOR_NAME).text, VG_VALUE_CONSTANT), &r->usage);
    read_ports(r, true);
    for (rest = r->graph; vg_next_message(&rest, GRAPH_NODE, &body);) read_node(r, body);
    for (rest = r->graph; vg_next_message(&rest, GRAPH_VALUE_INFO, &body);) {
        vg_value *value = vg_find_value(r->program, name_field(body, INFO_NAME).text);
        if (value && value->role == VG_VALUE_RESULT) read_type(body, value);
    }
    read_ports(r, false);
}

// What goes wrong in a node knows nothing of the file.
static vg_program *finish(const reader *r) {
    vg_context *ctx = r->file->ctx;
    json_decref(r->usage);
    if (r->program && vg_ok(ctx)) vg_describe_parameters(r->program);
    if (vg_ok(ctx)) return r->program;
    if (strncmp(vg_error_message(ctx), r->file->caller, strlen(r->file->caller)) != 0)
        vg_explain_error(ctx, r->file->caller, r->file->path);
    vg_program_destroy(r->program);
    return NULL;
}

// People mix these up with ONNX, and would learn nothing from a complaint about a field.
static bool check_start(vg_input *input) {
    static const struct {
        const char *start, *cause;
    } others[] = {
        {"PK\3\4", "it is a zip archive, as PyTorch's files are; torch.onnx.export writes ONNX"},
        {"version https://git-lfs", "it is a Git LFS pointer; git lfs pull fetches the model"},
        {"GGUF", "it is GGUF, not ONNX"},
        {"\x1F\x8B", "it is gzipped; unpack it first"},
    };
    char start[32] = "";
    if (input->size > INT32_MAX)
        return vg_file_fail(&input->file, VG_ERROR_FORMAT, "it has %" PRId64 " bytes, but ONNX ends at 2 GiB",
                            input->size);
    vg_input_read(input, start, vg_min(input->size, sizeof start), "start");
    for (int i = 0; i < VG_COUNT_OF(others); i++)
        if (memcmp(start, others[i].start, strlen(others[i].start)) == 0)
            return vg_file_fail(&input->file, VG_ERROR_FORMAT, "%s", others[i].cause);
    return vg_ok(input->file.ctx);
}

vg_program *vg_import_onnx(const vg_file *file) {
    static void (*const passes[])(vg_program *) = {vg_fold_constants, vg_restore_patterns, vg_finish_upgrade,
                                                   vg_choose_parameters};
    if (!vg_check_path(file)) return NULL;
    vg_input input;
    vg_wire_source source = {*file, .input = &input};
    reader r = {.file = file};
    if (vg_input_open(&input, file) && check_start(&input) && (r.program = vg_program_create(file->ctx))) {
        r.model = (vg_message){&source, 0, input.size};
        read_model(&r);
    }
    vg_input_close(&input);
    for (int i = 0; i < VG_COUNT_OF(passes) && r.program && is_fine(&r); i++) passes[i](r.program);
    return finish(&r);
}

vg_program *vg_restore_program(const vg_file *file, vg_tensor stored) {
    if (!vg_ok(file->ctx)) return NULL;
    vg_scope scope = vg_scope_begin(file->ctx);
    const int32_t *words =
        vg_dtype_of(stored) == VG_I32 && vg_numel(stored) > 0 ? vg_host_values(stored, VG_I32) : NULL;
    reader r = {.file = file, .is_stored = true};
    if (!words || words[0] < 0 || words[0] > (vg_numel(stored) - 1) * (int64_t)sizeof *words) {
        vg_file_fail(file, VG_ERROR_FORMAT, "the tensor with its network is damaged");
    } else if ((r.program = vg_program_create(file->ctx))) {
        vg_wire_source source = {*file, .bytes = (const unsigned char *)(words + 1), .count = words[0]};
        r.model = (vg_message){&source, 0, words[0]};
        read_model(&r);
        r.program->any_size = vg_program_metadata(r.program, VG_ANY_SIZE_KEY) != NULL;
    }
    vg_scope_end(scope);
    return finish(&r);
}
