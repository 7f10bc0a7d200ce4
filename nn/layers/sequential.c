// The sequential container.
#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "nn/module.h"

static int64_t inputs_of(const vg_module *module, int64_t index) {
    return vg_max(1, vg_module_input_count(vg_child_part(module, index)->child));
}

static void check_link(const vg_module *module, int64_t index) {
    const vg_module_part *part = vg_child_part(module, index);
    int64_t gives = vg_module_output_count(part->child), takes = inputs_of(module, index + 1);
    if (gives > 0 && gives < takes)
        vg_fail(module->ctx, VG_ERROR_ARGUMENT,
                "sequential: child \"%s\" takes %" PRId64 " inputs, but \"%s\" before it gives %" PRId64,
                vg_child_part(module, index + 1)->name, takes, part->name, gives);
}

// Releases a result of the current scope, unless a child has passed it on among `next`.
static void let_go(vg_context *ctx, vg_tensor tensor, vg_tensors next) {
    if (tensor.context != ctx || !vg_is_valid(tensor) || vg_slot_at(tensor)->owner != ctx->tensors.depth)
        return;
    for (int64_t i = 0; i < next.count; i++)
        if (next.items[i].slot == tensor.slot) return;
    vg_release(tensor);
}

// Lets go of each result once the next exists, so that only what the tape saved stays in memory.
static void run_children(vg_module *module, int64_t end, const vg_tensor *inputs, vg_tensor *outputs,
                         int64_t wanted) {
    vg_context *ctx = module->ctx;
    int64_t widest = wanted;
    for (int64_t i = 0; i < end; i++) widest = vg_max(widest, inputs_of(module, i));
    int64_t bytes = 2 * widest * (int64_t)sizeof(vg_tensor);
    vg_tensor pair[2], *room = widest == 1 ? pair : vg_take_record(ctx, bytes, "sequential");
    if (!room) return;
    vg_tensors current = {inputs, end ? inputs_of(module, 0) : 1};
    for (int64_t i = 0; i < end; i++) {
        vg_tensor *results = room + i % 2 * widest;
        vg_tensors next = {results, i + 1 < end ? inputs_of(module, i + 1) : wanted};
        if (i + 1 < end) check_link(module, i);
        vg_forward_many(vg_child_part(module, i)->child, current, results, next.count);
        for (int64_t j = 0; j < current.count; j++) let_go(ctx, current.items[j], next);
        current = next;
    }
    memcpy(outputs, current.items, (size_t)wanted * sizeof *outputs);
    if (room != pair) vg_give_record(ctx, room, bytes);
}

vg_tensor vg_run_children(vg_module *module, int64_t end, vg_tensor input) {
    vg_tensor output = vg_failed_tensor(module->ctx);
    run_children(module, end, &input, &output, 1);
    return output;
}

static void sequential_forward(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs) {
    run_children(module, module->child_count, inputs, outputs, module->outputs_wanted);
}

// Claims each module in turn, to find one that is there twice.
static void check_modules(vg_context *ctx, vg_module *const *modules, int64_t count) {
    int64_t claimed = 0;
    for (; modules && claimed < count; claimed++) {
        vg_module *module = modules[claimed];
        if (!module || module->ctx != ctx || module->parent || module->is_claimed) break;
        module->is_claimed = true;
    }
    if (claimed < count)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "sequential: module %" PRId64 " is NULL, of another context or already in use", claimed);
    while (modules && claimed > 0) modules[--claimed]->is_claimed = false;
}

vg_module *vg_sequential(vg_context *ctx, vg_module *const *modules, int64_t count) {
    if (vg_check_int(ctx, "sequential", "count", count, 0, INT64_MAX)) check_modules(ctx, modules, count);
    vg_module *sequence = vg_module_create_many(ctx, sequential_forward, 1, 1, NULL, 0);
    if (!sequence) return NULL;
    sequence->is_sequence = true;
    for (int64_t i = 0; modules && i < count; i++) vg_module_add_numbered(sequence, i, modules[i]);
    return vg_module_finish(vg_module_set_kind(sequence, "sequential"));
}
