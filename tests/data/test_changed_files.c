// Files that change after a survey has checked them.
#include <stdio.h>

#include "tests/support/scan_folder.h"

static void rewrite(vg_context *ctx, const char *name, vg_dtype dtype, double shift) {
    vg_nifti_geometry geometry;
    vg_tensor values = vg_nifti_read(ctx, in_folder(name).text, &geometry, NULL);
    geometry.spacing[0] += shift;
    assert_true(vg_nifti_write(vg_cast(values, dtype), in_folder(name).text, &geometry));
}

static void a_changed_file_is_named_by_every_part_until_the_next_survey(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "changed");
    split_into_channels(ctx);
    vg_dataset *all = vg_dataset_open(ctx, in_folder("").text, NULL), *part = vg_dataset_held_out(all, 2);
    static const char *const files[] = {"labelsTr/c2.nii.gz", "imagesTr/c2_0000.nii.gz",
                                        "imagesTr/c2_0001.nii.gz"};
    write_filled(ctx, files[0], 2);
    assert_true(vg_is_valid(vg_dataset_read(ctx, part, 0).image));
    for (int i = 0; i < COUNT_OF(files); i++) {
        vg_dataset_survey(all);
        vg_dataset_read(ctx, part, 0);
        write_filled(ctx, files[i], 1);
        vg_dataset_read(ctx, all, 3);
        expect_ok(ctx);
        assert_false(vg_is_valid(vg_dataset_read(ctx, part, 0).image));
        expect_error(ctx, VG_ERROR_IO, files[i], "has changed since");
    }
    vg_dataset_destroy(all);
    vg_dataset_read(ctx, part, 0);
    expect_error(ctx, VG_ERROR_IO, files[2]);
}

static void the_voxels_and_their_geometry_count_but_not_the_bytes(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "saved-anew");
    vg_dataset *all = vg_dataset_open(ctx, in_folder("").text, NULL);
    vg_dataset_survey(all);
    rewrite(ctx, "labelsTr/c1.nii.gz", VG_F32, 0);
    rewrite(ctx, "imagesTr/c1.nii.gz", VG_F64, 0);
    assert_true(vg_is_valid(vg_dataset_read(ctx, all, 1).image));
    rewrite(ctx, "labelsTr/c1.nii.gz", VG_U8, 1);
    rewrite(ctx, "imagesTr/c1.nii.gz", VG_F32, 1);
    vg_dataset_read(ctx, all, 1);
    expect_error(ctx, VG_ERROR_IO, "imagesTr/c1.nii.gz has changed");
}

// With room for one batch and no scan, the loader reads the case again for each patch.
static void a_loader_never_gives_a_patch_of_a_changed_file(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "loader");
    vg_dataset *one = vg_dataset_held_out(vg_dataset_open(ctx, in_folder("").text, NULL), 1);
    vg_loader *loader = vg_loader_create(one, &(vg_loader_options){{2, 2, 2}, 1, .memory_limit = 60});
    vg_dataset_survey(one);
    assert_true(vg_is_valid(vg_loader_batch(loader, 0).labels));
    write_filled(ctx, "labelsTr/c1.nii.gz", 1);
    vg_loader_batch(loader, 7);
    expect_error(ctx, VG_ERROR_IO, "labelsTr/c1.nii.gz has changed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_changed_file_is_named_by_every_part_until_the_next_survey),
        CONTEXT_TEST(the_voxels_and_their_geometry_count_but_not_the_bytes),
        CONTEXT_TEST(a_loader_never_gives_a_patch_of_a_changed_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
