// `export`: a model as ONNX, with its plan in the metadata.
#include <inttypes.h>

#include "commands.h"
#include "model_file.h"
#include "plan_text.h"
#include "results.h"
#include "run_folder.h"

// As an imported network's, the plan spells out the axis order for whoever reads the metadata.
static vg_plan exported_plan(vg_plan plan) {
    plan.network = VG_NETWORK_IMPORTED;
    plan.levels = plan.lora_rank = 0;
    return plan;
}

static bool save_onnx(vg_context *ctx, vg_module *model, const vg_plan *plan, const char *path) {
    char text[VG_PLAN_BYTES];
    const int64_t *patch = plan->patch;
    vg_tensor example = vg_zeros(ctx, VG_F32, VG_SHAPE(1, plan->channels, patch[0], patch[1], patch[2]));
    return vg_plan_to_json(ctx, plan, text, sizeof text) &&
           vg_onnx_save(model, path, (vg_tensors){&example, 1},
                        &(vg_onnx_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}});
}

// An imported network keeps its file's type, and a batch of 1 if that is written into its graph.
static void print_instructions(vg_context *ctx, const vg_plan *plan, const char *path) {
    const vg_onnx_port input = vg_onnx_input(vg_onnx_load(ctx, path, NULL), 0);
    if (!vg_ok(ctx)) return;
    const char *type = vg_dtype_name(input.dtype),
               *batch = input.shape.rank > 0 && input.shape.dims[0] == 1 ? "1" : "N";
    printf("saved %s. voxgrad needs no flags for it. Another runtime must feed it:\n", printable(path).text);
    printf("input     %s [%s,%" PRId64 ",D,H,W], where D, H and W are these axes\n", type, batch,
           plan->channels);
    print_feeding(plan, stdout);
    printf("output    logits [%s,%" PRId64 ",D,H,W]\n", batch, plan->classes);
}

int export_command(int argc, char **argv) {
    const char *out = NULL;
    bool overwrite = false;
    const flag flags[] = {{"out", "FILE.onnx", "the exported model", .text = &out, .required = true},
                          {"overwrite", "", "replace that file", .on = &overwrite},
                          {0}};
    model_flags feeding = {0};
    const model_flag_table for_model = model_flag_rows(&feeding, true);
    arguments line = read_arguments(
        argc, argv,
        &(syntax){
            "MODEL",
            1,
            1,
            "Writes MODEL as ONNX, with any adapters merged and Q4_K expanded, and its plan in the metadata.\n"
            "Prints the axis order and the preprocessing that another runtime must feed it.",
            "  voxgrad export run --out model.onnx\n  voxgrad export tuned/model.gguf --out tuned.onnx\n",
            {flags, for_model.rows}});
    check_model_flags(&feeding);
    if (!out || !is_onnx(out)) refuse("--out", "a name that ends in .onnx", out);
    vg_context *ctx = vg_context_create(NULL);
    file_path source = find_model(ctx, line.operands[0]);
    check_model_output(ctx, source.text, out, overwrite);
    const opened_model model = open_model(ctx, source.text, &feeding);
    print_assumptions(model.assumed);
    const vg_plan plan = exported_plan(model.plan);
    if (save_onnx(ctx, model.module, &plan, out)) {
        if (!line.json) print_instructions(ctx, &plan, out);
        emit_json(ctx, line.json,
                  json_pack("{s:o, s:o, s:o}", "model", name_json(out), "plan", plan_json(ctx, &plan),
                            "assumed", assumptions_json(model.assumed)));
    }
    return finish(ctx);
}
