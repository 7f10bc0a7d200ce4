#include "io/elements.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/types/convert.h"
#include "core/types/half.h"

// Elements that need converting are read a chunk at a time, and pass through a block of doubles, so a read
// needs little memory beside its result. A chunk fits the cache, and is long enough to be worth handing to a
// thread.
enum { BLOCK = 2048, LARGEST_ELEMENT = 8, CHUNK_BYTES = 256 << 10 };

int vg_stored_size(vg_stored_type type) {
    static const int sizes[] = {
        [VG_STORED_U8] = 1,  [VG_STORED_I8] = 1,   [VG_STORED_U16] = 2, [VG_STORED_I16] = 2,
        [VG_STORED_U32] = 4, [VG_STORED_I32] = 4,  [VG_STORED_U64] = 8, [VG_STORED_I64] = 8,
        [VG_STORED_F16] = 2, [VG_STORED_BF16] = 2, [VG_STORED_F32] = 4, [VG_STORED_F64] = 8};
    return sizes[type];
}

vg_stored_type vg_stored_type_of(vg_dtype dtype) {
    static const vg_stored_type types[] = {[VG_F32] = VG_STORED_F32,
                                           [VG_F64] = VG_STORED_F64,
                                           [VG_U8] = VG_STORED_U8,
                                           [VG_I32] = VG_STORED_I32,
                                           [VG_I64] = VG_STORED_I64};
    return types[vg_type_in_files(dtype)];
}

vg_dtype vg_widened_type(vg_stored_type type) {
    static const vg_dtype dtypes[] = {
        [VG_STORED_U8] = VG_U8,    [VG_STORED_I8] = VG_I32,  [VG_STORED_U16] = VG_I32,
        [VG_STORED_I16] = VG_I32,  [VG_STORED_U32] = VG_I64, [VG_STORED_I32] = VG_I32,
        [VG_STORED_U64] = VG_I64,  [VG_STORED_I64] = VG_I64, [VG_STORED_F16] = VG_F32,
        [VG_STORED_BF16] = VG_F32, [VG_STORED_F32] = VG_F32, [VG_STORED_F64] = VG_F64};
    return dtypes[type];
}

int64_t vg_strided_offset(const vg_shape *shape, const int64_t *strides, int64_t index) {
    int64_t offset = 0;
    for (int axis = shape->rank - 1; axis >= 0; index /= shape->dims[axis--])
        offset += index % shape->dims[axis] * strides[axis];
    return offset;
}

void vg_swap_bytes(void *elements, int size, int64_t count) {
    for (unsigned char *element = elements; count > 0; count--, element += size)
        for (int low = 0, high = size - 1; low < high; low++, high--) {
            unsigned char byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
}

static double from_bf16(uint16_t bits) {
    union {
        uint32_t bits;
        float value;
    } widened = {(uint32_t)bits << 16};
    return widened.value;
}

#define DECODE_EACH(stored_type, to_double)                                            \
    for (int64_t i = 0; i < count; i++) {                                              \
        stored_type element;                                                           \
        memcpy(&element, (const char *)elements + i * sizeof element, sizeof element); \
        values[i] = to_double(element);                                                \
    }

static void decode_elements(double *values, vg_stored_type type, const void *elements, int64_t count) {
    switch (type) {
    case VG_STORED_U8: DECODE_EACH(uint8_t, (double)) break;
    case VG_STORED_I8: DECODE_EACH(int8_t, (double)) break;
    case VG_STORED_U16: DECODE_EACH(uint16_t, (double)) break;
    case VG_STORED_I16: DECODE_EACH(int16_t, (double)) break;
    case VG_STORED_U32: DECODE_EACH(uint32_t, (double)) break;
    case VG_STORED_I32: DECODE_EACH(int32_t, (double)) break;
    case VG_STORED_U64: DECODE_EACH(uint64_t, (double)) break;
    case VG_STORED_I64: DECODE_EACH(int64_t, (double)) break;
    case VG_STORED_F16: DECODE_EACH(uint16_t, vg_from_half) break;
    case VG_STORED_BF16: DECODE_EACH(uint16_t, from_bf16) break;
    case VG_STORED_F32: DECODE_EACH(float, (double)) break;
    case VG_STORED_F64: DECODE_EACH(double, (double)) break;
    }
}

double vg_decode_element(vg_stored_type type, const void *element) {
    double value = 0;
    decode_elements(&value, type, element, 1);
    return value;
}

void vg_widen_elements(const vg_array *array, int64_t first, vg_stored_type type, const void *elements,
                       int64_t count) {
    vg_strided target = vg_strided_at((vg_strided){array->buffer->data, array->dtype, 1}, first, 1);
    int size = vg_stored_size(type);
    if (size == vg_dtype_size(array->dtype)) {
        memcpy(target.data, elements, (size_t)(count * size));
        return;
    }
    for (int64_t done = 0; done < count; done += BLOCK) {
        double values[BLOCK];
        int64_t length = vg_min(BLOCK, count - done);
        decode_elements(values, type, (const char *)elements + done * size, length);
        vg_convert(vg_strided_at(target, done, 1), (vg_strided){values, VG_F64, 1}, length);
    }
}

static bool read_little_endian(vg_input *input, const vg_encoding *encoding, void *elements, int64_t count) {
    int size = vg_stored_size(encoding->type);
    if (!vg_input_read(input, elements, count * size, "data")) return false;
    if (encoding->big_endian) vg_swap_bytes(elements, size, count);
    return true;
}

static bool fail_inexact(const vg_input *input, int64_t index, double value, vg_dtype dtype) {
    return vg_file_fail(&input->file, VG_ERROR_ARGUMENT, "element %" PRId64 " is %.17g, which %s cannot hold",
                        index, value, vg_dtype_name(dtype));
}

static bool integer_type_holds(vg_dtype dtype, double value) {
    const vg_type_traits *traits = vg_traits_of(dtype);
    return value >= traits->lowest && value <= traits->largest && value == (double)(int64_t)value;
}

// Consecutive elements of a file, and the memory that they go to.
typedef struct run {
    vg_strided target;
    int64_t first, count; // `first` is for messages
} run;

// Whether every value was a byte. The clamp makes the cast defined, also for NaN.
static bool store_bytes(uint8_t *restrict bytes, const double *restrict values, int64_t count) {
    uint64_t differences = 0;
    for (int64_t i = 0; i < count; i++) {
        double positive = values[i] > 0 ? values[i] : 0;
        int32_t whole = (int32_t)(positive < UINT8_MAX ? positive : UINT8_MAX);
        double difference = fabs(values[i] - whole);
        uint64_t bits;
        memcpy(&bits, &difference, sizeof bits);
        differences |= bits;
        bytes[i] = (uint8_t)whole;
    }
    return differences == 0;
}

// Returns `count`, or the position of the first value that the type cannot hold. Scans and masks have loops of
// their own, of which the compiler makes vectors.
static int64_t store_values(vg_strided target, double *values, int64_t count) {
    if (target.dtype == VG_F32) {
        for (int64_t i = 0; i < count; i++) ((float *)target.data)[i] = (float)values[i];
        return count;
    }
    if (target.dtype == VG_U8 && store_bytes(target.data, values, count)) return count;
    if (!vg_is_floating(target.dtype))
        for (int64_t i = 0; i < count; i++)
            if (!integer_type_holds(target.dtype, values[i])) return i;
    vg_convert(target, (vg_strided){values, VG_F64, 1}, count);
    return count;
}

bool vg_store_element(const vg_input *input, const vg_array *array, int64_t index, double value) {
    const vg_strided target = vg_strided_at((vg_strided){array->buffer->data, array->dtype, 1}, index, 1);
    return store_values(target, &value, 1) == 1 || fail_inexact(input, index, value, array->dtype);
}

// Decompressing cannot be split among threads. So while one reads a chunk, another converts the chunk before
// it, and with that also takes the page faults of the result.
typedef struct pipeline {
    vg_input *input;
    const vg_encoding *encoding;
    const run *to;
    unsigned char *reading, *converting;
    int64_t chunk, first; // in elements: the length of a chunk, and where the one being read starts
    struct inexact_element {
        int64_t index; // negative if there is none
        double value;
    } * inexact;
} pipeline;

static void convert_chunk(const pipeline *job) {
    const vg_encoding *encoding = job->encoding;
    const double slope = encoding->slope, intercept = encoding->intercept;
    int64_t first = job->first - job->chunk, length = vg_min(job->chunk, job->to->count - first);
    int size = vg_stored_size(encoding->type);
    if (encoding->big_endian) vg_swap_bytes(job->converting, size, length);
    double values[BLOCK] = {0};
    for (int64_t done = 0; done < length; done += BLOCK) {
        int64_t count = vg_min(BLOCK, length - done);
        decode_elements(values, encoding->type, job->converting + done * size, count);
        if (encoding->scaled)
            for (int64_t i = 0; i < count; i++) values[i] = values[i] * slope + intercept;
        int64_t stored = store_values(vg_strided_at(job->to->target, first + done, 1), values, count);
        if (stored == count) continue;
        *job->inexact = (struct inexact_element){job->to->first + first + done + stored, values[stored]};
        return;
    }
}

// Only the reading task uses the context.
static void read_or_convert(const void *shared, int64_t task, int thread) {
    (void)thread;
    const pipeline *job = shared;
    int64_t count = vg_min(job->chunk, job->to->count - job->first);
    if (task == 0)
        vg_input_read(job->input, job->reading, count * vg_stored_size(job->encoding->type), "data");
    else
        convert_chunk(job);
}

static bool read_converted(vg_input *input, const vg_encoding *encoding, const run *to) {
    vg_context *ctx = input->file.ctx;
    if (to->count == 0 || !vg_ok(ctx)) return vg_ok(ctx);
    int size = vg_stored_size(encoding->type);
    int64_t chunk = vg_min(to->count, CHUNK_BYTES / size), bytes = chunk * size;
    unsigned char *chunks = vg_take_data(ctx, 2 * bytes, input->file.caller);
    if (!chunks) return false;
    struct inexact_element inexact = {.index = -1};
    pipeline job = {input, encoding, to, chunks, chunks + bytes, chunk, 0, &inexact};
    for (; job.first < to->count && vg_ok(ctx) && inexact.index < 0; job.first += chunk) {
        vg_parallel(ctx, job.first == 0 ? 1 : 2, read_or_convert, &job);
        unsigned char *full = job.reading;
        job.reading = job.converting;
        job.converting = full;
    }
    if (vg_ok(ctx) && inexact.index < 0) convert_chunk(&job);
    vg_give_data(ctx, chunks, 2 * bytes);
    return inexact.index < 0 ? vg_ok(ctx) : fail_inexact(input, inexact.index, inexact.value, to->target.dtype);
}

// A double would round the values above 2^53.
static bool read_u64_as_i64(vg_input *input, const vg_encoding *encoding, const run *to) {
    uint64_t *values = to->target.data;
    if (!read_little_endian(input, encoding, values, to->count)) return false;
    for (int64_t i = 0; i < to->count; i++)
        if (values[i] > INT64_MAX) return fail_inexact(input, to->first + i, (double)values[i], VG_I64);
    return true;
}

static bool read_run(vg_input *input, const vg_encoding *encoding, const run *to) {
    vg_dtype dtype = to->target.dtype;
    if (!encoding->scaled && dtype == vg_type_in_files(dtype) && encoding->type == vg_stored_type_of(dtype))
        return read_little_endian(input, encoding, to->target.data, to->count);
    if (!encoding->scaled && encoding->type == VG_STORED_U64 && dtype == VG_I64)
        return read_u64_as_i64(input, encoding, to);
    return read_converted(input, encoding, to);
}

// The file is row-major in the reversed shape. Each block of it is spread along the array's first axis.
static bool read_column_major(vg_input *input, const vg_encoding *encoding, const vg_array *array,
                              void *block) {
    const vg_shape *shape = &array->shape;
    vg_shape reversed = {.rank = shape->rank};
    int64_t strides[VG_MAX_RANK], line = shape->dims[0], step = vg_shape_span(shape, 1, shape->rank);
    for (int axis = 0; axis < shape->rank; axis++) {
        reversed.dims[shape->rank - 1 - axis] = shape->dims[axis];
        strides[shape->rank - 1 - axis] = vg_shape_span(shape, axis + 1, shape->rank);
    }
    vg_strided target = {array->buffer->data, array->dtype, 1};
    for (int64_t first = 0, total = vg_array_numel(array); first < total; first += BLOCK) {
        run part = {{block, array->dtype, 1}, first, vg_min(BLOCK, total - first)};
        if (!read_run(input, encoding, &part)) return false;
        for (int64_t done = 0, count; done < part.count; done += count) {
            count = vg_min(part.count - done, line - (first + done) % line);
            vg_convert(vg_strided_at(target, vg_strided_offset(&reversed, strides, first + done), step),
                       vg_strided_at(part.target, done, 1), count);
        }
    }
    return true;
}

bool vg_read_elements(vg_input *input, const vg_encoding *encoding, const vg_array *array) {
    if (!encoding->column_major || array->shape.rank < 2)
        return read_run(input, encoding,
                        &(run){{array->buffer->data, array->dtype, 1}, 0, vg_array_numel(array)});
    void *block = vg_take_data(input->file.ctx, BLOCK * LARGEST_ELEMENT, input->file.caller);
    bool ok = block && read_column_major(input, encoding, array, block);
    vg_give_data(input->file.ctx, block, BLOCK * LARGEST_ELEMENT);
    return ok;
}
