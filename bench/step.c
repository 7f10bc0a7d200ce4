// vg-bench step: the time and memory of one U-Net training step.
#include <math.h>

#include "bench/commands.h"
#include "bench/measure.h"
#include "bench/parse.h"
#include "bench/unet.h"

static bool run_step(void *state) {
    return isfinite(train_step(state));
}

int step_command(vg_context *ctx, char **arguments) {
    vg_unet_options unet;
    int64_t batch, size[3];
    if (!parse_unet(arguments, &unet) || !parse_argument("BATCH", arguments[2], 1, &batch) ||
        !parse_argument("the size", arguments[3], 3, size))
        return EXIT_USAGE;
    unet.checkpoint = arguments[4] != NULL;

    double start_up_mib = peak_rss_mib();
    training state = {.model = vg_unet(ctx, UNET_CHANNELS, UNET_CLASSES, &unet)};
    state.optimizer = default_adamw(ctx, vg_parameters(state.model));
    state.images = vg_randn(ctx, VG_F32, VG_SHAPE(batch, UNET_CHANNELS, size[0], size[1], size[2]));
    state.labels = vg_randint(ctx, VG_I64, VG_SHAPE(batch, size[0], size[1], size[2]), 0, UNET_CLASSES);

    double step_ms = fastest_ms(STEP_EFFORT, run_step, &state);
    if (isnan(step_ms)) {
        vg_fail(ctx, VG_ERROR_VERIFY, "the loss is not finite"); // an earlier error takes precedence
        return EXIT_FAILURE;
    }
    printf("%.3f %.1f %.1f\n", step_ms, peak_rss_mib(), start_up_mib);
    return EXIT_SUCCESS;
}
