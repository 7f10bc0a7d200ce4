// Makes the tables of index_tables.h from a call whose operands are in place, on the host or on the context's
// device.
#ifndef VG_KERNELS_SHARED_INDEXING_H
#define VG_KERNELS_SHARED_INDEXING_H

#include "core/backend/backend.h"
#include "kernels/shared/index_tables.h"

// Sizes beyond the rank are 1.
vg_broadcast_table vg_index_broadcast(const vg_call *call);

vg_copy_table vg_index_copy(const vg_context *ctx, const vg_call *call);

typedef struct vg_reducer {
    int64_t row_part,
        column_part; // the most that a pass reduces to one value, where `inner` is 1 and elsewhere
    void (*run)(vg_context *ctx, vg_dtype dtype, const vg_reduce_pass *pass);
} vg_reducer;

// Runs a reduction as a tree of passes, which depends on the shapes alone.
void vg_reduce_in_passes(vg_context *ctx, const vg_call *call, const vg_reducer *reducer);

// The table for a resampling or pooling kernel. Its tables are one block of host memory, for vg_give_data.
typedef struct vg_stored_taps {
    vg_tap_table table;
    void *block; // NULL on failure
    int64_t bytes;
} vg_stored_taps;

vg_stored_taps vg_index_taps(vg_context *ctx, const vg_call *call);

#endif
