// The names and the shape that a parameter has in nnU-Net's state dict. Its modules are registered more than
// once: a convolution and its norm again as items of "all_modules", and the whole encoder again in the decoder.
#ifndef VG_SEGMENT_NNUNET_STATE_DICT_H
#define VG_SEGMENT_NNUNET_STATE_DICT_H

#include "voxgrad/tensor.h"

enum { VG_MOST_ALIASES = 4 };

// In the order in which PyTorch loads them. The first is the parameter's path here.
typedef struct vg_aliases {
    char names[VG_MOST_ALIASES][128];
    int count;
} vg_aliases;

vg_aliases vg_aliases_of(const char *path);

// True for any but the first of such names.
bool vg_is_alias(const char *name);

// The shape that a parameter has in a 2d network, whose kernels have no D.
vg_shape vg_without_depth(vg_shape shape);

#endif
