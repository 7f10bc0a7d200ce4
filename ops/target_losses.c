// Losses on an input and a target of the same shape. All are composed of maps and reductions.
#include "ops/losses.h"
#include "ops/map.h"
#include "ops/shapes.h"

static vg_tensor reduced(vg_tensor loss, vg_reduction reduction) {
    if (reduction == VG_REDUCTION_NONE) return loss;
    return reduction == VG_REDUCTION_SUM ? vg_sum(loss) : vg_mean(loss);
}

// Shapes must be equal: a target that broadcasts is nearly always a mistake.
static bool check_target_shape(const vg_op *op, const char *name, const vg_shape *target) {
    return vg_shape_equal(op->in[0].shape, *target) ||
           vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: shapes must be equal, but %s is %s and %s is %s",
                   op->rule->name, op->rule->inputs[0].name, vg_show_shape(&op->in[0].shape).text, name,
                   vg_show_shape(target).text);
}

// ---- Element by element ----

static bool begin_comparison(vg_op *op, const vg_op_rule *rule, vg_tensor input, vg_tensor target,
                             const vg_loss_options *given) {
    return vg_op_begin(op, rule, (vg_tensor[]){input, target}, 2) &&
           VG_CHECK_RESERVED(op->ctx, rule->name, given) && vg_check_reduction(op, given->reduction) &&
           check_target_shape(op, "target", &op->in[1].shape);
}

static vg_tensor compare(const vg_op_rule *rule, vg_map_function function, vg_tensor input, vg_tensor target,
                         const vg_loss_options *options) {
    vg_loss_options given = options ? *options : (vg_loss_options){0};
    vg_op op;
    if (!begin_comparison(&op, rule, input, target, &given)) return vg_op_failed(&op);
    if (!vg_is_none(given.pos_weight)) {
        vg_fail(op.ctx, VG_ERROR_ARGUMENT, "%s: pos_weight is only for binary cross-entropy", rule->name);
        return vg_op_failed(&op);
    }
    vg_scope scope = vg_scope_begin(op.ctx);
    return vg_scope_return(scope, reduced(vg_map_finish(&op, (vg_map){.function = function}), given.reduction));
}

vg_tensor vg_mse_loss(vg_tensor input, vg_tensor target, const vg_loss_options *options) {
    static const vg_op_rule rule = VG_BINARY_RULE("mse_loss", "input", "target");
    return compare(&rule, VG_MAP_SQUARED_ERROR, input, target, options);
}

vg_tensor vg_l1_loss(vg_tensor input, vg_tensor target, const vg_loss_options *options) {
    static const vg_op_rule rule = VG_BINARY_RULE("l1_loss", "input", "target");
    return compare(&rule, VG_MAP_ABS_ERROR, input, target, options);
}

static const vg_op_rule logistic_rule = VG_BINARY_RULE("binary_cross_entropy_with_logits", "input", "target");

static bool check_pos_weight(vg_tensor input, vg_tensor pos_weight) {
    static const vg_op_rule rule = VG_BINARY_RULE("binary_cross_entropy_with_logits", "input", "pos_weight");
    vg_op op;
    vg_shape both;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){input, pos_weight}, 2)) return false;
    return (vg_broadcast_shapes(&op.in[0].shape, &op.in[1].shape, &both) &&
            vg_shape_equal(both, op.in[0].shape)) ||
           vg_fail(op.ctx, VG_ERROR_SHAPE,
                   "%s: pos_weight %s does not broadcast to input %s; they are aligned at the last axis",
                   rule.name, vg_show_shape(&op.in[1].shape).text, vg_show_shape(&op.in[0].shape).text);
}

// The plain loss is -log p for a target of 1, and -log(1 - p) for one of 0.
vg_tensor vg_binary_cross_entropy_with_logits(vg_tensor input, vg_tensor target,
                                              const vg_loss_options *options) {
    if (!options || vg_is_none(options->pos_weight))
        return compare(&logistic_rule, VG_MAP_LOGISTIC_LOSS, input, target, options);
    vg_op op;
    if (!begin_comparison(&op, &logistic_rule, input, target, options) ||
        !check_pos_weight(input, options->pos_weight))
        return vg_op_failed(&op);
    vg_scope scope = vg_scope_begin(op.ctx);
    vg_tensor zero = vg_zeros(op.ctx, op.in[0].dtype, VG_SCALAR),
              one = vg_full(op.ctx, op.in[0].dtype, VG_SCALAR, 1);
    vg_tensor if_one = vg_map_op(&logistic_rule, VG_MAP_LOGISTIC_LOSS, input, one);
    vg_tensor if_zero = vg_map_op(&logistic_rule, VG_MAP_LOGISTIC_LOSS, input, zero);
    vg_tensor positive = vg_mul(if_one, vg_mul(target, options->pos_weight));
    vg_tensor negative = vg_mul(if_zero, vg_sub(one, target));
    return vg_scope_return(scope, reduced(vg_add(positive, negative), options->reduction));
}

// ---- Over classes ----

// The array of a tensor that has the logits' type or an integer type. Otherwise this fails, and gives NULL.
static const vg_array *use_target(const vg_op *op, vg_tensor tensor, const char *name) {
    const vg_slot *slot = vg_use(op->ctx, tensor, op->rule->name, name);
    if (!slot) return NULL;
    vg_dtype dtype = slot->array.dtype;
    if (dtype == op->in[0].dtype || vg_traits_of(dtype)->kind == VG_KIND_INTEGER) return &slot->array;
    vg_fail(op->ctx, VG_ERROR_ARGUMENT,
            "%s: %s must be %s like logits, or of an integer type, not %s; see vg_cast", op->rule->name, name,
            vg_dtype_name(op->in[0].dtype), vg_dtype_name(dtype));
    return NULL;
}

static bool check_targets(const vg_op *op, vg_tensor targets) {
    const vg_array *array = use_target(op, targets, "targets");
    return array && vg_check_logits(op, 1) && check_target_shape(op, "targets", &array->shape);
}

static vg_tensor like_logits(const vg_op *op, vg_tensor tensor) {
    return vg_dtype_of(tensor) == op->in[0].dtype ? tensor : vg_cast(tensor, op->in[0].dtype);
}

vg_tensor vg_soft_cross_entropy(vg_tensor logits, vg_tensor targets, const vg_cross_entropy_options *options) {
    static const vg_op_rule rule = {
        "soft_cross_entropy", NULL, {{"logits", VG_INPUT_REAL}, {"weight", VG_INPUT_OPTIONAL}}};
    vg_cross_entropy_options given = options ? *options : (vg_cross_entropy_options){0};
    double smoothing = vg_real_option(given.label_smoothing, 0);
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){logits, given.weight}, 2) ||
        !VG_CHECK_RESERVED(op.ctx, rule.name, &given) ||
        !vg_check_real(op.ctx, rule.name, "label_smoothing", smoothing, VG_SHARE) ||
        !vg_check_reduction(&op, given.reduction) || !check_targets(&op, targets) ||
        !vg_check_class_weight(&op, 1))
        return vg_op_failed(&op);
    if (given.ignore_index) {
        vg_fail(op.ctx, VG_ERROR_ARGUMENT, "%s: ignore_index needs labels; give such positions targets of 0",
                rule.name);
        return vg_op_failed(&op);
    }
    vg_shape per_class = vg_lifted(&(vg_shape){0}, op.in[0].shape.rank);
    int64_t classes = per_class.dims[1] = op.in[0].shape.dims[1];
    vg_scope scope = vg_scope_begin(op.ctx);
    vg_tensor shares = like_logits(&op, targets);
    if (smoothing > 0)
        shares = vg_add_scalar(vg_mul_scalar(shares, 1 - smoothing), smoothing / (double)classes);
    if (!vg_is_none(given.weight)) shares = vg_mul(shares, vg_reshape(given.weight, per_class));
    vg_tensor loss = vg_neg(vg_sum_axes(vg_mul(vg_log_softmax(logits, 1), shares), VG_AXES(1), false));
    return vg_scope_return(scope, reduced(loss, given.reduction));
}

static bool check_mask(const vg_op *op, vg_tensor mask) {
    if (vg_is_none(mask)) return true;
    const vg_array *array = use_target(op, mask, "mask");
    if (!array) return false;
    vg_shape one_channel = op->in[0].shape;
    one_channel.dims[1] = 1;
    return vg_shape_equal(array->shape, one_channel) || vg_shape_equal(array->shape, op->in[0].shape) ||
           vg_fail(op->ctx, VG_ERROR_SHAPE, "%s: mask must be %s or %s, but is %s", op->rule->name,
                   vg_show_shape(&one_channel).text, vg_show_shape(&op->in[0].shape).text,
                   vg_show_shape(&array->shape).text);
}

// Over the positions, and over the samples too if asked.
static vg_tensor sum_per_channel(vg_tensor values, bool over_batch) {
    vg_axes axes = {0};
    for (int axis = over_batch ? 0 : 2, rank = vg_shape_of(values).rank; axis < rank; axis++)
        if (axis != 1) axes.items[axes.count++] = axis;
    return axes.count ? vg_sum_axes(values, axes, false) : values;
}

vg_tensor vg_sigmoid_dice_loss(vg_tensor logits, vg_tensor targets,
                               const vg_sigmoid_dice_loss_options *options) {
    static const vg_op_rule rule = {"sigmoid_dice_loss", NULL, {{"logits", VG_INPUT_REAL}}};
    vg_sigmoid_dice_loss_options given = options ? *options : (vg_sigmoid_dice_loss_options){0};
    double smooth = vg_real_option(given.smooth, 1e-5);
    vg_op op;
    if (!vg_op_begin(&op, &rule, &logits, 1) || !VG_CHECK_RESERVED(op.ctx, rule.name, &given) ||
        !vg_check_real(op.ctx, rule.name, "smooth", smooth, VG_NOT_NEGATIVE) || !check_targets(&op, targets) ||
        !check_mask(&op, given.mask))
        return vg_op_failed(&op);
    vg_scope scope = vg_scope_begin(op.ctx);
    vg_tensor p = vg_sigmoid(logits), t = like_logits(&op, targets), counted_p = p;
    if (!vg_is_none(given.mask)) {
        vg_tensor mask = like_logits(&op, given.mask);
        counted_p = vg_mul(p, mask), t = vg_mul(t, mask);
    }
    vg_tensor overlap = sum_per_channel(vg_mul(p, t), given.over_batch);
    vg_tensor predicted = sum_per_channel(counted_p, given.over_batch),
              wanted = sum_per_channel(t, given.over_batch);
    vg_tensor numerator = vg_add_scalar(vg_mul_scalar(overlap, 2), smooth);
    vg_tensor scores = vg_div(numerator, vg_add_scalar(vg_add(predicted, wanted), smooth));
    return vg_scope_return(scope, vg_add_scalar(vg_neg(vg_mean(scores)), 1));
}
