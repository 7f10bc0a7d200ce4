// The prediction engine, behind vg_predict and vg_predictor. A scan passes through these files:
//
//   data/resample.c   the scan, on the model's grid
//   windows.c         where the windows lie, and their weights
//   sweep.c           runs the models on each window
//   blend.c           sums their scores, in a ring of planes
//   label.c           a finished plane goes back to the scan's grid, and becomes labels
//   on_device.c       those last two steps for a GPU
#ifndef VG_SEGMENT_PREDICT_ENGINE_H
#define VG_SEGMENT_PREDICT_ENGINE_H

#include "data/preprocess.h"
#include "voxgrad/predictor.h"

// A scan that is ready for the models of one plan.
typedef struct vg_prepared_scan {
    vg_model_grid grid;
    int64_t channels, scan_size[3]; // the size is before cropping, along the scan's axes
    const float *image;             // [channels, grid.size]
} vg_prepared_scan;

// Models that take the same windows of the same grid. `options` are complete.
typedef struct vg_model_group {
    vg_predict_options options;
    vg_module *const *models;
    int64_t count;
} vg_model_group;

// How the models' outputs become a label. A *choice* is the most likely output; or, with sigmoids, one more
// than the last that is above a half, and 0 if none is.
typedef struct vg_mask_rule {
    bool sigmoid;
    int64_t outputs;                // 0 until a model has run, unless it is known before
    uint8_t labels[VG_MAX_CLASSES]; // by choice
} vg_mask_rule;

// What a prediction fills in, over one sweep or several.
typedef struct vg_prediction_state {
    vg_mask_rule rule;
    uint8_t *mask; // starts as zeros
    bool wants_probabilities;
    vg_tensor probabilities; // made by the first sweep and kept out of all scopes; each sweep adds its part
    double done;             // the share of the work before this sweep
    vg_progress_function progress;
    void *user;
} vg_prediction_state;

// Fills in the defaults, and fails on a field that is out of range.
bool vg_complete_predict_options(vg_context *ctx, vg_predict_options *options);

// The rule of complete options.
vg_mask_rule vg_mask_rule_of(const vg_predict_options *options);

// Takes complete voxels. The result lasts until the current scope ends, and does not need them any more.
bool vg_prepare_scan(vg_context *ctx, const vg_voxels *voxels, const vg_preprocessing *steps,
                     vg_prepared_scan *prepared);

// Tells the progress function, if there is one, and fails if that asks to stop.
void vg_report_progress(vg_context *ctx, const vg_prediction_state *state, double share);

// Runs each group on the scan that was prepared for it, and gives the mask and any probabilities in the current
// scope. The caller has set the state's rule, progress function and wish for probabilities.
vg_prediction vg_run_groups(vg_context *ctx, const vg_model_group *groups, const vg_prepared_scan *scans,
                            int64_t count, vg_prediction_state state);

// Runs one group over its scan. Its probabilities count `share` of the whole, and so does its work.
void vg_sweep_scan(vg_context *ctx, const vg_model_group *group, const vg_prepared_scan *scan, double share,
                   vg_prediction_state *state);

#endif
