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

// Runs a statement for each value that `registers` registers of the warp hold, as `h`.
#define FOR_EACH_HOLDER(registers, halves)                 \
    for (holder h = {0}; h.index < (registers); h.index++) \
        for (h.group = 0; h.group < 8; h.group++)          \
            for (h.member = 0; h.member < 4; h.member++)   \
                for (h.half = 0; h.half < (halves); h.half++)

typedef float row_of_sums __attribute__((vector_size(N * sizeof(float))));

// A product of two short floats is exact in a float, so fusing changes nothing but the speed.
INLINED void add_product(row_of_sums *sums, float a, const row_of_sums *b) {
#ifdef __FMA__
    *sums = _mm256_fmadd_ps(_mm256_set1_ps(a), *b, *sums);
#else
    *sums += a * *b;
#endif
}

typedef float register_values[2][8][4]; // by half, group and member

INLINED void widen_register(ptx_type type, const uint32_t *words, register_values values) {
    float *flat = &values[0][0][0];
    for (int lane = 0; lane < LANES; lane++) {
        flat[lane] = type == TF32 ? float_of(words[lane] & ~0x1fffU) : widened(type, words[lane]);
        if (type != TF32) flat[LANES + lane] = widened(type, words[lane] >> 16);
    }
}

INLINED void multiply(ptx_registers registers, const int32_t *operands, ptx_type type, layout_error error) {
    const bool is_tf32 = type == TF32;
    const int halves = is_tf32 ? 1 : 2;
    register_values held_a[4], held_b[2];
    float held_sums[4][8][4];
    for (int index = 0; index < 4; index++) {
        widen_register(type, lanes_of(registers, operands[MMA_A + index]), held_a[index]);
        if (index < 2) widen_register(type, lanes_of(registers, operands[MMA_B + index]), held_b[index]);
        memcpy(held_sums[index], lanes_of(registers, operands[MMA_C + index]), sizeof *held_sums);
    }
    _Alignas(row_of_sums) float b[MOST_K][N], sums[M][N];
    FOR_EACH_HOLDER(2, halves) {
        place p = place_in_b(is_tf32, h, error);
        b[p.row][p.column] = held_b[h.index][h.half][h.group][h.member];
    }
    FOR_EACH_HOLDER(4, 1) {
        place p = place_in_sums(h, error);
        sums[p.row][p.column] = held_sums[h.index][h.group][h.member];
    }
    FOR_EACH_HOLDER(4, halves) {
        place p = place_in_a(is_tf32, h, error);
        add_product((row_of_sums *)sums[p.row], held_a[h.index][h.half][h.group][h.member],
                    (row_of_sums *)b[p.column]);
    }
    FOR_EACH_HOLDER(4, 1) {
        place p = place_in_sums(h, error);
        held_sums[h.index][h.group][h.member] = sums[p.row][p.column];
    }
    for (int index = 0; index < 4; index++)
        memcpy(registers.words + operands[MMA_D + index], held_sums[index], sizeof *held_sums);
}

INLINED void load_tiles(block *b, const warp *w, const ptx_instruction *at, bool transposes,
                        layout_error error) {
    // A result may overwrite the register of the addresses, so all rows are read first.
    const int tiles = at->elements;
    uint16_t rows[LANES][8];
    for (int lane = 0; lane < 8 * tiles; lane++) {
        uint32_t offset = shared_offset(b, w, at, lane, ROW_BYTES);
        check_shared(b, w, at, OP_LDMATRIX, w->first_thread + lane, offset, ROW_BYTES);
        memcpy(rows[lane], b->shared + offset, ROW_BYTES);
    }
    for (int tile = 0; tile < tiles; tile++) {
        uint16_t held[8][4][2];
        FOR_EACH_HOLDER(1, 2) {
            place p = place_in_tile(transposes, h, error);
            // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): every layout stays within the rows read
            held[h.group][h.member][h.half] = rows[lane_of_row(tile, p.row, tiles, error)][p.column];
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
    if (b->transactions && at->op == OP_LDMATRIX) count_transactions(b, w, at, UINT32_MAX);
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
