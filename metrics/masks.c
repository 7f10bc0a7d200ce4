// Dice, IoU and the surface scores per class, and their means over cases.
#include <math.h>
#include <string.h>

#include "core/host_values.h"
#include "core/options.h"
#include "metrics/distances.h"
#include "voxgrad/metrics.h"
#include "voxgrad/ranks.h"

static const char caller[] = "score_mask";
static const vg_class_score no_score = {.dice = NAN, .iou = NAN, .hausdorff95 = NAN, .surface_dice = NAN};

static void score_classes(vg_context *ctx, const uint8_t *const masks[2], vg_shape shape, int64_t classes,
                          vg_class_score *scores, const vg_score_options *options) {
    const vg_class_census *census = vg_take_census(ctx, caller, masks, &shape, !options->no_distances);
    if (!census) return;
    for (int c = 0; c < classes; c++) {
        double sum = (double)(census[c].voxels[0] + census[c].voxels[1]), shared = (double)census[c].shared;
        if (sum == 0) continue;
        bool has_surface = c > 0 && !options->no_distances;
        scores[c] = (vg_class_score){2 * shared / sum,
                                     shared / (sum - shared),
                                     NAN,
                                     .cases = 1,
                                     .surface_dice = has_surface ? 0 : NAN,
                                     .surface_dice_cases = has_surface};
    }
    if (!options->no_distances) vg_score_surfaces(ctx, caller, census, classes, options, scores);
}

bool vg_score_mask(vg_tensor predicted, vg_tensor expected, int64_t classes, vg_class_score *scores,
                   const vg_score_options *options) {
    vg_context *ctx = predicted.context ? predicted.context : expected.context;
    vg_score_options given = options ? *options : (vg_score_options){0};
    for (int64_t c = 0; scores && classes <= VG_MAX_CLASSES && c < classes; c++) scores[c] = no_score;
    if (!scores) return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: scores is NULL", caller);
    for (int axis = 0; axis < 3; axis++) {
        given.spacing[axis] = vg_real_option(given.spacing[axis], 1);
        vg_check_real(ctx, caller, "spacing", given.spacing[axis], VG_POSITIVE);
    }
    given.surface_tolerance = vg_real_option(given.surface_tolerance, 1);
    vg_check_real(ctx, caller, "surface_tolerance", given.surface_tolerance, VG_NOT_NEGATIVE);
    if (!VG_CHECK_RESERVED(ctx, caller, &given) ||
        !vg_check_int(ctx, caller, "classes", classes, 1, VG_MAX_CLASSES))
        return false;
    vg_scope scope = vg_scope_begin(ctx);
    const uint8_t *masks[2];
    masks[0] = vg_host_data(vg_classes_on_host(ctx, caller, "predicted label", predicted, classes));
    masks[1] = vg_host_data(vg_classes_on_host(ctx, caller, "expected label", expected, classes));
    vg_shape shape = vg_shape_of(predicted), other = vg_shape_of(expected);
    if (!vg_shape_equal(shape, other) || (shape.rank != 3 && !given.no_distances))
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: needs two masks of one shape [D,H,W], but has %s and %s", caller,
                vg_show_shape(&shape).text, vg_show_shape(&other).text);
    if (vg_ok(ctx)) score_classes(ctx, masks, shape, classes, scores, &given);
    vg_scope_end(scope);
    return vg_ok(ctx);
}

static double joint_mean(double a, int64_t a_count, double b, int64_t b_count) {
    if (a_count + b_count == 0) return NAN;
    return ((a_count ? a * (double)a_count : 0) + (b_count ? b * (double)b_count : 0)) /
           (double)(a_count + b_count);
}

void vg_accumulate_scores(vg_class_score *means, const vg_class_score *scores, int64_t classes) {
    for (int64_t c = 0; means && scores && c < classes; c++) {
        vg_class_score *mean = &means[c];
        const vg_class_score *added = &scores[c];
        mean->dice = joint_mean(mean->dice, mean->cases, added->dice, added->cases);
        mean->iou = joint_mean(mean->iou, mean->cases, added->iou, added->cases);
        mean->hausdorff95 =
            joint_mean(mean->hausdorff95, mean->distance_cases, added->hausdorff95, added->distance_cases);
        mean->surface_dice = joint_mean(mean->surface_dice, mean->surface_dice_cases, added->surface_dice,
                                        added->surface_dice_cases);
        mean->surface_dice_cases += added->surface_dice_cases;
        mean->cases += added->cases;
        mean->distance_cases += added->distance_cases;
    }
}

bool vg_ranks_mean_scores(vg_context *ctx, const vg_class_score *scores, int64_t cases, int64_t classes,
                          vg_class_score *means) {
    const char *name = "ranks_mean_scores";
    if (!means || (!scores && cases))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is NULL", name, means ? "scores" : "means");
    vg_check_int(ctx, name, "cases", cases, 0, INT32_MAX);
    bool fits = vg_check_int(ctx, name, "classes", classes, 1, VG_MAX_CLASSES);
    if (fits && means) memset(means, 0, (size_t)classes * sizeof *means);
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor own = vg_from_data(ctx, VG_U8, VG_SHAPE(cases, classes, sizeof *scores), scores);
    vg_tensor all = vg_on_host(ctx, name, "scores", vg_ranks_gather(own), VG_U8);
    const vg_class_score *table = vg_host_data(all);
    for (int64_t i = 0; table && i < vg_shape_of(all).dims[0]; i++)
        vg_accumulate_scores(means, table + i * classes, classes);
    vg_scope_end(scope);
    return vg_ok(ctx);
}

double vg_foreground_dice(const vg_class_score *scores, int64_t classes) {
    double sum = 0, count = 0;
    for (int64_t c = 1; scores && c < classes; c++)
        if (scores[c].cases > 0) sum += scores[c].dice, count++;
    return count > 0 ? sum / count : NAN;
}
