// The layers that multiply by a weight, which can be quantized and adapted.
#ifndef VG_NN_LAYERS_DENSE_H
#define VG_NN_LAYERS_DENSE_H

#include "nn/module.h"

typedef enum vg_dense_kind { VG_DENSE_LINEAR, VG_DENSE_CONV, VG_DENSE_TRANSPOSED } vg_dense_kind;

// With the weight as [rows, ...], A is [groups * rank, ...] and B is [rows, rank], padded with sizes of 1.
typedef struct vg_adapter {
    vg_tensor a, b, alpha; // VG_NONE without an adapter
} vg_adapter;

typedef struct vg_dense_layer {
    vg_dense_kind kind;
    vg_conv_options conv;
    vg_tensor weight, bias;
    vg_adapter adapter;
} vg_dense_layer;

// NULL unless `owner` is such a layer and `weight` its weight.
vg_dense_layer *vg_as_dense_layer(vg_module *owner, vg_tensor weight);

// The layer whose weight is item `index` of the flattened module, or NULL.
vg_dense_layer *vg_layer_of_weight(const vg_module *module, int64_t index);

// The same, if `pattern` selects that weight.
vg_dense_layer *vg_selected_layer(const vg_module *module, int64_t index, const char *pattern);

// The same, if it has an adapter.
vg_dense_layer *vg_adapted_layer(const vg_module *module, int64_t index);

void vg_freeze_layer(const vg_dense_layer *layer);

// B, times alpha / rank.
vg_tensor vg_scaled_b(const vg_adapter *adapter);

// vg_q4k_quantize, with errors that name the caller `by` and the weight.
vg_tensor vg_quantize_named(vg_tensor weight, const char *by, const char *name);

// Takes a dense layer, and outdates the flattened lists above it.
void vg_attach_adapter(vg_module *owner, int64_t rank, double alpha);

typedef struct vg_layer_list {
    vg_module **owners; // NULL if memory ran out
    int64_t count, bytes;
} vg_layer_list;

// An empty list with room for every layer of the flattened module.
vg_layer_list vg_layer_list_for(const vg_module *module, const char *caller);

// Freezes layers that were just given adapters or, after an error, takes those away again. Frees the list.
bool vg_finish_adapting(vg_context *ctx, vg_layer_list *list);

#endif
