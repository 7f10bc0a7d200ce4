// Q4_K tensors: their size, their blocks in ggml's order, and their values.
#include "core/types/q4k.h"

#include <inttypes.h>
#include <string.h>

#include "core/tensor/tensor.h"
#include "core/types/convert.h"
#include "core/types/half.h"

static vg_q4k_matrix matrix_for(const vg_shape *shape) {
    int64_t columns = vg_shape_span(shape, shape->rank > 1, shape->rank);
    return (vg_q4k_matrix){NULL, shape->rank > 1 ? shape->dims[0] : 1, columns,
                           vg_ceil_div(columns, VG_Q4K_BLOCK_VALUES)};
}

vg_q4k_matrix vg_q4k_matrix_of(const vg_array *array) {
    vg_q4k_matrix matrix = matrix_for(&array->shape);
    matrix.words = vg_array_data(array);
    return matrix;
}

int64_t vg_q4k_bytes(vg_shape shape) {
    if (shape.rank < 1 || shape.rank > VG_MAX_RANK) return 0;
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count = vg_saturating_mul(count, vg_max(0, shape.dims[axis]));
    if (count == 0 || count > INT64_MAX / VG_Q4K_BLOCK_VALUES) return 0;
    vg_q4k_matrix matrix = matrix_for(&shape);
    return matrix.rows * matrix.blocks * VG_Q4K_BLOCK_BYTES;
}

static bool check_shape(vg_context *ctx, const char *caller, const vg_shape *shape) {
    return vg_check_shape(ctx, caller, shape) &&
           (vg_q4k_bytes(*shape) > 0 ||
            vg_fail(ctx, VG_ERROR_SHAPE, "%s: a q4_k tensor needs an axis and 1 to 2^55 elements, but is %s",
                    caller, vg_show_shape(shape).text));
}

vg_array vg_q4k_allocate(vg_context *ctx, const char *caller, vg_shape shape) {
    vg_array bytes = vg_array_spec(VG_U8, VG_SHAPE(vg_q4k_bytes(shape)));
    if (!check_shape(ctx, caller, &shape) || !vg_array_allocate(ctx, caller, &bytes)) return (vg_array){0};
    return (vg_array){.shape = shape, .dtype = VG_Q4_K, .buffer = bytes.buffer};
}

vg_array vg_q4k_import(vg_context *ctx, const char *caller, vg_shape shape, const void *blocks) {
    vg_array array = vg_q4k_allocate(ctx, caller, shape);
    if (!array.buffer) return array;
    vg_q4k_matrix matrix = vg_q4k_matrix_of(&array);
    const char *from = blocks;
    for (int64_t row = 0; row < matrix.rows; row++) {
        for (int64_t index = 0; index < matrix.blocks; index++) {
            vg_q4k_block block = vg_q4k_block_at(&matrix, row, index);
            for (int word = 0; word < VG_Q4K_WORDS; word++, from += sizeof(uint32_t))
                memcpy(&block.words[word * block.step], from, sizeof(uint32_t));
            float d = vg_from_half((uint16_t)block.words[0]), dmin = vg_from_half(block.words[0] >> 16);
            if (isfinite(d) && isfinite(dmin)) continue;
            vg_fail(ctx, VG_ERROR_FORMAT,
                    "%s: block %" PRId64 " of row %" PRId64
                    " has d = %g and dmin = %g, but both must be finite",
                    caller, index, row, d, dmin);
            vg_array_drop(ctx, &array);
            return array;
        }
    }
    return array;
}

void vg_q4k_export(const vg_array *array, int64_t first, int64_t count, void *blocks) {
    vg_q4k_matrix matrix = vg_q4k_matrix_of(array);
    char *to = blocks;
    for (int64_t row = first; row < first + count; row++) {
        for (int64_t index = 0; index < matrix.blocks; index++) {
            vg_q4k_block block = vg_q4k_block_at(&matrix, row, index);
            for (int word = 0; block.words && word < VG_Q4K_WORDS; word++, to += sizeof(uint32_t))
                memcpy(to, &block.words[word * block.step], sizeof(uint32_t));
        }
    }
}

static int byte_of(vg_q4k_block block, int index) {
    return (int)(block.words[index / 4 * block.step] >> index % 4 * 8 & 255);
}

// The first four scales and minimums are the low 6 bits of bytes 4 to 11. The last four have their low 4 bits
// in bytes 12 to 15, and their high 2 at the top of those first bytes.
static void decode(vg_q4k_block block, float values[VG_Q4K_BLOCK_VALUES]) {
    float d = vg_from_half((uint16_t)block.words[0]), dmin = vg_from_half(block.words[0] >> 16);
    for (int sub = 0; sub < VG_Q4K_SUBS; sub++) {
        int scale = byte_of(block, 4 + sub % 4), minimum = byte_of(block, 8 + sub % 4);
        int low = byte_of(block, 12 + sub % 4);
        scale = sub < 4 ? scale & 63 : scale >> 6 << 4 | (low & 15);
        minimum = sub < 4 ? minimum & 63 : minimum >> 6 << 4 | low >> 4;
        for (int i = 0; i < VG_Q4K_SUB_VALUES; i++) {
            int nibble = byte_of(block, 16 + sub / 2 * VG_Q4K_SUB_VALUES + i) >> sub % 2 * 4 & 15;
            values[sub * VG_Q4K_SUB_VALUES + i] = d * (float)scale * (float)nibble - dmin * (float)minimum;
        }
    }
}

typedef struct dequantize_job {
    vg_q4k_matrix matrix;
    vg_strided target;
} dequantize_job;

static void dequantize_row(const void *argument, int64_t row, int thread) {
    (void)thread;
    const dequantize_job *job = argument;
    for (int64_t block = 0; block < job->matrix.blocks; block++) {
        float values[VG_Q4K_BLOCK_VALUES];
        decode(vg_q4k_block_at(&job->matrix, row, block), values);
        vg_convert(vg_strided_at(job->target, row * job->matrix.columns + block * VG_Q4K_BLOCK_VALUES, 1),
                   (vg_strided){values, VG_F32, 1}, vg_q4k_block_length(&job->matrix, block));
    }
}

void vg_q4k_dequantize(vg_context *ctx, const vg_array *target, const vg_array *source) {
    dequantize_job job = {vg_q4k_matrix_of(source), {vg_array_data(target), target->dtype, 1}};
    vg_parallel(ctx, job.matrix.rows, dequantize_row, &job);
}

static bool check_bytes(vg_context *ctx, const char *caller, vg_shape shape, const void *blocks,
                        int64_t bytes) {
    if (!check_shape(ctx, caller, &shape)) return false;
    if (bytes != vg_q4k_bytes(shape))
        return vg_fail(ctx, VG_ERROR_SHAPE, "%s: q4_k %s has %" PRId64 " bytes, but bytes is %" PRId64, caller,
                       vg_show_shape(&shape).text, vg_q4k_bytes(shape), bytes);
    return blocks || vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: blocks is NULL", caller);
}

vg_tensor vg_q4k_from_blocks(vg_context *ctx, vg_shape shape, const void *blocks, int64_t bytes) {
    const char *caller = "q4k_from_blocks";
    if (!check_bytes(ctx, caller, shape, blocks, bytes) || !blocks) return vg_failed_tensor(ctx);
    return vg_tensor_adopt(ctx, vg_q4k_import(ctx, caller, shape, blocks), NULL);
}

bool vg_q4k_read_blocks(vg_tensor tensor, void *blocks, int64_t bytes) {
    const char *caller = "q4k_read_blocks";
    const vg_slot *slot = vg_use(tensor.context, tensor, caller, "tensor");
    if (slot && slot->array.dtype != VG_Q4_K)
        return vg_fail(tensor.context, VG_ERROR_ARGUMENT, "%s: tensor must be q4_k, but is %s", caller,
                       vg_dtype_name(slot->array.dtype));
    if (!slot || !check_bytes(tensor.context, caller, slot->array.shape, blocks, bytes) || !blocks)
        return false;
    vg_q4k_export(&slot->array, 0, vg_q4k_matrix_of(&slot->array).rows, blocks);
    return true;
}

bool vg_set_q4k_exact(vg_context *ctx, bool exact) {
    if (!ctx) return false;
    bool previous = ctx->q4k_exact;
    ctx->q4k_exact = exact;
    return previous;
}
