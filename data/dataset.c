// Lists of cases, and the checks on a case that hold wherever it comes from.
#include "data/dataset.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "core/text.h"
#include "data/label_values.h"
#include "data/splits.h"
#include "data/targets.h"
#include "io/file.h"
#include "voxgrad/metrics.h"

static void destroy(vg_resource *resource) {
    vg_dataset *dataset = (vg_dataset *)resource;
    vg_context *ctx = dataset->ctx;
    vg_resource_remove(ctx, resource);
    json_decref(dataset->cases);
    json_decref(dataset->class_names);
    json_decref(dataset->regions);
    json_decref(dataset->columns);
    json_decref(dataset->folds_file);
    vg_checksums_drop(ctx, dataset->checksums);
    vg_array_drop(ctx, &dataset->images);
    vg_array_drop(ctx, &dataset->labels);
    vg_give_record(ctx, dataset, sizeof *dataset);
}

void vg_dataset_destroy(vg_dataset *dataset) {
    if (dataset) destroy(&dataset->resource);
}

// A set with the settings of `model`, but no cases.
static vg_dataset *empty_like(const vg_dataset *model) {
    vg_dataset *dataset =
        model && vg_ok(model->ctx) ? vg_take_record(model->ctx, sizeof *dataset, "dataset") : NULL;
    if (!dataset) return NULL;
    *dataset = *model;
    dataset->cases = json_array();
    json_incref(dataset->class_names);
    json_incref(dataset->regions);
    json_incref(dataset->columns);
    json_incref(dataset->folds_file);
    vg_checksums_share(dataset->checksums);
    vg_array_share(&dataset->images);
    vg_array_share(&dataset->labels);
    vg_resource_add(dataset->ctx, &dataset->resource, destroy);
    return dataset;
}

static vg_dataset *finish(vg_dataset *dataset) {
    if (!dataset || vg_ok(dataset->ctx)) return dataset;
    vg_dataset_destroy(dataset);
    return NULL;
}

static bool append(vg_dataset *dataset, json_t *entry) {
    return json_array_append(dataset->cases, entry) == 0 ||
           vg_fail(dataset->ctx, VG_ERROR_MEMORY, "dataset: out of memory for the list of cases");
}

json_t *vg_dataset_add(vg_dataset *dataset, const char *name) {
    json_int_t index = vg_dataset_count(dataset);
    // File names need not be UTF-8.
    json_t *entry = json_pack("{s:o, s:I, s:I, s:[]}", "name", json_string_nocheck(name), "index", index,
                              "fold", index % VG_USUAL_FOLDS, "images");
    bool added = append(dataset, entry);
    json_decref(entry);
    return added ? entry : NULL;
}

void vg_dataset_add_numbered(vg_dataset *dataset, int64_t count) {
    for (int64_t i = 0; i < count && vg_ok(dataset->ctx); i++) {
        char name[32];
        snprintf(name, sizeof name, "case_%" PRId64, i);
        vg_dataset_add(dataset, name);
    }
}

void vg_dataset_warn(vg_dataset *dataset, const char *format, ...) {
    size_t used = strlen(dataset->warning);
    if (used && used + 1 < sizeof dataset->warning) dataset->warning[used++] = '\n';
    va_list arguments;
    va_start(arguments, format);
    vg_format_message(dataset->warning + used, sizeof dataset->warning - used, format, arguments);
    va_end(arguments);
}

static vg_dataset *start(vg_context *ctx, const char *caller, const vg_dataset_options *options) {
    VG_CHECK_RESERVED(ctx, caller, options);
    vg_check_int(ctx, caller, "channels", options->channels, 0, INT32_MAX);
    vg_check_int(ctx, caller, "classes", options->classes, 0, VG_MAX_CLASSES);
    vg_dataset model = {.ctx = ctx,
                        .channels = options->channels,
                        .classes = options->classes,
                        .unlabelled = options->unlabelled,
                        .dense_classes = options->dense_classes,
                        .assume_same_grid = options->assume_same_grid,
                        .fill_nan = options->fill_nan,
                        .as_version_1 = options->as_version_1};
    if (options->label_values && vg_check_label_values(ctx, caller, options->label_values, options->classes))
        vg_take_label_values(&model, options->label_values, options->classes);
    return empty_like(&model);
}

vg_dataset *vg_dataset_open(vg_context *ctx, const char *path, const vg_dataset_options *options) {
    vg_dataset_options given = options ? *options : (vg_dataset_options){0};
    vg_dataset *dataset =
        vg_check_path(&(vg_file){ctx, "dataset_open", path}) ? start(ctx, "dataset_open", &given) : NULL;
    if (!dataset) return NULL;
    vg_scope scope = vg_scope_begin(ctx);
    (vg_has_extension(path, ".npz") ? vg_list_npz : vg_list_folder)(dataset, path, &given);
    vg_take_splits(dataset, path, &given);
    vg_scope_end(scope);
    dataset->checksums = vg_checksums_create(dataset);
    return finish(dataset);
}

vg_dataset *vg_dataset_of_files(vg_context *ctx, const char *const *paths, int64_t count,
                                const vg_dataset_options *options) {
    const char *caller = "dataset_of_files";
    vg_dataset_options given = options ? *options : (vg_dataset_options){0};
    given.unlabelled = true;
    vg_check_int(ctx, caller, "the number of paths", paths ? count : 0, 1, INT32_MAX);
    for (int64_t i = 0; paths && i < count && vg_ok(ctx); i++) vg_check_path(&(vg_file){ctx, caller, paths[i]});
    vg_dataset *dataset = start(ctx, caller, &given);
    if (!dataset) return NULL;
    vg_scope scope = vg_scope_begin(ctx);
    vg_list_files(dataset, paths, count);
    vg_scope_end(scope);
    dataset->checksums = vg_checksums_create(dataset);
    return finish(dataset);
}

static vg_scan call_reader(vg_context *ctx, const vg_dataset *dataset, const json_t *entry) {
    return dataset->reader(ctx, vg_case_number(entry, "index"), dataset->user);
}

vg_dataset *vg_dataset_create(vg_context *ctx, int64_t count, vg_scan_reader reader, void *user,
                              const vg_dataset_options *options) {
    if (!reader) vg_fail(ctx, VG_ERROR_ARGUMENT, "dataset_create: reader is NULL");
    vg_check_int(ctx, "dataset_create", "count", count, 1, INT32_MAX);
    vg_dataset *dataset = start(ctx, "dataset_create", options ? options : &(vg_dataset_options){0});
    if (!dataset) return NULL;
    dataset->read = call_reader;
    dataset->reader = reader;
    dataset->user = user;
    vg_dataset_add_numbered(dataset, count);
    return finish(dataset);
}

vg_dataset *vg_dataset_select(const vg_dataset *dataset, const int64_t *indices, int64_t count) {
    vg_dataset *part = empty_like(dataset);
    if (!part) return NULL;
    vg_check_int(part->ctx, "dataset_select", "the number of indices", indices ? count : 0, 1, INT32_MAX);
    for (int64_t i = 0; indices && i < count && vg_ok(part->ctx); i++)
        if (vg_check_int(part->ctx, "dataset_select", "an index", indices[i], 0, vg_dataset_count(dataset) - 1))
            append(part, vg_case_at(dataset, indices[i]));
    return finish(part);
}

static void refuse_empty_part(const vg_dataset *dataset, int64_t fold, bool inside) {
    const int64_t count = vg_dataset_count(dataset);
    if (!dataset->splits)
        vg_fail(dataset->ctx, VG_ERROR_ARGUMENT, "fold %" PRId64 " holds out %s of the %" PRId64 " cases", fold,
                inside ? "none" : "all", count);
    else if (fold < 0 || fold >= dataset->splits)
        vg_fail(dataset->ctx, VG_ERROR_ARGUMENT, "%s has no fold %" PRId64 "; its last is %" PRId64,
                vg_dataset_folds_file(dataset), fold, dataset->splits - 1);
    else
        vg_fail(dataset->ctx, VG_ERROR_ARGUMENT, "fold %" PRId64 " of %s %s none of the %" PRId64 " cases",
                fold, vg_dataset_folds_file(dataset), inside ? "holds out" : "trains on", count);
}

static vg_dataset *by_fold(const vg_dataset *dataset, int64_t fold, bool inside) {
    vg_dataset *part = empty_like(dataset);
    if (!part) return NULL;
    for (int64_t i = 0; i < vg_dataset_count(dataset); i++)
        if (dataset->splits ? vg_split_lists(vg_case_at(dataset, i), fold, inside)
                            : (vg_dataset_fold(dataset, i) == fold) == inside)
            append(part, vg_case_at(dataset, i));
    if (vg_dataset_count(part) == 0) refuse_empty_part(dataset, fold, inside);
    return finish(part);
}

vg_dataset *vg_dataset_training(const vg_dataset *dataset, int64_t fold) {
    return by_fold(dataset, fold, false);
}

vg_dataset *vg_dataset_held_out(const vg_dataset *dataset, int64_t fold) {
    return by_fold(dataset, fold, true);
}

vg_dataset *vg_dataset_copy(const vg_dataset *dataset) {
    vg_dataset *copy = empty_like(dataset);
    for (int64_t i = 0; copy && i < vg_dataset_count(dataset); i++) append(copy, vg_case_at(dataset, i));
    return finish(copy);
}

int64_t vg_dataset_count(const vg_dataset *dataset) {
    return dataset ? (int64_t)json_array_size(dataset->cases) : 0;
}

const char *vg_dataset_name(const vg_dataset *dataset, int64_t index) {
    return vg_case_text(vg_case_at(dataset, index), "name");
}

const char *vg_dataset_image_file(const vg_dataset *dataset, int64_t index, int64_t number) {
    return json_string_value(
        json_array_get(json_object_get(vg_case_at(dataset, index), "images"), (size_t)number));
}

const char *vg_dataset_label_file(const vg_dataset *dataset, int64_t index) {
    return vg_case_text(vg_case_at(dataset, index), "labels");
}

int64_t vg_dataset_fold(const vg_dataset *dataset, int64_t index) {
    const json_t *entry = vg_case_at(dataset, index);
    return entry ? vg_case_number(entry, "fold") : -1;
}

const char *vg_dataset_folds_file(const vg_dataset *dataset) {
    return dataset ? json_string_value(dataset->folds_file) : NULL;
}

const char *vg_dataset_class_name(const vg_dataset *dataset, int64_t label) {
    char key[24];
    snprintf(key, sizeof key, "%" PRId64,
             dataset && (dataset->maps_labels || dataset->ignore_label) ? vg_dataset_label_value(dataset, label)
                                                                        : label);
    return dataset ? vg_case_text(dataset->class_names, key) : NULL;
}

const char *vg_dataset_warning(const vg_dataset *dataset) {
    return dataset ? dataset->warning : "";
}

const char *vg_dataset_source(const vg_dataset *dataset, int64_t index, bool of_labels) {
    const char *path =
        of_labels ? vg_dataset_label_file(dataset, index) : vg_dataset_image_file(dataset, index, 0);
    return path ? path : vg_dataset_name(dataset, index);
}

static bool are_finite(const void *values, int64_t first, int64_t count) {
    int faults = 0;
    for (int64_t i = first; i < first + count; i++) faults |= !(fabsf(((const float *)values)[i]) <= FLT_MAX);
    return !faults;
}

static bool check_voxels(vg_tensor image, const char *source, const char *advice_for_nan) {
    const float *values = vg_host_data(image);
    if (!values) return vg_ok(image.context);
    vg_shape shape = vg_shape_of(image);
    const int64_t *size = shape.dims + 1;
    int64_t i = vg_first_fault(image.context, vg_numel(image), are_finite, values);
    if (i >= 0)
        return vg_fail(
            image.context, VG_ERROR_FORMAT,
            "%s: channel %" PRId64 " has %s voxels, the first at x=%" PRId64 " y=%" PRId64 " z=%" PRId64 "%s",
            source, i / vg_volume(size), isnan(values[i]) ? "NaN" : "infinite", i % size[2],
            i / size[2] % size[1], i / size[2] / size[1] % size[0], isnan(values[i]) ? advice_for_nan : "");
    return true;
}

bool vg_check_voxels(vg_tensor image, const char *source) {
    return check_voxels(image, source, "");
}

// Reslicing and masking leave NaN where there is nothing, and the least value is what air looks like.
static void fill_nan(float *values, int64_t count) {
    float least = NAN;
    for (int64_t i = 0; i < count; i++) least = fminf(least, values[i]);
    for (int64_t i = 0; i < count; i++) values[i] = isnan(values[i]) ? least : values[i];
}

bool vg_mend_voxels(const vg_dataset *dataset, vg_tensor image, const char *source) {
    float *values = dataset->fill_nan ? vg_host_data(image) : NULL;
    const vg_shape shape = vg_shape_of(image);
    for (int64_t c = 0; values && c < shape.dims[0]; c++)
        fill_nan(values + c * vg_volume(shape.dims + 1), vg_volume(shape.dims + 1));
    return check_voxels(image, source,
                        dataset->fill_nan ? "" : "; --fill-nan gives them the channel's least value");
}

// A tensor from a set's function may be the caller's own, which must not be written to.
static vg_tensor own_copy(vg_context *ctx, vg_tensor tensor) {
    vg_tensor copy = vg_host_tensor(ctx, "dataset_read", vg_dtype_of(tensor), vg_shape_of(tensor));
    void *values = vg_host_data(copy);
    if (values) memcpy(values, vg_host_data(tensor), (size_t)vg_storage_bytes(tensor));
    return copy;
}

static vg_tensor checked_image(vg_context *ctx, const vg_dataset *dataset, const char *source, vg_tensor given,
                               bool is_mask) {
    vg_tensor image = is_mask ? vg_classes_of_labels(ctx, dataset, source, given, VG_MAX_CLASSES)
                              : vg_on_host(ctx, source, "the image", given, VG_F32);
    int64_t channels = is_mask ? 1 : dataset->channels;
    vg_shape shape = vg_shape_of(image);
    if (shape.rank != 4 || vg_shape_numel(&shape) == 0)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: the image must be [C,D,H,W] and not empty, but is %s", source,
                vg_show_shape(&shape).text);
    if (channels && shape.dims[0] != channels)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s has %" PRId64 " channel(s) instead of %" PRId64, source, shape.dims[0],
                channels);
    // A file's voxels are checked as it is read, so that the message can name it among several.
    if (is_mask || dataset->read == vg_read_case_files || !vg_ok(ctx)) return image;
    if (dataset->fill_nan) image = own_copy(ctx, image);
    vg_mend_voxels(dataset, image, source);
    return image;
}

static vg_tensor checked_labels(vg_context *ctx, const vg_dataset *dataset, const char *source,
                                const vg_scan *scan) {
    vg_tensor labels = vg_classes_of_labels(ctx, dataset, source, scan->labels,
                                            dataset->classes ? dataset->classes : VG_MAX_CLASSES);
    vg_shape shape = vg_shape_of(labels), image = vg_shape_of(scan->image);
    if (shape.rank != 0 && !vg_shape_equal(shape, vg_shape_from(3, image.dims + 1)))
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: the labels must be [D,H,W] or [] for the image %s, but are %s",
                source, vg_show_shape(&image).text, vg_show_shape(&shape).text);
    return labels;
}

static vg_scan failed_scan(vg_context *ctx) {
    return (vg_scan){.image = vg_failed_tensor(ctx), .labels = vg_failed_tensor(ctx)};
}

static vg_scan read_checked(vg_context *ctx, const char *caller, const vg_dataset *dataset, int64_t index,
                            bool is_mask) {
    const vg_scan failed = failed_scan(ctx);
    if (!dataset) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the dataset is NULL", caller);
    if (!dataset || !vg_check_int(ctx, caller, "index", index, 0, vg_dataset_count(dataset) - 1)) return failed;
    bool as_bytes = is_mask && dataset->read == vg_read_case_files;
    vg_scan scan = (as_bytes ? vg_read_mask_files : dataset->read)(ctx, dataset, vg_case_at(dataset, index));
    VG_CHECK_RESERVED(ctx, caller, &scan);
    scan.image = checked_image(ctx, dataset, vg_dataset_source(dataset, index, false), scan.image, is_mask);
    scan.labels = dataset->unlabelled
                      ? VG_NONE
                      : checked_labels(ctx, dataset, vg_dataset_source(dataset, index, true), &scan);
    if (vg_has_targets(dataset)) scan.labels = vg_target_tensor(ctx, dataset, index);
    if (is_mask) {
        if (!dataset->unlabelled) vg_clear_ignored(dataset, scan.labels, scan.image);
        vg_shape shape = vg_shape_of(scan.image);
        scan.image = vg_reshape(scan.image, vg_shape_from(3, shape.dims + 1));
    }
    return vg_ok(ctx) ? scan : failed;
}

vg_scan vg_dataset_read(vg_context *ctx, const vg_dataset *dataset, int64_t index) {
    vg_scan scan = read_checked(ctx, "dataset_read", dataset, index, false);
    return dataset && vg_ok(ctx) && vg_check_unchanged(ctx, dataset, index, &scan) ? scan : failed_scan(ctx);
}

vg_scan vg_dataset_read_anew(vg_context *ctx, const vg_dataset *dataset, int64_t index) {
    vg_scan scan = read_checked(ctx, "dataset_read", dataset, index, false);
    if (vg_ok(ctx)) vg_note_checksums(dataset, index, &scan);
    return scan;
}

vg_scan vg_dataset_read_mask(vg_context *ctx, const vg_dataset *dataset, int64_t index) {
    return read_checked(ctx, "dataset_read_mask", dataset, index, true);
}
