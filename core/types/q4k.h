// Q4_K storage. A block is 36 little-endian words:
//   0       d and dmin, as halves
//   1 to 3  a 6-bit scale and a 6-bit minimum for each of 8 sub-blocks of 32 values
//   4 to 35 nibbles; of each 8 words, the low ones are one sub-block and the high ones the next
// and a value is d * scale * nibble - dmin * minimum.
//
// In memory, 16 rows are interleaved word by word: [group][block][word][row], with a narrower last group. One
// load then serves a row per lane, on every back end, and no sum has to cross lanes.
#ifndef VG_CORE_TYPES_Q4K_H
#define VG_CORE_TYPES_Q4K_H

#include "core/arithmetic.h"
#include "core/tensor/array.h"
#include "voxgrad/q4k.h"

enum {
    VG_Q4K_WORDS = 36,
    VG_Q4K_FIRST_NIBBLES = 4,
    VG_Q4K_GROUP = 16,
    VG_Q4K_SUBS = 8,
    VG_Q4K_SUB_VALUES = 32
};

typedef struct vg_q4k_matrix {
    uint32_t *words;
    int64_t rows, columns, blocks; // blocks per row
} vg_q4k_matrix;

vg_q4k_matrix vg_q4k_matrix_of(const vg_array *array);

// Word w of a block is words[w * step].
typedef struct vg_q4k_block {
    uint32_t *words;
    int64_t step;
} vg_q4k_block;

static inline vg_q4k_block vg_q4k_block_at(const vg_q4k_matrix *matrix, int64_t row, int64_t block) {
    int64_t first = row / VG_Q4K_GROUP * VG_Q4K_GROUP, step = vg_min(VG_Q4K_GROUP, matrix->rows - first);
    return (vg_q4k_block){matrix->words + (first * matrix->blocks + block * step) * VG_Q4K_WORDS + row - first,
                          step};
}

// How many of a block's values are not padding.
static inline int64_t vg_q4k_block_length(const vg_q4k_matrix *matrix, int64_t block) {
    return vg_min(VG_Q4K_BLOCK_VALUES, matrix->columns - block * VG_Q4K_BLOCK_VALUES);
}

// A host array of undefined contents. Absent on failure.
vg_array vg_q4k_allocate(vg_context *ctx, const char *caller, vg_shape shape);

// Interleaves vg_q4k_bytes(shape) bytes in ggml's order, at any alignment. `caller` opens an error about a
// block's scales, so it should name the tensor. Absent on failure.
vg_array vg_q4k_import(vg_context *ctx, const char *caller, vg_shape shape, const void *blocks);

// Writes `count` rows from `first` on in ggml's order.
void vg_q4k_export(const vg_array *array, int64_t first, int64_t count, void *blocks);

// Plain loops into a planar host array of the same shape and any element type.
void vg_q4k_dequantize(vg_context *ctx, const vg_array *target, const vg_array *source);

// `caller` opens an error about a value. Absent on failure.
vg_array vg_q4k_quantize_array(vg_context *ctx, const char *caller, const vg_array *weight);

#endif
