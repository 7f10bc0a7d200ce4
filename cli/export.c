// `export`: a model as ONNX with its plan in the metadata, or as a results folder of nnU-Net.
#include <inttypes.h>
#include <string.h>

#include "commands.h"
#include "model_file.h"
#include "plan_text.h"
#include "results.h"
#include "run_folder.h"

// As an imported network's, the plan spells out the axis order for whoever reads the metadata.
static vg_plan exported_plan(vg_plan plan) {
    plan.network = VG_NETWORK_IMPORTED;
    plan.levels = plan.lora_rank = 0;
    plan.architecture = NULL;
    plan.deep_supervision = false;
    return plan;
}

static vg_tensor first_output(vg_module *self, vg_tensor input) {
    return vg_forward(vg_module_child_at(self, 0), input);
}

// The coarser heads of a staged U-Net serve only its training, and another runtime would compute them all.
static vg_module *with_one_output(vg_context *ctx, vg_module *model) {
    if (vg_module_output_count(model) <= 1) return model;
    vg_module *outer = vg_module_create(ctx, first_output, NULL, 0);
    vg_module_add(outer, "network", model);
    return outer;
}

static bool save_onnx(vg_context *ctx, vg_module *model, const vg_plan *plan, const char *path) {
    char text[VG_MAX_PLAN_BYTES];
    const int64_t *patch = plan->patch;
    vg_tensor example = vg_zeros(ctx, VG_F32, VG_SHAPE(1, plan->channels, patch[0], patch[1], patch[2]));
    return vg_plan_to_json(ctx, plan, text, sizeof text) &&
           vg_onnx_save(with_one_output(ctx, model), path, (vg_tensors){&example, 1},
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
    printf("output    %s[%s,%" PRId64 "%s]%s\n", plan->classes ? "logits " : "", batch, vg_plan_outputs(plan),
           plan->task ? "" : ",D,H,W", plan->sigmoid ? ", each for a sigmoid" : "");
    print_classes(plan, stdout);
}

typedef struct export_settings {
    const char *model, *out;
    int64_t fold;
    bool overwrite, json;
    model_flags feeding;
} export_settings;

static void report(vg_context *ctx, const export_settings *given, const opened_model *model,
                   const vg_plan *plan) {
    emit_json(ctx, given->json,
              json_pack("{s:o, s:o, s:o}", "model", name_json(given->out), "plan", plan_json(ctx, plan),
                        "assumed", assumptions_json(model->assumed)));
}

static opened_model open_source(vg_context *ctx, const export_settings *given, const char *replaced) {
    check_model_output(ctx, weights_of(ctx, given->model, 0, &given->feeding).text, replaced, given->overwrite);
    return open_model(ctx, given->model, &given->feeding);
}

static void export_onnx(vg_context *ctx, const export_settings *given) {
    const opened_model model = open_source(ctx, given, given->out);
    print_assumptions(model.assumed);
    const vg_plan plan = exported_plan(model.plan);
    if (!save_onnx(ctx, model.module, &plan, given->out)) return;
    if (!given->json) print_instructions(ctx, &plan, given->out);
    report(ctx, given, &model, &plan);
}

static void export_nnunet(vg_context *ctx, const export_settings *given) {
    char fold[24] = "all", name[64];
    if (given->fold != NO_FOLD) snprintf(fold, sizeof fold, "%" PRId64, given->fold);
    snprintf(name, sizeof name, "fold_%s/checkpoint_final.pth", fold);
    opened_model model = open_source(ctx, given, path_in(given->out, name).text);
    if (!vg_nnunet_save(model.module, &model.plan, given->out, &(vg_nnunet_options){.folds = fold})) return;
    const file_path folder = printable(given->out);
    if (!given->json)
        printf("saved %s with plans.json, dataset.json and %s. For nnU-Net:\n"
               "nnUNetv2_predict_from_modelfolder -m %s -f %s -i SCANS -o MASKS\n",
               folder.text, name, folder.text, fold);
    model.plan.lora_rank = 0;
    report(ctx, given, &model, &model.plan);
}

int export_command(int argc, char **argv) {
    export_settings given = {0};
    const char *format = "onnx";
    const flag flags[] = {
        {"out", "PATH", "the exported model: FILE.onnx, or a folder for nnU-Net", .text = &given.out,
         .required = true},
        {"format", "NAME", "onnx or nnunet, the latter for a model that came from nnU-Net (onnx)",
         .text = &format},
        {"as-fold", "K", "for nnunet: the fold that it becomes, or \"all\" (0)", .fold = &given.fold},
        {"overwrite", "", "replace that file or fold", .on = &given.overwrite},
        {0}};
    const model_flag_table for_model = model_flag_rows(&given.feeding, true);
    arguments line = read_arguments(
        argc, argv,
        &(syntax){"MODEL",
                  1,
                  1,
                  "Writes MODEL with any adapters merged and Q4_K expanded: as ONNX with its plan in the "
                  "metadata, or as a\n"
                  "results folder of nnU-Net. For ONNX, prints the axis order and the preprocessing that it "
                  "must be fed.",
                  "  voxgrad export run --out model.onnx\n  voxgrad export tuned/model.gguf --out tuned.onnx\n"
                  "  voxgrad export tuned --format nnunet --out Dataset501_Tuned\n",
                  {flags, for_model.rows}});
    check_model_flags(&given.feeding);
    const bool to_nnunet = strcmp(format, "nnunet") == 0;
    if (!to_nnunet && strcmp(format, "onnx") != 0) refuse("--format", "onnx or nnunet", format);
    if (!to_nnunet && given.fold != 0) refuse("--as-fold", "--format nnunet", format);
    if (!given.out || is_onnx(given.out) == to_nnunet)
        refuse("--out",
               to_nnunet ? "a folder with --format nnunet" : "a name that ends in .onnx, or --format nnunet",
               given.out);
    given.model = line.operands[0];
    given.json = line.json;
    vg_context *ctx = vg_context_create(NULL);
    (to_nnunet ? export_nnunet : export_onnx)(ctx, &given);
    return finish(ctx);
}
