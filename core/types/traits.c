#include "core/types/traits.h"

#include <float.h>

#include "core/arithmetic.h"

static void load_f32(vg_wide_value *values, const void *elements, int64_t step, int64_t count) {
    for (int64_t i = 0; i < count; i++) values[i].real = ((const float *)elements)[i * step];
}

static void store_f32(void *elements, int64_t step, const vg_wide_value *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) ((float *)elements)[i * step] = (float)values[i].real;
}

static void load_f64(vg_wide_value *values, const void *elements, int64_t step, int64_t count) {
    for (int64_t i = 0; i < count; i++) values[i].real = ((const double *)elements)[i * step];
}

static void store_f64(void *elements, int64_t step, const vg_wide_value *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) ((double *)elements)[i * step] = values[i].real;
}

static void load_u8(vg_wide_value *values, const void *elements, int64_t step, int64_t count) {
    for (int64_t i = 0; i < count; i++) values[i].whole = ((const uint8_t *)elements)[i * step];
}

static void store_u8(void *elements, int64_t step, const vg_wide_value *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ((uint8_t *)elements)[i * step] = (uint8_t)vg_clamp_int(values[i].whole, 0, UINT8_MAX);
}

static void load_i32(vg_wide_value *values, const void *elements, int64_t step, int64_t count) {
    for (int64_t i = 0; i < count; i++) values[i].whole = ((const int32_t *)elements)[i * step];
}

static void store_i32(void *elements, int64_t step, const vg_wide_value *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ((int32_t *)elements)[i * step] = (int32_t)vg_clamp_int(values[i].whole, INT32_MIN, INT32_MAX);
}

static void load_i64(vg_wide_value *values, const void *elements, int64_t step, int64_t count) {
    for (int64_t i = 0; i < count; i++) values[i].whole = ((const int64_t *)elements)[i * step];
}

static void store_i64(void *elements, int64_t step, const vg_wide_value *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) ((int64_t *)elements)[i * step] = values[i].whole;
}

// The largest i64 here is the largest that a double holds.
static const vg_type_traits table[] = {
    [VG_NO_DTYPE] = {.name = "no type"},
    [VG_F32] = {"f32", VG_KIND_FLOAT, 4, VG_F64, load_f32, store_f32, -FLT_MAX, FLT_MAX, FLT_MIN, 5e-5},
    [VG_F64] = {"f64", VG_KIND_FLOAT, 8, VG_NO_DTYPE, load_f64, store_f64, -DBL_MAX, DBL_MAX, DBL_MIN, 1e-10},
    [VG_U8] = {"u8", VG_KIND_INTEGER, 1, VG_I32, load_u8, store_u8, 0, .largest = UINT8_MAX},
    [VG_I32] = {"i32", VG_KIND_INTEGER, 4, VG_I64, load_i32, store_i32, INT32_MIN, .largest = INT32_MAX},
    [VG_I64] = {"i64", VG_KIND_INTEGER, 8, VG_NO_DTYPE, load_i64, store_i64, -0x1p63, .largest = 0x1p63 - 1024},
    [VG_Q4_K] = {"q4_k", VG_KIND_QUANTIZED, .wider = VG_F32},
};

const vg_type_traits *vg_traits_of(vg_dtype dtype) {
    return &table[(unsigned)dtype < (unsigned)VG_COUNT_OF(table) ? dtype : VG_NO_DTYPE];
}

const char *vg_dtype_name(vg_dtype dtype) {
    return vg_traits_of(dtype)->name;
}

int vg_dtype_size(vg_dtype dtype) {
    return vg_traits_of(dtype)->size;
}

vg_dtype vg_widen_into(vg_dtype dtype, unsigned types) {
    while (dtype != VG_NO_DTYPE && !(types & VG_TYPE(dtype))) dtype = table[dtype].wider;
    return dtype;
}

double vg_round_to(vg_dtype dtype, double value) {
    vg_wide_value wide = {value};
    _Alignas(vg_wide_value) char element[sizeof wide];
    table[dtype].store(element, 1, &wide, 1);
    table[dtype].load(&wide, element, 1, 1);
    return wide.real;
}

bool vg_check_dtype(vg_context *ctx, const char *caller, vg_dtype dtype) {
    if (vg_dtype_size(dtype)) return vg_ok(ctx);
    if (vg_is_quantized(dtype))
        return vg_fail(
            ctx, VG_ERROR_ARGUMENT,
            "%s: %s is only for frozen weights; vg_q4k_quantize makes it, and vg_cast gives its values", caller,
            vg_dtype_name(dtype));
    return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: dtype %d is not an element type", caller, (int)dtype);
}
