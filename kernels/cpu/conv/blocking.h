// What the direct convolution kernels share: how channels and positions are cut into blocks, the padded copy of
// an input block, and the list of rows for the tile product. All of it depends on shapes alone.
#ifndef VG_KERNELS_CPU_CONV_BLOCKING_H
#define VG_KERNELS_CPU_CONV_BLOCKING_H

#include "kernels/cpu/conv/volumes.h"
#include "kernels/cpu/tasks.h"

// Indices first <= i < end on each of D, H and W.
typedef struct vg_box {
    int64_t first[3], end[3];
} vg_box;

static inline int64_t vg_box_size(const vg_box *box, int axis) {
    return box->end[axis] - box->first[axis];
}

// Within a group, the channels that are read form chunks and those that are written form panels. Depthwise
// convolution is one group in which each panel reads its own channels, lane by lane.
typedef struct vg_channel_blocking {
    bool lanewise;
    int64_t groups;
    int64_t depth, chunk, chunks; // channels read per group, per chunk, and the number of chunks
    vg_panels panels;
} vg_channel_blocking;

vg_channel_blocking vg_block_channels(const vg_simd *simd, int64_t groups, int64_t read, int64_t written,
                                      int64_t chunk);

static inline const vg_simd *vg_simd_for_panels(const vg_context *ctx, const vg_call *call, bool backwards) {
    const vg_conv *c = &call->params.conv;
    bool lanewise = c->group_in == 1 && c->group_out == 1;
    return vg_simd_for_columns(ctx, call, lanewise ? c->groups : backwards ? c->group_in : c->group_out);
}

static inline int64_t vg_chunk_depth(const vg_channel_blocking *blocking, int64_t chunk) {
    return vg_min(blocking->chunk, blocking->depth - chunk * blocking->chunk);
}

// The most channels per voxel that a halo tile holds.
static inline int64_t vg_halo_tile_channels(const vg_channel_blocking *blocking) {
    return blocking->lanewise ? blocking->panels.width : blocking->chunk;
}

// A grid of positions cut into equal boxes. Position j on an axis reads the source from j * step + first_read
// to j * step + last_read; all that a box reads is its halo tile.
typedef struct vg_box_blocking {
    int64_t positions[3], step[3], first_read[3], last_read[3];
    int64_t size[3], counts[3]; // of a box, and of boxes
} vg_box_blocking;

// Fills in the largest boxes within both limits, keeping W longest. A single position may exceed `most_voxels`.
void vg_block_boxes(vg_box_blocking *blocking, int64_t most_positions, int64_t most_voxels);

int64_t vg_halo_tile_voxels(const vg_box_blocking *blocking);
vg_box vg_box_at(const vg_box_blocking *blocking, int64_t index);
vg_box vg_halo_tile_of(const vg_box_blocking *blocking, const vg_box *box);

// Where a box is a whole small volume, several samples share a block, and so the weights.
vg_cut vg_cut_samples(const vg_box_blocking *blocking, int64_t batch, int64_t most_positions,
                      int64_t most_voxels);

// How well copying halo tiles suits a kernel whose positions each read `taps` voxels.
vg_fit vg_halo_tile_fit(const vg_context *ctx, const vg_simd *simd, const vg_channel_blocking *channels,
                        const vg_box_blocking *boxes, int64_t taps);

// Voxels with adjacent channels, and the bytes from one to the next on each axis.
typedef struct vg_voxels {
    char *data;
    int64_t step[3];
} vg_voxels;

// One sample of plain volumes, from `channel` on.
vg_voxels vg_sample_voxels(const vg_volumes *volumes, int64_t sample, int64_t channel);

static inline char *vg_voxel_at(const vg_voxels *voxels, const int64_t index[3]) {
    return voxels->data + index[0] * voxels->step[0] + index[1] * voxels->step[1] + index[2] * voxels->step[2];
}

// Copies `channels` of the box, padded with zeros to `width`, to `target`. Voxels outside the volume are zero.
vg_voxels vg_pack_box(char *target, const vg_volumes *source, int64_t sample, const vg_box *box,
                      int64_t first_channel, int64_t channels, int64_t width);

// The halo tile of one chunk, or of one panel if the blocking is lanewise. It is packed to `target`, unless
// `read_once` is set and the stored values will do.
vg_voxels vg_load_halo_tile(const vg_channel_blocking *blocking, char *target, const vg_volumes *source,
                            int64_t sample, const vg_box *halo_tile, int64_t group, int64_t chunk,
                            int64_t panel, bool read_once);

// For each channel of a chunk and each tap, the offset of its row in packed weights [tap][channel][panel
// width].
void vg_list_weight_rows(int64_t *offsets, int64_t depth, int64_t taps, int64_t row_bytes, bool reversed);

// A stretch of rows that share the loops of a product. It starts at a tile's boundary.
typedef struct vg_stretch {
    int64_t first_row;
    vg_box loops;
} vg_stretch;

// Rows are added in classes, each with the range of loop indices that meet more than padding. A tile that
// straddles classes takes the union, which the halo tile's zeros make harmless.
typedef struct vg_row_list {
    int64_t *a_rows, *c_rows;
    vg_stretch *stretches;
    int64_t rows, stretch_count;
    int tile_rows;
} vg_row_list;

// `classes` is the most that will be added.
int64_t vg_row_list_bytes(int64_t rows, int64_t classes);
vg_row_list vg_row_list_in(char *memory, int64_t rows, int tile_rows);

// Ends a class, whose `count` rows the caller has written at `list->rows`.
void vg_row_list_add_class(vg_row_list *list, int64_t count, const vg_box *loops);

// Points `product` at the rows of one stretch.
static inline void vg_select_stretch(const vg_row_list *list, int64_t index, vg_product *product) {
    int64_t first = list->stretches[index].first_row;
    product->rows =
        (index + 1 < list->stretch_count ? list->stretches[index + 1].first_row : list->rows) - first;
    product->a_rows = list->a_rows + first;
    product->c_rows = list->c_rows + first;
}

#endif
