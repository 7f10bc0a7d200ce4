// All that the library knows about each element type, in one table. Code that handles any type asks here, and
// never takes "not f64" for f32. A kernel meets only the types that its row names: dispatch widens the others
// along `wider` and narrows the results again, so a new type works everywhere once it has a row here.
#ifndef VG_CORE_TYPES_TRAITS_H
#define VG_CORE_TYPES_TRAITS_H

#include "voxgrad/tensor.h"

typedef enum vg_type_kind { VG_KIND_NONE, VG_KIND_FLOAT, VG_KIND_INTEGER, VG_KIND_QUANTIZED } vg_type_kind;

// One value of a floating-point or an integer type, without loss.
typedef union vg_wide_value {
    double real;
    int64_t whole;
} vg_wide_value;

typedef struct vg_type_traits {
    const char *name;
    vg_type_kind kind;
    int size;       // in bytes; 0 if the elements are stored in blocks
    vg_dtype wider; // the next type that holds all of its values, or VG_NO_DTYPE

    // Between `count` elements that are `step` apart and adjacent wide values. Storing rounds or clamps.
    void (*load)(vg_wide_value *values, const void *elements, int64_t step, int64_t count);
    void (*store)(void *elements, int64_t step, const vg_wide_value *values, int64_t count);

    double lowest, largest; // finite value
    double smallest_normal;
    double
        tolerance; // how far a kernel's result may be from the reference's, as a share of its largest element
} vg_type_traits;

// A value that is no vg_dtype gets the traits of VG_NO_DTYPE.
const vg_type_traits *vg_traits_of(vg_dtype dtype);

static inline bool vg_is_floating(vg_dtype dtype) {
    return vg_traits_of(dtype)->kind == VG_KIND_FLOAT;
}

static inline bool vg_is_quantized(vg_dtype dtype) {
    return vg_traits_of(dtype)->kind == VG_KIND_QUANTIZED;
}

// A set of types has a bit for each.
#define VG_TYPE(dtype) (1U << (dtype))
enum {
    VG_F32_F64 = VG_TYPE(VG_F32) | VG_TYPE(VG_F64),
    VG_U8_I32_I64 = VG_TYPE(VG_U8) | VG_TYPE(VG_I32) | VG_TYPE(VG_I64),
    VG_ANY_TYPE = INT32_MAX // today's, and any that the table gains
};

// The type itself if the set has it, else the first wider one that the set has, else VG_NO_DTYPE.
vg_dtype vg_widen_into(vg_dtype dtype, unsigned types);

// The value that an element of a floating-point type has after `value` is stored in it.
double vg_round_to(vg_dtype dtype, double value);

// Fails unless `dtype` is a type of single elements, which a quantized one is not.
bool vg_check_dtype(vg_context *ctx, const char *caller, vg_dtype dtype);

#endif
