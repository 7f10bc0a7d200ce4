// The product of narrow layers (vg_narrow_product in cpu.h), whose vectors run along the positions. A tile of
// outputs x vectors sums stays in registers; each step loads one vector of inputs per tile column, and
// broadcasts one weight per tile row.
#ifndef VG_KERNELS_CPU_SIMD_NARROW_H
#define VG_KERNELS_CPU_SIMD_NARROW_H

#include "kernels/cpu/simd/vector.h"

enum { NARROW_SUMS = REGISTERS == 32 ? 24 : 12, MOST_NARROW_OUTPUTS = REGISTERS == 32 ? 8 : 6 };

typedef vec narrow_sums[VG_MOST_NARROW_OUTPUTS][VG_MOST_NARROW_VECTORS];

// The shorter side of the tile stays in registers, and the other passes through one.
INLINE void narrow_step(narrow_sums sums, const char *x, const real *weights, int outputs, int vectors) {
    const bool holds_inputs = vectors < outputs;
    const int held_count = holds_inputs ? vectors : outputs, passing_count = holds_inputs ? outputs : vectors;
    vec held[4];
    UNROLLED
    for (int i = 0; i < held_count; i++)
        held[i] = holds_inputs ? load(x + i * sizeof(vec)) : broadcast(weights[i]);
    UNROLLED
    for (int j = 0; j < passing_count; j++) {
        vec passing = holds_inputs ? broadcast(weights[j]) : load(x + j * sizeof(vec));
        if (held_count > 1) KEEP_IN_REGISTER(passing);
        UNROLLED
        for (int i = 0; i < held_count; i++) {
            vec *sum = holds_inputs ? &sums[j][i] : &sums[i][j];
            *sum = fused(passing, held[i], *sum);
        }
    }
}

// Each step asks for one address, which keeps memory evenly busy.
INLINE void narrow_tiles(const vg_narrow_product *restrict p, int outputs) {
    const int vectors = vg_narrow_vectors(NARROW_SUMS, outputs);
    const int64_t *const offsets = p->offsets, *const end = offsets + p->steps;
    const float trips = (float)(p->tiles * p->planes * p->steps + 1);
    const int64_t ahead_step = vg_min(VG_CACHE_LINE, (int64_t)((float)p->prefetch.bytes / trips + 0.9F));
    uintptr_t ahead = (uintptr_t)p->prefetch.start;
    for (int64_t tile = 0, first = 0; tile < p->tiles; tile++, first += vectors * (int64_t)sizeof(vec)) {
        narrow_sums sums;
        UNROLLED
        for (int r = 0; r < outputs; r++) {
            UNROLLED
            for (int v = 0; v < vectors; v++) sums[r][v] = (vec){0};
        }
        for (int plane = 0; plane < p->planes; plane++) {
            const char *x = p->inputs[plane] + p->input_offset + first;
            const real *weights = (const real *)(p->weights[plane] + p->weight_offset);
            for (const int64_t *offset = offsets; offset != end; offset++, weights += outputs) {
                const char *at = x + *offset;
                __asm__("" : "+r"(at)); // an address of two registers would cost each load an instruction
                narrow_step(sums, at, weights, outputs, vectors);
                __builtin_prefetch((const void *)ahead, 0, 2); // NOLINT(performance-no-int-to-ptr)
                ahead += (uintptr_t)ahead_step;
            }
        }
        char *c = p->c + first;
        UNROLLED
        for (int r = 0; r < outputs; r++, c += p->c_step) {
            UNROLLED
            for (int v = 0; v < vectors; v++) store(c + v * sizeof(vec), sums[r][v]);
        }
    }
}

static void multiply_narrow(const vg_narrow_product *p) {
    switch (p->outputs) {
    case 1: narrow_tiles(p, 1); break;
    case 2: narrow_tiles(p, 2); break;
    case 3: narrow_tiles(p, 3); break;
    case 4: narrow_tiles(p, 4); break;
    case 5: narrow_tiles(p, 5); break;
    case 6: narrow_tiles(p, 6); break;
    default: narrow_tiles(p, MOST_NARROW_OUTPUTS); break;
    }
}

#endif
