// `predict`: a mask for each scan, on the scan's own grid.
#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "commands.h"
#include "folds.h"
#include "model_file.h"
#include "overlay.h"
#include "precision.h"
#include "results.h"
#include "run_folder.h"

typedef struct prediction {
    vg_context *ctx;
    vg_module *model;
    vg_predict_options options;
    const char *out;
    bool overwrite, png, json;
    int64_t fold;
    json_t *inputs; // the paths of the files that must stay, by their file_id
    json_t *written, *failed;
} prediction;

static file_path output_path(const prediction *job, const char *name, const char *extension) {
    char file[NAME_MAX + 16];
    snprintf(file, sizeof file, "%s%s", name, extension);
    return path_in(job->out, file);
}

static bool is_data_folder(const char *path) {
    static const char *const names[] = {"imagesTr", "labelsTr", "imagesTs", "labelsTs"};
    for (int i = 0; i < 4; i++)
        if (ends_in(path, names[i]) || ends_in(resolved(path).text, names[i])) return true;
    return false;
}

static void note_input(const prediction *job, const char *input) {
    if (exists(input)) json_object_set_new(job->inputs, id_of(input).text, json_string_nocheck(input));
}

// A mask has its scan's name, so beside a scan or its labels it would replace them, or pass for one.
static void protect(const prediction *job, const char *input) {
    if (lies_in(input, job->out))
        vg_fail(job->ctx, VG_ERROR_ARGUMENT, "--out %s is where %s lies; masks need a folder of their own",
                job->out, input);
    note_input(job, input);
}

// Protects the files of all cases, and returns those to label.
static vg_dataset *take_input(const prediction *job, vg_dataset *all, const char *path) {
    note_input(job, path);
    for (int64_t i = 0; i < vg_dataset_count(all); i++) {
        for (int64_t number = 0; vg_dataset_image_file(all, i, number); number++)
            protect(job, vg_dataset_image_file(all, i, number));
        if (vg_dataset_label_file(all, i)) protect(job, vg_dataset_label_file(all, i));
    }
    return job->fold == NO_FOLD ? all : cases_of_fold(job->ctx, all, path, job->fold);
}

// A list that ends with NULL, and that the caller frees. Single files make one set, since they may be the
// channels of one case.
static vg_dataset **open_inputs(const prediction *job, char *const *operands, int count, int64_t channels) {
    vg_context *ctx = job->ctx;
    const vg_dataset_options options = {.unlabelled = true, .channels = channels};
    vg_dataset **sets = allocate(ctx, count, sizeof(vg_dataset *));
    const char **files = allocate(ctx, count, sizeof *files);
    int set_count = 0, file_count = 0;
    for (int i = 0; sets && files && i < count; i++) {
        file_path path = job->fold == NO_FOLD ? as_path(operands[i]) : training_folder(operands[i], "imagesTr");
        if (is_folder(path.text) || is_named(path.text, "*.npz"))
            sets[set_count++] =
                take_input(job, warn_about(vg_dataset_open(ctx, path.text, &options)), path.text);
        else
            files[file_count++] = operands[i];
    }
    if (file_count)
        sets[set_count] = take_input(job, vg_dataset_of_files(ctx, files, file_count, &options), files[0]);
    free(files);
    return sets;
}

// Writing follows links, so the output's own folder is not all that counts.
static void check_output(const prediction *job, const char *path) {
    const char *input = json_string_value(json_object_get(job->inputs, id_of(path).text));
    file_path target = resolved(path);
    if (input || is_data_folder(parent_of(target.text).text))
        vg_fail(job->ctx, VG_ERROR_ARGUMENT, "%s is the same file as %s, which a mask may not replace", path,
                input ? input : target.text);
    check_replaceable(job->ctx, path, job->overwrite);
}

// Before any work, so that a clash costs nothing.
static void check_outputs(const prediction *job, const vg_dataset *scans, json_t *taken) {
    for (int64_t i = 0; i < vg_dataset_count(scans); i++) {
        const char *name = vg_dataset_name(scans, i);
        if (json_object_get(taken, name)) vg_fail(job->ctx, VG_ERROR_ARGUMENT, "two scans are named %s", name);
        json_object_set_new_nocheck(taken, name, json_true());
        check_output(job, output_path(job, name, ".nii.gz").text);
        if (job->png) check_output(job, output_path(job, name, ".png").text);
    }
}

static void write_mask(const prediction *job, const char *name, const vg_scan *scan, vg_tensor mask) {
    file_path path = output_path(job, name, ".nii.gz");
    if (vg_nifti_write(mask, path.text, &scan->geometry) && !job->json)
        printf("%s\n", printable(path.text).text);
    fflush(stdout);
    if (job->png) draw_overlay(job->ctx, scan, mask, output_path(job, name, ".png").text);
    json_array_append_new(job->written, name_json(path.text));
}

// A bad scan costs only its own mask. A failure to write stops the batch, since the next would fail too.
static void predict_case(const prediction *job, const vg_dataset *scans, int64_t index) {
    vg_scope scope = vg_scope_begin(job->ctx);
    const char *name = vg_dataset_name(scans, index);
    vg_scan scan = vg_dataset_read(job->ctx, scans, index);
    vg_tensor mask = vg_predict(job->model, scan.image, &scan.geometry, &job->options);
    if (vg_ok(job->ctx)) {
        write_mask(job, name, &scan, mask);
    } else {
        fprintf(stderr, "voxgrad: no mask for %s: %s\n", printable(name).text, vg_error_message(job->ctx));
        json_array_append_new(job->failed, name_json(name));
        vg_clear_error(job->ctx);
    }
    vg_scope_end(scope);
}

int predict_command(int argc, char **argv) {
    prediction job = {.fold = NO_FOLD};
    int64_t overlap = 50;
    int precision = NO_PRECISION;
    bool no_flips = false;
    const flag flags[] = {
        {"out", "FOLDER", "where NAME.nii.gz goes for each scan", .text = &job.out, .required = true},
        {"fold", "K", "only the cases that this fold holds out (all)", .fold = &job.fold},
        {"overlap", "PERCENT", "between neighbouring windows (50)", .whole = &overlap, 0, 90},
        {"no-flips", "", "faster: do not average over the mirror images of training", .on = &no_flips},
        {"precision", "NAME", "f32, tf32 or mixed, for any model (VOXGRAD_PRECISION, or f32)",
         .precision = &precision},
        {"png", "", "also draw each mask over its scan, as NAME.png", .on = &job.png},
        {"overwrite", "", "replace masks that exist", .on = &job.overwrite},
        {0}};
    model_flags feeding = {0};
    const model_flag_table for_model = model_flag_rows(&feeding, true);
    arguments line = read_arguments(
        argc, argv,
        &(syntax){"MODEL SCANS...",
                  2,
                  INT_MAX,
                  "Labels SCANS: NIfTI files, folders of them, or a training "
                  "folder. MODEL is a run, a file in one,\nor an ONNX file.",
                  "  voxgrad predict run scan.nii.gz --out masks --png\n"
                  "  voxgrad predict run Task04_Hippocampus --fold 0 --out masks\n"
                  "  voxgrad predict monai.onnx scan.nii.gz --out masks --axes xyz --orientation RAS\n",
                  {flags, for_model.rows}});
    check_model_flags(&feeding);
    vg_context *ctx = job.ctx = vg_context_create(NULL);
    if (precision != NO_PRECISION) vg_set_precision(ctx, (vg_precision)precision);
    opened_model model = open_model(ctx, line.operands[0], &feeding);
    job.model = model.module;
    job.options = vg_plan_prediction(&model.plan);
    job.options.overlap = VG_EXACTLY((double)overlap / 100);
    if (no_flips) memset(job.options.flips, 0, sizeof job.options.flips);
    job.json = line.json;
    job.inputs = json_object();
    job.written = json_array();
    job.failed = json_array();

    note_input(&job, model.path.text);
    if (is_data_folder(job.out))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "--out %s is a data set's folder of scans or labels; masks need a folder of their own",
                job.out);
    vg_dataset **sets = open_inputs(&job, line.operands + 1, line.count - 1, model.plan.channels);
    json_t *taken = json_object();
    for (int i = 0; sets && sets[i]; i++) check_outputs(&job, sets[i], taken);
    size_t cases = json_object_size(taken);
    json_decref(taken);
    json_decref(job.inputs);
    if (vg_ok(ctx)) make_folder(ctx, job.out);
    if (vg_ok(ctx)) show_import(&model);
    show_device_and_precision(ctx);
    for (int i = 0; sets && sets[i]; i++)
        for (int64_t index = 0; index < vg_dataset_count(sets[i]) && vg_ok(ctx); index++)
            predict_case(&job, sets[i], index);
    free(sets);
    size_t failures = json_array_size(job.failed);
    emit_json(ctx, line.json,
              json_pack("{s:o, s:o, s:s, s:s, s:o, s:o}", "masks", job.written, "failed", job.failed,
                        "precision", vg_precision_name(vg_get_precision(ctx)), "device_precision",
                        vg_precision_name(vg_device_precision(ctx)), "plan", plan_json(ctx, &model.plan),
                        "assumed", assumptions_json(model.assumed)));
    if (failures) vg_fail(ctx, VG_ERROR_IO, "%zu of %zu cases have no mask", failures, cases);
    return finish(ctx);
}
