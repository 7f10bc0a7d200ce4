// How the cpu and cuda kernels find their elements. The host makes these tables (indexing.h); the reference
// works without them. This is both C and header-free CUDA C++. Axes are in memory order, and steps count
// elements.
#ifndef VG_KERNELS_SHARED_INDEX_TABLES_H
#define VG_KERNELS_SHARED_INDEX_TABLES_H

typedef long long vg_index;

enum { VG_TABLE_RANK = 8, VG_MAP_OPERANDS = 3 };

// A map's output, innermost axis first, with the axes merged that every operand walks as one.
typedef struct vg_broadcast_table {
    int rank;
    vg_index size[VG_TABLE_RANK], step[VG_MAP_OPERANDS][VG_TABLE_RANK];
} vg_broadcast_table;

// Output index first + j every, for j below `count`, reads the input j `step` further on. The others are
// filled.
typedef struct vg_copy_axis {
    vg_index size, first, every, count, step;
} vg_copy_axis;

typedef struct vg_copy_table {
    int rank, element_bytes;
    vg_copy_axis axes[VG_TABLE_RANK]; // innermost first
    const char *from;                 // where every j is 0
    char *to;
    unsigned long long fill; // one element's bytes
} vg_copy_table;

// One pass of a reduction, from [outer, length, inner] to [outer, parts, inner].
typedef struct vg_reduce_pass {
    const void *x;
    void *y;
    vg_index outer, length, inner, parts, part_length;
    int takes_max;
    double divisor;
} vg_reduce_pass;

// A footprint is the set of input voxels that one output voxel reads. A tap is one index of it on one axis.
// Over the three axes, weights multiply and places in the kernel add.
typedef struct vg_tap {
    vg_index index;
    double weight;
    float rounded_weight; // for an f32 kernel on a GPU
    int place;
} vg_tap;

// From [outer, D, H, W, inner] to the same in other sizes. The output's indices on D, then on H, then on W are
// numbered through, and number i has the taps from starts[i] to below starts[i + 1]. In a gradient's table they
// are the footprints that hold it, so that it gathers.
typedef struct vg_tap_table {
    vg_index outer, inner, from[3], to[3];
    const vg_index *starts;
    const vg_tap *taps;
} vg_tap_table;

#endif
