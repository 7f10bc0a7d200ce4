// Training on thick slices, flat images and scans with an empty border, with a time limit or as a dry run.
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define AT(name) in_folder(name).text
#define VOXGRAD(...) RUN("voxgrad", __VA_ARGS__)
#define TRAIN(out, ...) \
    VOXGRAD("train", AT(""), "--out", AT(out), "--width", "4", "--rate", "0.03", "--json", __VA_ARGS__)

enum { SIDE = 32, MOST_SLICES = 4 };

// A bright square, which is class 1, on grey. Within the slices, `border` voxels of zeros surround that.
static void make_squares(vg_context *ctx, const char *folder, int slices, int border) {
    make_scan_folder(ctx, folder);
    for (int i = 0; i < SCANS; i++) {
        float image[MOST_SLICES * SIDE * SIDE];
        uint8_t labels[MOST_SLICES * SIDE * SIDE];
        for (int at = 0; at < slices * SIDE * SIDE; at++) {
            const int x = at % SIDE, y = at / SIDE % SIDE;
            labels[at] = x >= 10 + i && x < 18 + i && y >= 10 && y < 20;
            image[at] = x < border || x >= SIDE - border || y < border || y >= SIDE - border
                            ? 0
                            : 100 + 50.0f * (float)labels[at];
        }
        const vg_nifti_geometry grid = {.spacing = {1, 1, 5}};
        char name[32];
        snprintf(name, sizeof name, "imagesTr/c%d.nii.gz", i);
        vg_nifti_write(vg_from_data(ctx, VG_F32, VG_SHAPE(slices, SIDE, SIDE), image), AT(name), &grid);
        snprintf(name, sizeof name, "labelsTr/c%d.nii.gz", i);
        vg_nifti_write(vg_from_data(ctx, VG_U8, VG_SHAPE(slices, SIDE, SIDE), labels), AT(name), &grid);
    }
}

static double number_at(outcome result, const char *within, const char *key) {
    expect_outcome(result, 0, "{", "");
    json_t *root = json_loads(result.out, 0, NULL);
    const double number =
        json_number_value(json_object_get(*within ? json_object_get(root, within) : root, key));
    json_decref(root);
    return number;
}

static void expect_learnt(outcome result, const char *plan_part) {
    expect_outcome(result, 0, "{", plan_part);
    if (!(number_at(result, "held_out", "mean_dice") > 0.9)) fail_msg("%s", result.out);
}

static vg_tensor weight_in(vg_context *ctx, const char *model, const char *name) {
    return vg_parameter(vg_plan_load(ctx, AT(model), NULL), name);
}

static void deep_supervision_trains_the_coarser_heads_of_a_residual_network(void **state) {
    vg_context *ctx = *state;
    make_squares(ctx, "thick", MOST_SLICES, 0);
    expect_learnt(TRAIN("deep", "--steps", "60", "--deep-supervision", "--residual"),
                  "residual U-Net of 4 stages");
    expect_outcome(TRAIN("start", "--steps", "1", "--residual"), 0, "{", "");
    // The heads are numbered from the coarsest, which has no weight in the loss.
    expect_identical(weight_in(ctx, "deep/model.safetensors", "decoder.seg_layers.0.weight"),
                     weight_in(ctx, "start/model.safetensors", "decoder.seg_layers.0.weight"));
    vg_tensor logits[2], image = vg_nifti_read(ctx, AT("imagesTr/c0.nii.gz"), NULL, NULL);
    image =
        vg_instance_norm(vg_reshape(image, VG_SHAPE(1, 1, MOST_SLICES, SIDE, SIDE)), VG_NONE, VG_NONE, NULL);
    vg_forward_many(vg_plan_load(ctx, AT("deep/model.safetensors"), NULL), (vg_tensors){&image, 1}, logits, 2);
    vg_tensor labels = vg_slice(
        vg_slice(vg_nifti_read(ctx, AT("labelsTr/c0.nii.gz"), NULL, NULL), 2, 1, SIDE, 2), 3, 1, SIDE, 2);
    vg_class_score scores[2];
    vg_score_mask(vg_argmax(logits[1], VG_AXES(1), false), labels, 2, scores,
                  &(vg_score_options){.no_distances = true});
    assert_true(scores[1].dice > 0.85);

    expect_outcome(TRAIN("deep", "--resume", "--residual", "--deep-supervision"), 0, "{", "resuming");
    expect_outcome(TRAIN("start", "--resume", "--deep-supervision"), 1, "", "change \"deep_supervision\"");
    expect_outcome(VOXGRAD("export", AT("deep"), "--out", AT("deep.onnx")), 0, "saved", "");
    expect_outcome(VOXGRAD("predict", AT("deep.onnx"), AT("imagesTr"), "--out", AT("masks")), 0, AT("masks"),
                   "");
    expect_outcome(VOXGRAD("finetune", AT("deep"), AT(""), "--out", AT("tuned"), "--steps", "2"), 0, "class",
                   "deeply");
}

static void flat_images_with_an_empty_border_are_cropped(void **state) {
    make_squares(*state, "flat", 1, 8);
    const outcome result = TRAIN("run", "--steps", "60");
    expect_learnt(result, "patch     1x16x16 voxels of 1x1 mm in each slice");
    expect_outcome(result, 0, "{", "cropping  to the voxels that are not 0");
    expect_outcome(VOXGRAD("predict", AT("run"), AT(""), "--out", AT("masks"), "--fold", "0"), 0, AT("masks"),
                   "");
    expect_near(number_at(VOXGRAD("evaluate", AT("masks"), AT(""), "--json"), "", "mean_dice"),
                number_at(result, "held_out", "mean_dice"), 1e-9);
    const outcome tuned =
        VOXGRAD("finetune", AT("run"), AT(""), "--out", AT("tuned"), "--steps", "1", "--json");
    expect_outcome(tuned, 0, "{", "1x1 mm in each slice");
    expect_near(number_at(tuned, "plan", "batch"), 16, 0);
    expect_outcome(VOXGRAD("gradcheck", AT("run"), "--json"), 0, "{", "");
}

static void a_dry_run_writes_nothing(void **state) {
    make_squares(*state, "dry", MOST_SLICES, 0);
    const outcome result = TRAIN("run", "--dry-run");
    assert_true(number_at(result, "", "seconds") >=
                number_at(result, "plan", "steps") * number_at(result, "", "seconds_per_step"));
    assert_true(number_at(result, "", "step_bytes") > 4 * MOST_SLICES * SIDE * SIDE &&
                strstr(result.out, "\"stages\""));
    assert_int_equal(access(AT("run"), F_OK), -1);
    const outcome text = VOXGRAD("train", AT(""), "--dry-run", "--width", "2");
    expect_outcome(text, 0, "network   plain U-Net of 4 stages", "");
    assert_non_null(strstr(text.out, "kernel 1x3x3, stride 1x2x2"));
    expect_outcome(VOXGRAD("train", AT("")), 2, "", "--out");
}

// The number of steps depends on the machine and its load, and a very slow one may need a larger budget.
static void a_time_limit_stores_its_steps_and_changes_no_bit(void **state) {
    make_squares(*state, "timed", MOST_SLICES, 0);
    expect_outcome(TRAIN("run", "--time", "1e-9"), 1, "", "--time leaves 0.0 s");
    expect_outcome(TRAIN("run", "--time", "1", "--steps", "1"), 2, "", "either");
    char minutes[16], steps[16];
    outcome timed = {.status = 1};
    for (int seconds = 1; timed.status == 1 && seconds < 1000; seconds *= 2) {
        snprintf(minutes, sizeof minutes, "%de-2", 2 * seconds);
        timed = TRAIN("run", "--time", minutes);
    }
    snprintf(steps, sizeof steps, "%.0f", number_at(timed, "plan", "steps"));
    expect_outcome(TRAIN("same", "--steps", steps), 0, "{", "");
    assert_true(same_files(AT("run/model.safetensors"), AT("same/model.safetensors")));
    expect_near(number_at(TRAIN("run", "--time", "100", "--resume"), "plan", "steps"),
                number_at(timed, "plan", "steps"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(deep_supervision_trains_the_coarser_heads_of_a_residual_network),
        CONTEXT_TEST(flat_images_with_an_empty_border_are_cropped),
        CONTEXT_TEST(a_dry_run_writes_nothing),
        CONTEXT_TEST(a_time_limit_stores_its_steps_and_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
