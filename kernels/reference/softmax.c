// Softmax and the losses built on it. A fibre is the run of classes at one position.
#include <math.h>

#include "kernels/reference/kernels.h"
#include "kernels/shared/host_checks.h"

typedef struct fibre {
    int64_t first, step, classes;
    double largest, sum; // of the logits, and of exp(logit - largest)
    const double *logits;
} fibre;

static int64_t fibre_start(vg_axis_view view, int64_t position) {
    return position / view.inner * view.length * view.inner + position % view.inner;
}

static fibre fibre_at(const double *logits, vg_axis_view view, int64_t position) {
    fibre f = {fibre_start(view, position), view.inner, view.length, -INFINITY, 0, logits};
    for (int64_t c = 0; c < f.classes; c++) f.largest = fmax(f.largest, logits[f.first + c * f.step]);
    for (int64_t c = 0; c < f.classes; c++) f.sum += exp(logits[f.first + c * f.step] - f.largest);
    return f;
}

static double log_probability(const fibre *f, int64_t c) {
    return f->logits[f->first + c * f->step] - f->largest - log(f->sum);
}

static double probability(const fibre *f, int64_t c) {
    return exp(f->logits[f->first + c * f->step] - f->largest) / f->sum;
}

void vg_reference_softmax(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_axis_view view = vg_view_along(&call->in[0], call->params.along.axis);
    for (int64_t position = 0; position < view.outer * view.inner; position++) {
        fibre f = fibre_at(vg_input(call, 0), view, position);
        for (int64_t c = 0; c < f.classes; c++)
            vg_output(call, 0)[f.first + c * f.step] =
                (call->params.along.logarithm ? log_probability : probability)(&f, c);
    }
}

void vg_reference_softmax_grad(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_axis_view view = vg_view_along(&call->in[0], call->params.along.axis);
    const double *dy = vg_input(call, 0), *y = vg_input(call, 1);
    bool logarithm = call->params.along.logarithm;
    for (int64_t position = 0; position < view.outer * view.inner; position++) {
        int64_t first = fibre_start(view, position), end = first + view.length * view.inner;
        double expected = 0;
        for (int64_t i = first; i < end; i += view.inner) expected += logarithm ? dy[i] : y[i] * dy[i];
        for (int64_t i = first; i < end; i += view.inner)
            vg_output(call, 0)[i] = logarithm ? dy[i] - exp(y[i]) * expected : y[i] * (dy[i] - expected);
    }
}

static double class_weight(const vg_call *call, int64_t c) {
    return vg_input(call, 2) ? vg_input(call, 2)[c] : 1;
}

// How much -log(probability of class c) counts at a position with this label.
static double target(const vg_call *call, int64_t c, int64_t label) {
    double smoothing = call->params.loss.smoothing;
    return class_weight(call, c) *
           ((1 - smoothing) * (c == label) + smoothing / (double)call->in[0].shape.dims[1]);
}

static double probability_of_others(const fibre *f, int64_t label) {
    double sum = 0;
    for (int64_t c = 0; c < f->classes; c++) sum += c == label ? 0 : probability(f, c);
    return sum;
}

void vg_reference_cross_entropy(vg_context *ctx, const vg_call *call) {
    if (!vg_check_labels(ctx, call)) return;
    const vg_class_loss *loss = &call->params.loss;
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const int64_t *labels = vg_array_data(&call->in[1]);
    long double total = 0, total_weight = 0;
    vg_array_fill(ctx, &call->out[0], 0);
    for (int64_t position = 0; position < view.outer * view.inner; position++) {
        int64_t label = labels[position];
        if (label == loss->ignored) continue;
        fibre f = fibre_at(vg_input(call, 0), view, position);
        double focus = pow(probability_of_others(&f, label), loss->gamma), term = 0;
        for (int64_t c = 0; c < f.classes; c++)
            if (c == label || loss->smoothing > 0)
                term -= focus * target(call, c, label) * log_probability(&f, c);
        if (loss->reduction == VG_REDUCTION_NONE) vg_output(call, 0)[position] = term;
        total += term;
        total_weight += class_weight(call, label);
    }
    if (loss->reduction != VG_REDUCTION_MEAN) total_weight = 1;
    if (loss->reduction != VG_REDUCTION_NONE) *vg_output(call, 0) = (double)total / (double)total_weight;
    *vg_output(call, 1) = (double)total_weight;
}

// The derivative of (1 - p)^gamma L by L = -log p.
static double focal_slope(const fibre *f, int64_t label, double gamma) {
    if (gamma == 0) return 1;
    double p = probability(f, label), q = probability_of_others(f, label);
    if (p == 0 || q == 0) return q;
    return pow(q, gamma) * (1 - gamma * p * (q < 0.5 ? log1p(-q) : log(p)) / q);
}

void vg_reference_cross_entropy_grad(vg_context *ctx, const vg_call *call) {
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const int64_t *labels = vg_array_data(&call->in[1]);
    vg_array_fill(ctx, &call->out[0], 0);
    for (int64_t position = 0; position < view.outer * view.inner; position++) {
        int64_t label = labels[position];
        if (label == call->params.loss.ignored) continue;
        fibre f = fibre_at(vg_input(call, 0), view, position);
        double dloss = vg_input(call, 3)[call->params.loss.reduction == VG_REDUCTION_NONE ? position : 0];
        double scale = dloss / *vg_input(call, 4) * focal_slope(&f, label, call->params.loss.gamma), mass = 0;
        for (int64_t c = 0; c < f.classes; c++) mass += target(call, c, label);
        for (int64_t c = 0; c < f.classes; c++)
            vg_output(call, 0)[f.first + c * f.step] =
                scale * (mass * probability(&f, c) - target(call, c, label));
    }
}

void vg_reference_dice(vg_context *ctx, const vg_call *call) {
    if (!vg_check_labels(ctx, call)) return;
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const int64_t *labels = vg_array_data(&call->in[1]);
    const vg_class_loss *loss = &call->params.loss;
    int64_t together = loss->over_batch ? view.outer : 1; // the samples in one score
    double total = 0;
    for (int64_t n = 0; n < view.outer; n += together) {
        double *numerator = vg_output(call, 1) + 2 * n * view.length, *denominator = numerator + view.length;
        for (int64_t c = 0; c < view.length; c++) numerator[c] = denominator[c] = loss->smooth;
        for (int64_t position = n * view.inner; position < (n + together) * view.inner; position++) {
            if (labels[position] == vg_dice_ignored(loss)) continue;
            fibre f = fibre_at(vg_input(call, 0), view, position);
            for (int64_t c = 0; c < f.classes; c++) denominator[c] += probability(&f, c);
            numerator[labels[position]] += 2 * probability(&f, labels[position]);
            denominator[labels[position]] += 1;
        }
        for (int64_t c = loss->first_class; c < view.length; c++) total += numerator[c] / denominator[c];
        // Backwards, so that the first sample's terms are replaced last.
        for (int64_t i = together * 2 * view.length - 1; i >= 0; i--)
            numerator[i] = numerator[i % (2 * view.length)] / (double)together;
    }
    int64_t scores = view.outer / together * (view.length - loss->first_class);
    *vg_output(call, 0) = 1 - total / (double)scores;
}

// The derivative of one sample's Dice score for class `c` by that class's probability at one position.
static double dice_slope(const vg_call *call, int64_t sample, int64_t c, int64_t label) {
    int64_t classes = call->in[0].shape.dims[1];
    const double *terms = vg_input(call, 4) + 2 * sample * classes;
    double numerator = terms[c], denominator = terms[classes + c];
    return c < call->params.loss.first_class ? 0 : (2 * (label == c) - numerator / denominator) / denominator;
}

void vg_reference_dice_grad(vg_context *ctx, const vg_call *call) {
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const int64_t *labels = vg_array_data(&call->in[1]);
    vg_array_fill(ctx, &call->out[0], 0);
    double scale = -*vg_input(call, 3) / (double)(view.outer * (view.length - call->params.loss.first_class));
    for (int64_t position = 0; position < view.outer * view.inner; position++) {
        fibre f = fibre_at(vg_input(call, 0), view, position);
        int64_t sample = position / view.inner, label = labels[position];
        if (label == vg_dice_ignored(&call->params.loss)) continue;
        double expected = 0;
        for (int64_t c = 0; c < f.classes; c++)
            expected += probability(&f, c) * dice_slope(call, sample, c, label);
        for (int64_t c = 0; c < f.classes; c++)
            vg_output(call, 0)[f.first + c * f.step] =
                scale * probability(&f, c) * (dice_slope(call, sample, c, label) - expected);
    }
}
