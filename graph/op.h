// What an op is written with: checked inputs and recording going forward, one step of the tape going backward.
#ifndef VG_GRAPH_OP_H
#define VG_GRAPH_OP_H

#include "core/tensor/tensor.h"
#include "kernels/dispatch.h"

enum { VG_MAX_SAVED = 4 };

// What a backward rule needs to know besides the saved arrays.
typedef struct vg_op_attributes {
    vg_kernel_params params;
    vg_conv_algorithms algorithms;
} vg_op_attributes;

// One op's turn in a backward pass. The rule computes the gradient of each input that `needs` one.
typedef struct vg_step {
    vg_context *ctx;
    const char *name;
    const vg_op_attributes *attributes;
    const vg_array *saved;
    vg_array grad; // of the output; the rule's last call may overwrite it
    int count;
    bool needs[VG_MAX_INPUTS];
    vg_array input_grads[VG_MAX_INPUTS]; // described like the inputs until the rule gives them buffers
    const char *algorithms[VG_MAX_INPUTS];
    struct vg_node *spent; // the op's node, unless its saved arrays must last for another pass
} vg_step;

// Runs `call` for the gradient of input `index`, if that is needed. Its first output is described like the
// input unless the call describes it.
void vg_step_run(vg_step *step, int index, vg_call call);

// Passes `grad` on as the gradient of input `index`, if that is needed.
void vg_step_pass(vg_step *step, int index, const vg_array *grad);

// Says that the rule will not touch `saved[index]` again, so that its next result can take that memory.
void vg_step_done_with(vg_step *step, int index);

typedef enum vg_input_kind {
    VG_INPUT_REAL,     // floating-point, and of the first input's type
    VG_INPUT_OPTIONAL, // the same, or VG_NONE
    VG_INPUT_WEIGHT,   // as VG_INPUT_REAL, or Q4_K
    VG_INPUT_LABELS,   // of an integer type
    VG_INPUT_ANY,      // of the first input's type
} vg_input_kind;

typedef struct vg_op_rule {
    const char *name;
    void (*backward)(vg_step *step);
    struct {
        const char *name;
        vg_input_kind kind;
    } inputs[VG_MAX_INPUTS];
} vg_op_rule;

// What the caller asked for, where the attributes and the shapes keep only what that came to at these sizes.
// Only an observer reads it.
typedef struct vg_op_arguments {
    int axis, mode;
    const int64_t *list;
    int count;
    const double *reals;
} vg_op_arguments;

// One op going forward. All arrays here are borrowed.
typedef struct vg_op {
    vg_context *ctx;
    const vg_op_rule *rule;
    int count;
    vg_array in[VG_MAX_INPUTS];
    vg_history *sources[VG_MAX_INPUTS]; // set for the inputs that will take a gradient
    vg_op_attributes attributes;
    vg_array saved[VG_MAX_SAVED]; // the tape keeps these for the backward rule
    unsigned saved_by_value;      // a bit for each of those that the user may overwrite in the meantime
    const char *algorithm;
    vg_op_arguments arguments;
    void *notes[VG_MAX_INPUTS]; // an observer's, on each input
    bool is_dry;                // the observer takes only the result's type and shape
} vg_op;

// While the context has one, it hears of every op in place of the tape. program/trace/tracer.c is one.
typedef struct vg_op_observer {
    // Runs once the inputs are checked, and may replace their arrays.
    void (*begin)(struct vg_op_observer *self, vg_op *op, const vg_tensor *inputs);
    // Takes over `output`, and returns the op's result.
    vg_tensor (*finish)(struct vg_op_observer *self, const vg_op *op, vg_array output);
    // A weight that has an adapter as one without, which the observer owns.
    vg_tensor (*merge)(struct vg_op_observer *self, vg_tensor weight);
} vg_op_observer;

// Looks up the inputs and checks their types. If this or a later check fails, return vg_op_failed.
bool vg_op_begin(vg_op *op, const vg_op_rule *rule, const vg_tensor *inputs, int count);

static inline vg_tensor vg_op_failed(const vg_op *op) {
    return vg_failed_tensor(op->ctx);
}

// Fails unless input `index` is absent or has the shape [length]. `why` completes "... must be [length] ".
bool vg_op_check_vector(const vg_op *op, int index, int64_t length, const char *why);

// Runs `call` with the op's parameters.
void vg_op_run(vg_op *op, vg_call *call);

// Takes over `output` as the op's result, and records the op if an input takes a gradient.
vg_tensor vg_op_finish(vg_op *op, vg_array output);

// Both of the above, for a call with one output.
vg_tensor vg_op_finish_with(vg_op *op, vg_call call);

// Ends an op whose `result` other ops have made, in steps that depend on the sizes. An observer then hears of
// it as a whole.
vg_tensor vg_op_finish_composed(const vg_op *op, vg_tensor result);

#endif
