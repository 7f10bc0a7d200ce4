#define VECTOR_BYTES 16
#define REAL_BITS 32
#include "kernels/cpu/simd/all.h"

const vg_simd vg_simd_portable_f32 = SIMD_TABLE;
