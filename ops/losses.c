// Losses on logits and labels. Backward computes the softmax again, which costs less than keeping it.
#include <math.h>

#include "core/options.h"
#include "graph/op.h"

enum { LOGITS, LABELS, TERMS };

static bool check_shapes(const vg_op *op, int64_t least_classes) {
    const vg_shape *logits = &op->in[LOGITS].shape;
    if (logits->rank < 2 || logits->dims[1] < least_classes)
        return vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: logits must be [N,C,...] with C at least %d, but are %s",
                       op->rule->name, (int)least_classes, vg_show_shape(logits).text);
    vg_shape wanted = vg_shape_from(logits->rank - 1, logits->dims + 1);
    wanted.dims[0] = logits->dims[0];
    return vg_shape_equal(op->in[LABELS].shape, wanted) ||
           vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: logits %s need labels %s, but they are %s", op->rule->name,
                   vg_show_shape(logits).text, vg_show_shape(&wanted).text,
                   vg_show_shape(&op->in[LABELS].shape).text);
}

static void backward(vg_step *step, vg_kernel kernel) {
    const vg_array *saved = step->saved;
    vg_step_run(step, LOGITS,
                (vg_call){kernel, .in = {saved[LOGITS], saved[LABELS], step->grad, saved[TERMS]},
                          .params = step->attributes->params,
                          .term_size = 1 / (double)vg_max(1, vg_array_numel(&saved[LOGITS]))});
}

// `terms` describes a second output that the gradient needs, or is absent.
static vg_tensor finish(vg_op *op, vg_kernel kernel, vg_array terms) {
    vg_array labels = vg_array_as(op->ctx, op->rule->name, &op->in[LABELS], VG_I64, VG_PLANAR);
    vg_call call = {kernel, .in = {op->in[LOGITS], labels},
                    .out = {vg_array_spec(op->in[LOGITS].dtype, VG_SCALAR), terms}, .value_if_empty = NAN,
                    .term_size = 1};
    vg_op_run(op, &call);
    op->saved[LOGITS] = op->in[LOGITS];
    op->saved[LABELS] = labels;
    op->saved[TERMS] = call.out[1];
    vg_tensor result = vg_op_finish(op, call.out[0]);
    vg_array_drop(op->ctx, &call.out[1]);
    vg_array_drop(op->ctx, &labels);
    return result;
}

static void cross_entropy_backward(vg_step *step) {
    backward(step, VG_KERNEL_CROSS_ENTROPY_GRAD);
}

vg_tensor vg_cross_entropy(vg_tensor logits, vg_tensor labels, const vg_cross_entropy_options *options) {
    static const vg_op_rule rule = {
        "cross_entropy", cross_entropy_backward, {{"logits", VG_INPUT_REAL}, {"labels", VG_INPUT_LABELS}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){logits, labels}, 2) ||
        (options && !VG_CHECK_RESERVED(op.ctx, rule.name, options)) || !check_shapes(&op, 1))
        return vg_op_failed(&op);
    return finish(&op, VG_KERNEL_CROSS_ENTROPY, (vg_array){0});
}

static void dice_backward(vg_step *step) {
    backward(step, VG_KERNEL_DICE_GRAD);
}

vg_tensor vg_soft_dice(vg_tensor logits, vg_tensor labels, const vg_soft_dice_options *options) {
    static const vg_op_rule rule = {
        "soft_dice", dice_backward, {{"logits", VG_INPUT_REAL}, {"labels", VG_INPUT_LABELS}}};
    vg_soft_dice_options given = options ? *options : (vg_soft_dice_options){0};
    double smooth = vg_real_option(given.smooth, 1e-5);
    int64_t first_class = given.include_background ? 0 : 1;
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){logits, labels}, 2) ||
        !VG_CHECK_RESERVED(op.ctx, rule.name, &given) ||
        !vg_check_real(op.ctx, rule.name, "smooth", smooth, VG_NOT_NEGATIVE) ||
        !check_shapes(&op, first_class + 1))
        return vg_op_failed(&op);
    op.attributes.params.dice.smooth = smooth;
    op.attributes.params.dice.first_class = first_class;
    const int64_t *size = op.in[LOGITS].shape.dims;
    return finish(&op, VG_KERNEL_DICE, vg_array_spec(op.in[LOGITS].dtype, VG_SHAPE(size[0], 2, size[1])));
}
