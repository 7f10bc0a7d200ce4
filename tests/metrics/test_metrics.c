// Scores of masks and of classifiers.
#include <stdlib.h>
#include <string.h>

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
    expect_near(scores[1].surface_dice, 6.0 / 7, 1e-15);
    assert_true(isnan(scores[0].surface_dice) && isnan(scores[2].surface_dice) && scores[3].surface_dice == 0);
    vg_accumulate_scores(means, scores, 4);
    vg_score_mask(expected, expected, 4, scores, NULL);
    vg_accumulate_scores(means, scores, 4);
    assert_true(means[1].cases == 2 && means[3].cases == 1 && isnan(means[2].iou));
    expect_near(means[1].hausdorff95, 0.925, 1e-6);
    expect_near(means[1].surface_dice, 13.0 / 14, 1e-15);
    vg_score_mask(predicted, expected, 4, scores, &(vg_score_options){.no_distances = true});
    assert_true(scores[1].cases == 1 && isnan(scores[1].surface_dice) && scores[1].surface_dice_cases == 0);
    assert_true(means[1].surface_dice_cases == 2 && means[3].surface_dice_cases == 1);
    expect_near(vg_foreground_dice(means, 4), 11.0 / 28, 1e-15);

    assert_false(vg_score_mask(predicted, expected, 3, scores, NULL));
    expect_error(ctx, VG_ERROR_FORMAT, "predicted label 3 at ", "is out of range");
    assert_false(vg_score_mask(predicted, vg_reshape(expected, VG_SHAPE(1, 8, 1)), 4, scores, NULL));
    expect_error(ctx, VG_ERROR_SHAPE, "[1,1,8] and [1,8,1]");
}

static void a_distance_equal_to_the_tolerance_is_within_it(void **state) {
    vg_context *ctx = *state;
    vg_tensor predicted = tensor_of(ctx, VG_U8, VG_SHAPE(1, 1, 5), VALUES(1, 0, 0, 1, 0));
    vg_tensor expected = tensor_of(ctx, VG_U8, VG_SHAPE(1, 1, 5), VALUES(1, 0, 0, 0, 0));
    const double tolerances[] = {VG_ZERO, 2.399, 2.4}, shares[] = {2.0 / 3, 2.0 / 3, 1};
    vg_class_score scores[2];
    for (int i = 0; i < COUNT_OF(tolerances); i++) {
        vg_score_options options = {.spacing = {1, 1, 0.8f}, .surface_tolerance = tolerances[i]};
        assert_true(vg_score_mask(predicted, expected, 2, scores, &options));
        expect_near(scores[1].surface_dice, shares[i], 0);
    }
    vg_score_mask(predicted, expected, 2, scores, &(vg_score_options){.surface_tolerance = -1});
    expect_error(ctx, VG_ERROR_ARGUMENT, "surface_tolerance");
}

typedef struct mask_pair {
    int depth, height, width;
    uint8_t voxels[2][30 * 50 * 60];
    vg_score_options options;
} mask_pair;

static void score_pair(vg_context *ctx, const mask_pair *pair, int classes, vg_class_score *scores) {
    vg_shape shape = VG_SHAPE(pair->depth, pair->height, pair->width);
    assert_true(vg_score_mask(vg_from_data(ctx, VG_U8, shape, pair->voxels[0]),
                              vg_from_data(ctx, VG_U8, shape, pair->voxels[1]), classes, scores,
                              &pair->options));
}

enum { MOST_POINTS = 1 << 14 };

typedef struct surface {
    int count;
    double points[MOST_POINTS][3];
} surface;

static void list_surface(const mask_pair *pair, int mask, int label, surface *list) {
    const int size[3] = {pair->depth, pair->height, pair->width}, steps[3] = {size[1] * size[2], size[2], 1};
    const uint8_t *voxels = pair->voxels[mask];
    list->count = 0;
    for (int i = 0; i < size[0] * steps[0]; i++) {
        bool is_surface = false;
        for (int axis = 0; axis < 3 && voxels[i] == label; axis++) {
            int at = i / steps[axis] % size[axis];
            is_surface |= at == 0 || at == size[axis] - 1 || voxels[i - steps[axis]] != label ||
                          voxels[i + steps[axis]] != label;
            list->points[list->count][axis] = at * pair->options.spacing[axis];
        }
        list->count += is_surface;
        assert_true(list->count < MOST_POINTS);
    }
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The 95th percentile. Adds the number of voxels within the tolerance to `within`.
static double by_all_pairs(const surface *from, const surface *to, double tolerance, int *within) {
    static double distances[MOST_POINTS];
    for (int i = 0; i < from->count; i++) {
        double nearest = INFINITY;
        for (int j = 0; j < to->count; j++) {
            const double *a = from->points[i], *b = to->points[j];
            double z = a[0] - b[0], y = a[1] - b[1], x = a[2] - b[2], square = z * z + y * y + x * x;
            if (square < nearest) nearest = square;
        }
        distances[i] = sqrt(nearest);
        *within += distances[i] <= tolerance + 1e-9;
    }
    qsort(distances, (size_t)from->count, sizeof *distances, by_value);
    double rank = 0.95 * (from->count - 1), beyond = rank - floor(rank);
    return distances[(int)rank] * (1 - beyond) + distances[(int)rank + 1] * beyond;
}

static void expect_scores_of_all_pairs(vg_context *ctx, const mask_pair *pair, int classes) {
    static surface a, b;
    vg_class_score scores[VG_MAX_CLASSES];
    score_pair(ctx, pair, classes, scores);
    for (int label = 1; label < classes; label++) {
        int within = 0, both = 0, either = 0;
        for (int i = 0; i < pair->depth * pair->height * pair->width; i++) {
            both += pair->voxels[0][i] == label && pair->voxels[1][i] == label;
            either += pair->voxels[0][i] == label || pair->voxels[1][i] == label;
        }
        list_surface(pair, 0, label, &a);
        list_surface(pair, 1, label, &b);
        double tolerance = pair->options.surface_tolerance;
        double there = by_all_pairs(&a, &b, tolerance, &within),
               back = by_all_pairs(&b, &a, tolerance, &within);
        expect_near(scores[label].iou, (double)both / either, 0);
        expect_near(scores[label].hausdorff95, fmax(there, back), 1e-5);
        expect_near(scores[label].surface_dice, (double)within / (a.count + b.count), 0);
    }
}

static void the_scores_of_noise_agree_with_a_search_of_all_pairs(void **state) {
    static const double densities[] = {0.01, 0.1, 0.9};
    static mask_pair pair = {7, 8, 9, .options.spacing = {2.5, 1, 0.7}};
    for (int trial = 0; trial < sweep_size(18, 900); trial++) {
        vg_rng rng = {.seed = (uint64_t)trial};
        for (int i = 0; i < 7 * 8 * 9; i++)
            for (int m = 0; m < 2; m++)
                pair.voxels[m][i] =
                    i == 100 + m ||
                    (vg_rng_uniform(&rng) < densities[(m ? trial / 3 : trial) % 3] && i % 9 >= trial % 2 * 3);
        pair.options.surface_tolerance = 0.7 * (1 + trial % 5);
        expect_scores_of_all_pairs(*state, &pair, 2);
    }
}

// Three balls that may touch each other and the border, and a few stray voxels. The volume is several tasks
// long, and the surfaces are large enough for their percentile to be bracketed by a sample.
static const mask_pair *random_balls(int trial) {
    static mask_pair pair = {30, 50, 60, .options.spacing = {1.5, 0.8, 0.7}};
    vg_rng rng = {.seed = (uint64_t)trial};
    memset(pair.voxels, 0, sizeof pair.voxels);
    for (int ball = 0; ball < 6; ball++) {
        int label = 1 + ball / 2;
        double x = label * 15, y = 25 + (vg_rng_uniform(&rng) - 0.5) * (trial % 2 ? 40 : 3);
        double radius = 12 + 3 * vg_rng_uniform(&rng);
        for (int i = 0; i < 30 * 50 * 60; i++) {
            int at[3] = {i / 3000, i / 60 % 50, i % 60};
            if (hypot(hypot(at[0] - 18, at[1] - y), at[2] - x) < radius || vg_rng_uniform(&rng) < 1e-4)
                pair.voxels[ball % 2][i] = (uint8_t)label;
        }
    }
    pair.options.surface_tolerance = trial % 3 == 2 ? 17.3 : 1.5 + trial % 3 * 2.8;
    return &pair;
}

static void the_scores_of_balls_agree_with_a_search_of_all_pairs(void **state) {
    for (int trial = 0; trial < sweep_size(6, 120); trial++)
        expect_scores_of_all_pairs(*state, random_balls(trial), 4);
}

// Of each 64 voxels of a line, one of the first 16 is sampled.
static void a_misleading_sample_does_not_change_the_percentile(void **state) {
    static mask_pair pair = {1, 1, 1 << 16, .options.spacing = {1, 1, 1}};
    vg_class_score scores[2];
    // Those are all in both masks, while the others are up to 24 away.
    for (int i = 0; i < pair.width; i++) pair.voxels[0][i] = 1, pair.voxels[1][i] = i % 64 < 16;
    score_pair(*state, &pair, 2, scores);
    expect_near(scores[1].hausdorff95, 23, 0);
    // An eighth of those are in a gap of the other mask, but less than a twentieth of all.
    for (int i = 0; i < pair.width; i++) pair.voxels[1][i] = (i + 4) % 512 >= 24;
    score_pair(*state, &pair, 2, scores);
    expect_near(scores[1].hausdorff95, 0, 0);
}

static void scores_have_the_same_bits_on_any_number_of_threads(void **state) {
    (void)state;
    vg_class_score scores[2][4];
    for (int i = 0; i < 2; i++) {
        vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1 + 4 * i});
        score_pair(ctx, random_balls(1), 4, scores[i]);
        vg_context_destroy(ctx);
    }
    assert_memory_equal(scores[0], scores[1], sizeof scores[0]);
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
        CONTEXT_TEST(a_distance_equal_to_the_tolerance_is_within_it),
        CONTEXT_TEST(the_scores_of_noise_agree_with_a_search_of_all_pairs),
        CONTEXT_TEST(the_scores_of_balls_agree_with_a_search_of_all_pairs),
        CONTEXT_TEST(a_misleading_sample_does_not_change_the_percentile),
        CONTEXT_TEST(scores_have_the_same_bits_on_any_number_of_threads),
        CONTEXT_TEST(accuracy_and_auc_count_ties_as_documented),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
