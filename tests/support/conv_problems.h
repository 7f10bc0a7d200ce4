// Convolutions drawn at random, for comparing back ends. Needs no test framework.
#ifndef VG_TESTS_SUPPORT_CONV_PROBLEMS_H
#define VG_TESTS_SUPPORT_CONV_PROBLEMS_H

#include "core/arithmetic.h"
#include "voxgrad/voxgrad.h"

#define CUBE(n) \
    { n, n, n }

#define PICK(rng, ...) \
    ((const int64_t[]){__VA_ARGS__})[vg_rng_int(rng, 0, VG_COUNT_OF(((const int64_t[]){__VA_ARGS__})))]

enum { OUTPUT, INPUT_GRAD, WEIGHT_GRAD, BIAS_GRAD, RESULTS };

typedef struct conv_problem {
    int number;
    vg_dtype dtype;
    bool transposed, has_bias, integers, tight_workspace;
    int64_t batch, group_in, group_out, size[3], kernel[3];
    vg_conv_options options;
} conv_problem;

// The same number gives the same problem. `cubic` asks for a 3x3x3 kernel.
conv_problem draw_problem(int number, int64_t most_products, bool cubic);

// Runs it forward and backward in the current scope.
void solve_problem(vg_context *ctx, const conv_problem *p, vg_conv_algorithms algorithms,
                   vg_tensor results[RESULTS]);

// The error allowed, as a share of the largest expected magnitude.
static inline double rounding_tolerance(vg_dtype dtype) {
    return dtype == VG_F32 ? 2e-5 : 1e-12;
}

// The same for algorithms that only multiply and add the given values, and so are exact on integers.
static inline double tolerance_of(const conv_problem *p) {
    return p->integers ? 0 : rounding_tolerance(p->dtype);
}

void print_problem(const conv_problem *p);

// A context on the reference back end, or on cpu where OpenBLAS is absent.
vg_context *open_yardstick(void);

#endif
