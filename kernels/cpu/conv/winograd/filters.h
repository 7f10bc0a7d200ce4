// Weights on their way to Winograd's products, and their gradient on its way back.
//
// A task either transforms the weights for itself, level by level beside its voxels (stages.h), or finds them
// stored: transformed once for all blocks, a matrix for each point, in the order that it multiplies them. The
// store is eight times as large as 3x3x3 weights, or four times in 16 bits, but is only read, straight through.
#ifndef VG_KERNELS_CPU_CONV_WINOGRAD_FILTERS_H
#define VG_KERNELS_CPU_CONV_WINOGRAD_FILTERS_H

#include "kernels/cpu/conv/winograd/stages.h"

// The groups that a task is working on, and its channels within each.
typedef struct vg_channel_block {
    int64_t first_group, groups, first_read, depth, first_written, columns;
} vg_channel_block;

vg_channel_block vg_channel_block_at(const vg_winograd_blocking *blocking, int64_t groups, int64_t chunk,
                                     int64_t range);

// For each channel of a chunk and each tap, the offset of its row in a group's packed weights. The caller gives
// the table back to the pool.
int64_t *vg_take_weight_rows(vg_context *ctx, const vg_winograd_blocking *blocking, int64_t tap_bytes);

static inline int64_t vg_weight_rows_bytes(const vg_winograd_blocking *blocking) {
    return blocking->chunks.size * blocking->taps * (int64_t)sizeof(int64_t);
}

// From weights, which are [out][in][tap], to the scratch memory's packed ones, and the way back.
void vg_pack_filters(const vg_winograd_blocking *blocking, const vg_channel_block *block,
                     const vg_winograd_scratch *scratch, const int64_t *weight_rows, const vg_array *weights);
void vg_unpack_gradient(const vg_winograd_blocking *blocking, const vg_channel_block *block,
                        const vg_winograd_scratch *scratch, const int64_t *weight_rows, char *gradient);

// The store is [group][range][chunk][piece][point along D and H], and then has the filters of one
// vg_row_convolution: [panel][point along W][row].
typedef struct vg_filter_store {
    char *data;
    int64_t row_bytes, point_bytes, panels, block_bytes, bytes; // a block is one chunk of one range
} vg_filter_store;

// Without any data.
vg_filter_store vg_filter_store_for(const vg_winograd_blocking *blocking);

// The caller gives the data back to the pool. They are NULL on failure.
vg_filter_store vg_store_filters(vg_context *ctx, const vg_winograd_blocking *blocking,
                                 const vg_array *weights);

static inline char *vg_stored_block(const vg_winograd_blocking *blocking, const vg_filter_store *store,
                                    int64_t group, int64_t chunk, int64_t range) {
    return store->data +
           ((group * blocking->ranges.count + range) * blocking->chunks.count + chunk) * store->block_bytes;
}

// Writes one panel in that form from the filters' last level, where it starts at `first_byte`.
void vg_store_panel(const vg_winograd_blocking *blocking, const vg_filter_store *store, char *target,
                    const vg_levels *filters, int points, int64_t depth, int64_t first_byte);

#endif
