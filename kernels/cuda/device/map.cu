// The elementwise map: one thread per pack. All threads take the same branch of the switch.
#include "map.cuh"
#include "stream.cuh"

INLINE real apply(const vg_map_arguments &p, vg_map_function function, real a, real b, real c) {
    return apply_map(function, a, b, c, value_of(p.constant), value_of(p.constant_less_one), value_of(p.high));
}

// For the cheap and common functions, where going through the switch for each lane would be most of the work.
template <vg_map_function function> INLINE pack apply_unrolled(const vg_map_arguments &p, pack a, pack b) {
    FOR_EACH_LANE (k, PACK) a.of[k] = apply(p, function, a.of[k], b.of[k], 0);
    return a;
}

// Drops the first lane and appends `last`.
INLINE void shift(pack &values, real last) {
    FOR_EACH_LANE (k, PACK - 1) values.of[k] = values.of[k + 1];
    values.of[PACK - 1] = last;
}

// One copy of the switch serves all lanes. Registers cannot be indexed, so the lanes move past it instead, and
// the results follow the operands into `a`.
INLINE pack apply_in_turn(const vg_map_arguments &p, pack a, pack b, pack c, bool is_whole) {
#pragma unroll 1
    for (int left = PACK; left > 0; left--) {
        real result = apply(p, (vg_map_function)p.function, a.of[0], b.of[0], c.of[0]);
        if (!is_whole) return {{result}};
        shift(a, result), shift(b, 0), shift(c, 0);
    }
    return a;
}

// `y` may be `a`. Operands of the output's shape make a table of one axis, which needs no division. Along the
// innermost axis an operand's step is 1, or 0 if it is broadcast, and a pack must not cross that axis's end.
KERNEL(VG_BLOCK) map(vg_map_arguments p) {
    vg_index packs = p.table.rank == 1 || p.table.size[0] % PACK == 0 ? p.count / PACK : 0;
    FOR_EACH_PIECE (i, p.count, packs) {
        piece y = piece_at(i, packs);
        vg_index at[VG_MAP_OPERANDS] = {}, rest = y.first;
#pragma unroll 1
        for (int axis = 0; axis < p.table.rank; axis++) {
            vg_index outer = axis + 1 < p.table.rank ? rest / p.table.size[axis] : 0;
            for (int j = 0; j < VG_MAP_OPERANDS; j++)
                at[j] += (rest - outer * p.table.size[axis]) * p.table.step[j][axis];
            rest = outer;
        }
        pack a = load(p.a, {at[0], y.is_whole && p.table.step[0][0]}), b = {}, c = {};
        if (p.b) b = load(p.b, {at[1], y.is_whole && p.table.step[1][0]});
        if (p.c) c = load(p.c, {at[2], y.is_whole && p.table.step[2][0]});
        // An absent operand stands for `a`. Copying that any earlier would wait for it before the other loads.
        if (!p.b) b = a;
        if (!p.c) c = a;
        switch (p.function) {
        case VG_MAP_ADD: a = apply_unrolled<VG_MAP_ADD>(p, a, b); break;
        case VG_MAP_SUB: a = apply_unrolled<VG_MAP_SUB>(p, a, b); break;
        case VG_MAP_MUL: a = apply_unrolled<VG_MAP_MUL>(p, a, b); break;
        case VG_MAP_ADD_SCALAR: a = apply_unrolled<VG_MAP_ADD_SCALAR>(p, a, b); break;
        case VG_MAP_MUL_SCALAR: a = apply_unrolled<VG_MAP_MUL_SCALAR>(p, a, b); break;
        case VG_MAP_RELU: a = apply_unrolled<VG_MAP_RELU>(p, a, b); break;
        case VG_MAP_LEAKY_RELU: a = apply_unrolled<VG_MAP_LEAKY_RELU>(p, a, b); break;
        default: a = apply_in_turn(p, a, b, c, y.is_whole);
        }
        store(p.y, y, a);
    }
}
