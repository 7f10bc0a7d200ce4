// `voxgrad evaluate`: its tolerance, its CSV file, and the cases that it leaves out.
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define EVALUATE(...) RUN("voxgrad", "evaluate", in_folder("masks").text, in_folder("").text, __VA_ARGS__)

static void write_row(vg_context *ctx, const char *name, const double *values, int64_t count) {
    assert_true(vg_nifti_write(tensor_of(ctx, VG_F32, VG_SHAPE(1, 1, count), values, count),
                               in_folder(name).text, &(vg_nifti_geometry){.spacing = {2, 1, 1}}));
}

// Two cases have masks. In c0, class 1 is off by one voxel of 2 mm.
static void make_masks(vg_context *ctx, const char *name) {
    make_scan_folder(ctx, name);
    assert_int_equal(mkdir(in_folder("masks").text, 0700), 0);
    write_row(ctx, "labelsTr/c0.nii.gz", VALUES(1, 1, 0, 2));
    write_row(ctx, "masks/c0.nii.gz", VALUES(0, 1, 1, 0));
    write_row(ctx, "labelsTr/=a,\"b\".nii", VALUES(1, 0));
    write_row(ctx, "masks/=a,\"b\".nii.gz", VALUES(1.001, 0));
    write_text("dataset.json", "{\"labels\": {\"0\": \"air\", \"1\": \"liver\", \"2\": \"@cyst\"}}");
}

static void the_table_and_the_csv_file_give_the_surface_dice_at_the_tolerance(void **state) {
    make_masks(*state, "table");
    expect_outcome(EVALUATE("--tolerance", "2.5"), 0,
                   "class    Dice     IoU  HD95 mm  NSD 2.5 mm  cases\n"
                   "    1  0.7500  0.6667     0.95      1.0000      2  liver\n",
                   "");
    expect_outcome(EVALUATE("--csv", in_folder("scores.csv").text), 0, "class ", "");
    assert_string_equal((const char *)bytes_of_file(in_folder("scores.csv").text).data,
                        "case,class,name,dice,iou,hausdorff95,surface_dice,tolerance\n"
                        "\"'=a,\"\"b\"\"\",1,\"liver\",1,1,0,1,1\n"
                        "\"'=a,\"\"b\"\"\",2,\"'@cyst\",,,,,1\n"
                        "\"c0\",1,\"liver\",0.5,0.3333333333,1.9,0.5,1\n"
                        "\"c0\",2,\"'@cyst\",0,0,,0,1\n");
    expect_outcome(EVALUATE("--tolerance", "-1"), 2, "", "--tolerance");
}

static void the_csv_file_replaces_no_input_and_another_file_only_if_asked(void **state) {
    make_masks(*state, "guarded");
    write_text("old.csv", "old");
    expect_outcome(EVALUATE("--csv", in_folder("old.csv").text), 1, "", "--overwrite");
    assert_int_equal(bytes_of_file(in_folder("old.csv").text).size, 3);
    expect_outcome(EVALUATE("--csv", in_folder("old.csv").text, "--overwrite"), 0, "class ", "");
    assert_memory_equal(bytes_of_file(in_folder("old.csv").text).data, "case,", 5);
    assert_int_equal(link(in_folder("masks/c0.nii.gz").text, in_folder("hard.csv").text), 0);
    assert_int_equal(symlink(in_folder("labelsTr/c4.nii.gz").text, in_folder("soft.csv").text), 0);
    const char *inputs[] = {"masks/c0.nii.gz", "hard.csv", "soft.csv", "dataset.json", "folds.csv"};
    for (int i = 0; i < COUNT_OF(inputs); i++)
        expect_outcome(EVALUATE("--csv", in_folder(inputs[i]).text, "--overwrite"), 1, "", "another name");
    expect_outcome(EVALUATE("--csv", in_folder("masks").text), 1, "", "is a folder");
    expect_outcome(EVALUATE("--csv", in_folder("absent/scores.csv").text), 1, "", "No such file");
}

static void labels_without_a_mask_are_named_and_other_files_passed_over(void **state) {
    make_masks(*state, "missing");
    assert_int_equal(mkdir(in_folder("masks/probabilities").text, 0700), 0);
    write_row(*state, "masks/probabilities/c1.nii.gz", VALUES(0.5));
    write_text("masks/volumes.csv", "case\n");
    write_text("masks/dataset.json", "{}");
    write_text("labelsTr/._c0.nii.gz", "");
    outcome result = EVALUATE("--json");
    expect_outcome(result, 0, "{",
                   "5 labelled case(s) have no mask and are not in the means: c1, c2, c3, c4, c5\n");
    json_t *root = json_loads(result.out, 0, NULL);
    assert_int_equal(json_array_size(json_object_get(root, "cases")), 2);
    assert_int_equal(json_array_size(json_object_get(root, "missing")), 5);
    assert_string_equal(json_string_value(json_array_get(json_object_get(root, "missing"), 4)), "c5");
    json_decref(root);
    result =
        RUN("voxgrad", "evaluate", in_folder("masks/c0.nii.gz").text, in_folder("labelsTr/c0.nii.gz").text);
    assert_true(result.status == 0 && !*result.err);
}

static void a_mask_that_holds_no_classes_is_refused_by_name(void **state) {
    make_masks(*state, "refused");
    write_row(*state, "masks/c0.nii.gz", VALUES(0, 1, 0.5, 0));
    expect_outcome(EVALUATE("--csv", in_folder("scores.csv").text), 1, "",
                   "masks/c0.nii.gz: label 0.5 at x=2 y=0 z=0 is not a whole number");
    assert_int_not_equal(access(in_folder("scores.csv").text, F_OK), 0);
    vg_nifti_write(vg_zeros(*state, VG_U8, VG_SHAPE(2, 1, 1, 4)), in_folder("masks/c0.nii.gz").text,
                   &(vg_nifti_geometry){.spacing = {2, 1, 1}});
    expect_outcome(EVALUATE("--json"), 1, "", "masks/c0.nii.gz has 2 channel(s) instead of 1");
}

// The folder has so many cases that a search for each would show. All are links to two files.
static void a_fold_of_thousands_of_cases_finds_each_mask(void **state) {
    enum { CASES = 3000 };
    make_scan_folder(*state, "many");
    assert_int_equal(mkdir(in_folder("masks").text, 0700), 0);
    write_row(*state, "right.nii", VALUES(1, 0));
    write_row(*state, "wrong.nii", VALUES(0, 1));
    FILE *folds = fopen(in_folder("folds.csv").text, "w");
    for (int i = 0; i < SCANS; i++) fprintf(folds, "c%d,1\n", i);
    for (int i = 0; i < CASES; i++) {
        static const char *const folders[] = {"imagesTr", "labelsTr", "masks"};
        fprintf(folds, "n%d,%d\n", i, i % 2);
        for (int k = 0; k < COUNT_OF(folders); k++) {
            char name[32];
            snprintf(name, sizeof name, "%s/n%d.nii", folders[k], i);
            assert_int_equal(
                link(in_folder(k == 2 && i % 4 ? "wrong.nii" : "right.nii").text, in_folder(name).text), 0);
        }
    }
    assert_int_equal(fclose(folds), 0);
    const outcome result = EVALUATE("--fold", "0");
    expect_outcome(result, 0, "class ", "");
    assert_true(strstr(result.out, " 1500\n") && strstr(result.out, "mean Dice 0.5000"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_table_and_the_csv_file_give_the_surface_dice_at_the_tolerance),
        CONTEXT_TEST(the_csv_file_replaces_no_input_and_another_file_only_if_asked),
        CONTEXT_TEST(labels_without_a_mask_are_named_and_other_files_passed_over),
        CONTEXT_TEST(a_mask_that_holds_no_classes_is_refused_by_name),
        CONTEXT_TEST(a_fold_of_thousands_of_cases_finds_each_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
