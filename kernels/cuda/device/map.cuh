// The elementwise functions of core/backend/map_functions.h, for one element.
#ifndef VG_KERNELS_CUDA_DEVICE_MAP_CUH
#define VG_KERNELS_CUDA_DEVICE_MAP_CUH

#include "common.cuh"

INLINE real sign(real x) {
    return (real)((x > 0) - (x < 0));
}

INLINE real sigmoid(real x) {
    return 1 / (1 + exp(-x));
}

INLINE real normal_cdf(real x) {
    return erfc(x * (real)-0.70710678118654752) / 2;
}

// (1 + tanh u) / 2 is sigmoid(2 u), where 2 u = x (GELU_LINEAR + GELU_CUBIC x^2).
#define GELU_LINEAR ((real)1.5957691216057308)
#define GELU_CUBIC ((real)(1.5957691216057308 * 0.044715))

INLINE real gelu_gate(real x) {
    return sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
}

// The derivative of x gate, where gate = sigmoid(u) and u has this derivative.
INLINE real gated_slope(real x, real gate, real derivative) {
    return gate * (1 + x * (1 - gate) * derivative);
}

INLINE real power(real x, real k) {
    return k == 1 ? x : k == 2 ? x * x : pow(x, k);
}

typedef unsigned long long word;

// The bits of 2 / pi, after a word of zeros for those before the point.
static __device__ const word two_over_pi[] = {0,
                                              0xA2F9836E4E441529,
                                              0xFC2757D1F534DDC0,
                                              0xDB6295993C439041,
                                              0xFE5163ABDEBBC561,
                                              0xB7246E3A424DD2E0,
                                              0x06492EEA09D1921C,
                                              0xFE1DEB1CB129A73E,
                                              0xE88235F52EBB4484,
                                              0xE99C7026B45F7E41,
                                              0x3991D639835339F4,
                                              0x9C845F8BBDF9283B,
                                              0x1FF897FFDE05980F,
                                              0xEF2F118B5A0A6D1F,
                                              0x6D367ECF27CB09B7,
                                              0x4F463F669E5FEA2D,
                                              0x7527BAC7EBE5F17B,
                                              0x3D0739F78A5292EA,
                                              0x6BFB5FB11F8D5D08,
                                              0x56033046FC7B6BAB};

// Splits a finite angle of at least 1/2 into `quadrant` quarter turns, modulo 4, and the rest, which it returns
// in quarter turns. This is Payne and Hanek's method: the angle is a whole number m times a power of two, which
// picks the 192 bits of 2 / pi whose product with m is neither whole turns nor negligible. CUDA's own sine does
// the same in local memory, which would give every map a stack frame.
INLINE real reduce_angle(double angle, int &quadrant) {
    word bits = __double_as_longlong(angle), m = (bits & ((1ULL << 52) - 1)) | 1ULL << 52, window[3];
    int first = (int)(bits >> 52) - 1075 + 62, shift = first % 64;
    const word *from = two_over_pi + first / 64;
    for (int i = 0; i < 3; i++) window[i] = from[i] << shift | from[i + 1] >> 1 >> (63 - shift);
    word carried = __umul64hi(m, window[2]), low = m * window[1] + carried;
    word high = m * window[0] + __umul64hi(m, window[1]) + (low < carried);
    quadrant = (int)((high + (1ULL << 61)) >> 62);
    return ((real)(long long)(high << 2 | low >> 62) + (real)(low << 2) * (real)0x1p-64) * (real)0x1p-64;
}

// sin(x + quarter_turns pi / 2), which for one quarter turn is the cosine.
INLINE real sine(real x, int quarter_turns) {
    if (!isfinite(x)) return x - x;
    int quadrant = 0;
    real rest = fabs(x) < (real)0.5 ? fabs(x) * (real)0.63661977236758134 : reduce_angle(fabs(x), quadrant),
         odd, even;
    sincospi(rest / 2, &odd, &even);
    quadrant += quarter_turns + (signbit(x) && !quarter_turns ? 2 : 0);
    real result = quadrant & 1 ? even : odd;
    return quadrant & 2 ? -result : result;
}

// The sine, the cosine and their gradients share one copy of that code.
INLINE real trigonometric(vg_map_function function, real a, real b) {
    bool is_gradient = function == VG_MAP_SIN_GRAD || function == VG_MAP_COS_GRAD;
    real value = sine(is_gradient ? b : a, function == VG_MAP_COS || function == VG_MAP_SIN_GRAD);
    return !is_gradient ? value : function == VG_MAP_SIN_GRAD ? a * value : -a * value;
}

// tanh(softplus(x)) is n / (n + 2), where n = e^x (e^x + 2). From 20 on it rounds to 1, and n would overflow.
INLINE real mish_gate(real x) {
    real e = exp(x > 20 ? 20 : x), n = e * (e + 2);
    return n / (n + 2);
}

INLINE real mish_slope(real x) {
    real gate = mish_gate(x);
    return gate + x * sigmoid(x) * (1 - gate) * (1 + gate);
}

INLINE real hardsigmoid(real x) {
    return x <= -3 ? 0 : x >= 3 ? 1 : (x + 3) * (real)(1. / 6);
}

// The host subtracts one from the constant, in f64, so that the exponent of a power's derivative is rounded
// once.
INLINE real apply_map(vg_map_function function, real a, real b, real c, real constant, real constant_less_one,
                      real high) {
    real k = constant;
    switch (function) {
    case VG_MAP_COPY: return a;
    case VG_MAP_ADD: return a + b;
    case VG_MAP_SUB: return a - b;
    case VG_MAP_MUL: return a * b;
    case VG_MAP_DIV: return a / b;
    case VG_MAP_DIVISOR_GRAD: return -a * (b / c / c);
    case VG_MAP_ADD_SCALAR: return a + k;
    case VG_MAP_MUL_SCALAR: return a * k;
    case VG_MAP_DIV_SCALAR: return a / k;
    case VG_MAP_NEG: return -a;
    case VG_MAP_EQUAL: return a == b;
    case VG_MAP_EXP: return exp(a);
    case VG_MAP_LOG: return log(a);
    case VG_MAP_SQRT: return sqrt(a);
    case VG_MAP_SQRT_GRAD: return a / (2 * b);
    case VG_MAP_POW: return power(a, k);
    case VG_MAP_POW_GRAD: return k == 0 ? 0 : a * (k * power(b, constant_less_one));
    case VG_MAP_ABS: return fabs(a);
    case VG_MAP_ABS_GRAD: return a * sign(b);
    case VG_MAP_CLAMP: return a > high || (a < k && k > high) ? high : a < k ? k : a;
    case VG_MAP_CLAMP_GRAD: return b >= k && b <= high ? a : 0;
    case VG_MAP_RELU: return b <= 0 ? 0 : a;
    case VG_MAP_LEAKY_RELU: return b > 0 ? a : a * k;
    case VG_MAP_PRELU: return a > 0 ? a : a * b;
    case VG_MAP_PRELU_GRAD: return b > 0 ? a : a * c;
    case VG_MAP_SLOPE_GRAD: return b > 0 ? 0 : a * b;
    case VG_MAP_ELU: return a > 0 ? a : k * expm1(a);
    case VG_MAP_ELU_GRAD: return b <= 0 ? a * k * exp(b) : a;
    case VG_MAP_GELU: return a * normal_cdf(a);
    case VG_MAP_GELU_GRAD: return a * (normal_cdf(b) + b * (real)0.39894228040143268 * exp(-b * b / 2));
    case VG_MAP_GELU_TANH: return a * gelu_gate(a);
    case VG_MAP_GELU_TANH_GRAD: return a * gated_slope(b, gelu_gate(b), GELU_LINEAR + 3 * GELU_CUBIC * b * b);
    case VG_MAP_SILU: return a * sigmoid(a);
    case VG_MAP_SILU_GRAD: return a * gated_slope(b, sigmoid(b), 1);
    case VG_MAP_SIGMOID: return sigmoid(a);
    case VG_MAP_SIGMOID_GRAD: return a * (1 - b) * b;
    case VG_MAP_TANH: return tanh(a);
    case VG_MAP_TANH_GRAD: return a * (1 - b) * (1 + b);
    case VG_MAP_SQUARED_ERROR: return (a - b) * (a - b);
    case VG_MAP_SQUARED_ERROR_GRAD: return 2 * a * (b - c);
    case VG_MAP_ABS_ERROR: return fabs(a - b);
    case VG_MAP_ABS_ERROR_GRAD: return a * sign(b - c);
    case VG_MAP_LOGISTIC_LOSS: return (1 - b) * a - (a < 0 ? a : 0) + log1p(exp(-fabs(a)));
    case VG_MAP_LOGIT_GRAD: return a * (sigmoid(b) - c);
    case VG_MAP_TARGET_GRAD: return -a * b;
    case VG_MAP_ZERO: return 0;
    case VG_MAP_NOT_EQUAL: return a != b;
    case VG_MAP_LESS: return a < b;
    case VG_MAP_LESS_EQUAL: return a <= b;
    case VG_MAP_WHERE: return b != 0 ? a : c;
    case VG_MAP_WHERE_GRAD: return b != 0 ? a : 0;
    case VG_MAP_ELSE_GRAD: return b != 0 ? 0 : a;
    case VG_MAP_MINIMUM: return a < b || isnan(a) ? a : b;
    case VG_MAP_MAXIMUM: return a > b || isnan(a) ? a : b;
    case VG_MAP_MAXIMUM_GRAD: return b < c ? 0 : b == c ? a / 2 : a;
    case VG_MAP_FLOOR: return floor(a);
    case VG_MAP_CEIL: return ceil(a);
    case VG_MAP_ROUND: return rint(a);
    case VG_MAP_SIN:
    case VG_MAP_SIN_GRAD:
    case VG_MAP_COS:
    case VG_MAP_COS_GRAD: return trigonometric(function, a, b);
    case VG_MAP_ERF: return erf(a);
    case VG_MAP_ERF_GRAD: return a * (real)1.1283791670955126 * exp(-b * b);
    case VG_MAP_SOFTPLUS: return (a > 0 ? a : 0) + log1p(exp(-fabs(a)));
    case VG_MAP_SOFTPLUS_GRAD: return a * sigmoid(b);
    case VG_MAP_MISH: return a * mish_gate(a);
    case VG_MAP_MISH_GRAD: return a * mish_slope(b);
    case VG_MAP_HARDSIGMOID: return hardsigmoid(a);
    case VG_MAP_HARDSIGMOID_GRAD: return fabs(b) < 3 ? a * (real)(1. / 6) : 0;
    case VG_MAP_HARDSWISH: return a * hardsigmoid(a);
    case VG_MAP_HARDSWISH_GRAD: return b <= -3 ? 0 : b < 3 ? a * (b * (real)(1. / 3) + (real)0.5) : a;
    }
    return a;
}

#endif
