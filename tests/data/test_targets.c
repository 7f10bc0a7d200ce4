// Tables of targets, their folds, and the models and scores that go with them.
#include <stdio.h>
#include <string.h>

#include "tests/support/target_folder.h"

#define OPTIONS(...) (&(vg_targets_options){__VA_ARGS__})

static vg_dataset *open_scans(vg_context *ctx) {
    return vg_dataset_open(ctx, in_folder("scans").text, &(vg_dataset_options){.unlabelled = true});
}

// The scans 001, 002 and 003 with this table.
static vg_dataset *three_with(vg_context *ctx, const char *table, const vg_targets_options *options) {
    write_text("table.csv", table);
    return vg_dataset_with_targets(vg_dataset_select(open_scans(ctx), (int64_t[]){0, 1, 2}, 3),
                                   in_folder("table.csv").text, options);
}

static vg_dataset *all_with(vg_context *ctx, const vg_targets_options *options) {
    return vg_dataset_with_targets(open_scans(ctx), in_folder("targets.csv").text, options);
}

static void expect_targets(vg_context *ctx, const vg_dataset *set, double first, double second, double third) {
    expect_ok(ctx);
    expect_near(vg_dataset_target(set, 0), first, 0);
    expect_near(vg_dataset_target(set, 1), second, 0);
    expect_near(vg_dataset_target(set, 2), third, 0);
}

static void a_table_reads_alike_however_it_was_saved(void **state) {
    static const char *const tables[] = {
        "case,age\n001,1.5\n002,-2\n003,1234.25\n",
        "\xEF\xBB\xBFsep=;\r\nStudy A, "
        "2024;exported\r\n;\r\nID;Age\r\n3;1.234,25\r\n1;1,5\r\n2;-2\r\n;\r\nTotal;1233,75\r\n",
        "age\tFile Name\r1.5\tscans/001.nii\r\xE2\x88\x92"
        "2\tC:\\scans\\002.NII.GZ\r1.23425E+03\t003.nrrd",
        ",Patient ID,age\n0,1.0,\"1.5\"\n1,2.0, -2 \n2,3.0,\"1,234.25\"\n",
        "Nummer;Alter\n1;1,5\n2;-2,0\n3;1 234,25\n"};
    make_target_folder(*state, "forms");
    for (int i = 0; i < COUNT_OF(tables); i++) {
        const vg_dataset *set = three_with(*state, tables[i], NULL);
        expect_targets(*state, set, 1.5, -2, 1234.25);
        assert_int_equal(vg_dataset_targets_info(set).task, VG_TASK_REGRESSION);
    }
}

static void classes_are_text_or_a_few_numbers(void **state) {
    vg_context *ctx = *state;
    make_target_folder(ctx, "classes");
    const vg_dataset *set = three_with(ctx, "case,site,label\n1,a,well\n2,b,\"ill, very\"\n3,c,Well\n", NULL);
    expect_targets(ctx, set, 2, 1, 0);
    assert_string_equal(vg_dataset_class_name(set, 1), "ill, very");
    assert_non_null(
        strstr(vg_dataset_warning(set), "\"Well\" and \"well\" (line 2) are taken for two classes"));
    const char *grades = "case;grade\n1;10\n2;2,0\n3;0\n";
    set = three_with(ctx, grades, NULL);
    expect_targets(ctx, set, 2, 1, 0);
    assert_string_equal(vg_dataset_class_name(set, 1), "2");
    assert_non_null(strstr(vg_dataset_warning(set), "--task regression"));
    expect_targets(ctx, three_with(ctx, grades, OPTIONS(.task = VG_TASK_REGRESSION)), 10, 2, 0);
    const char *thousands = "case;volume\n1;1,250\n2;2,500\n3;30\n";
    expect_targets(ctx, three_with(ctx, thousands, OPTIONS(.decimal_mark = ',')), 1.25, 2.5, 30);
    expect_targets(ctx, three_with(ctx, thousands, OPTIONS(.decimal_mark = '.')), 1250, 2500, 30);
}

static void a_doubtful_table_is_refused_with_its_cause(void **state) {
    static const char *const faults[][2] = {
        {"case;volume\n1;1,250\n2;2,500\n3;30\n",
         "line 2: \"1,250\" in the column \"volume\" may have a decimal mark"},
        {"case,age\n1,61\n2,>90\n3,47\n", "line 3: \">90\" in the column \"age\" is no number"},
        {"case,age\n1,61,5\n2,3\n3,47\n", "line 2: has 3 columns, but the header has 2"},
        {"case,age,sex\n1,61,f\n", "--target-column among those of line 1: \"case\", \"age\", \"sex\""},
        {"id,file,label\n1,2,f\n", "several columns for the case"},
        {"case,label\n1,a\n2,b\n3,a\n001,b\n", "line 5: case 001 is listed twice, first on line 2"},
        {"case,label\n1,\n2,N/A\n3,a\n", "001 (line 2), 002 (line 3); --skip-unlabelled"},
        {"1,a\n2,b\n3,a\n", "1 case(s) have no row"},
        {"case,label\nx,a\n", "has x (line 2), but the cases have names such as 001"},
        {"case,label\n1,gro\xDF\n2,b\n3,b\n", "in UTF-8"},
        {"case,label\n", "rows below it"},
        {"case,label,subject\n1,a,p\n2,b,\n3,a,q\n", "line 3: case 002 has no subject"},
        {"case,label,subject\n1,a,p\n2,b,NA\n3,a,NA\n", "line 3: case 002 has no subject"},
        {"case,label,fold\n1,a,0\n2,b,test\n3,a,1\n", "needs a whole fold number, but has \"test\""},
        {"case,label,subject,fold\n1,a,07,0\n2,b,8,0\n3,a,7,1\n", "fold 0 holds out 001 but trains on 003"}};
    make_target_folder(*state, "faults");
    for (int i = 0; i < COUNT_OF(faults); i++) {
        assert_null(three_with(*state, faults[i][0], NULL));
        expect_error(*state, VG_ERROR_FORMAT, "table.csv", faults[i][1]);
    }
    const vg_dataset *set = three_with(*state, "case,label\n1,\n2,a\n3,b\n", OPTIONS(.skip_unlabelled = true));
    assert_int_equal(vg_dataset_count(set), 2);
    assert_non_null(strstr(vg_dataset_warning(set), "left out: 001 (line 2)"));
}

static void refuse_repeated(vg_context *ctx, const char *piece, int times, const char *limit) {
    FILE *file = fopen(in_folder("large.csv").text, "we");
    assert_non_null(file);
    for (int i = 0; i < times; i++) fputs(piece, file);
    fclose(file);
    assert_null(vg_dataset_with_targets(open_scans(ctx), in_folder("large.csv").text, NULL));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, limit);
}

static void a_table_has_limits(void **state) {
    make_target_folder(*state, "limits");
    refuse_repeated(*state, "a,", 1025, "more columns than the limit of 1024");
    refuse_repeated(*state, "\n\n\n\n\n\n\n\n", (1 << 18) + 1, "lines, but the limit is 2097152");
    refuse_repeated(*state, ",,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,", 1 << 19, "cells, but the limit is 16777216");
}

static void folds_are_stratified_and_keep_subjects_whole(void **state) {
    vg_context *ctx = *state;
    make_target_folder(ctx, "folds");
    const vg_dataset *set = all_with(ctx, OPTIONS(.target_column = "SIZE", .subject_column = ""));
    int held[5][3] = {0};
    for (int i = 0; i < TARGET_SCANS; i++) held[vg_dataset_fold(set, i)][(int)vg_dataset_target(set, i)]++;
    for (int i = 0; i < 15; i++) assert_in_range(held[i / 3][i % 3], 1, 2);
    set = all_with(ctx, OPTIONS(.target_column = "depth", .task = VG_TASK_REGRESSION));
    assert_string_equal(vg_dataset_subject(set, 3), "p1");
    for (int i = 0; i < TARGET_SCANS; i += 2)
        assert_int_equal(vg_dataset_fold(set, i), vg_dataset_fold(set, i + 1));
    for (int fold = 0; fold < 5; fold++) assert_int_equal(vg_dataset_count(vg_dataset_held_out(set, fold)), 4);

    write_text("splits_final.json", "[{\"train\": [\"c0\", \"c2\"], \"val\": [\"c1\"]}]");
    write_text("table.csv", "case,subject,label\nc0,p,a\nc1,p,b\nc2,q,a\n");
    vg_dataset_with_targets(vg_dataset_open(ctx, in_folder("").text, &(vg_dataset_options){.unlabelled = true}),
                            in_folder("table.csv").text, OPTIONS(.skip_unlabelled = true));
    expect_error(ctx, VG_ERROR_FORMAT, "splits_final.json splits the subject p",
                 "holds out c1 but trains on c0");
}

static void a_shape_is_not_scaled_by_its_size(void **state) {
    vg_context *ctx = *state;
    make_target_folder(ctx, "shapes");
    const char *table = "case,label\n1,a\n2,b\n3,a\n";
    for (const char *const *file = (const char *[]){"scans/001.nii", "scans/002.nii", "scans/003.nii", NULL};
         *file; file++) {
        assert_int_equal(vg_dataset_survey(three_with(ctx, table, NULL)).normalizations[0],
                         VG_NORMALIZE_Z_SCORE);
        vg_nifti_write(vg_randint(ctx, VG_U8, VG_SHAPE(4, 4, 4), 0, 2), in_folder(*file).text, NULL);
    }
    assert_int_equal(vg_dataset_survey(three_with(ctx, table, NULL)).normalizations[0], VG_NORMALIZE_MIN_MAX);
}

static void scores_have_their_textbook_values(void **state) {
    vg_context *ctx = *state;
    vg_tensor probabilities =
        tensor_of(ctx, VG_F32, VG_SHAPE(4, 3), VALUES(.9, .1, 0, .6, .4, 0, .3, .7, 0, .4, .6, 0));
    vg_target_scores scores =
        vg_score_targets(probabilities, tensor_of(ctx, VG_U8, VG_SHAPE(4), VALUES(0, 0, 0, 1)));
    expect_near(scores.auc, 2.0 / 3, 1e-12);
    expect_near(scores.accuracy, 0.75, 0);
    expect_near(scores.balanced_accuracy, 5.0 / 6, 1e-12);
    assert_true(isnan(scores.mae) &&
                isnan(vg_score_targets(probabilities, vg_zeros(ctx, VG_U8, VG_SHAPE(4))).auc));
    scores = vg_score_targets(tensor_of(ctx, VG_F32, VG_SHAPE(3, 1), VALUES(1, 3, 8)),
                              tensor_of(ctx, VG_F32, VG_SHAPE(3), VALUES(2, 3, 4)));
    expect_near(scores.mae, 5.0 / 3, 1e-12);
    expect_near(scores.rmse, sqrt(17.0 / 3), 1e-12);
    expect_near(scores.r2, -7.5, 1e-12);
    vg_score_targets(probabilities, vg_full(ctx, VG_U8, VG_SHAPE(4), 3));
    expect_error(ctx, VG_ERROR_ARGUMENT, "is 3, which is none of the 3 classes");
    vg_score_targets(probabilities, vg_zeros(ctx, VG_U8, VG_SHAPE(5)));
    expect_error(ctx, VG_ERROR_SHAPE, "[4,3] and [5]");
}

static void a_model_is_planned_fed_and_asked_from_c(void **state) {
    vg_context *ctx = *state;
    make_target_folder(ctx, "model");
    const vg_dataset *set = all_with(ctx, OPTIONS(.target_column = "depth", .task = VG_TASK_REGRESSION));
    const vg_survey survey = vg_dataset_survey(set);
    vg_plan plan = {.width = 4, .batch = 3};
    assert_true(vg_plan_take_targets(ctx, &plan, set));
    assert_true(vg_plan_complete(ctx, &plan, &survey, &(vg_plan_options){.patch_voxels = 64}));
    assert_true(plan.patch[0] == 4 && plan.preprocessing.spacing[2] == 2 && vg_plan_outputs(&plan) == 1);
    expect_near(plan.target_mean, 3.6, 1e-12);
    const vg_loader_options loading = vg_plan_loading(&plan);
    vg_loader *loader = vg_loader_create(vg_dataset_select(set, (int64_t[]){1}, 1), &loading);
    expect_values(vg_loader_batch(loader, 0).labels, 0, VALUES(5.5, 5.5, 5.5));

    // A scan of two patches gets the mean of their answers, and a smaller one lies in the middle of its patch.
    vg_module *model = vg_plan_model(ctx, &plan);
    vg_tensor front = vg_randn(ctx, VG_F32, VG_SHAPE(1, 8, 8, 8)),
              back = vg_randn(ctx, VG_F32, VG_SHAPE(1, 8, 8, 8));
    plan.preprocessing.keep_intensities = true;
    const double halves = vg_item(vg_predict_target(model, &plan, front, NULL)) +
                          vg_item(vg_predict_target(model, &plan, back, NULL));
    expect_values(vg_predict_target(model, &plan, vg_cat(ctx, (vg_tensor[]){front, back}, 2, 1), NULL), 1e-4,
                  VALUES(halves / 2));
    expect_values(
        vg_predict_target(model, &plan, vg_slice(front, 1, 0, 4, 1), NULL), 1e-4,
        VALUES(vg_item(vg_predict_target(
            model, &plan, vg_pad(vg_slice(front, 1, 0, 4, 1), (int64_t[]){0, 0, 0, 0, 2, 2}, 6, NULL), NULL))));
    assert_true(vg_module_is_training(model));

    char text[VG_PLAN_BYTES];
    assert_true(vg_plan_to_json(ctx, &plan, text, sizeof text));
    assert_non_null(strstr(text, "\"network\":\"resnet\"")); // version 1.0.0 reads only "unet"
    assert_false(vg_predictor_add(vg_predictor_create(ctx, NULL), model, &plan));
    expect_error(ctx, VG_ERROR_ARGUMENT, "one value for each scan and no mask");
    const vg_predict_options predicting = vg_plan_prediction(&plan);
    vg_predict(model, front, NULL, &predicting);
    expect_error(ctx, VG_ERROR_SHAPE, "[1,1]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_table_reads_alike_however_it_was_saved),
        CONTEXT_TEST(classes_are_text_or_a_few_numbers),
        CONTEXT_TEST(a_doubtful_table_is_refused_with_its_cause),
        CONTEXT_TEST(a_table_has_limits),
        CONTEXT_TEST(folds_are_stratified_and_keep_subjects_whole),
        CONTEXT_TEST(a_shape_is_not_scaled_by_its_size),
        CONTEXT_TEST(scores_have_their_textbook_values),
        CONTEXT_TEST(a_model_is_planned_fed_and_asked_from_c),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
