// A head and the losses on it, in one pass each way. fusion.h has an example.
#include "kernels/fusion/fusion.h"

// ---- Forward ----

// Dispatch would have to convert any other operands first. An x that is a head itself has been run.
const vg_formula *vg_head_of(const vg_array *array) {
    const vg_formula *head = vg_formula_of(array, VG_FORMULA_CONVOLUTION);
    bool is_readable = head && head->convolution.fusions & VG_WAITS_FOR_LOSS &&
                       head->operands[1].dtype == VG_F32 && vg_array_has_layout(&head->operands[0], VG_PLANAR);
    return is_readable ? head : NULL;
}

// Verify mode and the profile want to see the convolution as a call of its own.
void vg_leave_head_to_loss(vg_context *ctx, const vg_call *call) {
    if (call->in[0].buffer == ctx->pending && vg_head_of(&call->in[0]) && !ctx->verify && !ctx->profiling &&
        vg_would_fuse(ctx, call, VG_READS_HEAD))
        vg_set_pending(ctx, NULL);
}

// ---- Storing the gradient of the losses ----

// Leaves the call's first output absent on failure.
static void run_plainly(vg_context *ctx, vg_call *call) {
    const vg_kernel_row *row = vg_ok(ctx) ? vg_choose_row(ctx, call) : NULL;
    if (!row || !vg_run_row(ctx, row, call)) call->out[0] = (vg_array){0};
}

// Absent if the formula does not have that loss.
static vg_array gradient_of(vg_context *ctx, const char *caller, const vg_formula *formula, bool of_dice) {
    const vg_array *in = formula->operands, none = {0};
    vg_call call = {of_dice ? VG_KERNEL_DICE_GRAD : VG_KERNEL_CROSS_ENTROPY_GRAD,
                    .in = {in[VG_LOSS_LOGITS], in[VG_LOSS_LABELS], of_dice ? none : in[VG_LOSS_CLASS_WEIGHT],
                           in[of_dice ? VG_LOSS_DICE_SCALE : VG_LOSS_ENTROPY_SCALE],
                           in[of_dice ? VG_LOSS_DICE_TERMS : VG_LOSS_TOTAL_WEIGHT]},
                    .out = {formula->result},
                    .params.loss = of_dice ? formula->dice : formula->cross_entropy,
                    .term_size = 1 / (double)vg_array_numel(&formula->result),
                    .op = caller};
    if (!call.in[3].buffer) return none;
    run_plainly(ctx, &call);
    return call.out[0];
}

static vg_array evaluate(vg_context *ctx, const char *caller, const vg_formula *formula) {
    vg_call add = {VG_KERNEL_MAP, .out = {formula->result}, .params.map.function = VG_MAP_ADD,
                   .may_overwrite_input = true, .op = caller};
    for (int i = 0; i < 2; i++) add.in[i] = gradient_of(ctx, caller, formula, i);
    if (add.in[0].buffer && add.in[1].buffer)
        run_plainly(ctx, &add);
    else
        add.out[0] = vg_array_share(&add.in[!add.in[0].buffer]);
    vg_array values = vg_ok(ctx) ? vg_converted(ctx, caller, &add.out[0], VG_F32, VG_PLANAR) : (vg_array){0};
    vg_call_drop_inputs(ctx, &add);
    vg_call_drop_outputs(ctx, &add);
    return values;
}

// ---- Backward ----

// The row that takes the loss from a head decides which logits and options the formula may have.
bool vg_loss_grad_can_wait(const vg_context *ctx, const vg_call *call) {
    vg_kernel loss = call->kernel == VG_KERNEL_DICE_GRAD ? VG_KERNEL_DICE : VG_KERNEL_CROSS_ENTROPY;
    const vg_kernel_row *row = vg_row_with(ctx->backend, loss, VG_READS_HEAD, call->in[0].dtype);
    if (!row || row->fit(ctx, call) != VG_FIT_GOOD || !vg_array_has_layout(&call->out[0], VG_PLANAR))
        return false;
    for (int i = 0; i < VG_MAX_INPUTS; i++)
        if (call->in[i].buffer && !vg_can_be_operand(&call->in[i], VG_PLANAR)) return false;
    return true;
}

void vg_defer_loss_grad(vg_context *ctx, vg_call *call) {
    bool is_dice = call->kernel == VG_KERNEL_DICE_GRAD;
    vg_formula formula = {VG_FORMULA_LOSS_GRAD,
                          vg_array_spec(call->out[0].dtype, call->out[0].shape),
                          {call->in[0], call->in[1], call->in[2]},
                          .evaluate = evaluate};
    formula.operands[is_dice ? VG_LOSS_DICE_SCALE : VG_LOSS_ENTROPY_SCALE] = call->in[3];
    formula.operands[is_dice ? VG_LOSS_DICE_TERMS : VG_LOSS_TOTAL_WEIGHT] = call->in[4];
    *(is_dice ? &formula.dice : &formula.cross_entropy) = call->params.loss;
    call->out[0] = vg_array_defer(ctx, call->op, &formula);
}

// The input of a sum that is the gradient of one loss alone, which is the one with this scale. Otherwise NULL.
static const vg_formula *term_with(const vg_call *call, int scale) {
    int other = scale == VG_LOSS_DICE_SCALE ? VG_LOSS_ENTROPY_SCALE : VG_LOSS_DICE_SCALE;
    for (int i = 0; i < 2; i++) {
        const vg_formula *term = vg_formula_of(&call->in[i], VG_FORMULA_LOSS_GRAD);
        if (term && !term->operands[other].buffer && vg_shape_equal(term->result.shape, call->out[0].shape))
            return term;
    }
    return NULL;
}

bool vg_adds_loss_grads(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    if (call->params.map.function != VG_MAP_ADD) return false;
    const vg_formula *entropy = term_with(call, VG_LOSS_ENTROPY_SCALE),
                     *dice = term_with(call, VG_LOSS_DICE_SCALE);
    return entropy && dice &&
           entropy->operands[VG_LOSS_LOGITS].buffer == dice->operands[VG_LOSS_LOGITS].buffer &&
           entropy->operands[VG_LOSS_LABELS].buffer == dice->operands[VG_LOSS_LABELS].buffer;
}

void vg_merge_loss_grads(vg_context *ctx, vg_call *call) {
    const vg_formula *dice = term_with(call, VG_LOSS_DICE_SCALE);
    vg_formula sum = *term_with(call, VG_LOSS_ENTROPY_SCALE);
    sum.operands[VG_LOSS_DICE_SCALE] = dice->operands[VG_LOSS_DICE_SCALE];
    sum.operands[VG_LOSS_DICE_TERMS] = dice->operands[VG_LOSS_DICE_TERMS];
    sum.dice = dice->dice;
    call->out[0] = vg_array_defer(ctx, call->op, &sum);
}
