// Packs: neighbouring elements that a thread moves with one 16-byte instruction. A kernel that is bound by
// memory needs some tens of KB in flight on each multiprocessor, which threads that wait for 4 bytes each do
// not reach.
//
// Every buffer starts at a multiple of 256 bytes, so whether a pack is aligned follows from shapes alone. Where
// it is not, and in the tail of a tensor, a thread takes one element in place of a pack.
#include "common.cuh"

enum { PACK = 16 / sizeof(real) };

template <int width> struct alignas(width * sizeof(real)) pack_of { real of[width]; };

typedef pack_of<PACK> pack;

#define FOR_EACH_LANE(k, width) _Pragma("unroll") for (int k = 0; k < (width); k++)

// What a thread takes in one turn: a whole pack from element `first` on, or that element alone.
struct piece {
    vg_index first;
    bool is_whole;
};

// A range is cut into `packs` packs, and then single elements. For example, 11 floats are 2 packs and 3 more
// pieces, or if they are not aligned, no packs and 11 pieces.
template <typename index> INLINE index pieces_of(index count, index packs) {
    return count - packs * (PACK - 1);
}

template <typename index> INLINE piece piece_at(index i, index packs) {
    return {i < packs ? i * PACK : i + packs * (PACK - 1), i < packs};
}

#define FOR_EACH_PIECE(i, count, packs) _Pragma("unroll 1") FOR_EACH (i, pieces_of(count, packs))

// A single element fills every lane, so that the same arithmetic serves both kinds of piece.
INLINE pack load(const void *values, piece at) {
    const real *from = (const real *)values + at.first;
    if (at.is_whole) return *(const pack *)from;
    pack copies;
    FOR_EACH_LANE (k, PACK) copies.of[k] = *from;
    return copies;
}

INLINE void store(void *values, piece at, const pack &result) {
    real *to = (real *)values + at.first;
    if (at.is_whole)
        *(pack *)to = result;
    else
        *to = result.of[0];
}
