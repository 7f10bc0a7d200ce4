// Decoding Q4_K, whose blocks are interleaved as core/types/q4k.h describes: [group][block][36 words][16 rows].
#include "common.cuh"

enum { GROUP = 16, WORDS = 36, VALUES = 256 };

// Only finite halves are stored. The product is exact, for subnormals too.
INLINE float from_half(unsigned bits) {
    return __uint_as_float((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13) * __uint_as_float(239U << 23);
}

// `high` holds the first four scales or minimums, and `low` the low nibbles of the last four.
INLINE int six_bits(unsigned high, unsigned low, int sub) {
    return (sub < 4 ? high : (low & 0x0F0F0F0F) | (high >> 2 & 0x30303030)) >> sub % 4 * 8 & 63;
}

INLINE float q4k_value(const unsigned *matrix, unsigned rows, unsigned columns, unsigned row, unsigned column) {
    unsigned top = row / GROUP * GROUP, step = min((unsigned)GROUP, rows - top), sub = column % VALUES / 32;
    const unsigned *words =
        matrix + ((vg_index)top * ((columns + VALUES - 1) / VALUES) + column / VALUES * step) * WORDS +
        (row - top);
    float scale = from_half(words[0]) * six_bits(words[step], words[3 * step], sub);
    float drop = from_half(words[0] >> 16) * six_bits(words[2 * step], words[3 * step] >> 4, sub);
    return scale * (words[(4 + sub / 2 * 8 + column % 32 / 4) * step] >> (sub % 2 * 4 + column % 4 * 8) & 15) -
           drop;
}
