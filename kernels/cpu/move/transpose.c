// Squares of 4 x 4 go through 128-bit vectors, which every CPU has. A strip of eight source rows fits
// in one set of the cache, however far apart they are. At an edge, the last square overlaps the one before.
#include "kernels/cpu/move/transpose.h"

#include <stdbool.h>
#include <string.h>

#include "core/arithmetic.h"

enum { SIDE = 4, STRIP_ROWS = 8, LINE_ELEMENTS = 16 };

typedef float quad __attribute__((vector_size(SIDE * sizeof(float)), aligned(sizeof(float)), may_alias));

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int32_t quad_places __attribute__((vector_size(sizeof(quad))));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_places){__VA_ARGS__})
#endif

static inline char *row_at(vg_rows rows, int64_t index) {
    return rows.data + (rows.offsets ? rows.offsets[index] : index * rows.step);
}

static inline void transpose_square(char *const to[SIDE], int64_t to_byte, char *const from[SIDE],
                                    int64_t from_byte) {
    quad a = *(quad *)(from[0] + from_byte), b = *(quad *)(from[1] + from_byte);
    quad c = *(quad *)(from[2] + from_byte), d = *(quad *)(from[3] + from_byte);
    quad ab_low = SHUFFLE(a, b, 0, 4, 1, 5), ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
    quad cd_low = SHUFFLE(c, d, 0, 4, 1, 5), cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
    *(quad *)(to[0] + to_byte) = SHUFFLE(ab_low, cd_low, 0, 1, 4, 5);
    *(quad *)(to[1] + to_byte) = SHUFFLE(ab_low, cd_low, 2, 3, 6, 7);
    *(quad *)(to[2] + to_byte) = SHUFFLE(ab_high, cd_high, 0, 1, 4, 5);
    *(quad *)(to[3] + to_byte) = SHUFFLE(ab_high, cd_high, 2, 3, 6, 7);
}

static void transpose_strip(vg_rows target, vg_rows source, int64_t first, int64_t count, int64_t columns,
                            int64_t ahead) {
    char *from[STRIP_ROWS];
    for (int64_t i = 0; i < count; i++) from[i] = row_at(source, first + i);
    for (int64_t next = 0; next < columns; next += SIDE) {
        int64_t j = vg_min(next, columns - SIDE);
        if (next % LINE_ELEMENTS == 0)
            for (int64_t i = 0; i < count; i++) __builtin_prefetch(from[i] + j * sizeof(float) + ahead, 0, 2);
        char *to[SIDE] = {row_at(target, j), row_at(target, j + 1), row_at(target, j + 2),
                          row_at(target, j + 3)};
        for (int64_t next_row = 0; next_row < count; next_row += SIDE) {
            int64_t i = vg_min(next_row, count - SIDE);
            transpose_square(to, (first + i) * (int64_t)sizeof(float), from + i, j * (int64_t)sizeof(float));
        }
    }
}

static inline void transpose_singly(vg_rows target, vg_rows source, int64_t rows, int64_t columns,
                                    size_t bytes) {
    for (int64_t j = 0; j < columns; j++)
        for (int64_t i = 0; i < rows; i++)
            memcpy(row_at(target, j) + i * bytes, row_at(source, i) + j * bytes, bytes);
}

// Each strip fetches what lies `ahead` bytes on, or with 0 the next strip.
static void transpose(vg_rows target, vg_rows source, int64_t rows, int64_t columns, int64_t element_bytes,
                      int64_t ahead) {
    if (element_bytes == sizeof(double)) {
        transpose_singly(target, source, rows, columns, sizeof(double));
    } else if (rows < SIDE || columns < SIDE) {
        transpose_singly(target, source, rows, columns, sizeof(float));
    } else {
        for (int64_t next = 0; next < rows; next += STRIP_ROWS) {
            int64_t first = vg_min(next, rows - SIDE);
            bool has_next = first + 2 * STRIP_ROWS <= rows && !source.offsets;
            transpose_strip(target, source, first, vg_min(STRIP_ROWS, rows - first), columns,
                            ahead || !has_next ? ahead : STRIP_ROWS * source.step);
        }
    }
}

void vg_transpose(vg_rows target, vg_rows source, int64_t rows, int64_t columns, int64_t element_bytes) {
    transpose(target, source, rows, columns, element_bytes, 0);
}

void vg_transpose_each(vg_rows target, int64_t target_step, vg_rows source, int64_t source_step, int64_t count,
                       int64_t rows, int64_t columns, int64_t element_bytes) {
    for (int64_t i = 0; i < count; i++, target.data += target_step, source.data += source_step)
        transpose(target, source, rows, columns, element_bytes, vg_min(2, count - 1 - i) * source_step);
}
