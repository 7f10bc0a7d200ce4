// An elementwise function of packed tensors of one shape. CONSTANTS: the size of an element, the function, and
// the number of its inputs.
#include "packed.cuh"

#include "map.cuh"

constexpr int FUNCTION = constants[1], INPUTS = constants[2];

KERNEL(VG_BLOCK) packed_map(vg_packed_map_arguments p) {
    stream s(p.grid, p.out.chunks);
    if (!s.has_work) return;
    constexpr int LAST = INPUTS - 1;
    const normalizer first(p.in[0], s.sample, s.chunk), last(p.in[LAST], s.sample, s.chunk);
    const void *inputs[INPUTS];
    FOR_UNROLLED (i, INPUTS) inputs[i] = p.in[i].values;
    for_each_chunk(s, p.grid, p.out.chunks, inputs, [&](vg_index index, const uint4 *chunks) {
        chunk_values a = first.read(chunks[0]), b = LAST ? last.read(chunks[LAST]) : a;
        FOR_UNROLLED (i, CHUNK)
            a.at[i] = apply_map((vg_map_function)FUNCTION, a.at[i], b.at[i], a.at[i], p.constant, 0, 0);
        clear_padding(a, p.out.channels, s.chunk);
        ((uint4 *)p.out.values)[index] = narrowed(a);
    });
}
