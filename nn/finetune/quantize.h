// What loading needs of the quantizer.
#ifndef VG_NN_FINETUNE_QUANTIZE_H
#define VG_NN_FINETUNE_QUANTIZE_H

#include "voxgrad/tensor.h"

// vg_q4k_quantize, with errors that name the caller `by` and the weight.
vg_tensor vg_quantize_named(vg_tensor weight, const char *by, const char *name);

#endif
