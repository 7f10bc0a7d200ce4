// Resampling and pooling of packed values, and their gradients: a thread gathers the taps of one chunk of some
// output voxels.
#include "packed.cuh"

// For each voxel of the thread, starts from `initial` in all channels, and calls add(values, the tap's values,
// its voxel, its weight, its place in the kernel) for each tap. After finish(voxel) it stores the values.
template <typename adder, typename finisher>
INLINE void gather(const vg_packed_resample_arguments &p, const stream &s, float initial, adder add,
                   finisher finish) {
    if (!s.has_work) return;
    const vg_tap_table &table = p.table;
    const normalizer normalize(p.x, s.sample, s.chunk);
    const uint4 *x = (const uint4 *)p.x.values + s.sample * volume(table.from) * p.x.chunks + s.chunk;
    uint4 *y = (uint4 *)p.y.values + s.sample * p.grid.voxels * p.y.chunks + s.chunk;
#pragma unroll 1
    for (unsigned voxel = s.first + s.row; voxel < s.end; voxel += s.rows) {
        unsigned rest = voxel;
        const vg_index *on_w = table.starts + table.to[0] + table.to[1] + divide(rest, p.width);
        const vg_index *on_h = table.starts + table.to[0] + divide(rest, p.height), *on_d = table.starts + rest;
        const vg_tap *end_d = table.taps + on_d[1], *first_h = table.taps + on_h[0],
                     *end_h = table.taps + on_h[1];
        const vg_tap *first_w = table.taps + on_w[0], *end_w = table.taps + on_w[1];
        chunk_values values;
        FOR_UNROLLED (i, CHUNK) values.at[i] = initial;
#pragma unroll 1
        for (const vg_tap *d = table.taps + on_d[0]; d < end_d; d++) {
#pragma unroll 1
            for (const vg_tap *h = first_h; h < end_h; h++) {
                unsigned line = ((unsigned)d->index * (unsigned)table.from[1] + (unsigned)h->index) *
                                (unsigned)table.from[2];
                float weight = d->rounded_weight * h->rounded_weight;
                int place = d->place + h->place;
#pragma unroll 2
                for (const vg_tap *w = first_w; w < end_w; w++) {
                    unsigned from = line + (unsigned)w->index;
                    add(values, normalize.read(__ldg(x + (vg_index)from * p.x.chunks)), from,
                        weight * w->rounded_weight, place + w->place);
                }
            }
        }
        finish(voxel);
        clear_padding(values, p.y.channels, s.chunk);
        y[(vg_index)voxel * p.y.chunks] = narrowed(values);
    }
}

KERNEL(VG_BLOCK) packed_resample(vg_packed_resample_arguments p) {
    auto add = [](chunk_values &sums, const chunk_values &x, unsigned, float weight, int) {
        FOR_UNROLLED (i, CHUNK) sums.at[i] += weight * x.at[i];
    };
    gather(p, stream(p.grid, p.y.chunks), 0, add, [](unsigned) {});
}

KERNEL(VG_BLOCK) packed_max_pool(vg_packed_resample_arguments p) {
    stream s(p.grid, p.y.chunks);
    int *all_winners = p.winners + ((vg_index)s.sample * p.y.channels + s.chunk * CHUNK) * p.grid.voxels;
    int winners[CHUNK];
    FOR_UNROLLED (i, CHUNK) winners[i] = -1;
    auto add = [&](chunk_values &largest, const chunk_values &x, unsigned, float, int place) {
        FOR_UNROLLED (i, CHUNK)
            if (winners[i] < 0 || x.at[i] > largest.at[i] || x.at[i] != x.at[i])
                largest.at[i] = x.at[i], winners[i] = place;
    };
    gather(p, s, -__int_as_float(0x7F800000), add, [&](unsigned voxel) {
        FOR_UNROLLED (i, CHUNK) {
            if (p.winners && s.chunk * CHUNK + i < p.y.channels)
                all_winners[i * p.grid.voxels + voxel] = winners[i];
            winners[i] = -1;
        }
    });
}

KERNEL(VG_BLOCK) packed_max_pool_grad(vg_packed_resample_arguments p) {
    stream s(p.grid, p.y.chunks);
    vg_index voxels = volume(p.table.from);
    const int *winners = p.winners + ((vg_index)s.sample * p.y.channels + s.chunk * CHUNK) * voxels;
    auto add = [&](chunk_values &sums, const chunk_values &dy, unsigned voxel, float, int place) {
        FOR_UNROLLED (i, CHUNK) {
            int winner = s.chunk * CHUNK + i < p.y.channels ? __ldg(winners + i * voxels + voxel) : -1;
            sums.at[i] += winner == place ? dy.at[i] : 0;
        }
    };
    gather(p, s, 0, add, [](unsigned) {});
}
