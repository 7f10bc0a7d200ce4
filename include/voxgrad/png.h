// Pictures in the PNG format.
#ifndef VOXGRAD_PNG_H
#define VOXGRAD_PNG_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// Writes u8 pixels, top row first: [H, W] in grey, or [H, W, 3] in red, green and blue. Fails on a side of 0 or
// above 16384. A failure leaves an existing file as it was.
VG_API bool vg_png_write(vg_tensor pixels, const char *path);

VG_END_C

#endif
