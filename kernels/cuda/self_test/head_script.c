// The script for a head and its losses, whose kernels are compiled for each number of classes.
#include "kernels/cuda/self_test/script.h"

typedef struct head {
    vg_array x, weight, bias;
    vg_conv conv;
} head;

static vg_array result_like(vg_array model) {
    return vg_array_spec(VG_F32, model.shape);
}

static int64_t classes_of(const vg_call *call) {
    bool is_loss = call->kernel == VG_KERNEL_CROSS_ENTROPY || call->kernel == VG_KERNEL_DICE;
    return is_loss ? call->in[0].shape.dims[1] : call->params.conv.group_out;
}

static vg_array logits_of(vg_script_run *s, const head *h) {
    vg_call call = {VG_KERNEL_CONV_FORWARD, .in = {h->x, h->weight, h->bias}, .out = {result_like(h->x)},
                    .params.conv = h->conv};
    call.out[0].shape.dims[1] = h->conv.group_out;
    return vg_script_call(s, "head", call).out[0];
}

// The cpu has a call for each gradient.
static void expect_gradients(vg_script_run *s, const head *h, vg_array dy, vg_agreement agreement) {
    vg_array bias = vg_array_spec(VG_F32, VG_SHAPE(1, h->conv.group_out, 1, 1, 1));
    vg_call of_x = {VG_KERNEL_CONV_INPUT_GRAD, .in = {dy, h->weight}, .out = {result_like(h->x)},
                    .params.conv = h->conv, .gives_gradient = true};
    vg_call all = {VG_KERNEL_CONV_WEIGHT_GRAD, .in = {h->x, dy}, .out = {result_like(h->weight)},
                   .params.conv = h->conv, .gives_gradient = true};
    if (s->on_gpu) all.in[2] = h->weight, all.out[1] = bias, all.out[2] = of_x.out[0];
    vg_array dx = vg_script_call(s, "head_input_grad", of_x).out[0];
    all = vg_script_call(s, "head_grads", all);
    if (!s->on_gpu) {
        vg_call sum = {VG_KERNEL_REDUCE, .in = {dy}, .out = {bias}, .params.reduce.divisor = 1};
        all.out[1] = vg_script_call(s, NULL, sum).out[0], all.out[2] = dx;
    }
    vg_script_expect(s, dx, agreement);
    for (int i = 0; i < VG_MAX_OUTPUTS; i++) vg_script_expect(s, all.out[i], agreement);
}

// Runs the loss, and returns the call for its gradient.
static vg_call expect_loss(vg_script_run *s, const char *row, vg_call loss, vg_kernel gradient) {
    loss = vg_script_call(s, row, loss);
    for (int i = 0; i < 2; i++) vg_script_expect(s, loss.out[i], VG_CLOSE);
    vg_array scale = vg_script_integers(s, VG_F32, VG_SCALAR, 1, 3);
    return (vg_call){gradient, .in = {loss.in[0], loss.in[1], loss.in[2], scale, loss.out[1]},
                     .out = {result_like(loss.in[0])}, .params = loss.params, .gives_gradient = true};
}

// As nnU-Net has them: Dice over the batch, and a label beyond the classes that both losses ignore.
static void expect_losses(vg_script_run *s, const head *h) {
    const int64_t *size = h->x.shape.dims, classes = h->conv.group_out;
    vg_array labels =
        vg_script_integers(s, VG_U8, VG_SHAPE(size[0], size[2], size[3], size[4]), 0, (int)classes);
    vg_array weight = vg_script_integers(s, VG_F32, VG_SHAPE(classes), 1, 3),
             scalar = vg_array_spec(VG_F32, VG_SCALAR);
    vg_array logits = logits_of(s, h);
    vg_call dice = {
        VG_KERNEL_DICE, .in = {logits, labels},
        .out = {scalar, vg_array_spec(VG_F32, VG_SHAPE(size[0], 2, classes))},
        .params.loss = {classes, .smooth = 1, .first_class = classes > 1, .ignores = true, .over_batch = true}};
    vg_call entropy = {VG_KERNEL_CROSS_ENTROPY, .in = {logits, labels, weight}, .out = {scalar, scalar},
                       .params.loss.ignored = classes};
    vg_call per_sample = dice;
    per_sample.params.loss.over_batch = false;
    expect_loss(s, "head_dice", per_sample, VG_KERNEL_DICE_GRAD);
    dice = expect_loss(s, "head_dice", dice, VG_KERNEL_DICE_GRAD);
    entropy = expect_loss(s, "head_cross_entropy", entropy, VG_KERNEL_CROSS_ENTROPY_GRAD);
    vg_call sum = {VG_KERNEL_MAP, .out = {result_like(logits)}, .params.map.function = VG_MAP_ADD};
    sum.in[0] = vg_script_call(s, "deferred_dice_grad", dice).out[0];
    sum.in[1] = vg_script_call(s, "deferred_cross_entropy_grad", entropy).out[0];
    expect_gradients(s, h, vg_script_call(s, "merged_loss_grads", sum).out[0], VG_CLOSE);
}

void vg_head_script(vg_script_run *s) {
    vg_shape shape = vg_script_shape(s);
    const int64_t *size = shape.dims, classes = classes_of(s->model);
    head h = {.conv = {size[0], 1, .group_in = size[1], .group_out = classes}};
    for (int axis = 0; axis < 3; axis++) {
        h.conv.in[axis] = h.conv.out[axis] = size[2 + axis];
        h.conv.kernel[axis] = h.conv.stride[axis] = h.conv.dilation[axis] = 1;
    }
    h.x = vg_script_normalized(s, vg_script_packed(s, vg_script_integers(s, VG_F32, shape, -3, 3)));
    h.weight = vg_script_integers(s, VG_F32, VG_SHAPE(classes, size[1], 1, 1, 1), -2, 2);
    h.bias = vg_script_integers(s, VG_F32, VG_SHAPE(classes), -3, 3);
    vg_array logits = logits_of(s, &h);
    vg_script_expect(s, logits, VG_EXACT);
    expect_gradients(s, &h, vg_script_integers(s, VG_F32, logits.shape, -3, 3), VG_EXACT);
    expect_losses(s, &h);
}

uint64_t vg_head_variant(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    return (uint64_t)classes_of(call);
}

bool vg_head_example(int number, vg_script_example *example) {
    static const int classes[] = {3, 8};
    if (number == VG_COUNT_OF(classes)) return false;
    example->call = (vg_call){VG_KERNEL_CONV_FORWARD, .params.conv.group_out = classes[number]};
    snprintf(example->name, sizeof example->name, "%d classes", classes[number]);
    return true;
}
