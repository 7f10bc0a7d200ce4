// The moving average of a model's weights.
//
// The first update only shares each tensor's buffer. The optimizer copies a shared buffer before it writes, and
// from then on the average is a tensor of its own. So an average that still shares its buffer belongs to a
// weight that has never changed, and updates pass over it: frozen layers cost nothing, and may be unfrozen at
// any time.
#include "nn/optim/ema.h"

#include <inttypes.h>
#include <math.h>

#include "core/backend/device.h"
#include "core/options.h"
#include "kernels/dispatch.h"
#include "nn/module.h"

static int64_t ema_bytes(int64_t room) {
    return (int64_t)sizeof(vg_ema) + room * (int64_t)(sizeof(vg_averaged) + sizeof(vg_update_part));
}

static void destroy(vg_resource *resource) {
    vg_ema *ema = (vg_ema *)resource;
    vg_context *ctx = ema->ctx;
    for (int64_t i = 0; i < ema->count; i++) vg_array_drop(ctx, &ema->members[i].average);
    vg_resource_remove(ctx, resource);
    vg_give_record(ctx, ema, ema_bytes(ema->room));
}

void vg_ema_destroy(vg_ema *ema) {
    if (ema) destroy(&ema->resource);
}

vg_ema *vg_ema_create(vg_module *model, double decay, const vg_ema_options *options) {
    const char *caller = "ema_create";
    vg_ema_options given = options ? *options : (vg_ema_options){0};
    if (!vg_module_flatten(model) || !VG_CHECK_RESERVED(model->ctx, caller, &given) ||
        !vg_check_real(model->ctx, caller, "decay", decay, VG_FRACTION))
        return NULL;
    const vg_parameter_list *list = &model->flat;
    vg_ema *ema = vg_take_record(model->ctx, ema_bytes(list->total), caller);
    if (!ema) return NULL;
    *ema = (vg_ema){.ctx = model->ctx,
                    .state = {decay, given.warmup, .average_buffers = given.average_buffers},
                    .parts = (vg_update_part *)(ema->members + list->total),
                    .room = list->total};
    vg_resource_add(model->ctx, &ema->resource, destroy);
    for (int64_t i = 0; i < list->total; i++)
        ema->members[ema->count++] = (vg_averaged){list->tensors[i], .is_buffer = i >= list->count};
    return ema;
}

static bool check_tensors(const vg_ema *ema, const char *caller) {
    for (int64_t i = 0; i < ema->count; i++)
        if (!vg_is_valid(ema->members[i].tensor))
            return vg_fail(ema->ctx, VG_ERROR_DEAD_TENSOR,
                           "%s: tensor %" PRId64
                           " of the averaged model is gone: the model has ended, or lost an adapter",
                           caller, i);
    return vg_ok(ema->ctx);
}

bool vg_ema_check(const vg_ema *ema, const char *caller) {
    if (ema->is_applied)
        return vg_fail(ema->ctx, VG_ERROR_ARGUMENT,
                       "%s: the averages are applied to the model; see vg_ema_restore", caller);
    return check_tensors(ema, caller);
}

static vg_array *values_of(const vg_averaged *member) {
    return &member->tensor.context->tensors.slots[member->tensor.slot].array;
}

static bool is_averaged(const vg_ema *ema, const vg_averaged *member) {
    return vg_is_floating(values_of(member)->dtype) && (!member->is_buffer || ema->state.average_buffers);
}

bool vg_ema_has_own_average(const vg_ema *ema, int64_t index) {
    const vg_averaged *member = &ema->members[index];
    return is_averaged(ema, member) && member->average.buffer &&
           member->average.buffer != values_of(member)->buffer;
}

// The model may have been cast or quantized since the last update.
static void match_tensor(vg_ema *ema, const char *caller, vg_averaged *member) {
    const vg_array *values = values_of(member);
    if (!is_averaged(ema, member)) vg_array_drop(ema->ctx, &member->average);
    vg_array matching = vg_converted(ema->ctx, caller, &member->average, values->dtype, values->layout);
    if (!matching.buffer) return;
    vg_array_drop(ema->ctx, &member->average);
    member->average = matching;
}

static void start_missing_averages(vg_ema *ema) {
    for (vg_averaged *member = ema->members; member < ema->members + ema->count; member++)
        if (is_averaged(ema, member) && !member->average.buffer)
            member->average = vg_array_share(values_of(member));
}

static double decay_now(const vg_ema_state *state) {
    double done = (double)state->updates;
    return state->warmup ? fmin(state->decay, (1 + done) / (10 + done)) : state->decay;
}

// SGD's kernel computes x -= rate (gradient + weight_decay x). With the weight as the gradient, a rate of decay
// - 1 and a weight decay of -1, that is x += (1 - decay) (weight - x): one pass, and on a GPU one launch for
// many tensors.
bool vg_ema_update(vg_ema *ema) {
    static const vg_array no_state = {0};
    const char *caller = "ema_update";
    if (!ema || !vg_ema_check(ema, caller)) return false;
    vg_context *ctx = ema->ctx;
    vg_update settings = {.learning_rate = decay_now(&ema->state) - 1, .weight_decay = -1};
    int64_t count = 0;
    // All that can run out of memory comes first, so that every average moves or none.
    for (int64_t i = 0; i < ema->count && vg_ok(ctx); i++) {
        vg_averaged *member = &ema->members[i];
        match_tensor(ema, caller, member);
        if (vg_ema_has_own_average(ema, i) && vg_array_unshare(ctx, caller, &member->average) &&
            vg_array_send(ctx, caller, &member->average) && vg_array_send(ctx, caller, values_of(member)))
            ema->parts[count++] = (vg_update_part){
                values_of(member), {&member->average, &no_state, &no_state}, .settings = settings};
    }
    if (count > 0) vg_run_updates(ctx, caller, &(vg_updates){VG_KERNEL_SGD, ema->parts, count});
    vg_flush_device(ctx);
    if (!vg_ok(ctx)) return false;
    start_missing_averages(ema);
    ema->state.updates++;
    return true;
}

static void swap_with_model(vg_averaged *member) {
    vg_array held = member->average;
    member->average = *values_of(member);
    *values_of(member) = held;
}

// A tensor without an average is swapped with a share of itself, so that restoring also undoes any change to
// that.
bool vg_ema_apply(vg_ema *ema) {
    const char *caller = "ema_apply";
    if (!ema || !vg_ema_check(ema, caller)) return false;
    for (int64_t i = 0; i < ema->count && vg_ok(ema->ctx); i++) match_tensor(ema, caller, &ema->members[i]);
    if (!vg_ok(ema->ctx)) return false;
    for (vg_averaged *member = ema->members; member < ema->members + ema->count; member++) {
        if (!member->average.buffer) member->average = vg_array_share(values_of(member));
        swap_with_model(member);
    }
    ema->is_applied = true;
    return true;
}

bool vg_ema_restore(vg_ema *ema) {
    const char *caller = "ema_restore";
    if (!ema || !check_tensors(ema, caller)) return false;
    if (!ema->is_applied)
        return vg_fail(ema->ctx, VG_ERROR_ARGUMENT, "%s: the averages are not applied; see vg_ema_apply",
                       caller);
    for (int64_t i = 0; i < ema->count; i++) {
        const vg_array *former = &ema->members[i].average, *present = values_of(&ema->members[i]);
        if (former->dtype != present->dtype)
            return vg_fail(ema->ctx, VG_ERROR_ARGUMENT,
                           "%s: tensor %" PRId64
                           " of the model was %s when the averages were applied, but is %s now",
                           caller, i, vg_dtype_name(former->dtype), vg_dtype_name(present->dtype));
    }
    for (vg_averaged *member = ema->members; member < ema->members + ema->count; member++) {
        swap_with_model(member);
        if (ema->state.updates == 0 || !is_averaged(ema, member)) vg_array_drop(ema->ctx, &member->average);
    }
    ema->is_applied = false;
    return true;
}

void vg_ema_adopt(vg_ema *ema, const vg_ema_state *state, const vg_array *averages) {
    ema->state = *state;
    for (int64_t i = 0; i < ema->count; i++) {
        vg_array_drop(ema->ctx, &ema->members[i].average);
        ema->members[i].average = vg_array_share(&averages[i]);
    }
    if (state->updates > 0) start_missing_averages(ema);
}
