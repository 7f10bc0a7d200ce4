#define VECTOR_BYTES 16
#define VECTOR_NEON
#define REAL_BITS 32
#include "kernels/cpu/simd/all.h"

const vg_simd vg_simd_neon_f32 = SIMD_TABLE;
