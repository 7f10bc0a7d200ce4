// An optimizer's step, or a pass that clips its gradients, as one launch for each element type. The kernel gets
// a table of the tensors, in which each block finds its own, and a table of their groups. Both travel in the
// launch's arguments if they fit, and are uploaded otherwise.
#include <math.h>

#include "kernels/cuda/kernels.h"
#include "kernels/signatures.h"

_Static_assert(sizeof(vg_update_arguments) <= 4096, "a kernel's arguments have at most 4 KiB");

typedef struct step_launch {
    vg_dtype dtype;
    int64_t blocks, uploaded_bytes;
    vg_update_arguments arguments;
} step_launch;

static bool is_in(const step_launch *launch, const vg_update_part *part) {
    return part->gradient && part->gradient->dtype == launch->dtype && vg_array_numel(part->gradient) > 0;
}

static vg_update_group group_of(vg_kernel kernel, const vg_update *u) {
    if (kernel == VG_KERNEL_SCALE) return (vg_update_group){.rate = vg_constant_of(u->factor)};
    if (kernel != VG_KERNEL_ADAMW)
        return (vg_update_group){vg_constant_of(u->learning_rate), .decay = vg_constant_of(u->weight_decay)};
    return (vg_update_group){
        vg_constant_of(u->learning_rate / (1 - pow(u->momentum, (double)u->step))),
        vg_constant_of(u->coupled_decay ? u->weight_decay : 1 - u->learning_rate * u->weight_decay),
        vg_constant_of(1 - pow(u->beta2, (double)u->step))};
}

// The tensor gets the next blocks of the grid.
static vg_updated_tensor tensor_of(step_launch *launch, const vg_update_part *part) {
    int64_t count = vg_array_numel(part->gradient);
    launch->blocks += vg_ceil_div(count, VG_UPDATE_BLOCK_ELEMENTS);
    return (vg_updated_tensor){vg_on_device(part->gradient),
                               vg_on_device(part->out[0]),
                               vg_on_device(part->out[1]),
                               vg_on_device(part->out[2]),
                               (unsigned)launch->blocks,
                               .last_length = (unsigned short)((count - 1) % VG_UPDATE_BLOCK_ELEMENTS + 1)};
}

static bool is_same_group(const vg_update *a, const vg_update *b) {
    return a->learning_rate == b->learning_rate && a->weight_decay == b->weight_decay && a->step == b->step;
}

// False if there are too many tensors or groups.
static bool list_in_arguments(step_launch *launch, const vg_updates *step) {
    vg_update_arguments *p = &launch->arguments;
    const vg_update *groups[VG_MOST_UPDATE_GROUPS];
    int group_count = 0;
    for (const vg_update_part *part = step->parts; part < step->parts + step->count; part++) {
        if (!is_in(launch, part)) continue;
        int group = 0;
        while (group < group_count && !is_same_group(groups[group], &part->settings)) group++;
        if (p->count == VG_MOST_UPDATED_TENSORS || group == VG_MOST_UPDATE_GROUPS) return false;
        if (group == group_count) {
            groups[group_count++] = &part->settings;
            p->groups[group] = group_of(step->kernel, &part->settings);
        }
        p->tensors[p->count] = tensor_of(launch, part);
        p->tensors[p->count++].group = (unsigned short)group;
    }
    return true;
}

static void list_on_device(vg_context *ctx, const char *op, step_launch *launch, const vg_updates *step) {
    int64_t room = step->count * (int64_t)sizeof(vg_update_entry);
    vg_update_entry *entries = vg_take_record(ctx, room, op);
    int count = 0;
    launch->blocks = 0;
    for (const vg_update_part *part = step->parts; entries && part < step->parts + step->count; part++)
        if (is_in(launch, part))
            entries[count++] =
                (vg_update_entry){tensor_of(launch, part), group_of(step->kernel, &part->settings)};
    launch->uploaded_bytes = count * (int64_t)sizeof *entries;
    vg_update_entry *copy = entries ? vg_gpu_take(ctx, launch->uploaded_bytes, op) : NULL;
    if (copy) ctx->device->upload(ctx, copy, entries, launch->uploaded_bytes);
    launch->arguments.uploaded = copy;
    launch->arguments.count = count;
    vg_give_record(ctx, entries, room);
}

static void prepare(vg_context *ctx, const char *op, step_launch *launch, const vg_updates *step) {
    const vg_update *u = &step->parts[0].settings;
    vg_update_arguments *p = &launch->arguments;
    p->momentum = vg_constant_of(u->momentum);
    p->gradient_share = vg_constant_of(1 - u->momentum);
    p->beta2 = vg_constant_of(u->beta2);
    p->square_share = vg_constant_of(1 - u->beta2);
    p->eps = vg_constant_of(u->eps);
    p->nesterov = u->nesterov;
    p->coupled_decay = u->coupled_decay;
    if (!list_in_arguments(launch, step)) list_on_device(ctx, op, launch, step);
    if (step->kernel == VG_KERNEL_SUM_SQUARES && launch->blocks && vg_ok(ctx))
        p->block_sums = vg_gpu_take(ctx, launch->blocks * (int64_t)sizeof(double), op);
}

// The kernels have the names of their signatures. All parts of a sum have the same total.
static void run(vg_context *ctx, const step_launch *launch, const vg_updates *step) {
    const vg_update_arguments *p = &launch->arguments;
    vg_gpu_launch(
        ctx,
        (vg_launch){VG_POINTWISE, vg_signature_of(step->kernel)->name, launch->dtype, .blocks = launch->blocks},
        p, sizeof *p);
    if (!p->block_sums) return;
    vg_total_arguments total = {p->block_sums, (double *)vg_on_device(step->parts[0].out[0]), launch->blocks};
    vg_gpu_launch(ctx, (vg_launch){VG_POINTWISE, "add_to_total", launch->dtype, .blocks = 1}, &total,
                  sizeof total);
}

// The tables of both types are made before either launch, so that running out of memory changes nothing.
void vg_gpu_updates(vg_context *ctx, const char *op, const vg_updates *step) {
    step_launch launches[] = {{.dtype = VG_F32}, {.dtype = VG_F64}};
    for (int i = 0; i < VG_COUNT_OF(launches) && vg_ok(ctx); i++) prepare(ctx, op, &launches[i], step);
    for (const step_launch *launch = launches; launch < launches + VG_COUNT_OF(launches); launch++) {
        run(ctx, launch, step);
        for (vg_update_part *part = step->parts; part < step->parts + step->count && vg_ok(ctx); part++)
            part->is_done |= is_in(launch, part);
        vg_gpu_give(ctx, (void *)launch->arguments.uploaded, launch->uploaded_bytes);
        vg_gpu_give(ctx, launch->arguments.block_sums, launch->blocks * (int64_t)sizeof(double));
    }
}

void vg_gpu_update(vg_context *ctx, const vg_call *call) {
    vg_update_part part = {
        &call->in[0], {&call->out[0], &call->out[1], &call->out[2]}, .settings = call->params.update};
    vg_gpu_updates(ctx, call->op, &(vg_updates){call->kernel, &part, 1});
}
