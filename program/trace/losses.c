// The instructions for the losses that have kernels of their own. The others are made of other ops.
#include "program/trace/translate.h"

enum { LOGITS, LABELS, WEIGHT };
enum { CLASS_AXIS = 1 << 1 };

static vg_value *number(const vg_translation *t, double value) {
    return vg_number(t->program, t->dtype, value);
}

// ---- Element by element; a reduction follows as an op of its own ----

static vg_value *squared_error(const vg_translation *t) {
    vg_value *error = VG_EMIT(t->program, "Sub", t->in[0], t->in[1]);
    return VG_EMIT(t->program, "Mul", error, error);
}

static vg_value *absolute_error(const vg_translation *t) {
    return VG_EMIT(t->program, "Abs", VG_EMIT(t->program, "Sub", t->in[0], t->in[1]));
}

static vg_value *logistic_loss(const vg_translation *t) {
    vg_value *if_zero = VG_EMIT(t->program, "Softplus", t->in[0]);
    return VG_EMIT(t->program, "Sub", if_zero, VG_EMIT(t->program, "Mul", t->in[0], t->in[1]));
}

// ---- Over classes ----

static unsigned all_axes(const vg_translation *t) {
    return (1U << t->op->in[LOGITS].shape.rank) - 1;
}

// [N, 1, ...], with 0 where the label is `ignored` and else 1.
static vg_value *counted(const vg_translation *t, int64_t ignored) {
    vg_program *program = t->program;
    vg_value *labels = vg_converted_to(program, t->in[LABELS], VG_I64);
    labels = VG_EMIT(program, "Unsqueeze", labels, VG_INTS(program, 1));
    vg_value *is_ignored = VG_EMIT(program, "Equal", labels, VG_INTS(program, ignored));
    return vg_converted_to(program, VG_EMIT(program, "Not", is_ignored), t->dtype);
}

static vg_value *targets(const vg_translation *t) {
    return vg_one_hot_of(t->program, t->in[LABELS], 1, t->dtype, t->op->in[LOGITS].shape);
}

static vg_value *cross_entropy(const vg_translation *t) {
    vg_program *program = t->program;
    const vg_class_loss *loss = &t->op->attributes.params.loss;
    const vg_shape *logits = &t->op->in[LOGITS].shape;
    vg_value *weights = counted(t, loss->ignored), *hot = targets(t), *shares = hot;
    if (t->in[WEIGHT])
        weights = VG_EMIT(program, "Mul", weights, vg_along_channels(program, t->in[WEIGHT], logits->rank));
    vg_value *log_p = vg_with_int(VG_EMIT(program, "LogSoftmax", t->in[LOGITS]), "axis", 1);
    if (loss->smoothing != 0) {
        shares = VG_EMIT(program, "Mul", shares, number(t, 1 - loss->smoothing));
        shares = VG_EMIT(program, "Add", shares, number(t, loss->smoothing / (double)logits->dims[1]));
    }
    if (loss->gamma != 0) {
        vg_value *doubt = VG_EMIT(program, "Sub", number(t, 1), VG_EMIT(program, "Exp", log_p));
        shares = VG_EMIT(program, "Mul", shares, VG_EMIT(program, "Pow", doubt, number(t, loss->gamma)));
    }
    vg_value *terms = VG_EMIT(program, "Mul", VG_EMIT(program, "Mul", shares, weights), log_p);
    unsigned axes = loss->reduction == VG_REDUCTION_NONE ? CLASS_AXIS : all_axes(t);
    vg_value *sum = VG_EMIT(program, "Neg", vg_reduced(program, "ReduceSum", terms, axes, false));
    if (loss->reduction != VG_REDUCTION_MEAN) return sum;
    return VG_EMIT(program, "Div", sum,
                   vg_reduced(program, "ReduceSum", VG_EMIT(program, "Mul", hot, weights), axes, false));
}

static vg_value *dice(const vg_translation *t) {
    vg_program *program = t->program;
    const vg_class_loss *loss = &t->op->attributes.params.loss;
    vg_value *p = vg_with_int(VG_EMIT(program, "Softmax", t->in[LOGITS]), "axis", 1), *hot = targets(t);
    vg_value *terms[] = {VG_EMIT(program, "Mul", VG_EMIT(program, "Mul", p, hot), number(t, 2)),
                         VG_EMIT(program, "Add", p, hot)};
    vg_value *mask = loss->ignores ? counted(t, loss->ignored) : NULL;
    unsigned axes = (all_axes(t) & ~3U) | loss->over_batch;
    for (int i = 0; i < 2; i++) {
        if (mask) terms[i] = VG_EMIT(program, "Mul", terms[i], mask);
        terms[i] = VG_EMIT(program, "Add", vg_reduced(program, "ReduceSum", terms[i], axes, true),
                           number(t, loss->smooth));
    }
    vg_value *scores =
        VG_EMIT(program, "Slice", VG_EMIT(program, "Div", terms[0], terms[1]),
                VG_INTS(program, loss->first_class), VG_INTS(program, INT64_MAX), VG_INTS(program, 1));
    return VG_EMIT(program, "Sub", number(t, 1), vg_reduced(program, "ReduceMean", scores, all_axes(t), false));
}

const vg_translator vg_loss_translators[] = {{"mse_loss", .translate = squared_error},
                                             {"l1_loss", .translate = absolute_error},
                                             {"binary_cross_entropy_with_logits", .translate = logistic_loss},
                                             {"cross_entropy", .translate = cross_entropy},
                                             {"focal_loss", .translate = cross_entropy},
                                             {"soft_dice_loss", .translate = dice},
                                             {0}};
