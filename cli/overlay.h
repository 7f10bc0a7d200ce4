// A picture of a scan with its mask.
#ifndef CLI_OVERLAY_H
#define CLI_OVERLAY_H

#include "program.h"

// Writes a PNG of an axial, a coronal and a sagittal slice of the first channel, through the middle of the
// mask's largest class. If the scan has labels, a second row shows them.
void draw_overlay(vg_context *ctx, const vg_scan *scan, vg_tensor mask, const char *path);

#endif
