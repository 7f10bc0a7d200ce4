// `train --cross-validate`, and its folder as a model.
#include <jansson.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define AT(name) in_folder(name).text
#define VOXGRAD(...) RUN("voxgrad", __VA_ARGS__)
#define TRAIN(out, ...) \
    VOXGRAD("train", AT(""), "--out", AT(out), "--width", "4", "--levels", "1", "--steps", "10", __VA_ARGS__)

static void make_three_folds(vg_context *ctx, const char *name) {
    make_scan_folder(ctx, name);
    write_text("folds.csv", "case,fold\nc0,0\nc1,0\nc2,2\nc3,2\nc4,10\nc5,10\n");
}

static double number_in(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static void each_fold_is_the_run_that_it_would_be_alone(void **state) {
    make_three_folds(*state, "alone");
    const outcome result = TRAIN("folds", "--cross-validate", "--json");
    expect_outcome(result, 0, "{", "fold 10, number 3 of 3");
    expect_outcome(TRAIN("last", "--fold", "10"), 0, "class", "");
    assert_true(same_files(AT("folds/fold_10/model.safetensors"), AT("last/model.safetensors")));

    json_t *root = json_loads(result.out, 0, NULL), *folds = json_object_get(root, "folds");
    assert_true(json_array_size(folds) == 3 && number_in(json_array_get(folds, 1), "fold") == 2);
    double dice[3], mean = 0, variance = 0;
    for (size_t i = 0; i < 3; i++)
        mean += (dice[i] = number_in(json_object_get(json_array_get(folds, i), "held_out"), "mean_dice")) / 3;
    for (size_t i = 0; i < 3; i++) variance += (dice[i] - mean) * (dice[i] - mean) / 2;
    expect_near(number_in(root, "mean_dice"), mean, 1e-8);
    expect_near(number_in(root, "dice_deviation"), sqrt(variance), 1e-7);
    char row[64];
    snprintf(row, sizeof row, "\nmean,mean,\"\",%.10g\n", number_in(root, "mean_dice"));
    json_decref(root);
    const file_bytes summary = bytes_of_file(AT("folds/summary.csv"));
    assert_non_null(memmem(summary.data, summary.size, row, strlen(row)));
}

static void the_folder_is_an_ensemble(void **state) {
    make_three_folds(*state, "ensemble");
    const outcome result = TRAIN("folds", "--cross-validate");
    assert_non_null(strstr(result.out, "\nclass  fold 0   fold 2   fold 10  mean"));
    expect_outcome(VOXGRAD("predict", AT("folds"), AT("imagesTr"), "--out", AT("all")), 0, AT("all"),
                   "of 3 models");
    expect_outcome(VOXGRAD("predict", AT("folds"), AT("imagesTr"), "--out", AT("two"), "--folds", "0,10",
                           "--probabilities"),
                   0, AT("two"), "of 2 models");
    expect_outcome(VOXGRAD("predict", AT("folds/fold_0"), AT("imagesTr"), "--out", AT("pair"), "--ensemble",
                           AT("folds/fold_10"), "--probabilities"),
                   0, AT("pair"), "");
    assert_true(same_files(AT("two/probabilities/c0.nii.gz"), AT("pair/probabilities/c0.nii.gz")));
    expect_outcome(VOXGRAD("predict", AT("folds"), AT("imagesTr"), "--out", AT("no"), "--folds", "1"), 1, "",
                   "has no fold_1");
    expect_outcome(VOXGRAD("predict", AT("folds"), AT(""), "--out", AT("seen"), "--fold", "0"), 0, AT("seen"),
                   "fold_2 seems to have been trained on 2 of these");
    assert_null(strstr(
        VOXGRAD("predict", AT("folds"), AT(""), "--out", AT("unseen"), "--fold", "0", "--folds", "0").err,
        "warning"));
    expect_outcome(
        VOXGRAD("predict", AT("folds"), AT("imagesTr"), "--out", AT("all"), "--overwrite", "--format", "mha"),
        1, "", "c0.nii.gz is in another format");
    expect_outcome(VOXGRAD("inspect", AT("folds")), 0, "fold      ", "");
    expect_outcome(VOXGRAD("export", AT("folds"), "--out", AT("a.onnx")), 1, "", "has 3 folds");
    expect_outcome(VOXGRAD("export", AT("folds"), "--out", AT("a.onnx"), "--folds", "2"), 0, "saved", "");
    assert_int_equal(remove(AT("folds/fold_2/model.safetensors")), 0);
    expect_outcome(VOXGRAD("predict", AT("folds"), AT("imagesTr"), "--out", AT("no")), 1, "",
                   "fold_2 has no finished model");
}

static void it_resumes_and_is_replaced_only_on_request(void **state) {
    make_three_folds(*state, "again");
    expect_outcome(TRAIN("folds/fold_2", "--fold", "2"), 0, "class", "");
    expect_outcome(TRAIN("folds", "--cross-validate"), 1, "", "holds a cross-validation; add --resume");
    expect_outcome(TRAIN("folds", "--overwrite"), 1, "", "add --cross-validate");
    expect_outcome(TRAIN("folds/fold_2", "--cross-validate", "--overwrite"), 1, "", "holds a single run");
    expect_outcome(TRAIN("folds", "--cross-validate", "--fold", "0"), 2, "", "either");
    expect_outcome(TRAIN("folds", "--cross-validate", "--resume", "--width", "2"), 1, "",
                   "fold_2 in \"width\"; repeat");
    expect_outcome(TRAIN("folds", "--cross-validate", "--resume"), 0, "class", "resuming after step 10");
    write_text("folds.csv", "case,fold\nc0,0\nc1,0\nc2,2\nc3,2\nc4,2\nc5,2\n");
    expect_outcome(TRAIN("folds", "--cross-validate", "--overwrite"), 0, "class", "number 2 of 2");
    assert_int_equal(access(AT("folds/fold_10"), F_OK), -1);
}

static void a_killed_overwrite_leaves_no_older_fold(void **state) {
    make_three_folds(*state, "killed");
    expect_outcome(TRAIN("folds/fold_2", "--fold", "2"), 0, "class", "");
    const pid_t child = start_program(
        environ, (const char *[]){"voxgrad", "train", AT(""), "--out", AT("folds"), "--width", "1", "--steps",
                                  "100000000", "--save-every", "1", "--cross-validate", "--overwrite", NULL});
    wait_for_file(AT("folds/fold_0/checkpoint.safetensors"));
    kill(child, SIGKILL);
    wait_for_program(child);
    assert_int_equal(access(AT("folds/fold_2"), F_OK), -1);
}

static void splits_that_hold_out_the_same_cases_are_all_run(void **state) {
    make_scan_folder(*state, "splits");
    expect_outcome(TRAIN("before", "--fold", "1"), 0, "class", "");
    write_text("splits_final.json",
               "[{\"train\": [\"c1\"], \"val\": [\"c0\"]}, {\"train\": [\"c2\"], \"val\": [\"c0\"]}]");
    expect_outcome(TRAIN("folds", "--cross-validate"), 0, "class", "fold 1, number 2 of 2");
    assert_null(strstr(VOXGRAD("predict", AT("folds"), AT(""), "--out", AT("unseen"), "--fold", "1").err,
                       "trained on"));
    expect_outcome(VOXGRAD("predict", AT("before"), AT(""), "--out", AT("other"), "--fold", "1"), 0,
                   AT("other"), "trained without a splits_final.json");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_fold_is_the_run_that_it_would_be_alone),
        CONTEXT_TEST(the_folder_is_an_ensemble),
        CONTEXT_TEST(it_resumes_and_is_replaced_only_on_request),
        CONTEXT_TEST(a_killed_overwrite_leaves_no_older_fold),
        CONTEXT_TEST(splits_that_hold_out_the_same_cases_are_all_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
