// Labelling whole scans with a model that takes patches. Triples are in the order D, H, W.
#ifndef VOXGRAD_PREDICT_H
#define VOXGRAD_PREDICT_H

#include "voxgrad/loader.h"
#include "voxgrad/metrics.h"
#include "voxgrad/nn/module.h"

VG_BEGIN_C

// What one output of a sigmoid model stands for. Regions may overlap, as a tumour does with its organ.
typedef struct vg_region {
    const char *name; // may be NULL
    int64_t label;    // that a mask gets where the output is above one half, unless a later region claims it
    const int64_t *members; // the labels that make up the region in training data
    int64_t member_count;
    uint64_t reserved[4];
} vg_region;

typedef struct vg_predict_options {
    int64_t patch[3];               // required; as in training
    vg_preprocessing preprocessing; // as in training
    double overlap;                 // 0.5: the least share of a side that neighbouring windows have in common
    bool flips[3];                  // also average over the mirror images along these axes
    // For the scores that are being blended. A limit that is too low for them gives the same mask, but runs
    // some windows again. By default, a quarter of the machine's memory, or most of what the context's limit
    // leaves.
    int64_t memory_limit;
    bool sigmoid;             // each output is a region of its own, and none is the background
    const vg_region *regions; // with `sigmoid`: one for each output. Without them, output k has the label k + 1
    int64_t region_count;
    uint64_t reserved[13];
} vg_predict_options;

// Slides a window over the preprocessed `image` [C, D, H, W], and blends the model's outputs [1, classes, D, H,
// W] with Gaussian weights; predictor.h does that for ensembles and products. Returns each voxel's most likely
// class as u8 [D, H, W] in the current scope, on the image's own grid: save it with the same `geometry`, which
// may be NULL. The model must take f32; it runs in evaluation mode, which is undone afterwards. Fails on a
// voxel or a logit that is NaN.
VG_API vg_tensor vg_predict(vg_module *model, vg_tensor image, const vg_nifti_geometry *geometry,
                            const vg_predict_options *options);

// Predicts each case and scores it against its labels. `means` gets `classes` means over the cases. It is
// collective (ranks.h): ranks divide the cases, and all get the means that one process would.
VG_API bool vg_evaluate(vg_module *model, const vg_dataset *dataset, int64_t classes, vg_class_score *means,
                        const vg_predict_options *options);

VG_END_C

#endif
