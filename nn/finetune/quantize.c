// Quantizing a model's layers, with a report, and the way back.
#include "nn/finetune/quantize.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "core/text.h"
#include "core/types/q4k.h"
#include "nn/finetune/patterns.h"
#include "ops/adapter.h"
#include "voxgrad/finetune.h"

static const char *const caller = "module_quantize";

// One allocation: the report, room for a line per parameter, then the names.
typedef struct report_builder {
    const bool *selected;
    vg_quantize_report *report;
    vg_quantized_layer *next_line;
    char *next_name;
} report_builder;

static report_builder begin_report(const vg_module *module, const bool *selected) {
    size_t lines = (size_t)module->flat.count,
           bytes = sizeof(vg_quantize_report) + lines * sizeof(vg_quantized_layer);
    for (size_t i = 0; i < lines; i++) bytes += strlen(module->flat.paths[i]) + 1;
    vg_quantize_report *report = calloc(1, bytes);
    if (!report) {
        vg_fail(module->ctx, VG_ERROR_MEMORY, "%s: out of memory for the report", caller);
        return (report_builder){0};
    }
    vg_quantized_layer *first = (vg_quantized_layer *)(report + 1);
    report->layers = first;
    return (report_builder){selected, report, first, (char *)(first + lines)};
}

static void measure_error(vg_context *ctx, const vg_array *before, const vg_array *after,
                          vg_quantized_layer *line) {
    vg_array exact = vg_array_on_host(ctx, caller, before, VG_F32),
             rounded = vg_array_on_host(ctx, caller, after, VG_F32);
    const float *wanted = vg_array_data(&exact), *got = vg_array_data(&rounded);
    double squared_error = 0, squares = 0;
    int64_t count = vg_array_numel(before);
    for (int64_t i = 0; wanted && got && i < count; i++) {
        double error = (double)got[i] - wanted[i];
        squared_error += error * error;
        squares += (double)wanted[i] * wanted[i];
        line->largest_error = fmax(line->largest_error, fabs(error));
    }
    line->rms_error = sqrt(squared_error / (double)count);
    line->relative_error = squares > 0 ? sqrt(squared_error / squares) : 0;
    vg_array_drop(ctx, &exact);
    vg_array_drop(ctx, &rounded);
}

vg_tensor vg_quantize_named(vg_tensor weight, const char *by, const char *name) {
    vg_context *ctx = weight.context;
    char label[320];
    snprintf(label, sizeof label, "%s: \"%.250s\"", by, name);
    const vg_slot *slot = vg_use(ctx, weight, label, "weight");
    return slot ? vg_tensor_adopt(ctx, vg_q4k_quantize_array(ctx, label, &slot->array), NULL)
                : vg_failed_tensor(ctx);
}

static vg_tensor make_quantized(vg_module *module, int64_t index, void *argument) {
    report_builder *builder = argument;
    vg_context *ctx = module->ctx;
    vg_tensor weight = module->flat.tensors[index];
    if (!builder->selected[index] || vg_is_quantized(vg_dtype_of(weight))) return VG_NONE;
    const char *name = module->flat.paths[index];
    vg_tensor quantized = vg_quantize_named(weight, caller, name);
    if (!vg_ok(ctx)) return quantized;
    vg_quantized_layer *line = builder->next_line++;
    *line = (vg_quantized_layer){builder->next_name, vg_shape_of(weight), vg_storage_bytes(weight),
                                 .bytes = vg_storage_bytes(quantized)};
    builder->next_name += sprintf(builder->next_name, "%s", name) + 1;
    measure_error(ctx, &vg_slot_of(ctx, weight, caller, name)->array,
                  &vg_slot_of(ctx, quantized, caller, name)->array, line);
    builder->report->count++;
    builder->report->bytes_before += line->bytes_before;
    builder->report->bytes += line->bytes;
    return quantized;
}

static const vg_quantize_report *quantize(vg_module *module, const bool *selected) {
    report_builder builder = begin_report(module, selected);
    if (!builder.report || !vg_module_replace(module, caller, make_quantized, &builder)) {
        free(builder.report);
        return NULL;
    }
    for (int64_t i = 0; i < module->flat.count; i++)
        if (selected[i]) vg_mark_as_base(module, i);
    free(module->quantize_report);
    return module->quantize_report = builder.report;
}

const vg_quantize_report *vg_module_quantize(vg_module *module, const char *pattern,
                                             const vg_quantize_options *options) {
    vg_marks selected = vg_select(module, caller, pattern, VG_ANY_WEIGHT);
    bool proceeds = selected.at && (!options || VG_CHECK_RESERVED(module->ctx, caller, options));
    const vg_quantize_report *report = proceeds ? quantize(module, selected.at) : NULL;
    vg_marks_free(&selected);
    return report;
}

void vg_quantize_report_print(const vg_quantize_report *report, FILE *stream) {
    if (!report || !stream) return;
    int width = (int)strlen("all layers");
    for (int64_t i = 0; i < report->count; i++)
        width = (int)vg_max(width, (int64_t)strlen(report->layers[i].name));
    fprintf(stream, "%-*s %-20s %12s %12s %10s %8s\n", width, "weight", "shape", "bytes before", "bytes",
            "rms error", "relative");
    for (const vg_quantized_layer *line = report->layers; line < report->layers + report->count; line++)
        vg_print(stream, "%-*s %-20s %12" PRId64 " %12" PRId64 " %10.3g %7.2f%%\n", width,
                 vg_show_name(line->name).text, vg_show_shape(&line->shape).text, line->bytes_before,
                 line->bytes, line->rms_error, 100 * line->relative_error);
    fprintf(stream, "%-*s %12" PRId64 " %12" PRId64 "\n", width + 21, "all layers", report->bytes_before,
            report->bytes);
}

static vg_tensor make_dequantized(vg_module *module, int64_t index, void *dtype) {
    vg_tensor weight = module->flat.tensors[index];
    return vg_is_quantized(vg_dtype_of(weight)) ? vg_cast_without_adapter(weight, *(vg_dtype *)dtype) : VG_NONE;
}

bool vg_module_dequantize(vg_module *module) {
    return vg_module_flatten(module) && vg_module_replace(module, "module_dequantize", make_dequantized,
                                                          &(vg_dtype){vg_model_dtype(module)});
}
