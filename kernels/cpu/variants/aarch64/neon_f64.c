#define VECTOR_BYTES 16
#define VECTOR_NEON
#define REAL_BITS 64
#include "kernels/cpu/simd/all.h"

const vg_simd vg_simd_neon_f64 = SIMD_TABLE;
