// Products with Q4_K weights. The integer kernel in simd/q4k_integer.h is compiled once per instruction set.
#ifndef VG_KERNELS_CPU_MATMUL_Q4K_H
#define VG_KERNELS_CPU_MATMUL_Q4K_H

#include "core/types/q4k.h"
#include "kernels/cpu/cpu.h"

// 256 inputs as multiples of `step`. The sub-blocks' sums are in the order 0, 2, 1, 3, 4, 6, 5, 7, which is how
// the minimums fall into pairs.
typedef struct vg_q8_block {
    int8_t values[VG_Q4K_BLOCK_VALUES];
    int16_t sums[VG_Q4K_SUBS];
    float step;
} vg_q8_block;

// The inputs of one pass over a group, whose blocks then stay in the first-level cache.
enum { VG_Q4K_MOST_INPUTS = 16 };

typedef struct vg_q4k_integer {
    // Reads 256 values.
    void (*round)(vg_q8_block *target, const float *values);
    // Adds one block of 16 interleaved rows times each of `count` inputs to sums[input][row].
    void (*multiply)(float (*sums)[VG_Q4K_GROUP], const uint32_t *words, const vg_q8_block *inputs, int count);
} vg_q4k_integer;

void vg_cpu_dequantize(vg_context *ctx, const vg_call *call);
void vg_cpu_q4k_exact(vg_context *ctx, const vg_call *call);
void vg_cpu_q4k_integer(vg_context *ctx, const vg_call *call);
void vg_cpu_q4k_conv(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_q4k_conv_fit(const vg_context *ctx, const vg_call *call);

#endif
