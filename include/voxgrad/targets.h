// Classification and regression: one target for each scan, from a CSV file. See docs/guides/classification.md.
#ifndef VOXGRAD_TARGETS_H
#define VOXGRAD_TARGETS_H

#include "voxgrad/plan.h"

VG_BEGIN_C

// A column is named by its heading, in either case. Each that is NULL is looked for by its usual headings.
typedef struct vg_targets_options {
    const char *case_column, *target_column;
    const char *subject_column, *fold_column; // both are optional; "" for none, whatever the headings are
    vg_task task;                             // by the targets: text and a few distinct numbers are classes
    char decimal_mark;                        // '.' or ','; by the targets, and an error if they fit both
    bool skip_unlabelled; // leave out the scans that have no target, which are else an error
    uint64_t reserved[16];
} vg_targets_options;

// A new set of the cases of `scans`, an unlabelled set, with their targets from the CSV file at `path`. A
// case's `labels` are then its class as u8 [], or its value as f32 []. Classes are numbered in the order of
// their names. Unless a column or the folder gives the folds, there are five, stratified by target, and each
// subject is in one. NULL if the file is malformed or ambiguous, or given folds split a subject.
VG_API vg_dataset *vg_dataset_with_targets(const vg_dataset *scans, const char *path,
                                           const vg_targets_options *options);

// An unlabelled set of the rows of a CSV file that `voxgrad predict` wrote. A case's image is its prediction,
// [outputs, 1, 1, 1]. To score them, add targets: the result keeps the task and the classes of the predictions.
VG_API vg_dataset *vg_dataset_of_predictions(vg_context *ctx, const char *path);

typedef struct vg_targets_info {
    vg_task task;
    int64_t classes; // 0 for regression; vg_dataset_class_name gives their names
    // The headings of the columns that were read, or NULL. They last as long as the set.
    const char *case_column, *target_column, *subject_column, *fold_column;
    uint64_t reserved[10];
} vg_targets_info;

// What the file was taken for; zeros for any other set.
VG_API vg_targets_info vg_dataset_targets_info(const vg_dataset *dataset);

// A case's class or value, and its subject; NaN and NULL if it has none.
VG_API double vg_dataset_target(const vg_dataset *dataset, int64_t index);
VG_API const char *vg_dataset_subject(const vg_dataset *dataset, int64_t index);

// Gives the plan the set's task, and its classes or the mean and deviation of its values. A new plan becomes
// that of a ResNet; vg_plan_complete chooses the rest. Fails if the set has no targets or all are the same, or
// if the plan is that of a model for segmentation.
VG_API bool vg_plan_take_targets(vg_context *ctx, vg_plan *plan, const vg_dataset *dataset);

// The model's answer for `image` [C, D, H, W], in the current scope: the probability of each class as f32
// [classes], or the value as f32 [1]. It averages the outputs over the plan's flips, and over as many patches
// as cover the preprocessed scan. `geometry` may be NULL. The model runs in evaluation mode, which is undone
// afterwards. Fails if the plan is for segmentation, or a voxel or an output is not finite.
VG_API vg_tensor vg_predict_target(vg_module *model, const vg_plan *plan, vg_tensor image,
                                   const vg_nifti_geometry *geometry);

// Those of the other task are NaN, and so is any that is not defined, such as the AUC of a single class.
typedef struct vg_target_scores {
    // The AUC is the mean of each class against the rest, and the balanced accuracy the mean recall. Both leave
    // out the classes that no case has.
    double auc, accuracy, balanced_accuracy;
    double mae, rmse, r2;
    uint64_t reserved[10];
} vg_target_scores;

// Scores probabilities [N, classes] against N classes, or values [N, 1] against N values. Fails if the shapes
// do not fit, a number is not finite, or a target is no class.
VG_API vg_target_scores vg_score_targets(vg_tensor predicted, vg_tensor targets);

VG_END_C

#endif
