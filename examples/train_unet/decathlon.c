// Finds the cases of a folder in the Medical Segmentation Decathlon's layout.
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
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

static void load_case(const loader *from, const char *image_file, const char *label_file) {
    vg_context *ctx = from->ctx;
    const char *slash = strrchr(image_file, '/'), *file_name = slash ? slash + 1 : image_file;
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)case_name_length(file_name), file_name);
    const json_t *listed = json_object_get(from->folds, name);
    if (from->folds && !listed)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s/folds.csv has no line for case %s", from->folder, name);
    int64_t fold = listed ? json_integer_value(listed) : from->data->count % 5;

    vg_scope scope = vg_scope_begin(ctx);
    vg_nifti_geometry geometry;
    vg_tensor image = vg_nifti_read(ctx, join(from->folder, image_file).text, &geometry, NULL);
    vg_tensor labels =
        vg_nifti_read(ctx, join(from->folder, label_file).text, NULL, &(vg_nifti_read_options){.dtype = VG_U8});
    add_scan(ctx, from->data, name, image, labels, &geometry, fold == from->fold);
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

void load_decathlon(vg_context *ctx, dataset *data, const char *folder, int64_t fold) {
    path description_path = join(folder, "dataset.json");
    json_error_t error;
    json_t *description = NULL;
    if (access(description_path.text, F_OK) == 0 &&
        !(description = json_load_file(description_path.text, 0, &error)))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: %s", description_path.text, error.line, error.text);

    loader from = {ctx, data, folder, fold, read_folds(ctx, join(folder, "folds.csv").text)};
    const json_t *pairs = json_object_get(description, "training");
    if (json_array_size(pairs) > 0)
        load_listed(&from, pairs);
    else
        load_folders(&from);

    int64_t declared = (int64_t)json_object_size(json_object_get(description, "labels"));
    if (declared > 0 && data->classes > declared)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s names %" PRId64 " labels, but the scans have label %" PRId64,
                description_path.text, declared, data->classes - 1);
    if (data->classes < 2)
        vg_fail(ctx, VG_ERROR_FORMAT, "every label in %s is 0: there is nothing to segment", folder);
    if (declared > data->classes && declared <= UINT8_MAX + 1) data->classes = declared;
    if (data->held_out == 0 || data->held_out == data->count)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "fold %" PRId64 " holds out %" PRId64 " of the %" PRId64
                " cases in %s; training and validation each need one",
                fold, data->held_out, data->count, folder);
    json_decref(from.folds);
    json_decref(description);
}
