// A predictor holds one model or an ensemble, ready to label scan after scan. See docs/guides/prediction.md.
#ifndef VOXGRAD_PREDICTOR_H
#define VOXGRAD_PREDICTOR_H

#include "voxgrad/nnunet.h"
#include "voxgrad/plan.h"
#include "voxgrad/voxels.h"

VG_BEGIN_C

// It belongs to the context.
typedef struct vg_predictor vg_predictor;

typedef struct vg_predictor_options {
    double overlap;       // as in vg_predict_options
    int64_t memory_limit; // likewise
    bool no_flips;        // do not average over the mirror images that a plan asks for
    uint64_t reserved[16];
} vg_predictor_options;

// A predictor with no model yet; NULL on failure.
VG_API vg_predictor *vg_predictor_create(vg_context *ctx, const vg_predictor_options *options);

// Frees the predictor and its models; NULL is ignored.
VG_API void vg_predictor_destroy(vg_predictor *predictor);

// Adds the model in a file that vg_plan_load takes, or the chosen folds of an nnU-Net results folder. A failure
// adds none of them. Each fold counts as one model in the average.
VG_API bool vg_predictor_load(vg_predictor *predictor, const char *path, const vg_nnunet_options *options);

// Adds a model, which then belongs to the predictor. Of the plan, only the channels, the classes and what
// vg_plan_prediction reads need be filled in. Fails, and leaves the model to the caller, if its channels or
// classes are not those of the first. Any model may have a patch and a preprocessing of its own.
VG_API bool vg_predictor_add(vg_predictor *predictor, vg_module *model, const vg_plan *plan);

// How many models it holds; 0 for NULL.
VG_API int64_t vg_predictor_model_count(const vg_predictor *predictor);

// The first model's plan, which has the classes and their names; NULL if there is no model.
VG_API const vg_plan *vg_predictor_plan(const vg_predictor *predictor);

// Hears what share of a prediction is done, from 0 to 1, on the thread that asked for it. It returns false to
// stop, which gives VG_ERROR_CANCELLED. It must return, and must not use the context.
typedef bool (*vg_progress_function)(void *user, double share);

typedef struct vg_prediction_options {
    bool probabilities; // also give those, which take 4 bytes for each voxel and output
    vg_progress_function progress;
    void *user;
    // For vg_predictor_run_case: meanwhile read and preprocess the case after this one, on a thread with a
    // context of its own, as a loader does. Unless this run is cancelled, that goes on after it returns, so the
    // `user` of a dataset from vg_dataset_create must then outlast the predictor.
    bool read_ahead;
    uint64_t reserved[16];
} vg_prediction_options;

// Its tensors are in the current scope, and on the scan's own grid.
typedef struct vg_prediction {
    vg_tensor mask;             // u8 [D, H, W] of classes; see vg_plan_labels
    vg_tensor probabilities;    // f32 [outputs, D, H, W], or VG_NONE
    vg_nifti_geometry geometry; // the scan's, to save them with
    uint64_t reserved[8];
} vg_prediction;

// Labels a scan, as vg_predict does with one model. On failure the tensors are failed ones, and after
// vg_clear_error the predictor works as before.
VG_API vg_prediction vg_predictor_run(vg_predictor *predictor, const vg_voxels *scan,
                                      const vg_prediction_options *options);

// The same for a case of a dataset. It takes less memory than reading the case first, because the scan is let
// go before the network runs.
VG_API vg_prediction vg_predictor_run_case(vg_predictor *predictor, const vg_dataset *dataset, int64_t index,
                                           const vg_prediction_options *options);

VG_END_C

#endif
