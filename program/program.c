// Building and editing a program: its memory, its values and its list of instructions.
#include "program/program.h"

#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "graph/node.h"
#include "io/json/json.h"
#include "program/operators.h"
#include "program/run.h"
#include "voxgrad/autograd.h"

enum { BLOCK_BYTES = 1 << 15 };
static const char purpose[] = "a network's description";

typedef struct vg_arena_block {
    struct vg_arena_block *next;
    int64_t bytes, used;
    max_align_t data[];
} vg_arena_block;

vg_program *vg_program_create(vg_context *ctx) {
    vg_program *program = vg_ok(ctx) ? vg_take_record(ctx, sizeof *program, purpose) : NULL;
    if (!program) return NULL;
    *program = (vg_program){.ctx = ctx, .names = json_object()};
    if (program->names) return program;
    vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for %s", purpose);
    vg_program_destroy(program);
    return NULL;
}

static void drop_tensor(vg_value *value) {
    if (!value->is_borrowed && vg_is_valid(value->tensor)) vg_tensor_destroy(value->tensor);
    value->tensor = VG_NONE;
    value->is_borrowed = false;
}

void vg_program_destroy(vg_program *program) {
    if (!program) return;
    vg_forget_static_values(program);
    for (vg_value *value = program->values; value; value = value->next) drop_tensor(value);
    for (vg_arena_block *block; (block = program->blocks);) {
        program->blocks = block->next;
        vg_give_record(program->ctx, block, (int64_t)sizeof *block + block->bytes);
    }
    json_decref(program->names);
    vg_give_record(program->ctx, program, sizeof *program);
}

void *vg_program_take(vg_program *program, int64_t count, size_t size) {
    if (!program || !vg_ok(program->ctx)) return NULL;
    int64_t bytes = vg_round_up(vg_min(vg_saturating_mul(count, (int64_t)size), INT64_MAX / 2), 16);
    vg_arena_block *block = program->blocks;
    if (!block || block->bytes - block->used < bytes) {
        int64_t room = vg_max(bytes, BLOCK_BYTES);
        if (!(block = vg_take_record(program->ctx, (int64_t)sizeof *block + room, purpose))) return NULL;
        *block = (vg_arena_block){program->blocks, .bytes = room};
        program->blocks = block;
    }
    block->used += bytes;
    return (char *)block->data + block->used - bytes;
}

void *vg_program_copy(vg_program *program, const void *bytes, size_t size) {
    void *copy = vg_program_take(program, 1, size + 1);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

// ---- Values ----

// Jansson's object serves as the hash table. It holds each value's address as the bytes of a string.
vg_value *vg_find_value(const vg_program *program, const char *name) {
    const char *address = name ? json_string_value(json_object_get(program->names, name)) : NULL;
    vg_value *value = NULL;
    if (address) memcpy(&value, address, sizeof(vg_value *));
    return value;
}

static const char *free_name(vg_program *program, const char *wanted) {
    if (wanted && !vg_find_value(program, wanted)) return vg_program_copy(program, wanted, strlen(wanted));
    const char *stem = wanted ? wanted : "value";
    size_t room = strlen(stem) + sizeof "_9223372036854775807";
    char *name = vg_program_take(program, 1, room);
    if (!name) return NULL;
    do snprintf(name, room, "%s_%" PRId64, stem, ++program->names_made);
    while (vg_find_value(program, name));
    return name;
}

void vg_rename_value(vg_program *program, vg_value *value, const char *name) {
    if (!value || !(name = free_name(program, name))) return;
    json_t *address = json_stringn_nocheck((const char *)&value, sizeof(vg_value *));
    if (json_object_set_new_nocheck(program->names, name, address) == 0)
        value->name = name;
    else
        vg_fail(program->ctx, VG_ERROR_MEMORY, "out of memory for %s", purpose);
}

vg_value *vg_add_value(vg_program *program, const char *name, vg_value_role role) {
    vg_value *value = vg_program_take(program, 1, sizeof *value);
    vg_rename_value(program, value, name);
    if (!value || !value->name) return NULL;
    value->role = role;
    value->shape.rank = -1;
    *(program->last_value ? &program->last_value->next : &program->values) = value;
    return program->last_value = value;
}

void vg_set_constant(vg_value *value, vg_tensor tensor) {
    vg_tensor own = value ? vg_detach(tensor) : VG_NONE;
    if (!value || !vg_is_valid(own)) return;
    drop_tensor(value);
    vg_tensor_set_owner(own, VG_OWNER_MODULE);
    if (value->role != VG_VALUE_PARAMETER) value->role = VG_VALUE_CONSTANT;
    value->producer = NULL;
    value->tensor = own;
    value->dtype = vg_dtype_of(own);
    value->shape = vg_shape_of(own);
}

vg_value *vg_add_constant(vg_program *program, const char *name, vg_tensor tensor) {
    vg_value *value = vg_add_value(program, name, VG_VALUE_CONSTANT);
    vg_set_constant(value, tensor);
    return vg_ok(program->ctx) ? value : NULL;
}

static vg_value *add_and_release(vg_program *program, vg_tensor tensor) {
    vg_value *value = vg_add_constant(program, NULL, tensor);
    vg_release(tensor);
    return value;
}

vg_value *vg_add_ints(vg_program *program, const int64_t *ints, int64_t count) {
    return add_and_release(program, vg_from_data(program->ctx, VG_I64, VG_SHAPE(count), ints));
}

vg_value *vg_add_scalar_constant(vg_program *program, double number) {
    return add_and_release(program, vg_full(program->ctx, VG_F32, VG_SCALAR, number));
}

vg_dtype vg_dtype_from_onnx(int64_t type) {
    static const vg_dtype holders[] = {
        [VG_ONNX_FLOAT] = VG_F32,  [VG_ONNX_FLOAT16] = VG_F32, [VG_ONNX_BFLOAT16] = VG_F32,
        [VG_ONNX_DOUBLE] = VG_F64, [VG_ONNX_BOOL] = VG_U8,     [VG_ONNX_UINT8] = VG_U8,
        [VG_ONNX_INT8] = VG_I32,   [VG_ONNX_UINT16] = VG_I32,  [VG_ONNX_INT16] = VG_I32,
        [VG_ONNX_INT32] = VG_I32,  [VG_ONNX_UINT32] = VG_I64,  [VG_ONNX_INT64] = VG_I64,
        [VG_ONNX_UINT64] = VG_I64};
    return type >= 0 && type < VG_COUNT_OF(holders) ? holders[type] : VG_NO_DTYPE;
}

vg_onnx_type vg_onnx_type_of(vg_dtype dtype, bool is_bool) {
    switch (dtype) {
    case VG_F64: return VG_ONNX_DOUBLE;
    case VG_U8: return is_bool ? VG_ONNX_BOOL : VG_ONNX_UINT8;
    case VG_I32: return VG_ONNX_INT32;
    case VG_I64: return VG_ONNX_INT64;
    default: return VG_ONNX_FLOAT;
    }
}

// ---- Instructions ----

vg_instruction *vg_insert_instruction(vg_program *program, vg_instruction *before, int output_count) {
    vg_instruction *added = vg_program_take(program, 1, sizeof *added);
    vg_value **outputs = vg_program_take(program, output_count, sizeof(vg_value *));
    if (!added || !outputs) return NULL;
    *added = (vg_instruction){before ? before->previous : program->last,
                              before,
                              program,
                              .name = "",
                              .output_count = output_count,
                              .outputs = outputs};
    *(added->previous ? &added->previous->next : &program->first) = added;
    *(before ? &before->previous : &program->last) = added;
    return added;
}

void vg_rewrite(vg_instruction *instruction, const char *op, vg_value *const *inputs, int count) {
    vg_value **copy =
        instruction ? vg_program_copy(instruction->program, inputs, (size_t)count * sizeof(vg_value *)) : NULL;
    if (!copy) return;
    instruction->op = vg_find_operator(op);
    instruction->inputs = copy;
    instruction->input_count = count;
    instruction->attributes = NULL;
}

vg_value *vg_emit(vg_program *program, vg_instruction *before, const char *op, vg_value *const *inputs,
                  int count) {
    vg_instruction *added = vg_insert_instruction(program, before, 1);
    vg_rewrite(added, op, inputs, count);
    vg_value *result = vg_add_value(program, NULL, VG_VALUE_RESULT);
    if (!added || !result) return NULL;
    result->producer = added;
    result->uses = 1;
    return added->outputs[0] = result;
}

void vg_set_input(vg_instruction *instruction, int index, vg_value *value) {
    if (!instruction) return;
    if (index >= instruction->input_count) {
        vg_value **longer = vg_program_take(instruction->program, index + 1, sizeof(vg_value *));
        if (!longer) return;
        for (int i = 0; i < instruction->input_count; i++) longer[i] = instruction->inputs[i];
        instruction->inputs = longer;
        instruction->input_count = index + 1;
    }
    instruction->inputs[index] = value;
}

bool vg_is_op(const vg_instruction *instruction, const char *op) {
    return instruction && instruction->op && strcmp(instruction->op->name, op) == 0;
}

vg_instruction *vg_produced_by(const vg_value *value, const char *op) {
    vg_instruction *producer = vg_producer(value);
    return vg_is_op(producer, op) && producer->outputs[0] == value ? producer : NULL;
}

void vg_follow_replacements(vg_instruction *instruction) {
    for (int i = 0; i < instruction->input_count; i++)
        while (instruction->inputs[i] && instruction->inputs[i]->replacement)
            instruction->inputs[i] = instruction->inputs[i]->replacement;
}

// One that was folded has results that no longer point to it.
static bool is_used(const vg_instruction *instruction) {
    for (int i = 0; i < instruction->output_count; i++) {
        const vg_value *output = instruction->outputs[i];
        if (output && output->uses && output->producer == instruction) return true;
    }
    return false;
}

void vg_program_tidy(vg_program *program) {
    if (!vg_ok(program->ctx)) return;
    for (vg_value *value = program->values; value; value = value->next) value->uses = 0;
    for (int i = 0; i < program->output_count; i++) program->outputs[i]->uses++;
    for (vg_instruction *at = program->last; at; at = at->previous) {
        if (!is_used(at)) {
            *(at->previous ? &at->previous->next : &program->first) = at->next;
            *(at->next ? &at->next->previous : &program->last) = at->previous;
            continue;
        }
        for (int i = 0; i < at->input_count; i++)
            if (at->inputs[i]) at->inputs[i]->uses++;
        for (const vg_attribute *attribute = at->attributes; attribute; attribute = attribute->next)
            if (attribute->tensor) attribute->tensor->uses++;
    }
    for (vg_value *value = program->values; value; value = value->next)
        if (!value->uses) drop_tensor(value);
}

void vg_blame_instruction(const vg_instruction *instruction) {
    vg_context *ctx = instruction->program->ctx;
    if (vg_ok(ctx)) return;
    const vg_value *result = instruction->output_count ? instruction->outputs[0] : NULL;
    char node[160];
    snprintf(node, sizeof node, "node \"%.120s\"",
             *instruction->name || !result ? instruction->name : result->name);
    vg_explain_error(ctx, node, instruction->op ? instruction->op->name : "unknown");
}

// ---- Metadata ----

void vg_set_program_metadata(vg_program *program, const char *key, const char *text) {
    if (!program) return;
    vg_text_pair **place = &program->metadata;
    while (*place && strcmp((*place)->key, key) != 0) place = &(*place)->next;
    vg_text_pair pair = {*place ? (*place)->next : NULL, vg_program_copy(program, key, strlen(key)),
                         vg_program_copy(program, text, strlen(text))};
    vg_text_pair *added = vg_program_copy(program, &pair, sizeof pair);
    if (added) *place = added;
}

const char *vg_program_metadata(const vg_program *program, const char *key) {
    for (const vg_text_pair *pair = program->metadata; pair; pair = pair->next)
        if (strcmp(pair->key, key) == 0) return pair->text;
    return NULL;
}
