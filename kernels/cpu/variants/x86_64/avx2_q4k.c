#define VECTOR_BYTES 32
#define REAL_BITS 32
#include "kernels/cpu/simd/q4k_integer.h"

const vg_q4k_integer vg_q4k_avx2 = {round_block, multiply};
