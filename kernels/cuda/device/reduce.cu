// One pass of a reduction, in f64, and argmax. Either way, neighbouring threads read neighbouring elements.
#include "common.cuh"

// NaN if either is.
INLINE double larger(double a, double b) {
    return b > a || b != b ? b : a;
}

// Takes every `stride`th row of part `piece` from row `skipped` on.
INLINE double reduce_part(const vg_reduce_pass &p, vg_index piece, vg_index column, int skipped, int stride) {
    vg_index outer = piece / p.parts, first = (piece - outer * p.parts) * p.part_length;
    const real *x = (const real *)p.x + outer * p.length * p.inner + column;
    double result = p.takes_max ? x[first * p.inner] : 0;
#pragma unroll 4
    for (vg_index row = first + skipped; row < smaller(first + p.part_length, p.length); row += stride)
        result = p.takes_max ? larger(result, x[row * p.inner]) : result + x[row * p.inner];
    return result;
}

// A warp per result, where the reduced axis is innermost.
KERNEL(VG_BLOCK) reduce_rows(vg_reduce_pass p) {
    FOR_EACH_WARP (piece, p.outer * p.parts) {
        double result = reduce_part(p, piece, 0, threadIdx.x % 32, 32);
        for (int distance = 16; distance > 0; distance /= 2) {
            double other = __shfl_xor_sync(~0U, result, distance);
            result = p.takes_max ? larger(result, other) : result + other;
        }
        if (threadIdx.x % 32 == 0) ((real *)p.y)[piece] = (real)(result / p.divisor);
    }
}

// A thread per result.
KERNEL(VG_BLOCK) reduce_columns(vg_reduce_pass p) {
    FOR_EACH (i, p.outer * p.parts * p.inner)
        ((real *)p.y)[i] = (real)(reduce_part(p, i / p.inner, i % p.inner, 0, 1) / p.divisor);
}

// A thread per result, in one pass.
KERNEL(VG_BLOCK) argmax(vg_reduce_pass p) {
    FOR_EACH (i, p.outer * p.inner) {
        const real *x = (const real *)p.x + i + i / p.inner * (p.length - 1) * p.inner;
        real largest = x[0];
        vg_index best = 0;
        for (vg_index j = 1; j < p.length && largest == largest; j++) {
            if (x[j * p.inner] <= largest) continue;
            largest = x[j * p.inner];
            best = j;
        }
        ((vg_index *)p.y)[i] = best;
    }
}
