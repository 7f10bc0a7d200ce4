#define VECTOR_BYTES 32
#define REAL_BITS 32
#include "kernels/cpu/simd/all.h"

const vg_simd vg_simd_avx2_f32 = SIMD_TABLE;
