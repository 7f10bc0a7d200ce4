// Trains a network to register one volume to another, in the manner of VoxelMorph. It takes both, predicts how
// far each voxel must move, and gives the moved volume and that field. No labels are needed: the loss is the
// difference that remains, plus the field's roughness. The volumes are balls, each bent in a way of its own.
#include <voxgrad/voxgrad.h>

enum { SIDE = 16, WIDTH = 16, BATCH = 2, STEPS = 400, TEST_BATCH = 16 };

// The positions [N, D, H, W, 3] of the voxels, each moved by a coarse `field` [N, 3, ...] of x, y and z.
static vg_tensor displaced_grid(vg_tensor field) {
    static const float identity[3][4] = {{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}};
    vg_tensor theta = vg_from_data(vg_context_of(field), VG_F32, VG_SHAPE(1, 3, 4), identity);
    vg_tensor fine = vg_interpolate(
        field, &(vg_interpolate_options){.size = {SIDE, SIDE, SIDE}, .mode = VG_INTERPOLATE_TRILINEAR});
    return vg_add(vg_affine_grid(theta, VG_SHAPE(1, 1, SIDE, SIDE, SIDE), false),
                  vg_permute(fine, VG_AXES(0, 2, 3, 4, 1)));
}

// From the moving and the fixed volume to the moved one and its field.
static void forward(vg_module *self, const vg_tensor *inputs, vg_tensor *outputs) {
    // Given the difference, the network learns far sooner than from the two volumes.
    const vg_tensor channels[] = {vg_sub(inputs[0], inputs[1]), inputs[1]};
    vg_tensor pair = vg_cat(vg_context_of(inputs[0]), channels, 2, 1);
    outputs[1] = vg_mul_scalar(vg_forward(vg_module_child(self, "field"), pair), 0.25);
    outputs[0] = vg_grid_sample(inputs[0], displaced_grid(outputs[1]), NULL);
}

static vg_module *conv(vg_context *ctx, int64_t in_channels, int64_t out_channels, int64_t stride) {
    const vg_conv_options window = {.stride = {stride, stride, stride}, .padding = {1, 1, 1}};
    return vg_conv3d_layer(ctx, in_channels, out_channels,
                           &(vg_conv_layer_options){.kernel_size = {3, 3, 3}, .conv = window});
}

static vg_module *new_network(vg_context *ctx) {
    vg_module *network = vg_module_create_many(ctx, forward, 2, 2, NULL, 0);
    vg_module *field = vg_module_add(network, "field", vg_sequential(ctx, NULL, 0));
    vg_module_add(field, "down1", conv(ctx, 2, WIDTH, 2));
    vg_module_add(field, "act1", vg_leaky_relu_layer(ctx, 0.2));
    vg_module_add(field, "down2", conv(ctx, WIDTH, WIDTH, 2));
    vg_module_add(field, "act2", vg_leaky_relu_layer(ctx, 0.2));
    vg_module_add(field, "head", conv(ctx, WIDTH, 3, 1));
    return network;
}

static vg_tensor random_balls(vg_context *ctx, int64_t count) {
    vg_tensor grid = displaced_grid(vg_rand(ctx, VG_F32, VG_SHAPE(count, 3, 2, 2, 2), -0.4, 0.4));
    vg_tensor squared_radius = vg_sum_axes(vg_mul(grid, grid), VG_AXES(4), false);
    vg_tensor inside = vg_sigmoid(vg_mul_scalar(vg_sub_scalar(squared_radius, 0.35), -15));
    return vg_reshape(inside, VG_SHAPE(count, 1, SIDE, SIDE, SIDE));
}

// The mean squared difference between neighbours, summed over the axes.
static vg_tensor roughness(vg_tensor field) {
    vg_tensor sum = vg_zeros(vg_context_of(field), VG_F32, VG_SCALAR);
    for (int axis = 2; axis < 5; axis++)
        sum = vg_add(
            sum, vg_mse_loss(vg_slice(field, axis, 1, INT64_MAX, 1), vg_slice(field, axis, 0, -1, 1), NULL));
    return sum;
}

int main(void) {
    vg_context *ctx = vg_context_create(NULL);
    vg_module *network = new_network(ctx);
    vg_optimizer *adam = vg_adam(ctx, vg_parameters(network), 1e-2, 0, NULL);
    vg_schedule_cosine(adam, STEPS, NULL);
    vg_tensor pair[2], results[2];
    for (int step = 0; step < STEPS && vg_ok(ctx); step++) {
        vg_scope scope = vg_scope_begin(ctx);
        for (int i = 0; i < 2; i++) pair[i] = random_balls(ctx, BATCH);
        vg_forward_many(network, (vg_tensors){pair, 2}, results, 2);
        vg_tensor loss =
            vg_add(vg_mse_loss(results[0], pair[1], NULL), vg_mul_scalar(roughness(results[1]), 0.02));
        vg_backward(loss);
        vg_optimizer_step(adam);
        if (step % 50 == 0) printf("step %3d  loss %.5f\n", step, vg_item(loss));
        vg_scope_end(scope);
    }

    for (int i = 0; i < 2; i++) pair[i] = random_balls(ctx, TEST_BATCH);
    vg_forward_many(network, (vg_tensors){pair, 2}, results, 2);
    double before = vg_item(vg_mse_loss(pair[0], pair[1], NULL));
    double after = vg_item(vg_mse_loss(results[0], pair[1], NULL));
    bool ok = vg_ok(ctx);
    if (ok)
        printf("mean squared difference of new pairs, before and after: %.5f %.5f\n", before, after);
    else
        fprintf(stderr, "registration: %s\n", vg_error_message(ctx));
    vg_context_destroy(ctx);
    return ok ? 0 : 1;
}
