#define VECTOR_BYTES 32
#define REAL_BITS 64
#include "kernels/cpu/simd/all.h"

const vg_simd vg_simd_avx2_f64 = SIMD_TABLE;
