// The cpu back end. The code in simd/ is compiled once per instruction set and type, by the files in variants/.
// The convolution and GEMM drivers are compiled once: they count in bytes and call that code through a table.
#ifndef VG_KERNELS_CPU_CPU_H
#define VG_KERNELS_CPU_CPU_H

#include "core/backend/backend.h"

extern const vg_backend vg_cpu_backend;

enum { VG_MOST_TILE_VECTORS = 4, VG_CACHE_LINE = 64 };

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
    const int64_t *a_steps;         // if set, the only loop is that one, and step i reads `a` at this offset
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

typedef struct vg_range {
    const char *start;
    int64_t bytes;
} vg_range;

enum { VG_SCRATCH_SPARE_ROWS = 8, VG_PREFETCH_STREAMS = 2, VG_MOST_POINTS = 6 };

// c [rows, row_bytes] = start + a [rows, depth] b, in whole vectors. Steps are in bytes from one stored row to
// the next. Unless `rows` is a multiple of VG_SCRATCH_SPARE_ROWS, fewer than that many further rows are
// computed too.
// The last columns are written first, so a row may run over into the start of the next.
typedef struct vg_scratch_product {
    int64_t rows, depth, row_bytes;
    const char *a, *b;
    char *c;
    int64_t a_step, b_step, c_step;
    bool transposed;   // a is stored as [depth, rows]
    const char *start; // NULL for zeros
    int64_t start_step;
    vg_range prefetch[VG_PREFETCH_STREAMS]; // as much of these as there is time for
} vg_scratch_product;

enum { VG_MOST_NARROW_OUTPUTS = 8, VG_MOST_NARROW_VECTORS = 8, VG_MOST_NARROW_TAPS = 16 };

// A product whose vectors run along positions. For each output r and each position j of whole tiles,
//     c[r][j] = the sum over planes p and steps s of inputs[p][offsets[s] + j] * weights[p][s][r].
typedef struct vg_narrow_product {
    int outputs, planes; // the first is at most 6, or the instruction set's `narrow_outputs`
    int64_t tiles, steps;
    const char *inputs[VG_MOST_NARROW_TAPS], *weights[VG_MOST_NARROW_TAPS];
    int64_t input_offset, weight_offset; // in bytes, for all planes
    const int64_t *offsets;              // in bytes
    char *c;
    int64_t c_step;
    vg_range prefetch; // as much of it as there is time for
} vg_narrow_product;

// The vectors in a tile of that product, if the registers hold this many sums.
static inline int vg_narrow_vectors(int sums, int outputs) {
    return sums / outputs < VG_MOST_NARROW_VECTORS ? sums / outputs : VG_MOST_NARROW_VECTORS;
}

// Winograd's F(m, r) gives m outputs of a filter with r taps from products at m + r - 1 points. The first three
// transforms lead to the points, from as many inputs, from r taps and from m outputs. The last two lead back.
typedef enum vg_transform_kind {
    VG_TRANSFORM_INPUT,
    VG_TRANSFORM_FILTER,
    VG_TRANSFORM_OUTPUT_GRAD,
    VG_TRANSFORM_OUTPUT,
    VG_TRANSFORM_FILTER_GRAD,
} vg_transform_kind;

static inline bool vg_transform_gathers(vg_transform_kind kind) {
    return kind >= VG_TRANSFORM_OUTPUT;
}

// A line for each point or value, and the bytes that all of them move per trip of two loops.
typedef struct vg_lines {
    char *data;
    int64_t line_step, steps[2];
} vg_lines;

// Each trip transforms `run_bytes` of whole vectors. Both sides may be the same lines.
typedef struct vg_transform {
    vg_transform_kind kind;
    int points, values; // m or r; with one point, the transform is a copy
    vg_lines plain, at_points;
    int64_t counts[2], run_bytes;
} vg_transform;

typedef struct vg_simd {
    int64_t element_bytes, lanes;
    int scratch_vectors;                     // of the widest tile of a vg_scratch_product
    int tile_rows[VG_MOST_TILE_VECTORS + 1]; // by vectors per row; 0 if the registers do not allow it

    int narrow_sums, narrow_outputs; // the most in a tile of a vg_narrow_product

    void (*multiply)(const vg_product *product);
    void (*multiply_in_scratch)(const vg_scratch_product *product);
    void (*transform)(const vg_transform *transform);
    // Computes the columns from `first` to below `end`.
    void (*multiply_few_rows)(const vg_thin_product *product, int64_t first, int64_t end);
    // Copies `columns` of each row, and zeros up to `width`. The target's columns are adjacent.
    void (*pack)(vg_grid target, vg_grid source, int64_t rows, int64_t columns, int64_t width);
    // The same through a norm and its activation, but with zeros only to the end of a vector. `factors` has the
    // three rows of core/backend/formula.h.
    void (*pack_normalized)(vg_grid target, vg_grid source, int64_t rows, int64_t columns, int64_t width,
                            vg_grid factors, const vg_map *activation);
    // target = a + b, row by row. The columns of all are adjacent.
    void (*add)(vg_grid target, vg_grid a, vg_grid b, int64_t rows, int64_t columns);
    // y = the function of three flat operands, of which none may be absent.
    void (*map)(const vg_map *map, const void *const operands[3], void *y, int64_t count);
    // Writes the 256 values of a block whose words are `step` apart.
    void (*decode_q4k)(void *target, const uint32_t *words, int64_t step);
    // A norm's other outputs, and in place of the first the factors of core/backend/formula.h.
    void (*measure_norm)(vg_context *ctx, const vg_call *call, void *factors);
    // A norm's gradients. That of its output first goes back through `activation`, if there are `factors`.
    void (*norm_grad)(vg_context *ctx, const vg_call *call, const void *factors, const vg_map *activation);

    // These four exist in f32 alone.
    void (*multiply_narrow)(const vg_narrow_product *product);
    // From `count` voxels, a row each, to a row for each channel. The columns of both are adjacent.
    void (*split_channels)(vg_grid rows, vg_grid voxels, int64_t count, int64_t channels);
    // The way back, adding a value per channel unless `bias` is NULL.
    void (*join_channels)(vg_grid voxels, vg_grid rows, int64_t count, int64_t channels, const void *bias);
    // As pack_normalized, in place, on a row for each channel.
    void (*normalize_rows)(vg_grid rows, int64_t count, int64_t channels, vg_grid factors,
                           const vg_map *activation);

    vg_kernel_function kernels[VG_KERNEL_COUNT]; // those that need no driver
} vg_simd;

typedef struct vg_cpu_isa {
    const char *name;
    bool (*is_available)(void);
    const vg_simd *simd[VG_F64 + 1]; // by type; the rows take no other for arithmetic
    const struct vg_q4k_integer *(*q4k)(void);
} vg_cpu_isa;

// The `index`th instruction set that this CPU runs, widest first; NULL after the last.
const vg_cpu_isa *vg_cpu_isa_at(int index);

static inline const vg_simd *vg_simd_of(const vg_context *ctx, vg_dtype dtype) {
    return ctx->isa->simd[dtype];
}

static inline const vg_simd *vg_simd_for(const vg_context *ctx, const vg_call *call) {
    return vg_simd_of(ctx, call->in[0].dtype);
}

// For products with this many columns, which may fill only the vectors of a narrower instruction set.
const vg_simd *vg_simd_for_columns(const vg_context *ctx, const vg_call *call, int64_t columns);

// How `columns` output columns split into panels of equal width.
typedef struct vg_panels {
    int64_t columns, count, width, row_bytes;
    int vectors, tile_rows;
} vg_panels;

vg_panels vg_choose_panels(const vg_simd *simd, int64_t columns);

static inline int64_t vg_panel_columns(const vg_panels *panels, int64_t panel) {
    int64_t left = panels->columns - panel * panels->width;
    return left < panels->width ? left : panels->width;
}

void vg_cpu_winograd(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_winograd_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_patch_product(vg_context *ctx, const vg_call *call);
void vg_cpu_patch_gradient(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_patch_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_narrow(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_narrow_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_narrow_winograd(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_narrow_winograd_fit(const vg_context *ctx, const vg_call *call);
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
void vg_cpu_evaluate(vg_context *ctx, const vg_call *call);
void vg_cpu_map_formulas(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_map_formulas_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_convert(vg_context *ctx, const vg_call *call);
void vg_cpu_norm(vg_context *ctx, const vg_call *call);
void vg_cpu_norm_grad(vg_context *ctx, const vg_call *call);
void vg_cpu_concat(vg_context *ctx, const vg_call *call);
void vg_cpu_rearrange(vg_context *ctx, const vg_call *call);
void vg_cpu_gather(vg_context *ctx, const vg_call *call);
void vg_cpu_scatter(vg_context *ctx, const vg_call *call);

#endif
