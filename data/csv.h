// Cuts a CSV file into rows and fields, in the forms that people and spreadsheets save it: with commas,
// semicolons or tabs, any line ending, and quotes. The text lasts until the current scope ends.
#ifndef VG_DATA_CSV_H
#define VG_DATA_CSV_H

#include "io/file.h"

enum { VG_CSV_MOST_COLUMNS = 1024 };

typedef struct vg_csv {
    vg_context *ctx;
    const char *path;
    char *rest;            // NULL after the last line, on failure, and if the file does not exist
    int lines, separators; // in the whole file, quoted ones included
    int line;              // that was read last
    char separator[2];
} vg_csv;

typedef struct vg_csv_row {
    char *fields[VG_CSV_MOST_COLUMNS]; // the first two always exist
    int count;                         // up to the last field that is not empty
    int line;
} vg_csv_row;

vg_csv vg_csv_open(const vg_file *file);

// False after the last row, and on failure. A row that `may_be_header` decides the separator of those below it.
bool vg_csv_next_row(vg_csv *csv, bool may_be_header, vg_csv_row *row);

// The fold number in a field; -1 if it is none.
int vg_csv_fold(const char *text);

#endif
