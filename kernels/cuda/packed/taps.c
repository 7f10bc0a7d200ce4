#include "kernels/cuda/packed/taps.h"

#include "core/arithmetic.h"

// Where stride and dilation have a common factor, the halo leaves out the voxels that no tap reads.
static vg_axis_taps forwards(const vg_conv *conv, int axis) {
    int taps = (int)conv->kernel[axis], stride = (int)conv->stride[axis], dilation = (int)conv->dilation[axis];
    int step = taps == 1 ? stride : (int)vg_common_divisor(stride, dilation),
        spacing = taps == 1 ? 1 : dilation / step;
    int origin = (int)-conv->padding[axis];
    return (vg_axis_taps){{.stride = stride / step, .spacing = spacing, .taps = taps, .classes = 1},
                          step,
                          (taps - 1) * spacing,
                          taps,
                          (int)conv->in[axis],
                          origin,
                          (int)conv->out[axis],
                          0x76543210,
                          {{0, taps, origin}}};
}

typedef struct tap {
    int index, of_class, shift;
} tap;

// Along D a block takes one class, whose taps must follow each other. On the other axes, taps that read the
// same entries follow each other, so that those are loaded once.
static bool comes_before(tap a, tap b, int axis) {
    if (a.of_class == b.of_class || (axis > 0 && a.shift != b.shift)) return a.shift < b.shift;
    return a.of_class < b.of_class;
}

// Tap k took voxel i = o stride + k dilation - padding to output o. With i = q stride + r, the tap belongs to
// one class r, and its gradient comes from o = q + shift.
static vg_axis_taps backwards_along(const vg_conv *conv, int axis) {
    int count = (int)conv->kernel[axis], stride = (int)conv->stride[axis], dilation = (int)conv->dilation[axis];
    tap taps[VG_MOST_TAPS] = {0};
    for (int k = 0; k < count; k++) {
        int64_t voxel = (int64_t)k * dilation - conv->padding[axis], shift = -vg_floor_div(voxel, stride);
        tap next = {k, (int)(voxel + shift * stride), (int)shift};
        int place = k;
        for (; place > 0 && comes_before(next, taps[place - 1], axis); place--) taps[place] = taps[place - 1];
        taps[place] = next;
    }
    vg_axis_taps t = {{.stride = 1, .spacing = 1, .taps = axis ? count : 1, .classes = stride},
                      .step = 1,
                      .size = (int)conv->out[axis],
                      .origin = taps[0].shift,
                      .positions = (int)vg_ceil_div(conv->in[axis], stride)};
    for (int k = 0; k < count; k++) {
        t.order |= (unsigned)taps[k].index << 4 * k;
        t.offsets += k == 0 || taps[k].shift != taps[k - 1].shift;
        vg_mma_planes *planes = &t.planes[taps[k].of_class];
        if (planes->taps++ == 0) planes->first_tap = k, planes->origin = taps[k].shift;
        if (planes->taps > 1) t.axis.spacing = dilation / (int)vg_common_divisor(stride, dilation);
        if (axis == 0) t.axis.taps = (int)vg_max(t.axis.taps, planes->taps);
        if (axis > 0 && stride > 1)
            t.axis.offset[k] = taps[k].shift - t.origin, t.axis.class_of[k] = taps[k].of_class;
    }
    t.reach = axis ? taps[count - 1].shift - t.origin : (t.axis.taps - 1) * t.axis.spacing;
    return t;
}

vg_axis_taps vg_taps_along(const vg_conv *conv, int axis, bool backwards) {
    return backwards ? backwards_along(conv, axis) : forwards(conv, axis);
}
