// A tiny results folder of nnU-Net, whose plans.json and dataset.json are spelled as nnU-Net spells them.
#ifndef VG_TESTS_SUPPORT_NNUNET_FOLDER_H
#define VG_TESTS_SUPPORT_NNUNET_FOLDER_H

#include "tests/support/support.h"

// What those files say: one channel of CT, three stages, and the regions "whole" and "core" over three labels.
vg_plan tiny_nnunet_plan(void);

// Makes the scratch folder of this name with a fold_0, or puts it back as it was made. Returns the fold's
// model.
vg_module *make_nnunet_folder(vg_context *ctx, const char *name);

// Replaces the first `from` in a small text file. Fails the test if there is none.
void edit_text(const char *path, const char *from, const char *to);

#endif
