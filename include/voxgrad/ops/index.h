// Ops that are steered by a tensor of integer indices. The values may be of an integer type too. A negative
// axis counts from the end. An index out of range is an error that gives its value and position; for indices
// that an op computed on a GPU, that error comes from the next read, vg_synchronize or backward pass.
#ifndef VOXGRAD_OPS_INDEX_H
#define VOXGRAD_OPS_INDEX_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// ---- In these, a negative index counts from the end ----

// The slices of `input` along `axis` that `index` names. The axes of `index`, of which it may have any number,
// take the place of that axis, as in numpy.take.
VG_API vg_tensor vg_index_select(vg_tensor input, int axis, vg_tensor index);

// For axis 1, result[i][j][k] = input[i][index[i][j][k]][k]. `index` has the input's rank, and is no larger on
// the other axes. The result has its shape.
VG_API vg_tensor vg_gather(vg_tensor input, int axis, vg_tensor index);

// A copy of `input` in which, for axis 1, result[i][index[i][j][k]][k] = source[i][j][k]. `index` is as for
// vg_gather, and `source` has its shape. Of several elements for one place, the last wins and takes the
// gradient.
VG_API vg_tensor vg_scatter(vg_tensor input, int axis, vg_tensor index, vg_tensor source);

// The same, but adds the elements of `source` to what is there. Integers wrap around.
VG_API vg_tensor vg_scatter_add(vg_tensor input, int axis, vg_tensor index, vg_tensor source);

// ---- In these, it is an error ----

// The rows of weight [V, E] that `indices` [...] name, as [..., E]. The weight is f32 or f64, or Q4_K, which
// is decoded whole and gives f32.
VG_API vg_tensor vg_embedding(vg_tensor indices, vg_tensor weight);

// Adds an axis of size `classes`, which is `axis` of the result, with 1 at each label and 0 elsewhere. So axis
// 1 turns labels [N, D, H, W] into [N, classes, D, H, W].
VG_API vg_tensor vg_one_hot(vg_tensor labels, int64_t classes, int axis, vg_dtype dtype);

VG_END_C

#endif
