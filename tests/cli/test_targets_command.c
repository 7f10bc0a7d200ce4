// Classification and regression from the command.
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/target_folder.h"

#define AT(name) in_folder(name).text
#define VOXGRAD(...) RUN("voxgrad", __VA_ARGS__)
#define SIZES "--targets", AT("targets.csv"), "--target-column", "size"
#define DEPTHS "--targets", AT("targets.csv"), "--target-column", "depth", "--task", "regression"
#define TRAIN(out, ...)                                                                              \
    VOXGRAD("train", AT("scans"), "--out", AT(out), "--width", "4", "--levels", "2", "--batch", "8", \
            __VA_ARGS__)
#define PREDICT(model, out, ...) VOXGRAD("predict", AT(model), AT("scans"), "--out", AT(out), __VA_ARGS__)

// `within` may be NULL.
static double number_in(outcome result, const char *within, const char *key) {
    expect_outcome(result, 0, "{", "");
    json_t *root = json_loads(result.out, 0, NULL);
    const json_t *found = json_object_get(within ? json_object_get(root, within) : root, key);
    assert_true(json_is_number(found));
    const double number = json_number_value(found);
    json_decref(root);
    return number;
}

static void expect_in_file(const char *name, const char *text) {
    const file_bytes bytes = bytes_of_file(AT(name));
    position_of(&bytes, text);
}

static void a_classifier_learns_and_keeps_its_answers_in_every_form(void **state) {
    make_target_folder(*state, "classifier");
    const outcome trained = TRAIN("run", SIZES, "--steps", "100", "--rate", "0.02", "--json");
    expect_outcome(trained, 0, "{", "class 1   thick: 7 case(s)");
    assert_true(number_in(trained, "held_out", "auc") > 0.9);
    expect_in_file("run/log.csv", "seconds,held_out_auc\n");
    expect_in_file("run/curves.svg", "AUC on held-out scans");
    expect_outcome(VOXGRAD("inspect", AT("run")), 0, "network   ResNet of width 4", "");
    expect_outcome(VOXGRAD("quantize", AT("run"), "--out", AT("small.gguf"), "--json"), 0, "{", "");
    expect_outcome(VOXGRAD("export", AT("run"), "--out", AT("net.onnx")), 0, "saved", "");
    for (const char *const *model = (const char *[]){"run", "small.gguf", "net.onnx", NULL}; *model; model++) {
        expect_outcome(PREDICT(*model, "out", "--overwrite"), 0, AT("out/predictions.csv"), "");
        const outcome scored =
            VOXGRAD("evaluate", AT("out"), AT("targets.csv"), "--target-column", "size", "--json");
        assert_true(number_in(scored, NULL, "auc") > 0.9 && number_in(scored, NULL, "count") == TARGET_SCANS);
    }
    expect_in_file(
        "out/predictions.csv",
        "case,prediction,\"probability_medium\",\"probability_thick\",\"probability_thin\"\n\"001\",");

    expect_outcome(VOXGRAD("finetune", AT("run"), AT("scans"), "--out", AT("tuned"), DEPTHS, "--steps", "2"), 0,
                   "cases", "another task than the model, so the head starts anew");
    expect_outcome(PREDICT("tuned", "both", "--ensemble", AT("run")), 1, "",
                   "another task than the first model");
    expect_outcome(VOXGRAD("finetune", AT("run"), AT("scans"), "--out", AT("other"), "--targets",
                           AT("targets.csv"), "--target-column", "depth", "--steps", "2"),
                   0, "cases", "other classes than the model, so the head starts anew");
    expect_outcome(VOXGRAD("finetune", AT("run"), AT(""), "--out", AT("masks")), 1, "",
                   "so it needs --targets");
    expect_outcome(PREDICT("run", "out", "--volumes"), 1, "", "need masks");
    expect_outcome(PREDICT("run", "targets.csv", "--overwrite"), 1, "", "is no table of predictions");
    expect_outcome(VOXGRAD("evaluate", AT("out"), AT("targets.csv"), "--target-column", "depth"), 1, "",
                   "\"1.5\" is none of the 3 classes");
}

static void a_regressor_learns_and_evaluate_finds_its_scores(void **state) {
    make_target_folder(*state, "regressor");
    const outcome trained = TRAIN("run", DEPTHS, "--steps", "100", "--rate", "0.02", "--json");
    assert_true(number_in(trained, "held_out", "r2") > 0.5);
    expect_outcome(PREDICT("run", "held.csv", DEPTHS, "--fold", "0"), 0, AT("held.csv"), "");
    const outcome scored =
        VOXGRAD("evaluate", AT("held.csv"), AT("targets.csv"), "--target-column", "depth", "--json");
    expect_outcome(scored, 0, "{", "16 row(s)");
    expect_near(number_in(scored, NULL, "rmse"), number_in(trained, "held_out", "rmse"), 1e-4);

    write_text("part.csv", "case;prediction\r\n001;7,5\r\n");
    expect_outcome(PREDICT("run", "part.csv", "--no-flips"), 1, "", "add --overwrite");
    write_text("scans/broken.nii", "");
    expect_outcome(PREDICT("run", "part.csv", "--resume"), 1, AT("part.csv"),
                   "1 of 20 cases have no prediction");
    expect_in_file("part.csv", "case,prediction\n\"001\",7.5\n\"002\",");
}

static void a_stopped_run_resumes_to_the_same_bits(void **state) {
    make_target_folder(*state, "stopped");
    const test_path scans = in_folder("scans"), table = in_folder("targets.csv"), out = in_folder("run");
    const char *const arguments[] = {
        "voxgrad", "train",   scans.text, "--targets", table.text, "--target-column",
        "size",    "--out",   out.text,   "--width",   "4",        "--levels",
        "2",       "--batch", "8",        "--steps",   "20",       NULL};
    int gate;
    const pid_t child = start_and_hold_run(arguments, out.text, &gate);
    // Without a held-out scan, it gets as far as its first scores.
    const vg_dataset *all =
        vg_dataset_with_targets(vg_dataset_open(*state, scans.text, &(vg_dataset_options){.unlabelled = true}),
                                table.text, &(vg_targets_options){.target_column = "size"});
    const char *held_out = vg_dataset_image_file(vg_dataset_held_out(all, 0), 1, 0);
    assert_int_equal(rename(held_out, AT("aside")), 0);
    close(gate);
    expect_outcome(wait_for_program(child), 1, "", "saved after step");
    assert_int_equal(rename(AT("aside"), held_out), 0);
    expect_outcome(TRAIN("run", DEPTHS, "--resume"), 1, "", "on other data");
    expect_outcome(TRAIN("run", SIZES, "--resume"), 0, "cases", "resuming after step");
    expect_outcome(TRAIN("whole", SIZES, "--steps", "20"), 0, "cases", "");
    assert_true(same_files(AT("run/model.safetensors"), AT("whole/model.safetensors")));
}

static void folds_are_summed_up_and_averaged(void **state) {
    make_target_folder(*state, "crossed");
    const outcome result =
        TRAIN("folds", DEPTHS, "--cross-validate", "--steps", "2", "--memory", "0.0002", "--json");
    expect_outcome(result, 0, "{", "several passes");
    char row[64];
    snprintf(row, sizeof row, "\nmean,%.10g,", number_in(result, "mean", "mae"));
    expect_in_file("folds/summary.csv", "fold,mae,rmse,r2\n0,");
    expect_in_file("folds/summary.csv", row);
    expect_outcome(PREDICT("folds", "two.csv", "--folds", "0,3"), 0, AT("two.csv"), "of 2 models");
    expect_outcome(PREDICT("folds/fold_3", "pair.csv", "--ensemble", AT("folds/fold_0")), 0, AT("pair.csv"),
                   "");
    assert_true(same_files(AT("two.csv"), AT("pair.csv")));
    expect_outcome(VOXGRAD("train", AT("scans"), "--out", AT("no")), 1, "", "add --targets");
    expect_outcome(VOXGRAD("train", AT("scans"), "--out", AT("no"), "--task", "regression"), 2, "",
                   "a table of targets");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_classifier_learns_and_keeps_its_answers_in_every_form),
        CONTEXT_TEST(a_regressor_learns_and_evaluate_finds_its_scores),
        CONTEXT_TEST(a_stopped_run_resumes_to_the_same_bits),
        CONTEXT_TEST(folds_are_summed_up_and_averaged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
