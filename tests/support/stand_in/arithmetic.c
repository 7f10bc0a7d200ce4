// What each arithmetic instruction computes, written once for one lane. The common forms are that same code
// with the operation and types fixed, which the compiler turns into vector loops over the warp.
#include <fenv.h>
#include <math.h>

#include "tests/support/stand_in/ptx.h"

typedef struct form {
    ptx_op op;
    ptx_type type, source_type;
    int mode, flags, rounding;
} form;

typedef union single_bits {
    uint32_t bits;
    float value;
} single_bits;

typedef union double_bits {
    uint64_t bits;
    double value;
} double_bits;

INLINED float to_single(uint64_t bits, int flags) {
    if (flags & FLUSH && !(bits & 0x7f800000)) bits &= 0x80000000;
    return (single_bits){.bits = (uint32_t)bits}.value;
}

INLINED double to_double(uint64_t bits) {
    return (double_bits){.bits = bits}.value;
}

INLINED uint64_t from_single(float value, int flags) {
    if (flags & SATURATE) value = value > 1 ? 1 : value > 0 ? value : 0;
    uint32_t bits = (single_bits){.value = value}.bits;
    return flags & FLUSH && !(bits & 0x7f800000) ? bits & 0x80000000 : bits;
}

INLINED uint64_t from_double(double value, int flags) {
    if (flags & SATURATE) value = value > 1 ? 1 : value > 0 ? value : 0;
    return (double_bits){.value = value}.bits;
}

// A float operation here, rounded once more to float, gives the right float in every case but fma.
INLINED double real_result(ptx_op op, double a, double b, double c) {
    switch (op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_MAD: return fma(a, b, c);
    case OP_DIV: return a / b;
    case OP_MIN_NAN:
    case OP_MIN: return a < b || isnan(b) || (a == b && signbit(a)) ? a : b;
    case OP_MAX_NAN:
    case OP_MAX: return a > b || isnan(b) || (a == b && signbit(b)) ? a : b;
    case OP_COPYSIGN: return copysign(b, a);
    case OP_RCP: return 1 / a;
    case OP_SQRT: return sqrt(a);
    case OP_RSQRT: return 1 / sqrt(a);
    case OP_EX2: return exp2(a);
    case OP_LG2: return log2(a);
    case OP_SIN: return sin(a);
    case OP_COS: return cos(a);
    default: return tanh(a);
    }
}

INLINED uint64_t float_result(form f, uint64_t a, uint64_t b, uint64_t c) {
    uint64_t sign = (uint64_t)1 << (bits_of(f.type) - 1);
    if (f.type == F32) a = from_single(to_single(a, f.flags), 0);
    if (f.op == OP_ABS) return a & ~sign;
    if (f.op == OP_NEG) return a ^ sign;
    if (f.type == F32) {
        float x = to_single(a, 0), y = to_single(b, f.flags), z = to_single(c, f.flags);
        if ((f.op == OP_MIN_NAN || f.op == OP_MAX_NAN) && isunordered(x, y)) return INT32_MAX;
        return from_single(f.op == OP_MAD ? fmaf(x, y, z) : (float)real_result(f.op, x, y, z), f.flags);
    }
    // The approximate f64 forms with .ftz see and give only the upper 32 bits.
    uint64_t kept = f.flags & FLUSH ? ~(uint64_t)UINT32_MAX : UINT64_MAX, exponent = (uint64_t)0x7ff << 52;
    if (f.flags & FLUSH && !(a & exponent)) a &= sign;
    uint64_t result = from_double(real_result(f.op, to_double(a & kept), to_double(b), to_double(c)), f.flags);
    return f.flags & FLUSH && !(result & exponent) ? result & sign : result & kept;
}

INLINED bool is_less(form f, uint64_t a, uint64_t b) {
    if (f.type == F32) return to_single(a, f.flags) < to_single(b, f.flags);
    if (f.type == F64) return to_double(a) < to_double(b);
    if (f.type == S32) return (int32_t)a < (int32_t)b;
    return is_signed(f.type) ? (int64_t)a < (int64_t)b : a < b;
}

INLINED uint64_t compared(form f, uint64_t a, uint64_t b) {
    bool equal = f.type == F32   ? to_single(a, f.flags) == to_single(b, f.flags)
                 : f.type == F64 ? to_double(a) == to_double(b)
                                 : a == b;
    uint32_t relation = (is_less(f, a, b) ? LESS : 0) | (equal ? EQUAL : 0) | (is_less(f, b, a) ? GREATER : 0);
    return ((relation ? relation : UNORDERED) & f.mode) != 0;
}

INLINED uint64_t low_bits(uint64_t count) {
    return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

// A long double holds every 64-bit integer.
static uint64_t saturated(ptx_type type, long double value) {
    uint64_t most = low_bits((uint64_t)bits_of(type) - is_signed(type)), least = is_signed(type) ? ~most : 0;
    if (value >= (long double)most) return most;
    if (value <= (long double)(int64_t)least) return least;
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

INLINED uint64_t converted(form f, uint64_t a) {
    if (!is_float(f.source_type)) {
        bool has_sign = is_signed(f.source_type);
        if (f.type == F32) return from_single(has_sign ? (float)(int64_t)a : (float)a, f.flags);
        if (f.type == F64) return from_double(has_sign ? (double)(int64_t)a : (double)a, f.flags);
        return f.flags & SATURATE ? saturated(f.type, has_sign ? (long double)(int64_t)a : (long double)a) : a;
    }
    double value = f.source_type == F32 ? to_single(a, f.flags) : to_double(a);
    if (f.flags & INTEGRAL)
        value = f.rounding == NEAREST       ? nearbyint(value)
                : f.rounding == TOWARD_ZERO ? trunc(value)
                : f.rounding == DOWNWARD    ? floor(value)
                                            : ceil(value);
    if (f.type == F32) return from_single((float)value, f.flags);
    if (f.type == F64) return from_double(value, f.flags);
    if (!isnan(value)) return saturated(f.type, value);
    return f.source_type == F64 || bits_of(f.type) == 64 ? (uint64_t)1 << (bits_of(f.type) - 1) : 0;
}

INLINED uint64_t high_product(ptx_type type, uint64_t a, uint64_t b) {
    if (type == S64) return (uint64_t)((__int128)(int64_t)a * (int64_t)b >> 64);
    if (type == U64) return (uint64_t)((unsigned __int128)a * b >> 64);
    return a * b >> bits_of(type);
}

// PTX leaves the result of dividing by zero open, and never traps.
INLINED uint64_t quotient(ptx_type type, uint64_t a, uint64_t b) {
    if (!b) return UINT64_MAX;
    if (!((a | b) >> 32)) return (uint32_t)a / (uint32_t)b;
    if (!is_signed(type)) return a / b;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t extracted_field(ptx_type type, uint64_t a, uint64_t start, uint64_t length) {
    uint64_t last = start + length - 1 < 63 ? start + length - 1 : 63;
    uint64_t fill = is_signed(type) && length && a >> last & 1 ? UINT64_MAX : 0;
    if (start >= 64) return fill;
    uint64_t field = low_bits(length < 64 - start ? length : 64 - start);
    return (a >> start & field) | (fill & ~field);
}

static uint64_t inserted_field(uint64_t a, uint64_t b, uint64_t start, uint64_t length) {
    if (start >= 64) return b;
    uint64_t field = low_bits(length) << start;
    return (b & ~field) | (a << start & field);
}

INLINED uint64_t permuted_bytes(uint64_t bytes, uint64_t selectors) {
    uint64_t result = 0;
    for (int index = 0; index < 4; index++, selectors >>= 4) {
        uint64_t byte = bytes >> 8 * (selectors & 7) & 255;
        result |= (selectors & 8 ? (byte >> 7) * 255 : byte) << 8 * index;
    }
    return result;
}

static uint64_t highest_bit(form f, uint64_t a) {
    if (is_signed(f.type) && (int64_t)a < 0) a = ~a;
    if (!a) return UINT32_MAX;
    int place = 63 - __builtin_clzll(a);
    return (uint64_t)(f.mode == AS_SHIFT ? bits_of(f.type) - 1 - place : place);
}

static uint64_t reversed_bits(uint64_t a, int bits) {
    uint64_t result = 0;
    for (int bit = 0; bit < bits; bit++) result = result << 1 | (a >> bit & 1);
    return result;
}

// `a` holds `count` equal parts, and `b` as many bytes. Each has its own signedness.
static uint64_t dot_product(form f, uint64_t a, uint64_t b, int count) {
    ptx_type part = count == 2 ? (is_signed(f.type) ? S16 : U16) : is_signed(f.type) ? S8 : U8;
    uint64_t sum = 0;
    for (int i = 0; i < count; i++)
        sum +=
            extended(part, a >> (32 / count * i)) * extended(is_signed(f.source_type) ? S8 : U8, b >> (8 * i));
    return sum;
}

INLINED uint64_t integer_result(form f, uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
    int bits = bits_of(f.type);
    uint64_t funnel = f.flags & CLAMP && c > 31 ? 32 : c & 31;
    switch (f.op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL:
    case OP_MUL_WIDE: return a * b;
    case OP_MAD:
    case OP_MAD_WIDE: return a * b + c;
    case OP_MUL_HI: return high_product(f.type, a, b);
    case OP_MAD_HI: return high_product(f.type, a, b) + c;
    case OP_DIV: return quotient(f.type, a, b);
    case OP_REM: return a - quotient(f.type, a, b) * b;
    case OP_MIN: return is_less(f, a, b) ? a : b;
    case OP_MAX: return is_less(f, a, b) ? b : a;
    case OP_ABS: return (int64_t)a < 0 ? -a : a;
    case OP_NEG: return -a;
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_NOT: return ~a;
    case OP_SHL:
        if (bits <= 32) return (uint32_t)b < 32 ? (uint32_t)a << (uint32_t)b : 0;
        return b < 64 ? a << b : 0;
    case OP_SHR:
        if (f.type == S64) return (uint64_t)((int64_t)a >> (b < 64 ? b : 63));
        if (is_signed(f.type)) return (uint32_t)((int32_t)a >> ((uint32_t)b < 32 ? (uint32_t)b : 31));
        if (bits <= 32) return (uint32_t)b < 32 ? (uint32_t)a >> (uint32_t)b : 0;
        return b < 64 ? a >> b : 0;
    case OP_SHF_L: return (b << 32 | a) << funnel >> 32;
    case OP_SHF_R: return (b << 32 | a) >> funnel;
    case OP_BFE: return extracted_field(f.type, a, b & 255, c & 255);
    case OP_BFI: return inserted_field(a, b, c & 255, d & 255);
    case OP_PRMT: return permuted_bytes(b << 32 | a, c);
    case OP_POPC: return (uint64_t)__builtin_popcountll(a);
    case OP_CLZ: return (uint64_t)(a ? __builtin_clzll(a) - 64 + bits : bits);
    case OP_BFIND: return highest_bit(f, a);
    case OP_DP2A_LO: return c + dot_product(f, a, b, 2);
    case OP_DP2A_HI: return c + dot_product(f, a, b >> 16, 2);
    case OP_DP4A: return c + dot_product(f, a, b, 4);
    default: return reversed_bits(a, bits);
    }
}

INLINED ptx_type type_at(form f, int index) {
    return operand_type(f.op, f.type, f.source_type, index);
}

INLINED uint64_t lane_result(form f, uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
    a = extended(type_at(f, 1), a);
    b = extended(type_at(f, 2), b);
    c = extended(type_at(f, 3), c);
    d = extended(type_at(f, 4), d);
    int part = bits_of(f.source_type);
    switch (f.op) {
    case OP_MOV: return a;
    case OP_PACK: return a | b << (part & 63) | c << (2 * part & 63) | d << (3 * part & 63);
    case OP_UNPACK: return extended(f.type, a >> (b & 63));
    case OP_CVT: return extended(f.type, converted(f, a));
    case OP_SETP: return compared(f, a, b);
    case OP_SELP: return c ? a : b;
    default: break;
    }
    return is_float(f.type) ? float_result(f, a, b, c) : extended(type_at(f, 0), integer_result(f, a, b, c, d));
}

uint64_t atomic_result(const ptx_instruction *instruction, uint64_t old, uint64_t b, uint64_t c) {
    ptx_type type = instruction->type;
    if (instruction->mode == ATOM_CAS) return extended(type, old) == extended(type, b) ? c : old;
    if (instruction->mode == ATOM_INC) return old >= b ? 0 : old + 1;
    if (instruction->mode == ATOM_DEC) return !old || old > b ? b : old - 1;
    if (instruction->mode == OP_MOV) return b;
    return lane_result((form){.op = instruction->mode, .type = type, .source_type = type}, old, b, 0, 0);
}

// Not inlined, so that no arithmetic moves across a change of the rounding mode.
__attribute__((noinline)) static void compute_any(const ptx_instruction *at, ptx_registers registers,
                                                  uint32_t lanes) {
    form f = {at->op, at->type, at->source_type, at->mode, at->flags, at->rounding};
    while (lanes) {
        int lane = take_lane(&lanes);
        write_operand(at, registers, 0, lane,
                      lane_result(f, read_operand(at, registers, 1, lane), read_operand(at, registers, 2, lane),
                                  read_operand(at, registers, 3, lane), read_operand(at, registers, 4, lane)));
    }
}

static void compute_rounded(const ptx_instruction *instruction, ptx_registers registers, uint32_t lanes) {
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    fesetround(modes[instruction->rounding]);
    compute_any(instruction, registers, lanes);
    fesetround(FE_TONEAREST);
}

INLINED bool is_wide(form f, int index) {
    return bits_of(type_at(f, index)) == 64;
}

// Computes all lanes and keeps the active ones. Nothing here can trap on what the others hold.
INLINED void compute_warp(form f, const ptx_instruction *instruction, ptx_registers registers, uint32_t lanes) {
    const uint32_t *a = lanes_of(registers, instruction->operands[1]);
    const uint32_t *b = lanes_of(registers, instruction->operands[2]);
    const uint32_t *c = lanes_of(registers, instruction->operands[3]);
    uint32_t narrow[LANES], *to = registers.words + instruction->operands[0];
    uint64_t wide[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        wide[lane] = lane_result(f, lane_value(a, is_wide(f, 1), lane), lane_value(b, is_wide(f, 2), lane),
                                 lane_value(c, is_wide(f, 3), lane), 0);
        narrow[lane] = (uint32_t)wide[lane];
    }
    if (is_wide(f, 0))
        for (int lane = 0; lane < LANES; lane++)
            ((uint64_t *)to)[lane] ^= (((uint64_t *)to)[lane] ^ wide[lane]) & -((uint64_t)lanes >> lane & 1);
    else
        for (int lane = 0; lane < LANES; lane++) to[lane] ^= (to[lane] ^ narrow[lane]) & -(lanes >> lane & 1);
}

// clang-format off
#define SIGNED(X, op) X(op, S32, S32) X(op, S64, S64)
#define UNSIGNED(X, op) X(op, U32, U32) X(op, U64, U64)
#define REAL(X, op) X(op, F32, F32) X(op, F64, F64)
#define NUMBERS(X, op) SIGNED(X, op) UNSIGNED(X, op) REAL(X, op)
#define LOGIC(X, op) UNSIGNED(X, op) X(op, PRED, PRED)
#define COMMON_FORMS(X)                                                                                        \
    NUMBERS(X, MOV) NUMBERS(X, ADD) NUMBERS(X, SETP) NUMBERS(X, SELP) NUMBERS(X, DIV) NUMBERS(X, MIN)          \
    NUMBERS(X, MAX) SIGNED(X, SUB) REAL(X, SUB) SIGNED(X, MUL) REAL(X, MUL) SIGNED(X, MAD) REAL(X, MAD)        \
    SIGNED(X, NEG) REAL(X, NEG) REAL(X, ABS) REAL(X, SQRT) SIGNED(X, REM) UNSIGNED(X, REM) UNSIGNED(X, SHL)    \
    SIGNED(X, SHR) UNSIGNED(X, SHR) SIGNED(X, MUL_HI) UNSIGNED(X, MUL_HI) LOGIC(X, AND) LOGIC(X, OR)           \
    LOGIC(X, XOR) LOGIC(X, NOT) X(MOV, PRED, PRED) X(MUL_WIDE, S32, S32) X(MUL_WIDE, U32, U32)                 \
    X(CVT, S64, S32) X(CVT, U64, U32) X(CVT, U32, U64) X(CVT, F64, F32) X(CVT, F32, F64) X(CVT, F32, S32)      \
    X(PACK, U64, U32) X(UNPACK, U32, U64) X(MAD_WIDE, S32, S32) X(MAD_WIDE, U32, U32) X(CVT, S64, S64)         \
    X(MOV, U16, U16) X(ADD, S16, S16) X(SUB, S16, S16) X(MUL, S16, S16) X(MAD, S16, S16) X(AND, U16, U16)      \
    X(SHL, U16, U16) X(SHR, U16, U16) X(SHR, S16, S16) X(SETP, S16, S16) X(SETP, U16, U16)                     \
    X(MUL_HI, S16, S16) X(MUL_WIDE, U16, U16) X(MUL_WIDE, S16, S16) X(CVT, U16, U32) X(CVT, U32, U16)          \
    X(CVT, S32, S16) X(CVT, U64, U16) X(CVT, S16, S8) X(CVT, S32, S8) X(PRMT, U32, U32) X(PACK, U32, U16) \
    X(UNPACK, U16, U32) X(MIN_NAN, F32, F32) X(MAX_NAN, F32, F32) X(SELP, U16, U16) X(CVT, F32, U32)
// clang-format on

#define DEFINE_FORM(op, type, source)                                                                \
    static void compute_##op##_##type##_##source(const ptx_instruction *at, ptx_registers registers, \
                                                 uint32_t lanes) {                                   \
        compute_warp((form){OP_##op, type, source, at->mode, 0, NEAREST}, at, registers, lanes);     \
    }
COMMON_FORMS(DEFINE_FORM)

// Some instructions accept registers wider than their type.
static bool has_natural_widths(const ptx_instruction *instruction) {
    form f = {.op = instruction->op, .type = instruction->type, .source_type = instruction->source_type};
    for (int index = 0; index <= 3; index++)
        if (instruction->operands[index] != ZERO && is_wide(f, index) != (instruction->wide >> index & 1))
            return false;
    return true;
}

ptx_compute *choose_compute(const ptx_instruction *instruction) {
    if (is_short_float(instruction->type) || is_short_float(instruction->source_type))
        return choose_short_float_compute(instruction);
    if (instruction->rounding != NEAREST && !(instruction->flags & INTEGRAL)) return compute_rounded;
    if (instruction->flags & ~NEGATED_GUARD || !has_natural_widths(instruction)) return compute_any;
#define FORM_CASE(op, type, source) \
    case OP_##op << 8 | (type) << 4 | (source): return compute_##op##_##type##_##source;
    switch (instruction->op << 8 | instruction->type << 4 | instruction->source_type) {
        COMMON_FORMS(FORM_CASE)
    default: return compute_any;
    }
}
