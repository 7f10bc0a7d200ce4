// A model as a table, with a line for each module.
#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/text.h"
#include "nn/module.h"
#include "voxgrad/autograd.h"

enum { INDENT = 2 };

typedef struct totals {
    int64_t parameters, trainable, bytes;
} totals;

// A tied parameter counts under the first of its names. Call uncount afterwards.
static void add_up(const vg_module *module, totals *sum) {
    for (int64_t i = 0; i < module->part_count; i++) {
        const vg_module_part *part = &module->parts[i];
        if (part->child) {
            add_up(part->child, sum);
        } else if (!part->is_buffer && !part->held->is_counted) {
            part->held->is_counted = true;
            sum->parameters += vg_numel(part->tensor);
            sum->trainable += vg_requires_grad(part->tensor) ? vg_numel(part->tensor) : 0;
            sum->bytes += vg_storage_bytes(part->tensor);
        }
    }
}

static void uncount(const vg_module *module) {
    for (int64_t i = 0; i < module->part_count; i++) {
        if (module->parts[i].child)
            uncount(module->parts[i].child);
        else
            module->parts[i].held->is_counted = false;
    }
}

// Forgets old outputs, and gives the width that the names beneath need.
static int64_t reset(vg_module *module) {
    int64_t width = 0;
    module->last_output.rank = -1;
    for (int64_t i = 1; i < module->output_count; i++) module->further_outputs[i - 1].rank = -1;
    for (int64_t i = 0; i < module->part_count; i++) {
        const vg_module_part *part = &module->parts[i];
        if (part->child)
            width = vg_max(width, INDENT + vg_max((int64_t)strlen(part->name), reset(part->child)));
    }
    return width;
}

static void print_tree(const vg_module *module, const char *name, int indent, int width, FILE *stream) {
    totals sum = {0};
    add_up(module, &sum);
    uncount(module);
    fprintf(stream, "%*s%-*s  %-20s %-22s %11" PRId64 " %11" PRId64 " %12" PRId64 "\n", indent, "",
            width - indent, vg_show_name(name).text, vg_show_name(module->kind).text,
            module->last_output.rank < 0 ? "" : vg_show_shape(&module->last_output).text, sum.parameters,
            sum.trainable, sum.bytes);
    for (int64_t i = 1; i < module->output_count && module->further_outputs[i - 1].rank >= 0; i++)
        fprintf(stream, "%*s  %20s %s\n", width, "", "", vg_show_shape(&module->further_outputs[i - 1]).text);
    for (int64_t i = 0; i < module->part_count; i++) {
        const vg_module_part *part = &module->parts[i];
        if (part->child) print_tree(part->child, part->name, indent + INDENT, width, stream);
    }
}

static void run_without_a_trace(vg_module *module, vg_tensors examples) {
    vg_context *ctx = module->ctx;
    int64_t count = vg_max(1, vg_module_output_count(module)), bytes = count * (int64_t)sizeof(vg_tensor);
    vg_tensor *outputs = vg_take_record(ctx, bytes, "module_summary");
    if (!outputs) return;
    vg_rng rng = ctx->rng;
    bool replaying = ctx->replaying;
    ctx->replaying = true;
    vg_scope scope = vg_no_grad_begin(ctx);
    vg_evaluate_for_now(module, true);
    vg_forward_many(module, examples, outputs, count);
    vg_evaluate_for_now(module, false);
    vg_scope_end(scope);
    ctx->replaying = replaying;
    ctx->rng = rng;
    vg_give_record(ctx, outputs, bytes);
}

bool vg_module_summary(vg_module *module, vg_tensor example, FILE *stream) {
    return vg_module_summary_many(module, (vg_tensors){&example, vg_is_none(example) ? 0 : 1}, stream);
}

bool vg_module_summary_many(vg_module *module, vg_tensors examples, FILE *stream) {
    if (!module || !vg_ok(module->ctx)) return false;
    if (!stream) return vg_fail(module->ctx, VG_ERROR_ARGUMENT, "module_summary: stream is NULL");
    int width = (int)vg_max(reset(module), (int64_t)strlen("module"));
    if (examples.count) run_without_a_trace(module, examples);
    if (!vg_ok(module->ctx)) return false;
    fprintf(stream, "%-*s  %-20s %-22s %11s %11s %12s\n", width, "module", "kind", "output", "parameters",
            "trainable", "bytes");
    print_tree(module, "model", 0, width, stream);
    return !ferror(stream) || vg_fail(module->ctx, VG_ERROR_IO, "module_summary: cannot write to the stream");
}
