#define VECTOR_BYTES 64
#define REAL_BITS 64
#include "kernels/cpu/simd/all.h"

const vg_simd vg_simd_avx512_f64 = SIMD_TABLE;
