// The scores of each case and class as a CSV file.
#ifndef CLI_SCORE_CSV_H
#define CLI_SCORE_CSV_H

#include "results.h"

// Fails unless the file may be written. It must not be a file of the `pairs`, or one that describes the folder
// of `labels`; and if it exists, `overwrite` must be set.
void check_csv_path(vg_context *ctx, const char *path, bool overwrite, const vg_dataset *pairs,
                    const char *labels);

// `cases` holds what scores_json gave for each of the `pairs`. Every case gets a row for each class from 1 on.
void write_score_csv(vg_context *ctx, const char *path, const vg_dataset *pairs, const json_t *cases,
                     int64_t classes, double tolerance);

#endif
