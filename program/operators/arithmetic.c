// Arithmetic, comparisons, logic and casts. Integers are mostly sizes, and are computed exactly on the host.
#include <inttypes.h>
#include <math.h>

#include "program/operators.h"
#include "voxgrad/autograd.h"

typedef enum operation { ADD, SUB, MUL, DIV, FLOORED_MOD, TRUNCATED_MOD, POW, NEG, ABS, COPY } operation;

// Sums and products wrap around, as in NumPy.
static int64_t integer_result(operation what, int64_t a, int64_t b) {
    uint64_t x = (uint64_t)a, y = (uint64_t)b, power = 1;
    switch (what) {
    case ADD: return (int64_t)(x + y);
    case SUB: return (int64_t)(x - y);
    case MUL: return (int64_t)(x * y);
    case DIV: return b == -1 ? (int64_t)(0 - x) : a / b;
    case TRUNCATED_MOD: return b == -1 ? 0 : a % b;
    case FLOORED_MOD: return b == -1 ? 0 : a % b + (a % b && (a < 0) != (b < 0) ? b : 0);
    case NEG: return (int64_t)(0 - x);
    case ABS: return a < 0 ? (int64_t)(0 - x) : a;
    case COPY: return a;
    case POW: break;
    }
    if (b < 0 && a != 1 && a != -1) return 0;
    for (; y; y >>= 1, x *= x) power *= y & 1 ? x : 1;
    return (int64_t)power;
}

static vg_tensor on_integers(const vg_execution *run, operation what, vg_tensor a, vg_tensor b,
                             vg_dtype dtype) {
    vg_shape shape = vg_common_shape(run, vg_shape_of(a), vg_shape_of(b));
    const int64_t *x = vg_host_values(vg_expand_if_needed(a, shape), VG_I64);
    const int64_t *y = vg_host_values(vg_expand_if_needed(b, shape), VG_I64);
    vg_tensor result;
    void *values = vg_host_result(run->ctx, dtype, shape, &result);
    for (int64_t i = 0, count = values ? vg_shape_numel(&shape) : 0; i < count; i++) {
        if (y[i] == 0 && what >= DIV && what <= TRUNCATED_MOD)
            return vg_refuse(run, VG_ERROR_ARGUMENT, "the integer %" PRId64 " is divided by 0", x[i]);
        int64_t value = integer_result(what, x[i], y[i]);
        if (dtype == VG_U8) ((uint8_t *)values)[i] = (uint8_t)value;
        if (dtype == VG_I32) ((int32_t *)values)[i] = (int32_t)value;
        if (dtype == VG_I64) ((int64_t *)values)[i] = value;
    }
    return result;
}

static vg_tensor on_reals(const vg_execution *run, double (*function)(double, double), vg_tensor a,
                          vg_tensor b) {
    vg_shape shape = vg_common_shape(run, vg_shape_of(a), vg_shape_of(b));
    const double *x = vg_host_values(vg_expand_if_needed(a, shape), VG_F64);
    const double *y = vg_host_values(vg_expand_if_needed(b, shape), VG_F64);
    vg_tensor result;
    double *values = vg_host_result(run->ctx, VG_F64, shape, &result);
    for (int64_t i = 0, count = values ? vg_shape_numel(&shape) : 0; i < count; i++)
        values[i] = function(x[i], y[i]);
    return vg_cast(result, vg_dtype_of(a));
}

static bool is_integer(vg_tensor tensor) {
    return vg_traits_of(vg_dtype_of(tensor))->kind == VG_KIND_INTEGER;
}

static vg_tensor with_scalar(operation what, vg_tensor tensor, double number) {
    static vg_tensor (*const functions[])(vg_tensor, double) = {
        [ADD] = vg_add_scalar, [SUB] = vg_sub_scalar, [MUL] = vg_mul_scalar, [DIV] = vg_div_scalar};
    return functions[what](tensor, number);
}

static vg_tensor arithmetic(vg_execution *run) {
    const vg_operator *op = run->instruction->op;
    operation what = (operation)op->variant;
    vg_tensor a = vg_operand(run, 0), b = vg_operand(run, 1);
    if (is_integer(a) && is_integer(b)) return on_integers(run, what, a, b, vg_dtype_of(a));
    double number;
    if (vg_is_static_scalar(run, 1, vg_shape_of(a).rank, &number) && isnormal(number))
        return with_scalar(what, a, number);
    if ((what == ADD || what == MUL) && vg_is_static_scalar(run, 0, vg_shape_of(b).rank, &number) &&
        isnormal(number))
        return with_scalar(what, b, number);
    return op->binary(a, b);
}

static vg_tensor signed_function(vg_execution *run) {
    const vg_operator *op = run->instruction->op;
    vg_tensor x = vg_operand(run, 0);
    return is_integer(x) ? on_integers(run, (operation)op->variant, x, x, vg_dtype_of(x)) : op->unary(x);
}

static bool takes_gradient(const vg_execution *run, vg_tensor a, vg_tensor b) {
    return run->ctx->grad_enabled && vg_ok(run->ctx) && (vg_requires_grad(a) || vg_requires_grad(b));
}

static vg_tensor scalar_like(vg_tensor model, double number) {
    return vg_full(model.context, vg_dtype_of(model), VG_SCALAR, number);
}

// Zeros and NaN stay what they are.
static vg_tensor sign(vg_tensor x) {
    vg_tensor zero = scalar_like(x, 0);
    return vg_where(vg_gt(x, zero), scalar_like(x, 1),
                    vg_where(vg_lt(x, zero), scalar_like(x, -1), vg_detach(x)));
}

static vg_tensor power(vg_execution *run) {
    vg_tensor base = vg_operand(run, 0), exponent = vg_operand(run, 1);
    if (is_integer(base) && is_integer(exponent))
        return on_integers(run, POW, base, exponent, vg_dtype_of(base));
    double number;
    if (!is_integer(base) && vg_is_static_scalar(run, 1, vg_shape_of(base).rank, &number) && isfinite(number))
        return vg_pow(base, number);
    if (!takes_gradient(run, base, exponent)) return on_reals(run, pow, base, exponent);
    // The logarithm takes only positive numbers, so the sign, which may be 0, is raised on its own.
    vg_tensor magnitude = vg_where(vg_eq(base, scalar_like(base, 0)), scalar_like(base, 1), vg_abs(base));
    return vg_mul(vg_exp(vg_mul(vg_log(magnitude), vg_cast(exponent, vg_dtype_of(base)))),
                  on_reals(run, pow, sign(base), exponent));
}

static vg_tensor modulo(vg_execution *run) {
    vg_tensor a = vg_operand(run, 0), b = vg_operand(run, 1);
    bool truncates = vg_int_attribute(run->instruction, "fmod", 0);
    if (is_integer(a)) return on_integers(run, truncates ? TRUNCATED_MOD : FLOORED_MOD, a, b, vg_dtype_of(a));
    if (!truncates) return vg_refuse(run, VG_ERROR_FORMAT, "floats need fmod=1");
    vg_check_no_gradient(run, a, "Mod");
    vg_check_no_gradient(run, b, "Mod");
    return on_reals(run, fmod, a, b);
}

static vg_tensor unary(vg_execution *run) {
    return run->instruction->op->unary(vg_operand(run, 0));
}

// Takes any number of operands, from the left.
static vg_tensor binary(vg_execution *run) {
    vg_tensor result = vg_operand(run, 0);
    for (int i = 1; i < run->instruction->input_count; i++)
        result = run->instruction->op->binary(result, vg_operand(run, i));
    return result;
}

static vg_tensor mean(vg_execution *run) {
    return vg_div_scalar(binary(run), run->instruction->input_count);
}

static vg_tensor reciprocal(vg_tensor x) {
    return vg_pow(x, -1);
}

static vg_tensor tangent(vg_tensor x) {
    return vg_div(vg_sin(x), vg_cos(x));
}

static vg_tensor logical_not(vg_tensor x) {
    return vg_eq(x, scalar_like(x, 0));
}

static vg_tensor is_nan(vg_tensor x) {
    return vg_ne(x, x);
}

static vg_tensor is_infinite(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    // Nothing equals NaN.
    double high = vg_int_attribute(run->instruction, "detect_positive", 1) ? INFINITY : NAN;
    double low = vg_int_attribute(run->instruction, "detect_negative", 1) ? -INFINITY : NAN;
    return vg_maximum(vg_eq(x, scalar_like(x, high)), vg_eq(x, scalar_like(x, low)));
}

static vg_tensor where(vg_execution *run) {
    return vg_where(vg_operand(run, 0), vg_operand(run, 1), vg_operand(run, 2));
}

static vg_tensor clip(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    double low = -INFINITY, high = INFINITY;
    if (!is_integer(x) && (!vg_is_given(run, 1) || vg_is_static_scalar(run, 1, 1, &low)) &&
        (!vg_is_given(run, 2) || vg_is_static_scalar(run, 2, 1, &high)) && low <= high)
        return vg_clamp(x, low, high);
    if (vg_is_given(run, 1)) x = vg_maximum(x, vg_operand(run, 1));
    return vg_is_given(run, 2) ? vg_minimum(x, vg_operand(run, 2)) : x;
}

static vg_tensor convert(const vg_execution *run, vg_tensor x, vg_dtype dtype, bool to_bool) {
    if (to_bool) return vg_ne(x, scalar_like(x, 0));
    if (vg_dtype_of(x) == dtype) return x;
    // vg_cast would clamp, where ONNX drops the high bits.
    bool wraps =
        is_integer(x) && !vg_is_floating(dtype) && vg_dtype_size(dtype) < vg_dtype_size(vg_dtype_of(x));
    return wraps ? on_integers(run, COPY, x, x, dtype) : vg_cast(x, dtype);
}

static vg_tensor cast(vg_execution *run) {
    int64_t type = vg_int_attribute(run->instruction, "to", 0);
    vg_dtype dtype = vg_type_in_pass(run, vg_dtype_from_onnx(type));
    return convert(run, vg_operand(run, 0), dtype, type == VG_ONNX_BOOL);
}

static vg_tensor cast_like(vg_execution *run) {
    return convert(run, vg_operand(run, 0), vg_dtype_of(vg_operand(run, 1)),
                   run->instruction->inputs[1]->is_bool);
}

enum { EACH = VG_OP_PER_SAMPLE | VG_OP_FOLDS, TEST = EACH | VG_OP_GIVES_BOOL };

const vg_operator vg_arithmetic_operators[] = {
    {"Add", arithmetic, 2, 2, EACH, .binary = vg_add, .variant = ADD},
    {"Sub", arithmetic, 2, 2, EACH, .binary = vg_sub, .variant = SUB},
    {"Mul", arithmetic, 2, 2, EACH, .binary = vg_mul, .variant = MUL},
    {"Div", arithmetic, 2, 2, EACH, .binary = vg_div, .variant = DIV},
    {"Pow", power, 2, 2, .flags = EACH},
    {"Mod", modulo, 2, 2, EACH, .attributes = "fmod "},
    {"Neg", signed_function, 1, 1, EACH, .unary = vg_neg, .variant = NEG},
    {"Abs", signed_function, 1, 1, EACH, .unary = vg_abs, .variant = ABS},
    {"Sign", unary, 1, 1, EACH, .unary = sign},
    {"Reciprocal", unary, 1, 1, EACH, .unary = reciprocal},
    {"Sqrt", unary, 1, 1, EACH, .unary = vg_sqrt},
    {"Exp", unary, 1, 1, EACH, .unary = vg_exp},
    {"Log", unary, 1, 1, EACH, .unary = vg_log},
    {"Sin", unary, 1, 1, EACH, .unary = vg_sin},
    {"Cos", unary, 1, 1, EACH, .unary = vg_cos},
    {"Tan", unary, 1, 1, EACH, .unary = tangent},
    {"Erf", unary, 1, 1, EACH, .unary = vg_erf},
    {"Floor", unary, 1, 1, EACH, .unary = vg_floor},
    {"Ceil", unary, 1, 1, EACH, .unary = vg_ceil},
    {"Round", unary, 1, 1, EACH, .unary = vg_round},
    {"Sum", binary, 1, VG_ANY_COUNT, VG_OP_PER_SAMPLE, .binary = vg_add},
    {"Mean", mean, 1, VG_ANY_COUNT, VG_OP_PER_SAMPLE, .binary = vg_add},
    {"Min", binary, 1, VG_ANY_COUNT, VG_OP_PER_SAMPLE, .binary = vg_minimum},
    {"Max", binary, 1, VG_ANY_COUNT, VG_OP_PER_SAMPLE, .binary = vg_maximum},
    {"Clip", clip, 1, 3, .flags = EACH},
    {"Equal", binary, 2, 2, TEST, .binary = vg_eq},
    {"Less", binary, 2, 2, TEST, .binary = vg_lt},
    {"LessOrEqual", binary, 2, 2, TEST, .binary = vg_le},
    {"Greater", binary, 2, 2, TEST, .binary = vg_gt},
    {"GreaterOrEqual", binary, 2, 2, TEST, .binary = vg_ge},
    {"And", binary, 2, 2, TEST, .binary = vg_minimum},
    {"Or", binary, 2, 2, TEST, .binary = vg_maximum},
    {"Xor", binary, 2, 2, TEST, .binary = vg_ne},
    {"Not", unary, 1, 1, TEST, .unary = logical_not},
    {"IsNaN", unary, 1, 1, TEST, .unary = is_nan},
    {"IsInf", is_infinite, 1, 1, TEST, .attributes = "detect_negative detect_positive "},
    {"Where", where, 3, 3, .flags = EACH},
    {"Cast", cast, 1, 1, EACH, .attributes = "to "},
    {"CastLike", cast_like, 2, 2, .flags = EACH},
    {0}};
