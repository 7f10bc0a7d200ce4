// An input is a byte that chooses the options, a dataset.json, and a text that serves both as a folds.csv and
// as a splits_final.json. Each gets a folder of its own, so that a fault in one does not hide the others.
#include <string.h>
#include <sys/stat.h>

#include "tests/robustness/fuzz/harness.h"

enum { CASES = 3 };

static void make_folder(vg_context *ctx, const char *folder) {
    char path[64];
    require(mkdir(folder, 0700) == 0);
    for (int labels = 0; labels < 2; labels++) {
        int length = snprintf(path, sizeof path, "%s/%sTr", folder, labels ? "labels" : "images");
        require(mkdir(path, 0700) == 0);
        for (int i = 0; i < CASES; i++) {
            snprintf(path + length, sizeof path - (size_t)length, "/c%d.nii", i);
            vg_nifti_write(vg_randint(ctx, labels ? VG_U8 : VG_F32, VG_SHAPE(2, 2, 2), 0, 2), path, NULL);
        }
    }
}

void prepare(vg_context *ctx) {
    static const char *const descriptions[] = {
        "{\"modality\":{\"0\":\"CT\"},\"labels\":{\"0\":\"background\",\"1\":\"left\"},\"training\":["
        "{\"image\":\"./imagesTr/c0.nii\",\"label\":\"./labelsTr/c0.nii\"},"
        "{\"image\":\"imagesTr/c1.nii.gz\",\"label\":\"labelsTr/c1.nii.gz\"}]}",
        "\xEF\xBB\xBF{\"channel_names\":{\"0\":\"MRI\"},\"labels\":{\"background\":0,\"a\":\"1\",\"b\":2.0}}",
        "{\"labels\":{\"background\":0,\"whole\":[1,1002],\"ignore\":3},\"regions_class_order\":[1]}"};
    static const char *const folds[] = {
        "case,fold\nc0,0\nc1,1\nc2,4\n", "c0.nii.gz\t0\rc1\t1.0\rc2\t2\rc3\t1",
        "\xEF\xBB\xBFsep=;\r\n\"age\";\"Fold\";\"case\"\r\n61;\"1,0\";\"c0\"\r\n7;0;c1\r\n\r\n;2;c2\r\n"};
    static const char *const splits[] = {
        "[{\"train\":[\"c1\",\"c2\"],\"val\":[\"c0\"]},{\"train\":[\"c0\"],\"val\":[\"c1\",\"c2\"]}]",
        "\xEF\xBB\xBF[\r\n{\"val\":[\"c1.nii.gz\",\"c9\"],\"train\":[\"c1\"]},\r\n{\"train\":[],\"val\":["
        "\"c1\"]}]"};
    make_folder(ctx, "split");
    make_folder(ctx, "described");
    make_folder(ctx, "folded");
    for (int i = 0; i < 2 * VG_COUNT_OF(folds); i++)
        add_seed(i % 2, bytes_of_text(descriptions[i / 2]), bytes_of_text(folds[i / 2]));
    for (int i = 0; i < 2 * VG_COUNT_OF(splits); i++)
        add_seed(i % 2, bytes_of_text(descriptions[i / 2]), bytes_of_text(splits[i / 2]));
}

// A description may name any path, but a run must not touch files that are not its own.
static bool may_leave_folder(bytes description) {
    static const char *const signs[] = {"\"/", "\"\\/", "..", "\\u002"};
    for (int i = 0; i < VG_COUNT_OF(signs); i++)
        if (memmem(description.data, description.size, signs[i], strlen(signs[i]))) return true;
    return false;
}

static void read_folder(vg_context *ctx, const char *folder, const vg_dataset_options *options) {
    vg_dataset *dataset = vg_dataset_open(ctx, folder, options);
    if (!check_outcome(ctx, dataset)) return;
    touch_text(vg_dataset_warning(dataset));
    touch_text(vg_dataset_folds_file(dataset));
    for (int64_t label = 0; label < VG_MAX_CLASSES; label++) touch_text(vg_dataset_class_name(dataset, label));
    for (int64_t i = 0; i < vg_dataset_count(dataset); i++) {
        touch_text(vg_dataset_name(dataset, i));
        touch_text(vg_dataset_image_file(dataset, i, 0));
        touch_text(vg_dataset_label_file(dataset, i));
    }
    vg_dataset *part = vg_dataset_held_out(dataset, vg_dataset_fold(dataset, 0));
    if (check_outcome(ctx, part)) check_tensor(ctx, vg_dataset_read(ctx, part, 0).image);
    vg_dataset_destroy(part);
    part = vg_dataset_training(dataset, 1);
    if (check_outcome(ctx, part)) check_outcome(ctx, vg_dataset_survey(part).cases > 0);
    vg_dataset_destroy(part);
    vg_dataset_destroy(dataset);
}

void try_input(vg_context *ctx, bytes input) {
    unsigned mode = take_byte(&input);
    const vg_dataset_options options = {.unlabelled = mode & 1, .channels = mode >> 1 & 1, .classes = mode & 4};
    bytes description = take_part(&input);
    if (!may_leave_folder(description)) {
        write_file("described/dataset.json", description);
        read_folder(ctx, "described", &options);
    }
    write_file("folded/folds.csv", input);
    read_folder(ctx, "folded", &options);
    write_file("split/splits_final.json", input);
    read_folder(ctx, "split", &options);
}
