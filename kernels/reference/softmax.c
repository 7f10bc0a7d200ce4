// Softmax and the losses built on it. A fibre is the run of classes at one position.
#include <math.h>

#include "kernels/host_checks.h"
#include "kernels/reference/kernels.h"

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
        for (int64_t c = 0; c < f.classes; c++) vg_output(call, 0)[f.first + c * f.step] = probability(&f, c);
    }
}

void vg_reference_softmax_grad(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_axis_view view = vg_view_along(&call->in[0], call->params.along.axis);
    const double *dy = vg_input(call, 0), *y = vg_input(call, 1);
    for (int64_t position = 0; position < view.outer * view.inner; position++) {
        int64_t first = fibre_start(view, position), end = first + view.length * view.inner;
        double expected = 0;
        for (int64_t i = first; i < end; i += view.inner) expected += y[i] * dy[i];
        for (int64_t i = first; i < end; i += view.inner) vg_output(call, 0)[i] = y[i] * (dy[i] - expected);
    }
}

void vg_reference_cross_entropy(vg_context *ctx, const vg_call *call) {
    if (!vg_check_labels(ctx, "cross_entropy", call)) return;
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const int64_t *labels = vg_array_data(&call->in[1]);
    int64_t positions = view.outer * view.inner;
    long double total = 0;
    for (int64_t position = 0; position < positions; position++) {
        fibre f = fibre_at(vg_input(call, 0), view, position);
        total -= log_probability(&f, labels[position]);
    }
    *vg_output(call, 0) = (double)total / (double)positions;
}

void vg_reference_cross_entropy_grad(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const int64_t *labels = vg_array_data(&call->in[1]);
    int64_t positions = view.outer * view.inner;
    double scale = *vg_input(call, 2) / (double)positions;
    for (int64_t position = 0; position < positions; position++) {
        fibre f = fibre_at(vg_input(call, 0), view, position);
        for (int64_t c = 0; c < f.classes; c++)
            vg_output(call, 0)[f.first + c * f.step] = scale * (probability(&f, c) - (labels[position] == c));
    }
}

void vg_reference_dice(vg_context *ctx, const vg_call *call) {
    if (!vg_check_labels(ctx, "soft_dice", call)) return;
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const int64_t *labels = vg_array_data(&call->in[1]);
    int64_t first_class = call->params.dice.first_class;
    double total = 0;
    for (int64_t n = 0; n < view.outer; n++) {
        double *numerator = vg_output(call, 1) + 2 * n * view.length, *denominator = numerator + view.length;
        for (int64_t c = 0; c < view.length; c++) numerator[c] = denominator[c] = call->params.dice.smooth;
        for (int64_t position = n * view.inner; position < (n + 1) * view.inner; position++) {
            fibre f = fibre_at(vg_input(call, 0), view, position);
            for (int64_t c = 0; c < f.classes; c++) denominator[c] += probability(&f, c);
            numerator[labels[position]] += 2 * probability(&f, labels[position]);
            denominator[labels[position]] += 1;
        }
        for (int64_t c = first_class; c < view.length; c++) total += numerator[c] / denominator[c];
    }
    *vg_output(call, 0) = 1 - total / (double)(view.outer * (view.length - first_class));
}

// The derivative of one sample's Dice score for class `c` by that class's probability at one position.
static double dice_slope(const vg_call *call, int64_t sample, int64_t c, int64_t label) {
    int64_t classes = call->in[0].shape.dims[1];
    const double *terms = vg_input(call, 3) + 2 * sample * classes;
    double numerator = terms[c], denominator = terms[classes + c];
    return c < call->params.dice.first_class ? 0 : (2 * (label == c) - numerator / denominator) / denominator;
}

void vg_reference_dice_grad(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    const int64_t *labels = vg_array_data(&call->in[1]);
    double scale = -*vg_input(call, 2) / (double)(view.outer * (view.length - call->params.dice.first_class));
    for (int64_t position = 0; position < view.outer * view.inner; position++) {
        fibre f = fibre_at(vg_input(call, 0), view, position);
        int64_t sample = position / view.inner, label = labels[position];
        double expected = 0;
        for (int64_t c = 0; c < f.classes; c++)
            expected += probability(&f, c) * dice_slope(call, sample, c, label);
        for (int64_t c = 0; c < f.classes; c++)
            vg_output(call, 0)[f.first + c * f.step] =
                scale * probability(&f, c) * (dice_slope(call, sample, c, label) - expected);
    }
}
