// vg-bench onnx: the time and memory of an imported network's forward pass.
#include <math.h>

#include "bench/commands.h"
#include "bench/measure.h"
#include "bench/parse.h"

enum { MOST_PORTS = 16 };

typedef struct inference {
    vg_module *model;
    vg_tensor inputs[MOST_PORTS];
} inference;

// Reading a sum makes sure that each output is computed.
static bool run_inference(void *work) {
    const inference *state = work;
    vg_context *ctx = vg_context_of(state->inputs[0]);
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor outputs[MOST_PORTS];
    int64_t count = vg_module_output_count(state->model);
    bool is_finite = vg_forward_many(
        state->model, (vg_tensors){state->inputs, vg_module_input_count(state->model)}, outputs, count);
    for (int64_t i = 0; i < count && is_finite; i++)
        is_finite = isfinite(vg_item(vg_sum(vg_cast(outputs[i], VG_F32))));
    vg_scope_end(scope);
    return is_finite;
}

// `size` replaces that of a volume unless it is NULL. A batch that may vary is 1.
static vg_tensor random_input(vg_context *ctx, vg_onnx_port port, const int64_t *size) {
    vg_shape shape = port.shape;
    for (int axis = 0; axis < 3 && size && shape.rank == 5; axis++) shape.dims[2 + axis] = size[axis];
    if (shape.rank > 0 && shape.dims[0] < 0) shape.dims[0] = 1;
    bool is_known = shape.rank >= 0;
    for (int axis = 0; axis < shape.rank; axis++) is_known &= shape.dims[axis] >= 0;
    if (!is_known) vg_fail(ctx, VG_ERROR_SHAPE, "the size of input \"%s\" may vary, so give DxHxW", port.name);
    return vg_cast(vg_randn(ctx, VG_F32, shape), port.dtype);
}

int onnx_command(vg_context *ctx, char **arguments) {
    int64_t size[3];
    const bool has_size = arguments[1] != NULL;
    if (has_size && !parse_argument("the size", arguments[1], 3, size)) return EXIT_USAGE;
    double start_up_mib = peak_rss_mib();
    inference state = {vg_onnx_load(ctx, arguments[0], &(vg_onnx_load_options){.any_size = has_size}), {{0}}};
    int64_t inputs = vg_module_input_count(state.model), outputs = vg_module_output_count(state.model);
    if (inputs < 1 || inputs > MOST_PORTS || outputs > MOST_PORTS) {
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "the network must have 1 to %d inputs and outputs", MOST_PORTS);
        return EXIT_FAILURE;
    }
    for (int64_t i = 0; i < inputs; i++)
        state.inputs[i] = random_input(ctx, vg_onnx_input(state.model, i), has_size ? size : NULL);
    vg_module_set_training(state.model, false);
    vg_set_grad_enabled(ctx, false);
    double ms = vg_ok(ctx) ? fastest_ms(NETWORK_EFFORT, run_inference, &state) : NAN;
    if (isnan(ms)) {
        vg_fail(ctx, VG_ERROR_VERIFY, "the result is not finite"); // an earlier error takes precedence
        return EXIT_FAILURE;
    }
    printf("%.3f %.1f %.1f\n", ms, peak_rss_mib(), start_up_mib);
    return EXIT_SUCCESS;
}
