// mma and ldmatrix, whose matrices are spread over the registers of a whole warp.
//
// A lane is member `lane % 4` of group `lane / 4`. In every layout the group picks one index of the matrix, and
// the member and the register pick the other. For example, lane 6 is member 2 of group 1, and its four sums are
// those at rows 1 and 9 and columns 4 and 5.
//
// A kernel that was written from the same misreading of these layouts would still give right answers here. So
// CuTe's kernels are run as a witness (test_witness.c), and each layout can be given an error that the witness
// must catch. Without an error, every index below is a constant and the layouts cost nothing.
#include "tests/support/stand_in/checks.h"
#include "tests/support/stand_in/layout_errors.h"

#ifdef __FMA__
#include <immintrin.h>
#endif

#define UNROLLED _Pragma("GCC unroll 256")

enum { M = 16, N = 8, MOST_K = 16 };

typedef struct place {
    int row, column;
} place;

// Where a value is held. `half` is 0 for the low 16 bits of the register, and for a whole register.
typedef struct holder {
    int group, member, index, half;
} holder;

// The index along K of a value in the first or the second register that covers it.
INLINED int depth_of(bool is_tf32, int member, int second, int half) {
    return is_tf32 ? member + 4 * second : 2 * member + half + 8 * second;
}

INLINED place place_in_a(bool is_tf32, holder h, layout_error error) {
    if (error == (is_tf32 ? TF32_A_REGISTERS_SWAPPED : A_REGISTERS_SWAPPED))
        h.index = h.index / 2 + h.index % 2 * 2;
    if (!is_tf32 && error == A_HALVES_SWAPPED) h.half ^= 1;
    int row = error == A_ROWS_INTERLEAVED ? 2 * h.group + h.index % 2 : h.group + 8 * (h.index % 2);
    if (is_tf32 && error == TF32_A_COLUMNS_PAIRED) return (place){row, 2 * h.member + h.index / 2};
    return (place){row, depth_of(is_tf32, h.member, h.index / 2, h.half)};
}

INLINED place place_in_b(bool is_tf32, holder h, layout_error error) {
    if (error == (is_tf32 ? TF32_B_REGISTERS_SWAPPED : B_REGISTERS_SWAPPED)) h.index ^= 1;
    if (!is_tf32 && error == B_ROWS_CONSECUTIVE) return (place){4 * h.member + 2 * h.index + h.half, h.group};
    return (place){depth_of(is_tf32, h.member, h.index, h.half), h.group};
}

INLINED place place_in_sums(holder h, layout_error error) {
    if (error == SUM_REGISTERS_SWAPPED) h.index = h.index / 2 + h.index % 2 * 2;
    int column = error == SUM_COLUMNS_STRIDED ? h.member + 4 * (h.index % 2) : 2 * h.member + h.index % 2;
    return (place){h.group + 8 * (h.index / 2), column};
}

// Within the 8x8 matrix that ldmatrix puts in one register.
INLINED place place_in_tile(bool transposes, holder h, layout_error error) {
    if (error == (transposes ? TRANSPOSED_HALVES_SWAPPED : LOADED_HALVES_SWAPPED)) h.half ^= 1;
    int along = 2 * h.member + h.half;
    return transposes && error != TRANSPOSE_IGNORED ? (place){along, h.group} : (place){h.group, along};
}

// The lane that gives ldmatrix the address of a row.
INLINED int lane_of_row(int tile, int row, int tiles, layout_error error) {
    if (error == X4_TILES_SWAPPED && tiles == 4) tile = tile / 2 + tile % 2 * 2;
    if (error == X2_TILES_SWAPPED && tiles == 2) tile ^= 1;
    return error == ADDRESSES_INTERLEAVED ? row * tiles + tile : 8 * tile + row;
}

// Counts through the lanes, then the halves, then the registers.
INLINED holder holder_at(int count, int halves) {
    return (holder){count % LANES / 4, count % 4, count / LANES / halves, count / LANES % halves};
}

typedef float row_of_sums __attribute__((vector_size(N * sizeof(float))));

// A product of two short floats is exact in a float, so fusing changes nothing but the speed.
INLINED void add_product(row_of_sums *sums, float a, const row_of_sums *b) {
#ifdef __FMA__
    *sums = _mm256_fmadd_ps(_mm256_set1_ps(a), *b, *sums);
#else
    *sums += a * *b;
#endif
}

INLINED void widen_register(ptx_type type, const uint32_t *words, float *values) {
    for (int lane = 0; lane < LANES; lane++) {
        values[lane] = type == TF32 ? float_of(words[lane] & ~0x1fffU) : widened(type, words[lane]);
        if (type != TF32) values[LANES + lane] = widened(type, words[lane] >> 16);
    }
}

INLINED void multiply(ptx_registers registers, const int32_t *operands, ptx_type type, layout_error error) {
    const bool is_tf32 = type == TF32;
    const int halves = is_tf32 ? 1 : 2, per_register = halves * LANES;
    float held_a[M * MOST_K], held_b[MOST_K * N], held_sums[M * N];
    for (int index = 0; index < 4; index++) {
        widen_register(type, lanes_of(registers, operands[MMA_A + index]), &held_a[index * per_register]);
        if (index < 2)
            widen_register(type, lanes_of(registers, operands[MMA_B + index]), &held_b[index * per_register]);
        memcpy(&held_sums[index * LANES], lanes_of(registers, operands[MMA_C + index]), sizeof(float[LANES]));
    }
    row_of_sums b[MOST_K] = {0}, sums[M] = {0};
    UNROLLED
    for (int count = 0; count < 2 * per_register; count++) {
        place p = place_in_b(is_tf32, holder_at(count, halves), error);
        b[p.row][p.column] = held_b[count];
    }
    UNROLLED
    for (int count = 0; count < M * N; count++) {
        place p = place_in_sums(holder_at(count, 1), error);
        sums[p.row][p.column] = held_sums[count];
    }
    UNROLLED
    for (int count = 0; count < 4 * per_register; count++) {
        place p = place_in_a(is_tf32, holder_at(count, halves), error);
        add_product(&sums[p.row], held_a[count], &b[p.column]);
    }
    UNROLLED
    for (int count = 0; count < M * N; count++) {
        place p = place_in_sums(holder_at(count, 1), error);
        held_sums[count] = sums[p.row][p.column];
    }
    for (int index = 0; index < 4; index++)
        memcpy(registers.words + operands[MMA_D + index], &held_sums[index * LANES], sizeof(float[LANES]));
}

INLINED void load_tiles(block *b, const warp *w, const ptx_instruction *at, bool transposes,
                        layout_error error) {
    // A result may overwrite the register of the addresses, so all rows are read first.
    uint16_t rows[LANES][8], held[LANES][2];
    for (int lane = 0; lane < 8 * at->elements; lane++) {
        uint32_t offset = shared_offset(b, w, at, lane, ROW_BYTES);
        check_shared(b, w, at, OP_LDMATRIX, w->first_thread + lane, offset, ROW_BYTES);
        memcpy(rows[lane], b->shared + offset, ROW_BYTES);
    }
    for (int tile = 0; tile < at->elements; tile++) {
        UNROLLED
        for (int count = 0; count < 2 * LANES; count++) {
            place p = place_in_tile(transposes, holder_at(count, 2), error);
            held[count % LANES][count / LANES] = rows[lane_of_row(tile, p.row, at->elements, error)][p.column];
        }
        memcpy(w->registers.words + at->operands[tile], held, sizeof held);
    }
}

__attribute__((noinline)) static void run_with_any_layout(block *b, const warp *w, const ptx_instruction *at) {
    if (at->op == OP_MMA)
        multiply(w->registers, at->operands, at->type, b->layout_error);
    else
        load_tiles(b, w, at, at->flags & TRANSPOSE, b->layout_error);
}

void run_matrix_instruction(block *b, warp *w, const ptx_instruction *at) {
    b->products += at->op == OP_MMA;
    if (b->layout_error || at->type == F16)
        run_with_any_layout(b, w, at);
    else if (at->type == BF16)
        multiply(w->registers, at->operands, BF16, NO_LAYOUT_ERROR);
    else if (at->type == TF32)
        multiply(w->registers, at->operands, TF32, NO_LAYOUT_ERROR);
    else if (at->flags & TRANSPOSE)
        load_tiles(b, w, at, true, NO_LAYOUT_ERROR);
    else
        load_tiles(b, w, at, false, NO_LAYOUT_ERROR);
}
