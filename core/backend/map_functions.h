// The functions that the map kernel applies to each element. The cuda kernels include this file too.
//
// The operands are a, b and c, and an absent one reads as a; k is the map's constant. In a gradient, a is the
// output's gradient, and x and y are the input and the output of the function that it belongs to. Add a new one
// at the end: the generated PTX holds the numbers of the others.
#ifndef VG_CORE_BACKEND_MAP_FUNCTIONS_H
#define VG_CORE_BACKEND_MAP_FUNCTIONS_H

typedef enum vg_map_function {
    VG_MAP_COPY,         // a
    VG_MAP_ADD,          // a + b
    VG_MAP_SUB,          // a - b
    VG_MAP_MUL,          // a b
    VG_MAP_DIV,          // a / b
    VG_MAP_DIVISOR_GRAD, // of b / c, by c
    VG_MAP_ADD_SCALAR,   // a + k
    VG_MAP_MUL_SCALAR,   // a k
    VG_MAP_DIV_SCALAR,   // a / k
    VG_MAP_NEG,
    VG_MAP_EQUAL, // 1 where a = b, else 0
    VG_MAP_EXP,
    VG_MAP_LOG,
    VG_MAP_SQRT,
    VG_MAP_SQRT_GRAD, // b is y
    VG_MAP_POW,       // a^k
    VG_MAP_POW_GRAD,  // b is x
    VG_MAP_ABS,
    VG_MAP_ABS_GRAD,   // b is x
    VG_MAP_CLAMP,      // from k to the map's `high`
    VG_MAP_CLAMP_GRAD, // b is x
    VG_MAP_RELU,       // 0 where b <= 0, else a
    VG_MAP_LEAKY_RELU, // a where b > 0, else a k
    VG_MAP_PRELU,      // a where a > 0, else a b
    VG_MAP_PRELU_GRAD, // b is x, c the slope
    VG_MAP_SLOPE_GRAD, // of PReLU, by its slope; b is x
    VG_MAP_ELU,        // k is alpha
    VG_MAP_ELU_GRAD,   // b is x
    VG_MAP_GELU,
    VG_MAP_GELU_GRAD, // b is x
    VG_MAP_GELU_TANH,
    VG_MAP_GELU_TANH_GRAD, // b is x
    VG_MAP_SILU,
    VG_MAP_SILU_GRAD, // b is x
    VG_MAP_SIGMOID,
    VG_MAP_SIGMOID_GRAD, // b is y
    VG_MAP_TANH,
    VG_MAP_TANH_GRAD,          // b is y
    VG_MAP_SQUARED_ERROR,      // (a - b)^2
    VG_MAP_SQUARED_ERROR_GRAD, // of (b - c)^2, by b
    VG_MAP_ABS_ERROR,          // |a - b|
    VG_MAP_ABS_ERROR_GRAD,     // of |b - c|, by b
    VG_MAP_LOGISTIC_LOSS,      // of logit a for target b
    VG_MAP_LOGIT_GRAD,         // of that, by logit b for target c
    VG_MAP_TARGET_GRAD,        // of that, by the target, for logit b
    VG_MAP_ZERO,
    VG_MAP_NOT_EQUAL, // these three give 1 or 0, like VG_MAP_EQUAL
    VG_MAP_LESS,
    VG_MAP_LESS_EQUAL,
    VG_MAP_WHERE,      // a where b != 0, else c
    VG_MAP_WHERE_GRAD, // a where b != 0, else 0
    VG_MAP_ELSE_GRAD,  // a where b = 0, else 0
    VG_MAP_MINIMUM,    // of a and b, or NaN if one is
    VG_MAP_MAXIMUM,
    VG_MAP_MAXIMUM_GRAD, // of max(b, c) by b, and so of min(b, c) by c
    VG_MAP_FLOOR,
    VG_MAP_CEIL,
    VG_MAP_ROUND, // a half to even
    VG_MAP_SIN,
    VG_MAP_SIN_GRAD, // b is x, here and below
    VG_MAP_COS,
    VG_MAP_COS_GRAD,
    VG_MAP_ERF,
    VG_MAP_ERF_GRAD,
    VG_MAP_SOFTPLUS,
    VG_MAP_SOFTPLUS_GRAD,
    VG_MAP_MISH,
    VG_MAP_MISH_GRAD,
    VG_MAP_HARDSIGMOID,
    VG_MAP_HARDSIGMOID_GRAD,
    VG_MAP_HARDSWISH,
    VG_MAP_HARDSWISH_GRAD,
} vg_map_function;

#endif
