// `inspect`: describes a scan, a model or a set of scans.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "checking.h"
#include "commands.h"
#include "cross_validation.h"
#include "dicom.h"
#include "inspect_onnx.h"
#include "model_file.h"
#include "plan_text.h"
#include "results.h"
#include "run_folder.h"
#include "signals.h"
#include "target_data.h"

// Of the finite voxels.
typedef struct intensities {
    double low, high, mean;
    int64_t others;
} intensities;

static intensities intensities_of(vg_context *ctx, vg_tensor image) {
    intensities found = {.low = NAN, .high = NAN};
    int64_t count = vg_numel(image);
    float *values = allocate(ctx, count, sizeof *values);
    if (values && vg_read(image, VG_F32, values, count))
        for (int64_t i = 0; i < count; i++) {
            found.others += !isfinite(values[i]);
            if (!isfinite(values[i])) continue;
            found.low = fmin(found.low, values[i]);
            found.high = fmax(found.high, values[i]);
            found.mean += values[i];
        }
    found.mean /= (double)(count - found.others);
    free(values);
    return found;
}

// NRRD and MetaImage have one transform, which the geometry holds as an sform.
static const char *transform_of(const char *path, const vg_nifti_geometry *geometry) {
    if (vg_image_extension(path) && !is_named(path, "*.nii") && !is_named(path, "*.nii.gz")) return "header";
    if (geometry->sform_code > 0 && !geometry->stale_sform) return "sform";
    return geometry->qform_code > 0 ? "qform" : geometry->sform_code > 0 ? "pixdim" : "none";
}

// The names that a file of 3D Slicer gives its labels.
static json_t *segments_of(const vg_dataset *pair, bool as_text) {
    json_t *segments = json_array();
    for (int64_t label = 1; label <= UINT16_MAX; label++) {
        const char *name = vg_dataset_class_name(pair, label);
        if (!name) continue;
        if (as_text) printf("segment   %" PRId64 " %s\n", label, printable(name).text);
        json_array_append_new(segments,
                              json_pack("{s:I, s:o}", "label", (json_int_t)label, "name", name_json(name)));
    }
    return segments;
}

static json_t *inspect_scan(vg_context *ctx, const char *path, bool as_text) {
    vg_nifti_geometry geometry;
    vg_tensor image = vg_image_read(ctx, path, &geometry, NULL);
    // A set with the file as its own labels tells what else the header says.
    const vg_dataset *pair = warn_about(vg_dataset_open(ctx, path, &(vg_dataset_options){.labels = path}));
    vg_shape shape = vg_shape_of(image);
    const int64_t *size = shape.dims;
    intensities values = intensities_of(ctx, image);
    double spacing[3], affine[3][4];
    vg_voxel_size(&geometry, spacing);
    vg_nifti_affine(&geometry, affine);
    char orientation[4] = "";
    for (int column = 0; column < 3; column++) {
        int nearest = 0;
        for (int row = 1; row < 3; row++)
            if (fabs(affine[row][column]) > fabs(affine[nearest][column])) nearest = row;
        orientation[column] = (affine[nearest][column] < 0 ? "LPI" : "RAS")[nearest];
    }
    const char *transform = transform_of(path, &geometry);
    if (as_text && vg_ok(ctx)) {
        printf("size      x %" PRId64 ", y %" PRId64 ", z %" PRId64 " in %" PRId64 " channel(s)\n", size[3],
               size[2], size[1], size[0]);
        printf("voxel     x %g, y %g, z %g mm\n", spacing[2], spacing[1], spacing[0]);
        printf("values    %g to %g, mean %g; %" PRId64 " not finite\n", values.low, values.high, values.mean,
               values.others);
        printf("axes      %s; transform: %s\n", orientation, transform);
        for (int row = 0; row < 3; row++)
            printf("%20.4f %10.4f %10.4f %10.4f\n", affine[row][0], affine[row][1], affine[row][2],
                   affine[row][3]);
    }
    return json_pack("{s:s, s:[I,I,I], s:I, s:o, s:s, s:s, s:[o,o,o], s:o, s:o, s:o, s:I, s:o}", "kind", "scan",
                     "size_xyz", (json_int_t)size[3], (json_int_t)size[2], (json_int_t)size[1], "channels",
                     (json_int_t)size[0], "spacing_xyz",
                     numbers_json((double[]){spacing[2], spacing[1], spacing[0]}, 3), "orientation",
                     orientation, "transform", transform, "affine", numbers_json(affine[0], 4),
                     numbers_json(affine[1], 4), numbers_json(affine[2], 4), "min", number_json(values.low),
                     "max", number_json(values.high), "mean", number_json(values.mean), "not_finite",
                     (json_int_t)values.others, "segments", segments_of(pair, as_text));
}

// A stop waits for the temporary files to be removed.
static json_t *inspect_dicom(dicom_scans *dicom, const char *folder, bool as_text) {
    catch_stop_signals();
    const char *path = add_dicom_folder(dicom, folder);
    convert_dicom_scan(dicom, path);
    json_t *result = inspect_scan(dicom->ctx, path, as_text);
    remove_dicom_scans(dicom);
    release_stop_signals();
    return result;
}

// The steps that a checkpoint has done; -1 for any other file.
static int64_t steps_done(vg_context *ctx, const char *path) {
    enum { ROOM = 1 << 20 };
    char *text = allocate(ctx, ROOM, 1);
    if (!text) return -1;
    json_t *state =
        vg_read_metadata(ctx, path, "voxgrad.training", text, ROOM) ? json_loads(text, 0, NULL) : NULL;
    vg_clear_error(ctx);
    int64_t steps = state ? json_integer_value(json_object_get(state, "steps")) : -1;
    json_decref(state);
    free(text);
    return steps;
}

static json_t *inspect_model(vg_context *ctx, const char *path, bool as_text) {
    vg_plan plan;
    vg_module *model = vg_plan_load(ctx, path, &plan);
    model_size size = size_of(model);
    int64_t done = steps_done(ctx, path);
    if (as_text && vg_ok(ctx)) {
        print_plan(&plan, stdout);
        print_stages(&plan, stdout);
        print_classes(&plan, stdout);
        printf("precision %s\n", vg_precision_name(plan.precision));
        if (done >= 0) printf("saved     after step %" PRId64 "\n", done);
        printf("\n");
        vg_module_summary(model, VG_NONE, stdout);
    }
    return json_pack("{s:s, s:o, s:s, s:I, s:I, s:o}", "kind", "model", "plan", plan_json(ctx, &plan),
                     "precision", vg_precision_name(plan.precision), "parameters", (json_int_t)size.parameters,
                     "bytes", (json_int_t)size.bytes, "steps_done",
                     done >= 0 ? json_integer(done) : json_null());
}

// Of nnU-Net's folder, or of a cross-validation. The folds share their plans, so the first stands for all.
static json_t *inspect_folds(vg_context *ctx, const char *path, const model_flags *given, bool as_text) {
    const int64_t count = count_models(ctx, path, given);
    const opened_model model = open_model_at(ctx, path, 0, given);
    const model_size size = size_of(model.module);
    json_t *folds = json_array();
    for (int64_t i = 0; i < count && vg_ok(ctx); i++) {
        const file_path checkpoint = weights_of(ctx, path, i, given);
        json_array_append_new(folds, name_json(checkpoint.text));
        if (as_text) printf("fold      %s\n", printable(checkpoint.text).text);
    }
    if (as_text && vg_ok(ctx)) {
        print_plan(&model.plan, stdout);
        print_stages(&model.plan, stdout);
        print_classes(&model.plan, stdout);
        printf("size      %" PRId64 " parameters in each fold\n", size.parameters);
    }
    return json_pack("{s:s, s:o, s:o, s:I, s:I}", "kind",
                     is_cross_validation(path) ? "cross-validation" : "nnunet", "folds", folds, "plan",
                     plan_json(ctx, &model.plan), "parameters", (json_int_t)size.parameters, "bytes",
                     (json_int_t)size.bytes);
}

// Anything but a plain folder of scans is training data, in which missing labels are a fault.
static vg_dataset *open_dataset(vg_context *ctx, const char *path, vg_dataset_options options) {
    if (is_folder(path) && !exists(path_in(path, "imagesTr").text)) {
        options.unlabelled = true;
        vg_dataset *scans = vg_dataset_open(ctx, path, &options);
        if (!vg_dataset_label_file(scans, 0)) return scans;
    }
    options.unlabelled = false;
    options.dense_classes = true;
    return vg_dataset_open(ctx, path, &options);
}

// As `train` would choose them.
static void print_channels(const vg_survey *survey) {
    vg_plan plan = {.channels = survey->channels};
    memcpy(plan.preprocessing.windows, survey->windows, sizeof survey->windows);
    memcpy(plan.preprocessing.channel_normalizations, survey->normalizations, sizeof survey->normalizations);
    print_intensities(&plan, stdout);
}

static json_t *describe_folds(vg_context *ctx, const vg_dataset *dataset, bool as_text) {
    json_t *numbers = list_folds(ctx, dataset), *folds = json_array(), *number;
    const char *file = vg_dataset_folds_file(dataset);
    size_t i;
    json_array_foreach(numbers, i, number) {
        vg_dataset *held_out = vg_dataset_held_out(dataset, json_integer_value(number));
        const int64_t count = vg_dataset_count(held_out);
        vg_dataset_destroy(held_out);
        json_array_append_new(folds, json_pack("{s:O, s:I}", "fold", number, "held_out", (json_int_t)count));
        if (as_text)
            printf("fold %-4lld holds out %" PRId64 " case(s), by %s\n", json_integer_value(number), count,
                   file                                    ? printable(file).text
                   : vg_dataset_targets_info(dataset).task ? "their targets"
                                                           : "their order");
    }
    json_decref(numbers);
    return folds;
}

static json_t *inspect_dataset(vg_context *ctx, const char *path, const vg_dataset_options *options,
                               const target_flags *targets, bool as_text) {
    vg_dataset *dataset = warn_about(targets->file ? open_with_targets(ctx, path, *options, targets)
                                                   : open_dataset(ctx, path, *options));
    const checked_data found = check_cases(ctx, dataset);
    const vg_survey survey = found.survey;
    const double *spacing = survey.spacing, *extent = survey.extent;
    if (!vg_ok(ctx)) return json_null();
    if (as_text) {
        printf("cases     %" PRId64 ", with %" PRId64 " channel(s)", survey.cases, survey.channels);
        if (survey.classes) printf(" and %" PRId64 " classes", survey.classes);
        printf("\nmedian    %gx%gx%g mm, in voxels of %gx%gx%g mm\nchecksum  %" PRIu32 "\n", extent[0],
               extent[1], extent[2], spacing[0], spacing[1], spacing[2], survey.checksum);
        if (survey.classes || targets->file) print_channels(&survey);
        print_targets(dataset, stdout);
        print_class_sizes(dataset, &found, stdout);
    }
    return json_pack("{s:s, s:I, s:I, s:I, s:o, s:o, s:I, s:o, s:o, s:o}", "kind", "dataset", "cases",
                     (json_int_t)survey.cases, "channels", (json_int_t)survey.channels, "classes",
                     (json_int_t)survey.classes, "median_extent", numbers_json(extent, 3), "median_spacing",
                     numbers_json(spacing, 3), "checksum", (json_int_t)survey.checksum, "class_sizes",
                     class_sizes_json(dataset, &found), "folds", describe_folds(ctx, dataset, as_text),
                     "targets", targets_json(dataset));
}

int inspect_command(int argc, char **argv) {
    vg_dataset_options reading = {0};
    const reading_flag_table for_reading = reading_flag_rows(&reading, false);
    dicom_scans dicom = {0};
    const flag flags[] = {
        {"classes", "N", "of training data, as for train", .whole = &reading.classes, 2, VG_MAX_CLASSES},
        series_flag(&dicom.series),
        {0}};
    model_flags chosen = {0};
    const model_flag_table for_nnunet = fold_flag_rows(&chosen);
    target_flags targets = {0};
    const target_flag_table for_targets = target_flag_rows(&targets);
    arguments line = read_arguments(
        argc, argv,
        &(syntax){
            "PATH", 1, 1,
            "Describes a scan or a folder of them, a DICOM folder, a model, an ONNX file, a run or a results\n"
            "folder of nnU-Net; or checks training data as train does.",
            .flags = {flags, for_reading.rows, for_nnunet.rows, for_targets.rows},
            .examples = "  voxgrad inspect scan.nii.gz\n  voxgrad inspect run --json\n  voxgrad inspect "
                        "Task04_Hippocampus\n"});
    check_target_flags(&targets);
    vg_context *ctx = dicom.ctx = vg_context_create(NULL);
    const char *path = line.operands[0];
    if (dicom.series && !is_dicom_folder(path))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "--series is for folders of DICOM files, but %s is none", path);
    if (targets.file) {
        emit_json(ctx, line.json, inspect_dataset(ctx, path, &reading, &targets, !line.json));
        return finish(ctx);
    }
    json_t *result;
    if (chosen.folds || chosen.checkpoint || (!holds_weights(path) && vg_is_nnunet_folder(path)) ||
        is_cross_validation(path))
        result = inspect_folds(ctx, path, &chosen, !line.json);
    else if (is_onnx(path))
        result = inspect_onnx(ctx, path, !line.json);
    else if (is_named(path, "*.safetensors") || is_named(path, "*.gguf") || holds_weights(path))
        result = inspect_model(ctx, find_model(ctx, path).text, !line.json);
    else if (is_dicom_folder(path))
        result = inspect_dicom(&dicom, path, !line.json);
    else if (is_folder(path) || is_named(path, "*.npz"))
        result = inspect_dataset(ctx, path, &reading, &targets, !line.json);
    else
        result = inspect_scan(ctx, path, !line.json);
    emit_json(ctx, line.json, result);
    return finish(ctx);
}
