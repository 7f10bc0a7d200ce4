// The stand-in cuBLAS: the documented argument rules, then plain loops over checked memory. Column-major.
#include <stdlib.h>
#include <string.h>

#include "tests/support/stand_in/device.h"

VG_CUBLAS_FUNCTIONS(DECLARE_EXPORTED)

struct cublasContext {
    object header;
    vg_cu_stream stream;
    bool tf32;
};

typedef struct matrix {
    uint64_t address;
    int64_t leading, stride;
    int op;
} matrix;

typedef struct gemm {
    matrix a, b, c;
    int64_t m, n, k, batch, element_bytes;
    double alpha, beta;
    bool tf32;
} gemm;

const char *cublasGetStatusName(vg_cublas_status status) {
    switch (status) {
    case VG_CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case VG_CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case VG_CUBLAS_STATUS_ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
    case VG_CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case VG_CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    default: return "<unknown>";
    }
}

static int status_of(int result) {
    if (result == VG_CU_SUCCESS) return VG_CUBLAS_STATUS_SUCCESS;
    if (result == VG_CU_ERROR_OUT_OF_MEMORY) return VG_CUBLAS_STATUS_ALLOC_FAILED;
    bool unprepared = result == VG_CU_ERROR_NOT_INITIALIZED || result == VG_CU_ERROR_INVALID_CONTEXT;
    return unprepared ? VG_CUBLAS_STATUS_NOT_INITIALIZED : VG_CUBLAS_STATUS_EXECUTION_FAILED;
}

static int enter(const char *function, int needs, vg_cublas_handle handle) {
    int status = status_of(stand_in_enter(function, needs));
    return !status && stand_in_check_object(handle, CUBLAS) ? VG_CUBLAS_STATUS_NOT_INITIALIZED : status;
}

vg_cublas_status cublasCreate_v2(vg_cublas_handle *handle) {
    int status = status_of(stand_in_enter(__func__, USUAL));
    // The real one often reports a full device in this way.
    if (!status && stand_in_exceeds_memory(1)) status = VG_CUBLAS_STATUS_NOT_INITIALIZED;
    if (status) return stand_in_leave(status);
    *handle = stand_in_new_object(CUBLAS, sizeof **handle);
    stand_in_totals.live_cublas_handles++;
    return stand_in_leave(status);
}

vg_cublas_status cublasDestroy_v2(vg_cublas_handle handle) {
    int status = enter(__func__, GIVING_BACK, handle);
    if (status) return stand_in_leave(status);
    handle->header.kind = DEAD;
    stand_in_totals.live_cublas_handles--;
    return stand_in_leave(status);
}

vg_cublas_status cublasSetStream_v2(vg_cublas_handle handle, vg_cu_stream stream) {
    int status = enter(__func__, COUNTED, handle);
    if (!status) handle->stream = stream;
    return stand_in_leave(status);
}

vg_cublas_status cublasSetMathMode(vg_cublas_handle handle, int mode) {
    int status = enter(__func__, COUNTED, handle);
    if (!status && mode != VG_CUBLAS_DEFAULT_MATH && mode != VG_CUBLAS_TF32_TENSOR_OP_MATH)
        status = stand_in_report(VG_CUBLAS_STATUS_INVALID_VALUE, "unknown math mode %d", mode);
    if (!status) handle->tf32 = mode == VG_CUBLAS_TF32_TENSOR_OP_MATH;
    return stand_in_leave(status);
}

// Finds one column as it is stored. One that is about to be read must hold values; any other gets them.
static int find_column(const gemm *g, const matrix *x, int64_t item, int64_t column, int64_t rows, bool reading,
                       char **data) {
    const char *name = x == &g->a ? "A" : x == &g->b ? "B" : "C";
    uint64_t bytes = (uint64_t)(rows * g->element_bytes);
    uint64_t address = x->address + ((uint64_t)item * (uint64_t)x->stride + (uint64_t)(column * x->leading)) *
                                        g->element_bytes;
    const allocation *home = stand_in_allocation_of(address, bytes);
    if (!home)
        return stand_in_report(VG_CU_ERROR_ILLEGAL_ADDRESS, "GEMM, column %d of %s[%d]: %s", (int)column, name,
                               (int)item, stand_in_describe_miss(address, bytes));
    if (address % (uint64_t)g->element_bytes)
        return stand_in_report(VG_CU_ERROR_MISALIGNED_ADDRESS, "GEMM: %s is misaligned", name);
    uint8_t *written = home->written + (address - home->address);
    if (reading && memchr(written, 0, bytes))
        return stand_in_report(VG_CU_ERROR_LAUNCH_FAILED, "GEMM, column %d of %s[%d]: uninitialised read",
                               (int)column, name, (int)item);
    if (!reading) memset(written, 1, bytes);
    *data = home->data + (address - home->address);
    return VG_CU_SUCCESS;
}

static double element(const gemm *g, const char *column, int64_t row, bool tf32) {
    if (g->element_bytes == 8) return ((const double *)column)[row];
    union {
        float value;
        uint32_t bits;
    } single = {((const float *)column)[row]};
    if (tf32 && (~single.bits & 0x7f800000)) single.bits = (single.bits + 0x1000) & ~0x1fffU;
    return single.value;
}

// Copies op(x), which has `rows` and `columns`, into dense columns.
static int pack(const gemm *g, const matrix *x, int64_t item, int64_t rows, int64_t columns, double *packed) {
    bool plain = x->op == VG_CUBLAS_OP_N;
    int64_t stored_rows = plain ? rows : columns, stored_columns = plain ? columns : rows;
    for (int64_t column = 0; stored_rows && column < stored_columns; column++) {
        char *data = NULL;
        int result = find_column(g, x, item, column, stored_rows, true, &data);
        if (!data) return result;
        for (int64_t row = 0; row < stored_rows; row++)
            packed[plain ? column * rows + row : row * rows + column] = element(g, data, row, g->tf32);
    }
    return VG_CU_SUCCESS;
}

static int multiply(const gemm *g, int64_t item, const double *a, const double *b, double *restrict sums) {
    for (int64_t column = 0; column < g->n; column++) {
        char *c = NULL;
        int result = find_column(g, &g->c, item, column, g->m, g->beta != 0, &c);
        if (!c) return result;
        memset(sums, 0, (size_t)g->m * sizeof *sums);
        for (int64_t inner = 0; inner < g->k; inner++)
            for (int64_t row = 0; row < g->m; row++)
                sums[row] += a[inner * g->m + row] * b[column * g->k + inner];
        for (int64_t row = 0; row < g->m; row++) {
            double value = g->alpha * sums[row] + (g->beta != 0 ? g->beta * element(g, c, row, false) : 0);
            if (g->element_bytes == 8)
                ((double *)c)[row] = value;
            else
                ((float *)c)[row] = (float)value;
        }
    }
    return VG_CU_SUCCESS;
}

static int64_t bytes_of(const gemm *g, const matrix *x, int64_t elements) {
    return elements * (x->stride ? g->batch : 1) * g->element_bytes;
}

static int run_gemm(void *data) {
    const gemm *g = data;
    stand_in_note_traffic("cublas", bytes_of(g, &g->a, g->m * g->k) + bytes_of(g, &g->b, g->k * g->n) +
                                        bytes_of(g, &g->c, g->m * g->n));
    if (stand_in_is_dry()) return VG_CU_SUCCESS;
    double *a = calloc((size_t)(g->m * g->k + g->k * g->n + g->m), sizeof *a);
    if (!a) return stand_in_report(VG_CU_ERROR_OUT_OF_MEMORY, "GEMM: too large for the stand-in");
    double *b = a + g->m * g->k, *sums = b + g->k * g->n;
    int result = VG_CU_SUCCESS;
    for (int64_t item = 0; item < g->batch && !result; item++) {
        result = pack(g, &g->a, item, g->m, g->k, a);
        if (!result) result = pack(g, &g->b, item, g->k, g->n, b);
        if (!result) result = multiply(g, item, a, b, sums);
    }
    free(a);
    return result;
}

// Two results that lie a distance apart share an element if it is some columns plus or minus some rows.
static bool results_overlap(const gemm *g) {
    int64_t step = llabs(g->c.stride), extent = (g->n - 1) * g->c.leading + g->m;
    for (int64_t apart = 1; apart < g->batch && apart * step < extent; apart++) {
        int64_t columns = apart * step / g->c.leading, rows = apart * step % g->c.leading;
        if (rows < g->m || (columns + 1 < g->n && g->c.leading - rows < g->m)) return true;
    }
    return false;
}

static const char *broken_rule(const gemm *g) {
    if ((unsigned)g->a.op > VG_CUBLAS_OP_C || (unsigned)g->b.op > VG_CUBLAS_OP_C) return "unknown operation";
    if (g->m < 0 || g->n < 0 || g->k < 0 || g->batch < 0) return "a size is negative";
    if (g->a.leading < 1 || g->a.leading < (g->a.op == VG_CUBLAS_OP_N ? g->m : g->k)) return "lda is too small";
    if (g->b.leading < 1 || g->b.leading < (g->b.op == VG_CUBLAS_OP_N ? g->k : g->n)) return "ldb is too small";
    if (g->c.leading < 1 || g->c.leading < g->m) return "ldc is too small";
    return g->m && g->n && results_overlap(g) ? "the C matrices overlap" : NULL;
}

// cuBLAS has slower kernels for a matrix that is not. A stride means nothing in a batch of one.
static bool is_aligned(const gemm *g, const matrix *x) {
    int64_t steps = x->leading | (g->batch > 1 ? x->stride : 0);
    return x->address % 16 == 0 && steps % (16 / g->element_bytes) == 0;
}

static int queue_gemm(vg_cublas_handle handle, gemm g, const void *alpha, const void *beta) {
    const char *broken = broken_rule(&g);
    if (!alpha || !beta || stand_in_allocation_of((uintptr_t)alpha, 1) ||
        stand_in_allocation_of((uintptr_t)beta, 1))
        return stand_in_report(VG_CUBLAS_STATUS_INVALID_VALUE, "GEMM: alpha and beta must be on the host");
    if (broken)
        return stand_in_report(VG_CUBLAS_STATUS_INVALID_VALUE,
                               "GEMM with m=%d n=%d k=%d lda=%d ldb=%d ldc=%d: %s", (int)g.m, (int)g.n,
                               (int)g.k, (int)g.a.leading, (int)g.b.leading, (int)g.c.leading, broken);
    stand_in_totals.gemms++;
    stand_in_totals.unaligned_gemms += !is_aligned(&g, &g.a) || !is_aligned(&g, &g.b) || !is_aligned(&g, &g.c);
    if (!g.m || !g.n || !g.batch) return VG_CUBLAS_STATUS_SUCCESS;
    g.alpha = element(&g, alpha, 0, false);
    if (stand_in_lists("STAND_IN_WRONG", "cublas", 0)) g.alpha *= 1.02;
    g.beta = element(&g, beta, 0, false);
    g.tf32 = handle->tf32;
    if (g.alpha == 0) g.k = 0; // A and B are not read
    gemm *queued = malloc(sizeof g);
    if (!queued) return VG_CUBLAS_STATUS_ALLOC_FAILED;
    *queued = g;
    return status_of(stand_in_enqueue(handle->stream, run_gemm, queued));
}

vg_cublas_status cublasSgemmStridedBatched(vg_cublas_handle handle, int op_a, int op_b, int m, int n, int k,
                                           const float *alpha, const float *a, int lda, long long stride_a,
                                           const float *b, int ldb, long long stride_b, const float *beta,
                                           float *c, int ldc, long long stride_c, int batch) {
    gemm g = {{(uintptr_t)a, lda, stride_a, op_a},
              {(uintptr_t)b, ldb, stride_b, op_b},
              {(uintptr_t)c, ldc, stride_c, VG_CUBLAS_OP_N},
              m,
              n,
              k,
              batch,
              .element_bytes = sizeof *c};
    int status = enter(__func__, USUAL, handle);
    return stand_in_leave(status ? status : queue_gemm(handle, g, alpha, beta));
}

vg_cublas_status cublasDgemmStridedBatched(vg_cublas_handle handle, int op_a, int op_b, int m, int n, int k,
                                           const double *alpha, const double *a, int lda, long long stride_a,
                                           const double *b, int ldb, long long stride_b, const double *beta,
                                           double *c, int ldc, long long stride_c, int batch) {
    gemm g = {{(uintptr_t)a, lda, stride_a, op_a},
              {(uintptr_t)b, ldb, stride_b, op_b},
              {(uintptr_t)c, ldc, stride_c, VG_CUBLAS_OP_N},
              m,
              n,
              k,
              batch,
              .element_bytes = sizeof *c};
    int status = enter(__func__, USUAL, handle);
    return stand_in_leave(status ? status : queue_gemm(handle, g, alpha, beta));
}
