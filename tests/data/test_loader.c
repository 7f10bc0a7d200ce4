// Batches: what is in them, and what they may and may not depend on.
#include <stdlib.h>

#include "tests/support/files.h"

enum { CASES = 5 };

// A ball of class 1 or 2 in two channels. The first is the class, and the second noise.
static vg_scan read_ball(vg_context *ctx, int64_t index, void *user) {
    (void)user;
    enum { D = 20, H = 22, MOST_W = 28 };
    int64_t width = MOST_W - 5 * index, voxels = D * H * width;
    float image[2 * D * H * MOST_W];
    vg_rng rng = {.seed = (uint64_t)index};
    for (int64_t i = 0; i < voxels; i++) {
        int64_t z = i / width / H - 5, y = i / width % H - 14, x = i % width - 4;
        image[i] = z * z + y * y + x * x < 14 ? (float)(1 + index % 2) : 0;
        image[voxels + i] = (float)vg_rng_uniform(&rng);
    }
    return (vg_scan){.image = vg_from_data(ctx, VG_F32, VG_SHAPE(2, D, H, width), image),
                     .labels = vg_from_data(ctx, VG_F32, VG_SHAPE(D, H, width), image)};
}

static vg_loader *load_balls(vg_context *ctx, vg_loader_options options) {
    vg_dataset *dataset = vg_dataset_create(ctx, CASES, read_ball, NULL, NULL);
    vg_loader *loader = vg_loader_create(dataset, &options);
    vg_dataset_destroy(dataset);
    return loader;
}

static const vg_loader_options varied = {.patch = {6, 8, 10},
                                         .batch = 4,
                                         .seed = 3,
                                         .preprocessing.spacing = {1.25, 0.8, 1},
                                         .augmentation = {{true, true, true},
                                                          {20, 20, 20},
                                                          .scaling = 0.2,
                                                          .deformation = 0.1,
                                                          .shading = 0.5,
                                                          .gamma = 0.5,
                                                          .noise = 0.1,
                                                          .spatial_share = 0.5}};

static void a_sample_depends_only_on_seed_step_and_index(void **state) {
    vg_context *ctx = *state;
    test_path folder = scratch_path("");
    vg_loader_options others[] = {varied, varied, varied, varied};
    others[0].threads = 3;
    others[1].memory_limit = others[2].memory_limit = 150000;
    others[2].spill_folder = folder.text;
    others[2].threads = 2;
    others[3].first_sample = 1;
    others[3].sample_count = 2;
    vg_loader *plain = load_balls(ctx, varied);
    vg_batch expected[12];
    for (int step = 0; step < COUNT_OF(expected); step++) expected[step] = vg_loader_batch(plain, step);
    assert_int_equal(vg_loader_statistics(plain).spilled_bytes, 0);
    for (int i = 0; i < COUNT_OF(others); i++) {
        vg_loader *loader = load_balls(ctx, others[i]);
        static const int steps[] = {7, 8, 9, 10, 11, 3, 3, 0, 1, 2, 4, 5, 6};
        int64_t first = others[i].first_sample, end = first ? 3 : 4;
        for (int j = 0; j < COUNT_OF(steps); j++) {
            vg_batch batch = vg_loader_batch(loader, steps[j]);
            expect_identical(batch.images, vg_slice(expected[steps[j]].images, 0, first, end, 1));
            expect_identical(batch.labels, vg_slice(expected[steps[j]].labels, 0, first, end, 1));
        }
        vg_loader_stats stats = vg_loader_statistics(loader);
        assert_true(!others[i].memory_limit || stats.held_bytes <= others[i].memory_limit);
        assert_int_equal(stats.spilled_bytes > 0, i == 2);
        if (i > 0) assert_int_equal(stats.scans_read > 2 * CASES, i == 1);
        vg_loader_destroy(loader);
    }
    others[0].seed++;
    assert_true(vg_item(vg_mse_loss(vg_loader_batch(load_balls(ctx, others[0]), 0).images, expected[0].images,
                                    NULL)) > 0.1);
    assert_true(vg_item(vg_mse_loss(expected[1].images, expected[0].images, NULL)) > 0.1);
}

static double share_with_foreground(vg_context *ctx, double foreground_share) {
    vg_loader *loader = load_balls(
        ctx, (vg_loader_options){.patch = {4, 4, 4}, .batch = 200, .foreground_share = foreground_share});
    vg_tensor labels = vg_clamp(vg_cast(vg_loader_batch(loader, 0).labels, VG_F32), 0, 1);
    return vg_item(vg_mean(vg_amax(labels, VG_AXES(1, 2, 3), false)));
}

static void the_foreground_is_oversampled(void **state) {
    expect_near(share_with_foreground(*state, 1), 1, 0);
    expect_near(share_with_foreground(*state, 0), 0.4, 0.1);
    expect_near(share_with_foreground(*state, VG_ZERO), 0.1, 0.08);
}

static void labels_move_with_the_image(void **state) {
    vg_context *ctx = *state;
    vg_loader_options options = {
        .patch = {12, 12, 12},
        .batch = 16,
        .foreground_share = 1,
        .preprocessing = {.spacing = {0.9, 1, 1.1}, .windows = {{-8, 8, 0, 1}}},
        .augmentation = {
            {true, true, true}, {40, 40, 40}, .scaling = 0.3, .deformation = 0.2, .spatial_share = 1}};
    vg_batch batch = vg_loader_batch(load_balls(ctx, options), 0);
    vg_tensor classes = vg_reshape(vg_slice(batch.images, 1, 0, 1, 1), vg_shape_of(batch.labels)),
              labels = vg_cast(batch.labels, VG_F32);
    double error = vg_item(vg_mse_loss(classes, labels, NULL)),
           energy = vg_item(vg_mean(vg_mul(labels, labels)));
    assert_true(error > 0 && error < 0.15 * energy);
}

static vg_scan read_given(vg_context *ctx, int64_t index, void *geometry) {
    (void)index;
    static const uint8_t values[] = {0, 1, 2, 3, 4, 5};
    return (vg_scan){vg_from_data(ctx, VG_U8, VG_SHAPE(1, 1, 2, 3), values),
                     vg_from_data(ctx, VG_U8, VG_SHAPE(1, 2, 3), values),
                     .geometry = *(vg_nifti_geometry *)geometry};
}

static vg_batch whole_scan(vg_context *ctx, vg_nifti_geometry geometry, vg_loader_options options) {
    if (!options.batch) options.batch = 1;
    vg_loader *loader = vg_loader_create(vg_dataset_create(ctx, 1, read_given, &geometry, NULL), &options);
    vg_batch batch = vg_loader_batch(loader, 0);
    vg_loader_destroy(loader);
    return batch;
}

static void scans_are_reoriented_resampled_and_normalised(void **state) {
    vg_context *ctx = *state;
    // The file's x runs to the back, and its y to the right.
    const vg_nifti_geometry turned = {.sform_code = 1, .sform = {{0.1, 1}, {-1, 0.1}, {0, 0, 1}}}, plain = {0};
    expect_values(whole_scan(ctx, turned, (vg_loader_options){.patch = {1, 3, 2}}).labels, 0,
                  VALUES(2, 5, 1, 4, 0, 3));
    vg_batch kept = whole_scan(ctx, turned,
                               (vg_loader_options){.patch = {1, 2, 3}, .preprocessing.keep_orientation = true});
    expect_values(vg_mul_scalar(kept.images, sqrt(35.0 / 12)), 1e-5, VALUES(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5));
    expect_values(
        whole_scan(ctx, plain, (vg_loader_options){.patch = {1, 2, 3}, .preprocessing.keep_intensities = true})
            .images,
        0, VALUES(0, 1, 2, 3, 4, 5));
    vg_batch windowed = whole_scan(
        ctx, plain, (vg_loader_options){.patch = {1, 2, 3}, .preprocessing.windows = {{.low = 1, .high = 3}}});
    expect_values(windowed.images, 0, VALUES(-1, -1, 0, 1, 1, 1));
    vg_batch finer =
        whole_scan(ctx, plain,
                   (vg_loader_options){.patch = {1, 1, 6},
                                       .preprocessing = {.spacing = {1, 2, 0.5}, .windows = {{0, 5, 0, 1}}}});
    expect_values(finer.images, 1e-6, VALUES(1.5, 1.75, 2.25, 2.75, 3.25, 3.5));
    whole_scan(ctx, (vg_nifti_geometry){.sform_code = 1, .sform = {{1, 1}, {1, 1}, {0, 0, 1}}},
               (vg_loader_options){.patch = {1, 2, 3}});
    expect_error(ctx, VG_ERROR_FORMAT, "case_0", "no inverse");
}

// The mean squared change that an augmentation makes to the one patch that the scan has.
static double change_by(vg_context *ctx, vg_augmentation changes) {
    vg_loader_options options = {.patch = {1, 2, 3}, .batch = 400};
    vg_tensor before = whole_scan(ctx, (vg_nifti_geometry){0}, options).images;
    options.augmentation = changes;
    return vg_item(vg_mse_loss(whole_scan(ctx, (vg_nifti_geometry){0}, options).images, before, NULL));
}

static void each_augmentation_has_its_effect(void **state) {
    vg_context *ctx = *state;
    expect_near(change_by(ctx, (vg_augmentation){.flips = {true}, .spatial_share = 1, .intensity_share = 1}), 0,
                0);
    expect_near(change_by(ctx, (vg_augmentation){.flips = {false, true}}), 0.5 * 9 * 12 / 35, 0.25);
    expect_near(change_by(ctx, (vg_augmentation){.noise = 3, .intensity_share = 1}), 3, 0.6);
    expect_near(change_by(ctx, (vg_augmentation){.noise = 3, .gamma = 1, .intensity_share = VG_ZERO}), 0, 0);
    assert_true(change_by(ctx, (vg_augmentation){.gamma = 1}) > 1e-3);
    assert_true(change_by(ctx, (vg_augmentation){.scaling = 0.5}) > 1e-3);
    assert_true(change_by(ctx, (vg_augmentation){.rotation = {30}}) > 1e-3);
    assert_true(change_by(ctx, (vg_augmentation){.deformation = 0.5}) > 1e-3);
}

// Its control points are uniform, and a quadratic B-spline keeps 0.55 of their variance on each axis.
static void shading_is_smooth_and_within_its_bound(void **state) {
    vg_context *ctx = *state;
    vg_loader_options options = {.patch = {20, 22, 8}, .batch = 100};
    vg_tensor plain = vg_loader_batch(load_balls(ctx, options), 0).images;
    options.augmentation = (vg_augmentation){.shading = 2, .intensity_share = 1};
    vg_tensor field = vg_sub(vg_loader_batch(load_balls(ctx, options), 0).images, plain);
    vg_tensor squares = vg_mul(field, field);
    expect_near(vg_item(vg_mean(squares)), 4.0 / 3 * pow(0.55, 3), 0.05);
    assert_true(vg_item(vg_amax(squares, VG_AXES(0, 1, 2, 3, 4), false)) <= 4);
    for (int axis = 2; axis <= 4; axis++)
        assert_true(vg_item(vg_mse_loss(vg_slice(field, axis, 0, -1, 1), vg_slice(field, axis, 1, INT64_MAX, 1),
                                        NULL)) < 0.04);
}

static vg_scan read_all_but_one(vg_context *ctx, int64_t index, void *user) {
    if (index == 1) vg_fail(ctx, VG_ERROR_IO, "the disk is gone");
    return read_ball(ctx, index, user);
}

static void a_failure_in_a_thread_reaches_the_step_that_needs_the_case(void **state) {
    vg_context *ctx = *state;
    vg_loader *loader = vg_loader_create(vg_dataset_create(ctx, 2, read_all_but_one, NULL, NULL),
                                         &(vg_loader_options){.patch = {2, 2, 2}, .batch = 1});
    int failures = 0;
    for (int step = 0; step < 20; step++) {
        if (vg_is_valid(vg_loader_batch(loader, step).images)) continue;
        expect_error(ctx, VG_ERROR_IO, "the disk is gone");
        failures++;
    }
    assert_in_range(failures, 3, 17);
    assert_null(load_balls(ctx, (vg_loader_options){.batch = 1}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "patch");
    assert_null(load_balls(ctx, (vg_loader_options){.patch = {8, 8, 8}, .first_sample = 1, .sample_count = 2}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "sample_count");
    assert_null(load_balls(ctx, (vg_loader_options){.patch = {8, 8, 8}, .memory_limit = 1000}));
    expect_error(ctx, VG_ERROR_MEMORY, "a batch needs 9216 bytes");
}

static vg_scan read_growing(vg_context *ctx, int64_t index, void *user) {
    (void)user;
    vg_shape shape = VG_SHAPE(1, 8, 8, index ? 1 << 17 : 8);
    return (vg_scan){.image = vg_zeros(ctx, VG_F32, shape), .labels = vg_zeros(ctx, VG_U8, VG_SCALAR)};
}

static void the_memory_limit_of_the_context_holds_in_the_threads(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .memory_limit = 16 << 20});
    vg_loader *loader = vg_loader_create(vg_dataset_create(ctx, 2, read_growing, NULL, NULL),
                                         &(vg_loader_options){.patch = {2, 2, 2}, .batch = 16});
    assert_non_null(loader);
    assert_false(vg_is_valid(vg_loader_batch(loader, 0).images));
    expect_error(ctx, VG_ERROR_MEMORY, "a limit of 16777216");
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_sample_depends_only_on_seed_step_and_index),
        CONTEXT_TEST(the_foreground_is_oversampled),
        CONTEXT_TEST(labels_move_with_the_image),
        CONTEXT_TEST(scans_are_reoriented_resampled_and_normalised),
        CONTEXT_TEST(each_augmentation_has_its_effect),
        CONTEXT_TEST(shading_is_smooth_and_within_its_bound),
        CONTEXT_TEST(a_failure_in_a_thread_reaches_the_step_that_needs_the_case),
        cmocka_unit_test(the_memory_limit_of_the_context_holds_in_the_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
