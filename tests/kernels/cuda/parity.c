// vg-parity CONVOLUTIONS PRODUCTS WIDTH SIDE: compares cuda with the reference, or with cpu where OpenBLAS is
// absent. It draws CONVOLUTIONS layers of up to PRODUCTS multiplications and runs each with every algorithm
// that takes it, then trains a U-Net of WIDTH on volumes of SIDE. It needs no test framework and no files.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/conv_problems.h"
#include "tests/support/difference.h"

enum { CHOICES = 4, STEPS = 3, CLASSES = 3 };

static const struct {
    const char *name;
    vg_conv_algorithms algorithms;
} choices[CHOICES] = {{"im2col3d and col2im3d", {VG_CONV_IM2COL3D, VG_CONV_COL2IM3D, VG_CONV_IM2COL3D}},
                      {"wgrad3d", {VG_CONV_AUTO, VG_CONV_AUTO, VG_CONV_WGRAD3D}},
                      {"direct3d forward", {VG_CONV_DIRECT3D, VG_CONV_COL2IM3D, VG_CONV_AUTO}},
                      {"direct3d input gradient", {VG_CONV_IM2COL3D, VG_CONV_DIRECT3D, VG_CONV_AUTO}}};

static int passed, failed;

// Of one choice: its layers, and of those that need not be exact, the one that came nearest to its limit.
typedef struct tally {
    int layers;
    double error, limit;
} tally;

static bool expect_within(vg_context *gpu, const char *what, double error, double tolerance) {
    bool agrees = vg_ok(gpu) && error <= tolerance;
    if (!agrees) printf("FAIL %s: error %g, allowed %g. %s\n", what, error, tolerance, vg_error_message(gpu));
    passed += agrees;
    failed += !agrees;
    return agrees;
}

static void compare_convolution(vg_context *gpu, vg_context *yardstick, const conv_problem *p,
                                tally runs[CHOICES]) {
    vg_scope outer = vg_scope_begin(yardstick);
    vg_tensor expected[RESULTS], actual[RESULTS];
    solve_problem(yardstick, p, choices[0].algorithms, expected);
    for (int choice = 0; choice < CHOICES && vg_ok(gpu); choice++) {
        vg_scope scope = vg_scope_begin(gpu);
        solve_problem(gpu, p, choices[choice].algorithms, actual);
        if (choice >= 2 && vg_error(gpu) == VG_ERROR_UNSUPPORTED) { // not a layer for direct3d
            vg_clear_error(gpu);
        } else {
            double error = 0;
            for (int i = 0; i < RESULTS; i++) error = fmax(error, relative_error(actual[i], expected[i]));
            if (!expect_within(gpu, choices[choice].name, error, tolerance_of(p))) print_problem(p);
            tally *own = &runs[choice];
            if (tolerance_of(p) > 0 && error * own->limit >= own->error * tolerance_of(p))
                *own = (tally){own->layers, error, tolerance_of(p)};
            own->layers += p->batch > 0;
        }
        vg_scope_end(scope);
    }
    vg_scope_end(outer);
}

static void compare_convolutions(vg_context *gpu, vg_context *yardstick, int count, int64_t products) {
    tally runs[CHOICES] = {0};
    for (int number = 0; number < count; number++) {
        conv_problem p = draw_problem(number, products, number / 2 % 2);
        compare_convolution(gpu, yardstick, &p, runs);
    }
    for (int choice = 0; choice < CHOICES; choice++) {
        printf("%s: %d layers, at worst error %.1e, limit %.0e\n", choices[choice].name, runs[choice].layers,
               runs[choice].error, runs[choice].limit);
        expect_within(gpu, "an algorithm never ran", runs[choice].layers == 0, 0);
    }
    vg_set_workspace_limit(gpu, 64 << 20);
    vg_set_workspace_limit(yardstick, 64 << 20);
}

// A U-Net under AdamW and a linear layer under SGD, which together call every kernel.
static vg_module *train(vg_context *ctx, vg_dtype dtype, int64_t width, int64_t side, double losses[STEPS]) {
    vg_seed(ctx, 1);
    vg_module *both = vg_module_create(ctx, NULL, NULL, 0);
    vg_module *unet =
        vg_module_add(both, "unet", vg_unet(ctx, 2, CLASSES, &(vg_unet_options){.width = width, .levels = 3}));
    vg_module *linear = vg_module_add(both, "linear", vg_linear_layer(ctx, side, 5, NULL));
    vg_module_cast(both, dtype);
    // A large eps keeps Adam from blowing the rounding error of a tiny gradient up to a whole step.
    vg_optimizer *adamw = vg_adamw(ctx, vg_parameters(unet), 1e-2, 0.1, &(vg_adam_options){.eps = 0.1});
    vg_optimizer *sgd =
        vg_sgd(ctx, vg_parameters(linear), 0.5, &(vg_sgd_options){.momentum = 0.9, .weight_decay = 0.1});
    for (int step = 0; step < STEPS; step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor logits = vg_forward(unet, vg_randn(ctx, dtype, VG_SHAPE(2, 2, side, side + 4, side)));
        vg_tensor labels = vg_randint(ctx, VG_U8, VG_SHAPE(2, side, side + 4, side), 0, CLASSES);
        vg_tensor scores = vg_softmax(vg_forward(linear, vg_cast(vg_cast(logits, VG_F64), dtype)), -1);
        vg_tensor loss =
            vg_add(vg_soft_dice_loss(logits, labels, NULL), vg_cross_entropy(logits, labels, NULL));
        loss = vg_add(loss, vg_mul_scalar(vg_mean(vg_mul(scores, scores)), 3));
        vg_backward(loss);
        vg_optimizer_step(adamw);
        vg_optimizer_step(sgd);
        losses[step] = vg_item(loss);
        vg_scope_end(scope);
    }
    return both;
}

static void compare_training(vg_context *gpu, vg_context *yardstick, vg_dtype dtype, int64_t width,
                             int64_t side) {
    double actual[STEPS], expected[STEPS], loss_error = 0, parameter_error = 0;
    vg_tensors ours = vg_parameters(train(gpu, dtype, width, side, actual));
    vg_tensors theirs = vg_parameters(train(yardstick, dtype, width, side, expected));
    for (int step = 0; step < STEPS; step++) loss_error += fabs(actual[step] / expected[step] - 1);
    for (int64_t i = 0; i < ours.count && i < theirs.count; i++) {
        // Norms' biases start at zero, so their own size is no scale for their error.
        vg_shape shape = vg_shape_of(ours.items[i]);
        vg_scope scopes[] = {vg_no_grad_begin(gpu), vg_no_grad_begin(yardstick)};
        double offset = shape.rank == 1;
        parameter_error = fmax(
            parameter_error, relative_error(vg_add(ours.items[i], vg_full(gpu, dtype, shape, offset)),
                                            vg_add(theirs.items[i], vg_full(yardstick, dtype, shape, offset))));
        vg_scope_end(scopes[0]);
        vg_scope_end(scopes[1]);
    }
    double loss_limit = dtype == VG_F32 ? 1e-5 : 1e-12, parameter_limit = dtype == VG_F32 ? 1e-3 : 1e-10;
    printf("%d steps in %s: losses: error %.1e, limit %.0e; parameters: error %.1e, limit %.0e\n", STEPS,
           vg_dtype_name(dtype), loss_error, loss_limit, parameter_error, parameter_limit);
    expect_within(gpu, "losses", loss_error, loss_limit);
    expect_within(gpu, "parameters", parameter_error, parameter_limit);
}

// Whole and partial groups and blocks, through each Q4_K kernel.
static void compare_q4k(vg_context *gpu, vg_context *yardstick, int64_t rows, int64_t columns, int64_t batch) {
    for (int exact = 0; exact <= 1; exact++) {
        vg_tensor y[2], dx[2];
        for (int side = 0; side < 2; side++) {
            vg_context *ctx = side ? yardstick : gpu;
            vg_seed(ctx, 3);
            vg_set_q4k_exact(ctx, exact);
            vg_tensor weight = vg_q4k_quantize(vg_randn(ctx, VG_F32, VG_SHAPE(rows, columns)));
            vg_tensor x = vg_set_requires_grad(vg_randn(ctx, VG_F32, VG_SHAPE(batch, columns)), true);
            y[side] = vg_linear(x, weight, vg_randn(ctx, VG_F32, VG_SHAPE(rows)));
            vg_backward(vg_sum(y[side]));
            dx[side] = vg_grad(x);
        }
        expect_within(gpu, "a Q4_K product", fmax(relative_error(y[0], y[1]), relative_error(dx[0], dx[1])),
                      5e-5);
    }
}

int main(int argc, char **argv) {
    int64_t numbers[4] = {0};
    for (int i = 0; i < 4 && argc == 5; i++) numbers[i] = strtoll(argv[1 + i], NULL, 10);
    if (numbers[0] < 1 || numbers[1] < 100000 || numbers[2] < 1 || numbers[3] < 1) {
        fputs("usage: vg-parity CONVOLUTIONS PRODUCTS WIDTH SIDE, with PRODUCTS at least 100000\n", stderr);
        return 2;
    }
    const char *device = getenv("VOXGRAD_DEVICE");
    vg_context *gpu = vg_context_create(&(vg_context_options){.device = device && *device ? device : "cuda"}),
               *yardstick = open_yardstick();
    if (expect_within(gpu, "opening the GPU", !*vg_device_note(gpu), 0)) {
        printf("%s (%s) against %s\n", vg_device_name(gpu), vg_device_note(gpu), vg_device_name(yardstick));
        compare_convolutions(gpu, yardstick, (int)numbers[0], numbers[1]);
        compare_q4k(gpu, yardstick, 35, 4400, 1);
        compare_q4k(gpu, yardstick, 20, 300, 7);
        compare_training(gpu, yardstick, VG_F32, numbers[2], numbers[3]);
        compare_training(gpu, yardstick, VG_F64, numbers[2], numbers[3]);
    }
    if (strstr(vg_device_note(gpu), "self-test")) expect_within(gpu, vg_device_note(gpu), 1, 0);
    printf("parity: %d passed, %d failed\n", passed, failed);
    vg_context_destroy(gpu);
    vg_context_destroy(yardstick);
    return failed > 0;
}
