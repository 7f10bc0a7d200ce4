// A list of axes, for the ops that take several.
#ifndef VOXGRAD_OPS_AXES_H
#define VOXGRAD_OPS_AXES_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// A negative axis counts from the end, and none may appear twice.
typedef struct vg_axes {
    int count;
    int items[VG_MAX_RANK];
} vg_axes;

VG_END_C

// VG_AXES(2, 3, 4) is a vg_axes. VG_ALL_AXES is the empty list, which a reduction takes for every axis.
#ifdef __cplusplus
template <typename... Axes> inline vg_axes vg_axes_from_items(Axes... axes) {
    return vg_axes{static_cast<int>(sizeof...(axes)), {static_cast<int>(axes)...}};
}
#define VG_AXES(...) vg_axes_from_items(__VA_ARGS__)
#define VG_ALL_AXES (vg_axes{})
#else
#define VG_AXES(...) ((vg_axes){(int)(sizeof((int[]){__VA_ARGS__}) / sizeof(int)), {__VA_ARGS__}})
#define VG_ALL_AXES ((vg_axes){0, {0}})
#endif

#endif
