// `predict`: a mask for each scan, on the scan's own grid.
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "arguments.h"
#include "commands.h"
#include "overlay.h"
#include "results.h"
#include "run_folder.h"

typedef struct prediction {
    vg_context *ctx;
    vg_module *model;
    vg_predict_options options;
    const char *out;
    bool overwrite, png, json;
    json_t *written;
} prediction;

static file_path output_path(const prediction *job, const char *name, const char *extension) {
    char file[NAME_MAX + 16];
    snprintf(file, sizeof file, "%s%s", name, extension);
    return path_in(job->out, file);
}

static bool is_same_folder(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// A mask has its scan's name, so in these folders it would take the place of a scan or its labels.
static void check_apart(const prediction *job, const char *input) {
    file_path beside;
    snprintf(beside.text, sizeof beside.text, "%s", input);
    if (is_same_folder(job->out, is_folder(input) ? input : dirname(beside.text)) ||
        is_same_folder(job->out, path_in(input, "imagesTr").text) ||
        is_same_folder(job->out, path_in(input, "labelsTr").text))
        vg_fail(job->ctx, VG_ERROR_ARGUMENT, "--out %s is where %s lies; masks need a folder of their own",
                job->out, input);
}

// Before any work, so that a clash costs nothing.
static void check_outputs(const prediction *job, const vg_dataset *scans, json_t *taken) {
    for (int64_t i = 0; i < vg_dataset_count(scans); i++) {
        const char *name = vg_dataset_name(scans, i);
        if (json_object_get(taken, name)) vg_fail(job->ctx, VG_ERROR_ARGUMENT, "two scans are named %s", name);
        json_object_set_new_nocheck(taken, name, json_true());
        check_replaceable(job->ctx, output_path(job, name, ".nii.gz").text, job->overwrite);
        if (job->png) check_replaceable(job->ctx, output_path(job, name, ".png").text, job->overwrite);
    }
}

static void predict_case(const prediction *job, const vg_dataset *scans, int64_t index) {
    vg_scope scope = vg_scope_begin(job->ctx);
    const char *name = vg_dataset_name(scans, index);
    file_path path = output_path(job, name, ".nii.gz");
    vg_scan scan = vg_dataset_read(job->ctx, scans, index);
    vg_tensor mask = vg_predict(job->model, scan.image, &scan.geometry, &job->options);
    if (vg_nifti_write(mask, path.text, &scan.geometry) && !job->json) printf("%s\n", path.text);
    fflush(stdout);
    if (job->png) draw_overlay(job->ctx, &scan, mask, output_path(job, name, ".png").text);
    json_array_append_new(job->written, name_json(path.text));
    vg_scope_end(scope);
}

int predict_command(int argc, char **argv) {
    prediction job = {0};
    int64_t fold = NO_FOLD, overlap = 50;
    bool no_flips = false;
    const flag flags[] = {
        {"out", "FOLDER", "where NAME.nii.gz goes for each scan", .text = &job.out, .required = true},
        {"fold", "K", "only the cases that this fold holds out (all)", .fold = &fold},
        {"overlap", "PERCENT", "between neighbouring windows (50)", .whole = &overlap, 0, 90},
        {"no-flips", "", "faster: do not average over the mirror images of training", .on = &no_flips},
        {"png", "", "also draw each mask over its scan, as NAME.png", .on = &job.png},
        {"overwrite", "", "replace masks that exist", .on = &job.overwrite},
        {0}};
    arguments line = read_arguments(argc, argv,
                                    &(syntax){"MODEL SCANS...",
                                              2,
                                              INT_MAX,
                                              "Labels SCANS: NIfTI files, folders of them, or a training "
                                              "folder. MODEL is a run or a file in one.",
                                              "  voxgrad predict run scan.nii.gz --out masks --png\n"
                                              "  voxgrad predict run Task04_Hippocampus --fold 0 --out masks\n",
                                              {flags}});
    vg_context *ctx = job.ctx = vg_context_create(NULL);
    vg_plan plan;
    job.model = vg_plan_load(ctx, find_model(ctx, line.operands[0]).text, &plan);
    job.options = vg_plan_prediction(&plan);
    job.options.overlap = VG_EXACTLY((double)overlap / 100);
    if (no_flips) memset(job.options.flips, 0, sizeof job.options.flips);
    job.json = line.json;
    job.written = json_array();

    vg_dataset **inputs = allocate(ctx, line.count, sizeof(vg_dataset *));
    json_t *taken = json_object();
    for (int i = 1; inputs && i < line.count; i++) {
        inputs[i] = vg_dataset_open(ctx, line.operands[i],
                                    &(vg_dataset_options){.unlabelled = true, .channels = plan.channels});
        if (fold != NO_FOLD) inputs[i] = vg_dataset_held_out(inputs[i], fold);
        check_apart(&job, line.operands[i]);
        check_outputs(&job, inputs[i], taken);
    }
    json_decref(taken);
    if (vg_ok(ctx)) make_folder(ctx, job.out);
    for (int i = 1; inputs && i < line.count; i++)
        for (int64_t index = 0; index < vg_dataset_count(inputs[i]) && vg_ok(ctx); index++)
            predict_case(&job, inputs[i], index);
    free(inputs);
    emit_json(ctx, line.json, json_pack("{s:o}", "masks", job.written));
    return finish(ctx);
}
