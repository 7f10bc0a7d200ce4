#include "kernels/reference/blas.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "core/arithmetic.h"
#include "os/shared_libraries.h"
#include "os/threads.h"

enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112 }; // CBLAS's constants

typedef struct vg_blas {
    void (*dgemm)(int order, int transpose_a, int transpose_b, int m, int n, int k, double alpha,
                  const double *a, int a_pitch, const double *b, int b_pitch, double beta, double *c,
                  int c_pitch);
} vg_blas;

static const char library_name[] = "libopenblas.so.0";

// Contexts take turns. OpenBLAS's serial build is not safe for two threads, and the others end the process when
// more threads call than they have buffers for.
static vg_mutex turn = VG_MUTEX_INITIALIZER;

static bool was_built_with(void *library, const char *option) {
    char *(*get_config)(void);
    return vg_library_find(library, "openblas_get_config", &get_config) && strstr(get_config(), option);
}

static bool open_blas(vg_context *ctx) {
    bool used_by_program = vg_library_is_loaded(library_name);
    void *library = vg_library_open(library_name);
    vg_blas blas;
    if (!library || !vg_library_find(library, "cblas_dgemm", &blas.dgemm))
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                       "the reference back end needs OpenBLAS (Debian and Ubuntu: libopenblas0): %s",
                       vg_library_error());
    if (was_built_with(library, "USE64BITINT"))
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                       "the reference back end needs OpenBLAS with 32-bit integers, but %s has 64-bit ones",
                       library_name);
    // Its thread count is global, so it is ours to set only if nobody else had loaded it. With OpenMP, setting
    // it may also set the program's.
    void (*set_threads)(int);
    if (!used_by_program && !was_built_with(library, "USE_OPENMP") &&
        vg_library_find(library, "openblas_set_num_threads", &set_threads))
        set_threads(1);
    ctx->blas = vg_take_record(ctx, sizeof blas, "reference");
    if (ctx->blas) *ctx->blas = blas;
    return ctx->blas;
}

bool vg_blas_add_product(vg_context *ctx, int64_t m, int64_t n, int64_t k, vg_blas_matrix a, vg_blas_matrix b,
                         double *c, int64_t c_pitch) {
    int64_t largest = vg_max(vg_max(vg_max(m, n), vg_max(k, c_pitch)), vg_max(a.pitch, b.pitch));
    if (largest > INT_MAX)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                       "reference: a matrix side of %" PRId64 " exceeds OpenBLAS's %d", largest, INT_MAX);
    vg_mutex_lock(&turn);
    bool is_open = ctx->blas || open_blas(ctx);
    if (is_open)
        ctx->blas->dgemm(ROW_MAJOR, a.transposed ? TRANSPOSED : AS_STORED,
                         b.transposed ? TRANSPOSED : AS_STORED, (int)m, (int)n, (int)k, 1, a.data, (int)a.pitch,
                         b.data, (int)b.pitch, 1, c, (int)c_pitch);
    vg_mutex_unlock(&turn);
    return is_open;
}
