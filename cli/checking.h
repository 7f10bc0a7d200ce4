// Checking a set's cases, and saying what was found.
#ifndef CLI_CHECKING_H
#define CLI_CHECKING_H

#include <jansson.h>

#include "reading_flags.h"

typedef struct checked_data {
    vg_survey survey;
    vg_class_size sizes[VG_MAX_CLASSES];
} checked_data;

// Surveys the set, and lists every faulty case on stderr before it fails.
checked_data check_cases(vg_context *ctx, const vg_dataset *dataset);

// A line for each class with its name and size, and one for the ignore label.
void print_class_sizes(const vg_dataset *dataset, const checked_data *found, FILE *stream);
json_t *class_sizes_json(const vg_dataset *dataset, const checked_data *found);

// The numbers of the folds that hold out a case, in rising order. The caller releases the list.
json_t *list_folds(vg_context *ctx, const vg_dataset *dataset);

// Whether a splits_final.json gives the folds.
bool follows_splits(const vg_dataset *dataset);

// Warns of the classes that have no voxel left on the model's grid.
void warn_of_lost_classes(vg_context *ctx, const vg_dataset *training, const checked_data *found,
                          const vg_preprocessing *steps);

#endif
