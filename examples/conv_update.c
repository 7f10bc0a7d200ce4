// A Conv3d, its backward pass and an update: learns a hidden 3x3x3 filter from its outputs.
#include <voxgrad/voxgrad.h>

int main(void) {
    vg_context *ctx = vg_context_create(NULL);
    vg_conv_options same_size = {.padding = {1, 1, 1}};
    vg_tensor hidden = vg_randn(ctx, VG_F32, VG_SHAPE(4, 2, 3, 3, 3));
    vg_tensor weight = vg_set_requires_grad(vg_zeros(ctx, VG_F32, VG_SHAPE(4, 2, 3, 3, 3)), true);
    vg_optimizer *sgd = vg_sgd(ctx, (vg_tensors){&weight, 1}, 0.5, NULL);

    for (int step = 0; step < 20 && vg_ok(ctx); step++) {
        vg_scope scope = vg_scope_begin(ctx); // the tensors of one step end with it
        vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 16, 16, 16));
        vg_tensor target = vg_conv3d(x, hidden, VG_NONE, &same_size);
        vg_tensor error = vg_add(vg_conv3d(x, weight, VG_NONE, &same_size), vg_mul_scalar(target, -1));
        vg_tensor loss = vg_mean(vg_mul(error, error));
        vg_backward(loss);
        if (step == 0) vg_tape_dump(loss, stdout);
        vg_optimizer_step(sgd);
        printf("step %2d  loss %.6f\n", step, vg_item(loss));
        vg_scope_end(scope);
    }

    bool ok = vg_ok(ctx);
    if (!ok) fprintf(stderr, "%s\n", vg_error_message(ctx));
    vg_context_destroy(ctx);
    return ok ? 0 : 1;
}
