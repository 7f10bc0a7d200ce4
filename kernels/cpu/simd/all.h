// Everything that is compiled per instruction set and type. Define VECTOR_BYTES and REAL_BITS first.
#ifndef VG_KERNELS_CPU_SIMD_ALL_H
#define VG_KERNELS_CPU_SIMD_ALL_H

#include "kernels/cpu/simd/activation.h"
#include "kernels/cpu/simd/dropout.h"
#include "kernels/cpu/simd/few_rows.h"
#include "kernels/cpu/simd/grid.h"
#include "kernels/cpu/simd/losses.h"
#include "kernels/cpu/simd/map.h"
#include "kernels/cpu/simd/multiply.h"
#include "kernels/cpu/simd/norm.h"
#include "kernels/cpu/simd/optimizers.h"
#include "kernels/cpu/simd/pack.h"
#include "kernels/cpu/simd/q4k_decode.h"
#include "kernels/cpu/simd/reduce.h"
#include "kernels/cpu/simd/resample.h"
#include "kernels/cpu/simd/row_norm.h"
#include "kernels/cpu/simd/scratch_product.h"
#include "kernels/cpu/simd/softmax.h"
#include "kernels/cpu/simd/winograd.h"

// f64 is for checking, and gets no kernels that are only there for speed.
#if REAL_BITS == 32
#include "kernels/cpu/simd/channels.h"
#include "kernels/cpu/simd/narrow.h"
#endif
#if IS_TUNED
#include "kernels/cpu/simd/winograd_planes.h"
#include "kernels/cpu/simd/winograd_rows.h"
#endif

// clang-format off
#define SIMD_TABLE {                                                                  \
    sizeof(real), LANES, WIDEST_SCRATCH_TILE, \
    {DOT_ROWS, TILE_ROWS(1), TILE_ROWS(2), TILE_ROWS(3), TILE_ROWS(4)}, \
    BY_TYPE(NARROW_SUMS, 0), BY_TYPE(MOST_NARROW_OUTPUTS, 0), \
    multiply, multiply_in_scratch, transform, multiply_few_rows, pack, pack_normalized, add_rows, \
    add_combination, map_values, \
    decode_q4k, decode_q4k_columns, measure_norm, norm_grad, \
    BY_TYPE(multiply_narrow, NULL), BY_TYPE(split_channels, NULL), BY_TYPE(join_channels, NULL), \
    BY_TYPE(normalize_rows, NULL), IF_TUNED(transform_planes), BY_TYPE(widen_rows, NULL), \
    BY_TYPE(narrow_rows, NULL), IF_TUNED(convolve_rows), { \
        [VG_KERNEL_MAP] = map,                                                        \
        [VG_KERNEL_REDUCE] = reduce,                                                  \
        [VG_KERNEL_ARGMAX] = argmax,                                                  \
        [VG_KERNEL_DROPOUT] = dropout,                                                \
        [VG_KERNEL_GRID_SAMPLE] = grid_sample,                                        \
        [VG_KERNEL_GRID_SAMPLE_GRAD] = grid_sample_grad,                              \
        [VG_KERNEL_RESAMPLE] = resample,                                              \
        [VG_KERNEL_RESAMPLE_GRAD] = resample,                                         \
        [VG_KERNEL_MAX_POOL] = max_pool,                                              \
        [VG_KERNEL_MAX_POOL_GRAD] = max_pool_grad,                                    \
        [VG_KERNEL_TRACK_MOMENTS] = track_moments,                                    \
        [VG_KERNEL_ROW_NORM] = row_norm,                                              \
        [VG_KERNEL_ROW_NORM_GRAD] = row_norm_grad,                                    \
        [VG_KERNEL_SOFTMAX] = softmax,                                                \
        [VG_KERNEL_SOFTMAX_GRAD] = softmax_grad,                                      \
        [VG_KERNEL_CROSS_ENTROPY] = cross_entropy,                                    \
        [VG_KERNEL_CROSS_ENTROPY_GRAD] = cross_entropy_grad,                          \
        [VG_KERNEL_DICE] = dice,                                                      \
        [VG_KERNEL_DICE_GRAD] = dice_grad,                                            \
        [VG_KERNEL_SGD] = sgd,                                                        \
        [VG_KERNEL_ADAMW] = adamw,                                                    \
        [VG_KERNEL_SUM_SQUARES] = sum_squares,                                        \
        [VG_KERNEL_SCALE] = scale_gradient,                                           \
    }}
// clang-format on

#endif
