// vg-bench conv, frozen, error and rms: each pass of a convolution alone, reached through the tape as in
// training.
#include <math.h>
#include <string.h>

#include "bench/commands.h"
#include "bench/measure.h"
#include "bench/shapes.h"

typedef struct layer {
    vg_context *ctx;
    vg_conv_options options;
    vg_tensor input, weight, output_grad;
} layer;

static vg_tensor convolve(const layer *conv) {
    return vg_conv3d(conv->input, conv->weight, VG_NONE, &conv->options);
}

// Inside a network an input is another op's output, so it already has the layout that the back end prefers.
static vg_tensor make_activation(vg_context *ctx, const conv_shape *shape) {
    vg_scope scope = vg_scope_begin(ctx);
    const int64_t *size = shape->input;
    vg_tensor noise = vg_randn(ctx, VG_F32, VG_SHAPE(shape->batch, 1, size[0], size[1], size[2]));
    vg_tensor gains = vg_rand(ctx, VG_F32, VG_SHAPE(shape->in_channels, 1, 1, 1, 1), 0.5, 1.5);
    return vg_scope_return(scope, vg_detach(vg_conv3d(noise, gains, VG_NONE, NULL)));
}

static layer make_layer(vg_context *ctx, const conv_shape *shape) {
    layer conv = {.ctx = ctx, .options.groups = shape->groups, .input = make_activation(ctx, shape)};
    memcpy(conv.options.stride, shape->stride, sizeof shape->stride);
    memcpy(conv.options.padding, shape->padding, sizeof shape->padding);
    memcpy(conv.options.dilation, shape->dilation, sizeof shape->dilation);
    const int64_t *kernel = shape->kernel, group_channels = shape->in_channels / shape->groups;
    conv.weight =
        vg_randn(ctx, VG_F32, VG_SHAPE(shape->out_channels, group_channels, kernel[0], kernel[1], kernel[2]));
    conv.output_grad = vg_detach(convolve(&conv));
    return conv;
}

static bool run_forward(void *work) {
    const layer *conv = work;
    vg_release(convolve(conv));
    return vg_synchronize(conv->ctx);
}

typedef struct backward_pass {
    vg_tensor leaf, output, output_grad;
} backward_pass;

static bool run_backward(void *work) {
    const backward_pass *pass = work;
    vg_clear_grad(pass->leaf);
    return vg_backward_from(pass->output, pass->output_grad, &(vg_backward_options){.keep_tape = true}) &&
           vg_synchronize(vg_context_of(pass->leaf));
}

// With only `leaf` requiring a gradient, backward runs only the pass that computes it.
static double gradient_ms(const layer *conv, vg_tensor leaf, effort least) {
    vg_set_requires_grad(leaf, true);
    backward_pass pass = {leaf, convolve(conv), conv->output_grad};
    double ms = fastest_ms(least, run_backward, &pass);
    vg_release(pass.output);
    vg_set_requires_grad(leaf, false);
    return ms;
}

static void time_passes(layer *conv, const conv_shape *shape) {
    double forward_ms = fastest_ms(KERNEL_EFFORT, run_forward, conv);
    double input_grad_ms = gradient_ms(conv, conv->input, KERNEL_EFFORT);
    double weight_grad_ms = gradient_ms(conv, conv->weight, KERNEL_EFFORT);
    if (vg_ok(conv->ctx)) print_conv_times(shape, forward_ms, input_grad_ms, weight_grad_ms);
}

// The two kinds of weight take turns, so that a drift in the machine's speed favours neither.
static void time_frozen(layer *conv, const conv_shape *shape) {
    const vg_tensor weights[] = {conv->weight, vg_q4k_quantize(conv->weight)};
    double forward_ms[] = {INFINITY, INFINITY}, backward_ms[] = {INFINITY, INFINITY};
    for (int turn = 0; turn < 12; turn++) {
        conv->weight = weights[turn % 2];
        forward_ms[turn % 2] = fmin(forward_ms[turn % 2], fastest_ms(TURN_EFFORT, run_forward, conv));
        backward_ms[turn % 2] = fmin(backward_ms[turn % 2], gradient_ms(conv, conv->input, TURN_EFFORT));
    }
    double plain = forward_ms[0] + backward_ms[0], packed = forward_ms[1] + backward_ms[1];
    if (vg_ok(conv->ctx)) printf("%s %.3f %.3f %.2f\n", shape->name, plain, packed, packed / plain);
}

// The output and both gradients, of the layer's values in this type.
static void solve(const layer *conv, vg_dtype dtype, vg_conv_algorithms algorithms, vg_tensor results[3]) {
    layer cast = *conv;
    cast.options.algorithms = algorithms;
    cast.input = vg_set_requires_grad(vg_detach(vg_cast(conv->input, dtype)), true);
    cast.weight = vg_set_requires_grad(vg_detach(vg_cast(conv->weight, dtype)), true);
    vg_tensor output = convolve(&cast);
    vg_backward_from(output, vg_cast(conv->output_grad, dtype), NULL);
    results[0] = vg_detach(output), results[1] = vg_grad(cast.input), results[2] = vg_grad(cast.weight);
}

static double largest_magnitude(vg_tensor tensor) {
    return vg_item(vg_amax(vg_reshape(vg_abs(tensor), VG_SHAPE(-1)), VG_AXES(0), false));
}

// The input is as after a ReLU, and the rest is normal.
static void print_errors(layer *conv, const conv_shape *shape) {
    static const struct {
        const char *name;
        vg_conv_algorithms algorithms;
    } families[] = {{"direct", {VG_CONV_DIRECT3D, VG_CONV_DIRECT3D, VG_CONV_WGRAD3D}},
                    {"unfolding", {VG_CONV_IM2COL3D, VG_CONV_COL2IM3D, VG_CONV_IM2COL3D}},
                    {"winograd", {VG_CONV_WINOGRAD3D, VG_CONV_WINOGRAD3D, VG_CONV_WINOGRAD3D}}};
    conv->input = vg_relu(vg_randn(conv->ctx, VG_F32, vg_shape_of(conv->input)));
    conv->output_grad = vg_randn(conv->ctx, VG_F32, vg_shape_of(conv->output_grad));
    vg_tensor exact[3], rounded[3];
    solve(conv, VG_F64, (vg_conv_algorithms){0}, exact);
    for (size_t family = 0; family < sizeof families / sizeof *families; family++) {
        vg_scope scope = vg_scope_begin(conv->ctx);
        double errors[3];
        solve(conv, VG_F32, families[family].algorithms, rounded);
        for (int i = 0; i < 3; i++)
            errors[i] =
                largest_magnitude(vg_sub(vg_cast(rounded[i], VG_F64), exact[i])) / largest_magnitude(exact[i]);
        if (vg_ok(conv->ctx))
            printf("%s %s %.1e %.1e %.1e\n", shape->name, families[family].name, errors[0], errors[1],
                   errors[2]);
        vg_scope_end(scope);
    }
}

static double relative_rms(vg_tensor rounded, vg_tensor exact) {
    vg_tensor error = vg_sub(vg_cast(rounded, VG_F64), exact);
    return sqrt(vg_item(vg_sum(vg_mul(error, error))) / vg_item(vg_sum(vg_mul(exact, exact))));
}

// Normal values, each times a power of ten between -6 and 0 that is drawn for every element of `spread`.
static vg_tensor spread_over(vg_context *ctx, vg_shape shape, vg_shape spread) {
    return vg_mul(vg_randn(ctx, VG_F32, shape), vg_exp(vg_rand(ctx, VG_F32, spread, log(1e-6), 0)));
}

static void print_rms_errors(layer *conv, const conv_shape *shape) {
    static const char *const names[] = {"relu", "mean-1000", "spread-voxels", "spread-channels"};
    vg_context *ctx = conv->ctx;
    const vg_shape x = vg_shape_of(conv->input), y = vg_shape_of(conv->output_grad);
    const vg_shape spreads[] = {VG_SHAPE(y.dims[0], 1, y.dims[2], y.dims[3], y.dims[4]),
                                VG_SHAPE(y.dims[1], 1, 1, 1)};
    for (int kind = 0; kind < 4; kind++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor noise = vg_randn(ctx, VG_F32, x), exact[3], rounded[3];
        conv->input = kind == 1 ? vg_add_scalar(noise, 1000) : vg_relu(noise);
        conv->output_grad = kind < 2 ? vg_randn(ctx, VG_F32, y) : spread_over(ctx, y, spreads[kind - 2]);
        solve(conv, VG_F64, (vg_conv_algorithms){0}, exact);
        solve(conv, VG_F32, (vg_conv_algorithms){0}, rounded);
        double errors[3];
        for (int i = 0; i < 3; i++) errors[i] = relative_rms(rounded[i], exact[i]);
        if (vg_ok(ctx))
            printf("%s %s %.2e %.2e %.2e\n", shape->name, names[kind], errors[0], errors[1], errors[2]);
        vg_scope_end(scope);
    }
}

static int measure_shapes(vg_context *ctx, const char *path,
                          void (*measure)(layer *conv, const conv_shape *shape)) {
    int count;
    conv_shape *shapes = read_shapes(path, &count);
    if (!shapes) return EXIT_FAILURE;
    for (int i = 0; i < count && vg_ok(ctx); i++) {
        vg_scope scope = vg_scope_begin(ctx);
        layer conv = make_layer(ctx, &shapes[i]);
        measure(&conv, &shapes[i]);
        vg_scope_end(scope);
        vg_trim_memory(ctx);
        if (!vg_ok(ctx)) fprintf(stderr, "vg-bench: %s could not be measured\n", shapes[i].name);
    }
    free(shapes);
    return EXIT_SUCCESS;
}

int conv_command(vg_context *ctx, char **arguments) {
    return measure_shapes(ctx, arguments[0], time_passes);
}

int frozen_command(vg_context *ctx, char **arguments) {
    return measure_shapes(ctx, arguments[0], time_frozen);
}

int error_command(vg_context *ctx, char **arguments) {
    return measure_shapes(ctx, arguments[0], print_errors);
}

int rms_command(vg_context *ctx, char **arguments) {
    return measure_shapes(ctx, arguments[0], print_rms_errors);
}
