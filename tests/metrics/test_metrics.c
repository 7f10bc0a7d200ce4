// Scores of masks and of classifiers.
#include <stdlib.h>

#include "tests/support/support.h"

static void overlap_is_scored_by_class_and_averaged_over_cases(void **state) {
    vg_context *ctx = *state;
    vg_shape shape = VG_SHAPE(1, 1, 8);
    vg_tensor predicted = tensor_of(ctx, VG_F32, shape, VALUES(0, 1, 1, 1, 0, 0, 0, 3));
    vg_tensor expected = tensor_of(ctx, VG_I64, shape, VALUES(0, 0, 1, 1, 1, 1, 0, 0));
    vg_class_score scores[4], means[4] = {0};
    assert_true(vg_score_mask(predicted, expected, 4, scores, NULL));
    expect_near(scores[1].dice, 4.0 / 7, 1e-15);
    expect_near(scores[1].iou, 0.4, 1e-15);
    expect_near(scores[1].hausdorff95, 1.85, 1e-6); // of 0, 0, 1 and 2
    assert_true(isnan(scores[2].dice) && scores[3].dice == 0 && isnan(scores[3].hausdorff95));
    vg_accumulate_scores(means, scores, 4);
    vg_score_mask(expected, expected, 4, scores, NULL);
    vg_accumulate_scores(means, scores, 4);
    assert_true(means[1].cases == 2 && means[3].cases == 1 && isnan(means[2].iou));
    expect_near(means[1].hausdorff95, 0.925, 1e-6);
    expect_near(vg_foreground_dice(means, 4), 11.0 / 28, 1e-15);

    assert_false(vg_score_mask(predicted, expected, 3, scores, NULL));
    expect_error(ctx, VG_ERROR_FORMAT, "predicted label 3 at ", "is out of range");
    assert_false(vg_score_mask(predicted, vg_reshape(expected, VG_SHAPE(1, 8, 1)), 4, scores, NULL));
    expect_error(ctx, VG_ERROR_SHAPE, "[1,1,8] and [1,8,1]");
}

enum { D = 7, H = 8, W = 9, VOXELS = D * H * W };
static const double spacing[3] = {2.5, 1, 0.7};

static bool is_surface(const uint8_t *mask, int i) {
    int z = i / (H * W), y = i / W % H, x = i % W;
    return mask[i] && (z == 0 || z == D - 1 || y == 0 || y == H - 1 || x == 0 || x == W - 1 || !mask[i - 1] ||
                       !mask[i + 1] || !mask[i - W] || !mask[i + W] || !mask[i - H * W] || !mask[i + H * W]);
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double by_all_pairs(const uint8_t *from, const uint8_t *to) {
    double distances[VOXELS + 1] = {0};
    int count = 0;
    for (int i = 0; i < VOXELS; i++) {
        if (!is_surface(from, i)) continue;
        double nearest = INFINITY;
        for (int j = 0; j < VOXELS; j++) {
            int z = i / (H * W) - j / (H * W), y = i / W % H - j / W % H, x = i % W - j % W;
            if (is_surface(to, j))
                nearest = fmin(nearest, hypot(hypot(z * spacing[0], y * spacing[1]), x * spacing[2]));
        }
        distances[count++] = nearest;
    }
    qsort(distances, (size_t)count, sizeof *distances, by_value);
    double rank = 0.95 * (count - 1), beyond = rank - floor(rank);
    return distances[(int)rank] * (1 - beyond) + distances[(int)rank + 1] * beyond;
}

static void the_hausdorff_distance_agrees_with_a_search_of_all_pairs(void **state) {
    vg_context *ctx = *state;
    static const double densities[] = {0.01, 0.1, 0.9};
    for (int trial = 0; trial < sweep_size(18, 900); trial++) {
        vg_rng rng = {.seed = (uint64_t)trial};
        uint8_t masks[2][VOXELS];
        for (int i = 0; i < VOXELS; i++)
            for (int m = 0; m < 2; m++)
                masks[m][i] = i == 100 + m || (vg_rng_uniform(&rng) < densities[(m ? trial / 3 : trial) % 3] &&
                                               i % W >= trial % 2 * 3);
        vg_class_score scores[2];
        vg_score_mask(vg_from_data(ctx, VG_U8, VG_SHAPE(D, H, W), masks[0]),
                      vg_from_data(ctx, VG_U8, VG_SHAPE(D, H, W), masks[1]), 2, scores,
                      &(vg_score_options){.spacing = {spacing[0], spacing[1], spacing[2]}});
        expect_near(scores[1].hausdorff95,
                    fmax(by_all_pairs(masks[0], masks[1]), by_all_pairs(masks[1], masks[0])), 1e-5);
    }
}

static void accuracy_and_auc_count_ties_as_documented(void **state) {
    vg_context *ctx = *state;
    vg_tensor logits = tensor_of(ctx, VG_F32, VG_SHAPE(5), VALUES(-2, 1, 1, 3, -1));
    vg_tensor labels = tensor_of(ctx, VG_U8, VG_SHAPE(5), VALUES(0, 0, 1, 1, 1));
    expect_near(vg_accuracy(logits, labels), 0.6, 1e-15);
    expect_near(vg_auc(logits, labels), 4.5 / 6, 1e-15);
    vg_tensor three = tensor_of(ctx, VG_F64, VG_SHAPE(3, 3), VALUES(0.5, 0.5, 0, 0.1, 0.3, 0.6, 0.2, 0.1, 0.7));
    vg_tensor kinds = tensor_of(ctx, VG_I32, VG_SHAPE(3, 1), VALUES(0, 1, 2));
    expect_near(vg_accuracy(three, kinds), 2.0 / 3, 1e-15);
    expect_near(vg_auc(three, kinds), 2.5 / 3, 1e-15);

    assert_true(isnan(vg_auc(logits, vg_zeros(ctx, VG_U8, VG_SHAPE(5)))));
    expect_error(ctx, VG_ERROR_ARGUMENT, "none of the 5 labels is 1");
    assert_true(isnan(vg_accuracy(vg_log(logits), labels)));
    expect_error(ctx, VG_ERROR_ARGUMENT, "sample 0 is NaN");
    assert_true(isnan(vg_auc(three, labels)));
    expect_error(ctx, VG_ERROR_SHAPE, "[3,3] and 5");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(overlap_is_scored_by_class_and_averaged_over_cases),
        CONTEXT_TEST(the_hausdorff_distance_agrees_with_a_search_of_all_pairs),
        CONTEXT_TEST(accuracy_and_auc_count_ties_as_documented),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
