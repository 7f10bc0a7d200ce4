// Pooling and resampling of volumes [N, C, D, H, W]. D, H and W must be at least 1, and triples are in that
// order.
#ifndef VOXGRAD_OPS_RESAMPLE_H
#define VOXGRAD_OPS_RESAMPLE_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// Each value is at most 2^24. A triple is either left out on all three axes or given on each.
typedef struct vg_pool_options {
    int64_t kernel_size[3];   // required
    int64_t stride[3];        // the kernel size
    int64_t padding[3];       // on both sides; at most half of the kernel size
    int64_t dilation[3];      // 1; max pooling only
    bool ceil_mode;           // keep a last window that overhangs, unless it starts beyond the input
    bool count_exclude_pad;   // average pooling only: PyTorch's count_include_pad=False
    int64_t divisor_override; // average pooling only: divide by this instead of the window's size
    uint64_t reserved[8];
} vg_pool_options;

// The largest element of each window, or NaN if it has one. Of equal elements, the first takes the gradient.
// Each output size is (size + 2 padding - dilation (k - 1) - 1) / stride + 1.
VG_API vg_tensor vg_max_pool3d(vg_tensor input, const vg_pool_options *options);

// The mean of each window, where the padding counts as zeros.
VG_API vg_tensor vg_avg_pool3d(vg_tensor input, const vg_pool_options *options);

// Averages to `output_size`, such as VG_SHAPE(1, 1, 1). Output i of n covers the inputs from floor(i size / n)
// to below ceil((i + 1) size / n).
VG_API vg_tensor vg_adaptive_avg_pool3d(vg_tensor input, vg_shape output_size);

typedef enum vg_interpolation {
    VG_INTERPOLATE_NEAREST = 0, // output i reads input floor(i scale), which shifts the picture by half a voxel
    VG_INTERPOLATE_TRILINEAR = 1,
    VG_INTERPOLATE_NEAREST_EXACT = 2, // floor((i + 1 / 2) scale), which lines up with trilinear
} vg_interpolation;

// Give either `size` or `scale_factor`.
typedef struct vg_interpolate_options {
    int64_t size[3];        // of the output
    double scale_factor[3]; // each output size is floor(size * scale_factor)
    vg_interpolation mode;
    bool align_corners; // trilinear only: the centres of the corner voxels coincide, not their outer corners
    uint64_t reserved[8];
} vg_interpolate_options;

// Resamples each channel to another size. The nearest modes also take labels, of any integer type.
VG_API vg_tensor vg_interpolate(vg_tensor input, const vg_interpolate_options *options);

VG_END_C

#endif
