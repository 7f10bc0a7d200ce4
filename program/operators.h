// The operators that a program may use, and what their functions are written with.
#ifndef VG_PROGRAM_OPERATORS_H
#define VG_PROGRAM_OPERATORS_H

#include "ops/shapes.h"
#include "program/program.h"

// One pass through a program, at one of its instructions.
typedef struct vg_execution {
    vg_context *ctx;
    vg_instruction *instruction;
    vg_dtype single, twice; // what the file's f32 and f64 stand for in this pass
    bool training;
    bool caches;          // static values are kept for the next pass
    bool has_read_values; // a setting, such as a size, came from the inputs' values
} vg_execution;

enum {
    VG_OP_FOLDS = 1 << 0,       // on small constants it is cheap, so it runs when the file is loaded
    VG_OP_GROWS = 1 << 1,       // the same, if the product of its last operand's numbers is small too
    VG_OP_PER_SAMPLE = 1 << 2,  // it treats each index of the first axis alone
    VG_OP_THROUGH_F64 = 1 << 3, // it computes on integers by way of f64
    VG_OP_READS_SHAPE = 1 << 4, // its result does not depend on its operand's values
    VG_OP_GIVES_BOOL = 1 << 5,
    VG_OP_HEEDS_MODE = 1 << 6, // training or evaluation
    VG_OP_MEMOIZES = 1 << 7,   // it keeps what it makes of a static second operand in the instruction's memo
};

enum { VG_ANY_COUNT = 1 << 16 };

typedef struct vg_operator {
    const char *name;
    // Returns the first result. It runs in a scope of its own, and may return an operand.
    vg_tensor (*run)(vg_execution *run);
    int least_inputs, most_inputs;
    unsigned flags;
    const char *attributes;        // the names that it knows, each followed by a space; any other is refused
    unsigned settings;             // a bit for each operand that is read as numbers, and so takes no gradient
    unsigned learned;              // a bit for each operand that is a parameter if it is a constant
    int further_outputs;           // after the first
    int since;                     // the opset that a file needs for it, if that is above 18
    vg_tensor (*unary)(vg_tensor); // the public op, where several operators share a `run`
    vg_tensor (*binary)(vg_tensor, vg_tensor);
    int variant;                                         // or a number that tells them apart
    bool (*keeps_samples_apart)(const vg_instruction *); // where VG_OP_PER_SAMPLE depends on the attributes
} vg_operator;

#define VG_OWN_DOMAIN "voxgrad"

// NULL if there is none.
const vg_operator *vg_find_operator(const char *name);
const vg_operator *vg_operator_at(int64_t index);

static inline bool vg_is_own_operator(const vg_operator *op) {
    return op->name[0] == VG_OWN_DOMAIN[0];
}

// Each file in operators/ has a table, which a row without a name ends.
extern const vg_operator vg_arithmetic_operators[], vg_activation_operators[], vg_reduction_operators[],
    vg_shape_operators[], vg_creation_operators[], vg_index_operators[], vg_window_operators[],
    vg_resize_operators[], vg_grid_operators[], vg_norm_operators[], vg_product_operators[],
    vg_attention_operators[], vg_search_operators[];

// Runs the current instruction's function.
vg_tensor vg_apply_operator(vg_execution *run);

// ---- Operands and results ----

static inline vg_dtype vg_type_in_pass(const vg_execution *run, vg_dtype in_file) {
    return in_file == VG_F32 ? run->single : in_file == VG_F64 ? run->twice : in_file;
}

vg_tensor vg_tensor_of_value(const vg_execution *run, const vg_value *value);

// VG_NONE if it is left out.
vg_tensor vg_operand(const vg_execution *run, int index);

static inline bool vg_is_given(const vg_execution *run, int index) {
    return vg_input_of(run->instruction, index) != NULL;
}

// True, and sets `number`, if the operand is static, has one element, and has no more than `rank` axes.
bool vg_is_static_scalar(const vg_execution *run, int index, int rank, double *number);

// An operand's elements on the host, converted to i64 or f64, until the scope ends. Reading them as a setting
// is an error if the operand takes a gradient, which would be lost. NULL with a count of -1 if it is left out.
const void *vg_read_setting(vg_execution *run, int index, vg_dtype dtype, int64_t *count);

// The same for a short list, and for one number.
vg_ints vg_ints_operand(vg_execution *run, int index);
double vg_real_operand(vg_execution *run, int index, double fallback);

// True if something reads the instruction's result `index`.
bool vg_wants_result(const vg_execution *run, int index);
void vg_give_result(const vg_execution *run, int index, vg_tensor tensor);

// Records an error, and returns a failed tensor.
vg_tensor vg_refuse(const vg_execution *run, vg_status status, const char *format, ...) VG_PRINTF(3);

static inline vg_tensor vg_failed(const vg_execution *run) {
    return vg_failed_tensor(run->ctx);
}

// ---- Axes and shapes ----

// Makes a negative axis positive. One that is out of range is an error, and gives 0.
int vg_axis_within(const vg_execution *run, int64_t axis, int rank);

// The same for a list in which none may appear twice. An absent list stands for all axes.
vg_axes vg_axes_within(const vg_execution *run, const vg_ints *list, int rank);

// The attribute "axis".
int vg_axis_attribute(const vg_execution *run, int64_t fallback, int rank);

// Fails beyond VG_MAX_RANK.
vg_shape vg_shape_of_ints(const vg_execution *run, const vg_ints *list);

// The shape that both broadcast to; an error if there is none.
vg_shape vg_common_shape(const vg_execution *run, vg_shape a, vg_shape b);

// The tensor itself where nothing changes.
vg_tensor vg_permute_if_needed(vg_tensor tensor, vg_axes order);

vg_tensor vg_swap_last_axes(vg_tensor tensor);

// [N, C, ...] with one to three further axes as [N, C, D, H, W], by sizes of 1 before those; and the way back.
vg_tensor vg_as_volume(const vg_execution *run, vg_tensor tensor);
vg_tensor vg_from_volume(vg_tensor volume, int rank);

// True if the attribute "axis" cannot be the batch's.
bool vg_axis_spares_batch(const vg_instruction *instruction);

// ---- Computing on the host, for integers and for what has no gradient ----

// The tensor's elements in row-major order, until the scope ends.
const void *vg_host_values(vg_tensor tensor, vg_dtype dtype);

// A new tensor, and its elements for the caller to fill. Check vg_ok: they may be NULL if there are none.
void *vg_host_result(vg_context *ctx, vg_dtype dtype, vg_shape shape, vg_tensor *result);

// 0, 1, 2 and so on, as i64.
vg_tensor vg_count_up(vg_context *ctx, vg_shape shape);

// Fails if the tensor takes a gradient. `what` cannot give one.
bool vg_check_no_gradient(const vg_execution *run, vg_tensor tensor, const char *what);

#endif
