// The voxgrad command, run as a user would run it.
#include <glob.h>
#include <jansson.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define SMALL "--width", "4", "--levels", "2", "--patch", "4x8x8", "--rate", "0.03"
#define TRAIN(run, ...)                                                                                \
    (const char *[]) {                                                                                 \
        "voxgrad", "train", in_folder("").text, "--out", in_folder(run).text, SMALL, __VA_ARGS__, NULL \
    }
#define FINETUNE(run, ...)                                                                              \
    (const char *[]) {                                                                                  \
        "voxgrad", "finetune", in_folder("run").text, in_folder("").text, "--out", in_folder(run).text, \
            __VA_ARGS__, NULL                                                                           \
    }

#define PREDICT(out, ...) \
    RUN("voxgrad", "predict", in_folder("run").text, "--out", in_folder(out).text, __VA_ARGS__)

static outcome run(const char *const *arguments) {
    return run_program(environ, arguments);
}

static bool has_file(const char *name) {
    return access(in_folder(name).text, F_OK) == 0;
}

// A number at the top of the JSON that a successful command printed.
static double number_in(outcome result, const char *key) {
    expect_outcome(result, 0, "{", "");
    json_t *root = json_loads(result.out, 0, NULL), *value = json_object_get(root, key);
    assert_true(json_is_number(value));
    double number = json_number_value(value);
    json_decref(root);
    return number;
}

static double dice_of(const char *model, const char *masks) {
    expect_outcome(RUN("voxgrad", "predict", in_folder(model).text, in_folder("").text, "--fold", "0", "--out",
                       in_folder(masks).text),
                   0, in_folder(masks).text, "");
    return number_in(
        RUN("voxgrad", "evaluate", in_folder(masks).text, in_folder("").text, "--fold", "0", "--json"),
        "mean_dice");
}

static void from_a_folder_to_scored_masks(void **state) {
    make_scan_folder(*state, "whole");
    outcome trained = run(TRAIN("run", "--steps", "240"));
    expect_outcome(trained, 0, "class ", "4 cases to train on, 2 held out");
    assert_true(strstr(trained.err, "step 240/240") && strstr(trained.err, "waiting for data"));
    assert_true(has_file("run/log.csv") && has_file("run/curves.svg") && has_file("run/preview.png"));
    double dice = dice_of("run", "masks");
    assert_true(dice > 0.9);
    expect_near(strtod(strstr(trained.out, "mean Dice ") + strlen("mean Dice "), NULL), dice, 1e-4);
    expect_near(
        number_in(RUN("voxgrad", "evaluate", in_folder("masks").text, in_folder("labelsTr").text, "--json"),
                  "mean_dice"),
        dice, 0);
    expect_outcome(RUN("voxgrad", "evaluate", in_folder("masks").text, in_folder("").text, "--fold", "1"), 1,
                   "", "no mask for case c1");

    expect_outcome(run(TRAIN("run", "--steps", "1")), 1, "", "--resume");
    expect_outcome(
        RUN("voxgrad", "predict", in_folder("run").text, in_folder("").text, "--out", in_folder("masks").text),
        1, "", "--overwrite");
    expect_outcome(RUN("voxgrad", "predict", in_folder("run").text, in_folder("").text, "--out",
                       in_folder("labelsTr").text, "--overwrite"),
                   1, "", "a folder of their own");

    outcome quantized =
        RUN("voxgrad", "quantize", in_folder("run").text, "--out", in_folder("small.gguf").text, "--json");
    assert_true(number_in(quantized, "bytes") < number_in(quantized, "bytes_before"));
    expect_near(dice_of("small.gguf", "small"), dice, 0.05);
    expect_outcome(run(FINETUNE("tuned", "--steps", "10")), 0, "class ", "adapters of rank 4");
    assert_true(dice_of("tuned", "tuned-masks") > 0.85);
    expect_outcome(run(FINETUNE("wider", "--steps", "1", "--classes", "5", "--float")), 0, "class ",
                   "the head starts anew");
    expect_outcome(RUN("voxgrad", "quantize", in_folder("tuned").text, "--out", in_folder("merged.gguf").text),
                   0, "weight ", "");
    expect_near(number_in(RUN("voxgrad", "inspect", in_folder("run/checkpoint.safetensors").text, "--json"),
                          "steps_done"),
                240, 0);
    expect_outcome(RUN("voxgrad", "inspect", in_folder("run").text), 0, "network   U-Net of width 4", "");
    expect_outcome(run(TRAIN("run", "--steps", "1", "--overwrite", "--fold", "all", "--flips", "zy")), 0, "",
                   "flips: yz");
}

static void a_mask_keeps_both_transforms_of_an_oblique_flipped_scan(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "oblique");
    expect_outcome(run(TRAIN("run", "--steps", "1")), 0, "class ", "");
    vg_nifti_geometry scan = {.spacing = {0.7, 1.1, 3},
                              .units = 2,
                              .qform_code = 1,
                              .quaternion = {0.1, 0.7, 0.2},
                              .qform_offset = {4, 5, 6},
                              .qfac = -1,
                              .sform_code = 2,
                              .sform = {{0.1, -1.1, 0.3, 9}, {0.2, 0.1, 3, -8}, {-0.7, 0, 0.4, 7}}},
                      mask;
    test_path path = in_folder("tilted.NII");
    vg_nifti_write(vg_randn(ctx, VG_F32, VG_SHAPE(5, 7, 13)), path.text, &scan);
    expect_outcome(RUN("voxgrad", "predict", in_folder("run").text, path.text, "--out", in_folder("masks").text,
                       "--png", "--json"),
                   0, "{", "");
    vg_nifti_read(ctx, path.text, &scan, NULL);
    assert_true(
        vg_shape_equal(vg_shape_of(vg_nifti_read(ctx, in_folder("masks/tilted.nii.gz").text, &mask, NULL)),
                       VG_SHAPE(1, 5, 7, 13)));
    assert_memory_equal(mask.sform, scan.sform, sizeof scan.sform);
    assert_memory_equal(mask.quaternion, scan.quaternion, sizeof scan.quaternion);
    assert_memory_equal(mask.qform_offset, scan.qform_offset, sizeof scan.qform_offset);
    assert_memory_equal(mask.spacing, scan.spacing, sizeof scan.spacing);
    assert_true(mask.qfac == -1 && mask.qform_code == 1 && mask.sform_code == 2 &&
                has_file("masks/tilted.png"));
    assert_non_null(strstr(RUN("voxgrad", "inspect", path.text).out, "axes      ILA; transform: sform"));
}

// Sends the signal when the run has begun `saves` saves, and `delay` microseconds more have passed.
static outcome interrupt(const char *const *arguments, const char *folder, int saves, int64_t delay,
                         int signal_number) {
    mkdir(in_folder(folder).text, 0700);
    int events = inotify_init1(IN_CLOEXEC);
    assert_true(inotify_add_watch(events, in_folder(folder).text, IN_CREATE) >= 0);
    pid_t child = start_program(environ, arguments);
    char prefix[32];
    snprintf(prefix, sizeof prefix, ".voxgrad-%d-", (int)child);
    while (saves > 0 && poll(&(struct pollfd){events, POLLIN, 0}, 1, 60000) > 0) {
        _Alignas(struct inotify_event) char buffer[4096];
        for (ssize_t at = 0, bytes = read(events, buffer, sizeof buffer); at < bytes;) {
            const struct inotify_event *event = (const struct inotify_event *)(buffer + at);
            saves -= event->len && strncmp(event->name, prefix, strlen(prefix)) == 0;
            at += (ssize_t)(sizeof *event + event->len);
        }
    }
    if (delay) usleep((useconds_t)delay);
    kill(child, signal_number);
    close(events);
    return wait_for_program(child);
}

static bool has_unfinished_file(const char *pattern) {
    glob_t found;
    bool any = glob(in_folder(pattern).text, 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}

// All but the column of seconds.
static void expect_same_log(const char *first, const char *second, int steps) {
    FILE *files[] = {fopen(in_folder(first).text, "r"), fopen(in_folder(second).text, "r")};
    char lines[2][256];
    for (int row = 0; row <= steps; row++) {
        for (int i = 0; i < 2; i++) {
            assert_non_null(fgets(lines[i], sizeof lines[i], files[i]));
            char *seconds = strchr(strchr(strchr(lines[i], ',') + 1, ',') + 1, ','),
                 *dice = strchr(seconds + 1, ',');
            memmove(seconds, dice, strlen(dice) + 1);
        }
        assert_string_equal(lines[0], lines[1]);
    }
    for (int i = 0; i < 2; i++) assert_true(getc(files[i]) == EOF && fclose(files[i]) == 0);
}

static void a_run_that_is_killed_and_resumed_ends_with_the_same_bits(void **state) {
    make_scan_folder(*state, "killed");
    int kills = sweep_size(10, 200), during_a_save = 0;
    char steps[16];
    snprintf(steps, sizeof steps, "%d", 20 * kills);
    expect_outcome(run(TRAIN("run", "--steps", steps)), 0, "class ", "");
    outcome stopped = interrupt(TRAIN("again", "--steps", steps, "--save-every", "2"), "again", 1, 0, SIGINT);
    if (stopped.status != 0) expect_outcome(stopped, 130, "", "add --resume"); // unless it outran the signal
    vg_rng rng = {.seed = 1};
    for (int i = 0; i < kills && !has_file("again/model.safetensors"); i++) {
        interrupt(TRAIN("again", "--resume", "--save-every", "2"), "again", (int)vg_rng_int(&rng, 1, 4),
                  i % 2 * vg_rng_int(&rng, 0, 3000), SIGKILL);
        during_a_save += has_unfinished_file("again/.voxgrad-*");
    }
    print_message("%d of %d kills came during a save\n", during_a_save, kills);
    expect_outcome(run(TRAIN("again", "--resume", "--steps", "7")), 1, "", "change \"steps\"");
    expect_outcome(run(TRAIN("again", "--resume", "--fold", "1")), 1, "", "other data or another fold");
    expect_outcome(run(TRAIN("again", "--resume", "--steps", steps)), 0, "class ", "resuming after step");
    assert_true(same_files(in_folder("again/checkpoint.safetensors").text,
                           in_folder("run/checkpoint.safetensors").text));
    assert_true(same_files(in_folder("again/model.safetensors").text, in_folder("run/model.safetensors").text));
    expect_same_log("again/log.csv", "run/log.csv", 20 * kills);
    assert_false(has_unfinished_file("again/.voxgrad-*"));

    expect_outcome(run(FINETUNE("tuned", "--steps", "30")), 0, "class ", "");
    interrupt(FINETUNE("retuned", "--steps", "30", "--save-every", "1"), "retuned", 3, 0, SIGKILL);
    expect_outcome(run(FINETUNE("retuned", "--resume")), 0, "class ", "resuming after step");
    assert_true(same_files(in_folder("tuned/checkpoint.gguf").text, in_folder("retuned/checkpoint.gguf").text));
}

// A limit on the size of files stands in for the disk.
static void a_full_disk_is_an_error_and_leaves_the_checkpoint_whole(void **state) {
    make_scan_folder(*state, "full");
    expect_outcome(run(TRAIN("run", "--steps", "60")), 0, "class ", "");
    interrupt(TRAIN("again", "--steps", "60", "--save-every", "1"), "again", 2, 0, SIGKILL);
    assert_int_equal(link(in_folder("again/checkpoint.safetensors").text, in_folder("before").text), 0);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){20000, usual.rlim_max});
    pid_t child = start_program(environ, TRAIN("again", "--resume", "--save-every", "1"));
    setrlimit(RLIMIT_FSIZE, &usual);
    expect_outcome(wait_for_program(child), 1, "", "checkpoint.safetensors: cannot write");
    assert_true(same_files(in_folder("again/checkpoint.safetensors").text, in_folder("before").text));
    assert_false(has_unfinished_file("again/.voxgrad-*"));
    expect_outcome(run(TRAIN("again", "--resume")), 0, "class ", "resuming after step");
    assert_true(same_files(in_folder("again/model.safetensors").text, in_folder("run/model.safetensors").text));
}

static void a_fault_in_a_held_out_case_stops_the_run_before_it_starts(void **state) {
    make_scan_folder(*state, "faulty");
    assert_int_equal(truncate(in_folder("labelsTr/c5.nii.gz").text, 100), 0);
    outcome result = run(TRAIN("run", "--steps", "1"));
    expect_outcome(result, 1, "", "labelsTr/c5.nii.gz");
    assert_true(strstr(result.err, "truncated") && !has_file("run"));
}

static void train_briefly(void) {
    expect_outcome(run(TRAIN("run", "--steps", "1")), 0, "class ", "");
}

static void a_fold_is_always_that_of_the_training_folder(void **state) {
    make_scan_folder(*state, "folds");
    write_text("folds.csv", "c0,1\nc1,1\nc2,1\nc3,0\nc4,1\nc5,1\n");
    train_briefly();
    test_path masks = in_folder("masks"), mask = in_folder("masks/c3.nii.gz");
    expect_outcome(PREDICT("masks", in_folder("imagesTr/").text, "--fold", "0"), 0, mask.text, "");
    assert_false(has_file("masks/c0.nii.gz"));
    double dice =
        number_in(RUN("voxgrad", "evaluate", masks.text, in_folder("labelsTr").text, "--fold", "0", "--json"),
                  "mean_dice");
    expect_near(number_in(RUN("voxgrad", "evaluate", mask.text, in_folder("labelsTr/c3.nii.gz").text, "--json"),
                          "mean_dice"),
                dice, 0);
    expect_outcome(PREDICT("more", masks.text, "--fold", "0"), 1, "", "no folds of its own");
    expect_outcome(PREDICT("more", mask.text, "--fold", "0"), 1, "", "no folds of its own");
    expect_outcome(RUN("voxgrad", "evaluate", masks.text, masks.text, "--fold", "0"), 1, "",
                   "no folds of its own");
    expect_outcome(RUN("voxgrad", "evaluate", mask.text, masks.text), 1, "", "two files or two folders");
    write_text("cases.npz", "");
    expect_outcome(RUN("voxgrad", "evaluate", masks.text, in_folder("cases.npz").text), 1, "",
                   "NIfTI files only");
    expect_outcome(RUN("voxgrad", "inspect", masks.text), 0, "cases     1, with 1 channel(s)\n", "");
    remove(in_folder("run/log.csv").text);
    expect_outcome(RUN("voxgrad", "inspect", in_folder("run").text), 0, "network ", "");
}

static void no_output_replaces_an_input(void **state) {
    make_scan_folder(*state, "inputs");
    train_briefly();
    test_path images = in_folder("imagesTr"), scan = in_folder("imagesTr/c0.nii.gz"),
              mask = in_folder("masks/c0.nii.gz");
    expect_outcome(PREDICT("labelsTr", images.text, "--overwrite"), 1, "", "a folder of their own");
    expect_outcome(PREDICT("labelsTs/", scan.text, "--overwrite"), 1, "", "a folder of their own");
    assert_int_equal(symlink("labelsTr", in_folder("alias").text), 0);
    expect_outcome(PREDICT("alias", images.text, "--overwrite"), 1, "", "a folder of their own");
    assert_int_equal(mkdir(in_folder("masks").text, 0700), 0);
    assert_int_equal(symlink("../labelsTr/c0.nii.gz", mask.text), 0);
    expect_outcome(PREDICT("masks", images.text, "--overwrite"), 1, "",
                   "labelsTr/c0.nii.gz, which a mask may not");
    assert_int_equal(remove(mask.text), 0);
    assert_int_equal(link(scan.text, mask.text), 0);
    expect_outcome(PREDICT("masks", images.text, "--overwrite"), 1, "",
                   "imagesTr/c0.nii.gz, which a mask may not");
    assert_int_equal(symlink("masks/c0.nii.gz", in_folder("c0.nii.gz").text), 0);
    expect_outcome(PREDICT("masks", in_folder("c0.nii.gz").text, "--overwrite"), 1, "",
                   "a folder of their own");

    expect_outcome(run(FINETUNE("run", "--steps", "1", "--overwrite")), 1, "", "a folder of its own");
    expect_outcome(run(FINETUNE("tuned", "--steps", "1")), 0, "class ", "");
    expect_outcome(RUN("voxgrad", "quantize", in_folder("tuned").text, "--out",
                       in_folder("tuned/model.gguf").text, "--overwrite"),
                   1, "", "itself");
}

static void a_run_that_cannot_start_leaves_its_folder_alone(void **state) {
    make_scan_folder(*state, "starts");
    train_briefly();
    expect_outcome(run(TRAIN("run", "--overwrite", "--batch", "64", "--memory", "0.00001")), 1, "",
                   "a batch needs");
    assert_true(has_file("run/model.safetensors") && has_file("run/checkpoint.safetensors"));
    assert_int_equal(mkdir(in_folder("notes").text, 0700), 0);
    write_text("notes/log.csv", "day,weight\n");
    expect_outcome(run(TRAIN("notes", "--resume")), 1, "", "log.csv is not the log of a run");
    expect_outcome(run(TRAIN("notes", "--overwrite")), 1, "", "log.csv is not the log of a run");
    rename_file("run/log.csv", "notes/log.csv");
    expect_outcome(run(TRAIN("notes", "--steps", "1")), 0, "class ", "");
    expect_outcome(RUN("voxgrad", "train", in_folder("").text, "--out", in_folder("odd").text, "--width", "4",
                       "--steps", "1", "--patch", "15x15x9"),
                   0, "class ", "such as --patch 16x16x10");
}

static void finetuning_resumes_only_from_the_same_model(void **state) {
    make_scan_folder(*state, "bases");
    train_briefly();
    expect_outcome(run(FINETUNE("tuned", "--steps", "1")), 0, "class ", "");
    expect_outcome(run(FINETUNE("tuned", "--resume", "--float")), 1, "", "another choice of --float");
    expect_outcome(run(TRAIN("run", "--steps", "2", "--overwrite")), 0, "class ", "");
    expect_outcome(run(FINETUNE("tuned", "--resume")), 1, "", "from another model");
    rename_file("run", "moved");
    expect_outcome(run(FINETUNE("tuned", "--resume")), 1, "", "run: No such file");
}

// The new text is as long as the old, so that the header keeps its size.
static void edit_checkpoint(const char *old, const char *new) {
    FILE *stream = fopen(in_folder("run/checkpoint.safetensors").text, "r+");
    file_bytes start;
    start.size = fread(start.data, 1, sizeof start.data, stream);
    assert_true(strlen(new) == strlen(old) && fseek(stream, (long)position_of(&start, old), SEEK_SET) == 0);
    assert_true(fputs(new, stream) >= 0 && fclose(stream) == 0);
}

static void a_run_resumes_with_an_edited_log_but_not_from_a_later_format(void **state) {
    make_scan_folder(*state, "edited");
    expect_outcome(run(TRAIN("run", "--steps", "2")), 0, "class ", "");
    const char *log = "step,loss,learning_rate,seconds,held_out_dice,note\r\n1,2,0.1,1,,7\r\n2,1,0.1,2,\r\n";
    write_text("run/log.csv", log);
    write_text("log.before", log);
    expect_outcome(run(TRAIN("run", "--resume")), 0, "class ", "");
    assert_true(same_files(in_folder("run/log.csv").text, in_folder("log.before").text));
    edit_checkpoint("\\\"version\\\":1,\\\"fold\\\":0", "\\\"fold\\\":0,\\\"version\\\":1");
    expect_outcome(run(TRAIN("run", "--resume")), 0, "class ", "");
    edit_checkpoint("\\\"version\\\":1,\\\"fold", "\\\"version\\\":2,\\\"fold");
    expect_outcome(run(TRAIN("run", "--resume")), 1, "", "\"voxgrad.run\" has a format version");
}

static outcome run_in(const char *precision, const char *const *arguments) {
    setenv("VOXGRAD_PRECISION", precision, 1);
    outcome result = run(arguments);
    unsetenv("VOXGRAD_PRECISION");
    return result;
}

static void expect_json_part(outcome result, const char *part) {
    expect_outcome(result, 0, "{", "");
    if (!strstr(result.out, part)) fail_msg("%s is not in %s", part, result.out);
}

static void a_run_keeps_its_precision(void **state) {
    make_scan_folder(*state, "narrow");
    outcome trained = run_in("tf32", TRAIN("run", "--steps", "2", "--precision", "Mixed", "--json"));
    expect_json_part(trained, "\n  \"precision\": \"mixed\"");
    if (strstr(trained.err, "cpu (portable") || strstr(trained.err, "cpu (neon")) {
        expect_outcome(trained, 0, "{", "precision mixed, but this device computes in f32");
        expect_json_part(trained, "\"device_precision\": \"f32\"");
    }
    expect_json_part(RUN("voxgrad", "inspect", in_folder("run").text, "--json"),
                     "\n  \"precision\": \"mixed\"");
    assert_non_null(strstr(RUN("voxgrad", "inspect", in_folder("run").text).out, "\nprecision mixed\n"));

    expect_outcome(run_in("", TRAIN("run", "--resume")), 0, "class ", "precision mixed");
    expect_outcome(run_in("f32", TRAIN("run", "--resume", "--precision", "mixed")), 0, "class ",
                   "precision mixed");
    expect_outcome(run_in("f32", TRAIN("run", "--resume")), 1, "", "VOXGRAD_PRECISION is f32, but ");
    expect_outcome(run(TRAIN("run", "--resume", "--precision", "tf32")), 1, "", "was trained in mixed");
    expect_outcome(run(TRAIN("run", "--precision", "half")), 2, "",
                   "needs f32, tf32 or mixed, but got \"half\"");
    expect_outcome(run_in("half", TRAIN("run", "--resume")), 1, "", "VOXGRAD_PRECISION is \"half\"");

    // What starts from the model chooses for itself.
    expect_outcome(run(FINETUNE("tuned", "--steps", "1")), 0, "class ", "precision f32\n");
    expect_outcome(run_in("tf32", FINETUNE("tuned", "--steps", "1", "--overwrite")), 0, "class ",
                   "precision tf32");
    test_path scan = in_folder("imagesTr/c0.nii.gz");
    expect_outcome(PREDICT("masks", scan.text, "--json"), 0, "{", "precision f32\n");
    expect_json_part(PREDICT("masks", scan.text, "--overwrite", "--precision", "tf32", "--json"),
                     "\"precision\": \"tf32\"");

    edit_checkpoint("mixed", "later");
    expect_outcome(run(TRAIN("run", "--resume")), 1, "", "its precision is \"later\"");
}

static void a_new_run_is_mixed_where_the_cpu_gains_by_it(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "default");
    vg_set_precision(ctx, VG_PRECISION_MIXED);
    const bool gains =
        strcmp(vg_device_name(ctx), "cpu") == 0 && vg_device_precision(ctx) == VG_PRECISION_MIXED;
    const char *chosen = gains ? "precision mixed\n" : "precision f32\n";
    expect_outcome(run_in("", TRAIN("run", "--steps", "1", "--width", "16")), 0, "class ", chosen);
    expect_outcome(run_in("", TRAIN("run", "--resume", "--width", "16")), 0, "class ", chosen);
    expect_outcome(run_in("", FINETUNE("tuned", "--steps", "1")), 0, "class ", chosen);
    expect_outcome(run_in("f32", TRAIN("variable", "--steps", "1", "--width", "16")), 0, "class ",
                   "precision f32\n");
    expect_outcome(run_in("", TRAIN("flag", "--steps", "1", "--width", "16", "--precision", "f32")), 0,
                   "class ", "precision f32\n");
    expect_outcome(run_in("", TRAIN("thin", "--steps", "1")), 0, "class ", "precision f32\n");
}

static void a_run_in_f32_stores_no_precision_and_stays_in_f32(void **state) {
    make_scan_folder(*state, "plain");
    expect_outcome(run_in("mixed", TRAIN("run", "--steps", "2", "--precision", "f32")), 0, "class ",
                   "precision f32\n");
    char plan[VG_PLAN_BYTES];
    assert_true(
        vg_read_metadata(*state, in_folder("run/checkpoint.safetensors").text, VG_PLAN_KEY, plan, sizeof plan));
    assert_null(strstr(plan, "precision"));
    outcome resumed = run_in("mixed", TRAIN("run", "--resume"));
    expect_outcome(resumed, 0, "class ", "warning: VOXGRAD_PRECISION is mixed, but the run began in f32");
    expect_outcome(resumed, 0, "class ", "precision f32\n");
    expect_outcome(run(TRAIN("run", "--resume", "--precision", "mixed")), 1, "", "--precision is mixed, but ");
}

static void channel_files_make_one_case(void **state) {
    make_scan_folder(*state, "channels");
    train_briefly();
    split_into_channels(*state);
    test_path first = in_folder("imagesTr/c0_0000.nii.gz"), second = in_folder("imagesTr/c0_0001.nii.gz");
    expect_outcome(PREDICT("one", first.text), 0, in_folder("one/c0.nii.gz").text, "");
    expect_outcome(PREDICT("two", in_folder("imagesTr").text), 1, "",
                   "2 channel files of case c0, instead of 1");
    expect_outcome(run(TRAIN("run", "--steps", "1", "--overwrite")), 0, "class ", "");
    expect_outcome(PREDICT("two", second.text, first.text), 0, in_folder("two/c0.nii.gz").text, "");
}

static void a_bad_scan_costs_only_its_own_mask(void **state) {
    make_scan_folder(*state, "batch");
    train_briefly();
    write_filled(*state, "imagesTr/c1.nii.gz", NAN);
    outcome result = PREDICT("masks", in_folder("imagesTr").text, in_folder("absent.nii").text);
    expect_outcome(result, 1, in_folder("masks/c0.nii.gz").text, "imagesTr/c1.nii.gz: channel 0 has NaN");
    assert_true(strstr(result.err, "absent.nii") && strstr(result.err, "2 of 7 cases have no mask"));
    assert_true(has_file("masks/c5.nii.gz") && !has_file("masks/c1.nii.gz"));
}

static void a_mask_has_as_many_axes_as_its_scan(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "axes");
    train_briefly();
    for (int axes = 2; axes <= 4; axes += 2) {
        vg_nifti_geometry geometry = {.axes = axes};
        vg_nifti_write(vg_randn(ctx, VG_F32, VG_SHAPE(axes - 1, 5, 7)), in_folder("scan.nii").text, &geometry);
        expect_outcome(PREDICT("masks", in_folder("scan.nii").text, "--overwrite", "--json"), 0, "{", "");
        vg_nifti_read(ctx, in_folder("masks/scan.nii.gz").text, &geometry, NULL);
        assert_int_equal(geometry.axes, axes);
    }
}

static void the_command_follows_the_conventions(void **state) {
    (void)state;
    expect_outcome(RUN("voxgrad", "--version"), 0, "voxgrad 1.", "");
    expect_outcome(RUN("voxgrad", "--help"), 0, "usage: voxgrad", "");
    expect_outcome(RUN("voxgrad"), 2, "", "usage: voxgrad");
    expect_outcome(RUN("voxgrad", "fly"), 2, "", "no command \"fly\"");
    static const char *const commands[] = {"train",     "predict", "evaluate", "quantize", "finetune",
                                           "gradcheck", "inspect", "devices",  "export"};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        assert_non_null(strstr(RUN("voxgrad", commands[i], "--help").out, "Examples:\n  "));
        expect_outcome(RUN("voxgrad", commands[i], "--nonsense"), 2, "", "unknown option --nonsense");
    }
    expect_outcome(RUN("voxgrad", "help", "train"), 0, "usage: voxgrad train", "");
    expect_outcome(RUN("voxgrad", "help", "fly"), 2, "", "no command \"fly\"");
    expect_outcome(RUN("voxgrad", "train", "data", "-out", "run"), 2, "", "unknown option -o;");
    expect_outcome(RUN("voxgrad", "train", "data", "--out", "run", "--spacing", "-1x1x1"), 2, "", "positive");
    expect_outcome(RUN("voxgrad", "train", "data", "--out", "run", "--spacing", "0x1x1"), 2, "", "positive");
    expect_outcome(RUN("voxgrad", "train", "data"), 2, "", "needs --out");
    expect_outcome(RUN("voxgrad", "train", "data", "--out", "run", "--spacing", "1x1"), 2, "",
                   "--spacing needs DxHxW");
    expect_outcome(RUN("voxgrad", "train", "data", "--out", "run", "--window", "5,-5"), 2, "",
                   "LOW below HIGH");
    expect_outcome(RUN("voxgrad", "inspect", "absent.nii", "--json"), 1, "", "absent.nii");
    assert_non_null(strstr(RUN("voxgrad", "devices").out, "cpu        usable"));
    assert_true(number_in(RUN("voxgrad", "gradcheck", "--json"), "checked") > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(from_a_folder_to_scored_masks),
        CONTEXT_TEST(a_mask_keeps_both_transforms_of_an_oblique_flipped_scan),
        CONTEXT_TEST(a_run_that_is_killed_and_resumed_ends_with_the_same_bits),
        CONTEXT_TEST(a_full_disk_is_an_error_and_leaves_the_checkpoint_whole),
        CONTEXT_TEST(a_fault_in_a_held_out_case_stops_the_run_before_it_starts),
        CONTEXT_TEST(a_fold_is_always_that_of_the_training_folder),
        CONTEXT_TEST(no_output_replaces_an_input),
        CONTEXT_TEST(a_run_that_cannot_start_leaves_its_folder_alone),
        CONTEXT_TEST(finetuning_resumes_only_from_the_same_model),
        CONTEXT_TEST(a_run_resumes_with_an_edited_log_but_not_from_a_later_format),
        CONTEXT_TEST(a_run_keeps_its_precision),
        CONTEXT_TEST(a_new_run_is_mixed_where_the_cpu_gains_by_it),
        CONTEXT_TEST(a_run_in_f32_stores_no_precision_and_stays_in_f32),
        CONTEXT_TEST(channel_files_make_one_case),
        CONTEXT_TEST(a_bad_scan_costs_only_its_own_mask),
        CONTEXT_TEST(a_mask_has_as_many_axes_as_its_scan),
        cmocka_unit_test(the_command_follows_the_conventions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
