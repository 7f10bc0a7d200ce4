// Linear layers and attention.
#include <string.h>

#include "program/operators.h"
#include "program/passes/passes.h"

// ---- Linear layers, whose weight is [Out, In] so that it can be quantized and adapted ----

static bool is_matrix(const vg_value *value) {
    return vg_is_constant(value) && vg_is_floating(value->dtype) && value->shape.rank == 2 &&
           vg_shape_numel(&value->shape) > 0;
}

// The transpose of a constant matrix; NULL if it is none, or if others read it as it is.
static vg_value *transposed_weight(vg_value *value) {
    const vg_instruction *transpose = vg_produced_by(value, "Transpose");
    vg_ints order = vg_ints_attribute(transpose, "perm");
    if (transpose && is_matrix(transpose->inputs[0]))
        return order.count < 0 || (order.count == 2 && order.items[0] == 1) ? transpose->inputs[0] : NULL;
    if (!is_matrix(value) || (value->uses != 1 && value->uses != value->readers)) return NULL;
    if (value->is_weight) return value; // an earlier use has transposed it
    value->is_weight = true;
    vg_tensor swapped = vg_swap_last_axes(value->tensor);
    vg_set_constant(value, swapped);
    vg_release(swapped);
    return value;
}

static bool is_bias(const vg_value *value, int64_t features) {
    return vg_is_constant(value) && value->shape.rank == 1 && value->shape.dims[0] == features;
}

static void restore_from_gemm(vg_instruction *gemm) {
    vg_value *weight = gemm->inputs[1], *bias = vg_input_of(gemm, 2);
    bool is_transposed = vg_int_attribute(gemm, "transB", 0);
    if (vg_int_attribute(gemm, "transA", 0) || vg_real_attribute(gemm, "alpha", 1) != 1 || !is_matrix(weight) ||
        (bias &&
         (vg_real_attribute(gemm, "beta", 1) != 1 || !is_bias(bias, weight->shape.dims[!is_transposed]))))
        return;
    if (is_transposed || transposed_weight(weight))
        vg_rewrite(gemm, "voxgrad.Linear", VG_VALUES(gemm->inputs[0], weight, bias));
}

static void absorb_bias(vg_instruction *sum) {
    for (int i = 0; i < 2; i++) {
        const vg_instruction *layer = vg_produced_by(sum->inputs[i], "voxgrad.Linear");
        if (!layer || sum->inputs[i]->uses != 1 || vg_input_of(layer, 2) ||
            !is_bias(sum->inputs[1 - i], layer->inputs[1]->shape.dims[0]))
            continue;
        vg_rewrite(sum, "voxgrad.Linear", VG_VALUES(layer->inputs[0], layer->inputs[1], sum->inputs[1 - i]));
        return;
    }
}

// ---- Transposes ----

static bool is_permutation(const vg_ints *order) {
    unsigned seen = 0;
    for (int i = 0; i < order->count; i++)
        if (order->items[i] >= 0 && order->items[i] < order->count) seen |= 1U << order->items[i];
    return order->count > 0 && seen == (1U << order->count) - 1;
}

static void merge_transposes(vg_instruction *second) {
    const vg_instruction *first = vg_produced_by(second->inputs[0], "Transpose");
    vg_ints before = vg_ints_attribute(first, "perm"), after = vg_ints_attribute(second, "perm");
    if (!first || before.count != after.count || !is_permutation(&before) || !is_permutation(&after)) return;
    for (int i = 0; i < after.count; i++) after.items[i] = before.items[after.items[i]];
    vg_rewrite(second, "Transpose", VG_VALUES(first->inputs[0]));
    vg_set_ints_attribute(second, "perm", after.items, after.count);
}

static vg_value *emit_swap(vg_instruction *before, vg_value *x, int rank) {
    int64_t order[VG_MAX_RANK];
    for (int i = 0; i < rank; i++) order[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    vg_value *swapped = vg_emit(before->program, before, "Transpose", VG_VALUES(x));
    vg_set_ints_attribute(vg_producer(swapped), "perm", order, rank);
    if (swapped) merge_transposes(swapped->producer);
    return swapped;
}

// An Einsum such as "bhxy,bhyd->bhxd" or "bhxd,bhyd->bhxy" is a plain product.
static void restore_from_einsum(vg_instruction *einsum) {
    const char *a = vg_text_attribute(einsum, "equation", "");
    size_t rank = strspn(a, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    if (einsum->input_count != 2 || rank < 2 || rank > VG_MAX_RANK || strlen(a) != 3 * rank + 3) return;
    int stack = (int)rank - 2;
    char row = a[stack], inner = a[stack + 1], column = a[3 * rank + 2], wanted[3 * VG_MAX_RANK + 4];
    for (size_t i = 0; i < rank; i++)
        if (a[i] == column || strchr(a, a[i]) != a + i) return;
    for (int swaps = 0; swaps < 2; swaps++) {
        snprintf(wanted, sizeof wanted, "%.*s,%.*s%c%c->%.*s%c%c", (int)rank, a, stack, a,
                 swaps ? column : inner, swaps ? inner : column, stack, a, row, column);
        if (strcmp(a, wanted) != 0) continue;
        vg_value *right = swaps ? emit_swap(einsum, einsum->inputs[1], (int)rank) : einsum->inputs[1];
        vg_rewrite(einsum, "MatMul", VG_VALUES(einsum->inputs[0], right));
        return;
    }
}

// ---- Attention ----

// Looks through a cast to f32, and through the Where(IsNaN(p), 0, p) that PyTorch has for wholly masked rows,
// which vg_attention makes 0 as well.
static const vg_instruction *softmax_behind(const vg_value *weights) {
    const vg_instruction *cast = vg_produced_by(weights, "Cast");
    if (cast && weights->uses == 1 && vg_int_attribute(cast, "to", 0) == VG_ONNX_FLOAT)
        weights = cast->inputs[0];
    const vg_instruction *guard = vg_produced_by(weights, "Where");
    if (weights->uses != 1) return NULL;
    if (!guard) return vg_produced_by(weights, "Softmax");
    const vg_value *guarded = guard->inputs[2];
    return guarded && vg_input_of(vg_produced_by(guard->inputs[0], "IsNaN"), 0) == guarded &&
                   guarded->uses == 2 && vg_equals_number(guard->inputs[1], 0)
               ? vg_produced_by(guarded, "Softmax")
               : NULL;
}

static const vg_instruction *product_behind(vg_value *scores, double *scale) {
    *scale = 1;
    const vg_value *unscaled = vg_without_factor(scores, scale);
    return scores->uses == 1 && unscaled->uses == 1 ? vg_produced_by(unscaled, "MatMul") : NULL;
}

static void restore_attention(vg_instruction *last) {
    const vg_instruction *softmax = softmax_behind(last->inputs[0]);
    if (!softmax) return;
    double scale;
    vg_value *scores = softmax->inputs[0], *bias = NULL;
    const vg_instruction *product = product_behind(scores, &scale), *sum = vg_produced_by(scores, "Add");
    for (int i = 0; !product && sum && scores->uses == 1 && i < 2; i++) {
        product = product_behind(sum->inputs[i], &scale);
        bias = sum->inputs[1 - i];
    }
    if (!product) return;
    vg_value *key = product->inputs[1];
    int rank = vg_ints_attribute(vg_produced_by(key, "Transpose"), "perm").count;
    bool knows_rank = rank >= 2 && rank <= VG_MAX_RANK;
    int64_t axis = vg_int_attribute(softmax, "axis", -1);
    if (axis != -1 && !(knows_rank && axis == rank - 1)) return;
    if (knows_rank) key = emit_swap(last, key, rank);
    vg_rewrite(last, "voxgrad.Attention", VG_VALUES(product->inputs[0], key, last->inputs[1], bias));
    vg_set_real_attribute(last, "scale", scale);
    vg_set_int_attribute(last, "axis", axis);
    if (knows_rank) vg_set_int_attribute(last, "rank", rank);
}

// Until vg_describe_parameters, `readers` counts a matrix's uses as a right factor.
void vg_count_right_factors(vg_program *program) {
    for (vg_value *value = program->values; value; value = value->next) value->readers = 0;
    for (const vg_instruction *at = program->first; at; at = at->next)
        if (vg_is_op(at, "MatMul")) at->inputs[1]->readers++;
}

void vg_restore_product(vg_instruction *instruction) {
    if (vg_is_op(instruction, "Transpose")) merge_transposes(instruction);
    if (vg_is_op(instruction, "Gemm")) restore_from_gemm(instruction);
    if (vg_is_op(instruction, "Add")) absorb_bias(instruction);
    if (vg_is_op(instruction, "Einsum")) restore_from_einsum(instruction);
    if (!vg_is_op(instruction, "MatMul") || !vg_ok(instruction->program->ctx)) return;
    vg_value *weight = transposed_weight(instruction->inputs[1]);
    if (weight)
        vg_rewrite(instruction, "voxgrad.Linear", VG_VALUES(instruction->inputs[0], weight));
    else
        restore_attention(instruction);
}
