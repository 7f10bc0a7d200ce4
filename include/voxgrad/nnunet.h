// The results folders of nnU-Net v2: plans.json, dataset.json and a checkpoint in each fold_N. See
// docs/guides/nnunet.md.
//
// Where a folder is read, the path may also be that of one fold or of its checkpoint, or of a folder that holds
// just one results folder.
#ifndef VOXGRAD_NNUNET_H
#define VOXGRAD_NNUNET_H

#include "voxgrad/plan.h"

VG_BEGIN_C

typedef struct vg_nnunet_options {
    // Such as "0,2", or "all" for fold_all. By default every numbered fold that has the checkpoint, and failing
    // those fold_all.
    const char *folds;
    const char *checkpoint; // "checkpoint_final.pth"
    uint64_t reserved[8];
} vg_nnunet_options;

// True if the path is one for the calls below, either to read or to refuse with advice. Records no error.
VG_API bool vg_is_nnunet_folder(const char *path);

// How many folds the options choose. 0, with an error, if there is none or one of them lacks the checkpoint.
VG_API int64_t vg_nnunet_fold_count(vg_context *ctx, const char *folder, const vg_nnunet_options *options);

// Copies the path of the checkpoint of the `index`th of those folds. Fails if it needs more than `capacity`
// bytes.
VG_API bool vg_nnunet_checkpoint_path(vg_context *ctx, const char *folder, int64_t index, char *path,
                                      size_t capacity, const vg_nnunet_options *options);

// Loads the `index`th of those folds as a vg_staged_unet, and fills `plan`, which may be NULL, so that
// vg_plan_prediction predicts as nnU-Net does. NULL if a file is malformed, if the weights do not fit the
// plans, or if the folder asks for anything that would be computed differently here; the error names it.
VG_API vg_module *vg_nnunet_load(vg_context *ctx, const char *folder, int64_t index, vg_plan *plan,
                                 const vg_nnunet_options *options);

// Writes a staged U-Net in nnU-Net's convention as one fold of a results folder, which is made if need be:
// `options->folds` names the fold, and is "0" by default. Adapters are merged in and Q4_K is expanded, but the
// model does not change. Each file is replaced whole or not at all. Fails before writing if nnU-Net's files
// cannot express the plan, or if it would change a plans.json or dataset.json while it does not replace the
// folder's only checkpoint.
VG_API bool vg_nnunet_save(vg_module *model, const vg_plan *plan, const char *folder,
                           const vg_nnunet_options *options);

VG_END_C

#endif
