// Finds the tensors in a pickle, and names each by the path that leads to it.
#ifndef VG_IO_PYTORCH_LISTING_H
#define VG_IO_PYTORCH_LISTING_H

#include "io/pytorch/view.h"

typedef struct vg_listed_tensor {
    int64_t name, view; // indices into the listing's `text` and `views`
} vg_listed_tensor;

// All zeros is empty. It does not point into the pickle.
typedef struct vg_tensor_listing {
    vg_growing tensors; // vg_listed_tensor, one for each name
    vg_growing text;    // the names, each with its NUL
    vg_growing views;   // vg_storage_view, one for each tensor however many names it has
} vg_tensor_listing;

// Must be followed by vg_tensor_listing_free, even if it fails.
bool vg_list_tensors(vg_tensor_listing *listing, const vg_records *records, const vg_pickle *pickle);
void vg_tensor_listing_free(vg_context *ctx, vg_tensor_listing *listing);

#endif
