// Finds the cases of a folder in the Medical Segmentation Decathlon's layout.
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dataset.h"
#include "folds.h"

typedef struct loader {
    vg_context *ctx;
    dataset *data;
    const char *folder;
    int64_t fold;
    json_t *folds;
} loader;

typedef struct path {
    char text[PATH_MAX];
} path;

static path join(const char *folder, const char *name) {
    path joined;
    if (snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name) >= PATH_MAX) joined.text[0] = '\0';
    return joined;
}

// Refuses labels that lie elsewhere in space. A quarter of a voxel allows for the rounding in headers.
static void check_grid(vg_context *ctx, const scan *subject, const vg_nifti_geometry *labels) {
    const vg_nifti_geometry *image = &subject->geometry;
    if ((image->sform_code <= 0 && image->qform_code <= 0) ||
        (labels->sform_code <= 0 && labels->qform_code <= 0))
        return;
    double a[3][4], b[3][4], voxel = INFINITY, farthest = 0;
    vg_nifti_affine(image, a);
    vg_nifti_affine(labels, b);
    for (int axis = 0; axis < 3; axis++) voxel = fmin(voxel, hypot(hypot(a[0][axis], a[1][axis]), a[2][axis]));
    // Two affine maps are farthest apart at a corner.
    for (int corner = 0; corner < 8; corner++) {
        double distance = 0;
        for (int row = 0; row < 3; row++) {
            double apart = a[row][3] - b[row][3];
            for (int axis = 0; axis < 3; axis++)
                if (corner >> axis & 1)
                    apart += (a[row][axis] - b[row][axis]) * (double)(subject->size[2 - axis] - 1);
            distance = hypot(distance, apart);
        }
        farthest = fmax(farthest, distance);
    }
    if (farthest > voxel / 4)
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s: the labels are on another grid than the image, up to %.3g voxels away", subject->name,
                farthest / voxel);
}

static void load_case(const loader *from, const char *image_file, const char *label_file) {
    vg_context *ctx = from->ctx;
    const char *slash = strrchr(image_file, '/'), *file_name = slash ? slash + 1 : image_file;
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)case_name_length(file_name), file_name);
    // A second copy could be trained on while the first is held out.
    for (int64_t i = 0; i < from->data->count; i++)
        if (strcmp(from->data->scans[i].name, name) == 0)
            vg_fail(ctx, VG_ERROR_FORMAT, "%s: case %s occurs twice", from->folder, name);
    const json_t *listed = json_object_get(from->folds, name);
    if (from->folds && !listed)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s/folds.csv has no line for case %s", from->folder, name);
    int64_t fold = listed ? json_integer_value(listed) : from->data->count % 5;

    vg_scope scope = vg_scope_begin(ctx);
    vg_nifti_geometry geometry, label_geometry;
    vg_tensor image = vg_nifti_read(ctx, join(from->folder, image_file).text, &geometry, NULL);
    vg_tensor labels = vg_nifti_read(ctx, join(from->folder, label_file).text, &label_geometry,
                                     &(vg_nifti_read_options){.dtype = VG_U8});
    add_scan(ctx, from->data, name, image, labels, &geometry, fold == from->fold);
    if (vg_ok(ctx)) check_grid(ctx, &from->data->scans[from->data->count - 1], &label_geometry);
    vg_scope_end(scope);
}

// Names with a leading dot are other programs' notes, such as the "._" files in the official archives.
static int is_scan(const struct dirent *entry) {
    return entry->d_name[0] != '.' && case_name_length(entry->d_name) < strlen(entry->d_name);
}

static void load_folders(const loader *from) {
    path images = join(from->folder, "imagesTr");
    struct dirent **entries = NULL;
    int count = scandir(images.text, &entries, is_scan, alphasort);
    if (count <= 0)
        vg_fail(from->ctx, VG_ERROR_IO, "cannot find scans in %s: %s", images.text,
                count ? strerror(errno) : "it has no .nii or .nii.gz file");
    for (int i = 0; i < count; i++) {
        load_case(from, join("imagesTr", entries[i]->d_name).text, join("labelsTr", entries[i]->d_name).text);
        free(entries[i]);
    }
    free(entries);
}

static void load_listed(const loader *from, const json_t *pairs) {
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const char *image, *label;
        if (json_unpack(json_array_get(pairs, i), "{s:s, s:s}", "image", &image, "label", &label) == 0)
            load_case(from, image, label);
        else
            vg_fail(from->ctx, VG_ERROR_FORMAT,
                    "%s/dataset.json: training entry %zu needs an \"image\" and a \"label\"", from->folder, i);
    }
}

// NULL if there is no such file.
static json_t *read_description(vg_context *ctx, const char *file) {
    if (access(file, F_OK) != 0) return NULL;
    json_error_t error;
    json_t *description = json_load_file(file, JSON_DECODE_ANY, &error);
    const json_t *pairs = json_object_get(description, "training"),
                 *labels = json_object_get(description, "labels");
    if (!description)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: %s", file, error.line, error.text);
    else if (!json_is_object(description))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s: the top level must be an object", file);
    else if (pairs && json_array_size(pairs) == 0)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s: \"training\" %s", file,
                json_is_array(pairs) ? "is empty" : "must be an array");
    else if (labels && !json_is_object(labels))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s: \"labels\" must be an object", file);
    return description;
}

// The largest id plus one, or 0. The Decathlon writes {"0": "background"}, and nnU-Net v2 {"background": 0}.
static int64_t declared_classes(vg_context *ctx, const char *file, json_t *labels) {
    int64_t classes = 0;
    const char *key;
    json_t *value;
    json_object_foreach(labels, key, value) {
        double id = json_is_number(value) ? json_number_value(value) : -1;
        if (json_is_string(value) && *key && !key[strspn(key, "0123456789")]) id = strtod(key, NULL);
        if (id < 0 || id > UINT8_MAX || id != floor(id))
            vg_fail(ctx, VG_ERROR_FORMAT, "%s: the id of label \"%s\" must be a whole number from 0 to 255",
                    file, key);
        else if ((int64_t)id >= classes)
            classes = (int64_t)id + 1;
    }
    return classes;
}

void load_decathlon(vg_context *ctx, dataset *data, const char *folder, int64_t fold) {
    path description_path = join(folder, "dataset.json");
    json_t *description = read_description(ctx, description_path.text);
    int64_t declared = declared_classes(ctx, description_path.text, json_object_get(description, "labels"));

    loader from = {ctx, data, folder, fold, read_folds(ctx, join(folder, "folds.csv").text)};
    const json_t *pairs = json_object_get(description, "training");
    if (pairs)
        load_listed(&from, pairs);
    else
        load_folders(&from);

    // Each scan has a line of its own, so any other line has no scan.
    int64_t missing = (int64_t)json_object_size(from.folds) - data->count;
    if (vg_ok(ctx) && missing > 0)
        fprintf(stderr, "train_unet: warning: %s/folds.csv lists %" PRId64 " case(s) with no scan\n", folder,
                missing);
    if (declared > 0 && data->classes > declared)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s names labels up to %" PRId64 ", but the scans have label %" PRId64,
                description_path.text, declared - 1, data->classes - 1);
    if (data->classes < 2)
        vg_fail(ctx, VG_ERROR_FORMAT, "every label in %s is 0: there is nothing to segment", folder);
    if (declared > data->classes) data->classes = declared;
    if (data->held_out == 0 || data->held_out == data->count)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "fold %" PRId64 " holds out %" PRId64 " of the %" PRId64
                " cases in %s; training and validation each need one",
                fold, data->held_out, data->count, folder);
    json_decref(from.folds);
    json_decref(description);
}
