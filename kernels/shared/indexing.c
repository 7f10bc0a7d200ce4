// Index tables for maps, copies and reductions.
#include "kernels/shared/indexing.h"

#include "core/arithmetic.h"
#include "core/types/convert.h"

_Static_assert(VG_TABLE_RANK == VG_MAX_RANK, "a table holds any shape");

static char *values_for_kernel(const vg_context *ctx, const vg_array *array) {
    return vg_runs_on_device(ctx) ? array->buffer->device_data : array->buffer->data;
}

// The axis that is `nth` from the innermost in memory.
static int axis_from_inside(const vg_array *array, int nth) {
    int rank = array->shape.rank;
    if (array->layout == VG_PLANAR || rank < 3 || nth == rank - 1) return rank - 1 - nth;
    return nth == 0 ? 1 : rank - nth;
}

static int64_t step_along(const vg_array *array, int axis) {
    return vg_view_along(array, axis).inner;
}

vg_broadcast_table vg_index_broadcast(const vg_call *call) {
    const vg_array *y = &call->out[0];
    vg_broadcast_table table = {0};
    for (int i = 0; i < VG_TABLE_RANK; i++) table.size[i] = 1;
    for (int nth = 0; nth < y->shape.rank; nth++) {
        int axis = axis_from_inside(y, nth), last = table.rank - 1;
        if (y->shape.dims[axis] == 1) continue;
        int64_t steps[VG_MAP_OPERANDS];
        bool merges = last >= 0;
        for (int i = 0; i < VG_MAP_OPERANDS; i++) {
            const vg_array *operand = &call->in[i];
            steps[i] = operand->buffer && operand->shape.dims[axis] > 1 ? step_along(operand, axis) : 0;
            merges = merges && steps[i] == table.step[i][last] * table.size[last];
        }
        for (int i = 0; i < VG_MAP_OPERANDS && !merges; i++) table.step[i][table.rank] = steps[i];
        table.rank += !merges;
        table.size[table.rank - 1] *= y->shape.dims[axis];
    }
    return table;
}

// One axis of the output, and how far into the input its first read is.
static vg_copy_axis index_copy_axis(const vg_call *call, int axis, int64_t *offset) {
    const vg_view *view = &call->params.view;
    const vg_array *x = &call->in[0], *y = &call->out[0];
    int k = view->writes_base ? 0 : axis;
    while (view->writes_base && view->order[k] != axis) k++;
    int64_t view_size = (view->writes_base ? x : y)->shape.dims[k];
    int64_t base_size = (view->writes_base ? y : x)->shape.dims[view->order[k]];
    int64_t start = view->start[k], step = view->step[k], stride = step < 0 ? -step : step;
    // The view's indices from `first` to `last` are within the base.
    int64_t lead = step < 0 ? base_size - 1 - start : start;
    int64_t first = vg_max(0, vg_ceil_div(-lead, stride));
    int64_t last = vg_min(view_size - 1, vg_floor_div(base_size - 1 - lead, stride));
    vg_copy_axis walk = {y->shape.dims[axis], .every = 1};
    if (last < first) return walk;
    walk.count = last - first + 1;
    if (view->writes_base) {
        int64_t leading = step < 0 ? last : first;
        walk.first = start + leading * step;
        walk.every = stride;
        walk.step = step < 0 ? -step_along(x, k) : step_along(x, k);
        *offset += leading * step_along(x, k);
    } else {
        walk.first = first;
        walk.step = step * step_along(x, view->order[k]);
        *offset += (start + first * step) * step_along(x, view->order[k]);
    }
    return walk;
}

vg_copy_table vg_index_copy(const vg_context *ctx, const vg_call *call) {
    const vg_array *y = &call->out[0];
    vg_copy_table table = {1, vg_dtype_size(y->dtype), {{1, 0, 1, 1, 1}}, .to = values_for_kernel(ctx, y)};
    int64_t offset = 0;
    for (int nth = 0; nth < y->shape.rank; nth++) {
        vg_copy_axis next = index_copy_axis(call, axis_from_inside(y, nth), &offset);
        vg_copy_axis *inner = &table.axes[table.rank - 1];
        bool inner_is_whole = inner->count == inner->size;
        if (next.size == 1 && next.count == 1) continue;
        if (inner_is_whole && inner->size == 1)
            *inner = next;
        else if (inner_is_whole && next.every == 1 && next.step == inner->step * inner->size)
            *inner = (vg_copy_axis){next.size * inner->size, next.first * inner->size, 1,
                                    next.count * inner->size, inner->step};
        else
            table.axes[table.rank++] = next;
    }
    table.from = values_for_kernel(ctx, &call->in[0]) + offset * table.element_bytes;
    double fill = call->params.view.fill;
    union {
        double real;
        float narrow;
        unsigned long long bits;
    } element = {.bits = 0};
    vg_convert((vg_strided){&element, y->dtype, 1}, (vg_strided){&fill, VG_F64, 1}, 1);
    table.fill = element.bits;
    return table;
}

// Innermost first: runs of axes that are kept, at even places, and that are reduced, at odd ones.
enum { RUNS = VG_MAX_RANK + 2 };

static void find_runs(const vg_call *call, int64_t runs[RUNS]) {
    const vg_array *x = &call->in[0];
    for (int i = 0; i < RUNS; i++) runs[i] = 1;
    for (int nth = 0, run = 0; nth < x->shape.rank; nth++) {
        int axis = axis_from_inside(x, nth);
        if (x->shape.dims[axis] == 1) continue;
        run += run % 2 != (call->out[0].shape.dims[axis] == 1);
        runs[run] *= x->shape.dims[axis];
    }
}

// Takes the longest run first, which leaves the least for later passes.
static vg_reduce_pass next_pass(int64_t runs[RUNS], const vg_reducer *reducer) {
    int longest = 1;
    for (int run = 3; run < RUNS; run += 2)
        if (runs[run] > runs[longest]) longest = run;
    vg_reduce_pass pass = {.outer = 1, .length = runs[longest], .inner = 1};
    for (int run = 0; run < longest; run++) pass.inner *= runs[run];
    for (int run = longest + 1; run < RUNS; run++) pass.outer *= runs[run];
    pass.part_length = vg_min(pass.length, pass.inner == 1 ? reducer->row_part : reducer->column_part);
    runs[longest] = pass.parts = vg_ceil_div(pass.length, pass.part_length);
    return pass;
}

void vg_reduce_in_passes(vg_context *ctx, const vg_call *call, const vg_reducer *reducer) {
    const vg_array *y = &call->out[0];
    int64_t runs[RUNS];
    find_runs(call, runs);
    vg_array source = vg_array_share(&call->in[0]);
    for (bool is_last = false; !is_last && vg_ok(ctx);) {
        vg_reduce_pass pass = next_pass(runs, reducer);
        int64_t count = pass.outer * pass.parts * pass.inner;
        is_last = count == vg_array_numel(y);
        vg_array target = is_last ? vg_array_share(y) : vg_array_spec(y->dtype, VG_SHAPE(count));
        if (is_last || vg_array_allocate_for_kernel(ctx, call->op, &target)) {
            pass.x = values_for_kernel(ctx, &source);
            pass.y = values_for_kernel(ctx, &target);
            pass.takes_max = call->params.reduce.takes_max;
            pass.divisor = is_last && !pass.takes_max ? call->params.reduce.divisor : 1;
            reducer->run(ctx, y->dtype, &pass);
        }
        vg_array_drop(ctx, &source);
        source = target;
    }
    vg_array_drop(ctx, &source);
}
