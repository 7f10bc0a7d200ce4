// Arithmetic and activations, which treat each element alone. Their gradients are in map.c.
#include <math.h>

#include "core/options.h"
#include "ops/map.h"
#include "ops/shapes.h"

static vg_tensor with_finite(const vg_op_rule *rule, vg_map_function function, vg_tensor input,
                             const char *name, double value) {
    vg_op op;
    if (!vg_op_begin(&op, rule, &input, 1) || !vg_check_real(op.ctx, rule->name, name, value, VG_FINITE))
        return vg_op_failed(&op);
    return vg_map_finish(&op, (vg_map){function, .constant = value});
}

// Any value will do, but for a stray VG_ZERO.
static vg_tensor with_scalar(const vg_op_rule *rule, vg_map_function function, vg_tensor input,
                             const char *name, double value) {
    if (isfinite(value)) return with_finite(rule, function, input, name, value);
    vg_op op;
    return vg_op_begin(&op, rule, &input, 1) ? vg_map_finish(&op, (vg_map){function, .constant = value})
                                             : vg_op_failed(&op);
}

vg_tensor vg_add(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = VG_BINARY_RULE("add", "a", "b");
    return vg_map_op(&rule, VG_MAP_ADD, a, b);
}

vg_tensor vg_sub(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = VG_BINARY_RULE("sub", "a", "b");
    return vg_map_op(&rule, VG_MAP_SUB, a, b);
}

vg_tensor vg_mul(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = VG_BINARY_RULE("mul", "a", "b");
    return vg_map_op(&rule, VG_MAP_MUL, a, b);
}

vg_tensor vg_div(vg_tensor a, vg_tensor b) {
    static const vg_op_rule rule = VG_BINARY_RULE("div", "a", "b");
    return vg_map_op(&rule, VG_MAP_DIV, a, b);
}

vg_tensor vg_add_scalar(vg_tensor input, double value) {
    static const vg_op_rule rule = VG_UNARY_RULE("add_scalar");
    return with_scalar(&rule, VG_MAP_ADD_SCALAR, input, "value", value);
}

vg_tensor vg_sub_scalar(vg_tensor input, double value) {
    static const vg_op_rule rule = VG_UNARY_RULE("sub_scalar");
    return with_scalar(&rule, VG_MAP_ADD_SCALAR, input, "value", value == VG_ZERO ? value : -value);
}

vg_tensor vg_mul_scalar(vg_tensor input, double factor) {
    static const vg_op_rule rule = VG_UNARY_RULE("mul_scalar");
    return with_scalar(&rule, VG_MAP_MUL_SCALAR, input, "factor", factor);
}

vg_tensor vg_div_scalar(vg_tensor input, double divisor) {
    static const vg_op_rule rule = VG_UNARY_RULE("div_scalar");
    return with_scalar(&rule, VG_MAP_DIV_SCALAR, input, "divisor", divisor);
}

vg_tensor vg_neg(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("neg");
    return vg_map_op(&rule, VG_MAP_NEG, input, VG_NONE);
}

vg_tensor vg_exp(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("exp");
    return vg_map_op(&rule, VG_MAP_EXP, input, VG_NONE);
}

vg_tensor vg_log(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("log");
    return vg_map_op(&rule, VG_MAP_LOG, input, VG_NONE);
}

vg_tensor vg_sqrt(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("sqrt");
    return vg_map_op(&rule, VG_MAP_SQRT, input, VG_NONE);
}

vg_tensor vg_abs(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("abs");
    return vg_map_op(&rule, VG_MAP_ABS, input, VG_NONE);
}

vg_tensor vg_sin(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("sin");
    return vg_map_op(&rule, VG_MAP_SIN, input, VG_NONE);
}

vg_tensor vg_cos(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("cos");
    return vg_map_op(&rule, VG_MAP_COS, input, VG_NONE);
}

vg_tensor vg_erf(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("erf");
    return vg_map_op(&rule, VG_MAP_ERF, input, VG_NONE);
}

vg_tensor vg_floor(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("floor");
    return vg_map_op(&rule, VG_MAP_FLOOR, input, VG_NONE);
}

vg_tensor vg_ceil(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("ceil");
    return vg_map_op(&rule, VG_MAP_CEIL, input, VG_NONE);
}

vg_tensor vg_round(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("round");
    return vg_map_op(&rule, VG_MAP_ROUND, input, VG_NONE);
}

vg_tensor vg_pow(vg_tensor input, double exponent) {
    static const vg_op_rule rule = VG_UNARY_RULE("pow");
    return with_finite(&rule, VG_MAP_POW, input, "exponent", exponent);
}

static bool check_bound(const vg_op *op, const char *name, double bound) {
    if (isnan(bound))
        return vg_fail(op->ctx, VG_ERROR_ARGUMENT, "clamp: %s is NaN; pass an infinity for no bound", name);
    return isinf(bound) || vg_check_real(op->ctx, "clamp", name, bound, VG_FINITE);
}

vg_tensor vg_clamp(vg_tensor input, double low, double high) {
    static const vg_op_rule rule = VG_UNARY_RULE("clamp");
    vg_op op;
    if (!vg_op_begin(&op, &rule, &input, 1) || !check_bound(&op, "low", low) || !check_bound(&op, "high", high))
        return vg_op_failed(&op);
    // The reference compares in f64, and must see the bounds that the elements can equal.
    low = vg_round_to(op.in[0].dtype, low), high = vg_round_to(op.in[0].dtype, high);
    return vg_map_finish(&op, (vg_map){VG_MAP_CLAMP, low, high});
}

vg_tensor vg_relu(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("relu");
    return vg_map_op(&rule, VG_MAP_RELU, input, VG_NONE);
}

vg_tensor vg_leaky_relu(vg_tensor input, double negative_slope) {
    static const vg_op_rule rule = VG_UNARY_RULE("leaky_relu");
    return with_finite(&rule, VG_MAP_LEAKY_RELU, input, "negative_slope", negative_slope);
}

vg_tensor vg_elu(vg_tensor input, double alpha) {
    static const vg_op_rule rule = VG_UNARY_RULE("elu");
    return with_finite(&rule, VG_MAP_ELU, input, "alpha", alpha);
}

vg_tensor vg_silu(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("silu");
    return vg_map_op(&rule, VG_MAP_SILU, input, VG_NONE);
}

vg_tensor vg_softplus(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("softplus");
    return vg_map_op(&rule, VG_MAP_SOFTPLUS, input, VG_NONE);
}

vg_tensor vg_mish(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("mish");
    return vg_map_op(&rule, VG_MAP_MISH, input, VG_NONE);
}

vg_tensor vg_hardsigmoid(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("hardsigmoid");
    return vg_map_op(&rule, VG_MAP_HARDSIGMOID, input, VG_NONE);
}

vg_tensor vg_hardswish(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("hardswish");
    return vg_map_op(&rule, VG_MAP_HARDSWISH, input, VG_NONE);
}

vg_tensor vg_sigmoid(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("sigmoid");
    return vg_map_op(&rule, VG_MAP_SIGMOID, input, VG_NONE);
}

vg_tensor vg_tanh(vg_tensor input) {
    static const vg_op_rule rule = VG_UNARY_RULE("tanh");
    return vg_map_op(&rule, VG_MAP_TANH, input, VG_NONE);
}

vg_tensor vg_gelu(vg_tensor input, const vg_gelu_options *options) {
    static const vg_op_rule rule = VG_UNARY_RULE("gelu");
    if (options) VG_CHECK_RESERVED(input.context, rule.name, options);
    return vg_map_op(&rule, options && options->approximate_tanh ? VG_MAP_GELU_TANH : VG_MAP_GELU, input,
                     VG_NONE);
}

vg_tensor vg_prelu(vg_tensor input, vg_tensor weight) {
    static const vg_op_rule rule = VG_BINARY_RULE("prelu", "input", "weight");
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){input, weight}, 2)) return vg_op_failed(&op);
    const vg_shape *x = &op.in[0].shape;
    vg_shape slopes = vg_lifted(&(vg_shape){0}, x->rank);
    if (op.in[1].shape.rank > 1 || vg_array_numel(&op.in[1]) != 1) {
        slopes.dims[1] = x->rank < 2 ? 1 : x->dims[1];
        if (!vg_op_check_vector(&op, 1, slopes.dims[1], "one per input channel, or a single value"))
            return vg_op_failed(&op);
    }
    vg_scope scope = vg_scope_begin(op.ctx);
    return vg_scope_return(scope, vg_map_op(&rule, VG_MAP_PRELU, input, vg_reshape(weight, slopes)));
}
