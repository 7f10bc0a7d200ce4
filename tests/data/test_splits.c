// nnU-Net's splits_final.json, in the library and in the command.
#include <string.h>
#include <unistd.h>

#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define SPLITS "splits_final.json"
#define TRAIN(run, ...)                                                                                        \
    RUN("voxgrad", "train", in_folder("").text, "--out", in_folder(run).text, "--width", "2", "--levels", "1", \
        "--patch", "4x4x4", "--steps", "3", __VA_ARGS__)

static const char partition[] = "[{\"train\": [\"c0\", \"c1\", \"c5\"], \"val\": [\"c4\", \"c2\", \"c3\"]},"
                                " {\"train\": [\"c2\", \"c3\", \"c4\"], \"val\": [\"c0\", \"c1\", \"c5\"]}]";

static vg_dataset *open_folder(vg_context *ctx) {
    return vg_dataset_open(ctx, in_folder("").text, NULL);
}

// `digits` are those of the cases' names.
static void expect_cases(const vg_dataset *cases, const char *digits) {
    char found[SCANS + 1] = "";
    for (int64_t i = 0; i < vg_dataset_count(cases); i++) found[i] = vg_dataset_name(cases, i)[1];
    assert_string_equal(found, digits);
}

static void expect_fold(const vg_dataset *all, int64_t fold, const char *training, const char *held_out) {
    expect_cases(vg_dataset_training(all, fold), training);
    expect_cases(vg_dataset_held_out(all, fold), held_out);
}

static void expect_warning(const vg_dataset *dataset, const char *part) {
    if (!strstr(vg_dataset_warning(dataset), part))
        fail_msg("\"%s\" is not in %s", part, vg_dataset_warning(dataset));
}

static void the_folds_are_those_of_the_file_however_it_was_saved(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "partition");
    assert_null(vg_dataset_folds_file(open_folder(ctx)));
    const uint32_t without = vg_dataset_survey(open_folder(ctx)).checksum;
    write_text(SPLITS, partition);
    vg_dataset *all = open_folder(ctx);
    expect_fold(all, 0, "015", "234");
    expect_fold(all, 1, "234", "015");
    assert_true(vg_dataset_fold(all, 0) == 1 && vg_dataset_fold(all, 4) == 0 && !*vg_dataset_warning(all));
    assert_non_null(strstr(vg_dataset_folds_file(vg_dataset_training(all, 0)), "/" SPLITS));
    assert_null(vg_dataset_training(all, 2));
    expect_error(ctx, VG_ERROR_ARGUMENT, SPLITS " has no fold 2; its last is 1");
    const uint32_t with = vg_dataset_survey(all).checksum;
    assert_int_not_equal(with, without);

    all = vg_dataset_open(ctx, in_folder("").text, &(vg_dataset_options){.ignore_splits = true});
    expect_fold(all, 0, "1234", "05");
    assert_true(vg_dataset_survey(all).checksum == without && !vg_dataset_folds_file(all));

    rename_file(SPLITS, "Splits_Final.JSON");
    write_text("Splits_Final.JSON",
               "\xEF\xBB\xBF[\r\n{\"val\": [\"c2.nii.gz\", \"c3\", \"c4\"], \"train\": [\"c5\", \"c1\", "
               "\"c0.nii\"]},\r\n"
               "{\"train\": [\"c2\", \"c3\", \"c4\"], \"val\": [\"c0\", \"c1\", \"c5\"], \"note\": 1}]\r\n");
    assert_int_equal(vg_dataset_survey(open_folder(ctx)).checksum, with);
    split_into_channels(ctx);
    expect_fold(open_folder(ctx), 0, "015", "234");
}

static void splits_that_are_no_partition_are_followed_exactly(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "exact");
    write_text(SPLITS, "[{\"train\": [\"c0\", \"c1\", \"gone\"], \"val\": [\"c2\", \"c3\"]},"
                       " {\"train\": [\"c1\", \"c3\", \"c5\"], \"val\": [\"c2\", \"c3\", \"c4\"]},"
                       " {\"train\": [\"gone\"], \"val\": []}]");
    vg_dataset *all = open_folder(ctx);
    expect_fold(all, 0, "01", "23");
    expect_fold(all, 1, "135", "234");
    assert_true(vg_dataset_fold(all, 0) == -1 && vg_dataset_fold(all, 2) == 0 && vg_dataset_fold(all, 4) == 1);
    expect_warning(all, "lists 1 case(s) with no scan, such as gone");
    expect_warning(all, "3 fold(s) that neither train on some cases nor hold them out, such as fold 0 with c4");
    expect_warning(all, "trains on a held-out case 1 time(s), such as c3 in fold 1");
    assert_null(vg_dataset_training(all, 2));
    expect_error(ctx, VG_ERROR_ARGUMENT, "fold 2 of ", "trains on none of the 6 cases");
    assert_null(vg_dataset_held_out(all, 2));
    expect_error(ctx, VG_ERROR_ARGUMENT, "fold 2 of ", "holds out none of the 6 cases");

    write_text(SPLITS, "[{\"train\": [\"c0\", \"c1\"], \"val\": [\"c2\"]}]");
    const uint32_t checksum = vg_dataset_survey(open_folder(ctx)).checksum;
    write_text(SPLITS, "[{\"train\": [\"c0\", \"c3\"], \"val\": [\"c2\"]}]");
    assert_int_not_equal(vg_dataset_survey(open_folder(ctx)).checksum, checksum);
}

static void malformed_splits_are_refused_with_the_place(void **state) {
    make_scan_folder(*state, "malformed");
    static const char *const bad[][2] = {
        {"[{\"train\": [\"c0\"", "ends too early"},
        {"", "malformed"},
        {"[]", "must be a list of folds"},
        {"{\"train\": [\"c0\"], \"val\": [\"c1\"]}", "must be a list of folds"},
        {"[{\"train\": [\"c0\"], \"val\": [\"c1\"]}, 7]", "fold 1 needs a list \"train\""},
        {"[{\"train\": [\"c0\"], \"validation\": [\"c1\"]}]", "fold 0 needs a list \"val\""},
        {"[{\"train\": [\"c0\", 1], \"val\": [\"c2\"]}]", "item 1 in \"train\" of fold 0"},
        {"[{\"train\": [\"c0\"], \"val\": [\"c2\", \"c2.nii\"]}]",
         "\"val\" of fold 0 lists case c2.nii twice"}};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        write_text(SPLITS, bad[i][0]);
        assert_null(open_folder(*state));
        expect_error(*state, VG_ERROR_FORMAT, SPLITS, bad[i][1]);
    }
}

static void a_table_of_folds_comes_first_and_says_so(void **state) {
    make_scan_folder(*state, "both");
    write_text(SPLITS, partition);
    write_text("folds.csv", "c0,1\nc1,0\nc2,1\nc3,1\nc4,1\nc5,1\n");
    vg_dataset *all = open_folder(*state);
    expect_fold(all, 0, "02345", "1");
    expect_warning(all, SPLITS " is not used, since ");
    assert_non_null(strstr(vg_dataset_folds_file(all), "/folds.csv"));
}

static void the_commands_agree_on_the_fold(void **state) {
    make_scan_folder(*state, "commands");
    write_text(SPLITS, "[{\"train\": [\"c0\", \"c1\", \"c2\"], \"val\": [\"c3\"]}]");
    const outcome trained = TRAIN("run", "--fold", "0");
    expect_outcome(trained, 0, "class ", "3 cases to train on, 1 held out\nfold      0 of ");
    expect_outcome(trained, 0, "class ", "such as fold 0 with c4");
    const test_path masks = in_folder("masks");
    expect_outcome(RUN("voxgrad", "predict", in_folder("run").text, in_folder("").text, "--fold", "0", "--out",
                       masks.text),
                   0, in_folder("masks/c3.nii.gz\n").text, "");
    expect_outcome(RUN("voxgrad", "evaluate", masks.text, in_folder("").text, "--fold", "0"), 0, trained.out,
                   "");
    expect_outcome(RUN("voxgrad", "evaluate", masks.text, in_folder("").text, "--csv", in_folder(SPLITS).text,
                       "--overwrite"),
                   1, "", "a file of the data set");
    expect_outcome(TRAIN("run", "--resume"), 0, trained.out, "resuming after step 3");
    write_text(SPLITS, "[{\"train\": [\"c0\", \"c1\"], \"val\": [\"c3\"]}]");
    expect_outcome(TRAIN("run", "--resume"), 1, "", "on other data or another fold");
    assert_int_equal(remove(in_folder(SPLITS).text), 0);
    expect_outcome(TRAIN("run", "--resume"), 1, "", "on other data or another fold");
}

// Blanks the one key by which a checkpoint's identity differs from one of version 1.0.0.
static void make_older(const char *checkpoint) {
    static const char key[] = ",\\\"dense\\\":false";
    char header[8192];
    FILE *file = fopen(checkpoint, "r+");
    assert_non_null(file);
    const char *at = memmem(header, fread(header, 1, sizeof header, file), key, strlen(key));
    assert_true(at && fseek(file, at - header, SEEK_SET) == 0);
    fprintf(file, "%*s", (int)strlen(key), "");
    assert_int_equal(fclose(file), 0);
}

// That version passed over the file, and over scans in other formats than NIfTI.
static void a_run_that_began_without_the_splits_keeps_its_folds(void **state) {
    make_scan_folder(*state, "earlier");
    const outcome trained = TRAIN("run", "--fold", "0");
    make_older(in_folder("run/checkpoint.safetensors").text);
    for (const char *const *name = (const char *[]){"imagesTr/new.nrrd", "labelsTr/new.nrrd", NULL}; *name;
         name++)
        vg_image_write(vg_zeros(*state, VG_U8, VG_SHAPE(2, 2, 2)), in_folder(*name).text, NULL, NULL);
    char identity[128], expected[128];
    vg_read_metadata(*state, in_folder("run/checkpoint.safetensors").text, "voxgrad.run", identity,
                     sizeof identity);
    snprintf(expected, sizeof expected, "{\"version\":1,\"fold\":0,\"cases\":6,\"checksum\":%u%16s}",
             (unsigned)vg_dataset_survey(
                 vg_dataset_open(*state, in_folder("").text, &(vg_dataset_options){.as_version_1 = true}))
                 .checksum,
             "");
    assert_string_equal(identity, expected);
    for (const char *const *text = (const char *[]){"not even JSON", partition, NULL}; *text; text++) {
        write_text(SPLITS, *text);
        const outcome resumed = TRAIN("run", "--resume");
        expect_outcome(resumed, 0, trained.out, "4 cases to train on, 2 held out");
        expect_outcome(resumed, 0, trained.out, SPLITS ", and keeps the folds that it had");
    }
    expect_outcome(TRAIN("run", "--overwrite"), 0, "class ", "3 cases to train on, 3 held out");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_folds_are_those_of_the_file_however_it_was_saved),
        CONTEXT_TEST(splits_that_are_no_partition_are_followed_exactly),
        CONTEXT_TEST(malformed_splits_are_refused_with_the_place),
        CONTEXT_TEST(a_table_of_folds_comes_first_and_says_so),
        CONTEXT_TEST(the_commands_agree_on_the_fold),
        CONTEXT_TEST(a_run_that_began_without_the_splits_keeps_its_folds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
