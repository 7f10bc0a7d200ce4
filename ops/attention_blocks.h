// Cuts attention's scores [..., L, S] into blocks, and gives each block its part of the tensors around them.
//
// A block is a box that has all keys: a few whole heads, or some queries of one head. Each tensor holds on to
// its part until a block needs another. For example, with 4,096 tokens the blocks of a head have 240 queries
// each: they share one copy of that head's keys, and add to one sum for their gradient. With a bias [heads, L,
// S] over many windows, the windows go by first, and share that head's bias in the same way.
//
// After a failure, arrays come back absent and may be passed on.
#ifndef VG_OPS_ATTENTION_BLOCKS_H
#define VG_OPS_ATTENTION_BLOCKS_H

#include "core/arithmetic.h"
#include "core/tensor/array.h"

typedef struct vg_block_walk {
    vg_context *ctx;
    int query_axis, key_axis;   // the last two
    vg_shape scores, largest;   // of all scores, and of a block
    int order[VG_MAX_RANK];     // of the axes up to the queries', from the slowest to the fastest
    int64_t start[VG_MAX_RANK]; // of the current block
} vg_block_walk;

// The scores must not be empty. `bias` has their rank, and `sums_bias` says whether it will get a gradient.
vg_block_walk vg_first_block(vg_context *ctx, vg_shape scores, const vg_shape *bias, bool sums_bias);

// False after the last block, or a failure.
bool vg_next_block(vg_block_walk *walk);

static inline int64_t vg_block_size(const vg_block_walk *walk, int axis) {
    return vg_min(walk->largest.dims[axis], walk->scores.dims[axis] - walk->start[axis]);
}

static inline bool vg_splits_heads(const vg_block_walk *walk) {
    return walk->largest.dims[walk->query_axis] < walk->scores.dims[walk->query_axis];
}

// A tensor that the blocks read, or one that they add to. It is planar and has the rank of the scores, to which
// its axes of size 1 broadcast.
typedef struct vg_block_operand {
    vg_array whole; // of a sum, only described at first
    bool per_key;   // a head's blocks all take the whole of its last two axes
    vg_array part;  // the values, or the sum so far, in the box from `start` on
    int64_t start[VG_MAX_RANK];
    vg_array transposed_part; // for the caller to fill; it is dropped along with the part
} vg_block_operand;

// The current block's part, which lasts until another is read.
const vg_array *vg_read_part(const vg_block_walk *walk, vg_block_operand *tensor);

// Takes over the current block's term of a sum. One that is smaller than the block's part is padded with zeros.
void vg_add_part(const vg_block_walk *walk, vg_block_operand *sum, vg_array term);

// Ends a sum to which every block has added, and gives it to the caller.
vg_array vg_finish_sum(vg_context *ctx, vg_block_operand *sum);

void vg_drop_block_operand(vg_context *ctx, vg_block_operand *tensor);

// The box of this shape from `start` on, or from the origin if that is NULL, with zeros outside the array.
vg_array vg_box_of(vg_context *ctx, const vg_array *array, const int64_t *start, vg_shape shape);

#endif
