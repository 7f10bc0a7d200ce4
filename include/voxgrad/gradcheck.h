// Compares the tape's gradients with central differences in f64.
#ifndef VOXGRAD_GRADCHECK_H
#define VOXGRAD_GRADCHECK_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// The function under test. It gets f64 copies of the floating-point inputs, returns a tensor of any shape, and
// runs twice per checked element, each time in a scope of its own.
typedef vg_tensor (*vg_gradcheck_function)(const vg_tensor *inputs, void *user);

// An element passes if |analytic - numeric| <= absolute_tolerance + relative_tolerance * |numeric|.
typedef struct vg_gradcheck_options {
    double step;               // 1e-6, times |x| where that is above 1
    double absolute_tolerance; // 1e-6
    double relative_tolerance; // 1e-5
    uint64_t seed;             // of the random weights that sum the output to one number
    uint64_t reserved[16];
} vg_gradcheck_options;

typedef struct vg_gradcheck_result {
    bool passed;
    int64_t checked;  // elements compared
    int64_t failures; // elements outside the tolerance
    int64_t kinks;    // elements where the function has a corner, and the gradient lies between its two slopes
    int64_t input;    // the element that used most of its tolerance: which input,
    int64_t index;    // its row-major position,
    double analytic;  // the tape's gradient there,
    double numeric;   // and the central difference
    char message[256];
    uint64_t reserved[32];
} vg_gradcheck_result;

// Checks every element of each input that requires a gradient. The inputs and their gradients stay as they are.
// A wrong gradient is a result, not an error; an error, such as an input that the function ignores, also gives
// `passed == false`.
VG_API vg_gradcheck_result vg_gradcheck(vg_context *ctx, vg_gradcheck_function function, void *user,
                                        vg_tensors inputs, const vg_gradcheck_options *options);

VG_END_C

#endif
