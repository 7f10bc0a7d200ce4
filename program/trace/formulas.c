// A function in C computes sizes from shapes, and a trace sees only the outcome. This finds the computation
// again from many traces. Say that x has the side 10, 11 and 16 in three of them, and that a slice starts at 1,
// 1 and 4. Then (side - 8) / 2 fits, and the constant is replaced by Sub(Div(Shape(x)[2], 2), 4).
//
// A *term* is a size of an earlier value, or a product of its sizes. The formulas are tried from the simplest
// on, and the first that fits every row is taken:
//
//   integers   f * ((a * t + b) / c) + e, where t is a term, or the sum or the difference of two sizes
//              f * (a * t mod c) + e, as in padding to a multiple
//   floats     f * (t + b) ^ power, as in a mean or a grid's spacing
#include "program/trace/formulas.h"

#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "program/trace/tracer.h"
#include "program/trace/translate.h"

enum { LARGEST_DIVISOR = 64, LARGEST_NUMERATOR = 8 };

// ---- Comparing traces ----

static bool is_list(const vg_value *value) {
    return vg_is_constant(value) && vg_dtype_of(value->tensor) == value->dtype &&
           (value->dtype == VG_I64 || vg_is_floating(value->dtype)) &&
           vg_shape_numel(&value->shape) <= VG_LONGEST_SIZE_LIST;
}

static bool have_same_elements(const vg_value *a, const vg_value *b) {
    if (vg_slot_at(a->tensor)->array.buffer == vg_slot_at(b->tensor)->array.buffer) return true;
    vg_scope scope = vg_scope_begin(a->tensor.context);
    const void *x = vg_host_values(a->tensor, a->dtype), *y = vg_host_values(b->tensor, b->dtype);
    int64_t bytes = vg_shape_numel(&a->shape) * vg_dtype_size(a->dtype);
    bool same = bytes == 0 || (x && y && memcmp(x, y, (size_t)bytes) == 0);
    vg_scope_end(scope);
    return same;
}

// An input or a result of the second program has its counterpart as its replacement.
static bool are_alike(const vg_value *a, const vg_value *b) {
    if (!a || !b) return a == b;
    if (a->role != b->role || a->dtype != b->dtype || a->shape.rank != b->shape.rank) return false;
    if (a->role == VG_VALUE_INPUT || a->role == VG_VALUE_RESULT) return b->replacement == a;
    return vg_shape_equal(a->shape, b->shape) && ((is_list(a) && is_list(b)) || have_same_elements(a, b));
}

static bool have_same_attributes(const vg_attribute *a, const vg_attribute *b) {
    for (; a && b; a = a->next, b = b->next) {
        if (strcmp(a->name, b->name) != 0 || a->kind != b->kind || a->count != b->count ||
            (a->text && strcmp(a->text, b->text) != 0))
            return false;
        for (int64_t i = 0; i < a->count; i++)
            if (a->ints ? a->ints[i] != b->ints[i] : a->reals[i] != b->reals[i]) return false;
    }
    return a == b;
}

bool vg_traces_are_alike(const vg_program *first, vg_program *other) {
    for (int i = 0; i < first->input_count; i++) other->inputs[i]->replacement = first->inputs[i];
    const vg_instruction *a = first->first, *b = other->first;
    for (; a && b; a = a->next, b = b->next) {
        if (a->op != b->op || a->input_count != b->input_count ||
            !have_same_attributes(a->attributes, b->attributes))
            return false;
        for (int i = 0; i < a->input_count; i++)
            if (!are_alike(a->inputs[i], b->inputs[i])) return false;
        b->outputs[0]->replacement = a->outputs[0];
        if (!are_alike(a->outputs[0], b->outputs[0])) return false;
    }
    for (int i = 0; i < first->output_count; i++)
        if (!are_alike(first->outputs[i], other->outputs[i])) return false;
    return a == b;
}

// ---- The table: the inputs' sizes, and then for each instruction its lists and the sizes of its result ----

static void add_number(vg_context *ctx, vg_trace_table *table, double number) {
    double *added = VG_LIST_ADD(ctx, &table->numbers, double);
    if (added) *added = number;
}

static void add_sizes(vg_context *ctx, vg_trace_table *table, const vg_value *value) {
    for (int axis = 0; axis < value->shape.rank; axis++)
        add_number(ctx, table, (double)value->shape.dims[axis]);
}

void vg_add_trace_row(vg_trace_table *table, const vg_program *program) {
    vg_context *ctx = program->ctx;
    for (int i = 0; i < program->input_count; i++) add_sizes(ctx, table, program->inputs[i]);
    for (const vg_instruction *at = program->first; at; at = at->next) {
        for (int i = 0; i < at->input_count; i++) {
            double elements[VG_LONGEST_SIZE_LIST];
            int64_t count = is_list(at->inputs[i]) ? vg_shape_numel(&at->inputs[i]->shape) : 0;
            if (count) vg_read(at->inputs[i]->tensor, VG_F64, elements, count);
            for (int64_t k = 0; k < count; k++) add_number(ctx, table, elements[k]);
        }
        add_sizes(ctx, table, at->outputs[0]);
    }
    table->rows++;
}

// ---- Terms ----

typedef struct term {
    vg_value *value;
    unsigned axes;     // a bit for each size in the product
    int64_t column;    // of the value's first size
    vg_value *emitted; // once a formula has used it
} term;

typedef struct search {
    vg_program *program;
    const double *numbers;
    int64_t rows, width;
    vg_list terms; // no two are equal in all rows
    bool rewrites;
    int64_t column; // that the walk has reached
} search;

static double number_at(const search *s, int64_t row, int64_t column) {
    return s->numbers[row * s->width + column];
}

// The first row in which a column differs from the first row; 0 if it never does.
static int64_t first_change(const search *s, int64_t column) {
    double first = number_at(s, 0, column);
    for (int64_t row = 1; row < s->rows; row++)
        if (number_at(s, row, column) != first && !(isnan(first) && isnan(number_at(s, row, column))))
            return row;
    return 0;
}

static double term_at(const search *s, const term *t, int64_t row) {
    double product = 1;
    for (unsigned rest = t->axes; rest; rest &= rest - 1)
        product *= number_at(s, row, t->column + __builtin_ctz(rest));
    return product;
}

static term *term_number(const search *s, int64_t index) {
    return VG_LIST_ITEM(s->terms, term, index);
}

static bool is_one_size(const term *t) {
    return (t->axes & (t->axes - 1)) == 0;
}

// Returns false if there is an equal one already.
static bool add_term(search *s, term candidate) {
    for (int64_t i = 0; i < s->terms.count; i++) {
        int64_t row = 0;
        while (row < s->rows && term_at(s, term_number(s, i), row) == term_at(s, &candidate, row)) row++;
        if (row == s->rows) return false;
    }
    term *added = VG_LIST_ADD(s->program->ctx, &s->terms, term);
    if (added) *added = candidate;
    return true;
}

static void pass_sizes(search *s, vg_value *value) {
    unsigned varying = 0;
    bool is_new = false;
    for (int axis = 0; axis < value->shape.rank; axis++) {
        if (!first_change(s, s->column + axis)) continue;
        varying |= 1U << axis;
        is_new |= add_term(s, (term){value, 1U << axis, .column = s->column});
        if (s->rewrites) value->shape.dims[axis] = -1;
    }
    for (unsigned axes = varying; axes && is_new; axes = (axes - 1) & varying)
        add_term(s, (term){value, axes, .column = s->column});
    s->column += vg_max(value->shape.rank, 0);
}

// ---- Finding a formula ----

typedef struct formula {
    term *first, *second; // t = first + sign * second
    double sign;
    double a, b, c, f, e;
    bool is_remainder;
    double power; // 0 for integers
} formula;

// What `f` multiplies.
static double core_at(const search *s, const formula *x, int64_t row) {
    double t = term_at(s, x->first, row) + (x->second ? x->sign * term_at(s, x->second, row) : 0);
    if (x->power != 0) return pow(t + x->b, x->power);
    return x->is_remainder ? x->a * t - floor(x->a * t / x->c) * x->c : trunc((x->a * t + x->b) / x->c);
}

// The column that a formula is wanted for.
typedef struct goal {
    const search *search;
    int64_t column, change;
    formula found;
} goal;

// Two rows decide f and e, and all others must agree.
static bool fits(goal *g, formula x) {
    const search *s = g->search;
    double start = number_at(s, 0, g->column), rise = core_at(s, &x, g->change) - core_at(s, &x, 0);
    if (rise == 0) return false;
    x.f = (number_at(s, g->change, g->column) - start) / rise;
    x.e = start - x.f * core_at(s, &x, 0);
    if (x.f != trunc(x.f) || fabs(x.f) + fabs(x.e) > 0x1p40) return false;
    for (int64_t row = 1; row < s->rows; row++)
        if (x.f * core_at(s, &x, row) + x.e != number_at(s, row, g->column)) return false;
    g->found = x;
    return true;
}

static bool fits_as_it_is(goal *g, term *t) {
    return fits(g, (formula){t, .a = 1, .c = 1}) && g->found.f == 1 && g->found.e == 0;
}

static bool fits_a_line(goal *g, term *t) {
    return fits(g, (formula){t, .a = 1, .c = 1});
}

static bool fits_a_ratio(goal *g, term *t) {
    double wanted = number_at(g->search, 0, g->column), given = term_at(g->search, t, 0);
    if (wanted < 1 || given < 1 || wanted + given > 0x1p40) return false;
    double common = (double)vg_common_divisor((int64_t)wanted, (int64_t)given);
    return fits(g, (formula){t, .a = wanted / common, .c = given / common});
}

// Rounded down, or up.
static bool fits_a_quotient(goal *g, term *t) {
    for (int c = 2; c <= LARGEST_DIVISOR; c++)
        for (int a = 1; a <= (c <= LARGEST_NUMERATOR ? LARGEST_NUMERATOR : 1); a++)
            if (fits(g, (formula){t, .a = a, .c = c}) || fits(g, (formula){t, .a = a, .b = c - 1, .c = c}))
                return true;
    return false;
}

static bool fits_with_another(goal *g, term *t, double b, double c) {
    for (int64_t i = 0; i < g->search->terms.count && is_one_size(t); i++) {
        term *other = term_number(g->search, i);
        for (int sign = -1; sign <= 1 && other != t && is_one_size(other); sign += 2)
            if (fits(g, (formula){t, other, sign, .a = 1, b, .c = c})) return true;
    }
    return false;
}

static bool fits_a_pair(goal *g, term *t) {
    return fits_with_another(g, t, 0, 1);
}

static bool fits_half_a_pair(goal *g, term *t) {
    return fits_with_another(g, t, 0, 2) || fits_with_another(g, t, 1, 2);
}

static bool fits_a_remainder(goal *g, term *t) {
    for (int c = 2; c <= LARGEST_DIVISOR && is_one_size(t); c++)
        for (int a = -1; a <= 1; a += 2)
            if (fits(g, (formula){t, .a = a, .c = c, .is_remainder = true})) return true;
    return false;
}

static bool find_integer_formula(goal *g) {
    static bool (*const forms[])(goal *, term *) = {fits_as_it_is,   fits_a_line,     fits_a_ratio,
                                                    fits_a_pair,     fits_a_quotient, fits_half_a_pair,
                                                    fits_a_remainder};
    for (int form = 0; form < VG_COUNT_OF(forms); form++)
        for (int64_t i = 0; i < g->search->terms.count; i++)
            if (forms[form](g, term_number(g->search, i))) return true;
    return false;
}

static bool fits_a_power(goal *g, formula x, double tolerance) {
    const search *s = g->search;
    int64_t basis = number_at(s, 0, g->column) != 0 && isfinite(number_at(s, 0, g->column)) ? 0 : g->change;
    x.f = number_at(s, basis, g->column) / core_at(s, &x, basis);
    for (int64_t row = 0; row < s->rows; row++) {
        double wanted = number_at(s, row, g->column), got = x.f * core_at(s, &x, row);
        if (got != wanted && !(isfinite(wanted) && fabs(got - wanted) <= tolerance * fabs(wanted)))
            return false;
    }
    g->found = x;
    return true;
}

static bool find_real_formula(goal *g, vg_dtype dtype) {
    static const double powers[] = {1, -1, 0.5, -0.5}, offsets[] = {0, -1, 1};
    for (int64_t i = 0; i < g->search->terms.count; i++)
        for (int k = 0; k < VG_COUNT_OF(powers) * VG_COUNT_OF(offsets); k++) {
            formula x = {term_number(g->search, i), .b = offsets[k / VG_COUNT_OF(powers)],
                         .power = powers[k % VG_COUNT_OF(powers)]};
            if (fits_a_power(g, x, dtype == VG_F64 ? 1e-14 : 3e-7)) return true;
        }
    return false;
}

// ---- Writing a formula as instructions, which give a vector of one element ----

static vg_value *emit_term(vg_instruction *before, term *t) {
    if (t->emitted) return t->emitted;
    for (int axis = 0; axis < VG_MAX_RANK; axis++) {
        if (!(t->axes >> axis & 1)) continue;
        vg_value *size = vg_emit(before->program, before, "Shape", VG_VALUES(t->value));
        vg_with_int(vg_with_int(size, "start", axis), "end", axis + 1);
        t->emitted = t->emitted ? vg_emit(before->program, before, "Mul", VG_VALUES(t->emitted, size)) : size;
    }
    return t->emitted;
}

// Leaves the step out if `number` is `neutral`.
static vg_value *emit_step(vg_instruction *before, const char *op, vg_value *x, vg_dtype dtype, double number,
                           double neutral) {
    if (number == neutral) return x;
    return vg_emit(before->program, before, op, VG_VALUES(x, vg_number(before->program, dtype, number)));
}

static vg_value *emit_formula(vg_instruction *before, const formula *x, vg_dtype dtype) {
    vg_program *program = before->program;
    vg_value *y = emit_term(before, x->first);
    if (x->second)
        y = vg_emit(program, before, x->sign > 0 ? "Add" : "Sub", VG_VALUES(y, emit_term(before, x->second)));
    if (x->power == 0) y = emit_step(before, "Mul", y, VG_I64, x->a, 1);
    y = emit_step(before, "Add", y, VG_I64, x->b, 0);
    if (x->power == 0) {
        y = emit_step(before, x->is_remainder ? "Mod" : "Div", y, VG_I64, x->c, 1);
    } else {
        y = vg_with_int(vg_emit(program, before, "Cast", VG_VALUES(y)), "to", vg_onnx_type_of(dtype, false));
        y = emit_step(before, "Pow", y, dtype, x->power, 1);
    }
    return emit_step(before, "Add", emit_step(before, "Mul", y, dtype, x->f, 1), dtype, x->e, 0);
}

static vg_value *element_of(vg_program *program, const vg_value *list, int64_t index) {
    int64_t bytes[VG_LONGEST_SIZE_LIST];
    vg_read(list->tensor, list->dtype, bytes, vg_shape_numel(&list->shape));
    return vg_constant_from(program, vg_from_data(program->ctx, list->dtype, VG_SHAPE(1),
                                                  (char *)bytes + index * vg_dtype_size(list->dtype)));
}

// `parts` has NULL for each element that stays as it is.
static vg_value *emit_list(vg_instruction *before, const vg_value *list, vg_value **parts, int count) {
    vg_program *program = before->program;
    for (int i = 0; i < count; i++)
        if (!parts[i]) parts[i] = element_of(program, list, i);
    vg_value *y =
        count > 1 ? vg_with_int(vg_emit(program, before, "Concat", parts, count), "axis", 0) : parts[0];
    if (list->shape.rank == 1) return y;
    return vg_emit(program, before, "Reshape",
                   VG_VALUES(y, vg_add_ints(program, list->shape.dims, list->shape.rank)));
}

// ---- The walk, in the table's order ----

static bool pass_list(search *s, vg_instruction *at, int index) {
    const vg_value *list = at->inputs[index];
    vg_value *parts[VG_LONGEST_SIZE_LIST] = {0};
    int count = (int)vg_shape_numel(&list->shape);
    bool is_rewritten = false;
    for (int i = 0; i < count; i++, s->column++) {
        goal g = {s, s->column, .change = first_change(s, s->column)};
        if (!g.change) continue;
        if (!(list->dtype == VG_I64 ? find_integer_formula(&g) : find_real_formula(&g, list->dtype)))
            return false;
        if (s->rewrites) parts[i] = emit_formula(at, &g.found, list->dtype);
        is_rewritten = s->rewrites;
    }
    if (is_rewritten) at->inputs[index] = emit_list(at, list, parts, count);
    return true;
}

static bool walk(vg_program *program, const vg_trace_table *table, bool rewrites) {
    search s = {program, table->numbers.items, table->rows, table->numbers.count / table->rows,
                .rewrites = rewrites};
    bool is_explained = vg_ok(program->ctx);
    for (int i = 0; i < program->input_count && is_explained; i++) pass_sizes(&s, program->inputs[i]);
    for (vg_instruction *at = program->first; at && is_explained; at = at->next) {
        for (int i = 0; i < at->input_count && is_explained; i++)
            if (is_list(at->inputs[i])) is_explained = pass_list(&s, at, i) && vg_ok(program->ctx);
        if (is_explained) pass_sizes(&s, at->outputs[0]);
    }
    vg_list_free(program->ctx, &s.terms);
    return is_explained && vg_ok(program->ctx);
}

bool vg_can_generalize(vg_program *program, const vg_trace_table *table) {
    return walk(program, table, false);
}

void vg_generalize(vg_program *program, const vg_trace_table *table) {
    walk(program, table, true);
}
