// `gradcheck`: checks the gradients of a model and its training loss on this machine's back end.
#include <stdlib.h>

#include "commands.h"
#include "mask_loss.h"
#include "model_file.h"
#include "results.h"
#include "run_folder.h"

// The check runs the model in f64 several times for each parameter, so it takes the smallest input that works.
// An imported network does not say which that is, so volumes are cut to these sides in turn.
static const int64_t sides[] = {8, 16, 32, 64, INT64_MAX};
enum { SIDES = sizeof sides / sizeof *sides, MOST_OPEN_CHANNELS = 16 };

static vg_tensor loss_of(const vg_tensor *inputs, void *model) {
    return segmentation_loss(vg_forward(model, inputs[0]), inputs[1]);
}

static vg_tensor outputs_of(const vg_tensor *inputs, void *model) {
    return vg_forward(model, inputs[0]);
}

static void shrink_patch(vg_context *ctx, vg_module *model, vg_plan *plan) {
    const vg_plan whole = *plan;
    for (int i = 0; i < SIDES; i++) {
        vg_clear_error(ctx);
        for (int axis = 0; axis < 3; axis++)
            plan->patch[axis] = whole.patch[axis] < sides[i] ? whole.patch[axis] : sides[i];
        if (vg_plan_refit(model, plan)) return;
    }
}

// The coarsest stage gets two voxels along each axis that is not flat.
static void smallest_patch(const vg_unet_architecture *architecture, int64_t patch[3]) {
    for (int axis = 0; axis < 3; axis++) {
        patch[axis] = patch[axis] > 1 ? 2 : 1;
        for (int64_t i = 0; i < architecture->stage_count; i++)
            patch[axis] *= architecture->stages[i].stride[axis];
    }
}

// `operand` may be NULL.
static vg_gradcheck_result check_with_loss(vg_context *ctx, const char *operand,
                                           const vg_gradcheck_options *options) {
    vg_plan plan = {
        .channels = 1, .classes = 3, .width = 4, .levels = 2, .patch = {4, 4, 4}, .batch = 1, .steps = 1};
    vg_module *model =
        operand ? vg_plan_load(ctx, find_model(ctx, operand).text, &plan) : vg_plan_model(ctx, &plan);
    int64_t *patch = plan.patch;
    if (plan.network == VG_NETWORK_IMPORTED)
        shrink_patch(ctx, model, &plan);
    else if (plan.architecture)
        smallest_patch(plan.architecture, patch);
    else
        patch[0] = patch[1] = patch[2] = (int64_t)1 << (plan.levels + (plan.task != VG_TASK_SEGMENTATION));
    vg_tensor inputs[2];
    inputs[0] = vg_randn(ctx, VG_F64, VG_SHAPE(1, plan.channels, patch[0], patch[1], patch[2]));
    if (plan.task) return vg_gradcheck_module(model, outputs_of, model, (vg_tensors){inputs, 1}, options);
    inputs[1] = vg_randint(ctx, VG_U8, VG_SHAPE(1, patch[0], patch[1], patch[2]), 0, plan.classes);
    return vg_gradcheck_module(model, loss_of, model, (vg_tensors){inputs, 2}, options);
}

static bool has_open_channels(vg_onnx_port port) {
    return port.shape.rank < 0 || (port.shape.rank == 5 && port.shape.dims[1] < 0);
}

// Sizes from the third on are cut to `side`. An open one before them is 1, but for a volume's channels.
static vg_tensor random_input(vg_context *ctx, vg_onnx_port port, int64_t channels, int64_t side) {
    vg_shape shape = port.shape.rank < 0 ? VG_SHAPE(1, -1, -1, -1, -1) : port.shape;
    if (has_open_channels(port)) shape.dims[1] = channels;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t *size = &shape.dims[axis];
        if (*size < 0) *size = axis < 2 ? 1 : sides[SIDES - 2];
        if (axis >= 2 && shape.rank == 5 && *size > side) *size = side;
    }
    if (port.dtype == VG_F32 || port.dtype == VG_F64) return vg_randn(ctx, port.dtype, shape);
    return vg_randint(ctx, port.dtype, shape, 0, 2);
}

static bool find_sides(vg_context *ctx, vg_module *network, int64_t channels, vg_tensor *inputs,
                       vg_tensor *outputs) {
    const int64_t count = vg_module_input_count(network);
    for (int attempt = 0; attempt < SIDES; attempt++) {
        vg_clear_error(ctx);
        for (int64_t i = 0; i < count; i++)
            inputs[i] = random_input(ctx, vg_onnx_input(network, i), channels, sides[attempt]);
        vg_scope scope = vg_no_grad_begin(ctx);
        vg_forward_many(network, (vg_tensors){inputs, count}, outputs, vg_module_output_count(network));
        vg_scope_end(scope);
        if (vg_ok(ctx)) return true;
        for (int64_t i = 0; i < count; i++) vg_release(inputs[i]);
    }
    return false;
}

// If no number of channels works, the error is the one for a single channel.
static void find_inputs(vg_context *ctx, vg_module *network, vg_tensor *inputs, vg_tensor *outputs) {
    bool is_open = false;
    for (int64_t i = 0; i < vg_module_input_count(network); i++)
        is_open |= has_open_channels(vg_onnx_input(network, i));
    for (int64_t channels = 1; is_open && channels <= MOST_OPEN_CHANNELS; channels++)
        if (find_sides(ctx, network, channels, inputs, outputs)) return;
    find_sides(ctx, network, 1, inputs, outputs);
}

// Any network, by all of its outputs. Of its inputs only volumes are checked: others are often settings, such
// as a scale, which have no gradient. A network without parameters has nothing else, so there all are.
static vg_gradcheck_result check_onnx(vg_context *ctx, const char *path, const vg_gradcheck_options *options) {
    vg_module *network = vg_onnx_load(ctx, path, &(vg_onnx_load_options){.any_size = true});
    const int64_t count = vg_module_input_count(network);
    vg_tensor *inputs = allocate(ctx, count + vg_module_output_count(network), sizeof *inputs);
    if (!inputs) return (vg_gradcheck_result){0};
    find_inputs(ctx, network, inputs, inputs + count);
    for (int64_t i = 0; i < count; i++) {
        vg_dtype dtype = vg_dtype_of(inputs[i]);
        if ((dtype == VG_F32 || dtype == VG_F64) &&
            (vg_shape_of(inputs[i]).rank == 5 || vg_parameters(network).count == 0))
            vg_set_requires_grad(inputs[i], true);
    }
    vg_gradcheck_result result = vg_gradcheck_module(network, NULL, NULL, (vg_tensors){inputs, count}, options);
    free(inputs);
    return result;
}

int gradcheck_command(int argc, char **argv) {
    int64_t seed = 0;
    const flag flags[] = {{"seed", "N", "for the input and the directions (0)", .whole = &seed, 0, INT64_MAX},
                          {0}};
    arguments line = read_arguments(
        argc, argv,
        &(syntax){
            "[MODEL]",
            0,
            1,
            "Compares the gradients of MODEL, or of a small U-Net, with central differences in f64, on a "
            "random\n"
            "input of the smallest size. If they differ, it names the op at fault and exits with status 1.\n"
            "An ONNX file may hold any network.",
            "  voxgrad gradcheck\n  VOXGRAD_DEVICE=cuda voxgrad gradcheck run\n  voxgrad gradcheck net.onnx\n",
            {flags}});
    vg_context *ctx = vg_context_create(NULL);
    vg_seed(ctx, (uint64_t)seed);
    const vg_gradcheck_options options = {.seed = (uint64_t)seed};
    const char *operand = line.count ? line.operands[0] : NULL;
    vg_gradcheck_result result = operand && is_onnx(operand) ? check_onnx(ctx, operand, &options)
                                                             : check_with_loss(ctx, operand, &options);
    if (vg_ok(ctx) && !line.json) printf("%s\n", result.message);
    emit_json(ctx, line.json,
              json_pack("{s:b, s:I, s:I, s:s, s:o}", "passed", result.passed, "checked",
                        (json_int_t)result.checked, "failures", (json_int_t)result.failures, "op", result.op,
                        "message", name_json(result.message)));
    return finish(ctx) || !result.passed;
}
