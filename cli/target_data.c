#include "target_data.h"

#include <inttypes.h>
#include <math.h>

#include "results.h"

vg_dataset *open_with_targets(vg_context *ctx, const char *path, vg_dataset_options reading,
                              const target_flags *given) {
    if (reading.classes)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "--classes is for masks; with --targets, the table has the classes");
    reading.unlabelled = true;
    vg_dataset *scans = vg_dataset_open(ctx, path, &reading);
    vg_dataset *dataset = vg_dataset_with_targets(scans, given->file, &given->options);
    vg_dataset_destroy(scans);
    return dataset;
}

const char *task_name(vg_task task) {
    return task == VG_TASK_REGRESSION       ? "regression"
           : task == VG_TASK_CLASSIFICATION ? "classification"
                                            : "segmentation";
}

typedef struct tally {
    int64_t cases[VG_MAX_CLASSES];
    double low, high, mean;
} tally;

static tally tally_of(const vg_dataset *dataset) {
    tally found = {.low = INFINITY, .high = -INFINITY};
    const int64_t count = vg_dataset_count(dataset);
    const bool has_classes = vg_dataset_targets_info(dataset).classes > 0;
    for (int64_t i = 0; i < count; i++) {
        const double target = vg_dataset_target(dataset, i);
        if (has_classes) found.cases[(int)target]++;
        found.low = fmin(found.low, target);
        found.high = fmax(found.high, target);
        found.mean += target / (double)count;
    }
    return found;
}

void print_targets(const vg_dataset *dataset, FILE *stream) {
    const vg_targets_info info = vg_dataset_targets_info(dataset);
    if (!info.target_column) return;
    const tally found = tally_of(dataset);
    fprintf(stream, "task      %s of the column \"%s\", for the cases in \"%s\"\n", task_name(info.task),
            printable(info.target_column).text, printable(info.case_column).text);
    for (int64_t c = 0; c < info.classes; c++)
        fprintf(stream, "class %-3" PRId64 " %s: %" PRId64 " case(s)\n", c,
                printable(vg_dataset_class_name(dataset, c)).text, found.cases[c]);
    if (!info.classes)
        fprintf(stream,
                "targets   %g to %g, with a mean of %g; if they are classes, add --task classification\n",
                found.low, found.high, found.mean);
    if (info.subject_column)
        fprintf(stream, "subjects  in \"%s\", each within one fold\n", printable(info.subject_column).text);
    else
        fputs("subjects  not given; if a person has several scans, add --subject-column\n", stream);
}

json_t *targets_json(const vg_dataset *dataset) {
    const vg_targets_info info = vg_dataset_targets_info(dataset);
    if (!info.target_column) return json_null();
    const tally found = tally_of(dataset);
    json_t *classes = json_array();
    for (int64_t c = 0; c < info.classes; c++)
        json_array_append_new(classes,
                              json_pack("{s:o, s:I}", "name", name_json(vg_dataset_class_name(dataset, c)),
                                        "cases", (json_int_t)found.cases[c]));
    return json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "task", task_name(info.task), "case_column",
        name_json(info.case_column), "target_column", name_json(info.target_column), "subject_column",
        name_json(info.subject_column), "fold_column", name_json(info.fold_column), "classes", classes, "min",
        number_json(info.classes ? NAN : found.low), "max", number_json(info.classes ? NAN : found.high));
}
