// Reads a view's elements out of its storage.
//
// Thousands of views may share one large storage, so a read must cost about as much as its result, not as much
// as the storage. A storage's checksum is therefore verified once, and a view then takes just the stretch of
// the file that it lies in. That fails in two cases: the view is spread thinly over its stretch, as a column of
// a matrix is, or the storage is deflated and can only be read from its start. Then the storage is read once,
// and kept until the file is closed.
#ifndef VG_IO_PYTORCH_STORAGES_H
#define VG_IO_PYTORCH_STORAGES_H

#include "io/pytorch/view.h"

// All zeros holds nothing.
typedef struct vg_storages {
    const vg_records *records; // borrowed
    struct vg_storage *items;  // one for each entry of its directory
} vg_storages;

bool vg_storages_open(vg_storages *storages, const vg_records *records);

// Call it while the records are still there.
void vg_storages_free(vg_context *ctx, vg_storages *storages);

// Allocates the array and fills it. The view must have no obstacle. Errors name `file`.
bool vg_storages_read(const vg_storages *storages, const vg_file *file, const vg_storage_view *view,
                      vg_array *array);

#endif
