// The gradient checker. The function's result is summed with random weights to one number, so one backward pass
// gives every derivative, and a wrong entry of the Jacobian cannot hide behind another.
//
//   checker.c    begins and ends a check
//   runs.c       runs the function on f64 stand-ins for its tensors
//   slopes.c     decides whether one derivative is right, wrong or at a kink
//   blame.c      finds the op at fault
//   gradcheck.c  goes through all derivatives, and words the result
//   drift.c      compares a run on the tensors as they are stored with one in f64
#ifndef VG_GRAPH_CHECKER_H
#define VG_GRAPH_CHECKER_H

#include "graph/node.h"
#include "voxgrad/gradcheck.h"

// Point 0 is the one that the user gave. The others lie close to it at random, and so at no kink.
enum { VG_CHECK_POINTS = 4 };

// An input, or a tensor of the module. All arrays here and below are planar and on the host.
typedef struct vg_variable {
    vg_tensor tensor;
    vg_contents stand_in; // of the latest run
    bool is_checked, failed;
    char name[sizeof((vg_gradcheck_result){0}).name];
    vg_array stored; // in its own type and layout, and on its device
    vg_array values[VG_CHECK_POINTS];
    vg_array grads[VG_CHECK_POINTS]; // absent if backward did not reach it
    double absolute_tolerance;
} vg_variable;

typedef struct vg_checker {
    vg_context *ctx;
    const char *caller;
    vg_tensor_function function;
    void *user;
    vg_gradcheck_options options; // with defaults filled in
    vg_list variables;
    vg_list inputs;  // the handles that the function gets
    vg_rng rng;      // the context's, as each run finds it
    uint64_t oldest; // nodes before this sequence number are the caller's, and stay untouched
    vg_array weights;
    vg_array outputs[VG_CHECK_POINTS]; // absent until a point is needed
    bool output_moved;                 // by the variable being checked
    bool has_closed_gate;              // a checked tensor is all zeros, which can hide the rules behind it
    bool runs_as_stored;               // and not in f64
    bool has_begun, was_replaying;
    vg_scope scope;
} vg_checker;

static inline vg_variable *vg_variable_at(const vg_checker *check, int64_t index) {
    return VG_LIST_ITEM(check->variables, vg_variable, index);
}

enum { VG_ALL_THAT_FAILED = -1 };

// A line through a point, along which elements `first` to `end - 1` of one variable change: a single element,
// or several in a random direction.
typedef struct vg_line {
    int point;
    int64_t variable; // or VG_ALL_THAT_FAILED, for all of their elements
    int64_t first, end;
    int direction; // which of the random ones
} vg_line;

// A module's tensors, of which the first `parameter_count` may be checked.
typedef struct vg_named_tensors {
    const vg_tensor *tensors;
    char *const *names;
    int64_t parameter_count, count;
} vg_named_tensors;

vg_gradcheck_result vg_check_gradients(vg_context *ctx, vg_tensor_function function, void *user,
                                       vg_tensors inputs, vg_named_tensors named,
                                       const vg_gradcheck_options *options);

vg_gradcheck_result vg_check_drift(vg_context *ctx, vg_tensor_function function, void *user, vg_tensors inputs,
                                   vg_named_tensors named, const vg_driftcheck_options *options);

// ---- checker.c ----

// Takes the variables' values. vg_check_end must follow even if this fails. It leaves the context as it was
// found, and completes the result, or replaces it by the context's error.
bool vg_check_begin(vg_checker *check, vg_tensors inputs, vg_named_tensors named);
vg_gradcheck_result vg_check_end(vg_checker *check, vg_gradcheck_result result);

// Fails if a run's output holds a NaN.
void vg_check_not_nan(const vg_checker *check, const vg_array *output);

// Adds to the result's message.
void vg_check_say(vg_gradcheck_result *result, const char *format, ...) VG_PRINTF(2);

// ---- runs.c ----

typedef enum vg_run_kind { VG_RUN_PLAIN, VG_RUN_RECORDED, VG_RUN_TRACED } vg_run_kind;

// One run of the function. Its scope stays open, so runs end in the opposite order of their beginnings.
typedef struct vg_check_run {
    vg_scope scope;
    vg_tensor result;
    vg_array moved; // the values of the line's variable
    vg_array output;
    vg_list trace; // of vg_traced_op
} vg_check_run;

// Runs the function at `distance` along `line`.
vg_check_run vg_check_run_begin(vg_checker *check, const vg_line *line, double distance, vg_run_kind kind);
void vg_check_run_end(vg_checker *check, vg_check_run *run);

// The nodes behind the result of a recorded run, as from vg_list_nodes.
vg_list vg_check_run_nodes(const vg_checker *check, const vg_check_run *run);

// The backward pass of a recorded run.
void vg_check_run_backward(vg_checker *check, const vg_check_run *run);

// Runs forward and backward at a point, and returns the output. vg_check_gradient then gives each gradient.
vg_array vg_check_differentiate(vg_checker *check, int point);
vg_array vg_check_gradient(const vg_checker *check, int64_t variable);

// Fills in the values, the output and the gradients at a point, unless they are there.
bool vg_check_prepare_point(vg_checker *check, int point);

// Random f64 values of either sign and away from zero, so that no element escapes a sum weighted with them.
vg_array vg_check_weights(const vg_checker *check, vg_shape shape, uint64_t which);

// The weighted change from `before` to `after`, and the sizes that rounding errors are relative to.
typedef struct vg_change {
    double sum;
    double term_size, value_size; // root sums of squares, over the elements that changed
    double swamped_size;          // the same over huge ones that did not, where rounding can swallow a step
} vg_change;

vg_change vg_weighted_change(const double *weights, const double *before, const double *after, int64_t count);

// ---- slopes.c ----

typedef enum vg_finding { VG_AGREES, VG_KINK, VG_UNCLEAR, VG_DIFFERS } vg_finding;

typedef struct vg_comparison {
    vg_finding finding;
    vg_line line;
    double analytic, numeric;
    double share;   // of the tolerance that their difference takes
    double step;    // that gave them
    bool only_here; // it differs at the given point, and not nearby
} vg_comparison;

// The verdict on the derivative along a line through point 0.
vg_comparison vg_check_line(vg_checker *check, vg_line line);

// Narrows a direction that differs down to one element that does, if there is one.
vg_comparison vg_check_narrow(vg_checker *check, vg_comparison failure);

// ---- blame.c ----

typedef struct vg_culprit {
    char op[sizeof((vg_gradcheck_result){0}).op]; // "" if none was found
    int64_t number, op_count;
    bool in_forward;
    vg_input_name cut_input; // an input that changes but is not on the tape, or ""
} vg_culprit;

// True if the result of some op has a corner within `step` of the line's point.
bool vg_check_bends(vg_checker *check, const vg_line *line, double step);

// The first op whose backward does not fit its forward.
vg_culprit vg_blame_rule(vg_checker *check, const vg_comparison *failure);

// The first op whose result is f32.
vg_culprit vg_blame_precision(vg_checker *check);

// How two runs at a point are to agree, of which the second is on `other` if that is set.
typedef struct vg_agreement {
    vg_context *other;
    int point;
    double absolute, relative;
} vg_agreement;

typedef struct vg_difference {
    int64_t count, index; // of the elements that disagree, and the one that does so most
    double first, second;
} vg_difference;

// An absent array counts as zeros.
vg_difference vg_check_difference(vg_context *ctx, const vg_agreement *agreement, const vg_array *first,
                                  const vg_array *second);

// The first op that breaks the agreement, going forward or, failing that, backward.
vg_culprit vg_blame_difference(vg_checker *check, const vg_agreement *agreement);

#endif
