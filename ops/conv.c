// Conv3d and its transpose. The transpose is the input gradient of the convolution that maps its output to its
// input, so both use the same three kernels with x and y swapped.
#include <inttypes.h>

#include "core/arithmetic.h"
#include "graph/op.h"
#include "kernels/conv_algorithms.h"
#include "ops/adapter.h"
#include "ops/conv_options.h"
#include "ops/low_rank.h"
#include "ops/shapes.h"

enum { INPUT, WEIGHT, BIAS };

static bool check_operands(const vg_op *op, int64_t groups, bool transposed) {
    const char *name = op->rule->name;
    const vg_shape *x = &op->in[INPUT].shape, *w = &op->in[WEIGHT].shape;
    if (!vg_check_volume(op)) return false;
    if (w->rank != 5 || vg_shape_numel(w) == 0)
        return vg_fail(op->ctx, VG_ERROR_SHAPE,
                       "%s: weight must be [%s/groups,kD,kH,kW] and not empty, but is %s", name,
                       transposed ? "Cin,Cout" : "Cout,Cin", vg_show_shape(w).text);
    if (w->dims[0] % groups != 0)
        return vg_fail(op->ctx, VG_ERROR_SHAPE,
                       "%s: groups=%" PRId64 " does not divide the first size of weight %s", name, groups,
                       vg_show_shape(w).text);
    int64_t spread = vg_saturating_mul(w->dims[1], groups), channels = transposed ? w->dims[0] : spread;
    if (x->dims[1] != channels)
        return vg_fail(op->ctx, VG_ERROR_SHAPE,
                       "%s: weight %s with groups=%" PRId64 " needs %" PRId64
                       " input channels, but input is %s",
                       name, vg_show_shape(w).text, groups, channels, vg_show_shape(x).text);
    return vg_op_check_vector(op, BIAS, transposed ? spread : w->dims[0], "one per output channel");
}

// The size of the result on one axis; 0 after an error.
static int64_t result_size(const vg_op *op, const vg_conv_options *options, int axis, bool transposed) {
    const int64_t most = (int64_t)1 << 60;
    int64_t size = op->in[INPUT].shape.dims[2 + axis], taps = op->in[WEIGHT].shape.dims[2 + axis];
    if (options->same_padding) return size;
    int64_t stride = options->stride[axis], padding = options->padding[axis];
    int64_t reach = vg_min(vg_saturating_mul(options->dilation[axis], taps - 1), most) + 1;
    int64_t result = transposed ? vg_min(vg_saturating_mul(size - 1, stride), most) - 2 * padding + reach +
                                      options->output_padding[axis]
                                : vg_floor_div(size + 2 * padding - reach, stride) + 1;
    if (result >= 1) return result;
    vg_fail(op->ctx, VG_ERROR_SHAPE,
            "%s: no output is left on %c: input is %s and weight %s, with stride %" PRId64 ", padding %" PRId64
            " and dilation %" PRId64 " there",
            op->rule->name, "DHW"[axis], vg_show_shape(&op->in[INPUT].shape).text,
            vg_show_shape(&op->in[WEIGHT].shape).text, stride, padding, options->dilation[axis]);
    return 0;
}

static vg_shape describe(vg_op *op, const vg_conv_options *options, bool transposed) {
    const int64_t *x = op->in[INPUT].shape.dims, *w = op->in[WEIGHT].shape.dims;
    vg_conv *conv = &op->attributes.params.conv;
    *conv = (vg_conv){x[0], options->groups, .group_in = w[1], .group_out = w[0] / options->groups};
    vg_shape result = {5, {x[0], transposed ? w[1] * options->groups : w[0]}};
    for (int axis = 0; axis < 3; axis++) {
        result.dims[2 + axis] = result_size(op, options, axis, transposed);
        conv->in[axis] = transposed ? result.dims[2 + axis] : x[2 + axis];
        conv->out[axis] = transposed ? x[2 + axis] : result.dims[2 + axis];
        conv->kernel[axis] = w[2 + axis];
        conv->stride[axis] = options->stride[axis];
        conv->padding[axis] = options->padding[axis];
        conv->dilation[axis] = options->dilation[axis];
    }
    const vg_conv_algorithms *own = &options->algorithms, *usual = &op->ctx->conv_algorithms;
    op->attributes.algorithms = (vg_conv_algorithms){own->forward ? own->forward : usual->forward,
                                                     own->input_grad ? own->input_grad : usual->input_grad,
                                                     own->weight_grad ? own->weight_grad : usual->weight_grad};
    return result;
}

// The call that takes `source` through the weight: from x to y, or backwards.
static vg_call conv_call(const vg_op_attributes *attributes, bool backwards, vg_array source, vg_array weight) {
    vg_conv_algorithm algorithm =
        backwards ? attributes->algorithms.input_grad : attributes->algorithms.forward;
    return (vg_call){backwards ? VG_KERNEL_CONV_INPUT_GRAD : VG_KERNEL_CONV_FORWARD, .in = {source, weight},
                     .params = attributes->params, .forced_algorithm = algorithm};
}

// Returns false unless the back end has a row that gives all three gradients in one pass.
static bool backward_in_one_call(vg_step *step) {
    static const int inputs[] = {WEIGHT, BIAS, INPUT}; // in the order of the call's outputs
    const vg_conv_algorithms *forced = &step->attributes->algorithms;
    if (!step->needs[WEIGHT] || step->count > VG_LOW_RANK_A || forced->input_grad || forced->weight_grad)
        return false;
    vg_call call = {VG_KERNEL_CONV_WEIGHT_GRAD, .in = {step->saved[INPUT], step->grad, step->saved[WEIGHT]},
                    .params = step->attributes->params, .gives_gradient = true, .op = step->name};
    for (int i = 0; i < VG_COUNT_OF(inputs); i++)
        if (step->needs[inputs[i]]) call.out[i] = step->input_grads[inputs[i]];
    if (!vg_would_fuse(step->ctx, &call, VG_GIVES_ALL_GRADIENTS)) return false;
    const char *algorithm = vg_run(step->ctx, step->name, &call);
    for (int i = 0; i < VG_COUNT_OF(inputs) && algorithm; i++) {
        step->input_grads[inputs[i]] = call.out[i];
        step->algorithms[inputs[i]] = algorithm;
    }
    return true;
}

static void backward(vg_step *step, bool transposed) {
    const vg_array *input = &step->saved[INPUT], *grad = &step->grad;
    const bool is_folded = step->count > VG_LOW_RANK_A;
    vg_step_run(step, WEIGHT,
                (vg_call){VG_KERNEL_CONV_WEIGHT_GRAD,
                          .in = {transposed ? *grad : *input, transposed ? *input : *grad},
                          .params = step->attributes->params,
                          .forced_algorithm = step->attributes->algorithms.weight_grad});
    if (is_folded)
        vg_low_rank_gradients(step, transposed ? grad : input, transposed ? input : grad,
                              &step->input_grads[WEIGHT]);
    vg_step_done_with(step, INPUT);
    vg_step_sum_channels(step, BIAS, grad);
    if (!step->needs[INPUT]) return;
    vg_array weight = is_folded ? vg_folded_weight(step->ctx, step->name, &step->saved[WEIGHT],
                                                   &step->saved[VG_SAVED_A], &step->saved[VG_SAVED_B])
                                : step->saved[WEIGHT];
    vg_step_run(step, INPUT, conv_call(step->attributes, !transposed, *grad, weight));
    if (is_folded) vg_array_drop(step->ctx, &weight);
}

static void conv_backward(vg_step *step) {
    if (!backward_in_one_call(step)) backward(step, false);
}

static void transposed_backward(vg_step *step) {
    backward(step, true);
}

static const vg_op_rule conv_rule = {"conv3d",
                                     conv_backward,
                                     {{"input", VG_INPUT_REAL},
                                      {"weight", VG_INPUT_WEIGHT},
                                      {"bias", VG_INPUT_OPTIONAL},
                                      {"lora_A", VG_INPUT_REAL},
                                      {"lora_B", VG_INPUT_REAL}}};

static const vg_op_rule transposed_rule = {"conv_transpose3d",
                                           transposed_backward,
                                           {{"input", VG_INPUT_REAL},
                                            {"weight", VG_INPUT_WEIGHT},
                                            {"bias", VG_INPUT_OPTIONAL},
                                            {"lora_A", VG_INPUT_REAL},
                                            {"lora_B", VG_INPUT_REAL}}};

static vg_tensor convolve(const vg_op_rule *rule, const vg_tensor *inputs, int count,
                          const vg_conv_options *given) {
    bool transposed = rule == &transposed_rule;
    vg_op op;
    vg_conv_options options;
    if (!vg_op_begin(&op, rule, inputs, count) ||
        !vg_resolve_conv_options(op.ctx, rule->name, given, transposed, &options) ||
        !check_operands(&op, options.groups, transposed) ||
        !vg_resolve_same_padding(op.ctx, rule->name, &op.in[WEIGHT].shape, &options))
        return vg_op_failed(&op);
    vg_shape shape = describe(&op, &options, transposed);
    if (op.sources[WEIGHT]) op.saved[INPUT] = op.in[INPUT];
    if (op.sources[INPUT]) op.saved[WEIGHT] = op.in[WEIGHT];
    vg_call call = conv_call(&op.attributes, transposed, op.in[INPUT], op.in[WEIGHT]);
    call.in[BIAS] = op.in[BIAS];
    call.out[0] = vg_array_spec(op.in[INPUT].dtype, shape);
    if (count <= VG_LOW_RANK_A) return vg_op_finish_with(&op, call);

    const vg_array *a = &op.in[VG_LOW_RANK_A], *b = &op.in[VG_LOW_RANK_B];
    if (op.sources[VG_LOW_RANK_A] || op.sources[VG_LOW_RANK_B]) op.saved[INPUT] = op.in[INPUT];
    op.saved[VG_SAVED_A] = *a, op.saved[VG_SAVED_B] = *b;
    call.in[WEIGHT] = vg_folded_weight(op.ctx, rule->name, &op.in[WEIGHT], a, b);
    vg_tensor result = vg_op_finish_with(&op, call);
    vg_array_drop(op.ctx, &call.in[WEIGHT]);
    return result;
}

vg_tensor vg_folded_conv(bool transposed, vg_tensor input, vg_tensor weight, vg_tensor bias, vg_tensor a,
                         vg_tensor b, const vg_conv_options *options) {
    return convolve(transposed ? &transposed_rule : &conv_rule, (vg_tensor[]){input, weight, bias, a, b}, 5,
                    options);
}

vg_tensor vg_conv3d(vg_tensor input, vg_tensor weight, vg_tensor bias, const vg_conv_options *options) {
    if (vg_adapter_of(weight)) return vg_adapted_product(vg_conv3d, false, input, weight, bias, options);
    return convolve(&conv_rule, (vg_tensor[]){input, weight, bias}, 3, options);
}

vg_tensor vg_conv_transpose3d(vg_tensor input, vg_tensor weight, vg_tensor bias,
                              const vg_conv_options *options) {
    if (vg_adapter_of(weight))
        return vg_adapted_product(vg_conv_transpose3d, true, input, weight, bias, options);
    return convolve(&transposed_rule, (vg_tensor[]){input, weight, bias}, 3, options);
}
