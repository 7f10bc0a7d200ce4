// What `voxgrad predict` makes beside masks, and how it takes ensembles, limits and interruptions.
#include <jansson.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define PREDICT(model, out, ...)                                                                       \
    RUN("voxgrad", "predict", in_folder(model).text, in_folder("").text, "--out", in_folder(out).text, \
        __VA_ARGS__)

// A U-Net with random weights and these classes, whose head is scaled so that it finds each of them.
static void save_model(vg_context *ctx, const char *file, uint64_t seed, vg_plan plan) {
    plan.width = 4;
    plan.levels = plan.channels = plan.batch = plan.steps = 1;
    if (!plan.patch[0]) memcpy(plan.patch, (int64_t[]){4, 4, 8}, sizeof plan.patch);
    vg_seed(ctx, seed);
    vg_module *model = vg_plan_model(ctx, &plan);
    vg_assign(vg_parameter(model, "head.weight"), vg_mul_scalar(vg_parameter(model, "head.weight"), 8));
    char text[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, &plan, text, sizeof text);
    vg_module_save(model, in_folder(file).text,
                   &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}});
    expect_ok(ctx);
}

static vg_tensor volume_in(vg_context *ctx, const char *name) {
    return vg_nifti_read(ctx, in_folder(name).text, NULL, NULL);
}

static vg_tensor where_it_is(vg_tensor mask, double label) {
    return vg_cast(vg_eq(mask, vg_full(vg_context_of(mask), VG_F32, VG_SCALAR, label)), VG_F32);
}

static vg_tensor largest_part(vg_tensor mask) {
    vg_tensor largest = vg_keep_largest_components(vg_reshape(mask, VG_SHAPE(DEPTH, HEIGHT, WIDTH)), NULL);
    return vg_reshape(vg_cast(largest, VG_F32), vg_shape_of(mask));
}

static void expect_in_file(const char *name, const char *part) {
    const file_bytes bytes = bytes_of_file(in_folder(name).text);
    if (!memmem(bytes.data, bytes.size, part, strlen(part))) fail_msg("%s lacks %s", name, part);
}

static void each_kind_of_file_agrees_with_the_mask(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "kinds");
    const char *const names[] = {"background", "left lung", "../=up", "LEFT_LUNG", "=1+1"};
    save_model(ctx, "model.gguf", 1, (vg_plan){.classes = 5, .class_names = names});
    expect_outcome(PREDICT("model.gguf", "out", "--probabilities", "--per-class", "--volumes", "--png"), 0,
                   in_folder("out/c0.nii.gz").text, "");
    vg_tensor mask = volume_in(ctx, "out/c2.nii.gz"),
              probabilities = volume_in(ctx, "out/probabilities/c2.nii.gz");
    expect_identical(vg_cast(vg_argmax(probabilities, VG_AXES(0), true), VG_F32), mask);
    expect_near(vg_item(vg_sum(probabilities)), DEPTH * HEIGHT * WIDTH, 1e-2);
    static const char *const files[] = {"left_lung", "class_2", "class_3", "class_4"};
    static const char *const cells[] = {"left lung", "../=up", "LEFT_LUNG", "'=1+1"};
    for (int label = 1; label < 5; label++) {
        char text[128];
        snprintf(text, sizeof text, "out/classes/c2/%s.nii.gz", files[label - 1]);
        expect_identical(volume_in(ctx, text), where_it_is(mask, label));
        // A voxel of the folder's scans is 0.5 x 1 x 2 mm.
        const double voxels = vg_item(vg_sum(where_it_is(mask, label)));
        snprintf(text, sizeof text, "\n\"c2\",%d,\"%s\",%g,%g\n", label, cells[label - 1], voxels,
                 voxels / 1000);
        expect_in_file("out/volumes.csv", text);
    }
    expect_outcome(RUN("voxgrad", "evaluate", in_folder("out").text, in_folder("").text), 0, "class ", "");

    expect_outcome(PREDICT("model.gguf", "largest", "--largest-component"), 0, in_folder("largest").text, "");
    assert_true(vg_item(vg_sum(largest_part(mask))) < vg_item(vg_sum(mask)));
    expect_identical(volume_in(ctx, "largest/c2.nii.gz"), largest_part(mask));
}

static void a_regions_file_covers_all_of_its_labels(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "regions");
    const vg_region regions[] = {{"organ", 1, (const int64_t[]){1, 2}, .member_count = 2},
                                 {"tumour", 2, (const int64_t[]){2}, .member_count = 1}};
    save_model(ctx, "model.gguf", 4,
               (vg_plan){.classes = 3, .sigmoid = true, .regions = regions, .region_count = 2});
    // Noise gives regions of many parts.
    vg_nifti_write(vg_randn(ctx, VG_F32, VG_SHAPE(DEPTH, HEIGHT, WIDTH)), in_folder("imagesTr/c0.nii.gz").text,
                   NULL);
    expect_outcome(PREDICT("model.gguf", "out", "--per-class"), 0, in_folder("out").text, "");
    vg_tensor mask = volume_in(ctx, "out/c0.nii.gz"), tumour = where_it_is(mask, 2);
    assert_true(vg_item(vg_sum(tumour)) > 0 && vg_item(vg_sum(where_it_is(mask, 1))) > 0);
    expect_identical(volume_in(ctx, "out/classes/c0/tumour.nii.gz"), tumour);
    vg_tensor organ = vg_add(tumour, where_it_is(mask, 1));
    expect_identical(volume_in(ctx, "out/classes/c0/organ.nii.gz"), organ);

    // The organ loses only what lies outside its own largest part, and the tumour's other parts become organ.
    expect_outcome(PREDICT("model.gguf", "largest", "--per-class", "--largest-component"), 0,
                   in_folder("largest").text, "");
    organ = largest_part(organ);
    expect_identical(volume_in(ctx, "largest/classes/c0/organ.nii.gz"), organ);
    tumour = vg_mul(tumour, organ);
    assert_true(vg_item(vg_sum(largest_part(tumour))) < vg_item(vg_sum(tumour)));
    expect_identical(volume_in(ctx, "largest/classes/c0/tumour.nii.gz"), largest_part(tumour));
}

static void an_ensemble_averages_its_runs(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "ensemble");
    save_model(ctx, "a.gguf", 1, (vg_plan){.classes = 3});
    save_model(ctx, "b.gguf", 2, (vg_plan){.classes = 3});
    save_model(ctx, "c.gguf", 3,
               (vg_plan){.classes = 3, .patch = {6, 6, 6}, .preprocessing.spacing = {2, 1.5, 1}});
    save_model(ctx, "other.gguf", 4, (vg_plan){.classes = 4});
    vg_tensor sum = vg_zeros(ctx, VG_F32, VG_SCALAR);
    for (const char *const *name = (const char *[]){"a.gguf", "b.gguf", "c.gguf", NULL}; *name; name++) {
        expect_outcome(PREDICT(*name, "one", "--probabilities", "--overwrite"), 0, in_folder("one").text, "");
        sum = vg_add(sum, volume_in(ctx, "one/probabilities/c1.nii.gz"));
    }
    expect_outcome(PREDICT("a.gguf", "all", "--probabilities", "--ensemble", in_folder("c.gguf").text,
                           "--ensemble", in_folder("b.gguf").text),
                   0, in_folder("all").text, "ensemble  of 3 models");
    assert_true(relative_rms(vg_mul_scalar(volume_in(ctx, "all/probabilities/c1.nii.gz"), 3), sum) < 1e-6);
    expect_outcome(PREDICT("a.gguf", "none", "--ensemble", in_folder("other.gguf").text), 1, "", "other.gguf");
    assert_int_equal(access(in_folder("none").text, F_OK), -1);
}

static void resuming_makes_just_what_is_missing(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "resume");
    save_model(ctx, "model.gguf", 1, (vg_plan){.classes = 3});
    expect_outcome(PREDICT("model.gguf", "whole", "--volumes", "--png"), 0, in_folder("whole").text, "");
    expect_outcome(PREDICT("model.gguf", "out", "--volumes", "--png"), 0, in_folder("out").text, "");
    assert_int_equal(unlink(in_folder("out/c1.nii.gz").text) + unlink(in_folder("out/c4.png").text), 0);
    expect_outcome(PREDICT("model.gguf", "out", "--png"), 1, "", "--resume");
    const outcome result = PREDICT("model.gguf", "out", "--volumes", "--png", "--resume", "--json");
    expect_outcome(result, 0, "{", "4 scans done, and 2 to go");
    json_t *root = json_loads(result.out, 0, NULL);
    assert_true(json_array_size(json_object_get(root, "masks")) == 1 &&
                json_array_size(json_object_get(root, "kept")) == 5);
    json_decref(root);
    assert_true(same_files(in_folder("out/c1.nii.gz").text, in_folder("whole/c1.nii.gz").text) &&
                same_files(in_folder("out/c4.png").text, in_folder("whole/c4.png").text) &&
                same_files(in_folder("out/volumes.csv").text, in_folder("whole/volumes.csv").text));
    expect_outcome(PREDICT("model.gguf", "out", "--resume"), 0, "", "6 scans done, and 0 to go");
    expect_outcome(PREDICT("model.gguf", "out", "--resume", "--overwrite"), 2, "", "either");
}

static void resuming_keeps_a_corrected_mask_and_makes_its_other_files(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "corrected");
    save_model(ctx, "model.gguf", 1, (vg_plan){.classes = 3});
    expect_outcome(PREDICT("model.gguf", "out", "--no-flips"), 0, in_folder("out").text, "");
    vg_tensor corrected = volume_in(ctx, "labelsTr/c1.nii.gz");
    vg_nifti_write(corrected, in_folder("out/c1.nii.gz").text, NULL);
    vg_nifti_write(vg_zeros(ctx, VG_U8, VG_SHAPE(WIDTH, HEIGHT, DEPTH)), in_folder("out/c2.nii.gz").text, NULL);
    expect_outcome(PREDICT("model.gguf", "out", "--resume", "--per-class"), 1, "",
                   "has another size than its scan");
    expect_identical(volume_in(ctx, "out/c1.nii.gz"), corrected);
    expect_identical(volume_in(ctx, "out/classes/c1/class_2.nii.gz"), where_it_is(corrected, 2));
}

// The second scan has a million windows, so the signal finds it unfinished.
static void a_signal_stops_it_within_a_scan(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "signal");
    save_model(ctx, "model.gguf", 1, (vg_plan){.classes = 3, .patch = {2, 2, 2}});
    vg_nifti_write(vg_zeros(ctx, VG_U8, VG_SHAPE(101, 101, 101)), in_folder("imagesTr/c1.nii.gz").text, NULL);
    const pid_t child = start_program(
        environ, (const char *[]){"voxgrad", "predict", in_folder("model.gguf").text,
                                  in_folder("imagesTr").text, "--out", in_folder("out").text, NULL});
    for (int i = 0; i < 60000 && access(in_folder("out/c0.nii.gz").text, F_OK) != 0; i++) usleep(1000);
    kill(child, SIGINT);
    expect_outcome(wait_for_program(child), 128 + SIGINT, in_folder("out/c0").text,
                   "stopped after 1 of 6 scans");
    assert_int_equal(access(in_folder("out/c1.nii.gz").text, F_OK), -1);
}

static void resuming_replaces_what_a_killed_overwrite_had_not_reached(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "overwritten");
    save_model(ctx, "old.gguf", 2, (vg_plan){.classes = 3});
    save_model(ctx, "new.gguf", 1, (vg_plan){.classes = 3, .patch = {2, 2, 2}});
    expect_outcome(PREDICT("old.gguf", "out", "--no-flips"), 0, in_folder("out").text, "");
    expect_outcome(PREDICT("new.gguf", "new", "--no-flips"), 0, in_folder("new").text, "");
    assert_false(same_files(in_folder("out/c5.nii.gz").text, in_folder("new/c5.nii.gz").text));
    const test_path slow = in_folder("imagesTr/c1.nii.gz"), first = in_folder("out/c0.nii.gz");
    assert_int_equal(rename(slow.text, in_folder("aside").text) + unlink(first.text), 0);
    vg_nifti_write(vg_zeros(ctx, VG_U8, VG_SHAPE(101, 101, 101)), slow.text, NULL);
    const pid_t child = start_program(
        environ, (const char *[]){"voxgrad", "predict", in_folder("new.gguf").text, in_folder("imagesTr").text,
                                  "--out", in_folder("out").text, "--overwrite", NULL});
    for (int i = 0; i < 60000 && access(first.text, F_OK) != 0; i++) usleep(1000);
    kill(child, SIGKILL);
    wait_for_program(child);
    assert_int_equal(rename(in_folder("aside").text, slow.text), 0);
    expect_outcome(PREDICT("new.gguf", "out", "--resume"), 0, in_folder("out/c1").text,
                   "1 scans done, and 5 to go");
    assert_true(same_files(in_folder("out/c5.nii.gz").text, in_folder("new/c5.nii.gz").text));
    assert_int_equal(access(in_folder("out/.to-replace.json").text, F_OK), -1);
}

static void a_memory_limit_changes_no_voxel_or_is_named(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "memory");
    save_model(ctx, "model.gguf", 1, (vg_plan){.classes = 200, .patch = {8, 8, 8}});
    vg_nifti_write(vg_randn(ctx, VG_F32, VG_SHAPE(40, 40, 40)), in_folder("imagesTr/c1.nii.gz").text, NULL);
    expect_outcome(PREDICT("model.gguf", "free", "--overlap", "0"), 0, in_folder("free").text, "");
    expect_outcome(PREDICT("model.gguf", "tight", "--overlap", "0", "--memory", "0.02"), 0,
                   in_folder("tight").text, "");
    assert_true(same_files(in_folder("free/c1.nii.gz").text, in_folder("tight/c1.nii.gz").text));
    expect_outcome(PREDICT("model.gguf", "over", "--overlap", "0", "--memory", "0.02", "--probabilities"), 1,
                   in_folder("over/c0").text, "no mask for c1: predict: out of memory");
}

// nnU-Net sums its logits in 16 bits, so a voxel or two at a near tie may differ.
static void real_folders_give_nnunets_masks(void **state) {
    vg_context *ctx = *state;
    for (const char *const *name = (const char *[]){"models/nnunet-plain", "models/nnunet-thick", NULL}; *name;
         name++) {
        const test_path out = scratch_path("nnunet");
        char model[1100], scans[1100], theirs[1100], ours[1100];
        snprintf(model, sizeof model, "%s/model", shared_path(*name).text);
        snprintf(scans, sizeof scans, "%s/scans", shared_path(*name).text);
        expect_outcome(RUN("voxgrad", "predict", model, scans, "--out", out.text, "--overwrite"), 0, out.text,
                       "");
        for (int number = 60; number < 66; number++) {
            snprintf(theirs, sizeof theirs, "%s/masks/case%d.nii.gz", shared_path(*name).text, number);
            snprintf(ours, sizeof ours, "%s/case%d.nii.gz", out.text, number);
            vg_nifti_geometry geometries[2];
            vg_class_score scores[3];
            vg_score_mask(vg_nifti_read(ctx, ours, &geometries[0], NULL),
                          vg_nifti_read(ctx, theirs, &geometries[1], NULL), 3, scores,
                          &(vg_score_options){.no_distances = true});
            assert_true(scores[1].dice >= 0.998 && scores[2].dice >= 0.998);
            double affines[2][3][4];
            for (int i = 0; i < 2; i++) vg_nifti_affine(&geometries[i], affines[i]);
            for (int i = 0; i < 12; i++) expect_near(affines[0][i / 4][i % 4], affines[1][i / 4][i % 4], 1e-5);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_kind_of_file_agrees_with_the_mask),
        CONTEXT_TEST(a_regions_file_covers_all_of_its_labels),
        CONTEXT_TEST(an_ensemble_averages_its_runs),
        CONTEXT_TEST(resuming_makes_just_what_is_missing),
        CONTEXT_TEST(resuming_keeps_a_corrected_mask_and_makes_its_other_files),
        CONTEXT_TEST(a_signal_stops_it_within_a_scan),
        CONTEXT_TEST(resuming_replaces_what_a_killed_overwrite_had_not_reached),
        CONTEXT_TEST(a_memory_limit_changes_no_voxel_or_is_named),
        CONTEXT_TEST(real_folders_give_nnunets_masks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
