#include "score_csv.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "csv.h"
#include "paths.h"
#include "results.h"

// Any scan counts, also one that this run does not read.
static bool is_input(const char *path, const vg_dataset *pairs, const char *labels) {
    file_path target = resolved(path);
    if (vg_image_extension(target.text) || is_named(target.text, "*.raw") || is_named(target.text, "*.zraw") ||
        is_named(target.text, "*.raw.gz"))
        return true;
    bool found = false;
    for (const char *const *name = (const char *[]){"dataset.json", "folds.csv", "splits_final.json", NULL};
         *name; name++)
        found |=
            (ends_in(path, *name) && lies_in(path, labels)) || is_same_file(path, path_in(labels, *name).text);
    for (int64_t i = 0; i < vg_dataset_count(pairs) && !found; i++)
        found = is_same_file(path, vg_dataset_image_file(pairs, i, 0)) ||
                is_same_file(path, vg_dataset_label_file(pairs, i));
    return found;
}

void check_csv_path(vg_context *ctx, const char *path, bool overwrite, const vg_dataset *pairs,
                    const char *labels) {
    if (!vg_ok(ctx)) return;
    if (is_input(path, pairs, labels))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "--csv %s names a scan or a file of the data set; choose another name",
                path);
    else if (is_folder(path))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "--csv %s is a folder, but must name a file", path);
    else if (exists(path) && !overwrite)
        vg_fail(ctx, VG_ERROR_IO, "%s exists already; add --overwrite to replace it", path);
    else if (access(exists(path) ? path : parent_of(path).text, W_OK) != 0)
        vg_fail(ctx, VG_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
}

static void write_row(FILE *file, const vg_dataset *pairs, int64_t index, int64_t label, const json_t *scores,
                      double tolerance) {
    static const char *const keys[] = {"dice", "iou", "hausdorff95", "surface_dice"};
    write_csv_text(file, vg_dataset_name(pairs, index));
    fprintf(file, ",%" PRId64 ",", label_of(pairs, label));
    write_csv_text(file, vg_dataset_class_name(pairs, label));
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) append_csv_number(file, number_at(scores, keys[i]));
    fprintf(file, ",%.10g\n", tolerance);
}

void write_score_csv(vg_context *ctx, const char *path, const vg_dataset *pairs, const json_t *cases,
                     int64_t classes, double tolerance) {
    FILE *file = open_csv(ctx, path, "case,class,name,dice,iou,hausdorff95,surface_dice,tolerance");
    for (int64_t i = 0; file && i < vg_dataset_count(pairs); i++) {
        const json_t *scored = json_object_get(json_array_get(cases, (size_t)i), "classes");
        for (int64_t label = 1; label < classes; label++)
            write_row(file, pairs, i, label, json_array_get(scored, (size_t)label - 1), tolerance);
    }
    if (file) close_csv(ctx, path, file);
}
