// The steps of vg_dataset_with_targets. `rows` has the table's row for each case of the set.
#ifndef VG_DATA_TARGETS_H
#define VG_DATA_TARGETS_H

#include "data/case_table.h"
#include "data/dataset.h"

// Settles the task and the classes, unless the set has them, and gives each case its "target".
void vg_take_target_values(vg_dataset *dataset, const vg_case_table *table, const vg_table_row *const *rows,
                           const vg_targets_options *options);

// Gives each case its "subject" and its "fold".
void vg_take_target_folds(vg_dataset *dataset, const vg_case_table *table, const vg_table_row *const *rows);

// Makes `name` the set's next class.
void vg_add_target_class(vg_dataset *dataset, const vg_case_table *table, int line, const char *name);

// What is left of a name when a spreadsheet has taken it for a number: "7" for "007" and for "7.0". Any other
// is in lower case. It fills `key`, and gives that.
enum { VG_LOOSE_NAME_BYTES = 256 };
const char *vg_loose_name(const char *name, char key[VG_LOOSE_NAME_BYTES]);

// A case's target as the `labels` of its scan.
vg_tensor vg_target_tensor(vg_context *ctx, const vg_dataset *dataset, int64_t index);

// Whether it is what people, R, pandas or spreadsheets write for a value that is not known.
bool vg_is_missing_cell(const char *text);

#endif
