// `gradcheck`: checks the gradients of a model and its training loss on this machine's back end.
#include "arguments.h"
#include "commands.h"
#include "fit.h"
#include "results.h"
#include "run_folder.h"

static vg_tensor loss_of(const vg_tensor *inputs, void *model) {
    return segmentation_loss(vg_forward(model, inputs[0]), inputs[1]);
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
            "input of the smallest size. If they differ, it names the op at fault and exits with status 1.",
            "  voxgrad gradcheck\n  VOXGRAD_DEVICE=cuda voxgrad gradcheck run\n",
            {flags}});
    vg_context *ctx = vg_context_create(NULL);
    vg_seed(ctx, (uint64_t)seed);
    vg_plan plan = {
        .channels = 1, .classes = 3, .width = 4, .levels = 2, .patch = {4, 4, 4}, .batch = 1, .steps = 1};
    vg_module *model = line.count ? vg_plan_load(ctx, find_model(ctx, line.operands[0]).text, &plan)
                                  : vg_plan_model(ctx, &plan);
    int64_t side = (int64_t)1 << plan.levels;
    vg_tensor inputs[2];
    inputs[0] = vg_randn(ctx, VG_F64, VG_SHAPE(1, plan.channels, side, side, side));
    inputs[1] = vg_randint(ctx, VG_U8, VG_SHAPE(1, side, side, side), 0, plan.classes);
    vg_gradcheck_result result = vg_gradcheck_module(model, loss_of, model, (vg_tensors){inputs, 2},
                                                     &(vg_gradcheck_options){.seed = (uint64_t)seed});
    if (vg_ok(ctx) && !line.json) printf("%s\n", result.message);
    emit_json(ctx, line.json,
              json_pack("{s:b, s:I, s:I, s:s, s:s}", "passed", result.passed, "checked",
                        (json_int_t)result.checked, "failures", (json_int_t)result.failures, "op", result.op,
                        "message", result.message));
    return finish(ctx) || !result.passed;
}
