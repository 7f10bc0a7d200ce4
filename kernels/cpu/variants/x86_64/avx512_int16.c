#define VECTOR_BYTES 64
#define REAL_BITS 32
#include "kernels/cpu/simd/int16.h"

const vg_int16 vg_int16_avx512 = {round_columns, convolve_rows, transform_and_round, multiply_in_scratch};
