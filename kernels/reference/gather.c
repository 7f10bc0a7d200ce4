// Gathers and scatters of any element type.
#include <string.h>

#include "core/arithmetic.h"
#include "kernels/reference/kernels.h"
#include "kernels/shared/host_checks.h"

static char *element_of(const vg_array *array, int64_t number) {
    return (char *)vg_array_data(array) + number * vg_dtype_size(array->dtype);
}

// The base's element that belongs to this place on the dense side.
static int64_t base_element(const vg_call *call, const vg_shape *base, const int64_t place[VG_MAX_RANK]) {
    const vg_array *indices = &call->in[1];
    int axis = call->params.indexing.axis;
    int64_t index = vg_integer_at(vg_array_data(indices), indices->dtype, vg_ravel(&indices->shape, place));
    int64_t in_base[VG_MAX_RANK];
    memcpy(in_base, place, sizeof in_base);
    in_base[axis] = index < 0 ? index + base->dims[axis] : index;
    return vg_ravel(base, in_base);
}

void vg_reference_gather(vg_context *ctx, const vg_call *call) {
    if (!vg_check_labels(ctx, call)) return;
    const vg_array *x = &call->in[0], *y = &call->out[0];
    const int64_t *winners = vg_array_data(&call->in[2]);
    vg_array_fill(ctx, y, 0);
    for (int64_t i = 0, count = vg_array_numel(y); i < count; i++) {
        int64_t place[VG_MAX_RANK] = {0};
        vg_unravel(&y->shape, i, place);
        int64_t from = base_element(call, &x->shape, place);
        if (!winners || winners[from] == i + 1)
            memcpy(element_of(y, i), element_of(x, from), (size_t)vg_dtype_size(y->dtype));
    }
}

static void add_to(void *sum, const void *term, vg_dtype dtype) {
    if (dtype == VG_F64) *(double *)sum += *(const double *)term;
    if (dtype == VG_U8) *(uint8_t *)sum += *(const uint8_t *)term;
    if (dtype == VG_I32) *(uint32_t *)sum += *(const uint32_t *)term;
    if (dtype == VG_I64) *(uint64_t *)sum += *(const uint64_t *)term;
}

void vg_reference_scatter(vg_context *ctx, const vg_call *call) {
    if (!vg_check_labels(ctx, call)) return;
    const vg_array *source = &call->in[0], *y = &call->out[0];
    int64_t *winners = vg_array_data(&call->out[1]);
    vg_array_fill(ctx, y, 0);
    if (call->in[2].buffer) vg_array_copy(ctx, y, &call->in[2]);
    if (winners) vg_array_fill(ctx, &call->out[1], 0);
    vg_shape dense = source->shape;
    for (int axis = 0; axis < dense.rank; axis++)
        dense.dims[axis] = vg_max(dense.dims[axis], call->in[1].shape.dims[axis]);
    for (int64_t i = 0, count = vg_shape_numel(&dense); i < count; i++) {
        int64_t place[VG_MAX_RANK] = {0};
        vg_unravel(&dense, i, place);
        int64_t from = vg_ravel(&source->shape, place), to = base_element(call, &y->shape, place);
        if (call->params.indexing.adds)
            add_to(element_of(y, to), element_of(source, from), y->dtype);
        else
            memcpy(element_of(y, to), element_of(source, from), (size_t)vg_dtype_size(y->dtype));
        if (winners) winners[to] = from + 1;
    }
}
