// What several subcommands print: as text, or with --json as one object.
#ifndef CLI_RESULTS_H
#define CLI_RESULTS_H

#include <jansson.h>

#include "program.h"

// null for NaN and infinity.
json_t *number_json(double value);
json_t *numbers_json(const double *values, int count);

// NaN unless the object has a number under that key.
double number_at(const json_t *object, const char *key);

// A file's name need not be UTF-8; if it is not, it is made printable.
json_t *name_json(const char *name);

json_t *plan_json(vg_context *ctx, const vg_plan *plan);

typedef struct model_size {
    int64_t parameters, bytes;
} model_size;

model_size size_of(vg_module *model);

// The label that stands for a class in the set's files. A mask may have classes that the set does not declare.
int64_t label_of(const vg_dataset *dataset, int64_t class_index);

// Both leave out the background.
json_t *scores_json(const vg_dataset *names, const vg_class_score *scores, int64_t classes);
void print_scores(const vg_dataset *names, const vg_class_score *scores, int64_t classes);

// print_scores for a surface Dice at another tolerance than the library's default.
enum { DEFAULT_TOLERANCE_MM = 1 };
void print_scores_at(double tolerance, const vg_dataset *names, const vg_class_score *scores, int64_t classes);

void print_json(const json_t *result);

// Releases the result, and first prints it if it is `wanted` and there is no error.
void emit_json(vg_context *ctx, bool wanted, json_t *result);

#endif
