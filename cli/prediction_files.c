#include "prediction_files.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "overlay.h"
#include "plan_text.h"
#include "run_folder.h"
#include "stale_masks.h"

// ---- Where they go ----

const char *mask_format_named(const char *name) {
    static const char *const formats[] = {".nii.gz", ".nrrd", ".seg.nrrd", ".mha"};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (strcasecmp(name + (*name == '.'), formats[i] + 1) == 0) return formats[i];
    refuse("--format", "nii.gz, nrrd, seg.nrrd or mha", name);
}

// A mask is one compressed file in its scan's format.
static const char *extension_for(const char *scan) {
    if (!scan) return ".nii.gz";
    if (is_named(scan, "*.nrrd") || is_named(scan, "*.nhdr")) return ".nrrd";
    return is_named(scan, "*.mh[ad]") ? ".mha" : ".nii.gz";
}

static const char *mask_extension(const prediction_files *files, const char *name) {
    const char *extension = json_string_value(json_object_get(files->extensions, name));
    return extension ? extension : ".nii.gz";
}

// Only the mask itself is a segmentation to Slicer.
static const char *volume_extension(const prediction_files *files, const char *name) {
    return extension_for(mask_extension(files, name));
}

file_path mask_path(const prediction_files *files, const char *name) {
    return named_in(files->out, name, mask_extension(files, name));
}

file_path volumes_path(const prediction_files *files) {
    return path_in(files->out, "volumes.csv");
}

// Other volumes than masks have folders of their own, so that `evaluate` and other tools see only the masks.
static file_path probabilities_path(const prediction_files *files, const char *name) {
    return named_in(path_in(files->out, "probabilities").text, name, volume_extension(files, name));
}

static file_path classes_folder(const prediction_files *files, const char *name) {
    return path_in(path_in(files->out, "classes").text, name);
}

// Gives file `number` of those that the case gets; false after the last.
static bool case_file(const prediction_files *files, const char *name, int64_t number, file_path *path) {
    if (number-- == 0)
        *path = mask_path(files, name);
    else if (files->png && number-- == 0)
        *path = named_in(files->out, name, ".png");
    else if (files->probabilities && number-- == 0)
        *path = probabilities_path(files, name);
    else if (files->per_class && number < files->structures->count)
        *path = named_in(classes_folder(files, name).text, files->structures->items[number].file,
                         volume_extension(files, name));
    else
        return false;
    return true;
}

// ---- Checks ----

static bool is_data_folder(const char *path) {
    static const char *const names[] = {"imagesTr", "labelsTr", "imagesTs", "labelsTs"};
    for (int i = 0; i < 4; i++)
        if (ends_in(path, names[i]) || ends_in(resolved(path).text, names[i])) return true;
    return false;
}

void protect_input(const prediction_files *files, const char *path) {
    if (exists(path)) json_object_set_new(files->inputs, id_of(path).text, json_string_nocheck(path));
}

// A mask has its scan's name, so beside a scan or its labels it would replace them, or pass for one.
static void protect_scan(const prediction_files *files, const char *input) {
    if (lies_in(input, files->out))
        vg_fail(files->ctx, VG_ERROR_ARGUMENT, "--out %s is where %s lies; masks need a folder of their own",
                files->out, input);
    protect_input(files, input);
}

void protect_cases(const prediction_files *files, const vg_dataset *cases) {
    for (int64_t i = 0; i < vg_dataset_count(cases); i++) {
        for (int64_t number = 0; vg_dataset_image_file(cases, i, number); number++)
            protect_scan(files, vg_dataset_image_file(cases, i, number));
        if (vg_dataset_label_file(cases, i)) protect_scan(files, vg_dataset_label_file(cases, i));
    }
}

// Writing follows links, so the output's own folder is not all that counts.
static void check_output(const prediction_files *files, const char *path) {
    const char *input = json_string_value(json_object_get(files->inputs, id_of(path).text));
    file_path target = resolved(path);
    if (input || is_data_folder(parent_of(target.text).text))
        vg_fail(files->ctx, VG_ERROR_ARGUMENT, "%s is the same file as %s, which a mask may not replace", path,
                input ? input : target.text);
    if (!files->overwrite && !files->resume && exists(path))
        vg_fail(files->ctx, VG_ERROR_IO, "%s exists; add --overwrite to replace it, or --resume to go on",
                path);
}

void check_output_folder(const prediction_files *files) {
    if (is_data_folder(files->out))
        vg_fail(files->ctx, VG_ERROR_ARGUMENT,
                "--out %s is a data set's folder of scans or labels; masks need a folder of their own",
                files->out);
    if (files->volumes) check_output(files, volumes_path(files).text);
}

// Of two masks with one name, `evaluate` takes the NIfTI one, so it could score one that is left from before.
static void check_other_formats(const prediction_files *files, const char *name) {
    static const char *const formats[] = {".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".mha"};
    const char *own = mask_extension(files, name);
    for (size_t i = 0; i < sizeof formats / sizeof *formats && strcmp(own, ".nii.gz") != 0; i++) {
        const file_path other = named_in(files->out, name, formats[i]);
        if (strcmp(formats[i], own) != 0 && exists(other.text))
            vg_fail(files->ctx, VG_ERROR_IO,
                    "%s is in another format than the new mask, and would stay beside it; remove it, or choose "
                    "another --out",
                    other.text);
    }
}

void check_case_files(const prediction_files *files, const char *name, const char *scan) {
    if (json_object_get(files->extensions, name))
        vg_fail(files->ctx, VG_ERROR_ARGUMENT, "two scans are named %s", name);
    json_object_set_new_nocheck(files->extensions, name,
                                json_string(files->format ? files->format : extension_for(scan)));
    file_path path;
    for (int64_t i = 0; vg_ok(files->ctx) && case_file(files, name, i, &path); i++)
        check_output(files, path.text);
    check_other_formats(files, name);
    if (files->overwrite) mark_stale(files->stale, mask_path(files, name).text);
}

bool keeps_mask(const prediction_files *files, const char *name) {
    const file_path path = mask_path(files, name);
    return files->resume && exists(path.text) && !is_stale(files->stale, path.text);
}

bool is_done(const prediction_files *files, const char *name) {
    file_path path;
    for (int64_t i = 0; files->resume && case_file(files, name, i, &path); i++)
        if (!exists(path.text)) return false;
    return keeps_mask(files, name);
}

// ---- Writing ----

static void write_mask(const prediction_files *files, const vg_prediction *prediction,
                       const class_captions *captions, const char *path) {
    const vg_plan *plan = files->structures->plan;
    const int64_t count = captions->labels[plan->classes - 1] + 1;
    const char **names = allocate(files->ctx, count, sizeof *names);
    for (int64_t c = 0; names && c < plan->classes; c++) names[captions->labels[c]] = captions->names[c];
    unmark_stale(files->stale, path);
    vg_image_write(plan->label_values ? vg_plan_labels(plan, prediction->mask) : prediction->mask, path,
                   &prediction->geometry,
                   &(vg_image_write_options){.class_names = names, .class_count = count});
    free(names);
}

// Only NIfTI can leave the transform out. ITK then takes the axes to point along LPS, so in another format the
// mask must do that to lie on its scan.
static vg_prediction placed_for(const vg_prediction *prediction, const char *extension) {
    vg_prediction placed = *prediction;
    if (placed.geometry.sform_code > 0 || placed.geometry.qform_code > 0 || strcmp(extension, ".nii.gz") == 0)
        return placed;
    double size[3];
    vg_voxel_size(&placed.geometry, size);
    placed.geometry = vg_geometry_from_lps(NULL, (double[]){size[2], size[1], size[0]}, NULL);
    return placed;
}

bool write_case_files(const prediction_files *files, const vg_dataset *cases, int64_t index,
                      const vg_prediction *predicted) {
    vg_context *ctx = files->ctx;
    const char *name = vg_dataset_name(cases, index);
    const vg_prediction placed = placed_for(predicted, mask_extension(files, name)), *prediction = &placed;
    if (files->probabilities) {
        const file_path path = probabilities_path(files, name);
        // The fourth axis holds classes, and not the scan's moments in time.
        vg_nifti_geometry geometry = prediction->geometry;
        geometry.time_step = 0;
        make_folder(ctx, parent_of(path.text).text);
        vg_image_write(prediction->probabilities, path.text, &geometry, NULL);
    }
    if (files->per_class)
        write_structures(files->structures, prediction->mask, &prediction->geometry,
                         classes_folder(files, name).text, volume_extension(files, name));
    class_captions captions = {0};
    for (int64_t c = 0; c < VG_MAX_CLASSES; c++) captions.labels[c] = label_in(files->structures->plan, c);
    for (int64_t i = 0; i < files->structures->count; i++)
        captions.names[files->structures->items[i].label] = files->structures->items[i].name;
    if (files->png) {
        const vg_scan scan = vg_dataset_read(ctx, cases, index);
        draw_overlay(ctx, &scan, prediction->mask, &captions, named_in(files->out, name, ".png").text);
    }
    if (!keeps_mask(files, name)) write_mask(files, prediction, &captions, mask_path(files, name).text);
    return vg_ok(ctx);
}
