#include "kernels/shared/gather_table.h"

#include "core/arithmetic.h"

_Static_assert((int)VG_WALKED <= VG_MAP_OPERANDS, "a map's table has room for the steps");

vg_gather_table vg_index_gather(const vg_call *call) {
    bool gathers = call->kernel == VG_KERNEL_GATHER;
    const vg_shape *x = &call->in[0].shape, *y = &call->out[0].shape;
    const vg_shape *shapes[VG_WALKED] = {gathers ? x : y, &call->in[1].shape, gathers ? y : x};
    int indexed = call->params.indexing.axis, rank = y->rank;
    vg_gather_table table = {{.size = {1}},
                             1,
                             shapes[VG_WALK_BASE]->dims[indexed],
                             vg_shape_span(shapes[VG_WALK_BASE], indexed + 1, rank)};
    vg_broadcast_table *walk = &table.walk;
    for (int axis = rank - 1; axis >= 0; axis--) {
        int64_t size = vg_max(shapes[VG_WALK_INDICES]->dims[axis], shapes[VG_WALK_DENSE]->dims[axis]),
                steps[VG_WALKED];
        if (size == 1) continue;
        int last = walk->rank - 1;
        bool merges = last >= 0;
        for (int i = 0; i < VG_WALKED; i++) {
            bool stands_still = shapes[i]->dims[axis] == 1 || (i == VG_WALK_BASE && axis == indexed);
            steps[i] = stands_still ? 0 : vg_shape_span(shapes[i], axis + 1, rank);
            merges = merges && steps[i] == walk->step[i][last] * walk->size[last];
        }
        if (merges) {
            walk->size[last] *= size;
        } else {
            for (int i = 0; i < VG_WALKED; i++) walk->step[i][walk->rank] = steps[i];
            walk->size[walk->rank++] = size;
        }
        table.count *= size;
    }
    return table;
}
