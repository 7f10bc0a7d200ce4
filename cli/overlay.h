// A picture of a scan with its mask.
#ifndef CLI_OVERLAY_H
#define CLI_OVERLAY_H

#include "legend.h"

// Writes a PNG of an axial, a coronal and a sagittal slice of the first channel, through the middle of the
// mask's largest class. If the scan has labels, a second row shows them. If it has an orientation, letters mark
// the patient's sides. A legend lists the classes that are visible.
void draw_overlay(vg_context *ctx, const vg_scan *scan, vg_tensor mask, const class_captions *captions,
                  const char *path);

class_captions captions_in(const vg_dataset *dataset);

#endif
