#define VECTOR_BYTES 64
#define REAL_BITS 32
#include "kernels/cpu/simd/all.h"

const vg_simd vg_simd_avx512_f32 = SIMD_TABLE;
