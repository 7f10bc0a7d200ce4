// Resampling and pooling, and their gradients: a thread gathers the taps of one output voxel.
#include "common.cuh"

INLINE real weight_of(const vg_tap *tap) {
    return sizeof(real) == sizeof(double) ? (real)tap->weight : (real)tap->rounded_weight;
}

// Calls visit(input element, weight, place in the kernel) for each tap of output element `i`.
template <typename visitor> INLINE void visit_taps(const vg_tap_table &table, vg_index i, visitor visit) {
    vg_index line = i / table.to[2], plane = line / table.to[1], slab = plane / table.to[0];
    const vg_index *on_d = table.starts + (plane - slab * table.to[0]);
    const vg_index *on_h = table.starts + table.to[0] + (line - plane * table.to[1]);
    const vg_index *on_w = table.starts + table.to[0] + table.to[1] + (i - line * table.to[2]);
    const vg_tap *end_d = table.taps + on_d[1], *first_h = table.taps + on_h[0], *end_h = table.taps + on_h[1];
    const vg_tap *first_w = table.taps + on_w[0], *end_w = table.taps + on_w[1];
#pragma unroll 1
    for (const vg_tap *d = table.taps + on_d[0]; d < end_d; d++) {
#pragma unroll 1
        for (const vg_tap *h = first_h; h < end_h; h++) {
            vg_index start = ((slab * table.from[0] + d->index) * table.from[1] + h->index) * table.from[2];
            real weight = weight_of(d) * weight_of(h);
            int place = d->place + h->place;
#pragma unroll 1
            for (const vg_tap *w = first_w; w < end_w; w++)
                visit(start + w->index, weight * weight_of(w), place + w->place);
        }
    }
}

// An adaptive footprint can be most of a volume.
KERNEL(VG_BLOCK) resample(vg_resample_arguments p) {
    FOR_EACH (i, p.count) {
        long_sum total;
        visit_taps(p.table, i,
                   [&](vg_index j, real weight, int) { total.add(weight * ((const real *)p.x)[j]); });
        ((real *)p.y)[i] = total.sum;
    }
}

KERNEL(VG_BLOCK) max_pool(vg_resample_arguments p) {
    FOR_EACH (i, p.count) {
        real largest = (real)-__int_as_float(0x7F800000);
        int winner = -1;
        visit_taps(p.table, i, [&](vg_index j, real, int place) {
            real value = ((const real *)p.x)[j];
            if (winner < 0 || value > largest || value != value) largest = value, winner = place;
        });
        ((real *)p.y)[i] = largest;
        if (p.winners) p.winners[i] = winner;
    }
}

KERNEL(VG_BLOCK) max_pool_grad(vg_resample_arguments p) {
    FOR_EACH (i, p.count) {
        real sum = 0;
        visit_taps(p.table, i, [&](vg_index j, real, int place) {
            if (p.winners[j] == place) sum += ((const real *)p.x)[j];
        });
        ((real *)p.y)[i] = sum;
    }
}
