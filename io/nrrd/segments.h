// The segments of 3D Slicer's .seg.nrrd, which is an NRRD of labels with lines such as "Segment0_Name:=liver"
// and "Segment0_LabelValue:=1". Segments that overlap lie in different layers, which are its channels.
#ifndef VG_IO_NRRD_SEGMENTS_H
#define VG_IO_NRRD_SEGMENTS_H

#include "io/nrrd/nrrd.h"
#include "voxgrad/image.h"

// Takes one key of the header. Under each segment's number, `segments` gets an object with its "name", which is
// printable, its "label" and its "layer", as far as the header has them.
void vg_note_segment(const vg_file *file, json_t *segments, const char *key, const char *value);

// Writes those lines for labels of the shape [C, D, H, W]. Fails unless they are one channel of whole numbers.
void vg_write_segments(vg_output *output, const vg_array *labels, const vg_shape *shape,
                       const vg_image_write_options *options);

#endif
