// A k-d tree of voxels, for the distance from any voxel to the nearest of them.
#ifndef VG_METRICS_POINT_TREE_H
#define VG_METRICS_POINT_TREE_H

#include <stdint.h>

typedef struct vg_point {
    int32_t at[3]; // along D, H and W
} vg_point;

typedef struct vg_point_box {
    int32_t low[3], high[3];
} vg_point_box;

typedef struct vg_point_tree {
    vg_point *points;
    int64_t count; // at least 1
    vg_point_box *boxes;
    const double *spacing;
} vg_point_tree;

// How many boxes a tree of `count` points needs.
int64_t vg_point_tree_boxes(int64_t count);

// Fills the boxes, and reorders the points so that neighbours in the list are close in space.
void vg_point_tree_build(const vg_point_tree *tree);

// The leaf in which the last search ended, and in which the next begins. It starts as zeros.
typedef struct vg_point_leaf {
    int64_t first, count;
} vg_point_leaf;

// The squared distance to the nearest point, if that is at least `enough` and below `limit`. If it is less, the
// result is some value below `enough`; if it is more, `limit`. The narrower the range, the shorter the search.
float vg_nearest_square(const vg_point_tree *tree, vg_point from, float enough, float limit,
                        vg_point_leaf *leaf);

#endif
