// A picture of a scan with its mask.
#ifndef CLI_OVERLAY_H
#define CLI_OVERLAY_H

#include "program.h"

// Writes a PNG of an axial, a coronal and a sagittal slice of the first channel, through the middle of the
// mask's largest class. If the scan has labels, a second row shows them. If it has an orientation, letters mark
// the patient's sides. A legend lists the classes that are visible, with their `names` by label; the list, and
// any name in it, may be NULL.
void draw_overlay(vg_context *ctx, const vg_scan *scan, vg_tensor mask, const char *const *names,
                  int64_t name_count, const char *path);

typedef struct dataset_names {
    const char *by_label[VG_MAX_CLASSES];
} dataset_names;

dataset_names names_in(const vg_dataset *dataset);

#endif
