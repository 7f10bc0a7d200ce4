#include "csv.h"

#include <errno.h>
#include <math.h>
#include <string.h>

FILE *open_csv(vg_context *ctx, const char *path, const char *columns) {
    FILE *file = vg_ok(ctx) ? fopen(path, "we") : NULL;
    if (file)
        fprintf(file, "%s\n", columns);
    else
        vg_fail(ctx, VG_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
    return file;
}

// A spreadsheet runs a cell that starts like a formula even if it is quoted, but not after an apostrophe.
void write_csv_text(FILE *file, const char *text) {
    file_path shown = printable(text);
    char first = shown.text[strspn(shown.text, " ")];
    fputs(first && strchr("=+-@", first) ? "\"'" : "\"", file);
    for (const char *next = shown.text; *next; next++) {
        if (*next == '"') fputc('"', file);
        fputc(*next, file);
    }
    fputc('"', file);
}

void append_csv_number(FILE *csv, double value) {
    fputc(',', csv);
    if (!isnan(value)) fprintf(csv, "%.10g", value);
}

void close_csv(vg_context *ctx, const char *path, FILE *file) {
    bool failed = ferror(file);
    if (fclose(file) != 0 || failed) vg_fail(ctx, VG_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
}
