// Q4_K weights times 8-bit inputs. Each lane is a row, so a word of nibbles meets one broadcast word of inputs,
// and scales unpack for all lanes at once. Four inputs share each unpacked word: their eight running sums, four
// totals and the operands fill 16 registers.
#ifndef VG_KERNELS_CPU_SIMD_Q4K_INTEGER_H
#define VG_KERNELS_CPU_SIMD_Q4K_INTEGER_H

#include <string.h>

#include "kernels/cpu/matmul/q4k.h"
#include "kernels/cpu/simd/vector.h"

// The hardware alone does not keep enough loads in flight to stream weights at the memory's speed.
enum { TILE_INPUTS = 4, SUB_WORDS = 8, PREFETCH_BYTES = 8192 };

// Each set defines three steps:
//   add_products  adds 4 nibbles times 4 signed bytes to a running sum, of whatever form holds 8 such steps
//   scaled        gives that sum times byte `index` of `scales`
//   pair_products gives the sum of two products of 16-bit numbers
#if VECTOR_BYTES == 64 && defined(__AVX512VNNI__)

INLINE int_vec add_products(int_vec sum, bit_vec nibbles, int_vec bytes) {
    return (int_vec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)nibbles, (__m512i)bytes);
}

INLINE int_vec scaled(int_vec sum, bit_vec scales, int index) {
    return sum * (int_vec)(scales >> 8 * index & 255);
}

INLINE int_vec pair_products(bit_vec a, int_vec b) {
    return (int_vec)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

#elif VECTOR_BYTES == 32 && defined(__AVX2__)

// Two 16-bit sums per lane, of at most 16 * 15 * 127 each.
INLINE int_vec add_products(int_vec sum, bit_vec nibbles, int_vec bytes) {
    sum = (int_vec)_mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16((__m256i)nibbles, (__m256i)bytes));
    __asm__("" : "+x"(sum)); // or the compiler adds all products at the end, and spills them until then
    return sum;
}

INLINE int_vec pair_products(bit_vec a, int_vec b) {
    return (int_vec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

INLINE int_vec scaled(int_vec sum, bit_vec scales, int index) {
    bit_vec byte = (bit_vec){0, 4, 8, 12, 0, 4, 8, 12} + (unsigned)index;
    return pair_products((bit_vec)_mm256_shuffle_epi8((__m256i)scales, (__m256i)(byte * 0x10001 | 0x80008000)),
                         sum);
}

#elif defined(VECTOR_NEON) && defined(__ARM_FEATURE_DOTPROD)

INLINE int_vec add_products(int_vec sum, bit_vec nibbles, int_vec bytes) {
    return vdotq_s32(sum, (int8x16_t)nibbles, (int8x16_t)bytes);
}

INLINE int_vec scaled(int_vec sum, bit_vec scales, int index) {
    return sum * (int_vec)(scales >> 8 * index & 255);
}

INLINE int_vec pair_products(bit_vec a, int_vec b) {
    return vpaddq_s32(vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b)),
                      vmull_high_s16((int16x8_t)a, (int16x8_t)b));
}

#else

typedef int16_t short_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t short_bit_vec __attribute__((vector_size(VECTOR_BYTES)));

INLINE int_vec add_products(int_vec sum, bit_vec nibbles, int_vec bytes) {
    short_vec weights = (short_vec)nibbles, even = (short_vec)((short_bit_vec)bytes << 8) >> 8;
    return (int_vec)((short_vec)sum + (weights & 255) * even + (weights >> 8) * ((short_vec)bytes >> 8));
}

INLINE int_vec low_half(int_vec pairs) {
    return (int_vec)((bit_vec)pairs << 16) >> 16;
}

INLINE int_vec scaled(int_vec sum, bit_vec scales, int index) {
    return (low_half(sum) + (sum >> 16)) * (int_vec)(scales >> 8 * index & 255);
}

INLINE int_vec pair_products(bit_vec a, int_vec b) {
    return (int_vec)(a & 0xFFFF) * low_half(b) + (int_vec)(a >> 16) * (b >> 16);
}

#endif

INLINE int_vec broadcast_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word + (int_vec){0};
}

INLINE bit_vec word_of(const uint32_t *words, int index) {
    return (bit_vec)load(words + index * VG_Q4K_GROUP);
}

INLINE vec to_real(int_vec x) {
    return __builtin_convertvector(x, vec);
}

// The finite half in the low bits of each lane. No step makes a subnormal float, which some CPUs handle slowly.
INLINE vec from_half(bit_vec bits) {
    int_vec magnitude = (int_vec)(bits & 0x7FFF);
    vec value =
        choose(magnitude < 0x400, to_real(magnitude) * 0x1p-24F, (vec)((magnitude + (112 << 10)) << 13));
    return (vec)((bit_vec)value | (bits & 0x8000) << 16);
}

// A block's header for one vector of rows. Sub-block s has byte s % 4 of scales[s / 4].
typedef struct header {
    vec d, dmin;
    bit_vec scales[2], minimum_pairs[4];
} header;

INLINE header unpack_header(const uint32_t *words) {
    bit_vec scales = word_of(words, 1), minimums = word_of(words, 2), low = word_of(words, 3);
    bit_vec last_minimums = (low >> 4 & 0x0F0F0F0F) | (minimums >> 2 & 0x30303030);
    return (header){from_half(word_of(words, 0)),
                    from_half(word_of(words, 0) >> 16),
                    {scales & 0x3F3F3F3F, (low & 0x0F0F0F0F) | (scales >> 2 & 0x30303030)},
                    {minimums & 0x003F003F, minimums >> 8 & 0x003F003F, last_minimums & 0x003F003F,
                     last_minimums >> 8 & 0x003F003F}};
}

// Adds the two sub-blocks that share the words from `first_word` on.
INLINE void add_sub_blocks(int_vec *totals, const uint32_t *words, const header *head,
                           const vg_q8_block *inputs, int count, int pair, const char *ahead) {
    int_vec low[TILE_INPUTS] = {0}, high[TILE_INPUTS] = {0};
    UNROLLED
    for (int word = 0; word < SUB_WORDS; word++) {
        bit_vec nibbles = word_of(words, VG_Q4K_FIRST_NIBBLES + pair * SUB_WORDS + word);
        if (word < LANES / 2) __builtin_prefetch(ahead + (pair * LANES / 2 + word) * 64);
        UNROLLED
        for (int i = 0; i < count; i++) {
            const int8_t *values = inputs[i].values + pair * 2 * VG_Q4K_SUB_VALUES + word * 4;
            low[i] = add_products(low[i], nibbles & 0x0F0F0F0F, broadcast_word(values));
            high[i] =
                add_products(high[i], nibbles >> 4 & 0x0F0F0F0F, broadcast_word(values + VG_Q4K_SUB_VALUES));
        }
    }
    UNROLLED
    for (int i = 0; i < count; i++)
        totals[i] += scaled(low[i], head->scales[pair / 2], pair % 2 * 2) +
                     scaled(high[i], head->scales[pair / 2], pair % 2 * 2 + 1);
}

INLINE void multiply_tile(float *sums, const uint32_t *words, const header *head, const vg_q8_block *inputs,
                          int count, const char *ahead) {
    int_vec totals[TILE_INPUTS] = {0};
    UNROLLED
    for (int pair = 0; pair < VG_Q4K_SUBS / 2; pair++)
        add_sub_blocks(totals, words, head, inputs, count, pair, ahead);
    UNROLLED
    for (int i = 0; i < count; i++) {
        int_vec dropped = {0};
        UNROLLED
        for (int pair = 0; pair < VG_Q4K_SUBS / 2; pair++)
            dropped += pair_products(head->minimum_pairs[pair], broadcast_word(&inputs[i].sums[2 * pair]));
        vec block = fused(head->d, to_real(totals[i]), -head->dmin * to_real(dropped));
        store(sums + i * VG_Q4K_GROUP, fused(block, broadcast(inputs[i].step), load(sums + i * VG_Q4K_GROUP)));
    }
}

static void multiply(float (*sums)[VG_Q4K_GROUP], const uint32_t *words, const vg_q8_block *inputs, int count) {
    for (int row = 0; row < VG_Q4K_GROUP; row += LANES) {
        // Each vector of rows asks for its share of a later block. The address may lie beyond the weights.
        uintptr_t address = (uintptr_t)(words + row * VG_Q4K_WORDS) + PREFETCH_BYTES;
        const char *ahead = (const char *)address; // NOLINT(performance-no-int-to-ptr)
        for (int line = 2 * LANES; line < LANES * VG_Q4K_WORDS / 16; line++)
            __builtin_prefetch(ahead + line * 64);
        header head = unpack_header(words + row);
        int i = 0;
        for (; i + TILE_INPUTS <= count; i += TILE_INPUTS)
            multiply_tile(&sums[i][row], words + row, &head, inputs + i, TILE_INPUTS, ahead);
        for (; i < count; i++) multiply_tile(&sums[i][row], words + row, &head, inputs + i, 1, ahead);
    }
}

// Magnitudes compare as integers, so NaN is the largest and reaches the result through `step`.
static void round_block(vg_q8_block *target, const float *values) {
    int32_t bits[VG_Q4K_BLOCK_VALUES], top = 0;
    memcpy(bits, values, sizeof bits);
    for (int i = 0; i < VG_Q4K_BLOCK_VALUES; i++) top = (bits[i] & INT32_MAX) > top ? bits[i] & INT32_MAX : top;
    float largest;
    memcpy(&largest, &top, sizeof largest);
    target->step = isfinite(largest) ? largest / 127 : NAN;
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
    for (int i = 0; i < VG_Q4K_BLOCK_VALUES; i += LANES)
        store(bits + i, load(values + i) / (top ? largest : 1) * 127 + 0x1.8p23F);
    for (int i = 0; i < VG_Q4K_BLOCK_VALUES; i++) target->values[i] = (int8_t)(isfinite(largest) ? bits[i] : 0);
    for (int sub = 0; sub < VG_Q4K_SUBS; sub++) {
        int sum = 0;
        for (int i = 0; i < VG_Q4K_SUB_VALUES; i++) sum += target->values[sub * VG_Q4K_SUB_VALUES + i];
        target->sums[(sub & 4) | (sub & 1) << 1 | (sub & 2) >> 1] = (int16_t)sum;
    }
}

#endif
