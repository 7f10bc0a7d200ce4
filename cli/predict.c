// `predict`: a mask for each scan, on the scan's own grid; or a row for each in a table.
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "arguments.h"
#include "checking.h"
#include "commands.h"
#include "dicom.h"
#include "folds.h"
#include "model_file.h"
#include "precision.h"
#include "prediction_files.h"
#include "prediction_table.h"
#include "results.h"
#include "run_folder.h"
#include "signals.h"
#include "stale_masks.h"
#include "target_data.h"
#include "training_cases.h"

// What the process takes beside the library's pools: code, stacks and the buffers of the C library.
enum { PROCESS_BYTES = 24 << 20 };

typedef struct batch {
    vg_context *ctx;
    vg_predictor *predictor;
    prediction_files files;
    prediction_table table; // in place of those two, if it has models
    target_flags targets;   // which give the folds then
    dicom_scans dicom;
    bool json, largest_component, read_ahead, no_flips;
    int64_t fold;
    json_t *model_paths;
    vg_dataset_options reading; // as the flags say
    json_t *written, *kept, *failed, *volumes;
    int64_t cases, finished, completed; // of those that need a prediction; the last have all of their files
    double start, last_shown;
} batch;

// ---- Inputs ----

// Gives the first model, of which the predictor now has the module.
static opened_model load_models(batch *job, const char *operand, const model_flags *given, model_kinds kinds) {
    const model_flags feeding = flags_of_member(job->ctx, operand, given, kinds);
    opened_model first = {0};
    for (int64_t i = 0, count = count_models(job->ctx, operand, &feeding); i < count && vg_ok(job->ctx); i++) {
        const opened_model model = open_model_at(job->ctx, operand, i, &feeding);
        if (model.module &&
            (model.plan.task ? vg_predictor_model_count(job->predictor) : job->table.model_count))
            vg_fail(job->ctx, VG_ERROR_ARGUMENT,
                    "%s cannot be averaged with the first model, as just one of them gives masks", operand);
        if (model.plan.task)
            add_target_model(&job->table, &model, job->no_flips);
        else if (vg_ok(job->ctx) && !vg_predictor_add(job->predictor, model.module, &model.plan))
            fprintf(stderr, "voxgrad: cannot use %s\n", printable(operand).text);
        protect_input(&job->files, model.path.text);
        json_array_append_new(job->model_paths, json_string_nocheck(model.path.text));
        if (i == 0) first = model;
    }
    return first;
}

// Protects the files of all cases, and returns those to label.
static vg_dataset *take_input(const batch *job, vg_dataset *all, const char *path) {
    protect_input(&job->files, path);
    if (!job->table.model_count) protect_cases(&job->files, all);
    if (job->targets.file) all = vg_dataset_with_targets(all, job->targets.file, &job->targets.options);
    if (!is_dicom_scan(&job->dicom, vg_dataset_image_file(all, 0, 0))) warn_about(all);
    vg_dataset *chosen = job->fold == NO_FOLD ? all : cases_of_fold(job->ctx, all, path, job->fold);
    for (size_t i = 0; i < json_array_size(job->model_paths); i++)
        if (warn_of_training_cases(job->ctx, json_string_value(json_array_get(job->model_paths, i)), all,
                                   chosen))
            break;
    return chosen;
}

// With a mask in it, the folder would pass for one of NIfTI scans the next time.
static const char *take_dicom(batch *job, const char *folder) {
    if (!job->table.model_count && is_same_file(folder, job->files.out))
        vg_fail(job->ctx, VG_ERROR_ARGUMENT,
                "--out %s is where the DICOM files lie; masks need a folder of their own", job->files.out);
    return add_dicom_folder(&job->dicom, folder);
}

// A list that ends with NULL, and that the caller frees. Single files make one set, since they may be the
// channels of one case, and so do folders of DICOM.
static vg_dataset **open_inputs(batch *job, char *const *operands, int count, int64_t channels) {
    vg_context *ctx = job->ctx;
    vg_dataset_options options = job->reading;
    options.unlabelled = true;
    options.channels = channels;
    vg_dataset **sets = allocate(ctx, count, sizeof(vg_dataset *));
    const char **files = allocate(ctx, count, sizeof *files), **series = allocate(ctx, count, sizeof *series);
    int set_count = 0, file_count = 0, series_count = 0;
    for (int i = 0; sets && files && series && i < count; i++) {
        file_path path = job->fold == NO_FOLD ? as_path(operands[i]) : training_folder(operands[i], "imagesTr");
        if (is_dicom_folder(path.text))
            series[series_count++] = take_dicom(job, operands[i]);
        else if (is_folder(path.text) || is_named(path.text, "*.npz"))
            sets[set_count++] = take_input(job, vg_dataset_open(ctx, path.text, &options), path.text);
        else
            files[file_count++] = operands[i];
    }
    if (file_count)
        sets[set_count++] = take_input(job, vg_dataset_of_files(ctx, files, file_count, &options), files[0]);
    if (series_count)
        sets[set_count] =
            take_input(job, vg_dataset_of_files(ctx, series, series_count, &options), "a DICOM folder");
    else if (job->dicom.series)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "--series is for folders of DICOM files, but none is given");
    free(series);
    free(files);
    return sets;
}

// ---- Progress ----

// A bar on a terminal. Elsewhere a line now and then, so that a short job prints none.
static bool show_share(void *user, double share) {
    enum { SECONDS_BETWEEN_LINES = 15 };
    batch *job = user;
    const double now = seconds_now(), done = ((double)job->finished + share) / (double)job->cases;
    const bool terminal = isatty(STDERR_FILENO);
    if (now - job->last_shown >= (terminal ? 0.1 : SECONDS_BETWEEN_LINES) && done > 0) {
        const long long left = llround((now - job->start) * (1 - done) / done);
        job->last_shown = now;
        char line[128];
        snprintf(line, sizeof line, "scan %" PRId64 "/%" PRId64 "  %.0f%%  %lld:%02lld:%02lld left",
                 job->finished + 1, job->cases, 100 * done, left / 3600, left / 60 % 60, left % 60);
        if (terminal)
            draw_progress(done, line);
        else
            fprintf(stderr, "%s\n", line);
    }
    return !stop_signal();
}

// ---- Cases ----

// Each channel of a case may be a DICOM folder of its own.
static void for_each_file(const dicom_scans *dicom, const vg_dataset *scans, int64_t index,
                          void (*action)(const dicom_scans *, const char *)) {
    for (int64_t i = 0; vg_dataset_image_file(scans, index, i); i++)
        action(dicom, vg_dataset_image_file(scans, index, i));
}

static void note_volumes(const batch *job, const char *name, vg_tensor mask,
                         const vg_nifti_geometry *geometry) {
    json_object_set_new_nocheck(job->volumes, printable(name).text,
                                measure_structures(job->files.structures, mask, geometry));
}

// A mask that is kept may have been corrected by hand, so the files that it lacks are made from it.
static vg_tensor stored_mask(const batch *job, const char *name, vg_tensor predicted) {
    const file_path path = mask_path(&job->files, name);
    vg_tensor mask = read_mask(job->ctx, job->files.structures, path.text, NULL);
    const vg_shape stored = vg_shape_of(mask), wanted = vg_shape_of(predicted);
    if (vg_ok(job->ctx) && memcmp(stored.dims, wanted.dims, 3 * sizeof *wanted.dims) != 0)
        vg_fail(job->ctx, VG_ERROR_SHAPE, "%s exists, but has another size than its scan", path.text);
    return mask;
}

// The library refuses what can only be a wrong unit. This is for what might be one, such as centimetres.
static void warn_of_scale(const vg_plan *plan, const char *name, const vg_nifti_geometry *geometry) {
    enum { FAR_RATIO = 8 };
    const double *wanted = plan->preprocessing.spacing;
    double own[3];
    vg_voxel_size(geometry, own);
    const double ratio = cbrt(wanted[0] * wanted[1] * wanted[2] / (own[0] * own[1] * own[2]));
    if (ratio > FAR_RATIO || (ratio > 0 && ratio * FAR_RATIO < 1))
        fprintf(stderr,
                "voxgrad: warning: the voxels of %s are %gx%gx%g mm, far from the model's %gx%gx%g mm; check "
                "the unit in its header\n",
                printable(name).text, own[0], own[1], own[2], wanted[0], wanted[1], wanted[2]);
}

// A bad scan costs only its own mask. A failure to write stops the batch, since the next would fail too.
static void predict_case(batch *job, const vg_dataset *scans, int64_t index) {
    vg_context *ctx = job->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    const char *name = vg_dataset_name(scans, index);
    for_each_file(&job->dicom, scans, index, convert_dicom_scan);
    vg_prediction result = vg_predictor_run_case(
        job->predictor, scans, index,
        &(vg_prediction_options){.probabilities = job->files.probabilities,
                                 .progress = show_share,
                                 .user = job,
                                 .read_ahead =
                                     job->read_ahead &&
                                     !is_dicom_scan(&job->dicom, vg_dataset_image_file(scans, index, 0))});
    const bool is_kept = keeps_mask(&job->files, name);
    if (is_kept)
        result.mask = stored_mask(job, name, result.mask);
    else if (job->largest_component)
        result.mask = keep_largest_components(job->files.structures, result.mask);
    erase_bar();
    if (vg_ok(ctx)) warn_of_scale(job->files.structures->plan, name, &result.geometry);
    if (!vg_ok(ctx)) {
        if (vg_error(ctx) != VG_ERROR_CANCELLED) {
            fprintf(stderr, "voxgrad: no mask for %s: %s\n", printable(name).text, vg_error_message(ctx));
            json_array_append_new(job->failed, name_json(name));
        }
        vg_clear_error(ctx);
    } else if (write_case_files(&job->files, scans, index, &result)) {
        const file_path path = mask_path(&job->files, name);
        if (!job->json && !is_kept) printf("%s\n", printable(path.text).text);
        fflush(stdout);
        json_array_append_new(is_kept ? job->kept : job->written, name_json(path.text));
        job->completed++;
        if (job->files.volumes) note_volumes(job, name, result.mask, &result.geometry);
    }
    for_each_file(&job->dicom, scans, index, remove_dicom_scan);
    job->finished++;
    vg_scope_end(scope);
}

// The table of volumes covers the masks of an earlier run too.
static void keep_case(const batch *job, const char *name) {
    const file_path path = mask_path(&job->files, name);
    json_array_append_new(job->kept, name_json(path.text));
    if (!job->files.volumes) return;
    vg_scope scope = vg_scope_begin(job->ctx);
    vg_nifti_geometry geometry;
    vg_tensor mask = read_mask(job->ctx, job->files.structures, path.text, &geometry);
    note_volumes(job, name, mask, &geometry);
    vg_scope_end(scope);
}

// The cases that still need a prediction; NULL if there is none.
static vg_dataset *open_cases(batch *job, const vg_dataset *scans) {
    int64_t count = 0, *indices = allocate(job->ctx, vg_dataset_count(scans), sizeof *indices);
    for (int64_t i = 0; indices && i < vg_dataset_count(scans); i++) {
        const char *name = vg_dataset_name(scans, i);
        check_case_files(&job->files, name, vg_dataset_image_file(scans, i, 0));
        // This fixes the order of the table's rows, whichever run makes each.
        if (job->files.volumes) json_object_set_new_nocheck(job->volumes, printable(name).text, json_null());
        if (is_done(&job->files, name))
            keep_case(job, name);
        else
            indices[count++] = i;
    }
    vg_dataset *open = count ? vg_dataset_select(scans, indices, count) : NULL;
    job->cases += count;
    free(indices);
    return open;
}

static void predict_all(batch *job, vg_dataset *const *sets, int count) {
    write_stale_masks(job->ctx, job->files.stale, job->files.out);
    job->start = job->last_shown = seconds_now();
    for (int i = 0; i < count; i++)
        for (int64_t index = 0; index < vg_dataset_count(sets[i]) && vg_ok(job->ctx) && !stop_signal(); index++)
            predict_case(job, sets[i], index);
    write_stale_masks(job->ctx, job->files.stale, job->files.out);
    if (job->files.volumes) write_volume_csv(job->ctx, volumes_path(&job->files).text, job->volumes);
}

static void predict_masks(batch *job, const arguments *line, const opened_model *model) {
    vg_context *ctx = job->ctx;
    prediction_files *files = &job->files;
    if (job->targets.file)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "the model is for segmentation, so --targets does not apply");
    structure_list *structures = list_structures(ctx, vg_predictor_plan(job->predictor));
    files->structures = structures;
    vg_dataset **sets = open_inputs(job, line->operands + 1, line->count - 1, model->plan.channels);
    check_output_folder(files);
    int set_count = 0;
    for (; sets && sets[set_count]; set_count++) sets[set_count] = open_cases(job, sets[set_count]);
    if (vg_ok(ctx)) make_folder(ctx, files->out);
    if (vg_ok(ctx)) show_import(model);
    if (vg_ok(ctx) && vg_predictor_model_count(job->predictor) > 1)
        fprintf(stderr, "ensemble  of %" PRId64 " models\n", vg_predictor_model_count(job->predictor));
    if (vg_ok(ctx) && json_array_size(job->kept))
        fprintf(stderr, "resuming  with %zu scans done, and %" PRId64 " to go\n", json_array_size(job->kept),
                job->cases);
    show_device_and_precision(ctx);
    if (vg_ok(ctx)) predict_all(job, sets, set_count);
    free(sets);
    free(structures);
}

// ---- One target per scan ----

static void predict_row(batch *job, const vg_dataset *scans, int64_t index) {
    vg_context *ctx = job->ctx;
    vg_scope scope = vg_scope_begin(ctx);
    const char *name = vg_dataset_name(scans, index);
    for_each_file(&job->dicom, scans, index, convert_dicom_scan);
    const vg_scan scan = vg_dataset_read(ctx, scans, index);
    float outputs[VG_MAX_CLASSES];
    const bool has_outputs = predict_scan(&job->table, &scan, outputs);
    erase_bar();
    if (has_outputs) {
        job->completed += append_prediction(&job->table, name, outputs);
    } else {
        fprintf(stderr, "voxgrad: no prediction for %s: %s\n", printable(name).text, vg_error_message(ctx));
        json_array_append_new(job->failed, name_json(name));
        vg_clear_error(ctx);
    }
    for_each_file(&job->dicom, scans, index, remove_dicom_scan);
    show_share(job, 1);
    job->finished++;
    vg_scope_end(scope);
}

static void check_flags_for_table(const batch *job) {
    const prediction_files *files = &job->files;
    if (files->format || files->png || files->per_class || files->volumes || job->largest_component)
        vg_fail(job->ctx, VG_ERROR_ARGUMENT,
                "the model is for %s, but --format, --png, --per-class, --volumes and --largest-component need "
                "masks",
                task_name(job->table.plans[0].task));
    if (job->fold != NO_FOLD && !job->targets.file)
        vg_fail(job->ctx, VG_ERROR_ARGUMENT,
                "the folds of this model come from its table, so --fold needs --targets");
}

static void predict_table(batch *job, const arguments *line) {
    vg_context *ctx = job->ctx;
    check_flags_for_table(job);
    if (!job->targets.options.task) job->targets.options.task = job->table.plans[0].task;
    vg_dataset **sets = open_inputs(job, line->operands + 1, line->count - 1, job->table.plans[0].channels);
    open_prediction_table(&job->table, job->files.out, job->files.resume, job->files.overwrite);
    for (int i = 0; sets && sets[i]; i++)
        for (int64_t index = 0; index < vg_dataset_count(sets[i]); index++) {
            const char *name = vg_dataset_name(sets[i], index);
            check_row_name(&job->table, name);
            job->cases += !has_row(&job->table, name);
        }
    if (vg_ok(ctx) && job->table.model_count > 1)
        fprintf(stderr, "ensemble  of %" PRId64 " models\n", job->table.model_count);
    show_device_and_precision(ctx);
    if (vg_ok(ctx)) job->start = job->last_shown = seconds_now();
    for (int i = 0; sets && sets[i]; i++)
        for (int64_t index = 0; index < vg_dataset_count(sets[i]) && vg_ok(ctx) && !stop_signal(); index++)
            if (!has_row(&job->table, vg_dataset_name(sets[i], index))) predict_row(job, sets[i], index);
    erase_bar();
    if (job->table.file && !job->json) printf("%s\n", printable(job->table.path.text).text);
    free(sets);
}

// ---- The command ----

static vg_context *create_context(double gibibytes) {
    const double bytes = ldexp(fmin(gibibytes, 1e6), 30);
    return vg_context_create(&(vg_context_options){
        .memory_limit = gibibytes > 0 ? (int64_t)fmax(bytes - PROCESS_BYTES, bytes / 2) + 1 : 0});
}

static int conclude(batch *job, const opened_model *model) {
    vg_context *ctx = job->ctx;
    const size_t failures = json_array_size(job->failed);
    const bool was_stopped = stop_signal() && job->completed + (int64_t)failures < job->cases;
    json_t *result = json_pack("{s:o, s:o, s:o, s:I, s:s, s:s, s:o, s:o}", "masks", job->written, "kept",
                               job->kept, "failed", job->failed, "models",
                               (json_int_t)vg_predictor_model_count(job->predictor) + job->table.model_count,
                               "precision", vg_precision_name(vg_get_precision(ctx)), "device_precision",
                               vg_precision_name(vg_device_precision(ctx)), "plan",
                               plan_json(ctx, &model->plan), "assumed", assumptions_json(model->assumed));
    json_object_set_new(result, "volumes", job->files.volumes ? json_incref(job->volumes) : json_null());
    json_decref(job->volumes);
    if (job->table.model_count) {
        json_object_set_new(result, "table", name_json(job->table.file ? job->table.path.text : NULL));
        json_object_set_new(result, "predictions", close_prediction_table(&job->table));
    }
    // After a failure to write, a script still needs to know which masks there are.
    if (job->json && job->start > 0 && !vg_ok(ctx)) print_json(result);
    emit_json(ctx, job->json, result);
    if (was_stopped && stop_signal() == SIGPIPE) clearerr(stdout); // the exit status tells of it
    if (was_stopped)
        fprintf(stderr, "stopped after %" PRId64 " of %" PRId64 " scans; %s to go on\n", job->completed,
                job->cases, job->files.overwrite ? "give --resume in place of --overwrite" : "add --resume");
    if (failures)
        vg_fail(ctx, VG_ERROR_IO, "%zu of %" PRId64 " cases have no %s", failures, job->cases,
                job->table.model_count ? "prediction" : "mask");
    const int status = finish(ctx);
    return status == 0 && was_stopped ? SIGNAL_STATUS + stop_signal() : status;
}

int predict_command(int argc, char **argv) {
    batch job = {.fold = NO_FOLD};
    prediction_files *files = &job.files;
    text_list others = {0};
    int64_t overlap = 50;
    int precision = NO_PRECISION;
    double gibibytes = 0;
    const flag flags[] = {
        {"out", "FOLDER", "where each scan's mask goes, under its name; or the table, as FILE.csv",
         .text = &files->out, .required = true},
        {"format", "NAME", "of the masks: nii.gz, nrrd, seg.nrrd or mha (each scan's own)",
         .text = &files->format},
        series_flag(&job.dicom.series),
        {"fold", "K", "only the cases that this fold holds out (all)", .fold = &job.fold},
        {"ensemble", "MODEL", "average with this model too; may be repeated", .list = &others},
        {"overlap", "PERCENT", "between neighbouring windows (50)", .whole = &overlap, 0, 90},
        {"no-flips", "", "faster: do not average over the mirror images of training", .on = &job.no_flips},
        {"precision", "NAME", "f32, tf32 or mixed, for any model (VOXGRAD_PRECISION, or f32)",
         .precision = &precision},
        {"memory", "GIB", "the most to use; if need be, some windows run twice", .positive = &gibibytes},
        {"largest-component", "", "keep only the largest connected part of each class",
         .on = &job.largest_component},
        {"png", "", "also draw each mask over its scan, as NAME.png", .on = &files->png},
        {"probabilities", "", "also write probabilities/NAME, a volume for each output",
         .on = &files->probabilities},
        {"per-class", "", "also write classes/NAME/CLASS, a mask for each class", .on = &files->per_class},
        {"volumes", "", "also write volumes.csv, with each class's volume in mL", .on = &files->volumes},
        {"resume", "", "keep the masks that exist, and make the others", .on = &files->resume},
        {"overwrite", "", "replace masks that exist", .on = &files->overwrite},
        {0}};
    const reading_flag_table for_reading = reading_flag_rows(&job.reading, false);
    model_flags feeding = {0};
    const model_flag_table for_model = model_flag_rows(&feeding, true);
    const target_flag_table for_targets = target_flag_rows(&job.targets);
    arguments line = read_arguments(
        argc, argv,
        &(syntax){"MODEL SCANS...",
                  2,
                  INT_MAX,
                  "Labels SCANS: NIfTI, NRRD or MetaImage files, folders of them, a training folder, or DICOM "
                  "folders.\n"
                  "MODEL is a run, a file in one, an ONNX file, or a results folder of nnU-Net, whose folds "
                  "are averaged.\n"
                  "A classifier or a regressor writes predictions.csv. For its --fold, give the --targets of "
                  "its training.",
                  "  voxgrad predict run scan.nii.gz --out masks --png\n"
                  "  voxgrad predict run Task04_Hippocampus --fold 0 --out masks\n"
                  "  voxgrad predict nnUNetTrainer__nnUNetPlans__3d_fullres scans --out masks --volumes\n"
                  "  voxgrad predict run0 scans --ensemble run1 --ensemble run2 --out masks\n"
                  "  voxgrad predict monai.onnx scan.nii.gz --out masks --axes xyz --orientation RAS\n",
                  {flags, for_reading.rows, for_model.rows, for_targets.rows}});
    check_target_flags(&job.targets);
    check_model_flags(&feeding);
    if (files->resume && files->overwrite) refuse("predict", "either --resume or --overwrite", "both");
    if (files->format) files->format = mask_format_named(files->format);
    vg_context *ctx = job.ctx = files->ctx = job.dicom.ctx = job.table.ctx = create_context(gibibytes);
    if (precision != NO_PRECISION) vg_set_precision(ctx, (vg_precision)precision);
    job.json = line.json;
    job.read_ahead = gibibytes == 0; // the next scan would lie outside the limit
    job.predictor = vg_predictor_create(
        ctx, &(vg_predictor_options){.overlap = VG_EXACTLY((double)overlap / 100), .no_flips = job.no_flips});
    job.model_paths = json_array();
    job.written = json_array();
    job.kept = json_array();
    job.failed = json_array();
    job.volumes = json_object();
    files->inputs = json_object();
    files->extensions = json_object();
    files->stale = read_stale_masks(ctx, files->out);

    catch_stop_signals(); // until the end, so that no signal comes between the work and its report
    model_kinds kinds = {0};
    for (int i = 0; others.count && i <= others.count; i++)
        note_kind(ctx, i ? others.items[i - 1] : line.operands[0], &feeding, &kinds);
    const opened_model model = load_models(&job, line.operands[0], &feeding, kinds);
    for (int i = 0; i < others.count; i++) load_models(&job, others.items[i], &feeding, kinds);
    if (job.table.model_count)
        predict_table(&job, &line);
    else
        predict_masks(&job, &line, &model);
    remove_dicom_scans(&job.dicom);
    json_decref(files->inputs);
    json_decref(files->extensions);
    json_decref(files->stale);
    json_decref(job.model_paths);
    return conclude(&job, &model);
}
