// How a convolution is cut up for Winograd's method, which itself serves only short kernels of stride 1.
//
// On each axis, a dilation splits the positions into lattices that are convolved apart, and a stride splits the
// kernel into phases, each of which reads every so many voxels. A phase, or a run of at most five of its taps,
// is a piece: a convolution of stride 1. Going forward the pieces add up. In the input gradient each phase
// writes voxels of its own. A piece of one tap needs no transform.
//
// A block is a box of positions in a few volumes, where a volume is one lattice of one sample.
#ifndef VG_KERNELS_CPU_CONV_WINOGRAD_BLOCKING_H
#define VG_KERNELS_CPU_CONV_WINOGRAD_BLOCKING_H

#include "kernels/cpu/conv/blocking.h"

enum { VG_MOST_PIECES = 16 };

typedef struct vg_piece {
    int phase, first_tap, taps; // the taps are counted within the phase
} vg_piece;

typedef struct vg_winograd_axis {
    int64_t lattices, phase_period; // the dilation and the stride, over their common divisor
    int64_t used_lattices, positions;
    int tile; // outputs per tile
    int piece_count;
    vg_piece pieces[VG_MOST_PIECES];
} vg_winograd_axis;

// A piece of one tap has no multiplications to save, so its tiles are single voxels.
static inline int vg_tile_outputs(const vg_winograd_axis *axis, const vg_piece *piece) {
    return piece->taps == 1 ? 1 : axis->tile;
}

typedef struct vg_winograd_blocking {
    const vg_simd *simd;
    const vg_conv *conv;
    bool backwards;        // the input gradient, which reads y's channels and writes x's
    bool of_weights;       // the weight gradient, whose blocking is otherwise that of the forward pass
    const vg_int16 *int16; // NULL if the products are of floats
    bool in_strips;        // the last level runs as a vg_row_convolution
    bool stores_filters;   // see filters.h
    vg_winograd_axis axes[3];
    int64_t taps, pieces; // over all three axes
    vg_cut volumes, box[3];
    int64_t blocks;
    // A block's channels: a chunk of those that a group reads, a range of those that it writes, and several
    // groups if both are whole.
    vg_cut groups, chunks, ranges;
    int64_t range_pitch, read_pitch, written_pitch; // elements per row of weights, and per voxel
    int64_t slices;                                 // of the blocks, whose weight gradients are summed apart
} vg_winograd_blocking;

// Decides, from shapes alone, all that the order of a sum depends on. False if an axis has too many pieces.
bool vg_block_winograd(const vg_context *ctx, const vg_call *call, vg_winograd_blocking *blocking);

// Cuts the blocking finer where that pays with so many threads, in ways that change no sum.
void vg_spread_winograd(vg_winograd_blocking *blocking, int64_t threads);

int64_t vg_winograd_tasks(const vg_winograd_blocking *blocking);

// Of a tile, over all pieces.
int64_t vg_winograd_points(const vg_winograd_blocking *blocking);

// Estimated times on one core, of the blocking and of the direct kernels on the same layer.
double vg_winograd_cycles(const vg_winograd_blocking *blocking);
double vg_direct_cycles(const vg_winograd_blocking *blocking);

// Whether the pieces of an input gradient write every voxel.
bool vg_winograd_covers(const vg_winograd_blocking *blocking);

// A piece on all three axes, over the tiles of one block.
typedef struct vg_tiling {
    const vg_piece *pieces[3];
    int outputs[3], taps[3], points[3]; // of a tile
    int64_t tiles[3];                   // those of all volumes are stacked along D
    int64_t volume_tiles;               // along D
    int64_t first_volume, first[3];
    int64_t first_tap; // in packed weights, which hold the taps piece by piece
} vg_tiling;

// Call with piece 0 first, and then with each next one.
void vg_next_tiling(const vg_winograd_blocking *blocking, int64_t block, int64_t piece, vg_tiling *tiling);

// On each axis, position j of a piece reads index first + (j + tap) step, or writes index first + j step.
typedef struct vg_lattice {
    int64_t sample, first[3], step[3];
} vg_lattice;

vg_lattice vg_lattice_of(const vg_winograd_blocking *blocking, const vg_tiling *tiling, int64_t volume,
                         bool is_read);

// For each of the kernel's taps, its place in packed weights.
void vg_place_taps(const vg_winograd_blocking *blocking, int64_t *places);

#endif
