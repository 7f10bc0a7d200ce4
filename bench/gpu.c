// vg-bench gpu and gpu-step: what gpu-check needs to know beyond the other commands.
#include <math.h>

#include "bench/commands.h"
#include "bench/measure.h"
#include "bench/parse.h"
#include "bench/unet.h"

static bool has_gpu(vg_context *ctx) {
    return vg_device_memory(ctx) > 0 || vg_fail(ctx, VG_ERROR_UNSUPPORTED, "the device is %s, and no GPU. %s",
                                                vg_device_name(ctx), vg_device_note(ctx));
}

int gpu_command(vg_context *ctx, char **arguments) {
    (void)arguments;
    if (!has_gpu(ctx)) return EXIT_FAILURE;
    vg_set_precision(ctx, VG_PRECISION_MIXED);
    vg_precision narrowest = vg_device_precision(ctx); // which may add to the note
    printf("voxgrad %s on %s, %.0f GiB, down to %s\n", vg_version(), vg_device_note(ctx),
           (double)vg_device_memory(ctx) / (1 << 30), vg_precision_name(narrowest));
    return EXIT_SUCCESS;
}

// The number of steps is fixed, so that two runs can be compared by their last loss.
int gpu_step_command(vg_context *ctx, char **arguments) {
    vg_unet_options unet;
    int64_t batch, size[3], steps;
    if (!parse_unet(arguments, &unet) || !parse_argument("BATCH", arguments[2], 1, &batch) ||
        !parse_argument("the size", arguments[3], 3, size) || !parse_argument("STEPS", arguments[4], 1, &steps))
        return EXIT_USAGE;
    if (!has_gpu(ctx)) return EXIT_FAILURE;
    training state = {.model = vg_unet(ctx, UNET_CHANNELS, UNET_CLASSES, &unet)};
    state.images = vg_randn(ctx, VG_F32, VG_SHAPE(batch, UNET_CHANNELS, size[0], size[1], size[2]));
    state.labels = vg_randint(ctx, VG_I64, VG_SHAPE(batch, size[0], size[1], size[2]), 0, UNET_CLASSES);
    state.optimizer = default_adamw(ctx, vg_parameters(state.model));
    double first = 0, fastest = INFINITY, loss = 0;
    for (int64_t step = 0; step < steps && isfinite(loss); step++) {
        double start = clock_seconds();
        loss = train_step(&state);
        double seconds = clock_seconds() - start;
        if (step == 0) first = seconds;
        fastest = fmin(fastest, seconds);
    }
    if (!isfinite(loss)) vg_fail(ctx, VG_ERROR_VERIFY, "the loss is not finite"); // an earlier error stays
    if (vg_ok(ctx))
        printf("%.3f %.2f %.1f %.9g\n", 1e3 * fastest, first,
               (double)vg_memory_statistics(ctx).peak_bytes / (1 << 20), loss);
    return EXIT_SUCCESS;
}
