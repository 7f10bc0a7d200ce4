#include "train_data.h"

#include <inttypes.h>

#include "launch.h"
#include "paths.h"
#include "target_data.h"

json_t *identity_in(vg_context *ctx, const char *checkpoint) {
    if (!exists(checkpoint) || !vg_ok(ctx)) return NULL;
    char stored[VG_MAX_PLAN_BYTES];
    json_t *identity =
        vg_read_metadata(ctx, checkpoint, RUN_KEY, stored, sizeof stored) ? json_loads(stored, 0, NULL) : NULL;
    vg_clear_error(ctx);
    return identity;
}

// A run keeps the cases, the folds and the classes that it began with. One of version 1.0.0 has no "dense".
static vg_dataset_options options_of(const train_settings *given, const training_run *run) {
    json_t *identity = given->resume ? identity_in(run->ctx, run->checkpoint.text) : NULL;
    vg_dataset_options options = given->reading;
    options.dense_classes = !identity || json_is_true(json_object_get(identity, "dense"));
    options.as_version_1 = identity && !json_object_get(identity, "dense");
    options.ignore_splits = identity && !json_is_true(json_object_get(identity, "splits"));
    json_decref(identity);
    return options;
}

// The highest class that stands for another label than its own number; 0 if there is none.
static int64_t last_mapped_class(const vg_dataset *dataset) {
    for (int64_t c = VG_MAX_CLASSES - 1; c > 0; c--)
        if (c != vg_dataset_ignore_index(dataset) && vg_dataset_label_value(dataset, c) > c) return c;
    return 0;
}

vg_dataset *open_data(const train_settings *given, const training_run *run, const vg_plan *base) {
    vg_dataset_options options = options_of(given, run);
    if (given->targets.file) return open_with_targets(run->ctx, given->data, options, &given->targets);
    const bool was_ok = vg_ok(run->ctx);
    vg_dataset *all = vg_dataset_open(run->ctx, given->data, &options);
    if (was_ok && !all && leads(run->ctx) && is_folder(given->data) &&
        !exists(path_in(given->data, "labelsTr").text))
        fprintf(stderr,
                "voxgrad: to learn a class or a value for each scan and not masks, add --targets FILE.csv\n");
    // A model with an output for each number up to the data's highest label keeps its head.
    const int64_t last = last_mapped_class(all);
    if (!base || base->label_values || !last || vg_dataset_label_value(all, last) + 1 != base->classes)
        return all;
    vg_dataset_destroy(all);
    options.dense_classes = false;
    return vg_dataset_open(run->ctx, given->data, &options);
}

checked_data load_data(const train_settings *given, training_run *run, const vg_plan *base) {
    vg_context *ctx = run->ctx;
    const vg_dataset_options options = options_of(given, run);
    vg_dataset *all = open_data(given, run, base);
    if (leads(ctx)) print_targets(warn_about(all), stderr);
    const file_path splits = path_in(given->data, "splits_final.json");
    if (options.ignore_splits && given->fold != NO_FOLD && !vg_dataset_folds_file(all) && exists(splits.text))
        tell(ctx,
             "voxgrad: warning: the run began without %s, and keeps the folds that it had; move that file away "
             "before giving --fold to predict or evaluate for this model\n",
             printable(splits.text).text);
    run->training = given->fold == NO_FOLD ? all : vg_dataset_training(all, given->fold);
    run->held_out = given->fold == NO_FOLD ? NULL : vg_dataset_held_out(all, given->fold);
    tell(ctx, "checking %" PRId64 " cases\n", vg_dataset_count(all));
    const checked_data found = check_cases(ctx, all);
    vg_scope scope = vg_scope_begin(ctx);
    if (!given->targets.file && vg_shape_of(vg_dataset_read(ctx, all, 0).labels).rank != 3)
        vg_fail(ctx, VG_ERROR_SHAPE,
                "%s has one label for each scan, but segmentation needs one for each voxel", given->data);
    vg_scope_end(scope);
    const char *dense = last_mapped_class(all) ? ",\"dense\":true" : ",\"dense\":false";
    snprintf(run->identity, sizeof run->identity,
             "{\"version\":1,\"fold\":%" PRId64 ",\"cases\":%" PRId64 ",\"checksum\":%" PRIu32 "%s%s}",
             given->fold, found.survey.cases, found.survey.checksum,
             follows_splits(all) ? ",\"splits\":true" : "", options.as_version_1 ? "" : dense);
    vg_ranks_check_same(ctx, "the data", run->identity);
    if (all != run->training) vg_dataset_destroy(all);
    return found;
}
