// Conversions to and from f16, bf16 and tf32, and arithmetic on the first two, alone or in pairs.
#include <math.h>

#include "tests/support/stand_in/ptx.h"

enum { SHORT_NAN = 0x7fff, SHORT_SIGN = 0x8000 };

static ptx_type element_of(ptx_type type) {
    return type == F16X2 ? F16 : type == BF16X2 ? BF16 : type;
}

// Rounds to an F16 or a BF16, to the nearest or toward zero.
static uint32_t narrowed(ptx_type type, double value, const ptx_instruction *at) {
    if (isnan(value)) return SHORT_NAN;
    if (at->flags & RELU && signbit(value)) return 0;
    int fraction_bits = type == F16 ? 10 : 7, least_exponent = type == F16 ? -14 : -126;
    uint32_t sign = signbit(value) ? SHORT_SIGN : 0, infinity = type == F16 ? 0x7c00 : 0x7f80;
    if (isinf(value)) return sign | infinity;
    int exponent = value == 0 || ilogb(value) < least_exponent ? least_exponent : ilogb(value);
    double steps = ldexp(fabs(value), fraction_bits - exponent);
    // The leading bit of a normal number adds one to the exponent's field, and so does a carry out of the
    // rounding.
    uint32_t size = ((uint32_t)(exponent - least_exponent) << fraction_bits) +
                    (uint32_t)(at->rounding == NEAREST ? nearbyint(steps) : steps);
    return sign | (size < infinity ? size : at->rounding == NEAREST ? infinity : infinity - 1);
}

INLINED uint32_t nearest_bf16(uint32_t bits) {
    return (bits & INT32_MAX) > 0x7f800000 ? SHORT_NAN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINED uint32_t nearest_tf32_ties_away(uint32_t bits) {
    return ((bits & INT32_MAX) > 0x7f800000 ? INT32_MAX : bits + 0x1000) & ~0x1fffU;
}

// An inexact sum gets an odd last bit, so that rounding it again gives what one rounding would.
static double sum_rounded_to_odd(double a, double b) {
    double sum = a + b, b_part = sum - a, lost = (a - (sum - b_part)) + (b - b_part);
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    return isfinite(sum) && lost != 0 && !(bits & 1) ? nextafter(sum, lost > 0 ? INFINITY : -INFINITY) : sum;
}

static double exact_result(ptx_op op, double a, double b, double c) {
    if ((op == OP_MIN_NAN || op == OP_MAX_NAN) && isunordered(a, b)) return NAN;
    switch (op) {
    case OP_ADD: return sum_rounded_to_odd(a, b);
    case OP_SUB: return sum_rounded_to_odd(a, -b);
    case OP_MUL: return a * b;
    case OP_MAD: return sum_rounded_to_odd(a * b, c);
    case OP_MIN:
    case OP_MIN_NAN: return a < b || isnan(b) || (a == b && signbit(a)) ? a : b;
    case OP_MAX:
    case OP_MAX_NAN: return a > b || isnan(b) || (a == b && signbit(b)) ? a : b;
    case OP_ABS: return fabs(a);
    default: return -a;
    }
}

static uint32_t lane_result(const ptx_instruction *at, uint32_t a, uint32_t b, uint32_t c) {
    ptx_type element = element_of(at->type);
    bool is_pair = element != at->type;
    if (at->op == OP_CVT) {
        if (element == F32) return bits_of_float(widened(at->source_type, a));
        uint32_t first = narrowed(element, float_of(a), at);
        return is_pair ? first << 16 | narrowed(element, float_of(b), at) : first;
    }
    uint32_t result = 0;
    for (int shift = 0; shift <= 16 * is_pair; shift += 16) {
        double exact = exact_result(at->op, widened(element, a >> shift), widened(element, b >> shift),
                                    widened(element, c >> shift));
        result |= narrowed(element, exact, at) << shift;
    }
    return result;
}

static void compute_any(const ptx_instruction *at, ptx_registers registers, uint32_t lanes) {
    while (lanes) {
        int lane = take_lane(&lanes);
        write_operand(at, registers, 0, lane,
                      lane_result(at, (uint32_t)read_operand(at, registers, 1, lane),
                                  (uint32_t)read_operand(at, registers, 2, lane),
                                  (uint32_t)read_operand(at, registers, 3, lane)));
    }
}

// The conversions that kernels spend time in, as vector loops over the warp.
INLINED void convert_warp(ptx_type type, const ptx_instruction *at, ptx_registers registers, uint32_t lanes) {
    const uint32_t *a = lanes_of(registers, at->operands[1]), *b = lanes_of(registers, at->operands[2]);
    uint32_t results[LANES], *to = registers.words + at->operands[0];
    for (int lane = 0; lane < LANES; lane++)
        results[lane] = type == F32    ? a[lane] << 16
                        : type == TF32 ? nearest_tf32_ties_away(a[lane])
                        : type == BF16 ? nearest_bf16(a[lane])
                                       : nearest_bf16(a[lane]) << 16 | nearest_bf16(b[lane]);
    for (int lane = 0; lane < LANES; lane++) to[lane] ^= (to[lane] ^ results[lane]) & -(lanes >> lane & 1);
}

static void convert_from_bf16(const ptx_instruction *at, ptx_registers registers, uint32_t lanes) {
    convert_warp(F32, at, registers, lanes);
}

static void convert_to_tf32(const ptx_instruction *at, ptx_registers registers, uint32_t lanes) {
    convert_warp(TF32, at, registers, lanes);
}

static void convert_to_bf16(const ptx_instruction *at, ptx_registers registers, uint32_t lanes) {
    convert_warp(BF16, at, registers, lanes);
}

static void convert_to_bf16x2(const ptx_instruction *at, ptx_registers registers, uint32_t lanes) {
    convert_warp(BF16X2, at, registers, lanes);
}

ptx_compute *choose_short_float_compute(const ptx_instruction *instruction) {
    ptx_op op = instruction->op;
    ptx_type type = instruction->type, source = instruction->source_type;
    int rounding = instruction->rounding, flags = instruction->flags & ~NEGATED_GUARD;
    if (type == TF32)
        return op == OP_CVT && source == F32 && rounding == NEAREST_AWAY && !flags ? convert_to_tf32 : NULL;
    if (flags & ~RELU || rounding > TOWARD_ZERO) return NULL;
    if (op != OP_CVT) return op >= OP_ADD && op <= OP_NEG && op != OP_DIV && op != OP_REM ? compute_any : NULL;
    if (type == F32) return source == BF16 ? convert_from_bf16 : source == F16 ? compute_any : NULL;
    if (source != F32) return NULL;
    if (flags || rounding != NEAREST) return compute_any;
    return type == BF16 ? convert_to_bf16 : type == BF16X2 ? convert_to_bf16x2 : compute_any;
}
