// vg-bench grid: vg_grid_sample on planar tensors. peers/torch_grid.py does the same in PyTorch.
#include "bench/commands.h"
#include "bench/measure.h"
#include "bench/parse.h"

// A turn of a few degrees around each axis, and a shift.
static const float theta[] = {0.98F,  -0.1F,  0.05F,  0.02F, 0.1F,  0.97F,
                              -0.08F, -0.03F, -0.05F, 0.08F, 0.99F, 0.01F};

typedef struct sampling {
    vg_context *ctx;
    vg_tensor volume, grid;
    vg_tensor gradient; // of the result, or VG_NONE for the forward pass alone
} sampling;

static bool run_sampling(void *work) {
    const sampling *run = work;
    vg_scope scope = vg_is_none(run->gradient) ? vg_no_grad_begin(run->ctx) : vg_scope_begin(run->ctx);
    vg_tensor result = vg_grid_sample(run->volume, run->grid, NULL);
    if (!vg_is_none(run->gradient)) vg_backward_from(result, run->gradient, NULL);
    vg_clear_grad(run->volume);
    vg_clear_grad(run->grid);
    vg_scope_end(scope);
    return vg_synchronize(run->ctx);
}

int grid_command(vg_context *ctx, char **arguments) {
    vg_shape shape = {.rank = 5};
    if (!parse_argument("CHANNELS", arguments[0], 1, &shape.dims[1]) ||
        !parse_argument("BATCH", arguments[1], 1, &shape.dims[0]) ||
        !parse_argument("DxHxW", arguments[2], 3, &shape.dims[2]))
        return EXIT_USAGE;
    vg_tensor thetas = vg_add(vg_zeros(ctx, VG_F32, VG_SHAPE(shape.dims[0], 3, 4)),
                              vg_from_data(ctx, VG_F32, VG_SHAPE(3, 4), theta));
    sampling run = {ctx, vg_set_requires_grad(vg_randn(ctx, VG_F32, shape), true),
                    vg_set_requires_grad(vg_affine_grid(thetas, shape, false), true), VG_NONE};
    double forward_ms = fastest_ms(KERNEL_EFFORT, run_sampling, &run);
    run.gradient = vg_randn(ctx, VG_F32, shape);
    double both_ms = fastest_ms(KERNEL_EFFORT, run_sampling, &run);
    if (vg_ok(ctx)) printf("%.3f %.3f\n", forward_ms, both_ms);
    return EXIT_SUCCESS;
}
