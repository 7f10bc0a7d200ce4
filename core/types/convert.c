#include "core/types/convert.h"

#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/tensor/shape.h"

// Values pass through a block of doubles or, between integer types, of int64_t, which loses none of them.
enum { BLOCK = 256 };

typedef union block {
    double reals[BLOCK];
    int64_t integers[BLOCK];
} block;

static int64_t truncate_clamped(double value) {
    if (isnan(value)) return 0;
    return value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

static void load(block *values, vg_strided source, int64_t count) {
    const void *from = source.data;
    int64_t step = source.step;
    if (source.dtype == VG_F32)
        for (int64_t i = 0; i < count; i++) values->reals[i] = ((const float *)from)[i * step];
    else if (source.dtype == VG_F64)
        for (int64_t i = 0; i < count; i++) values->reals[i] = ((const double *)from)[i * step];
    else if (source.dtype == VG_U8)
        for (int64_t i = 0; i < count; i++) values->integers[i] = ((const uint8_t *)from)[i * step];
    else if (source.dtype == VG_I32)
        for (int64_t i = 0; i < count; i++) values->integers[i] = ((const int32_t *)from)[i * step];
    else
        for (int64_t i = 0; i < count; i++) values->integers[i] = ((const int64_t *)from)[i * step];
}

static void store(vg_strided target, const block *values, int64_t count) {
    void *to = target.data;
    int64_t step = target.step;
    if (target.dtype == VG_F32)
        for (int64_t i = 0; i < count; i++) ((float *)to)[i * step] = (float)values->reals[i];
    else if (target.dtype == VG_F64)
        for (int64_t i = 0; i < count; i++) ((double *)to)[i * step] = values->reals[i];
    else if (target.dtype == VG_U8)
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)to)[i * step] = (uint8_t)vg_clamp_int(values->integers[i], 0, UINT8_MAX);
    else if (target.dtype == VG_I32)
        for (int64_t i = 0; i < count; i++)
            ((int32_t *)to)[i * step] = (int32_t)vg_clamp_int(values->integers[i], INT32_MIN, INT32_MAX);
    else
        for (int64_t i = 0; i < count; i++) ((int64_t *)to)[i * step] = values->integers[i];
}

void vg_convert(vg_strided target, vg_strided source, int64_t count) {
    if (count <= 0) return;
    if (target.dtype == source.dtype && target.step == 1 && source.step == 1) {
        memcpy(target.data, source.data, (size_t)(count * vg_dtype_size(target.dtype)));
        return;
    }
    if (target.dtype == VG_F32 && source.dtype == VG_F32) {
        for (int64_t i = 0; i < count; i++)
            ((float *)target.data)[i * target.step] = ((const float *)source.data)[i * source.step];
        return;
    }
    bool from_real = vg_is_floating(source.dtype), to_real = vg_is_floating(target.dtype);
    for (int64_t first = 0; first < count; first += BLOCK) {
        block values;
        int64_t length = vg_min(BLOCK, count - first);
        load(&values, vg_strided_at(source, first * source.step, source.step), length);
        if (from_real && !to_real)
            for (int64_t i = 0; i < length; i++) values.integers[i] = truncate_clamped(values.reals[i]);
        if (to_real && !from_real)
            for (int64_t i = 0; i < length; i++) values.reals[i] = (double)values.integers[i];
        store(vg_strided_at(target, first * target.step, target.step), &values, length);
    }
}
