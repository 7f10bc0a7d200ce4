#define VECTOR_BYTES 16
#define VECTOR_NEON
#define REAL_BITS 32
#include "kernels/cpu/simd/q4k_integer.h"

const vg_q4k_integer vg_q4k_neon = {round_block, multiply};
