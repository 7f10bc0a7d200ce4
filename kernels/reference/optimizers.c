// Optimizer updates, and the passes that clip gradients.
#include <math.h>

#include "kernels/reference/kernels.h"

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

void vg_reference_sum_squares(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const double *gradient = vg_input(call, 0);
    for (int64_t i = 0, count = vg_array_numel(&call->in[0]); i < count; i++)
        *vg_output(call, 0) += gradient[i] * gradient[i];
}

void vg_reference_scale(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    for (int64_t i = 0, count = vg_array_numel(&call->out[0]); i < count; i++)
        vg_output(call, 0)[i] *= call->params.update.factor;
}
