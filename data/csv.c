#include "data/csv.h"

#include <stdlib.h>
#include <string.h>

#include "data/folder_files.h"

enum { MOST_LINES = 1 << 21 };
static const char separators[] = ",;\t";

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

// Spreadsheets quote only the separator that they use, so a line that has the header's is cut only there.
bool vg_csv_next_row(vg_csv *csv, bool may_be_header, vg_csv_row *row) {
    if (!csv->rest || !vg_ok(csv->ctx)) return false;
    char *line = next_line(&csv->rest);
    if (may_be_header) csv->separator[0] = *find_unquoted(line, separators);
    const char *stops = *find_unquoted(line, csv->separator) ? csv->separator : separators;
    row->line = ++csv->line;
    row->count = 0;
    row->fields[0] = row->fields[1] = line + strlen(line);
    for (int i = 0; *line; i++) {
        char *field = next_field(&line, stops);
        if (*field && i >= VG_CSV_MOST_COLUMNS)
            return vg_fail(csv->ctx, VG_ERROR_UNSUPPORTED, "%s, line %d: has more columns than the limit of %d",
                           csv->path, row->line, VG_CSV_MOST_COLUMNS);
        if (i < VG_CSV_MOST_COLUMNS) row->fields[i] = field;
        if (*field) row->count = i + 1;
    }
    return true;
}

// A spreadsheet may add ".0", or in some languages ",0".
int vg_csv_fold(const char *text) {
    size_t digits = strspn(text, "0123456789");
    const char *rest = text + digits;
    if (*rest == '.' || *rest == ',') rest += 1 + strspn(rest + 1, "0");
    long fold = digits > 0 && !*rest ? strtol(text, NULL, 10) : -1;
    return fold <= 1000000 ? (int)fold : -1;
}

vg_csv vg_csv_open(const vg_file *file) {
    vg_csv csv = {file->ctx, file->path, .rest = vg_read_text(file)};
    for (const char *at = csv.rest; at && *at; at++) {
        csv.lines += *at == '\n' || (*at == '\r' && at[1] != '\n') || !at[1];
        csv.separators += *at == ',' || *at == ';' || *at == '\t';
    }
    if (csv.lines > MOST_LINES) {
        vg_fail(csv.ctx, VG_ERROR_UNSUPPORTED, "%s has %d lines, but the limit is %d", csv.path, csv.lines,
                MOST_LINES);
        csv.rest = NULL;
    }
    return csv;
}
