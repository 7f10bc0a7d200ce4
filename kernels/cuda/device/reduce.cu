// One pass of a reduction or of argmax, in which neighbouring threads read neighbouring elements. A thread adds
// at most 64 terms and the rest is a tree, so the elements' own type is exact enough.
#include "stream.cuh"

// NaN if either is.
INLINE real larger(real a, real b) {
    return b > a || b != b ? b : a;
}

// Takes every `stride`th row of part `piece` from row `skipped` on.
INLINE real reduce_part(const vg_reduce_pass &p, vg_index piece, vg_index column, int skipped, int stride) {
    vg_index outer = piece / p.parts, first = (piece - outer * p.parts) * p.part_length;
    const real *x = (const real *)p.x + outer * p.length * p.inner + column;
    real result = p.takes_max ? x[first * p.inner] : 0;
#pragma unroll 4
    for (vg_index row = first + skipped; row < smaller(first + p.part_length, p.length); row += stride)
        result = p.takes_max ? larger(result, x[row * p.inner]) : result + x[row * p.inner];
    return result;
}

// The same for one lane of a warp, where rows and their parts are whole packs.
INLINE real reduce_packs(const vg_reduce_pass &p, vg_index piece) {
    vg_index outer = piece / p.parts, first = (piece - outer * p.parts) * p.part_length;
    const pack *x = (const pack *)((const real *)p.x + outer * p.length + first);
    int packs = (int)(smaller(p.part_length, p.length - first) / PACK);
    real result = p.takes_max ? x->of[0] : 0;
#pragma unroll 4
    for (int i = threadIdx.x % 32; i < packs; i += 32) {
        pack values = x[i];
        FOR_EACH_LANE (k, PACK) result = p.takes_max ? larger(result, values.of[k]) : result + values.of[k];
    }
    return result;
}

// A warp per result, where the reduced axis is innermost.
KERNEL(VG_BLOCK) reduce_rows(vg_reduce_pass p) {
    FOR_EACH_WARP (piece, p.outer * p.parts) {
        real result = p.length % PACK == 0 && p.part_length % PACK == 0
                          ? reduce_packs(p, piece)
                          : reduce_part(p, piece, 0, threadIdx.x % 32, 32);
        for (int distance = 16; distance > 0; distance /= 2) {
            real other = __shfl_xor_sync(~0U, result, distance);
            result = p.takes_max ? larger(result, other) : result + other;
        }
        if (threadIdx.x % 32 == 0) ((real *)p.y)[piece] = result / (real)p.divisor;
    }
}

// A thread per result.
KERNEL(VG_BLOCK) reduce_columns(vg_reduce_pass p) {
    FOR_EACH (i, p.outer * p.parts * p.inner)
        ((real *)p.y)[i] = reduce_part(p, i / p.inner, i % p.inner, 0, 1) / (real)p.divisor;
}

// NaN beats any number, and between equals the first wins, so the order of the comparisons does not matter.
INLINE bool beats(real value, vg_index index, real best, vg_index best_index) {
    bool ties = value == best || (value != value && best != best);
    return ties ? index < best_index : value > best || value != value;
}

// A thread per result of the pass.
KERNEL(VG_BLOCK) argmax(vg_argmax_arguments p) {
    FOR_EACH (i, p.outer * p.parts * p.inner) {
        vg_index piece = i / p.inner, outer = piece / p.parts, part = piece - outer * p.parts;
        vg_index start = outer * p.length * p.inner + (i - piece * p.inner), best_index = 0;
        real best = 0;
#pragma unroll 1
        for (vg_index j = part; j < p.length; j += p.parts) {
            real value = ((const real *)p.values)[start + j * p.inner];
            vg_index index = p.indices ? p.indices[start + j * p.inner] : j;
            if (j == part || beats(value, index, best, best_index)) best = value, best_index = index;
        }
        if (p.best_values) ((real *)p.best_values)[i] = best;
        p.best_indices[i] = best_index;
    }
}
