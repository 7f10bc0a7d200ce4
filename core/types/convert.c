#include "core/types/convert.h"

#include <math.h>
#include <string.h>

#include "core/arithmetic.h"

// Values pass through a block of doubles or, between integer types, of int64_t, which loses none of them.
enum { BLOCK = 256 };

static int64_t truncate_clamped(double value) {
    if (isnan(value)) return 0;
    return value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

// Masks go between these two types all the time. The compiler makes vectors of both loops.
static void f32_to_u8(uint8_t *restrict target, const float *restrict source, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float value = source[i] > 0 ? source[i] : 0; // also for NaN
        target[i] = (uint8_t)(int32_t)(value < UINT8_MAX ? value : UINT8_MAX);
    }
}

static void u8_to_f32(float *restrict target, const uint8_t *restrict source, int64_t count) {
    for (int64_t i = 0; i < count; i++) target[i] = source[i];
}

void vg_convert(vg_strided target, vg_strided source, int64_t count) {
    if (count <= 0) return;
    const bool is_dense = target.step == 1 && source.step == 1;
    if (is_dense && target.dtype == VG_U8 && source.dtype == VG_F32) {
        f32_to_u8(target.data, source.data, count);
        return;
    }
    if (is_dense && target.dtype == VG_F32 && source.dtype == VG_U8) {
        u8_to_f32(target.data, source.data, count);
        return;
    }
    if (is_dense && target.dtype == source.dtype) {
        memcpy(target.data, source.data, (size_t)(count * vg_dtype_size(target.dtype)));
        return;
    }
    if (target.dtype == VG_F32 && source.dtype == VG_F32) {
        for (int64_t i = 0; i < count; i++)
            ((float *)target.data)[i * target.step] = ((const float *)source.data)[i * source.step];
        return;
    }
    const vg_type_traits *from = vg_traits_of(source.dtype), *to = vg_traits_of(target.dtype);
    for (int64_t first = 0; first < count; first += BLOCK) {
        vg_wide_value values[BLOCK];
        int64_t length = vg_min(BLOCK, count - first);
        from->load(values, (const char *)source.data + first * source.step * from->size, source.step, length);
        if (from->kind == VG_KIND_FLOAT && to->kind == VG_KIND_INTEGER)
            for (int64_t i = 0; i < length; i++) values[i].whole = truncate_clamped(values[i].real);
        if (from->kind == VG_KIND_INTEGER && to->kind == VG_KIND_FLOAT)
            for (int64_t i = 0; i < length; i++) values[i].real = (double)values[i].whole;
        to->store((char *)target.data + first * target.step * to->size, target.step, values, length);
    }
}
