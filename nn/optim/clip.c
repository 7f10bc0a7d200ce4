// Gradient clipping: one pass over all gradients for their norm, and another to scale them. The norm goes to
// the caller, so a device is waited for once, between the two.
#include <math.h>

#include "core/options.h"
#include "graph/node.h"
#include "nn/tensor_places.h"
#include "voxgrad/optim.h"

static const char *const caller = "clip_grad_norm";
static const vg_array absent;

// Neither kernel cares for the order of the elements, so they get each gradient as a flat view.
typedef struct clipping {
    vg_context *ctx;
    vg_tensors parameters;
    vg_array *views;
    vg_update_part *parts;
    vg_tensor_places places; // a parameter that is listed twice is scaled once
} clipping;

static bool check_arguments(vg_context *ctx, vg_tensors parameters, double max_norm) {
    if (!vg_check_int(ctx, caller, "the number of parameters", parameters.items ? parameters.count : 0, 1,
                      INT32_MAX) ||
        !parameters.items)
        return false;
    for (int64_t i = 0; i < parameters.count; i++) vg_use(ctx, parameters.items[i], caller, "a parameter");
    return max_norm == INFINITY ? vg_ok(ctx) : vg_check_real(ctx, caller, "max_norm", max_norm, VG_POSITIVE);
}

static vg_array *gradient_of(const clipping *c, int64_t index) {
    const vg_slot *slot = vg_use(c->ctx, c->parameters.items[index], caller, "a parameter");
    vg_node *leaf = slot ? vg_leaf_of(slot) : NULL;
    return leaf && leaf->grad.buffer ? &leaf->grad : NULL;
}

static const vg_array *view_of(const clipping *c, int64_t index, const vg_array *gradient) {
    if (!gradient || !vg_array_send(c->ctx, caller, gradient)) return NULL;
    c->views[index] =
        (vg_array){VG_SHAPE(vg_array_numel(gradient)), gradient->dtype, .buffer = gradient->buffer};
    return &c->views[index];
}

static double total_norm(const clipping *c) {
    vg_array total = vg_array_spec(VG_F64, VG_SCALAR);
    if (!vg_array_allocate(c->ctx, caller, &total)) return NAN;
    vg_array_fill(c->ctx, &total, 0);
    vg_array_send(c->ctx, caller, &total);
    for (int64_t i = 0; i < c->parameters.count; i++)
        c->parts[i] = (vg_update_part){view_of(c, i, gradient_of(c, i)), .out = {&total, &absent, &absent}};
    vg_run_updates(c->ctx, caller, &(vg_updates){VG_KERNEL_SUM_SQUARES, c->parts, c->parameters.count});
    double squares =
        vg_ok(c->ctx) && vg_array_fetch(c->ctx, caller, &total) ? *(double *)vg_array_data(&total) : NAN;
    vg_array_drop(c->ctx, &total);
    return sqrt(squares);
}

// Nothing else may see the gradient change, not even a tape that saved it.
static bool make_private(vg_context *ctx, vg_array *gradient) {
    vg_array saved = gradient->buffer->tape_references ? vg_array_share(gradient) : absent;
    bool is_private = vg_array_unshare(ctx, caller, gradient);
    vg_array_drop(ctx, &saved);
    return is_private;
}

// All that needs memory comes first, so running out of it changes no gradient.
static void scale_all(const clipping *c, double factor) {
    for (int64_t i = 0; i < c->parameters.count; i++) {
        bool is_repeated = vg_places_add(&c->places, c->parameters.items[i], i) != i;
        vg_array *gradient = is_repeated ? NULL : gradient_of(c, i);
        const vg_array *view = gradient && make_private(c->ctx, gradient) ? view_of(c, i, gradient) : NULL;
        c->parts[i] = (vg_update_part){view, {view, &absent, &absent}, .settings.factor = factor};
    }
    vg_run_updates(c->ctx, caller, &(vg_updates){VG_KERNEL_SCALE, c->parts, c->parameters.count});
}

double vg_clip_grad_norm(vg_context *ctx, vg_tensors parameters, double max_norm) {
    if (!check_arguments(ctx, parameters, max_norm)) return NAN;
    int64_t bytes = parameters.count * (int64_t)(sizeof(vg_array) + sizeof(vg_update_part));
    vg_array *views = vg_take_record(ctx, bytes, caller);
    if (!views) return NAN;
    clipping c = {ctx, parameters, views, (vg_update_part *)(views + parameters.count),
                  vg_places_allocate(ctx, caller, parameters.count)};
    double norm = total_norm(&c), factor = max_norm / (norm + 1e-6);
    if (isfinite(norm) && factor < 1) scale_all(&c, factor);
    vg_places_free(ctx, &c.places);
    vg_give_record(ctx, views, bytes);
    return vg_ok(ctx) ? norm : NAN;
}
