// Reads folds.csv, in the forms that people and spreadsheets save it.
#include <string.h>

#include "core/words.h"
#include "data/csv.h"
#include "data/folder_files.h"
#include "io/json/json.h"

typedef struct columns {
    int name, fold, count;
} columns;

// Returns whether the first row is a header. One that is not counts as data, so that its faults are reported.
static bool find_columns(vg_context *ctx, const char *path, const vg_csv_row *first, columns *at) {
    *at = (columns){.name = 0, .fold = 1, .count = 2};
    // A case may have "fold" in its name too.
    const char *second = first->fields[1];
    if (first->count == 2 && (vg_csv_fold(second) >= 0 || strcmp(second, "NA") == 0)) return false;
    int fold = -1, folds = 0, name = -1, names = 0, filled = 0;
    for (int i = 0; i < first->count; i++) filled += *first->fields[i] != '\0';
    for (int i = 0; i < first->count; i++) {
        if (!*first->fields[i]) continue;
        if (vg_mentions(first->fields[i], "fold")) {
            fold = i;
            folds++;
        } else if (filled == 2 || vg_is_word(first->fields[i], "case")) {
            name = i;
            names++;
        }
    }
    if (folds > 1)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s has %d columns with \"fold\" in their name; keep one", path, folds);
    else if (folds == 1 && names == 1)
        *at = (columns){name, fold, first->count};
    else if (first->count > 2)
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s has %d columns, so it needs a header with one \"case\" and one \"fold\"", path,
                first->count);
    return folds > 0;
}

static void add_row(vg_context *ctx, json_t *folds, const char *path, const vg_csv_row *cells, columns at) {
    char none[] = "", *name = at.name < cells->count ? cells->fields[at.name] : none;
    const char *text = at.fold < cells->count ? cells->fields[at.fold] : none;
    name[vg_stem_length(name)] = '\0';
    if (cells->count > at.count)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: has %d columns instead of %d", path, cells->line,
                cells->count, at.count);
    else if (!*name || vg_csv_fold(text) < 0)
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s, line %d: needs a case and a whole fold number, but has \"%s\" and \"%s\"", path,
                cells->line, name, text);
    else if (json_object_get(folds, name))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: case %s is listed twice", path, cells->line, name);
    else
        vg_json_set(ctx, folds, name, json_integer(vg_csv_fold(text)));
}

json_t *vg_read_folds(vg_context *ctx, const char *path) {
    vg_csv csv = vg_csv_open(&(vg_file){ctx, "dataset_open", path});
    if (!csv.rest) return NULL;
    json_t *folds = json_object();
    columns at = {0};
    vg_csv_row title = {0}, cells;
    while (vg_csv_next_row(&csv, at.count == 0, &cells)) {
        if (cells.count == 0) continue;
        // A lone cell above a header is a title, or Excel's "sep=". Above data, it is a case without its fold.
        if (at.count == 0 && cells.count == 1) {
            title = cells;
        } else if (at.count > 0) {
            add_row(ctx, folds, path, &cells, at);
        } else if (!find_columns(ctx, path, &cells, &at)) {
            if (title.count) add_row(ctx, folds, path, &title, at);
            add_row(ctx, folds, path, &cells, at);
        }
    }
    if (json_object_size(folds) == 0)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s has no line of the form \"case,fold\" in UTF-8", path);
    return folds;
}
