// Losses on logits and labels. Backward computes the softmax again, which costs less than keeping it.
#include "ops/losses.h"

#include <math.h>

enum { LOGITS, LABELS, WEIGHT, TERMS };

bool vg_check_logits(const vg_op *op, int64_t least_classes) {
    const vg_shape *logits = &op->in[LOGITS].shape;
    return (logits->rank >= 2 && logits->dims[1] >= least_classes) ||
           vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: logits must be [N,C,...] with C at least %d, but are %s",
                   op->rule->name, (int)least_classes, vg_show_shape(logits).text);
}

bool vg_check_class_weight(const vg_op *op, int index) {
    if (op->sources[index])
        return vg_fail(op->ctx, VG_ERROR_ARGUMENT,
                       "%s: weight requires a gradient, but cannot take one; see vg_detach", op->rule->name);
    return vg_op_check_vector(op, index, op->in[LOGITS].shape.dims[1], "one per class");
}

static bool check_shapes(const vg_op *op, int64_t least_classes) {
    if (!vg_check_logits(op, least_classes)) return false;
    const vg_shape *logits = &op->in[LOGITS].shape;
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
                (vg_call){kernel, .in = {saved[LOGITS], saved[LABELS], saved[WEIGHT], step->grad, saved[TERMS]},
                          .params = step->attributes->params,
                          .term_size = 1 / (double)vg_max(1, vg_array_numel(&saved[LOGITS]))});
}

// `terms` describes a second output that the gradient needs.
static vg_tensor finish(vg_op *op, vg_kernel kernel, vg_array terms) {
    vg_array labels = vg_array_snapshot(op->ctx, op->rule->name, &op->in[LABELS]);
    vg_reduction reduction = op->attributes.params.loss.reduction;
    vg_shape shape = reduction == VG_REDUCTION_NONE ? op->in[LABELS].shape : VG_SCALAR;
    vg_call call = {kernel, .in = {op->in[LOGITS], labels, op->in[WEIGHT]},
                    .out = {vg_array_spec(op->in[LOGITS].dtype, shape), terms},
                    .value_if_empty = reduction == VG_REDUCTION_MEAN ? NAN : 0, .term_size = 1};
    vg_op_run(op, &call);
    op->saved[LOGITS] = op->in[LOGITS];
    op->saved[LABELS] = labels;
    op->saved_by_value = 1 << LABELS; // so a program may load the next labels before backward
    op->saved[WEIGHT] = op->in[WEIGHT];
    op->saved[TERMS] = call.out[1];
    vg_tensor result = vg_op_finish(op, call.out[0]);
    vg_array_drop(op->ctx, &call.out[1]);
    vg_array_drop(op->ctx, &labels);
    return result;
}

static void cross_entropy_backward(vg_step *step) {
    backward(step, VG_KERNEL_CROSS_ENTROPY_GRAD);
}

#define WEIGHTED_INPUTS                                           \
    {                                                             \
        {"logits", VG_INPUT_REAL}, {"labels", VG_INPUT_LABELS}, { \
            "weight", VG_INPUT_OPTIONAL                           \
        }                                                         \
    }

static vg_tensor finish_cross_entropy(vg_op *op, int64_t ignore_index, vg_class_loss loss) {
    if (!check_shapes(op, 1) || !vg_check_class_weight(op, WEIGHT)) return vg_op_failed(op);
    loss.ignored = vg_int_option(ignore_index, -100);
    op->attributes.params.loss = loss;
    return finish(op, VG_KERNEL_CROSS_ENTROPY, vg_array_spec(op->in[LOGITS].dtype, VG_SCALAR));
}

vg_tensor vg_cross_entropy(vg_tensor logits, vg_tensor labels, const vg_cross_entropy_options *options) {
    static const vg_op_rule rule = {"cross_entropy", cross_entropy_backward, WEIGHTED_INPUTS};
    vg_cross_entropy_options given = options ? *options : (vg_cross_entropy_options){0};
    double smoothing = vg_real_option(given.label_smoothing, 0);
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){logits, labels, given.weight}, 3) ||
        !VG_CHECK_RESERVED(op.ctx, rule.name, &given) ||
        !vg_check_real(op.ctx, rule.name, "label_smoothing", smoothing, VG_SHARE) ||
        !vg_check_reduction(&op, given.reduction))
        return vg_op_failed(&op);
    return finish_cross_entropy(&op, given.ignore_index,
                                (vg_class_loss){.smoothing = smoothing, .reduction = given.reduction});
}

vg_tensor vg_focal_loss(vg_tensor logits, vg_tensor labels, const vg_focal_loss_options *options) {
    static const vg_op_rule rule = {"focal_loss", cross_entropy_backward, WEIGHTED_INPUTS};
    vg_focal_loss_options given = options ? *options : (vg_focal_loss_options){0};
    double gamma = vg_real_option(given.gamma, 2);
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){logits, labels, given.weight}, 3) ||
        !VG_CHECK_RESERVED(op.ctx, rule.name, &given) ||
        !vg_check_real(op.ctx, rule.name, "gamma", gamma, VG_NOT_NEGATIVE))
        return vg_op_failed(&op);
    return finish_cross_entropy(&op, given.ignore_index, (vg_class_loss){.gamma = gamma});
}

static void dice_backward(vg_step *step) {
    backward(step, VG_KERNEL_DICE_GRAD);
}

vg_tensor vg_soft_dice_loss(vg_tensor logits, vg_tensor labels, const vg_soft_dice_loss_options *options) {
    static const vg_op_rule rule = {
        "soft_dice_loss", dice_backward, {{"logits", VG_INPUT_REAL}, {"labels", VG_INPUT_LABELS}}};
    vg_soft_dice_loss_options given = options ? *options : (vg_soft_dice_loss_options){0};
    double smooth = vg_real_option(given.smooth, 1e-5);
    int64_t first_class = given.include_background ? 0 : 1;
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){logits, labels}, 2) ||
        !VG_CHECK_RESERVED(op.ctx, rule.name, &given) ||
        !vg_check_real(op.ctx, rule.name, "smooth", smooth, VG_NOT_NEGATIVE) ||
        !check_shapes(&op, first_class + 1))
        return vg_op_failed(&op);
    op.attributes.params.loss =
        (vg_class_loss){vg_int_option(given.ignore_index, 0), .smooth = smooth, .first_class = first_class,
                        .ignores = given.ignore_index != 0, .over_batch = given.over_batch};
    const int64_t *size = op.in[LOGITS].shape.dims;
    return finish(&op, VG_KERNEL_DICE, vg_array_spec(op.in[LOGITS].dtype, VG_SHAPE(size[0], 2, size[1])));
}
