// One row's Q4_K block as 256 numbers. d * scale * nibble has 21 bits, so only the subtraction rounds.
#ifndef VG_KERNELS_CPU_SIMD_Q4K_DECODE_H
#define VG_KERNELS_CPU_SIMD_Q4K_DECODE_H

#include "core/types/half.h"
#include "core/types/q4k.h"
#include "kernels/cpu/simd/vector.h"

static void decode_q4k(void *target, const uint32_t *words, int64_t step) {
    uint32_t nibbles[VG_Q4K_WORDS - VG_Q4K_FIRST_NIBBLES];
    for (int i = 0; i < VG_COUNT_OF(nibbles); i++) nibbles[i] = words[(VG_Q4K_FIRST_NIBBLES + i) * step];
    float d = vg_from_half((uint16_t)words[0]), dmin = vg_from_half(words[0] >> 16);
    uint32_t first_scales = words[step], first_minimums = words[2 * step], low = words[3 * step];
    uint32_t scales[2] = {first_scales, (low & 0x0F0F0F0F) | (first_scales >> 2 & 0x30303030)};
    uint32_t minimums[2] = {first_minimums, (low >> 4 & 0x0F0F0F0F) | (first_minimums >> 2 & 0x30303030)};
    UNROLLED
    for (int sub = 0; sub < VG_Q4K_SUBS; sub++) {
        float scale = d * (float)(scales[sub / 4] >> sub % 4 * 8 & 63);
        float drop = dmin * (float)(minimums[sub / 4] >> sub % 4 * 8 & 63);
        const uint8_t *bytes = (const uint8_t *)nibbles + sub / 2 * VG_Q4K_SUB_VALUES;
        real *values = (real *)target + sub * VG_Q4K_SUB_VALUES;
        for (int i = 0; i < VG_Q4K_SUB_VALUES; i++)
            values[i] = scale * (float)(bytes[i] >> sub % 2 * 4 & 15) - drop;
    }
}

#endif
