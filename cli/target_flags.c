#include "target_flags.h"

#include <string.h>

target_flag_table target_flag_rows(target_flags *given) {
    vg_targets_options *options = &given->options;
    return (target_flag_table){{
        {"targets", "FILE.csv", "a table with a class or a value for each scan, in place of masks",
         .text = &given->file},
        {"task", "NAME", "classification or regression (by the targets)", .text = &given->task},
        {"case-column", "NAME", "the table's column of scans (by the headings)", .text = &options->case_column},
        {"target-column", "NAME", "its column of classes or values", .text = &options->target_column},
        {"subject-column", "NAME", "its column of subjects, each of which stays in one fold; or none",
         .text = &options->subject_column},
        {"fold-column", "NAME", "its column of folds; or none", .text = &options->fold_column},
        {"decimal", "MARK", "point or comma, for numbers such as 1,234 (by the targets)",
         .text = &given->decimal},
        {"skip-unlabelled", "", "leave out the cases that have no target", .on = &options->skip_unlabelled},
    }};
}

// 0 without a value, and else 1 or 2.
static int choice_of(const char *option, const char *value, const char *first, const char *second) {
    if (!value) return 0;
    if (strcmp(value, first) == 0) return 1;
    if (strcmp(value, second) == 0) return 2;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "%s or %s", first, second);
    refuse(option, wanted, value);
}

void check_target_flags(target_flags *given) {
    vg_targets_options *options = &given->options;
    const target_flag_table table = target_flag_rows(given);
    for (const flag *row = table.rows; row->name && !given->file; row++) {
        char option[32];
        snprintf(option, sizeof option, "--%s", row->name);
        if (row->on ? *row->on : *row->text != NULL) refuse(option, "a table of targets", "none");
    }
    options->task = (vg_task)choice_of("--task", given->task, "classification", "regression");
    options->decimal_mark = "\0.,"[choice_of("--decimal", given->decimal, "point", "comma")];
    if (options->subject_column && strcmp(options->subject_column, "none") == 0) options->subject_column = "";
    if (options->fold_column && strcmp(options->fold_column, "none") == 0) options->fold_column = "";
}
