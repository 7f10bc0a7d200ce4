// Dropout of packed values. The mask goes by each element's planar index, as vg_dropout_params defines it, so
// the forward and the backward pass agree however each holds its values.
#include "packed.cuh"

INLINE unsigned mix(unsigned h) {
    h = (h ^ h >> 16) * 0x85EBCA6BU;
    h = (h ^ h >> 13) * 0xC2B2AE35U;
    return h ^ h >> 16;
}

KERNEL(VG_BLOCK) packed_dropout(vg_packed_dropout_arguments p) {
    stream s(p.grid, p.y.chunks);
    if (!s.has_work) return;
    const normalizer normalize(p.x, s.sample, s.chunk);
    unsigned channel_step = p.whole_channels ? 1 : p.grid.voxels, voxel_step = !p.whole_channels;
    unsigned counter = p.key[0] + ((unsigned)s.sample * p.y.channels + s.chunk * CHUNK) * channel_step +
                       (s.first + s.row) * voxel_step;
    for_each_chunk(s, p.grid, p.y.chunks, {p.x.values}, [&](vg_index index, const uint4 *chunks) {
        chunk_values values = normalize.read(chunks[0]);
        FOR_UNROLLED (i, CHUNK)
            values.at[i] *= mix(mix(counter + i * channel_step) ^ p.key[1]) >= p.threshold ? p.scale : 0;
        ((uint4 *)p.y.values)[index] = narrowed(values);
        counter += s.rows * voxel_step;
    });
}
