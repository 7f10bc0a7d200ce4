// A user's program, in the part of C that is also C++: it trains a small U-Net, and fails unless that learns.
#include <time.h>
#include <voxgrad/voxgrad.h>

#if (defined(_FILE_OFFSET_BITS) || defined(VG_SOURCE_DIR)) && !defined(__clang_analyzer__)
#error "voxgrad's own flags have reached its user"
#endif

static double milliseconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

int main(void) {
    double start = milliseconds(), first_loss = 0, loss_now = 0;
    vg_context *ctx = vg_context_create(NULL);
    static vg_unet_options small;
    small.width = 4;
    small.levels = 2;
    vg_module *model = vg_unet(ctx, 1, 2, &small);
    vg_optimizer *adamw = vg_adamw(ctx, vg_parameters(model), 0.03, 0.01, NULL);
    for (int step = 0; step < 40 && vg_ok(ctx); step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor images = vg_rand(ctx, VG_F32, VG_SHAPE(2, 1, 8, 8, 8), 0, 2);
        vg_tensor labels = vg_reshape(vg_cast(images, VG_U8), VG_SHAPE(2, 8, 8, 8));
        vg_tensor loss = vg_cross_entropy(vg_forward(model, images), labels, NULL);
        vg_backward(loss);
        vg_optimizer_step(adamw);
        loss_now = vg_item(loss);
        vg_scope_end(scope);
        if (step > 0) continue;
        first_loss = loss_now;
        printf("%s (%s): first step after %.1f ms, ", vg_device_name(ctx), vg_isa_name(ctx),
               milliseconds() - start);
    }
    printf("loss %.3f to %.3f %s\n", first_loss, loss_now, vg_error_message(ctx));
    bool learned = vg_ok(ctx) && loss_now < first_loss / 2;
    vg_context_destroy(ctx);
    return learned ? 0 : 1;
}
