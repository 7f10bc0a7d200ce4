// `quantize`: stores the body of a model as Q4_K.
#include <string.h>
#include <strings.h>

#include "arguments.h"
#include "commands.h"
#include "model_file.h"
#include "results.h"
#include "run_folder.h"

static json_t *report_json(vg_context *ctx, const opened_model *model, const vg_quantize_report *report,
                           const char *path) {
    json_t *layers = json_array();
    for (const vg_quantized_layer *layer = report->layers; layer < report->layers + report->count; layer++)
        json_array_append_new(layers, json_pack("{s:o, s:I, s:o}", "name", name_json(layer->name), "bytes",
                                                (json_int_t)layer->bytes, "relative_error",
                                                number_json(layer->relative_error)));
    return json_pack("{s:o, s:I, s:I, s:o, s:o, s:o}", "model", name_json(path), "bytes_before",
                     (json_int_t)report->bytes_before, "bytes", (json_int_t)report->bytes, "layers", layers,
                     "plan", plan_json(ctx, &model->plan), "assumed", assumptions_json(model->assumed));
}

int quantize_command(int argc, char **argv) {
    const char *out = NULL;
    bool overwrite = false;
    const flag flags[] = {{"out", "FILE.gguf", "the quantized model", .text = &out, .required = true},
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
            "Merges any adapters, stores every convolution and linear layer but the head as Q4_K, and prints "
            "each\n"
            "layer's error. The result holds its preprocessing, and needs no flags.",
            "  voxgrad quantize run --out small.gguf\n  voxgrad predict small.gguf scan.nii.gz --out masks\n"
            "  voxgrad quantize monai.onnx --out small.gguf --axes xyz --intensities range:-57,164\n",
            {flags, for_model.rows}});
    check_model_flags(&feeding);
    const char *extension = out ? strrchr(out, '.') : NULL;
    if (!extension || strcasecmp(extension, ".gguf") != 0) refuse("--out", "a name that ends in .gguf", out);
    vg_context *ctx = vg_context_create(NULL);
    file_path source = find_model(ctx, line.operands[0]);
    check_model_output(ctx, source.text, out, overwrite);
    opened_model model = open_model(ctx, source.text, &feeding);
    show_import(&model);
    if (model.plan.lora_rank) vg_lora_merge(model.module);
    model.plan.lora_rank = 0;
    const vg_quantize_report *report =
        vg_module_quantize(model.module, body_of(model.module, &model.plan), NULL);
    if (report && save_model(ctx, model.module, &model.plan, out)) {
        if (!line.json) vg_quantize_report_print(report, stdout);
        emit_json(ctx, line.json, report_json(ctx, &model, report, out));
    }
    return finish(ctx);
}
