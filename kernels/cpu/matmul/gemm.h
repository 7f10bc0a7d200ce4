// Threaded matrix multiplication on the tile product.
#ifndef VG_KERNELS_CPU_MATMUL_GEMM_H
#define VG_KERNELS_CPU_MATMUL_GEMM_H

#include "kernels/cpu/cpu.h"

// A right-hand matrix [depth, columns] stored as [panel][depth][panel width]. Where there are several,
// every operand is a stack of as many dense matrices.
typedef struct vg_packed {
    const vg_simd *simd;
    vg_panels panels;
    int64_t depth, matrices;
    char *data;
} vg_packed;

// Describes one packed matrix; the caller then points `data` at vg_packed_bytes of memory.
vg_packed vg_block_packed(const vg_simd *simd, int64_t depth, int64_t columns);
int64_t vg_packed_bytes(const vg_packed *packed);
void vg_pack_matrix(vg_context *ctx, const vg_packed *packed, vg_grid source);

// c = a b, plus c itself if `accumulate` is set, else plus the row `bias` unless it is NULL. The columns of `c`
// are adjacent.
void vg_gemm(vg_context *ctx, int64_t rows, vg_grid a, const vg_packed *b, vg_grid c, const char *bias,
             bool accumulate);

#endif
