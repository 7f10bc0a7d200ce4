// OpenBLAS's GEMM. The library is opened on first use: a program that never verifies neither needs it nor
// starts its threads.
#ifndef VG_KERNELS_REFERENCE_BLAS_H
#define VG_KERNELS_REFERENCE_BLAS_H

#include "core/context.h"

// Row-major, with `pitch` elements from row to row as it is stored.
typedef struct vg_blas_matrix {
    const double *data;
    int64_t pitch;
    bool transposed;
} vg_blas_matrix;

// c [m, n] += a [m, k] b [k, n]. Fails if OpenBLAS is missing or a size exceeds its 32-bit integers.
bool vg_blas_add_product(vg_context *ctx, int64_t m, int64_t n, int64_t k, vg_blas_matrix a, vg_blas_matrix b,
                         double *c, int64_t c_pitch);

#endif
