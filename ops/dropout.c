// Dropout. The mask is a function of one random key, so backward computes it again.
#include "core/options.h"
#include "ops/shapes.h"

static void backward(vg_step *step) {
    if (step->attributes->params.dropout.scale == 1)
        vg_step_pass(step, 0, &step->grad);
    else
        vg_step_run(step, 0,
                    (vg_call){VG_KERNEL_DROPOUT, .in = {step->grad}, .params = step->attributes->params,
                              .may_overwrite_input = true});
}

static const vg_op_rule element_rule = {"dropout", backward, {{"input", VG_INPUT_REAL}}};
static const vg_op_rule channel_rule = {"dropout3d", backward, {{"input", VG_INPUT_REAL}}};

static vg_tensor drop(const vg_op_rule *rule, vg_tensor input, double p, bool training) {
    bool whole_channels = rule == &channel_rule;
    vg_op op;
    if (!vg_op_begin(&op, rule, &input, 1) || !vg_check_real(op.ctx, rule->name, "p", p, VG_SHARE) ||
        (whole_channels && !vg_check_volume(&op)))
        return vg_op_failed(&op);
    vg_rng rng = op.ctx->rng;
    // Ranks share a generator, which a checkpoint restores, but each needs masks of its own.
    uint64_t key = vg_rng_bits(&rng) + (uint64_t)op.ctx->rank;
    vg_dropout_params *mask = &op.attributes.params.dropout;
    *mask = (vg_dropout_params){{(uint32_t)key, (uint32_t)(key >> 32)},
                                p < 1 ? (uint32_t)(p * 0x1p32) : UINT32_MAX,
                                whole_channels,
                                .scale = !training ? 1
                                         : p < 1   ? 1 / (1 - p)
                                                   : 0};
    if (mask->scale == 1) return vg_op_finish(&op, vg_array_share(&op.in[0]));
    vg_tensor result = vg_op_finish_with(
        &op, (vg_call){VG_KERNEL_DROPOUT, .in = {op.in[0]}, .out = {vg_array_like(&op.in[0])}});
    if (vg_ok(op.ctx)) op.ctx->rng = rng;
    return result;
}

vg_tensor vg_dropout(vg_tensor input, double p, bool training) {
    return drop(&element_rule, input, p, training);
}

vg_tensor vg_dropout3d(vg_tensor input, double p, bool training) {
    return drop(&channel_rule, input, p, training);
}
