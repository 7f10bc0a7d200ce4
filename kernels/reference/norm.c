// Normalisation. A set is the elements that share a mean and a variance.
#include <math.h>

#include "kernels/reference/kernels.h"

typedef struct set {
    vg_axis_view view;
    int64_t sample, channel, channels; // the first sample and channel, and the channels per sample
    int64_t size;
} set;

static int64_t count_sets(const vg_call *call) {
    const int64_t *dims = call->in[0].shape.dims;
    return (call->params.norm.over_batch ? 1 : dims[0]) * dims[1] / call->params.norm.group;
}

static set set_at(const vg_call *call, int64_t index) {
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    int64_t group = call->params.norm.group, samples = call->params.norm.over_batch ? view.outer : 1;
    return (set){view, index * group / view.length, index * group % view.length, group,
                 samples * group * view.inner};
}

static int64_t channel_of(const set *s, int64_t member) {
    return s->channel + member / s->view.inner % s->channels;
}

static int64_t element_of(const set *s, int64_t member) {
    int64_t sample = s->sample + member / s->view.inner / s->channels;
    return (sample * s->view.length + channel_of(s, member)) * s->view.inner + member % s->view.inner;
}

static double value_or(const double *values, int64_t index, double absent) {
    return values ? values[index] : absent;
}

void vg_reference_norm(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_norm *norm = &call->params.norm;
    const double *x = vg_input(call, 0), *weight = vg_input(call, 1), *bias = vg_input(call, 2);
    for (int64_t index = 0; index < count_sets(call); index++) {
        set s = set_at(call, index);
        double sum = 0, squares = 0, size = (double)s.size;
        for (int64_t i = 0; i < s.size; i++) sum += x[element_of(&s, i)];
        double mean = norm->fixed ? vg_input(call, 3)[s.channel] : sum / size;
        for (int64_t i = 0; i < s.size; i++) squares += pow(x[element_of(&s, i)] - mean, 2);
        double variance = norm->fixed ? vg_input(call, 4)[s.channel] : squares / size;
        double inverse_deviation = 1 / sqrt(variance + norm->eps);
        for (int64_t i = 0; i < s.size; i++) {
            int64_t e = element_of(&s, i), c = channel_of(&s, i);
            vg_output(call, 0)[e] =
                (x[e] - mean) * inverse_deviation * value_or(weight, c, 1) + value_or(bias, c, 0);
        }
        for (int64_t c = s.channel; c < s.channel + s.channels; c++) {
            vg_output(call, 1)[2 * s.sample * s.view.length + c] = mean;
            vg_output(call, 1)[(2 * s.sample + 1) * s.view.length + c] = inverse_deviation;
            if (!vg_output(call, 2)) continue;
            vg_output(call, 2)[c] = mean;
            vg_output(call, 2)[s.view.length + c] = squares / (size - 1);
        }
    }
}

void vg_reference_norm_grad(vg_context *ctx, const vg_call *call) {
    const double *dy = vg_input(call, 0), *x = vg_input(call, 1), *weight = vg_input(call, 3);
    double *dx = vg_output(call, 0), *dweight = vg_output(call, 1), *dbias = vg_output(call, 2);
    if (dweight) vg_array_fill(ctx, &call->out[1], 0);
    if (dbias) vg_array_fill(ctx, &call->out[2], 0);
    for (int64_t index = 0; index < count_sets(call); index++) {
        set s = set_at(call, index);
        const double *statistics = vg_input(call, 2) + 2 * s.sample * s.view.length + s.channel;
        double mean = statistics[0], inverse_deviation = statistics[s.view.length], sum = 0, weighted_sum = 0;
        for (int64_t i = 0; i < s.size; i++) {
            int64_t e = element_of(&s, i), c = channel_of(&s, i);
            double normalised = (x[e] - mean) * inverse_deviation;
            sum += dy[e] * value_or(weight, c, 1);
            weighted_sum += dy[e] * value_or(weight, c, 1) * normalised;
            if (dweight) dweight[c] += dy[e] * normalised;
            if (dbias) dbias[c] += dy[e];
        }
        for (int64_t i = 0; dx && i < s.size; i++) {
            int64_t e = element_of(&s, i);
            double through_statistics =
                (sum + (x[e] - mean) * inverse_deviation * weighted_sum) / (double)s.size;
            dx[e] = inverse_deviation * (dy[e] * value_or(weight, channel_of(&s, i), 1) -
                                         (call->params.norm.fixed ? 0 : through_statistics));
        }
    }
}

void vg_reference_track_moments(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    double momentum = call->params.norm.momentum;
    for (int which = 0; which < 2; which++) {
        double *running = vg_output(call, which);
        for (int64_t c = 0, channels = vg_array_numel(&call->out[0]); c < channels; c++)
            running[c] = (1 - momentum) * running[c] + momentum * vg_input(call, 0)[which * channels + c];
    }
}

void vg_reference_row_norm(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    int64_t length = call->in[0].shape.dims[1];
    for (int64_t row = 0; row < call->in[0].shape.dims[0]; row++) {
        const double *x = vg_input(call, 0) + row * length;
        double sum = 0, squares = 0;
        for (int64_t i = 0; i < length; i++) sum += x[i];
        double mean = vg_output(call, 1)[2 * row] = sum / (double)length;
        for (int64_t i = 0; i < length; i++) squares += (x[i] - mean) * (x[i] - mean);
        double inverse_deviation = vg_output(call, 1)[2 * row + 1] =
            1 / sqrt(squares / (double)length + call->params.norm.eps);
        for (int64_t i = 0; i < length; i++)
            vg_output(call, 0)[row * length + i] =
                (x[i] - mean) * inverse_deviation * value_or(vg_input(call, 1), i, 1) +
                value_or(vg_input(call, 2), i, 0);
    }
}

void vg_reference_row_norm_grad(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    int64_t length = call->in[0].shape.dims[1];
    const double *weight = vg_input(call, 3);
    double *dx = vg_output(call, 0), *products = vg_output(call, 1);
    for (int64_t row = 0; row < call->in[0].shape.dims[0]; row++) {
        const double *dy = vg_input(call, 0) + row * length, *x = vg_input(call, 1) + row * length;
        double mean = vg_input(call, 2)[2 * row], inverse_deviation = vg_input(call, 2)[2 * row + 1];
        double sum = 0, weighted_sum = 0;
        for (int64_t i = 0; i < length; i++) {
            sum += dy[i] * value_or(weight, i, 1);
            weighted_sum += dy[i] * value_or(weight, i, 1) * (x[i] - mean) * inverse_deviation;
        }
        for (int64_t i = 0; i < length; i++) {
            double normalised = (x[i] - mean) * inverse_deviation;
            if (products) products[row * length + i] = dy[i] * normalised;
            if (dx)
                dx[row * length + i] = inverse_deviation * (dy[i] * value_or(weight, i, 1) -
                                                            (sum + normalised * weighted_sum) / (double)length);
        }
    }
}
