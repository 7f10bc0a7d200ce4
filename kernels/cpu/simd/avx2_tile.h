// The steps of AVX2's tiles of two vectors, in assembly. With six rows, the sums and operands take all 16
// registers, and a compiler then moves sums about and loads operands twice, until the loop waits for the
// decoder.
#ifndef VG_KERNELS_CPU_SIMD_AVX2_TILE_H
#define VG_KERNELS_CPU_SIMD_AVX2_TILE_H

#include "kernels/cpu/simd/vector.h"

// Where row r of `a` has its value for a step.
typedef enum a_order {
    A_BY_VECTORS, // a vector after the row before
    A_BY_ROWS,    // `a_step` after the row before
    A_BY_STEPS    // next to the row before, and steps are `a_step` apart
} a_order;

#if VECTOR_BYTES == 32 && REAL_BITS == 32 && defined(__AVX2__)
enum { HAS_ASSEMBLY_TILE = true };

// clang-format off
#ifdef PRODUCTS_OF_PAIRS
#define ROW(address, left, right)                                          \
    "vbroadcastss " address ", %%ymm14\n"                                  \
    "vpmaddwd %%ymm12, %%ymm14, %%ymm15\n"                                 \
    "vpmaddwd %%ymm13, %%ymm14, %%ymm14\n"                                 \
    "vpaddd %%ymm15, %" #left ", %" #left "\n"                             \
    "vpaddd %%ymm14, %" #right ", %" #right "\n"
#else
#define ROW(address, left, right)                                          \
    "vbroadcastss " address ", %%ymm14\n"                                  \
    "vfmadd231ps %%ymm12, %%ymm14, %" #left "\n"                           \
    "vfmadd231ps %%ymm13, %%ymm14, %" #right "\n"
#endif

// In the addresses, \i is the step's offset in a row of floats. A tile of four rows assembles only those.
#define STEPS_OF_ROWS(offsets, has_six, before, a0, a1, a2, a3, a4, a5, after_each)            \
    __asm__ volatile(before ".irp i, " offsets "\n"                                            \
                     "vmovups (%[b]), %%ymm12\n"                                               \
                     "vmovups 32(%[b]), %%ymm13\n"                                             \
                     ROW(a0, 0, 1) ROW(a1, 2, 3) ROW(a2, 4, 5) ROW(a3, 6, 7)                   \
                     ".if " has_six "\n" ROW(a4, 8, 9) ROW(a5, 10, 11) ".endif\n"              \
                     "add %[b_step], %[b]\n" after_each ".endr"                                \
                     : "+x"(sums[0][0]), "+x"(sums[0][1]), "+x"(sums[1][0]), "+x"(sums[1][1]), \
                       "+x"(sums[2][0]), "+x"(sums[2][1]), "+x"(sums[3][0]), "+x"(sums[3][1]), \
                       "+x"(sums[4][0]), "+x"(sums[4][1]), "+x"(sums[5][0]), "+x"(sums[5][1]), \
                       [a] "+&r"(a), [b] "+&r"(b)                                              \
                     : [a_step] "r"(a_step), [b_step] "r"(b_step)                              \
                     : "xmm12", "xmm13", "xmm14", "xmm15", "r11", "cc", "memory")

#define STEPS(...)                                                           \
    if (steps == 4 && rows == 6) STEPS_OF_ROWS("0, 4, 8, 12", "1", __VA_ARGS__); \
    else if (steps == 4) STEPS_OF_ROWS("0, 4, 8, 12", "0", __VA_ARGS__);         \
    else if (rows == 6) STEPS_OF_ROWS("0", "1", __VA_ARGS__);                    \
    else STEPS_OF_ROWS("0", "0", __VA_ARGS__)

// One step or four, on four rows or six; `sums` has six. Returns where `b` goes on.
INLINE const char *assembly_steps(vec sums[][2], const char *a, int64_t a_step, const char *b, int64_t b_step,
                                  int steps, int rows, a_order order) {
    if (order == A_BY_VECTORS) {
        STEPS("", "\\i(%[a])", "32+\\i(%[a])", "64+\\i(%[a])", "96+\\i(%[a])", "128+\\i(%[a])", "160+\\i(%[a])", "");
    } else if (order == A_BY_ROWS) {
        STEPS("lea (%[a],%[a_step],2), %%r11\n add %[a_step], %%r11\n",
              "\\i(%[a])", "\\i(%[a],%[a_step])", "\\i(%[a],%[a_step],2)",
              "\\i(%%r11)", "\\i(%%r11,%[a_step])", "\\i(%%r11,%[a_step],2)", "");
    } else {
        STEPS("", "(%[a])", "4(%[a])", "8(%[a])", "12(%[a])", "16(%[a])", "20(%[a])", "add %[a_step], %[a]\n");
    }
    return b;
}
// clang-format on

#undef STEPS
#undef STEPS_OF_ROWS
#undef ROW

#else
enum { HAS_ASSEMBLY_TILE = false };
#define assembly_steps(sums, a, a_step, b, b_step, steps, rows, order) (b)
#endif

#endif
