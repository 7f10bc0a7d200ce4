// Reductions over axes.
#include <math.h>

#include "kernels/reference/kernels.h"

void vg_reference_reduce(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_shape *whole = &call->in[0].shape, *kept = &call->out[0].shape;
    vg_shape reduced = *whole;
    for (int axis = 0; axis < whole->rank; axis++) reduced.dims[axis] /= kept->dims[axis];
    const double *x = vg_input(call, 0);
    for (int64_t i = 0, terms = vg_shape_numel(&reduced); i < vg_shape_numel(kept); i++) {
        int64_t index[VG_MAX_RANK] = {0}, offset[VG_MAX_RANK] = {0};
        vg_unravel(kept, i, index);
        int64_t first = vg_ravel(whole, index);
        long double sum = 0;
        double largest = -INFINITY;
        for (int64_t j = 0; j < terms; j++) {
            vg_unravel(&reduced, j, offset);
            double value = x[first + vg_ravel(whole, offset)];
            sum += value;
            if (value > largest || isnan(value)) largest = value;
        }
        vg_output(call, 0)[i] =
            call->params.reduce.takes_max ? largest : (double)sum / call->params.reduce.divisor;
    }
}

void vg_reference_argmax(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    vg_axis_view view = vg_view_along(&call->in[0], call->params.along.axis);
    int64_t *indices = vg_array_data(&call->out[0]);
    for (int64_t i = 0; i < view.outer * view.inner; i++) {
        const double *x = vg_input(call, 0) + i / view.inner * view.length * view.inner + i % view.inner;
        int64_t best = 0;
        for (int64_t j = 1; j < view.length && !isnan(x[best * view.inner]); j++)
            if (x[j * view.inner] > x[best * view.inner] || isnan(x[j * view.inner])) best = j;
        indices[i] = best;
    }
}
