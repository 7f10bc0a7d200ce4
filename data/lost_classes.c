// Finds the classes that resampling removes, such as vessels that are thinner than the model's voxels.
#include <string.h>

#include "core/arithmetic.h"
#include "data/dataset.h"
#include "data/resample.h"

static const char caller[] = "dataset_lost_classes";

static void clear_those_found(const vg_dataset *dataset, int64_t index, const vg_preprocessing *steps,
                              bool *lost) {
    vg_context *ctx = dataset->ctx;
    const vg_scan scan = vg_dataset_read(ctx, dataset, index);
    const vg_voxels voxels = vg_voxels_of(&scan);
    vg_model_grid grid;
    if (!vg_make_model_grid(ctx, vg_dataset_source(dataset, index, false), &voxels, steps, &grid)) return;
    if (vg_shape_of(scan.labels).rank != 3)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: it needs a label for each voxel", caller);
    const int64_t count = vg_volume(grid.size);
    uint8_t *labels = vg_scratch(ctx, caller, count, 1);
    if (!labels || !vg_resample_labels(ctx, caller, vg_host_data(scan.labels), &grid, labels)) return;
    for (int64_t i = 0; i < count; i++) lost[labels[i]] = false;
}

bool vg_dataset_lost_classes(const vg_dataset *dataset, const vg_preprocessing *preprocessing, bool *lost) {
    if (!dataset) return false;
    vg_context *ctx = dataset->ctx;
    if (!preprocessing || !lost || dataset->unlabelled)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: needs a labelled set, a preprocessing and a list", caller);
    vg_check_preprocessing(ctx, caller, preprocessing);
    for (int64_t i = 0; i < vg_dataset_count(dataset) && vg_ok(ctx) && memchr(lost, true, VG_MAX_CLASSES);
         i++) {
        vg_scope scope = vg_scope_begin(ctx);
        clear_those_found(dataset, i, preprocessing, lost);
        vg_scope_end(scope);
    }
    return vg_ok(ctx);
}
