// Copies of any element type.
#include <string.h>

#include "kernels/reference/kernels.h"

void vg_reference_concat(vg_context *ctx, const vg_call *call) {
    (void)ctx;
    char *to = vg_array_data(&call->out[0]);
    for (int64_t outer = 0; outer < vg_view_along(&call->out[0], call->params.along.axis).outer; outer++) {
        for (const vg_array *part = call->in; part < call->in + VG_MAX_INPUTS && part->buffer; part++) {
            vg_axis_view view = vg_view_along(part, call->params.along.axis);
            int64_t bytes = view.length * view.inner * vg_dtype_size(part->dtype);
            memcpy(to, (const char *)vg_array_data(part) + outer * bytes, (size_t)bytes);
            to += bytes;
        }
    }
}

void vg_reference_rearrange(vg_context *ctx, const vg_call *call) {
    const vg_view *view = &call->params.view;
    const vg_array *x = &call->in[0], *y = &call->out[0];
    const vg_shape *seen = view->writes_base ? &x->shape : &y->shape,
                   *base = view->writes_base ? &y->shape : &x->shape;
    int64_t bytes = vg_dtype_size(x->dtype);
    vg_array_fill(ctx, y, view->fill);
    for (int64_t i = 0, count = vg_shape_numel(seen); i < count; i++) {
        int64_t index[VG_MAX_RANK] = {0}, in_base[VG_MAX_RANK] = {0};
        vg_unravel(seen, i, index);
        bool inside = true;
        for (int axis = 0; axis < seen->rank; axis++) {
            int64_t at = in_base[view->order[axis]] = view->start[axis] + index[axis] * view->step[axis];
            inside &= at >= 0 && at < base->dims[view->order[axis]];
        }
        if (!inside) continue;
        int64_t j = vg_ravel(base, in_base);
        memcpy((char *)vg_array_data(y) + (view->writes_base ? j : i) * bytes,
               (const char *)vg_array_data(x) + (view->writes_base ? i : j) * bytes, (size_t)bytes);
    }
}
