// Writing tables that a spreadsheet will open.
#ifndef CLI_CSV_H
#define CLI_CSV_H

#include "program.h"

// Starts the file with a line of column names. NULL if an error is recorded or arises.
FILE *open_csv(vg_context *ctx, const char *path, const char *columns);

// A cell that stays text, whatever it holds. NULL is empty.
void write_csv_text(FILE *file, const char *text);

// Fails if anything could not be written.
void close_csv(vg_context *ctx, const char *path, FILE *file);

// A comma and the number, or an empty cell for NaN.
void append_csv_number(FILE *csv, double value);

#endif
