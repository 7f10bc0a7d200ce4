// What loading needs to give a model the adapters of a file.
#ifndef VG_NN_FINETUNE_LORA_H
#define VG_NN_FINETUNE_LORA_H

#include "nn/finetune/patterns.h"

typedef enum vg_adapter_part { VG_LORA_A, VG_LORA_B, VG_LORA_ALPHA } vg_adapter_part;

// The path of that part of a weight's adapter: "up.lora_A" for "up.weight", and "up.lora_A_query" for
// "up.query". It lasts until the current scope ends, and is "" on failure.
const char *vg_adapter_path(vg_context *ctx, const char *weight, vg_adapter_part part);

// Gives item `index` an adapter. That outdates the module's list, so `list` is a copy from before the first.
void vg_attach_adapter(const vg_parameter_list *list, int64_t index, int64_t rank, double alpha);

// Freezes the weights that were just given adapters or, after an error, takes those away again. Frees the
// marks.
bool vg_finish_adapting(const vg_parameter_list *list, vg_marks *added);

#endif
