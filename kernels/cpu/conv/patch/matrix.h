// im2col3d and col2im3d for convolutions whose kernel is no larger than their stride, such as 1x1x1 and 2x2x2
// with stride 2, channels-last. No voxel of x is used twice, so x is a matrix with a row per position of y and
// a column per tap and channel, and each pass is one matrix product. Most such layers are bound by memory.
//
// A task walks a stretch of rows in short blocks. It uses a block where it lies if that is a plain matrix, and
// else through scratch; meanwhile the next block is fetched. Both ways give the same bits.
#ifndef VG_KERNELS_CPU_CONV_PATCH_MATRIX_H
#define VG_KERNELS_CPU_CONV_PATCH_MATRIX_H

#include "kernels/cpu/conv/prefetch.h"
#include "kernels/cpu/tasks.h"

// Packed weights and sums stay in the second-level cache. Twelve rows are whole tiles of any height.
enum {
    VG_PATCH_WEIGHT_BYTES = 256 << 10,
    VG_PATCH_BLOCK_ROWS = 128,
    VG_PATCH_TASK_ROWS = 384,
    VG_WHOLE_TILES = 12
};

// x or y. Where the stride is 1, a sample's rows are one line.
typedef struct vg_matrix {
    vg_volumes volumes;
    int64_t kernel[3], stride[3], positions[3];
    int64_t rows, channels, columns;
    vg_cut ranges; // of columns
    int64_t pitch; // of a range in scratch, in bytes
} vg_matrix;

void vg_open_matrix(const vg_call *call, const vg_simd *simd, const vg_array *array, bool is_x,
                    vg_matrix *matrix);

void vg_cut_columns(vg_matrix *matrix, int64_t most, int64_t multiple);

// Some rows of one range of columns.
typedef struct vg_submatrix {
    const vg_matrix *of;
    int64_t first_row, rows, first_column, columns;
} vg_submatrix;

static inline vg_submatrix vg_submatrix_at(const vg_matrix *of, int64_t range, int64_t first_row,
                                           int64_t end_row) {
    return (vg_submatrix){of, first_row, vg_max(0, end_row - first_row), range * of->ranges.size,
                          vg_cut_size(&of->ranges, range)};
}

// The submatrix in the volumes themselves, or no data if it is not a plain matrix there.
vg_grid vg_submatrix_in_place(const vg_submatrix *submatrix);

// Copy between the volumes and `scratch`, which reading returns.
vg_grid vg_read_submatrix(const vg_submatrix *submatrix, char *scratch, int64_t pitch);
void vg_write_submatrix(const vg_submatrix *submatrix, vg_grid scratch);

// NULL unless the call may multiply integers, and has the columns on both sides to repay the rounding.
const vg_int16 *vg_patch_int16(const vg_context *ctx, const vg_call *call);

void vg_prefetch_submatrix(vg_prefetch_list *list, vg_submatrix submatrix);

#endif
