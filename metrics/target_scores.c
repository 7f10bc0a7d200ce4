// Scores for models that give one class or one value for each scan.
#include <math.h>

#include "core/host_values.h"
#include "voxgrad/targets.h"

static const char caller[] = "score_targets";
static const vg_target_scores undefined = {NAN, NAN, NAN, NAN, NAN, .r2 = NAN};

static vg_target_scores score_values(const double *predicted, const double *targets, int64_t count) {
    double mean = 0, absolute = 0, squares = 0, spread = 0;
    bool varies = false;
    for (int64_t i = 0; i < count; i++) mean += targets[i] / (double)count;
    for (int64_t i = 0; i < count; i++) {
        absolute += fabs(predicted[i] - targets[i]);
        squares += (predicted[i] - targets[i]) * (predicted[i] - targets[i]);
        spread += (targets[i] - mean) * (targets[i] - mean);
        varies |= targets[i] != targets[0];
    }
    return (vg_target_scores){NAN,
                              NAN,
                              NAN,
                              absolute / (double)count,
                              sqrt(squares / (double)count),
                              .r2 = varies ? 1 - squares / spread : NAN};
}

static double auc_against_rest(vg_context *ctx, const double *predicted, const double *targets, int64_t count,
                               int64_t classes, int64_t positive) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor scores = vg_host_tensor(ctx, caller, VG_F64, VG_SHAPE(count)),
              labels = vg_host_tensor(ctx, caller, VG_U8, VG_SHAPE(count));
    double *score = vg_host_data(scores);
    uint8_t *label = vg_host_data(labels);
    for (int64_t i = 0; score && label && i < count; i++) {
        score[i] = predicted[i * classes + positive];
        label[i] = targets[i] == (double)positive;
    }
    const double auc = vg_auc(scores, labels);
    vg_scope_end(scope);
    return auc;
}

static vg_target_scores score_classes(vg_context *ctx, const double *predicted, const double *targets,
                                      int64_t count, int64_t classes) {
    double cases[VG_MAX_CLASSES] = {0}, hits[VG_MAX_CLASSES] = {0}, present = 0;
    for (int64_t i = 0; i < count; i++) {
        if (targets[i] != floor(targets[i]) || targets[i] < 0 || targets[i] >= (double)classes) {
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: target %lld is %g, which is none of the %d classes", caller,
                    (long long)i, targets[i], (int)classes);
            return undefined;
        }
        const double *row = predicted + i * classes;
        int64_t best = 0;
        for (int64_t c = 1; c < classes; c++) best = row[c] > row[best] ? c : best;
        present += cases[(int)targets[i]]++ == 0;
        hits[best] += (double)best == targets[i];
    }
    vg_target_scores scores = {present > 1 ? 0 : NAN, 0, 0, NAN, NAN, .r2 = NAN};
    for (int64_t c = 0; c < classes; c++) {
        if (cases[c] == 0) continue;
        if (present > 1) scores.auc += auc_against_rest(ctx, predicted, targets, count, classes, c) / present;
        scores.accuracy += hits[c];
        scores.balanced_accuracy += hits[c] / cases[c] / present;
    }
    scores.accuracy /= (double)count;
    return scores;
}

static const double *finite_values(vg_context *ctx, const char *name, vg_tensor tensor) {
    const double *values = vg_host_data(vg_on_host(ctx, caller, name, tensor, VG_F64));
    for (int64_t i = 0, count = values ? vg_numel(tensor) : 0; i < count && vg_ok(ctx); i++)
        if (!isfinite(values[i]))
            vg_fail(ctx, VG_ERROR_NAN, "%s: element %lld of %s is %g", caller, (long long)i, name, values[i]);
    return vg_ok(ctx) ? values : NULL;
}

vg_target_scores vg_score_targets(vg_tensor predicted, vg_tensor targets) {
    vg_context *ctx = predicted.context ? predicted.context : targets.context;
    vg_scope scope = vg_scope_begin(ctx);
    const double *outputs = finite_values(ctx, "predicted", predicted),
                 *wanted = finite_values(ctx, "targets", targets);
    const vg_shape shape = vg_shape_of(predicted), of_targets = vg_shape_of(targets);
    const int64_t count = shape.dims[0], columns = shape.dims[1];
    vg_target_scores scores = undefined;
    if (shape.rank != 2 || count < 1 || columns < 1 || columns > VG_MAX_CLASSES || vg_numel(targets) != count)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: needs predictions [N,1] to [N,%d] and N targets, but has %s and %s",
                caller, VG_MAX_CLASSES, vg_show_shape(&shape).text, vg_show_shape(&of_targets).text);
    else if (outputs && wanted)
        scores = columns == 1 ? score_values(outputs, wanted, count)
                              : score_classes(ctx, outputs, wanted, count, columns);
    vg_scope_end(scope);
    return vg_ok(ctx) ? scores : undefined;
}
