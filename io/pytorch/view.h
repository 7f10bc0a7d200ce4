// A tensor as PyTorch pickles it: the call of a function that would rebuild it as a view of a storage.
#ifndef VG_IO_PYTORCH_VIEW_H
#define VG_IO_PYTORCH_VIEW_H

#include "io/elements.h"
#include "io/pytorch/records.h"

typedef struct vg_storage_view {
    char obstacle[160]; // why the tensor cannot be held. If this is not empty, the rest means nothing
    int64_t record;     // the storage's index in the archive's directory
    vg_stored_type type;
    vg_shape shape;
    // These count elements. `extent` is from the first that the view touches to the last; 0 if it is empty.
    int64_t offset, extent, strides[VG_MAX_RANK];
} vg_storage_view;

// True for tensors of any sort, including those that cannot be held.
bool vg_pickled_is_tensor(const vg_pickle *pickle, const vg_pickled *object);

// Fails if the tensor is malformed or reaches beyond its storage. `name` is for messages.
bool vg_storage_view_parse(vg_storage_view *view, const vg_records *records, const vg_pickle *pickle,
                           const vg_pickled *tensor, const char *name);

#endif
