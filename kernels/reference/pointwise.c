// Elementwise maps, sums, copies and optimizer updates.
#include <math.h>
#include <string.h>

#include "kernels/reference/kernels.h"

void vg_reference_map(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const double *a = vg_input(call, 0), *b = vg_input(call, 1);
    double *y = vg_output(call, 0), constant = call->params.map.constant;
    for (int64_t i = 0, count = vg_array_numel(&call->out[0]); i < count; i++) {
        switch (call->params.map.function) {
        case VG_MAP_ADD: y[i] = a[i] + b[i]; break;
        case VG_MAP_MUL: y[i] = a[i] * b[i]; break;
        case VG_MAP_SCALE: y[i] = a[i] * constant; break;
        case VG_MAP_LEAK: y[i] = b[i] > 0 ? a[i] : a[i] * constant; break;
        }
    }
}

static double sum_of(const double *values, int64_t count) {
    long double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += values[i];
    return (double)sum;
}

void vg_reference_sum(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    *vg_output(call, 0) = sum_of(vg_input(call, 0), vg_array_numel(&call->in[0])) * call->params.factor;
}

void vg_reference_spread(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    double *y = vg_output(call, 0), value = *vg_input(call, 0) * call->params.factor;
    for (int64_t i = 0, count = vg_array_numel(&call->out[0]); i < count; i++) y[i] = value;
}

void vg_reference_channel_sum(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    double *sums = vg_output(call, 0);
    for (int64_t c = 0; c < view.length; c++) {
        sums[c] = 0;
        for (int64_t n = 0; n < view.outer; n++)
            sums[c] += sum_of(vg_input(call, 0) + (n * view.length + c) * view.inner, view.inner);
    }
}

// Copies between `part` and the range of `whole` that begins at `start` along the axis.
static void copy_part(const vg_array *whole, const vg_array *part, int axis, int64_t start, bool into_whole) {
    vg_axis_view view = vg_view_along(part, axis);
    int64_t step = view.inner * vg_dtype_size(part->dtype);
    for (int64_t outer = 0; outer < view.outer; outer++) {
        char *in_whole = (char *)vg_array_data(whole) + (outer * whole->shape.dims[axis] + start) * step;
        char *in_part = (char *)vg_array_data(part) + outer * view.length * step;
        memcpy(into_whole ? in_whole : in_part, into_whole ? in_part : in_whole, (size_t)(view.length * step));
    }
}

void vg_reference_concat(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    int axis = call->params.along.axis;
    int64_t start = 0;
    for (int i = 0; i < VG_MAX_INPUTS && vg_array_present(&call->in[i]); i++) {
        copy_part(&call->out[0], &call->in[i], axis, start, true);
        start += call->in[i].shape.dims[axis];
    }
}

void vg_reference_slice(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    copy_part(&call->in[0], &call->out[0], call->params.along.axis, call->params.along.start, false);
}

void vg_reference_sgd(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_update *u = &call->params.update;
    double *parameter = vg_output(call, 0), *velocity = vg_output(call, 1);
    for (int64_t i = 0, count = vg_array_numel(&call->out[0]); i < count; i++) {
        double direction = vg_input(call, 0)[i] + u->weight_decay * parameter[i];
        if (velocity) {
            velocity[i] = u->momentum * velocity[i] + direction;
            direction = u->nesterov ? direction + u->momentum * velocity[i] : velocity[i];
        }
        parameter[i] -= u->learning_rate * direction;
    }
}

void vg_reference_adamw(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_update *u = &call->params.update;
    double *parameter = vg_output(call, 0), *mean = vg_output(call, 1), *square = vg_output(call, 2);
    double mean_bias = 1 - pow(u->momentum, (double)u->step), square_bias = 1 - pow(u->beta2, (double)u->step);
    for (int64_t i = 0, count = vg_array_numel(&call->out[0]); i < count; i++) {
        double gradient = vg_input(call, 0)[i];
        if (u->coupled_decay)
            gradient += u->weight_decay * parameter[i];
        else
            parameter[i] *= 1 - u->learning_rate * u->weight_decay;
        mean[i] = u->momentum * mean[i] + (1 - u->momentum) * gradient;
        square[i] = u->beta2 * square[i] + (1 - u->beta2) * gradient * gradient;
        parameter[i] -= u->learning_rate * (mean[i] / mean_bias) / (sqrt(square[i] / square_bias) + u->eps);
    }
}
