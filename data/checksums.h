// What a survey found in each file of a dataset. A run reads its scans again when it first draws them, which
// may be hours later, and must not train on other voxels than those that its checksum stands for.
//
// The checksums are of the voxels and their geometry, not of a file's bytes or its time. So a file may be
// touched, copied over with itself, or compressed anew.
#ifndef VG_DATA_CHECKSUMS_H
#define VG_DATA_CHECKSUMS_H

#include "voxgrad/dataset.h"

// A set and its parts share one table. NULL stands for a set without files, and every call takes it.
typedef struct vg_checksums vg_checksums;

// A table for a set whose cases are all listed, with nothing known yet.
vg_checksums *vg_checksums_create(const vg_dataset *dataset);
void vg_checksums_share(vg_checksums *table);
void vg_checksums_drop(vg_context *ctx, vg_checksums *table);

// Both take case `index` as vg_dataset_read gives it, and any thread may call them. Checking fails, naming the
// file, if the case differs from what was noted.
void vg_note_checksums(const vg_dataset *dataset, int64_t index, const vg_scan *scan);
bool vg_check_unchanged(vg_context *ctx, const vg_dataset *dataset, int64_t index, const vg_scan *scan);

#endif
