// The cpu back end. The code in simd/ is compiled once per instruction set and type, by the files in variants/.
// The convolution and GEMM drivers are compiled once: they plan in bytes and call that code through a table.
#ifndef VG_KERNELS_CPU_CPU_H
#define VG_KERNELS_CPU_CPU_H

#include "core/backend.h"

extern const vg_backend vg_cpu_backend;

enum { VG_MOST_TILE_VECTORS = 4 };

// One loop of a product: its trip count, and the bytes that each operand moves per trip.
typedef struct vg_loop {
    int64_t count, a_step, b_step;
} vg_loop;

// The one multiplication that all dense work reduces to. For each row r and each column j of one panel,
//     c[r][j] = start + the sum over four nested loops of a[r][...] * b[...][j].
// Rows start anywhere, so they can be voxels, taps or channels; `b` is packed to whole panels.
typedef struct vg_product {
    int64_t rows;
    const char *a, *b;
    char *c;
    const int64_t *a_rows, *c_rows; // byte offsets; `a_rows` is padded to whole tiles with valid ones
    vg_loop loops[3];               // outermost first
    int64_t run, a_run_step;        // the innermost loop, in which `b` moves by one panel row
    int vectors;      // per panel row; 0 for a panel of one column, which needs adjacent values of `a`
    int64_t columns;  // of the panel that exist in `c`
    bool lanewise;    // `a` has a value per column, as in depthwise convolution
    bool accumulate;  // start from `c`,
    const char *bias; // else from this row, or from zero if it is NULL
} vg_product;

// c [rows, columns] = a [rows, depth] b, plus the row `bias` unless it is NULL. All are row-major and unpacked.
typedef struct vg_thin_product {
    int64_t rows, columns, depth;
    const void *a, *b, *bias;
    void *c;
    bool transposed; // b is stored as [columns, depth]
} vg_thin_product;

// A matrix of elements anywhere in memory, with steps in bytes.
typedef struct vg_grid {
    char *data;
    int64_t row_step, column_step;
} vg_grid;

typedef struct vg_simd {
    int64_t element_bytes, lanes;
    int tile_rows[VG_MOST_TILE_VECTORS + 1]; // by vectors per row; 0 if the registers do not allow it

    void (*multiply)(const vg_product *product);
    // Computes the columns from `first` to below `end`.
    void (*multiply_few_rows)(const vg_thin_product *product, int64_t first, int64_t end);
    // Copies `columns` of each row, and zeros up to `width`. The target's columns are adjacent.
    void (*pack)(vg_grid target, vg_grid source, int64_t rows, int64_t columns, int64_t width);
    // target += source. The columns of both are adjacent.
    void (*add)(vg_grid target, vg_grid source, int64_t rows, int64_t columns);
    // Writes the 256 values of a block whose words are `step` apart.
    void (*decode_q4k)(void *target, const uint32_t *words, int64_t step);

    vg_kernel_function kernels[VG_KERNEL_COUNT]; // those that need no driver
} vg_simd;

typedef struct vg_cpu_isa {
    const char *name;
    bool (*is_available)(void);
    const vg_simd *f32, *f64;
    const struct vg_q4k_integer *(*q4k)(void);
} vg_cpu_isa;

// The `index`th instruction set that this CPU runs, widest first; NULL after the last.
const vg_cpu_isa *vg_cpu_isa_at(int index);

static inline const vg_simd *vg_simd_for(const vg_context *ctx, const vg_call *call) {
    return call->in[0].dtype == VG_F64 ? ctx->isa->f64 : ctx->isa->f32;
}

// How `columns` output columns split into panels of equal width.
typedef struct vg_panels {
    int64_t columns, count, width, row_bytes;
    int vectors, tile_rows;
} vg_panels;

vg_panels vg_plan_panels(const vg_simd *simd, int64_t columns);

static inline int64_t vg_panel_columns(const vg_panels *panels, int64_t panel) {
    int64_t left = panels->columns - panel * panels->width;
    return left < panels->width ? left : panels->width;
}

void vg_cpu_direct(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_direct_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_wgrad(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_wgrad_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_im2col_forward(vg_context *ctx, const vg_call *call);
void vg_cpu_im2col_weight_grad(vg_context *ctx, const vg_call *call);
void vg_cpu_col2im(vg_context *ctx, const vg_call *call);
void vg_cpu_matmul(vg_context *ctx, const vg_call *call);
void vg_cpu_few_rows(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_few_rows_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_concat(vg_context *ctx, const vg_call *call);
void vg_cpu_rearrange(vg_context *ctx, const vg_call *call);

#endif
