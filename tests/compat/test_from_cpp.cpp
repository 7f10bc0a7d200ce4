// The public headers and their macros work in C++17, against the shared library.
#include <voxgrad/voxgrad.h>

int main() {
    vg_context *ctx = vg_context_create(nullptr);
    const size_t side = 2;
    vg_tensor x = vg_set_requires_grad(vg_full(ctx, VG_F32, VG_SHAPE(1, 1, side, side, side), 3), true);
    vg_conv_options options{};
    options.groups = VG_EXACTLY(1);
    vg_backward_from(vg_sum(vg_conv3d(x, x, VG_NONE, &options)), vg_full(ctx, VG_F32, VG_SCALAR, 1), nullptr);
    double slope = vg_item(vg_mean(vg_grad(x)));
    if (slope != 6) fprintf(stderr, "the slope of x^2 at 3 is %g. %s\n", slope, vg_error_message(ctx));
    vg_context_destroy(ctx);
    return slope == 6 ? 0 : 1;
}
