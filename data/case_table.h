// A CSV file with a header and a row for each case. All of it lasts until the current scope ends.
#ifndef VG_DATA_CASE_TABLE_H
#define VG_DATA_CASE_TABLE_H

#include "io/file.h"
#include "voxgrad/targets.h"

typedef struct vg_table_row {
    char **cells;
    int count, line;
} vg_table_row;

typedef struct vg_case_table {
    vg_context *ctx;
    const char *path;
    char separator;
    vg_table_row header, *rows; // without the empty ones
    int64_t row_count;
    int name, target, subject, fold; // columns; the last two are -1 if there is none
    bool lacks_columns;              // if that is why reading it failed
} vg_case_table;

// Finds the header below any titles, and the columns. Fails if they are missing or ambiguous.
bool vg_read_case_table(const vg_file *file, const vg_targets_options *options, vg_case_table *table);

// "" for a column that the row does not reach.
static inline const char *vg_cell_of_row(const vg_table_row *row, int column) {
    return column >= 0 && column < row->count ? row->cells[column] : "";
}

// The name of a row's case, without a folder or an extension. It shortens the cell.
const char *vg_case_of_row(const vg_case_table *table, const vg_table_row *row);

// Reads a column of `count` rows as numbers, and tells whether all are. `mark` is the decimal mark, or 0 to
// find it. Fails if they read differently with either mark. Also fails if one is no number, and the task is
// regression, or is open while most others are numbers.
bool vg_read_numbers(const vg_case_table *table, int column, const vg_table_row *const *rows, int64_t count,
                     char mark, vg_task task, double *values);

#endif
