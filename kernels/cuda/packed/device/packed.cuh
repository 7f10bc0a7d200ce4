// Chunks, and how streaming kernels walk over them. The first of a source's CONSTANTS is the size of an
// element: 2 for bf16, and 4 for f32.
#include "common.cuh"
#include "packed.h"

constexpr int constants[] = CONSTANTS;
constexpr int ELEMENT_BYTES = constants[0], CHUNK = VG_CHUNK_BYTES / ELEMENT_BYTES;
constexpr bool IS_BF16 = ELEMENT_BYTES == 2;

#define FOR_UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// ---- Values ----

INLINE unsigned to_bf16_pair(float first, float second) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

INLINE float to_tf32(float value) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return __uint_as_float(bits);
}

// Element i of some words.
INLINE float element_of(const unsigned *words, int i) {
    return __uint_as_float(!IS_BF16 ? words[i] : i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
}

// Word i of some elements.
INLINE unsigned word_of(const float *values, int i) {
    return IS_BF16 ? to_bf16_pair(values[2 * i], values[2 * i + 1]) : __float_as_uint(values[i]);
}

struct chunk_values {
    float at[CHUNK];
};

INLINE chunk_values widened(uint4 chunk) {
    const unsigned words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
    chunk_values values;
    FOR_UNROLLED (i, CHUNK) values.at[i] = element_of(words, i);
    return values;
}

INLINE uint4 narrowed(const chunk_values &values) {
    return {word_of(values.at, 0), word_of(values.at, 1), word_of(values.at, 2), word_of(values.at, 3)};
}

// A chunk of a vector with one number per channel, and zeros beyond its end.
INLINE chunk_values chunk_of_vector(const float *vector, int channels, int chunk) {
    chunk_values values;
    const float *first = vector + chunk * CHUNK;
    if (channels % CHUNK == 0) {
        FOR_UNROLLED (i, CHUNK / 4) {
            float4 four = __ldg((const float4 *)first + i);
            values.at[4 * i] = four.x, values.at[4 * i + 1] = four.y;
            values.at[4 * i + 2] = four.z, values.at[4 * i + 3] = four.w;
        }
    } else {
        FOR_UNROLLED (i, CHUNK) values.at[i] = chunk * CHUNK + i < channels ? __ldg(first + i) : 0;
    }
    return values;
}

// Padding must stay zero even beside infinities, since later products read it.
INLINE void clear_padding(chunk_values &values, int channels, int chunk) {
    if (channels % CHUNK)
        FOR_UNROLLED (i, CHUNK) values.at[i] = chunk * CHUNK + i < channels ? values.at[i] : 0;
}

// ReLU is apart because zero times an infinity is not zero.
template <int COUNT> INLINE void activate(float (&values)[COUNT], float leak) {
    if (leak == 0)
        FOR_UNROLLED (i, COUNT) asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(values[i]));
    else if (leak <= 1)
        FOR_UNROLLED (i, COUNT) values[i] = fmaxf(values[i], values[i] * leak);
    else
        FOR_UNROLLED (i, COUNT) values[i] = fminf(values[i], values[i] * leak);
}

// ---- Normalising on the way ----

// Every kernel computes z = x slope + offset in this one way, so that all agree on its sign. Folding the mean
// into the offset costs far fewer bits than x has lost to its narrow type already.
struct normalizer {
    chunk_values slope = {},
                 offset = {}; // left unset, they would take registers throughout any loop around this
    float leak;
    bool applies;

    __device__ normalizer(const vg_packed_part &part, int sample, int chunk) {
        leak = part.leak;
        applies = part.factors && chunk < part.chunks;
        if (!applies) return;
        const float4 *own =
            (const float4 *)part.factors + (unsigned)(sample * part.factor_step + chunk * CHUNK) / 2;
        FOR_UNROLLED (i, CHUNK / 2) {
            float4 two = __ldg(own + i);
            slope.at[2 * i] = two.x, offset.at[2 * i] = two.y, slope.at[2 * i + 1] = two.z,
                         offset.at[2 * i + 1] = two.w;
        }
    }

    __device__ chunk_values read(uint4 chunk) const {
        chunk_values values = widened(chunk);
        if (!applies) return values;
        FOR_UNROLLED (i, CHUNK) values.at[i] = fmaf(values.at[i], slope.at[i], offset.at[i]);
        activate(values.at, leak);
        return values;
    }

    __device__ chunk_values gradient_at(const chunk_values &x, chunk_values gradient) const {
        if (!applies) return gradient;
        if (leak == 0)
            FOR_UNROLLED (i, CHUNK)
                gradient.at[i] = fmaf(x.at[i], slope.at[i], offset.at[i]) <= 0 ? 0 : gradient.at[i];
        else
            FOR_UNROLLED (i, CHUNK) gradient.at[i] *= fmaf(x.at[i], slope.at[i], offset.at[i]) > 0 ? 1 : leak;
        return gradient;
    }
};

// ---- Operands in two parts ----

// The part that holds a chunk of the operand. `chunk` becomes its number there, and may be beyond the end.
INLINE vg_packed_part part_with(const vg_packed_operand &operand, int &chunk) {
    const vg_packed_part &first = operand.parts[0], &second = operand.parts[1];
    bool is_second = chunk >= first.chunks;
    if (is_second) chunk -= first.chunks;
    return {is_second ? second.values : first.values,           is_second ? second.factors : first.factors,
            is_second ? second.channels : first.channels,       is_second ? second.chunks : first.chunks,
            is_second ? second.factor_step : first.factor_step, is_second ? second.leak : first.leak};
}

// The channel at a place among the padded channels of both parts, or -1 for padding.
INLINE int channel_at(int place, int seam, int channels) {
    int second = (seam + CHUNK - 1) / CHUNK * CHUNK, channel = place < second ? place : place - second + seam;
    return channel < (place < second ? seam : channels) ? channel : -1;
}

INLINE int channels_of(const vg_packed_operand &operand) {
    return operand.parts[0].channels + operand.parts[1].channels;
}

INLINE int channel_at(int place, const vg_packed_operand &operand) {
    return channel_at(place, operand.parts[0].channels, channels_of(operand));
}

// Returns the remainder, and leaves the quotient.
INLINE int divide(unsigned &number, const vg_divisor &divisor) {
    unsigned quotient = (unsigned long long)number * divisor.multiplier >> divisor.shift;
    int remainder = number - quotient * divisor.value;
    number = quotient;
    return remainder;
}

// ---- Streaming ----

// A thread's share of a vg_stream_grid: one chunk of the voxels first + row, first + row + rows, ... below end.
struct stream {
    int sample, slice, first_chunk, chunk, row, rows;
    vg_index first, end;
    bool has_work;

    __device__ stream(const vg_stream_grid &grid, int chunks) {
        first_chunk = blockIdx.x % grid.groups * grid.span;
        slice = blockIdx.x / grid.groups % grid.slices;
        sample = blockIdx.x / grid.groups / grid.slices;
        chunk = first_chunk + threadIdx.x % grid.span;
        row = threadIdx.x / grid.span;
        rows = VG_BLOCK / grid.span;
        first = slice * grid.slice_length;
        end = smaller(first + grid.slice_length, grid.voxels);
        has_work = row < rows && chunk < chunks;
    }
};

// Calls work(index, chunks) with the chunks at that index of all inputs. Several voxels are loaded before any
// is worked on, so that enough loads are in flight even if the work writes over an input.
template <int INPUTS, typename function>
INLINE void for_each_chunk(const stream &s, const vg_stream_grid &grid, int chunks,
                           const void *const (&inputs)[INPUTS], function work) {
    constexpr int BATCH = 4;
    vg_index index = (s.sample * grid.voxels + s.first + s.row) * chunks + s.chunk;
    vg_index end = (s.sample * grid.voxels + s.end) * chunks, step = (vg_index)s.rows * chunks;
#pragma unroll 1
    for (; index < end; index += BATCH * step) {
        uint4 loaded[BATCH][INPUTS];
        FOR_UNROLLED (b, BATCH)
            if (index + b * step < end)
                FOR_UNROLLED (i, INPUTS) loaded[b][i] = ((const uint4 *)inputs[i])[index + b * step];
        FOR_UNROLLED (b, BATCH)
            if (index + b * step < end) work(index + b * step, loaded[b]);
    }
}
