// An input is a byte that chooses the options, and a text that serves as a table of targets and as one of
// predictions.
#include <math.h>
#include <sys/stat.h>

#include "tests/robustness/fuzz/harness.h"

void prepare(vg_context *ctx) {
    static const char *const tables[] = {
        "case,label\n01,a\n02,b\n03,a\n", "case,prediction\n1,1.5\n2,\"1,250\"\n3,NA\n",
        "sep=;\r\nT\r\nPatient;ID;age;Fold\r\np;x/01.nii;1.234,5;0\r\nP;2.0;-2e3;0\r\nq;3;7;1,0",
        "case\tprediction\tprobability_0\tprobability_1\r01\t1\t0.25\t0.75\r02\t0\t1\t0\r'=x\t0\t1\t0"};
    require(mkdir("scans", 0700) == 0);
    for (const char *const *path = (const char *[]){"scans/01.nii", "scans/02.nii", "scans/03.nii", NULL};
         *path; path++)
        vg_nifti_write(vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 2)), *path, NULL);
    for (int i = 0; i < 2 * VG_COUNT_OF(tables); i++)
        add_seed(i % 2 * 48, bytes_of_text(tables[i / 2]), NO_BYTES);
}

static void add_targets(vg_context *ctx, vg_dataset *cases, const vg_targets_options *options) {
    if (!check_outcome(ctx, cases)) return;
    vg_dataset *dataset = vg_dataset_with_targets(cases, "table.csv", options);
    vg_dataset_destroy(cases);
    if (!check_outcome(ctx, dataset)) return;
    const vg_targets_info info = vg_dataset_targets_info(dataset);
    touch_text(vg_dataset_warning(dataset));
    touch_text(info.target_column);
    for (int64_t i = 0; i < vg_dataset_count(dataset); i++) {
        const double target = vg_dataset_target(dataset, i);
        require(isfinite(target) && (!info.classes || vg_dataset_class_name(dataset, (int64_t)target)));
        touch_text(vg_dataset_subject(dataset, i));
    }
    check_tensor(ctx, vg_dataset_read(ctx, dataset, 0).labels);
    vg_dataset_destroy(dataset);
}

void try_input(vg_context *ctx, bytes input) {
    const unsigned mode = take_byte(&input);
    const vg_targets_options options = {.task = (vg_task)((mode & 3) % 3),
                                        .decimal_mark = "\0\0.,"[mode >> 2 & 3],
                                        .skip_unlabelled = mode & 16,
                                        .target_column = mode & 32 ? "prediction" : NULL};
    write_file("table.csv", input);
    add_targets(ctx, vg_dataset_open(ctx, "scans", &(vg_dataset_options){.unlabelled = true}), &options);
    add_targets(ctx, vg_dataset_of_predictions(ctx, "table.csv"), &options);
}
