// Finding a results folder of nnU-Net, and the folds in it.
#ifndef VG_SEGMENT_NNUNET_FOLDER_H
#define VG_SEGMENT_NNUNET_FOLDER_H

#include "io/file.h"
#include "os/files.h"
#include "voxgrad/nnunet.h"

#define VG_USUAL_CHECKPOINT "checkpoint_final.pth"

enum { VG_FOLD_ALL = -1, VG_MOST_FOLDS = 256 };

typedef struct vg_path {
    char text[VG_PATH_BYTES];
} vg_path;

// Empty if it would be too long, so that no file is found there.
vg_path vg_path_in(const char *folder, const char *name);

// The path of fold_N or fold_all.
vg_path vg_fold_path(const char *folder, int fold);

// True if the name is such a folder's.
bool vg_is_fold_name(const char *name, int *fold);

typedef struct vg_chosen_folds {
    vg_path folder; // the one with plans.json
    char checkpoint[VG_FILE_NAME_BYTES];
    int folds[VG_MOST_FOLDS], count;
} vg_chosen_folds;

// Takes just what the options say: there may be no fold, and the checkpoint's name may be empty.
bool vg_read_fold_options(const vg_file *file, const vg_nnunet_options *options, vg_chosen_folds *chosen);

// The folder that the file's path stands for, and the checkpoint of the `index`th fold that is chosen there.
bool vg_find_checkpoint(const vg_file *file, int64_t index, const vg_nnunet_options *options, vg_path *folder,
                        vg_path *checkpoint);

#endif
