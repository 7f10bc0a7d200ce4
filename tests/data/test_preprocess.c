// nnU-Net's preprocessing, and the voxel types that a caller may hold a scan in.
#include <stdlib.h>
#include <string.h>

#include "data/resample.h"
#include "tests/support/files.h"

enum { D = 7, H = 9, W = 32, VOXELS = D * H * W };

// Whole numbers from 1 to 23 inside a border of zeros, with one enclosed zero and a notch that is open.
static int16_t voxel_at(int z, int y, int x) {
    bool is_border = z == 0 || y < 2 || x == W - 1, is_hole = z == 3 && y == 5 && x == 4;
    bool is_notch = z < 3 && y < 4 && x < 3;
    return (int16_t)(is_border || is_hole || is_notch ? 0 : 1 + (z * 31 + y * 17 + x * x * 7) % 23);
}

static vg_voxels some_scan(int16_t values[VOXELS], const double spacing[3]) {
    for (int i = 0; i < VOXELS; i++) values[i] = voxel_at(i / (H * W), i / W % H, i % W);
    return (vg_voxels){values, VG_VOXEL_I16, .size = {D, H, W},
                       .geometry.spacing = {spacing[2], spacing[1], spacing[0]}};
}

static vg_tensor preprocessed(vg_context *ctx, vg_voxels voxels, const vg_preprocessing *steps) {
    static float image[4 * VOXELS];
    vg_model_grid grid = {0};
    if (vg_complete_voxels(ctx, "test", &voxels) && vg_make_model_grid(ctx, "test", &voxels, steps, &grid)) {
        assert_true(grid.size[0] * grid.size[1] * grid.size[2] * voxels.channels <= COUNT_OF(image));
        vg_resample_image(ctx, "test", &voxels, steps, &grid, image);
    }
    return vg_from_data(ctx, VG_F32, VG_SHAPE(voxels.channels, grid.size[0], grid.size[1], grid.size[2]),
                        image);
}

// The figures are those of nnU-Net 2.8.1: the first value, the one a third of the way, the last, the mean
// square, and the sum of value i times sin(i) over the root of their number.
static void the_image_is_nnunets(void **state) {
    vg_context *ctx = *state;
    static const struct {
        double spacing[3], wanted[3];
        const char *order;
        int64_t size[3];
        double figures[5];
    } cases[] = {
        {{1.5, 1, 1}, {1, 1.3, 2.5}, "zyx", {9, 5, 12}, {0.004920, 0.844629, 1.218708, 0.705459, -0.095385}},
        {{4, 1, 1}, {3, 0.8, 1.7}, "zyx", {8, 9, 18}, {0.004117, -0.064165, 1.657592, 0.689976, 0.208472}},
        {{1, 1, 3.5}, {5, 1.4, 0.7}, "xzy", {22, 4, 10}, {0.020359, -0.663267, 1.477922, 0.667294, 0.349461}},
        {{1, 1, 1}, {4, 2, 2}, "zyx", {2, 4, 16}, {-0.053311, 0.805481, 1.102593, 0.634198, 0.212926}}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int16_t values[VOXELS];
        vg_preprocessing steps = {.keep_orientation = true,
                                  .convention = VG_CONVENTION_NNUNET,
                                  .channel_normalizations = {VG_NORMALIZE_MASKED_Z_SCORE}};
        memcpy(steps.spacing, cases[i].wanted, sizeof steps.spacing);
        memcpy(steps.axis_order, cases[i].order, sizeof steps.axis_order);
        vg_tensor image = preprocessed(ctx, some_scan(values, cases[i].spacing), &steps);
        const int64_t *size = cases[i].size, count = vg_numel(image);
        assert_true(vg_shape_equal(vg_shape_of(image), VG_SHAPE(1, size[0], size[1], size[2])));
        double *v = values_of(image), figures[5] = {v[0], v[count / 3], v[count - 1]};
        for (int64_t k = 0; k < count; k++) {
            figures[3] += v[k] * v[k] / (double)count;
            figures[4] += v[k] * sin((double)k) / sqrt((double)count);
        }
        free(v);
        for (int k = 0; k < 5; k++) expect_near(figures[k], cases[i].figures[k], 5e-6);
    }
}

static void a_scan_that_is_stored_backwards_gives_the_same_image(void **state) {
    vg_context *ctx = *state;
    int16_t values[VOXELS], reversed[VOXELS];
    const vg_preprocessing steps = {.spacing = {8, 0.8, 1.7}, .convention = VG_CONVENTION_NNUNET};
    vg_voxels forwards = some_scan(values, (double[]){4, 1, 1}), backwards = forwards;
    for (int i = 0; i < VOXELS; i++) reversed[i] = values[VOXELS - 1 - i];
    forwards.geometry = (vg_nifti_geometry){.sform_code = 1, .sform = {{1}, {0, 1}, {0, 0, 4}}};
    backwards.values = reversed;
    backwards.geometry =
        vg_geometry_from_lps(NULL, (double[]){1, 1, 4}, (double[]){1, 0, 0, 0, 1, 0, 0, 0, -1});
    assert_true(relative_rms(preprocessed(ctx, backwards, &steps), preprocessed(ctx, forwards, &steps)) < 1e-6);
}

static void itks_geometry_becomes_niftis(void **state) {
    (void)state;
    const vg_nifti_geometry geometry = vg_geometry_from_lps((double[]){10, 20, 30}, (double[]){1, 2, 3},
                                                            (double[]){0, 1, 0, 0, 0, -1, -1, 0, 0});
    const double expected[3][4] = {{0, -2, 0, -10}, {0, 0, 3, -20}, {-1, 0, 0, 30}};
    double affine[3][4];
    vg_nifti_affine(&geometry, affine);
    for (int i = 0; i < 12; i++) expect_near(affine[i / 4][i % 4], expected[i / 4][i % 4], 0);
}

static void each_type_and_each_channel_is_read_as_told(void **state) {
    vg_context *ctx = *state;
    const vg_preprocessing as_it_is = {.keep_intensities = true};
    vg_voxels voxels = {(const uint16_t[]){0, 40000, 65535}, VG_VOXEL_U16, .size = {1, 1, 3}};
    expect_values(preprocessed(ctx, voxels, &as_it_is), 0, VALUES(0, 40000, 65535));
    voxels.type = VG_VOXEL_I16;
    expect_values(preprocessed(ctx, voxels, &as_it_is), 0, VALUES(0, -25536, -1));
    voxels = (vg_voxels){(const uint8_t[]){0, 3, 255}, VG_VOXEL_U8, .size = {1, 1, 3}, .slope = 2,
                         .intercept = -1024};
    expect_values(preprocessed(ctx, voxels, &as_it_is), 0, VALUES(-1024, -1018, -514));

    // The second voxel counts in the mask of the first channel, because the others are not 0 there.
    voxels = (vg_voxels){(const float[]){0, 0, 4, 0, 2, 4, 0, 2, 6}, VG_VOXEL_F32, 3, .size = {1, 1, 3}};
    const vg_preprocessing mixed = {
        .normalization = VG_NORMALIZE_MIN_MAX,
        .channel_normalizations = {VG_NORMALIZE_MASKED_Z_SCORE, 0, VG_NORMALIZE_NONE}};
    expect_values(preprocessed(ctx, voxels, &mixed), 1e-6, VALUES(0, -1, 1, 0, 0.5, 1, 0, 2, 6));
}

static void a_scan_of_zeros_is_not_cropped_away(void **state) {
    const vg_preprocessing steps = {.normalization = VG_NORMALIZE_MASKED_Z_SCORE,
                                    .convention = VG_CONVENTION_NNUNET};
    expect_values(
        preprocessed(*state, (vg_voxels){(const uint8_t[4]){0}, VG_VOXEL_U8, .size = {1, 2, 2}}, &steps), 0,
        VALUES(0, 0, 0, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_image_is_nnunets),
        CONTEXT_TEST(a_scan_that_is_stored_backwards_gives_the_same_image),
        cmocka_unit_test(itks_geometry_becomes_niftis),
        CONTEXT_TEST(each_type_and_each_channel_is_read_as_told),
        CONTEXT_TEST(a_scan_of_zeros_is_not_cropped_away),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
