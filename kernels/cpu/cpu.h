// The cpu back end. The code in simd/ is compiled once per instruction set and type, by the files in variants/.
// The convolution and GEMM drivers are compiled once: they count in bytes and call that code through a table.
#ifndef VG_KERNELS_CPU_CPU_H
#define VG_KERNELS_CPU_CPU_H

#include "core/backend/backend.h"

extern const vg_backend vg_cpu_backend;
struct vg_q4k_matrix;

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
    bool gives_bf16;  // in whole vectors, and without `accumulate`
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
    vg_range prefetch[VG_PREFETCH_STREAMS];  // as much of these as there is time for
    const float *row_scales, *column_scales; // of a product of integers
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

// The transform along D of a row of voxels, between stored planes and scratch memory, in whole vectors.
typedef struct vg_plane_transform {
    vg_transform_kind kind; // of inputs, outputs or their gradients
    int points, values;     // for inputs, these two are equal
    unsigned planes;        // a bit for each that exists; the others read as zeros, and are not written
    int first_plane;        // that exists, where `stored` starts
    vg_grid stored, slots;  // with a row for each voxel
    int64_t plane_step, slot_step, voxels, channels;
    bool is_bf16;
    vg_grid factors; // if there are any, inputs go through their norm and `activation`
    vg_map activation;
    const char *bias; // outputs are added to this unless it is NULL,
    bool accumulates; // or to what is stored
} vg_plane_transform;

enum { VG_STRIP_TILES = 12, VG_MOST_ROUNDED_COLUMNS = 64 };

// Convolves rows of voxels along W by Winograd's method, with filters that are transformed already. A grid has
// a row for each of them, and a column for each voxel. What is written may take the place of the voxels that
// are read, as long as it never reaches a later tile's.
typedef struct vg_row_convolution {
    int points, outputs;
    int64_t rows, row_tiles;
    vg_grid read, written;
    int64_t depth, column_bytes; // the channels that are read, and whole vectors of those that are written
    // For each panel, as wide as a vg_scratch_product's widest tile, and each point: a row for each step along
    // the depth. Integers have a row of scales before those.
    const char *filters;
    int64_t filter_row_bytes, filter_point_bytes, filter_panel_bytes;
    char *scratch; // VG_MOST_POINTS * VG_STRIP_TILES voxels of whole vectors
    vg_range prefetch[VG_PREFETCH_STREAMS];
} vg_row_convolution;

// Products whose factors are rounded to 16-bit integers; simd/int16.h has the method. Two neighbours along the
// depth make a pair, which counts as one step of a product. Columns come in whole vectors.
typedef struct vg_int16 {
    // Two rows of the source give one of the target, and each column a scale.
    void (*round_columns)(vg_grid target, float *scales, vg_grid source, int64_t rows, int64_t columns);
    void (*convolve_rows)(const vg_row_convolution *convolution);
    // A transform to the points, and then the same for each point's matrix, whose rows are `steps[1]` apart.
    // `scales` has a row for each point. The scratch memory holds a vector for each point of one tile more.
    void (*transform_and_round)(const vg_transform *transform, vg_grid scales, char *scratch);
    // Only with a transposed `a`.
    void (*multiply)(const vg_scratch_product *product);
} vg_int16;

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
    // Adds `count` rows to `y`, each times its factor.
    void (*add_combination)(void *y, vg_grid rows, const void *factors, int64_t count, int64_t columns);
    // y = the function of three flat operands, of which none may be absent.
    void (*map)(const vg_map *map, const void *const operands[3], void *y, int64_t count);
    // Writes the 256 values of a block whose words are `step` apart.
    void (*decode_q4k)(void *target, const uint32_t *words, int64_t step);
    // Value `first + i` of the matrix's row `first_row + j` becomes element j at `target + offsets[i]`.
    void (*decode_q4k_columns)(char *target, const int64_t *offsets, const struct vg_q4k_matrix *matrix,
                               int64_t first_row, int64_t rows, int64_t first, int64_t count);
    // A norm's other outputs, and in place of the first the factors of core/backend/formula.h.
    void (*measure_norm)(vg_context *ctx, const vg_call *call, void *factors);
    // A norm's gradients. That of its output first goes back through `activation`, if there are `factors`.
    void (*norm_grad)(vg_context *ctx, const vg_call *call, const void *factors, const vg_map *activation);

    // These exist in f32 alone. The portable code lacks the two for Winograd.
    void (*multiply_narrow)(const vg_narrow_product *product);
    // From `count` voxels, a row each, to a row for each channel. The columns of both are adjacent.
    void (*split_channels)(vg_grid rows, vg_grid voxels, int64_t count, int64_t channels);
    // The way back, adding a value per channel unless `bias` is NULL.
    void (*join_channels)(vg_grid voxels, vg_grid rows, int64_t count, int64_t channels, const void *bias);
    // As pack_normalized, in place, on a row for each channel.
    void (*normalize_rows)(vg_grid rows, int64_t count, int64_t channels, vg_grid factors,
                           const vg_map *activation);
    void (*transform_planes)(const vg_plane_transform *transform);
    // From bf16, and back with a value per column added unless `bias` is NULL. The columns of both are
    // adjacent.
    void (*widen)(vg_grid target, vg_grid source, int64_t rows, int64_t columns);
    void (*narrow)(vg_grid target, vg_grid source, int64_t rows, int64_t columns, const void *bias);
    void (*convolve_rows)(const vg_row_convolution *convolution);

    vg_kernel_function kernels[VG_KERNEL_COUNT]; // those that need no driver
} vg_simd;

typedef struct vg_cpu_isa {
    const char *name;
    bool (*is_available)(void);
    const vg_simd *simd[VG_F64 + 1]; // by type; the rows take no other for arithmetic
    const struct vg_q4k_integer *(*q4k)(void);
    const vg_int16 *(*int16)(void); // gives NULL where integers would be no faster than floats
} vg_cpu_isa;

// The `index`th instruction set that this CPU runs, widest first; NULL after the last.
const vg_cpu_isa *vg_cpu_isa_at(int index);

static inline const vg_simd *vg_simd_of(const vg_context *ctx, vg_dtype dtype) {
    return ctx->isa->simd[dtype];
}

static inline const vg_simd *vg_simd_for(const vg_context *ctx, const vg_call *call) {
    return vg_simd_of(ctx, call->in[0].dtype);
}

// NULL unless the call may be computed in the precision `mixed`, and this CPU gains by that.
static inline const vg_int16 *vg_int16_for(const vg_context *ctx, const vg_call *call) {
    return ctx->precision == VG_PRECISION_MIXED && call->in[0].dtype == VG_F32 ? ctx->isa->int16() : NULL;
}

// For the rows whose output may be bf16 whenever that holds.
bool vg_cpu_is_mixed(const vg_context *ctx, const vg_call *call);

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
bool vg_cpu_winograd_gives_bf16(const vg_context *ctx, const vg_call *call);
void vg_cpu_patch_product(vg_context *ctx, const vg_call *call);
void vg_cpu_patch_gradient(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_patch_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_narrow(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_narrow_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_narrow_winograd(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_narrow_winograd_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_direct(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_direct_fit(const vg_context *ctx, const vg_call *call);
bool vg_cpu_direct_gives_bf16(const vg_context *ctx, const vg_call *call);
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
bool vg_cpu_map_gives_bf16(const vg_context *ctx, const vg_call *call);
void vg_cpu_sum_channels(vg_context *ctx, const vg_call *call);
vg_fit vg_cpu_sum_channels_fit(const vg_context *ctx, const vg_call *call);
void vg_cpu_convert(vg_context *ctx, const vg_call *call);
void vg_cpu_norm(vg_context *ctx, const vg_call *call);
void vg_cpu_norm_grad(vg_context *ctx, const vg_call *call);
void vg_cpu_concat(vg_context *ctx, const vg_call *call);
void vg_cpu_rearrange(vg_context *ctx, const vg_call *call);
void vg_cpu_gather(vg_context *ctx, const vg_call *call);
void vg_cpu_scatter(vg_context *ctx, const vg_call *call);

#endif
