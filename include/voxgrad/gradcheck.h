// Compares the tape's gradients with central differences in f64, and names the op whose rule is wrong.
// Also compares a precision or a device with f64, and names the first layer to drift.
#ifndef VOXGRAD_GRADCHECK_H
#define VOXGRAD_GRADCHECK_H

#include "voxgrad/autograd.h"
#include "voxgrad/nn.h"

VG_BEGIN_C

// The function under test gets f64 copies of the floating-point inputs and returns an f64 tensor of any shape.
// It runs many times, each in a scope of its own and with the context's generator in the same state. Constants
// such as targets must be among the inputs too, or f64. Infinite elements of the result are left out.
// While it runs, the precision (vg_set_precision) of the context, and of `compare_with`, is f32.

typedef enum vg_gradcheck_mode {
    VG_GRADCHECK_AUTO = 0,       // elements while that is cheap, judging by the shapes; else directions
    VG_GRADCHECK_ELEMENTS = 1,   // two runs per element
    VG_GRADCHECK_DIRECTIONS = 2, // two runs per random direction, which moves all elements of one tensor
} vg_gradcheck_mode;

// A derivative passes if |analytic - numeric| <= absolute_tolerance + relative_tolerance * |numeric|. Along a
// direction, the size of the terms stands for |numeric|, so one wrong element among n needs an error of about
// 1e-5 sqrt(n) of a typical gradient to show. Which finite value a rule gives exactly at a kink is not checked.
typedef struct vg_gradcheck_options {
    double step;                     // 1e-6, times |x| where that is above 1; other steps follow if it fails
    double absolute_tolerance;       // 1e-6, and down to 1e-9 for a tensor whose gradient is small
    double relative_tolerance;       // 1e-5
    uint64_t seed;                   // of the directions, and of the weights that sum the output to one number
    vg_gradcheck_mode mode;          // VG_GRADCHECK_AUTO
    int directions;                  // 3 per tensor
    double nondeterminism_tolerance; // 0: by how much an element may differ between two runs
    vg_context *compare_with;        // if set, the f64 kernels also run on this context's back end
    uint64_t reserved[16];
} vg_gradcheck_options;

typedef enum vg_gradcheck_verdict {
    VG_GRADCHECK_ERROR = 0, // the check could not run; the context has the error
    VG_GRADCHECK_PASSED = 1,
    VG_GRADCHECK_WRONG_GRADIENT = 2,
    VG_GRADCHECK_TOO_ROUGH = 3,         // no step gave a clear slope, as when a part computes in f32
    VG_GRADCHECK_NOT_DETERMINISTIC = 4, // `analytic` and `numeric` are the values from two runs
    VG_GRADCHECK_BACK_ENDS_DIFFER = 5,  // `analytic` is this back end's value, and `numeric` the other's
    VG_GRADCHECK_DRIFTS = 6,            // from vg_driftcheck
} vg_gradcheck_verdict;

typedef struct vg_gradcheck_result {
    bool passed;
    vg_gradcheck_verdict verdict;
    vg_gradcheck_mode mode; // that was used
    int64_t checked;        // elements or directions compared
    int64_t failures;       // those outside the tolerance
    int64_t kinks;          // those at a corner or a tie, whose gradient is right at a point nearby

    // The derivative that used most of its tolerance.
    int64_t input;   // counts the inputs and then the module's parameters; -1 for the function's result
    char name[128];  // "input 0", or the parameter's path
    int64_t index;   // the row-major position; -1 for a direction that no single element accounts for
    double analytic; // the tape's gradient there,
    double numeric;  // and the central difference

    char op[64];       // after a failure, the first op on the tape that is at fault; "" if none is found
    int64_t op_number; // its place among the ops behind the result, from 1
    char message[768]; // all of this as one line
    double drift;      // from vg_driftcheck
    uint64_t reserved[31];
} vg_gradcheck_result;

// Checks the gradient of each input that requires one. Inputs may be VG_NONE. They, their gradients and the
// context's generator stay as they are. A wrong gradient is a result, not an error; an error, such as an input
// that the function ignores, also gives `passed == false`.
VG_API vg_gradcheck_result vg_gradcheck(vg_context *ctx, vg_tensor_function function, void *user,
                                        vg_tensors inputs, const vg_gradcheck_options *options);

// A function of tensors that sets every one of `outputs`, to tensors of any shape: integers, or f64 in a check.
typedef void (*vg_tensor_many_function)(const vg_tensor *inputs, vg_tensor *outputs, void *state);

// Like vg_gradcheck, for a function with `output_count` results, from 1 to 65,536. The floating-point ones are
// checked together, as one row of all their elements.
VG_API vg_gradcheck_result vg_gradcheck_many(vg_context *ctx, vg_tensor_many_function function, void *user,
                                             vg_tensors inputs, int64_t output_count,
                                             const vg_gradcheck_options *options);

// Like vg_gradcheck, and also for each of the module's parameters that requires a gradient. While the function
// runs, parameters and buffers are f64 copies; afterwards they and their gradients are as before, bit for bit.
// A NULL function stands for the module itself, with all of its floating-point outputs. An unused parameter
// passes, and the message names it.
VG_API vg_gradcheck_result vg_gradcheck_module(vg_module *module, vg_tensor_function function, void *user,
                                               vg_tensors inputs, const vg_gradcheck_options *options);

// ---- Drift: how far the context's device and precision are from f64 ----

// A tensor's drift is the root mean square of its difference from the f64 one, over that of the f64 one.
typedef struct vg_driftcheck_options {
    // For each op's result, by vg_device_precision: 1e-3 in f32, 0.02 in tf32, and 0.1 in mixed or where a
    // linear layer in Q4_K rounds its input.
    double tolerance;
    // For each gradient: twice the square root of `tolerance`. It is wider because rounding moves a few values
    // across ReLU's kink, which changes their gradients wholly.
    double gradient_tolerance;
    uint64_t seed;            // of the weights that sum the output to one number
    vg_context *compare_with; // if set, the f64 run goes to this context's back end
    uint64_t reserved[16];
} vg_driftcheck_options;

// Runs the function forward and backward twice: on the inputs as they are, in the context's precision, and on
// f64 copies. It compares the result of each op that depends on the first input or on a tensor that requires a
// gradient, and then those tensors' gradients. Nothing changes, as with vg_gradcheck.
//
// The result describes the first tensor beyond its tolerance, or else the one nearest to it. `name` is its
// layer, or the input or parameter whose gradient it is. `analytic` and `numeric` are its two values at
// `index`, where they differ most, and `checked` and `failures` count tensors. It is an error if both runs
// would be the same.
VG_API vg_gradcheck_result vg_driftcheck(vg_context *ctx, vg_tensor_function function, void *user,
                                         vg_tensors inputs, const vg_driftcheck_options *options);

// The same with the module's parameters and buffers, and with its function as in vg_gradcheck_module.
VG_API vg_gradcheck_result vg_driftcheck_module(vg_module *module, vg_tensor_function function, void *user,
                                                vg_tensors inputs, const vg_driftcheck_options *options);

// ---- A suite of checks that prints TAP, the Test Anything Protocol, and can write JUnit XML ----

// Its fields are private.
typedef struct vg_gradcheck_suite {
    vg_context *context;
    FILE *stream;
    int64_t planned, reported, failed;
    struct vg_junit *junit;
    uint64_t reserved[7];
} vg_gradcheck_suite;

// Starts a suite of `planned` checks and prints its plan. With 0, the plan comes at the end.
VG_API vg_gradcheck_suite vg_gradcheck_suite_begin(vg_context *ctx, FILE *stream, int64_t planned);

typedef struct vg_gradcheck_suite_options {
    // VOXGRAD_JUNIT: a file for JUnit XML. Until the suite ends it holds an error, so that a crash is no pass.
    // Each suite replaces its file, so a program with several gives each its own.
    const char *junit;
    const char *name; // of the suite in that file; by the context, such as "gradcheck.cpu.mixed"
    uint64_t reserved[8];
} vg_gradcheck_suite_options;

// The same with options.
VG_API vg_gradcheck_suite vg_gradcheck_suite_begin_with(vg_context *ctx, FILE *stream, int64_t planned,
                                                        const vg_gradcheck_suite_options *options);

// Prints "ok" or "not ok" for the result, with the details of a failure, and returns whether it passed. An
// error on the context fails the check, and is then cleared so that the next can run.
VG_API bool vg_gradcheck_suite_report(vg_gradcheck_suite *suite, const char *name, vg_gradcheck_result result);

// Returns an exit status: 0 if the planned checks, and at least one, ran and passed and were written; else 1.
VG_API int vg_gradcheck_suite_end(vg_gradcheck_suite *suite);

VG_END_C

#endif
