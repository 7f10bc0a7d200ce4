// Going forward, an infinity can be meant, as in a mask, so it is only remembered to explain a later NaN. In a
// gradient it never is.
#include "graph/debug/nan.h"

#include <inttypes.h>
#include <math.h>

#include "voxgrad/autograd.h"

static const char *const caller = "detect_nan";

typedef enum flaw { FINITE, INFINITE, NOT_A_NUMBER } flaw;
static const char *const flaw_names[] = {[INFINITE] = "an infinity", [NOT_A_NUMBER] = "NaN"};

typedef struct finding {
    flaw worst;
    int64_t index; // of the first element that has it, in row-major order
} finding;

bool vg_set_detect_nan(vg_context *ctx, bool enabled) {
    if (!ctx) return false;
    bool previous = ctx->tape.detects_nan;
    ctx->tape.detects_nan = enabled;
    ctx->tape.infinity_source[0] = '\0';
    return previous;
}

static finding inspect(vg_context *ctx, const vg_array *array) {
    finding found = {FINITE, 0};
    if (!ctx->tape.detects_nan || !vg_ok(ctx) || !array->buffer || !vg_is_floating(array->dtype)) return found;
    vg_array planar = vg_array_on_host(ctx, caller, array, VG_F64);
    const double *values = vg_array_data(&planar);
    for (int64_t i = 0, count = values ? vg_array_numel(array) : 0; i < count; i++) {
        flaw kind = isfinite(values[i]) ? FINITE : isnan(values[i]) ? NOT_A_NUMBER : INFINITE;
        if (kind > found.worst) found = (finding){kind, i};
    }
    vg_array_drop(ctx, &planar);
    return found;
}

void vg_detect_in_output(vg_context *ctx, const vg_op_rule *rule, const vg_array *inputs, int count,
                         const vg_array *output) {
    finding result = inspect(ctx, output), given = {FINITE, 0};
    if (result.worst == FINITE) return;
    int culprit = 0;
    for (int i = 0; i < count; i++) {
        finding found = inspect(ctx, &inputs[i]);
        if (found.worst <= given.worst) continue;
        given = found;
        culprit = i;
    }
    char *source = ctx->tape.infinity_source, cause[256] = "its inputs are finite";
    if (result.worst == INFINITE) {
        if (given.worst == FINITE) snprintf(source, sizeof ctx->tape.infinity_source, "%s", rule->name);
        return;
    }
    bool traced = given.worst == INFINITE && *source;
    if (given.worst != FINITE)
        snprintf(cause, sizeof cause, "its input \"%s\" has %s at element %" PRId64 "%s%s",
                 vg_name_of_input(rule, culprit).text, flaw_names[given.worst], given.index,
                 traced ? ", and the last op to make an infinity from finite inputs was " : "",
                 traced ? source : "");
    vg_fail(ctx, VG_ERROR_NAN, "%s: forward produced NaN at element %" PRId64 " of its output %s; %s",
            rule->name, result.index, vg_show_shape(&output->shape).text, cause);
}

void vg_detect_in_gradient(vg_context *ctx, const vg_node *node, int index, const vg_array *grad, bool summed) {
    finding found = inspect(ctx, grad);
    if (found.worst != FINITE)
        vg_fail(ctx, VG_ERROR_NAN,
                "%s: backward produced %s at element %" PRId64 " of the gradient of its input \"%s\" %s%s",
                node->rule->name, flaw_names[found.worst], found.index,
                vg_name_of_input(node->rule, index).text, vg_show_shape(&grad->shape).text,
                summed ? ", once added to that from other ops" : "");
}

void vg_detect_in_first_gradient(vg_context *ctx, const vg_array *grad) {
    finding found = inspect(ctx, grad);
    if (found.worst != FINITE)
        vg_fail(ctx, VG_ERROR_NAN, "backward: the given gradient %s has %s at element %" PRId64,
                vg_show_shape(&grad->shape).text, flaw_names[found.worst], found.index);
}
