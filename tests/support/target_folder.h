// A small folder of scans with a table of targets.
#ifndef VG_TESTS_SUPPORT_TARGET_FOLDER_H
#define VG_TESTS_SUPPORT_TARGET_FOLDER_H

#include "tests/support/scan_folder.h"

enum { TARGET_SCANS = 20 };

// Makes a scan folder, and in it scans/001.nii to scans/020.nii, of 8x8x8 voxels. Scan i is a slab that is
// 1 + 2 * (i % 3) voxels thick. targets.csv has the columns case, patient (two scans each), size (thin, medium
// or thick) and depth (the thickness and a half).
void make_target_folder(vg_context *ctx, const char *name);

#endif
