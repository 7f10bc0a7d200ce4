// Optimizers. State is allocated when the optimizer is made, so that every step uses memory as the first did.
#include "nn/optim/optimizer.h"

#include <inttypes.h>
#include <math.h>

#include "core/backend/device.h"
#include "core/options.h"
#include "voxgrad/autograd.h"

static int64_t optimizer_bytes(int64_t count) {
    return (int64_t)sizeof(vg_optimizer) + count * (int64_t)(sizeof(vg_optimized) + sizeof(vg_update_part));
}

static void destroy(vg_resource *resource) {
    vg_optimizer *optimizer = (vg_optimizer *)resource;
    vg_context *ctx = optimizer->ctx;
    for (int64_t i = 0; i < optimizer->count; i++)
        for (int state = 0; state < VG_MOST_STATES; state++)
            vg_array_drop(ctx, &optimizer->members[i].states[state]);
    vg_places_free(ctx, &optimizer->places);
    vg_resource_remove(ctx, resource);
    vg_give_record(ctx, optimizer, optimizer_bytes(optimizer->count));
}

void vg_optimizer_destroy(vg_optimizer *optimizer) {
    if (optimizer) destroy(&optimizer->resource);
}

static vg_slot *slot_of(const vg_optimizer *optimizer, int64_t index) {
    vg_tensor parameter = optimizer->members[index].parameter;
    char name[40] = "";
    if (!vg_is_valid(parameter) || parameter.context != optimizer->ctx)
        snprintf(name, sizeof name, "parameter %" PRId64, index);
    return vg_use(optimizer->ctx, parameter, optimizer->name, name);
}

// Gives a parameter the state that it lacks, and brings all of it into the parameter's type and layout.
static void prepare_state(const vg_optimizer *optimizer, vg_optimized *m, const vg_array *parameter) {
    vg_context *ctx = optimizer->ctx;
    for (int i = 0; i < optimizer->state_count && vg_ok(ctx); i++) {
        vg_array state = m->states[i].buffer ? vg_converted(ctx, optimizer->name, &m->states[i],
                                                            parameter->dtype, parameter->layout)
                                             : vg_array_like(parameter);
        if (!m->states[i].buffer && vg_array_allocate(ctx, optimizer->name, &state))
            vg_array_fill(ctx, &state, 0);
        if (!state.buffer) return;
        vg_array_drop(ctx, &m->states[i]);
        m->states[i] = state;
        vg_array_send(ctx, optimizer->name, &state);
    }
    vg_array_send(ctx, optimizer->name, parameter);
}

static bool prepare_trainable(vg_optimizer *optimizer) {
    for (int64_t i = 0; i < optimizer->count; i++) {
        const vg_slot *slot = slot_of(optimizer, i);
        if (slot && slot->history) prepare_state(optimizer, &optimizer->members[i], &slot->array);
    }
    return vg_ok(optimizer->ctx);
}

static void index_members(vg_optimizer *optimizer) {
    vg_context *ctx = optimizer->ctx;
    optimizer->places = vg_places_allocate(ctx, optimizer->name, optimizer->count);
    bool any_trainable = false;
    for (int64_t i = 0; i < optimizer->count; i++) {
        const vg_slot *slot = slot_of(optimizer, i);
        if (!slot) return;
        any_trainable |= slot->history != NULL;
        if (slot->history && !vg_leaf_of(slot))
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: parameter %" PRId64 " is the result of an op, not a leaf",
                    optimizer->name, i);
        int64_t first = vg_places_add(&optimizer->places, optimizer->members[i].parameter, i);
        if (first != i)
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: parameters %" PRId64 " and %" PRId64 " are the same tensor",
                    optimizer->name, first, i);
    }
    if (!any_trainable)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: no parameter requires a gradient; see vg_set_requires_grad",
                optimizer->name);
}

static vg_optimizer *create(vg_context *ctx, vg_kernel kernel, vg_tensors parameters, vg_update settings,
                            int state_count) {
    const char *name = settings.coupled_decay ? "adam" : vg_signature_of(kernel)->name;
    if (!vg_check_int(ctx, name, "the number of parameters", parameters.items ? parameters.count : 0, 1,
                      INT32_MAX) ||
        !vg_check_real(ctx, name, "learning_rate", settings.learning_rate, VG_NOT_NEGATIVE) ||
        !vg_check_real(ctx, name, "weight_decay", settings.weight_decay, VG_NOT_NEGATIVE) || !parameters.items)
        return NULL;
    vg_optimizer *optimizer = vg_take_record(ctx, optimizer_bytes(parameters.count), name);
    if (!optimizer) return NULL;
    *optimizer = (vg_optimizer){.ctx = ctx,
                                .name = name,
                                .kernel = kernel,
                                .settings = settings,
                                .state_count = state_count,
                                .parts = (vg_update_part *)(optimizer->members + parameters.count),
                                .count = parameters.count};
    vg_resource_add(ctx, &optimizer->resource, destroy);
    for (int64_t i = 0; i < parameters.count; i++)
        optimizer->members[i] =
            (vg_optimized){parameters.items[i], .rate_factor = 1, .weight_decay = settings.weight_decay};
    index_members(optimizer);
    if (prepare_trainable(optimizer)) return optimizer;
    vg_optimizer_destroy(optimizer);
    return NULL;
}

vg_optimizer *vg_sgd(vg_context *ctx, vg_tensors parameters, double learning_rate,
                     const vg_sgd_options *options) {
    vg_sgd_options given = options ? *options : (vg_sgd_options){0};
    vg_update settings = {learning_rate, vg_real_option(given.weight_decay, 0),
                          .momentum = vg_real_option(given.momentum, 0), .nesterov = given.nesterov};
    VG_CHECK_RESERVED(ctx, "sgd", &given);
    vg_check_real(ctx, "sgd", "momentum", settings.momentum, VG_NOT_NEGATIVE);
    if (settings.nesterov && settings.momentum == 0)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "sgd: nesterov needs a momentum above 0");
    return create(ctx, VG_KERNEL_SGD, parameters, settings, settings.momentum != 0);
}

static vg_optimizer *create_adam(vg_context *ctx, vg_tensors parameters, vg_update settings,
                                 const vg_adam_options *options) {
    const char *name = settings.coupled_decay ? "adam" : "adamw";
    vg_adam_options given = options ? *options : (vg_adam_options){0};
    settings.momentum = vg_real_option(given.beta1, 0.9);
    settings.beta2 = vg_real_option(given.beta2, 0.999);
    settings.eps = vg_real_option(given.eps, 1e-8);
    VG_CHECK_RESERVED(ctx, name, &given);
    vg_check_real(ctx, name, "beta1", settings.momentum, VG_FRACTION);
    vg_check_real(ctx, name, "beta2", settings.beta2, VG_FRACTION);
    vg_check_real(ctx, name, "eps", settings.eps, VG_NOT_NEGATIVE);
    return create(ctx, VG_KERNEL_ADAMW, parameters, settings, 2);
}

vg_optimizer *vg_adamw(vg_context *ctx, vg_tensors parameters, double learning_rate, double weight_decay,
                       const vg_adam_options *options) {
    return create_adam(ctx, parameters, (vg_update){learning_rate, weight_decay, .coupled_decay = false},
                       options);
}

vg_optimizer *vg_adam(vg_context *ctx, vg_tensors parameters, double learning_rate, double weight_decay,
                      const vg_adam_options *options) {
    return create_adam(ctx, parameters, (vg_update){learning_rate, weight_decay, .coupled_decay = true},
                       options);
}

static vg_optimized *member_for(vg_optimizer *optimizer, vg_tensor parameter) {
    int64_t place = vg_places_find(&optimizer->places, parameter);
    return place < 0 ? NULL : &optimizer->members[place];
}

bool vg_optimizer_set_group(vg_optimizer *optimizer, vg_tensors parameters, const vg_group_options *options) {
    if (!optimizer) return false;
    const char *caller = "optimizer_set_group";
    vg_context *ctx = optimizer->ctx;
    vg_group_options given = options ? *options : (vg_group_options){0};
    double rate_factor = vg_real_option(given.rate_factor, 1);
    double weight_decay = vg_real_option(given.weight_decay, optimizer->settings.weight_decay);
    VG_CHECK_RESERVED(ctx, caller, &given);
    vg_check_real(ctx, caller, "rate_factor", rate_factor, VG_NOT_NEGATIVE);
    vg_check_real(ctx, caller, "weight_decay", weight_decay, VG_NOT_NEGATIVE);
    vg_check_int(ctx, caller, "the number of parameters", parameters.items ? parameters.count : 0, 1,
                 INT32_MAX);
    for (int64_t i = 0; parameters.items && i < parameters.count && vg_ok(ctx); i++)
        if (!member_for(optimizer, parameters.items[i]))
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: parameter %" PRId64 " is not one of the optimizer's", caller,
                    i);
    for (int64_t i = 0; parameters.items && i < parameters.count && vg_ok(ctx); i++) {
        vg_optimized *m = member_for(optimizer, parameters.items[i]);
        m->rate_factor = rate_factor;
        m->weight_decay = weight_decay;
    }
    return vg_ok(ctx);
}

static vg_array *gradient_of(const vg_slot *slot) {
    vg_node *leaf = slot ? vg_leaf_of(slot) : NULL;
    return leaf && leaf->grad.buffer ? &leaf->grad : NULL;
}

// All that can fail for lack of memory, so that a step changes every parameter or none.
static void prepare_update(vg_optimizer *optimizer, int64_t index) {
    vg_context *ctx = optimizer->ctx;
    vg_slot *slot = slot_of(optimizer, index);
    vg_array *gradient = gradient_of(slot);
    for (int i = 0; slot && vg_is_quantized(slot->array.dtype) && i < VG_MOST_STATES;
         i++) // quantized since the last step
        vg_array_drop(ctx, &optimizer->members[index].states[i]);
    if (!gradient || !vg_array_unshare(ctx, optimizer->name, &slot->array)) return;
    prepare_state(optimizer, &optimizer->members[index], &slot->array);
    vg_array matching = vg_converted(ctx, optimizer->name, gradient, slot->array.dtype, slot->array.layout);
    if (!matching.buffer) return;
    vg_array_drop(ctx, gradient);
    *gradient = matching;
    vg_array_send(ctx, optimizer->name, gradient);
}

static vg_update_part part_of(const vg_optimizer *optimizer, int64_t index, vg_update settings) {
    const vg_optimized *m = &optimizer->members[index];
    const vg_slot *slot = slot_of(optimizer, index);
    settings.step = m->steps + 1;
    settings.learning_rate *= m->rate_factor;
    settings.weight_decay = m->weight_decay;
    return (vg_update_part){
        gradient_of(slot), {slot ? &slot->array : NULL, &m->states[0], &m->states[1]}, .settings = settings};
}

// If a device refuses some of the work, those gradients stay, so that repeating the step finishes it.
static void update_all(vg_optimizer *optimizer, vg_update settings) {
    for (int64_t i = 0; i < optimizer->count; i++) optimizer->parts[i] = part_of(optimizer, i, settings);
    vg_run_updates(optimizer->ctx, optimizer->name,
                   &(vg_updates){optimizer->kernel, optimizer->parts, optimizer->count});
    for (int64_t i = 0; i < optimizer->count; i++) {
        if (!optimizer->parts[i].is_done) continue;
        optimizer->members[i].steps++;
        vg_array_drop(optimizer->ctx, (vg_array *)optimizer->parts[i].gradient);
    }
}

bool vg_optimizer_step(vg_optimizer *optimizer) {
    if (!optimizer) return false;
    vg_update settings = optimizer->settings;
    settings.learning_rate = vg_optimizer_learning_rate(optimizer);
    settings.momentum =
        vg_scheduled_momentum(&optimizer->schedule, optimizer->schedule_step, settings.momentum);
    for (int64_t i = 0; i < optimizer->count; i++) prepare_update(optimizer, i);
    update_all(optimizer, settings);
    vg_flush_device(optimizer->ctx);
    if (vg_ok(optimizer->ctx)) optimizer->schedule_step++;
    return vg_ok(optimizer->ctx);
}

void vg_optimizer_clear_grads(vg_optimizer *optimizer) {
    for (int64_t i = 0; optimizer && i < optimizer->count; i++) vg_clear_grad(optimizer->members[i].parameter);
}

double vg_optimizer_learning_rate(const vg_optimizer *optimizer) {
    return optimizer ? vg_scheduled_rate(&optimizer->schedule, optimizer->schedule_step,
                                         optimizer->settings.learning_rate)
                     : NAN;
}

bool vg_optimizer_set_learning_rate(vg_optimizer *optimizer, double learning_rate) {
    if (!optimizer ||
        !vg_check_real(optimizer->ctx, optimizer->name, "learning_rate", learning_rate, VG_NOT_NEGATIVE))
        return false;
    optimizer->settings.learning_rate = learning_rate;
    return true;
}

static bool start_schedule(vg_optimizer *optimizer, const vg_schedule *schedule) {
    if (vg_schedule_sets_momentum(schedule) && optimizer->state_count == 0) optimizer->state_count = 1;
    if (!prepare_trainable(optimizer)) return false;
    optimizer->schedule = *schedule;
    optimizer->schedule_step = 0;
    return true;
}

bool vg_schedule_one_cycle(vg_optimizer *optimizer, int64_t steps, const vg_one_cycle_options *options) {
    vg_schedule schedule;
    return optimizer && vg_make_one_cycle(optimizer->ctx, steps, options, &schedule) &&
           start_schedule(optimizer, &schedule);
}

bool vg_schedule_cosine(vg_optimizer *optimizer, int64_t steps, const vg_decay_options *options) {
    vg_schedule schedule = {VG_COSINE, .steps = steps};
    return optimizer && vg_make_decay(optimizer->ctx, "schedule_cosine", options, &schedule) &&
           start_schedule(optimizer, &schedule);
}

bool vg_schedule_polynomial(vg_optimizer *optimizer, int64_t steps, double power,
                            const vg_decay_options *options) {
    const char *caller = "schedule_polynomial";
    vg_schedule schedule = {VG_POLYNOMIAL, steps, .power = power};
    return optimizer && vg_check_real(optimizer->ctx, caller, "power", power, VG_POSITIVE) &&
           vg_make_decay(optimizer->ctx, caller, options, &schedule) && start_schedule(optimizer, &schedule);
}

bool vg_schedule_warmup(vg_optimizer *optimizer, int64_t steps) {
    return optimizer && vg_check_int(optimizer->ctx, "schedule_warmup", "steps", steps, 0, INT64_MAX) &&
           start_schedule(optimizer, &(vg_schedule){.decay.warmup_steps = steps});
}
