// Matrix products, and Einsum as a series of them.
#include <string.h>

#include "core/arithmetic.h"
#include "program/operators.h"

static vg_tensor matmul(vg_execution *run) {
    return vg_matmul(vg_operand(run, 0), vg_operand(run, 1));
}

static vg_tensor linear(vg_execution *run) {
    return vg_linear(vg_operand(run, 0), vg_operand(run, 1), vg_operand(run, 2));
}

static vg_tensor scaled(const vg_execution *run, vg_tensor x, const char *name) {
    double factor = vg_real_attribute(run->instruction, name, 1);
    return factor == 1 ? x : vg_mul_scalar(x, factor);
}

static vg_tensor gemm(vg_execution *run) {
    vg_tensor a = vg_operand(run, 0), b = vg_operand(run, 1);
    if (vg_int_attribute(run->instruction, "transA", 0)) a = vg_swap_last_axes(a);
    vg_tensor y = vg_int_attribute(run->instruction, "transB", 0) ? vg_linear(a, b, VG_NONE) : vg_matmul(a, b);
    y = scaled(run, y, "alpha");
    return vg_is_given(run, 2) ? vg_add(y, scaled(run, vg_operand(run, 2), "beta")) : y;
}

// ---- Einsum ----

// A label is a letter's code or, for the axes of an ellipsis, 0 for the last of them, 1 for the one before
// it...
enum { LABELS = 128 };

typedef struct term {
    vg_tensor tensor;
    int rank;
    int labels[VG_MAX_RANK];
} term;

static int place_of(const term *t, int label) {
    for (int i = 0; i < t->rank; i++)
        if (t->labels[i] == label) return i;
    return -1;
}

static bool add_label(term *t, int label) {
    if (t->rank == VG_MAX_RANK) return false;
    t->labels[t->rank++] = label;
    return true;
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Reads up to a comma, an arrow or the end. An ellipsis gets `hidden` axes. Returns NULL if the text is wrong.
static const char *parse_term(const char *text, int hidden, term *t) {
    for (t->rank = 0; *text && *text != ',' && *text != '-'; text++) {
        if (strncmp(text, "...", 3) == 0) {
            while (hidden > 0)
                if (!add_label(t, --hidden)) return NULL;
            text += 2;
        } else if (*text != ' ' && (!is_letter(*text) || !add_label(t, *text))) {
            return NULL;
        }
    }
    return text;
}

static const char *parse_operand(const vg_execution *run, const char *text, int index, term *t) {
    t->tensor = vg_operand(run, index);
    int rank = vg_shape_of(t->tensor).rank;
    if (!parse_term(text, 0, t) || !(text = parse_term(text, rank - t->rank, t)) || t->rank != rank)
        return NULL;
    bool is_last = index == run->instruction->input_count - 1;
    return is_last == (*text == ',') ? NULL : text + !is_last;
}

// Counts how many operands have each label, and finds the result's labels.
static bool parse_equation(const vg_execution *run, const char *text, int holders[LABELS], term *result) {
    int occurrences[LABELS] = {0}, hidden = 0;
    for (int i = 0; i < run->instruction->input_count; i++) {
        term t;
        if (!(text = parse_operand(run, text, i, &t))) return false;
        for (int k = 0; k < t.rank; k++) {
            occurrences[t.labels[k]]++;
            holders[t.labels[k]] += place_of(&t, t.labels[k]) == k;
        }
    }
    while (hidden < VG_MAX_RANK && holders[hidden]) hidden++;
    if (*text) {
        if (text[1] != '>' || !(text = parse_term(text + 2, hidden, result)) || *text) return false;
    } else {
        parse_term("...", hidden, result);
        for (int label = 'A'; label < LABELS; label++)
            if (occurrences[label] == 1 && !add_label(result, label)) return false;
    }
    for (int k = 0; k < result->rank; k++)
        if (place_of(result, result->labels[k]) != k || !holders[result->labels[k]]++) return false;
    return true;
}

static void arrange(term *t, const term *order) {
    vg_axes axes = {.count = order->rank};
    for (int i = 0; i < order->rank; i++) axes.items[i] = place_of(t, order->labels[i]);
    vg_tensor tensor = vg_permute_if_needed(t->tensor, axes);
    *t = *order;
    t->tensor = tensor;
}

static void drop_label(term *t, int place) {
    for (t->rank--; place < t->rank; place++) t->labels[place] = t->labels[place + 1];
}

// Takes the diagonal of a label that is there twice, and sums over those that nothing else holds.
static void simplify(const vg_execution *run, term *t, const int holders[LABELS]) {
    for (int k = t->rank - 1; k >= 0 && vg_ok(run->ctx); k--) {
        int first = place_of(t, t->labels[k]);
        if (first == k && holders[t->labels[k]] > 1) continue;
        vg_shape shape = vg_shape_of(t->tensor), along = vg_lifted(&(vg_shape){0}, shape.rank);
        if (first < k) {
            if (shape.dims[first] != shape.dims[k])
                vg_refuse(run, VG_ERROR_SHAPE, "%s has no such diagonal", vg_show_shape(&shape).text);
            along.dims[first] = shape.dims[first];
            shape.dims[k] = 1;
            t->tensor = vg_gather(t->tensor, k, vg_expand(vg_count_up(run->ctx, along), shape));
        }
        t->tensor = vg_sum_axes(t->tensor, VG_AXES(k), false);
        drop_label(t, k);
    }
}

// Appends those labels of `from` that `other` has, or lacks. Of shared ones, it takes those that outlive this
// product, or the others. Returns the new rank.
static int pick(term *list, const term *from, const term *other, const int holders[LABELS], bool shared,
                bool summed) {
    for (int k = 0; k < from->rank; k++) {
        int label = from->labels[k];
        if ((place_of(other, label) >= 0) == shared && (!shared || (holders[label] == 2) == summed))
            add_label(list, label);
    }
    return list->rank;
}

// As [batch, left, summed] times [batch, summed, right].
static term multiply(const vg_execution *run, term a, term b, int holders[LABELS]) {
    term left = {0}, right = {0};
    int batch = pick(&left, &a, &b, holders, true, false), rows = pick(&left, &a, &b, holders, false, false);
    term result = left;
    pick(&left, &a, &b, holders, true, true);
    pick(&right, &a, &b, holders, true, false);
    int columns = pick(&right, &a, &b, holders, true, true);
    pick(&right, &b, &a, holders, false, false);
    arrange(&a, &left);
    arrange(&b, &right);
    vg_shape x = vg_shape_of(a.tensor), y = vg_shape_of(b.tensor);
    for (int k = 0; k < columns; k++) {
        int64_t *own = &x.dims[k < batch ? k : k - batch + rows];
        *own = y.dims[k] = *own == 1 ? y.dims[k] : *own;
        holders[right.labels[k]] -= k < batch ? 1 : 2;
    }
    vg_ints sizes = {0};
    for (int k = 0; k < rows; k++) sizes.items[sizes.count++] = x.dims[k];
    for (int k = columns; k < right.rank; k++) {
        sizes.items[sizes.count++] = y.dims[k];
        add_label(&result, right.labels[k]);
    }
    a.tensor = vg_expand_if_needed(a.tensor, x);
    b.tensor = vg_expand_if_needed(b.tensor, y);
    if (!vg_ok(run->ctx)) return a;
    int64_t stack = vg_shape_span(&x, 0, batch), depth = vg_shape_span(&y, batch, columns);
    vg_tensor product =
        vg_matmul(vg_reshape(a.tensor, VG_SHAPE(stack, vg_shape_span(&x, batch, rows), depth)),
                  vg_reshape(b.tensor, VG_SHAPE(stack, depth, vg_shape_span(&y, columns, y.rank))));
    result.tensor = vg_reshape(product, vg_shape_of_ints(run, &sizes));
    return result;
}

static vg_tensor einsum(vg_execution *run) {
    const char *equation = vg_text_attribute(run->instruction, "equation", "?"), *text = equation;
    int holders[LABELS] = {0}; // the result counts as one
    term wanted = {0}, so_far = {0};
    if (!parse_equation(run, equation, holders, &wanted))
        return vg_refuse(run, VG_ERROR_FORMAT, "the equation \"%.80s\" does not fit the operands", equation);
    for (int i = 0; i < run->instruction->input_count; i++) {
        term next;
        if (!text || !(text = parse_operand(run, text, i, &next))) return vg_failed(run);
        simplify(run, &next, holders);
        if (!vg_ok(run->ctx)) return vg_failed(run);
        so_far = i ? multiply(run, so_far, next, holders) : next;
    }
    arrange(&so_far, &wanted);
    return so_far.tensor;
}

const vg_operator vg_product_operators[] = {
    {"MatMul", matmul, 2, 2, VG_OP_THROUGH_F64, .learned = 1 << 1},
    {"Gemm", gemm, 2, 3, VG_OP_THROUGH_F64, "alpha beta transA transB ", .learned = 1 << 1 | 1 << 2},
    {"voxgrad.Linear", linear, 2, 3, VG_OP_PER_SAMPLE, .learned = 1 << 1 | 1 << 2},
    {"Einsum", einsum, 1, VG_ANY_COUNT, VG_OP_THROUGH_F64, .attributes = "equation "},
    {0}};
