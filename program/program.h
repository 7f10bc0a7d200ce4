// A network as data: a list of instructions over named values.
//
// The instructions are ONNX's operators in the form that opset 20 and later give them, and four of our own. An
// interpreter turns each into calls of the public ops, so a program gets autograd, fusion and every back end
// as a network written in C does. A file goes through these stages:
//
//   onnx/read.c         bytes to instructions, refusing all that operators.c does not list
//   passes/upgrade.c    older opsets to that one form
//   passes/fold.c       arithmetic on small constants is done now
//   passes/patterns.c   what exporters have expanded becomes one instruction again
//   passes/weights.c    which constants are parameters
//   run.c               on each forward pass
//
// For example, PyTorch exports GroupNorm(8, 32) and SiLU as the left column, which becomes the right one:
//
//   a = Reshape(x, [0, 8, -1])                 f = GroupNorm(x, w, b) groups=8
//   b = InstanceNormalization(a, 1, 0)         y = Silu(f)
//   c = Reshape(b, Shape(x))
//   f = Add(Mul(c, w), b)
//   y = Mul(f, Sigmoid(f))
//
// The way back is passes/lower.c, which expands our own instructions, and onnx/write.c.
//
// Everything here lives as long as its program. After an error, the functions that build do nothing and give
// NULL, and all of them take NULL, so a pass checks only at its end.
#ifndef VG_PROGRAM_PROGRAM_H
#define VG_PROGRAM_PROGRAM_H

#include "core/tensor/tensor.h"
#include "io/file.h"
#include "voxgrad/nn/module.h"

// ONNX's numbers for the element types that we read.
typedef enum vg_onnx_type {
    VG_ONNX_FLOAT = 1,
    VG_ONNX_UINT8 = 2,
    VG_ONNX_INT8 = 3,
    VG_ONNX_UINT16 = 4,
    VG_ONNX_INT16 = 5,
    VG_ONNX_INT32 = 6,
    VG_ONNX_INT64 = 7,
    VG_ONNX_BOOL = 9,
    VG_ONNX_FLOAT16 = 10,
    VG_ONNX_DOUBLE = 11,
    VG_ONNX_UINT32 = 12,
    VG_ONNX_UINT64 = 13,
    VG_ONNX_BFLOAT16 = 16,
} vg_onnx_type;

typedef enum vg_value_role {
    VG_VALUE_RESULT, // of an instruction
    VG_VALUE_INPUT,
    VG_VALUE_CONSTANT,
    VG_VALUE_PARAMETER,
} vg_value_role;

typedef struct vg_value {
    struct vg_value *next;
    const char *name; // which no other value has
    vg_value_role role;
    struct vg_instruction *producer;
    int64_t uses; // as an operand or an output of the program; vg_program_tidy counts them

    // What is known before a run. The rank may be -1, and so may each size.
    vg_dtype dtype;
    vg_shape shape;
    bool is_bool; // held as u8
    bool is_output, is_attribute;

    vg_tensor tensor;             // of a constant or a parameter
    bool is_borrowed;             // the tensor belongs to a module
    struct vg_value *replacement; // that later instructions are to read instead; see vg_follow_replacements

    // For a parameter. It is a weight in the sense of vg_module_add_weight if every use of it agrees.
    bool trains, is_buffer, is_weight;
    vg_weight_use use;
    int64_t groups;
    struct vg_value *bias;

    // The interpreter's; see run.c.
    bool is_static, is_kept, is_flattened;
    int64_t readers;
    vg_tensor live, cached;
} vg_value;

// The values are ONNX's.
typedef enum vg_attribute_kind {
    VG_ATTRIBUTE_REAL = 1,
    VG_ATTRIBUTE_INT = 2,
    VG_ATTRIBUTE_TEXT = 3,
    VG_ATTRIBUTE_TENSOR = 4,
    VG_ATTRIBUTE_REALS = 6,
    VG_ATTRIBUTE_INTS = 7,
} vg_attribute_kind;

// One whose name starts with this is a note of ours on a standard operator, and is not exported.
#define VG_OWN_ATTRIBUTE "voxgrad_"

typedef struct vg_attribute {
    struct vg_attribute *next;
    const char *name;
    vg_attribute_kind kind;
    int64_t count; // of the numbers
    const int64_t *ints;
    const float *reals;
    const char *text;
    vg_value *tensor;
} vg_attribute;

typedef struct vg_instruction {
    struct vg_instruction *previous, *next;
    struct vg_program *program;
    const struct vg_operator *op;
    const char *name; // may be empty
    int input_count, output_count;
    vg_value **inputs, **outputs; // NULL for one that is left out
    vg_attribute *attributes;

    // The interpreter's.
    bool is_static, is_needed;
    vg_tensor memo;
} vg_instruction;

typedef struct vg_text_pair {
    struct vg_text_pair *next;
    const char *key, *text;
} vg_text_pair;

typedef struct vg_program {
    vg_context *ctx;
    vg_value *values, *last_value;
    vg_instruction *first, *last;
    vg_value **inputs, **outputs;
    int input_count, output_count;
    vg_text_pair *metadata;
    bool any_size; // inputs may differ from their declared sizes, from the third axis on

    struct json_t *names; // a table from each name to its value
    int64_t names_made;
    struct vg_arena_block *blocks;
    struct vg_run_state *run_state;
} vg_program;

// NULL on failure.
vg_program *vg_program_create(vg_context *ctx);
void vg_program_destroy(vg_program *program);

// Zeroed memory, and a copy of some bytes that a zero byte follows.
void *vg_program_take(vg_program *program, int64_t count, size_t size);
void *vg_program_copy(vg_program *program, const void *bytes, size_t size);

// ---- Values ----

// NULL if there is none. Records no error.
vg_value *vg_find_value(const vg_program *program, const char *name);

// If `name` is taken, it gets a number. NULL makes one up.
vg_value *vg_add_value(vg_program *program, const char *name, vg_value_role role);
void vg_rename_value(vg_program *program, vg_value *value, const char *name);

// Makes `value` a constant that shares the tensor's elements, or gives a constant or a parameter new ones.
void vg_set_constant(vg_value *value, vg_tensor tensor);

vg_value *vg_add_constant(vg_program *program, const char *name, vg_tensor tensor);

// An i64 vector, and an f32 scalar.
vg_value *vg_add_ints(vg_program *program, const int64_t *ints, int64_t count);
vg_value *vg_add_scalar_constant(vg_program *program, double number);

static inline bool vg_is_constant(const vg_value *value) {
    return value && value->role == VG_VALUE_CONSTANT;
}

// The type that holds the ONNX type's values; VG_NO_DTYPE for one that is not in vg_onnx_type.
vg_dtype vg_dtype_from_onnx(int64_t type);
vg_onnx_type vg_onnx_type_of(vg_dtype dtype, bool is_bool);

// ---- Instructions ----

// A list of values as two arguments.
#define VG_VALUES(...) \
    (vg_value *[]){__VA_ARGS__}, (int)(sizeof((vg_value *[]){__VA_ARGS__}) / sizeof(vg_value *))

// Puts an instruction without operands before `before`, or if that is NULL at the end. Its outputs are NULL.
vg_instruction *vg_insert_instruction(vg_program *program, vg_instruction *before, int output_count);

// Gives an instruction another operator and operands, and takes its attributes away. The names of our own
// operators start with "voxgrad.".
void vg_rewrite(vg_instruction *instruction, const char *op, vg_value *const *inputs, int count);

// Both together, with one new value as the result, which this returns.
vg_value *vg_emit(vg_program *program, vg_instruction *before, const char *op, vg_value *const *inputs,
                  int count);

static inline vg_instruction *vg_producer(const vg_value *value) {
    return value ? value->producer : NULL;
}

static inline vg_value *vg_input_of(const vg_instruction *instruction, int index) {
    return instruction && index < instruction->input_count ? instruction->inputs[index] : NULL;
}

// Makes room for it if need be.
void vg_set_input(vg_instruction *instruction, int index, vg_value *value);

bool vg_is_op(const vg_instruction *instruction, const char *op);

// The instruction that computes `value` as its first result, if it is such an operator; else NULL.
vg_instruction *vg_produced_by(const vg_value *value, const char *op);

// Lets the instruction read the replacements of its operands.
void vg_follow_replacements(vg_instruction *instruction);

// Removes the instructions and the constants that no output depends on, and counts each value's uses.
void vg_program_tidy(vg_program *program);

// Puts the instruction's operator and name before the recorded error, if there is one.
void vg_blame_instruction(const vg_instruction *instruction);

// ---- Attributes: one of another kind than asked for is an error ----

const vg_attribute *vg_find_attribute(const vg_instruction *instruction, const char *name);

int64_t vg_int_attribute(const vg_instruction *instruction, const char *name, int64_t fallback);
double vg_real_attribute(const vg_instruction *instruction, const char *name, double fallback);
const char *vg_text_attribute(const vg_instruction *instruction, const char *name, const char *fallback);

// The place of the attribute's text among `choices`, which end with NULL; 0 if it is absent.
int vg_choice_attribute(const vg_instruction *instruction, const char *name, const char *const *choices);
#define VG_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

// A short list of integers, such as a shape, axes or pads.
typedef struct vg_ints {
    int count; // negative if the list is absent
    int64_t items[2 * VG_MAX_RANK];
} vg_ints;

vg_ints vg_ints_attribute(const vg_instruction *instruction, const char *name);

// Each replaces an attribute of that name. The name and the text are not copied.
void vg_set_attribute(vg_instruction *instruction, vg_attribute attribute);
void vg_set_int_attribute(vg_instruction *instruction, const char *name, int64_t number);
void vg_set_real_attribute(vg_instruction *instruction, const char *name, double number);
void vg_set_text_attribute(vg_instruction *instruction, const char *name, const char *text);
void vg_set_ints_attribute(vg_instruction *instruction, const char *name, const int64_t *ints, int64_t count);
void vg_remove_attribute(vg_instruction *instruction, const char *name);

// ---- Metadata ----

// Copies both, and replaces an earlier text.
void vg_set_program_metadata(vg_program *program, const char *key, const char *text);
const char *vg_program_metadata(const vg_program *program, const char *key);

#endif
