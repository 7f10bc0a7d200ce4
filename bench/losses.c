// vg-bench losses: a short training run from given weights and batches, to set beside PyTorch's.
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "bench/commands.h"
#include "bench/unet.h"

// make_optimizer in peers/torch_unet.py has the same settings.
static vg_optimizer *make_optimizer(vg_context *ctx, const char *name, vg_tensors parameters, int64_t steps) {
    if (strcmp(name, "sgd") == 0)
        return vg_sgd(ctx, parameters, 1e-2, &(vg_sgd_options){.momentum = 0.9, .weight_decay = 1e-3});
    vg_optimizer *optimizer = default_adamw(ctx, parameters);
    if (strcmp(name, "one-cycle") == 0) {
        vg_optimizer_set_learning_rate(optimizer, 3e-3);
        vg_schedule_one_cycle(optimizer, steps, NULL);
    }
    return optimizer;
}

static bool is_choice(const char *argument, const char *text, const char *const *choices) {
    for (; *choices; choices++)
        if (strcmp(text, *choices) == 0) return true;
    fprintf(stderr, "vg-bench: there is no %s \"%s\"\n", argument, text);
    return false;
}

static vg_tensor read_batch_part(vg_safetensors *batches, const char *part, int64_t step) {
    char name[32];
    snprintf(name, sizeof name, "%s.%" PRId64, part, step);
    return vg_safetensors_read(batches, name);
}

int losses_command(vg_context *ctx, char **arguments) {
    const char *folder = arguments[2], *dtype_name = arguments[3], *optimizer_name = arguments[4];
    vg_unet_options unet;
    if (!parse_unet(arguments, &unet) || !is_choice("type", dtype_name, (const char *[]){"f32", "f64", NULL}) ||
        !is_choice("optimizer", optimizer_name, (const char *[]){"adamw", "one-cycle", "sgd", NULL}))
        return EXIT_USAGE;
    vg_dtype dtype = strcmp(dtype_name, "f64") == 0 ? VG_F64 : VG_F32;

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/batches.safetensors", folder);
    vg_safetensors *batches = vg_safetensors_open(ctx, path);
    int64_t steps = (vg_safetensors_count(batches) + 1) / 2; // rounded up, so that half a pair is reported
    if (steps == 0) vg_fail(ctx, VG_ERROR_FORMAT, "%s holds no batch", path);

    training state = {.model = vg_unet(ctx, UNET_CHANNELS, UNET_CLASSES, &unet)};
    snprintf(path, sizeof path, "%s/weights.safetensors", folder);
    vg_module_cast(state.model, dtype);
    vg_module_load(state.model, path, NULL);
    state.optimizer = make_optimizer(ctx, optimizer_name, vg_parameters(state.model), steps);

    for (int64_t step = 0; step < steps && vg_ok(ctx); step++) {
        vg_scope scope = vg_scope_begin(ctx);
        state.images = vg_cast(read_batch_part(batches, "images", step), dtype);
        state.labels = read_batch_part(batches, "labels", step);
        double loss = train_step(&state);
        if (vg_ok(ctx)) printf("%.17g\n", loss);
        vg_scope_end(scope);
    }
    return EXIT_SUCCESS;
}
