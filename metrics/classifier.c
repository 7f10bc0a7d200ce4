// Accuracy and the area under the ROC curve.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/host_values.h"
#include "voxgrad/metrics.h"

typedef struct samples {
    vg_context *ctx;
    const double *scores;
    const uint8_t *labels;
    int64_t count, columns;
} samples;

static double measure(const char *caller, vg_tensor scores, vg_tensor labels,
                      double (*metric)(const samples *)) {
    vg_context *ctx = scores.context ? scores.context : labels.context;
    if (!vg_use(ctx, scores, caller, "scores") || !vg_use(ctx, labels, caller, "labels")) return NAN;
    vg_shape shape = vg_shape_of(scores);
    samples all = {ctx, .count = vg_numel(labels), .columns = shape.rank == 2 ? shape.dims[1] : 1};
    if (shape.rank < 1 || shape.rank > 2 || shape.dims[0] != all.count || all.count == 0 || all.columns < 1 ||
        all.columns > VG_MAX_CLASSES)
        vg_fail(ctx, VG_ERROR_SHAPE,
                "%s: needs scores [N] or [N,C] with N >= 1 and C <= %d, and N labels, but has %s and %" PRId64,
                caller, VG_MAX_CLASSES, vg_show_shape(&shape).text, all.count);
    vg_scope scope = vg_scope_begin(ctx);
    all.scores = vg_host_data(vg_on_host(ctx, caller, "scores", scores, VG_F64));
    all.labels =
        vg_host_data(vg_classes_on_host(ctx, caller, "label", labels, all.columns == 1 ? 2 : all.columns));
    for (int64_t i = 0; vg_ok(ctx) && i < all.count * all.columns; i++)
        if (isnan(all.scores[i]))
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: a score of sample %" PRId64 " is NaN", caller,
                    i / all.columns);
    double result = vg_ok(ctx) ? metric(&all) : NAN;
    vg_scope_end(scope);
    return vg_ok(ctx) ? result : NAN;
}

static double accuracy(const samples *all) {
    int64_t right = 0;
    for (int64_t i = 0; i < all->count; i++) {
        const double *row = all->scores + i * all->columns;
        int64_t best = all->columns == 1 && row[0] > 0;
        for (int64_t c = 1; c < all->columns; c++)
            if (row[c] > row[best]) best = c;
        right += best == all->labels[i];
    }
    return (double)right / (double)all->count;
}

typedef struct ranked {
    double score;
    bool positive;
} ranked;

static int by_score(const void *first, const void *second) {
    const ranked *a = first, *b = second;
    return (a->score > b->score) - (a->score < b->score);
}

// The share of pairs of a positive and a negative sample that are in the right order.
static double area_of(ranked *items, int64_t count) {
    qsort(items, (size_t)count, sizeof *items, by_score);
    double negatives = 0, right = 0;
    for (int64_t first = 0, end = 0; first < count; first = end) {
        double tied[2] = {0, 0};
        for (; end < count && items[end].score == items[first].score; end++) tied[items[end].positive]++;
        right += tied[1] * (negatives + tied[0] / 2);
        negatives += tied[0];
    }
    double pairs = negatives * ((double)count - negatives);
    return pairs > 0 ? right / pairs : NAN;
}

static double auc(const samples *all) {
    ranked *items = vg_scratch(all->ctx, "auc", all->count, sizeof *items);
    double sum = 0;
    for (int64_t c = 0; items && c < all->columns; c++) {
        int64_t label = all->columns == 1 ? 1 : c;
        for (int64_t i = 0; i < all->count; i++)
            items[i] = (ranked){all->scores[i * all->columns + c], all->labels[i] == label};
        sum += area_of(items, all->count);
        if (isnan(sum))
            vg_fail(all->ctx, VG_ERROR_ARGUMENT, "auc: %s of the %" PRId64 " labels is %" PRId64,
                    items[0].positive ? "each" : "none", all->count, label);
    }
    return sum / (double)all->columns;
}

double vg_accuracy(vg_tensor scores, vg_tensor labels) {
    return measure("accuracy", scores, labels, accuracy);
}

double vg_auc(vg_tensor scores, vg_tensor labels) {
    return measure("auc", scores, labels, auc);
}
