// Ops that move or convert elements. These take integer tensors too. A negative axis counts from the end.
#ifndef VOXGRAD_OPS_SHAPE_H
#define VOXGRAD_OPS_SHAPE_H

#include "voxgrad/ops/axes.h"

VG_BEGIN_C

// The same elements in row-major order under another shape. One size may be -1, and is then inferred.
VG_API vg_tensor vg_reshape(vg_tensor input, vg_shape shape);

// Joins `count` tensors along `axis`; their other sizes must be equal.
VG_API vg_tensor vg_cat(vg_context *ctx, const vg_tensor *inputs, int64_t count, int axis);

// Cuts the input along `axis` into `count` consecutive parts, and puts them into `outputs`. `sizes` must add up
// to the axis's size; NULL asks for equal parts. On failure all outputs are failed tensors.
VG_API bool vg_split(vg_tensor input, int axis, const int64_t *sizes, int64_t count, vg_tensor *outputs);

// Repeats the axes of size 1, and adds leading ones, to reach `shape`. A size of -1 keeps the input's.
VG_API vg_tensor vg_expand(vg_tensor input, vg_shape shape);

// Repeats the whole input repeats.dims[i] times along axis i. The two are aligned at the last axis, and
// a size or a count that is missing is 1.
VG_API vg_tensor vg_tile(vg_tensor input, vg_shape repeats);

// Moves the elements `shift` places along `axis`, which may be negative. Those that leave one end enter the
// other.
VG_API vg_tensor vg_roll(vg_tensor input, int axis, int64_t shift);

// Converts to another type, or from Q4_K to f32 or f64. Gradients pass between f32 and f64 only.
VG_API vg_tensor vg_cast(vg_tensor input, vg_dtype dtype);

// The indices start, start + step, ... below `stop` on one axis, for a step of at least 1. As in Python, a
// negative bound counts from the end and one out of range is clipped, so INT64_MAX runs to the end.
VG_API vg_tensor vg_slice(vg_tensor input, int axis, int64_t start, int64_t stop, int64_t step);

// Reverses each of `axes`.
VG_API vg_tensor vg_flip(vg_tensor input, vg_axes axes);

// Axis i of the result is axis order.items[i] of the input. `order` lists every axis.
VG_API vg_tensor vg_permute(vg_tensor input, vg_axes order);

// How a b c is padded by two on each side.
typedef enum vg_pad_mode {
    VG_PAD_CONSTANT = 0,  // v v a b c v v
    VG_PAD_REFLECT = 1,   // c b a b c b a; by less than the size
    VG_PAD_REPLICATE = 2, // a a a b c c c
    VG_PAD_CIRCULAR = 3,  // b c a b c a b; by at most the size
} vg_pad_mode;

typedef struct vg_pad_options {
    vg_pad_mode mode; // all but VG_PAD_CONSTANT need f32 or f64, and reach the last three axes at most
    double value;     // for VG_PAD_CONSTANT
    uint64_t reserved[8];
} vg_pad_options;

// `pads` holds `count` numbers: how much to add before and after the last axis, then the one before it, and so
// on. A negative number crops.
VG_API vg_tensor vg_pad(vg_tensor input, const int64_t *pads, int count, const vg_pad_options *options);

VG_END_C

#endif
