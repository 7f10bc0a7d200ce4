// The script of depthwise3d. As in mma_script.c, each kernel is tried before its first use, on the user's layer
// shrunk to a little over one tile.
#include "kernels/cuda/packed/rows.h"
#include "kernels/cuda/self_test/script.h"

// The channels take a second block and do not fill their last chunk. Only a huge stride or dilation gives more
// voxels than this, and the layer's own size serves then if it is smaller.
enum { CHANNELS = 19, POSITIONS = 9, FEW_POSITIONS = 5, MOST_VOXELS = 1 << 15 };

uint64_t vg_depthwise_variant(const vg_context *ctx, const vg_call *call) {
    vg_depthwise_blocking blocking = vg_depthwise_blocking_for(ctx, call);
    const int form[] = {call->kernel, vg_is_quantized(call->in[1].dtype),
                        vg_volume(call->params.conv.dilation) > 1};
    return vg_add_to_variant(vg_add_to_variant(0, form, sizeof form), &blocking, sizeof blocking);
}

void vg_depthwise_script(vg_script_run *s) {
    const vg_conv *layer = &s->model->params.conv;
    vg_kernel kernel = s->model->kernel;
    bool backwards = kernel == VG_KERNEL_CONV_INPUT_GRAD;
    vg_conv conv = *layer;
    conv.batch = 2, conv.groups = CHANNELS;
    for (int axis = 0; axis < 3; axis++)
        vg_script_resize(&conv, axis, s->is_large || axis == 2 ? POSITIONS : FEW_POSITIONS, backwards);
    bool is_huge = vg_max(vg_volume(conv.in), vg_volume(conv.out)) > MOST_VOXELS;
    for (int axis = 0; axis < 3 && is_huge; axis++)
        if (layer->in[axis] < conv.in[axis]) conv.in[axis] = layer->in[axis], conv.out[axis] = layer->out[axis];
    vg_array x = vg_script_integers(s, VG_F32, vg_script_volume(&conv, !backwards), -3, 3);
    vg_call call = {kernel, .in = {vg_script_normalized(s, vg_script_packed(s, x))}, .params.conv = conv,
                    .forced_algorithm = s->on_gpu ? VG_CONV_DEPTHWISE3D : VG_CONV_AUTO, .op = "self-test"};
    (kernel == VG_KERNEL_CONV_WEIGHT_GRAD ? vg_script_correlate : vg_script_convolve)(
        s, call, VG_SHAPE(CHANNELS, 1, conv.kernel[0], conv.kernel[1], conv.kernel[2]));
}

// The three passes of a 3 x 3 x 3 layer, and then two of a frozen one with stride 2.
bool vg_depthwise_example(int number, vg_script_example *example) {
    static const vg_kernel passes[] = {VG_KERNEL_CONV_FORWARD, VG_KERNEL_CONV_INPUT_GRAD,
                                       VG_KERNEL_CONV_WEIGHT_GRAD};
    static const char *const names[] = {"y 3x3x3/1", "dx 3x3x3/1", "dw 3x3x3/1", "y 3x3x3/2 q4_k",
                                        "dx 3x3x3/2 q4_k"};
    if (number == VG_COUNT_OF(names)) return false;
    bool is_frozen = number >= VG_COUNT_OF(passes);
    vg_conv conv = {2, CHANNELS, 1, .group_out = 1};
    for (int axis = 0; axis < 3; axis++) {
        conv.kernel[axis] = 3, conv.stride[axis] = 1 + is_frozen, conv.padding[axis] = conv.dilation[axis] = 1;
        vg_script_resize(&conv, axis, POSITIONS, false);
    }
    example->call = (vg_call){passes[number % VG_COUNT_OF(passes)], .in[1].dtype = is_frozen ? VG_Q4_K : VG_F32,
                              .params.conv = conv};
    snprintf(example->name, sizeof example->name, "%s", names[number]);
    return true;
}
