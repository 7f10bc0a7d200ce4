// Q4_K blocks as numbers. d * scale * nibble has 21 bits, so only the subtraction rounds.
#ifndef VG_KERNELS_CPU_SIMD_Q4K_DECODE_H
#define VG_KERNELS_CPU_SIMD_Q4K_DECODE_H

#include <string.h>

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

// ---- A row for each lane ----

typedef float single_vec __attribute__((vector_size(sizeof(word_vec))));
typedef int32_t signed_word_vec __attribute__((vector_size(sizeof(word_vec))));

INLINE word_vec words_of_rows(vg_q4k_block block, int64_t word, int64_t rows) {
    word_vec words = {0};
    memcpy(&words, block.words + word * block.step, (size_t)rows * sizeof(uint32_t));
    return words;
}

INLINE single_vec to_single(word_vec x) {
    return __builtin_convertvector((signed_word_vec)x, single_vec);
}

// Values `first` to below `end` of one block. `offsets` starts at the first of them.
INLINE void decode_block(char *target, const int64_t *offsets, vg_q4k_block block, int64_t rows, int64_t first,
                         int64_t end) {
    single_vec d = {0}, dmin = {0};
    for (int64_t row = 0; row < rows; row++)
        d[row] = vg_from_half((uint16_t)block.words[row]), dmin[row] = vg_from_half(block.words[row] >> 16);
    const word_vec first_scales = words_of_rows(block, 1, rows), first_minimums = words_of_rows(block, 2, rows);
    const word_vec low = words_of_rows(block, 3, rows);
    const word_vec scales[2] = {first_scales, (low & 0x0F0F0F0F) | (first_scales >> 2 & 0x30303030)};
    const word_vec minimums[2] = {first_minimums, (low >> 4 & 0x0F0F0F0F) | (first_minimums >> 2 & 0x30303030)};
    for (int sub = (int)(first / VG_Q4K_SUB_VALUES); sub * VG_Q4K_SUB_VALUES < end; sub++) {
        const single_vec scale = d * to_single(scales[sub / 4] >> sub % 4 * 8 & 63);
        const single_vec drop = dmin * to_single(minimums[sub / 4] >> sub % 4 * 8 & 63);
        for (int word = 0, i = sub * VG_Q4K_SUB_VALUES; word < VG_Q4K_SUB_VALUES / 4; word++, i += 4) {
            const word_vec nibbles =
                words_of_rows(block, VG_Q4K_FIRST_NIBBLES + sub / 2 * 8 + word, rows) >> sub % 2 * 4;
            UNROLLED
            for (int byte = 0; byte < 4; byte++)
                if (i + byte >= first && i + byte < end)
                    store_up_to(
                        (real *)(target + offsets[i + byte - first]),
                        __builtin_convertvector(scale * to_single(nibbles >> 8 * byte & 15) - drop, vec), rows);
        }
    }
}

static void decode_q4k_columns(char *target, const int64_t *offsets, const vg_q4k_matrix *matrix,
                               int64_t first_row, int64_t rows, int64_t first, int64_t count) {
    for (int64_t done = 0, length; done < count; done += length) {
        const int64_t start = (first + done) % VG_Q4K_BLOCK_VALUES;
        length = vg_min(count - done, VG_Q4K_BLOCK_VALUES - start);
        for (int64_t row = 0, lanes; row < rows; row += lanes) {
            const vg_q4k_block block =
                vg_q4k_block_at(matrix, first_row + row, (first + done) / VG_Q4K_BLOCK_VALUES);
            char *to = target + row * sizeof(real);
            lanes = vg_min(vg_min(LANES, rows - row), VG_Q4K_GROUP - (first_row + row) % VG_Q4K_GROUP);
            if (lanes == LANES && length == VG_Q4K_BLOCK_VALUES)
                decode_block(to, offsets + done, block, LANES, 0, VG_Q4K_BLOCK_VALUES);
            else if (lanes == LANES)
                decode_block(to, offsets + done, block, LANES, start, start + length);
            else
                decode_block(to, offsets + done, block, lanes, start, start + length);
        }
    }
}

#endif
