// Finds what exporters have expanded, and makes it one instruction again.
//
// A pattern is matched backwards from its last instruction, and only that one is rewritten. The earlier ones
// stay for whoever else reads them, and vg_program_tidy removes the rest. So a rewrite never changes any other
// value.
#include <math.h>

#include "core/arithmetic.h"
#include "program/operators.h"
#include "program/passes/passes.h"

enum { MOST_COMPARED = 1 << 12 };

bool vg_is_number(const vg_value *value, double *number) {
    if (!vg_is_constant(value) || value->shape.rank > 1 || vg_shape_numel(&value->shape) != 1 ||
        vg_is_users_name(value->name))
        return false;
    *number = vg_item(value->tensor);
    return isfinite(*number);
}

bool vg_equals_number(const vg_value *value, double expected) {
    double number;
    return vg_is_number(value, &number) && number == expected;
}

bool vg_is_filled_with(const vg_value *value, double number) {
    if (!vg_is_constant(value) || vg_shape_numel(&value->shape) > MOST_COMPARED) return false;
    vg_scope scope = vg_scope_begin(value->tensor.context);
    const double *values = vg_host_values(value->tensor, VG_F64);
    bool is_filled = values != NULL;
    for (int64_t i = 0, count = vg_shape_numel(&value->shape); is_filled && i < count; i++)
        is_filled = values[i] == number;
    vg_scope_end(scope);
    return is_filled;
}

vg_ints vg_constant_ints(const vg_value *value) {
    vg_ints list = {.count = -1};
    if (vg_is_constant(value) && !vg_is_floating(value->dtype) &&
        vg_shape_numel(&value->shape) <= VG_COUNT_OF(list.items) &&
        vg_read(value->tensor, VG_I64, list.items, vg_shape_numel(&value->shape)))
        list.count = (int)vg_shape_numel(&value->shape);
    return list;
}

vg_value *vg_without_factor(vg_value *value, double *factor) {
    const vg_instruction *product = vg_produced_by(value, "Mul"), *quotient = vg_produced_by(value, "Div");
    double number;
    if (quotient && vg_is_number(quotient->inputs[1], &number) && number != 0) {
        *factor /= number;
        return quotient->inputs[0];
    }
    for (int i = 0; product && i < 2; i++) {
        if (!vg_is_number(product->inputs[i], &number)) continue;
        *factor *= number;
        return product->inputs[1 - i];
    }
    return value;
}

vg_value *vg_without_term(const vg_value *value, double *number) {
    const vg_instruction *sum = vg_produced_by(value, "Add");
    for (int i = 0; sum && i < 2; i++)
        if (vg_is_number(sum->inputs[i], number)) return sum->inputs[1 - i];
    return NULL;
}

void vg_restore_patterns(vg_program *program) {
    vg_count_right_factors(program);
    for (vg_instruction *at = program->first; at && vg_ok(program->ctx); at = at->next) {
        vg_restore_activation(at);
        vg_restore_norm(at);
        vg_restore_product(at);
    }
    vg_program_tidy(program);
}
