// The calls that fusion finishes without any kernel, by making a formula or taking one apart.
#include "core/types/convert.h"
#include "kernels/fusion/fusion.h"

static bool is_stored_or_packed(const vg_array *array) {
    return !array->buffer->formula || vg_formula_of(array, VG_FORMULA_PACKED) ||
           vg_formula_of(array, VG_FORMULA_BF16);
}

// ---- Activations after a norm ----

// The formula whose sign decides what this call passes on, or NULL. Forward that is its only input. Backward it
// is the second, which the same activation may have gone over already.
static const vg_formula *sign_source(const vg_call *call) {
    const vg_map *map = &call->params.map;
    bool is_backward = call->in[1].buffer;
    if (map->function != VG_MAP_RELU && map->function != VG_MAP_LEAKY_RELU) return NULL;
    const vg_formula *z = vg_formula_of(&call->in[is_backward], VG_FORMULA_NORMALIZED);
    if (!z || !vg_shape_equal(z->result.shape, call->out[0].shape)) return NULL;
    bool keeps_signs = is_backward && z->activation.function == map->function && z->activation.constant >= 0;
    return z->activation.function == VG_MAP_COPY || keeps_signs ? z : NULL;
}

static bool activation_can_wait(const vg_context *ctx, const vg_call *call) {
    const vg_formula *z = sign_source(call);
    const vg_array *gradient = &call->in[0];
    if (!z || !call->in[1].buffer) return z;
    return is_stored_or_packed(gradient) && vg_can_be_operand(gradient, z->result.layout) &&
           vg_shape_equal(gradient->shape, z->result.shape) &&
           vg_can_defer(ctx, VG_FORMULA_ACTIVATION_GRAD, &z->result);
}

static void defer_activation(vg_context *ctx, vg_call *call) {
    vg_formula formula = *sign_source(call);
    formula.activation = call->params.map;
    if (call->in[1].buffer) {
        formula.kind = VG_FORMULA_ACTIVATION_GRAD;
        formula.operands[VG_FORMULA_GRADIENT] = call->in[0];
    }
    call->out[0] = vg_array_defer(ctx, call->op, &formula);
}

// ---- Activations in inference ----
//
// Without a tape, no gradient will ask for stored values. So more activations can wait for their reader: a
// PReLU with one slope is a leaky ReLU, and any stored volume is the result of a norm that changes nothing.
// Both need values on the host.

// VG_MAP_COPY if the call is no activation that a formula can hold.
static vg_map activation_of(const vg_call *call) {
    const vg_map *map = &call->params.map;
    const vg_array *slope = &call->in[1];
    if ((map->function == VG_MAP_RELU || map->function == VG_MAP_LEAKY_RELU) && !slope->buffer) return *map;
    vg_map leaky = {.function = VG_MAP_LEAKY_RELU};
    if (map->function != VG_MAP_PRELU || vg_array_numel(slope) != 1 || !slope->buffer->data ||
        slope->buffer->undrawn)
        return (vg_map){.function = VG_MAP_COPY};
    vg_convert((vg_strided){&leaky.constant, VG_F64, 1}, (vg_strided){slope->buffer->data, slope->dtype, 1}, 1);
    return leaky;
}

static bool inference_activation_can_wait(const vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0];
    if (ctx->grad_enabled || vg_runs_on_device(ctx) || x->shape.rank != 5 || x->layout != VG_CHANNELS_LAST ||
        x->dtype != call->out[0].dtype || activation_of(call).function == VG_MAP_COPY)
        return false;
    const vg_formula *z = vg_formula_of(x, VG_FORMULA_NORMALIZED);
    if (z) return z->activation.function == VG_MAP_COPY;
    return is_stored_or_packed(x) && vg_can_be_operand(x, x->layout) &&
           vg_can_defer(ctx, VG_FORMULA_NORMALIZED, x);
}

// The shift is -0, since adding +0 would change the sign of a zero.
static vg_array identity_factors(vg_context *ctx, const char *op, const vg_array *x) {
    double rows[] = {0, 1, -0.0};
    const int64_t channels = x->shape.dims[1];
    vg_array factors = vg_array_spec(x->dtype, VG_SHAPE(1, 3, channels));
    if (!vg_array_allocate(ctx, op, &factors)) return (vg_array){0};
    const vg_strided all = {vg_array_data(&factors), x->dtype, 1};
    for (int row = 0; row < 3; row++)
        vg_convert(vg_strided_at(all, row * channels, 1), (vg_strided){&rows[row], VG_F64, 0}, channels);
    return factors;
}

static void defer_inference_activation(vg_context *ctx, vg_call *call) {
    const vg_array *x = &call->in[0];
    const vg_formula *z = vg_formula_of(x, VG_FORMULA_NORMALIZED);
    vg_formula formula = z ? *z : vg_new_formula(VG_FORMULA_NORMALIZED, x);
    vg_array factors = {0};
    if (!z) {
        formula.operands[VG_FORMULA_X] = *x;
        formula.operands[VG_FORMULA_FACTORS] = factors = identity_factors(ctx, call->op, x);
    }
    formula.activation = activation_of(call);
    if (vg_ok(ctx)) call->out[0] = vg_array_defer(ctx, call->op, &formula);
    vg_array_drop(ctx, &factors);
}

// ---- Concatenation ----

// The result in a layout that every part has, and that one of them was given by a kernel. Absent if the back
// end cannot store such a formula.
static vg_array concatenated(const vg_context *ctx, const vg_call *call) {
    for (int first = 0; first < VG_MAX_INPUTS && call->in[first].buffer; first++) {
        vg_array result = call->out[0];
        result.layout = call->in[first].layout;
        bool fits = vg_can_defer(ctx, VG_FORMULA_CONCATENATED, &result);
        for (int i = 0; i < VG_MAX_INPUTS && call->in[i].buffer && fits; i++)
            fits = vg_can_be_operand(&call->in[i], result.layout);
        if (fits) return result;
    }
    return (vg_array){0};
}

static bool concat_can_wait(const vg_context *ctx, const vg_call *call) {
    return call->params.along.axis == 1 && call->out[0].shape.rank == 5 && concatenated(ctx, call).dtype;
}

// Only norms and packed values stay formulas inside it, so that chains stay short.
static void defer_concat(vg_context *ctx, vg_call *call) {
    vg_array result = concatenated(ctx, call);
    vg_formula formula = vg_new_formula(VG_FORMULA_CONCATENATED, &result);
    for (int i = 0; i < VG_MAX_INPUTS && call->in[i].buffer; i++) {
        formula.operands[i] = call->in[i];
        if (!vg_formula_of(&call->in[i], VG_FORMULA_NORMALIZED) && !is_stored_or_packed(&call->in[i]) &&
            !vg_formula_store(ctx, call->op, call->in[i].buffer))
            return;
    }
    call->out[0] = vg_array_defer(ctx, call->op, &formula);
    if (call->in[1].buffer && !call->in[2].buffer) call->out[0].seam = call->in[0].shape.dims[1];
}

// The part of a concatenation that this slice is, or NULL.
static const vg_array *sliced_part(const vg_call *call) {
    const vg_formula *joined = vg_formula_of(&call->in[0], VG_FORMULA_CONCATENATED);
    const vg_view *view = &call->params.view;
    if (!joined || view->writes_base) return NULL;
    for (int axis = 0; axis < joined->result.shape.rank; axis++)
        if (view->order[axis] != axis || view->step[axis] != 1 || (axis != 1 && view->start[axis] != 0))
            return NULL;
    for (int64_t i = 0, first = 0; i < VG_MAX_INPUTS && joined->operands[i].buffer;
         first += joined->operands[i++].shape.dims[1])
        if (first == view->start[1] && vg_shape_equal(joined->operands[i].shape, call->out[0].shape))
            return &joined->operands[i];
    return NULL;
}

// If a tensor or the tape held the part too, a write to the slice could pass for a change to that.
static bool slices_a_part(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_array *part = sliced_part(call);
    return part && part->buffer->references == part->buffer->formula_references;
}

static void share_part(vg_context *ctx, vg_call *call) {
    (void)ctx;
    call->out[0] = vg_array_share(sliced_part(call));
}

const vg_fusion_rule vg_fusion_rules[] = {
    {VG_KERNEL_MAP, "deferred_activation", activation_can_wait, defer_activation},
    {VG_KERNEL_MAP, "deferred_inference_activation", inference_activation_can_wait, defer_inference_activation},
    {VG_KERNEL_CONCAT, "deferred_concat", concat_can_wait, defer_concat},
    {VG_KERNEL_REARRANGE, "part_of_concat", slices_a_part, share_part},
    {VG_KERNEL_CROSS_ENTROPY_GRAD, "deferred_cross_entropy_grad", vg_loss_grad_can_wait, vg_defer_loss_grad},
    {VG_KERNEL_DICE_GRAD, "deferred_dice_grad", vg_loss_grad_can_wait, vg_defer_loss_grad},
    {VG_KERNEL_MAP, "merged_loss_grads", vg_adds_loss_grads, vg_merge_loss_grads},
    {0},
};

const char *vg_fuse(vg_context *ctx, vg_call *call) {
    const char *name = ctx->pending ? vg_fuse_into_epilogue(ctx, call) : NULL;
    if (name || !vg_ok(ctx) || !vg_store_pending(ctx)) return name;
    for (const vg_fusion_rule *rule = ctx->fusion_rules; rule && rule->name; rule++) {
        if (rule->kernel != call->kernel || !rule->suits(ctx, call)) continue;
        vg_observation observation;
        vg_observe_begin(ctx, call, &observation);
        if (vg_ok(ctx)) rule->apply(ctx, call);
        vg_observe_end(ctx, rule->name, call, &observation);
        if (!vg_ok(ctx)) vg_call_drop_outputs(ctx, call);
        return vg_ok(ctx) ? rule->name : NULL;
    }
    return NULL;
}
