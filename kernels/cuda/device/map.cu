// The elementwise map: one thread per element. All threads take the same branch of the switch.
#include "map.cuh"

INLINE real apply(const vg_map_arguments &p, real a, real b, real c) {
    return apply_map((vg_map_function)p.function, a, b, c, value_of(p.constant), value_of(p.constant_less_one),
                     value_of(p.high));
}

// `y` may be `a`. Operands of the output's shape make a table of one axis, which needs no division.
KERNEL(VG_BLOCK) map(vg_map_arguments p) {
    FOR_EACH (i, p.count) {
        vg_index at[VG_MAP_OPERANDS] = {}, rest = i;
#pragma unroll 1
        for (int axis = 0; axis < p.table.rank; axis++) {
            vg_index outer = axis + 1 < p.table.rank ? rest / p.table.size[axis] : 0;
            for (int j = 0; j < VG_MAP_OPERANDS; j++)
                at[j] += (rest - outer * p.table.size[axis]) * p.table.step[j][axis];
            rest = outer;
        }
        real a = ((const real *)p.a)[at[0]];
        ((real *)p.y)[i] =
            apply(p, a, p.b ? ((const real *)p.b)[at[1]] : a, p.c ? ((const real *)p.c)[at[2]] : a);
    }
}
