// Reads folds.csv, in the forms that people and spreadsheets save it.
#include <stdlib.h>
#include <string.h>

#include "core/words.h"
#include "data/folder_files.h"
#include "io/json/json.h"

enum { MOST_COLUMNS = 256, MOST_LINES = 1 << 21 };
static const char separators[] = ",;\t";

typedef struct row {
    char *fields[MOST_COLUMNS];
    int count; // up to the last field that is not empty
} row;

typedef struct columns {
    int name, fold, count;
} columns;

// The first of `stops` that is not between quotes, or the end. A quote counts only at the start of a field.
static char *find_unquoted(char *text, const char *stops) {
    for (bool at_start = true; *text && !strchr(stops, *text); text++) {
        for (char *close; at_start && *text == '"' && (close = strchr(text + 1, '"'));) {
            text = close + (close[1] == '"');
            at_start = close[1] == '"';
        }
        at_start = strchr(separators, *text) || (at_start && *text == ' ');
    }
    return text;
}

// Cuts the next field off `*line`, without the spaces and quotes that spreadsheets put around it. Between
// quotes, two stand for one.
static char *next_field(char **line, const char *separator) {
    char *field = *line + strspn(*line, " "), *end = find_unquoted(field, separator);
    *line = *end ? end + 1 : end;
    while (end > field && end[-1] == ' ') end--;
    *end = '\0';
    if (end - field < 2 || *field != '"' || end[-1] != '"') return field;
    char *to = field;
    for (const char *from = field + 1; from < end - 1; from += 1 + (*from == '"' && from[1] == '"'))
        *to++ = *from;
    while (to > field && to[-1] == ' ') to--;
    *to = '\0';
    return field + strspn(field, " ");
}

// Cuts the next line off `*rest`, which becomes NULL after the last.
static char *next_line(char **rest) {
    char *line = *rest, *end = find_unquoted(line, "\r\n");
    *rest = *end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
    *end = '\0';
    return line;
}

// Spreadsheets quote only the separator that they use, so a line that has the first row's is cut only there.
static row split(char *line, char separator[2], bool is_first) {
    if (is_first) separator[0] = *find_unquoted(line, separators);
    const char *stops = *find_unquoted(line, separator) ? separator : separators;
    row cells = {0};
    for (int i = 0; i < MOST_COLUMNS; i++) {
        cells.fields[i] = next_field(&line, stops);
        if (*cells.fields[i]) cells.count = i + 1;
    }
    return cells;
}

// -1 unless the text is a fold number. A spreadsheet may add ".0", or in some languages ",0".
static int fold_number(const char *text) {
    size_t digits = strspn(text, "0123456789");
    const char *rest = text + digits;
    if (*rest == '.' || *rest == ',') rest += 1 + strspn(rest + 1, "0");
    long fold = digits > 0 && !*rest ? strtol(text, NULL, 10) : -1;
    return fold <= 1000000 ? (int)fold : -1;
}

// Returns whether the first row is a header. One that is not counts as data, so that its faults are reported.
static bool find_columns(vg_context *ctx, const char *path, const row *first, columns *at) {
    *at = (columns){.name = 0, .fold = 1, .count = 2};
    // A case may have "fold" in its name too.
    const char *second = first->fields[1];
    if (first->count == 2 && (fold_number(second) >= 0 || strcmp(second, "NA") == 0)) return false;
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

static void add_row(vg_context *ctx, json_t *folds, const char *path, int number, const row *cells,
                    columns at) {
    char *name = cells->fields[at.name], *text = cells->fields[at.fold];
    name[vg_stem_length(name)] = '\0';
    if (cells->count > at.count)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: has %d columns instead of %d", path, number, cells->count,
                at.count);
    else if (!*name || fold_number(text) < 0)
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s, line %d: needs a case and a whole fold number, but has \"%s\" and \"%s\"", path, number,
                name, text);
    else if (json_object_get(folds, name))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: case %s is listed twice", path, number, name);
    else
        vg_json_set(ctx, folds, name, json_integer(fold_number(text)));
}

static bool check_line_count(vg_context *ctx, const char *path, const char *text) {
    int lines = 0;
    for (; *text; text++) lines += *text == '\n' || (*text == '\r' && text[1] != '\n') || !text[1];
    return lines <= MOST_LINES ||
           vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s has %d lines, but the limit is %d", path, lines, MOST_LINES);
}

json_t *vg_read_folds(vg_context *ctx, const char *path) {
    char *rest = vg_read_text(&(vg_file){ctx, "dataset_open", path});
    if (!rest || !check_line_count(ctx, path, rest)) return NULL;
    json_t *folds = json_object();
    columns at = {0};
    row title = {0};
    char separator[2] = "";
    for (int number = 1, title_number = 0; rest && vg_ok(ctx); number++) {
        row cells = split(next_line(&rest), separator, at.count == 0);
        if (cells.count == 0) continue;
        // A lone cell above a header is a title, or Excel's "sep=". Above data, it is a case without its fold.
        if (at.count == 0 && cells.count == 1) {
            title = cells;
            title_number = number;
        } else if (at.count > 0) {
            add_row(ctx, folds, path, number, &cells, at);
        } else if (!find_columns(ctx, path, &cells, &at)) {
            if (title.count) add_row(ctx, folds, path, title_number, &title, at);
            add_row(ctx, folds, path, number, &cells, at);
        }
    }
    if (json_object_size(folds) == 0)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s has no line of the form \"case,fold\" in UTF-8", path);
    return folds;
}
