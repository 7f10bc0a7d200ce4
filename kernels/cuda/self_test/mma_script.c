// The script of mma3d. Each blocking is a kernel of its own, so each is tried before its first use.
//
// Sizes and channel counts are not compiled in. So the very kernel that the user's layer needs can run on that
// layer shrunk to a little over one tile, and nothing more is compiled. The data are small integers, whose
// products and sums are exact in any order, so the results must equal the cpu's. The trial also covers what the
// layer needs around the product: fold_taps, pack_weights and sum_splits.
#include "core/types/q4k.h"
#include "kernels/cuda/packed/mma.h"
#include "kernels/cuda/self_test/script.h"
#include "kernels/rows.h"

static const char *const caller = "self-test";

// Only a huge stride or padding makes a tile span more voxels than this.
enum { MOST_VOXELS = 1 << 17 };

uint64_t vg_mma_variant(const vg_context *ctx, const vg_call *call) {
    vg_mma_problem problem;
    const vg_mma_choice *choice = vg_mma_choice_for(ctx, call, &problem);
    const int form[] = {call->kernel, problem.fold, vg_is_quantized(call->in[1].dtype)};
    return vg_add_to_variant(vg_add_to_variant(0, form, sizeof form), &choice->blocking,
                             sizeof choice->blocking);
}

// ---- The shrunk layer ----

void vg_script_resize(vg_conv *conv, int axis, int64_t positions, bool backwards) {
    int64_t stride = conv->stride[axis];
    int64_t least = conv->dilation[axis] * (conv->kernel[axis] - 1) + 1 - 2 * conv->padding[axis];
    conv->in[axis] = backwards ? vg_max(least, positions * stride - 1 + (stride == 1))
                               : vg_max(1, least + (positions - 1) * stride);
    conv->out[axis] = (conv->in[axis] - least) / stride + 1;
}

// Every warp gets work, the input channels take a second stage, and neither side fills its last chunk.
static vg_conv shrunk(const vg_script_run *s, const vg_mma_problem *problem, const vg_mma_blocking *b) {
    const vg_conv *layer = &s->model->params.conv;
    bool backwards = problem->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    vg_conv conv = *layer;
    conv.batch = 2;
    for (int axis = 0; axis < 3; axis++)
        vg_script_resize(&conv, axis, b->axes[axis].tile + (s->is_large || axis == 2), backwards);
    bool is_huge = vg_max(vg_volume(conv.in), vg_volume(conv.out)) > MOST_VOXELS;
    for (int axis = 0; axis < 3 && is_huge; axis++)
        if (layer->in[axis] < conv.in[axis]) conv.in[axis] = layer->in[axis], conv.out[axis] = layer->out[axis];
    int chunk = VG_CHUNK_BYTES / b->element_bytes, read = b->halo.chunks * chunk + 2;
    int written = problem->kernel == VG_KERNEL_CONV_WEIGHT_GRAD ? 16 * b->m_tiles * b->m_warps
                                                                : 8 * b->n_tiles * b->n_warps;
    conv.group_in = problem->fold > 1 ? layer->group_in : backwards ? written - 1 : read;
    conv.group_out = backwards ? read : written - 1;
    return conv;
}

// ---- Operands ----

vg_shape vg_script_volume(const vg_conv *conv, bool is_input) {
    const int64_t *size = is_input ? conv->in : conv->out;
    return VG_SHAPE(conv->batch, conv->groups * (is_input ? conv->group_in : conv->group_out), size[0], size[1],
                    size[2]);
}

static vg_array integers(vg_script_run *s, vg_shape shape) {
    return vg_script_integers(s, VG_F32, shape, -3, 3);
}

// The first part is NORMALIZED, and the second has the last three channels.
static vg_array in_two_parts(vg_script_run *s, vg_shape shape) {
    vg_call call = {VG_KERNEL_CONCAT, .out = {vg_array_spec(VG_F32, shape)}, .params.along.axis = 1};
    shape.dims[1] -= 3;
    call.in[0] = vg_script_normalized(s, vg_script_packed(s, integers(s, shape)));
    shape.dims[1] = 3;
    call.in[1] = vg_script_packed(s, integers(s, shape));
    return vg_script_call(s, "deferred_concat", call).out[0];
}

// The cpu gets the decoded values, rounded as the GPU will round them.
static vg_array quantized(vg_script_run *s, vg_array weight) {
    if (vg_ok(s->ctx)) weight = vg_script_keep(s, vg_q4k_quantize_array(s->ctx, caller, &weight));
    if (s->on_gpu || !vg_ok(s->ctx)) return weight;
    return vg_script_stored(s, vg_script_keep(s, vg_converted(s->ctx, caller, &weight, VG_F32, VG_PLANAR)));
}

// ---- The passes ----

// A fusion rule would ask for the moments only for a norm, whose kernels have their own script. So the call is
// made with its whole epilogue, and given to the row.
void vg_script_convolve(vg_script_run *s, vg_call call, vg_shape weight_shape) {
    vg_context *ctx = s->ctx;
    bool backwards = call.kernel == VG_KERNEL_CONV_INPUT_GRAD, is_q4k = vg_is_quantized(s->model->in[1].dtype);
    vg_shape to = vg_script_volume(&call.params.conv, backwards);
    call.in[1] = integers(s, weight_shape);
    if (is_q4k) call.in[1] = quantized(s, call.in[1]);
    call.in[2] = integers(s, VG_SHAPE(to.dims[1]));
    call.in[VG_CONV_RESIDUAL] = vg_script_packed(s, integers(s, to));
    call.activation = (vg_map){VG_MAP_LEAKY_RELU, .constant = 0.5};
    call.out[0] = vg_array_spec(VG_F32, to);
    call.out[1] = vg_array_spec(VG_F64, VG_SHAPE(to.dims[0], 2, to.dims[1]));
    if (!vg_ok(ctx)) return;
    const vg_kernel_row *row = s->on_gpu ? vg_choose_row(ctx, &call) : NULL;
    if (row) vg_run_row(ctx, row, &call);
    if (!s->on_gpu) call = vg_solve_in_steps(ctx, &call);
    vg_array y = vg_script_keep(s, call.out[0]), moments = vg_script_keep(s, call.out[1]);
    vg_array stored = vg_script_stored(s, y);
    if (!s->on_gpu && vg_ok(ctx)) moments = vg_script_keep(s, vg_channel_moments(ctx, &stored));
    vg_script_expect(s, is_q4k ? y : stored, is_q4k ? VG_CLOSE : VG_EXACT); // Q4_K decodes to fractions
    vg_script_expect(s, moments, VG_CLOSE);
}

void vg_script_correlate(vg_script_run *s, vg_call call, vg_shape weight_shape) {
    call.in[1] =
        vg_script_normalized(s, vg_script_packed(s, integers(s, vg_script_volume(&call.params.conv, false))));
    call.out[0] = vg_array_spec(VG_F32, weight_shape);
    vg_script_expect(s, vg_script_call(s, NULL, call).out[0], VG_EXACT);
}

void vg_mma_script(vg_script_run *s) {
    vg_mma_problem problem;
    vg_mma_choice choice = *vg_mma_choice_for(s->ctx, s->model, &problem);
    if (!choice.threads) {
        vg_fail(s->ctx, VG_ERROR_UNSUPPORTED, "self-test: no blocking fits this GPU");
        return;
    }
    vg_conv conv = shrunk(s, &problem, &choice.blocking);
    vg_call call = {problem.kernel, .params.conv = conv,
                    .forced_algorithm = s->on_gpu ? VG_CONV_MMA3D : VG_CONV_AUTO, .op = caller};
    vg_shape from = vg_script_volume(&conv, problem.kernel != VG_KERNEL_CONV_INPUT_GRAD);
    call.in[0] = problem.fold > 1 ? integers(s, from) : in_two_parts(s, from);
    vg_gpu_of(s->ctx)->packed.imposed = &choice;
    (problem.kernel == VG_KERNEL_CONV_WEIGHT_GRAD ? vg_script_correlate : vg_script_convolve)(
        s, call, VG_SHAPE(conv.group_out, conv.group_in, conv.kernel[0], conv.kernel[1], conv.kernel[2]));
    vg_gpu_of(s->ctx)->packed.imposed = NULL;
}

// ---- The layers of the report ----

bool vg_mma_example(int number, vg_script_example *example) {
    static vg_buffer planar;
    static const struct {
        int64_t in, out, size, kernel[3], stride;
        vg_dtype weight;
    } layers[] = {{32, 32, 64, {3, 3, 3}, 1, VG_F32},  {1, 32, 64, {3, 3, 3}, 1, VG_F32},
                  {64, 128, 32, {3, 3, 3}, 2, VG_F32}, {64, 128, 16, {2, 2, 2}, 2, VG_F32},
                  {20, 44, 24, {1, 3, 3}, 1, VG_Q4_K}, {256, 64, 8, {1, 1, 1}, 1, VG_F32}};
    static const vg_kernel passes[] = {VG_KERNEL_CONV_FORWARD, VG_KERNEL_CONV_INPUT_GRAD,
                                       VG_KERNEL_CONV_WEIGHT_GRAD};
    static const char *const results[] = {"y", "dx", "dw"};
    int layer = number / VG_COUNT_OF(passes), pass = number % VG_COUNT_OF(passes);
    if (layer == VG_COUNT_OF(layers)) return false;
    const int64_t *kernel = layers[layer].kernel;
    vg_conv conv = {2, 1, layers[layer].in, .group_out = layers[layer].out};
    for (int axis = 0; axis < 3; axis++) {
        conv.in[axis] = layers[layer].size, conv.stride[axis] = layers[layer].stride;
        conv.out[axis] = conv.in[axis] / conv.stride[axis];
        conv.kernel[axis] = kernel[axis], conv.padding[axis] = (kernel[axis] - 1) / 2, conv.dilation[axis] = 1;
    }
    vg_dtype second = passes[pass] == VG_KERNEL_CONV_WEIGHT_GRAD ? VG_F32 : layers[layer].weight;
    example->call =
        (vg_call){passes[pass], .in = {{.buffer = &planar}, {.dtype = second}}, .params.conv = conv};
    snprintf(example->name, sizeof example->name, "%s %d>%d %dx%dx%d/%d%s", results[pass], (int)conv.group_in,
             (int)conv.group_out, (int)kernel[0], (int)kernel[1], (int)kernel[2], (int)conv.stride[0],
             second == VG_Q4_K ? " q4_k" : "");
    return true;
}
