// Instance normalisation.
#include <math.h>

#include "kernels/reference/kernels.h"

void vg_reference_norm(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const double *weight = vg_input(call, 1), *bias = vg_input(call, 2);
    for (int64_t n = 0; n < view.outer; n++) {
        for (int64_t c = 0; c < view.length; c++) {
            int64_t first = (n * view.length + c) * view.inner;
            const double *x = vg_input(call, 0) + first;
            double mean = 0, variance = 0, *y = vg_output(call, 0) + first;
            for (int64_t i = 0; i < view.inner; i++) mean += x[i];
            mean /= (double)view.inner;
            for (int64_t i = 0; i < view.inner; i++) variance += (x[i] - mean) * (x[i] - mean);
            double inverse_deviation = 1 / sqrt(variance / (double)view.inner + call->params.eps);
            for (int64_t i = 0; i < view.inner; i++)
                y[i] = (x[i] - mean) * inverse_deviation * (weight ? weight[c] : 1) + (bias ? bias[c] : 0);
            vg_output(call, 1)[2 * n * view.length + c] = mean;
            vg_output(call, 1)[(2 * n + 1) * view.length + c] = inverse_deviation;
        }
    }
}

void vg_reference_norm_grad(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const double *statistics = vg_input(call, 2), *weight = vg_input(call, 3);
    double *dx = vg_output(call, 0), *dweight = vg_output(call, 1), *dbias = vg_output(call, 2);
    for (int64_t n = 0; n < view.outer; n++) {
        for (int64_t c = 0; c < view.length; c++) {
            int64_t first = (n * view.length + c) * view.inner;
            const double *dy = vg_input(call, 0) + first, *x = vg_input(call, 1) + first;
            double mean = statistics[2 * n * view.length + c];
            double inverse_deviation = statistics[(2 * n + 1) * view.length + c];
            double sum = 0, weighted_sum = 0;
            for (int64_t i = 0; i < view.inner; i++) {
                sum += dy[i];
                weighted_sum += dy[i] * (x[i] - mean) * inverse_deviation;
            }
            if (dweight) dweight[c] = (n ? dweight[c] : 0) + weighted_sum;
            if (dbias) dbias[c] = (n ? dbias[c] : 0) + sum;
            for (int64_t i = 0; dx && i < view.inner; i++) {
                double normalised = (x[i] - mean) * inverse_deviation;
                double centred = dy[i] - (sum + normalised * weighted_sum) / (double)view.inner;
                dx[first + i] = centred * inverse_deviation * (weight ? weight[c] : 1);
            }
        }
    }
}
