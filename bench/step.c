// vg-bench step, infer, onnx-step, resnet and op: the time and memory of whole networks, and the cost of an op
// by itself.
#include <math.h>
#include <string.h>

#include "bench/commands.h"
#include "bench/measure.h"
#include "bench/parse.h"
#include "bench/unet.h"

enum { TINY_OPS = 100 };

static int report(vg_context *ctx, bool (*run)(void *state), training *state, double start_up_mib) {
    double ms = fastest_ms(STEP_EFFORT, run, state);
    if (isnan(ms)) {
        vg_fail(ctx, VG_ERROR_VERIFY, "the result is not finite"); // an earlier error takes precedence
        return EXIT_FAILURE;
    }
    printf("%.3f %.1f %.1f\n", ms, peak_rss_mib(), start_up_mib);
    return EXIT_SUCCESS;
}

static bool parse_images(char **arguments, vg_shape *shape) {
    *shape = VG_SHAPE(0, UNET_CHANNELS, 0, 0, 0);
    return parse_argument("BATCH", arguments[0], 1, shape->dims) &&
           parse_argument("the size", arguments[1], 3, shape->dims + 2);
}

static bool run_step(void *state) {
    return isfinite(train_step(state));
}

// Reading a sum makes sure that the logits are computed.
static bool run_inference(void *work) {
    const training *state = work;
    vg_context *ctx = vg_context_of(state->images);
    vg_scope scope = vg_scope_begin(ctx);
    vg_set_grad_enabled(ctx, false);
    double total = vg_item(vg_sum(vg_forward(state->model, state->images)));
    vg_scope_end(scope);
    return isfinite(total);
}

static int print_profile(vg_context *ctx, training *state) {
    train_step(state);
    vg_set_profile(ctx, true);
    train_step(state);
    if (vg_ok(ctx)) vg_profile_print(ctx, stdout);
    return EXIT_SUCCESS;
}

static bool is_only_option(char **options, const char *name) {
    return options[0] && strcmp(options[0], name) == 0 && !options[1];
}

// The rank is 0 without any options.
static bool parse_lora(char **options, int64_t *rank) {
    *rank = 0;
    return !options[0] ||
           (strcmp(options[0], "--lora") == 0 && options[1] && parse_argument("RANK", options[1], 1, rank));
}

static void freeze(vg_context *ctx, vg_module *model, const char *body, int64_t rank) {
    vg_module_quantize(model, body, NULL);
    if (rank) vg_lora_add(model, body, &(vg_lora_options){.rank = rank});
    vg_trim_memory(ctx);
}

typedef enum measurement { STEP, INFERENCE, PROFILE } measurement;

static int time_unet(vg_context *ctx, char **arguments, measurement wanted) {
    vg_unet_options unet;
    vg_shape shape;
    if (!parse_unet(arguments, &unet) || !parse_images(arguments + 2, &shape)) return EXIT_USAGE;
    int64_t rank = 0;
    const bool is_q4k = wanted == INFERENCE && is_only_option(arguments + 4, "--q4k");
    unet.checkpoint = wanted == STEP && is_only_option(arguments + 4, "--checkpoint");
    if (!is_q4k && !unet.checkpoint && !parse_lora(arguments + 4, &rank)) return EXIT_USAGE;

    double start_up_mib = peak_rss_mib();
    const int64_t *size = shape.dims;
    training state = {.model = vg_unet(ctx, UNET_CHANNELS, UNET_CLASSES, &unet),
                      .images = vg_randn(ctx, VG_F32, shape)};
    if (is_q4k || rank) freeze(ctx, state.model, unet.levels > 1 ? "down|up|merge" : "down", rank);
    if (wanted != INFERENCE) {
        state.optimizer = default_adamw(ctx, vg_parameters(state.model));
        state.labels = vg_randint(ctx, VG_I64, VG_SHAPE(size[0], size[2], size[3], size[4]), 0, UNET_CLASSES);
    }
    if (wanted == PROFILE) return print_profile(ctx, &state);
    return report(ctx, wanted == STEP ? run_step : run_inference, &state, start_up_mib);
}

int step_command(vg_context *ctx, char **arguments) {
    return time_unet(ctx, arguments, STEP);
}

int profile_command(vg_context *ctx, char **arguments) {
    return time_unet(ctx, arguments, PROFILE);
}

int infer_command(vg_context *ctx, char **arguments) {
    return time_unet(ctx, arguments, INFERENCE);
}

int onnx_step_command(vg_context *ctx, char **arguments) {
    int64_t rank;
    if (!parse_lora(arguments + 1, &rank)) return EXIT_USAGE;
    double start_up_mib = peak_rss_mib();
    training state = {.model = vg_onnx_load(ctx, arguments[0], NULL)};
    if (!state.model) return EXIT_FAILURE;
    if (rank) freeze(ctx, state.model, "*", rank);
    vg_shape shape = vg_onnx_input(state.model, 0).shape;
    if (shape.dims[0] < 0) shape.dims[0] = 1;
    state.images = vg_randn(ctx, VG_F32, shape);
    state.optimizer = default_adamw(ctx, vg_parameters(state.model));
    state.labels =
        vg_randint(ctx, VG_I64, VG_SHAPE(shape.dims[0], shape.dims[2], shape.dims[3], shape.dims[4]), 0, 2);
    return report(ctx, run_step, &state, start_up_mib);
}

static bool run_resnet_step(void *work) {
    const training *state = work;
    vg_scope scope = vg_scope_begin(vg_context_of(state->images));
    vg_tensor loss = vg_cross_entropy(vg_forward(state->model, state->images), state->labels, NULL);
    vg_backward(loss);
    vg_optimizer_step(state->optimizer);
    double value = vg_item(loss);
    vg_scope_end(scope);
    return isfinite(value);
}

int resnet_command(vg_context *ctx, char **arguments) {
    vg_shape shape;
    if (!parse_images(arguments, &shape)) return EXIT_USAGE;
    double start_up_mib = peak_rss_mib();
    training state = {.model = vg_resnet(ctx, UNET_CHANNELS, UNET_CLASSES, NULL),
                      .images = vg_randn(ctx, VG_F32, shape)};
    state.optimizer = default_adamw(ctx, vg_parameters(state.model));
    state.labels = vg_randint(ctx, VG_I64, VG_SHAPE(shape.dims[0]), 0, UNET_CLASSES);
    return report(ctx, run_resnet_step, &state, start_up_mib);
}

typedef struct tiny_chain {
    vg_tensor leaf;
    bool goes_back;
} tiny_chain;

static bool run_tiny_chain(void *work) {
    const tiny_chain *chain = work;
    vg_context *ctx = vg_context_of(chain->leaf);
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor x = chain->leaf;
    for (int i = 0; i < TINY_OPS; i++) x = i % 2 ? vg_add(x, chain->leaf) : vg_mul(x, chain->leaf);
    if (chain->goes_back) vg_backward_from(x, chain->leaf, NULL);
    vg_scope_end(scope);
    return vg_synchronize(ctx);
}

int op_command(vg_context *ctx, char **arguments) {
    (void)arguments;
    tiny_chain chain = {.leaf = vg_set_requires_grad(vg_full(ctx, VG_F32, VG_SHAPE(2, 2), 0.5), true)};
    double forward_ms = fastest_ms(KERNEL_EFFORT, run_tiny_chain, &chain);
    chain.goes_back = true;
    double both_ms = fastest_ms(KERNEL_EFFORT, run_tiny_chain, &chain);
    if (vg_ok(ctx)) printf("%.3f %.3f\n", 1e3 * forward_ms / TINY_OPS, 1e3 * (both_ms - forward_ms) / TINY_OPS);
    return EXIT_SUCCESS;
}
