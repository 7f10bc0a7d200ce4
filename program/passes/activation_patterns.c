// SiLU, Mish, hard swish and GELU. Each is x times a gate, which exporters bracket in many ways.
#include <math.h>

#include "program/passes/passes.h"

// Exporters round constants to f32, and people type them with six or seven digits.
static bool is_near(double number, double expected) {
    return fabs(number - expected) <= 2e-6 * fabs(expected);
}

// A product of x, a gate and numbers.
typedef struct product {
    const vg_value *x, *gate;
    int xs, gates;
    double factor;
} product;

// False if `value` has any other factor.
static bool add_factors(vg_value *value, int depth, product *p) {
    if (value == p->x) return ++p->xs;
    if (value == p->gate) return ++p->gates;
    if (depth == 0) return false;
    vg_value *rest = vg_without_factor(value, &p->factor);
    if (rest != value) return add_factors(rest, depth - 1, p);
    const vg_instruction *power = vg_produced_by(value, "Pow"), *pair = vg_produced_by(value, "Mul");
    if (power && power->inputs[0] == p->x && vg_equals_number(power->inputs[1], 3)) return p->xs += 3;
    return pair && add_factors(pair->inputs[0], depth - 1, p) && add_factors(pair->inputs[1], depth - 1, p);
}

static bool is_product(vg_value *value, const vg_value *x, int power, const vg_value *gate, double factor) {
    product p = {x, gate, .factor = 1};
    return x && add_factors(value, 3, &p) && p.xs == power && p.gates == (gate != NULL) &&
           is_near(p.factor, factor);
}

// The x of 1 + erf(x / sqrt 2), or of 1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3)); else NULL.
static vg_value *argument_of_gelu(const vg_value *gate, bool *approximates) {
    double one = 0, factor = 1;
    const vg_value *curve = vg_without_term(gate, &one);
    const vg_instruction *exact = vg_produced_by(curve, "Erf"), *near = vg_produced_by(curve, "Tanh");
    if (one != 1 || (!exact && !near)) return NULL;
    vg_value *inner = vg_without_factor((exact ? exact : near)->inputs[0], &factor);
    *approximates = !exact;
    if (exact) return is_near(factor, sqrt(0.5)) ? inner : NULL;
    const vg_instruction *sum = is_near(factor, 0.7978845608028654) ? vg_produced_by(inner, "Add") : NULL;
    for (int i = 0; sum && i < 2; i++)
        if (is_product(sum->inputs[1 - i], sum->inputs[i], 3, NULL, 0.044715)) return sum->inputs[i];
    return NULL;
}

static bool rewrite_if_gated(vg_instruction *last, vg_value *x, const vg_value *gate, double factor,
                             const char *op) {
    if (!is_product(last->outputs[0], x, 1, gate, factor)) return false;
    vg_rewrite(last, op, VG_VALUES(x));
    return true;
}

// Looks for the gate among the factors of `value`.
static bool try_gates(vg_instruction *last, vg_value *value, int depth) {
    const vg_instruction *hard = vg_produced_by(value, "HardSigmoid");
    if (vg_produced_by(value, "Sigmoid"))
        return rewrite_if_gated(last, value->producer->inputs[0], value, 1, "voxgrad.Silu");
    if (vg_produced_by(value, "Tanh"))
        return rewrite_if_gated(last, vg_input_of(vg_produced_by(value->producer->inputs[0], "Softplus"), 0),
                                value, 1, "Mish");
    if (hard)
        return is_near(vg_real_attribute(hard, "alpha", 0.2), 1.0 / 6) &&
               vg_real_attribute(hard, "beta", 0.5) == 0.5 &&
               rewrite_if_gated(last, hard->inputs[0], value, 1, "HardSwish");
    bool approximates = false;
    if (rewrite_if_gated(last, argument_of_gelu(value, &approximates), value, 0.5, "Gelu")) {
        if (approximates) vg_set_text_attribute(last, "approximate", "tanh");
        return true;
    }
    const vg_instruction *pair = vg_produced_by(value, "Mul") ? value->producer : vg_produced_by(value, "Div");
    return pair && depth > 0 &&
           (try_gates(last, pair->inputs[0], depth - 1) || try_gates(last, pair->inputs[1], depth - 1));
}

void vg_restore_activation(vg_instruction *instruction) {
    if (vg_is_op(instruction, "Mul") || vg_is_op(instruction, "Div"))
        try_gates(instruction, instruction->outputs[0], 2);
}
