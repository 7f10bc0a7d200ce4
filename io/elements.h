// Numbers as files store them, which is in more types than tensors have and in either byte order.
#ifndef VG_IO_ELEMENTS_H
#define VG_IO_ELEMENTS_H

#include "core/tensor/array.h"
#include "io/input.h"

typedef enum vg_stored_type {
    VG_STORED_U8,
    VG_STORED_I8,
    VG_STORED_U16,
    VG_STORED_I16,
    VG_STORED_U32,
    VG_STORED_I32,
    VG_STORED_U64,
    VG_STORED_I64,
    VG_STORED_F16,
    VG_STORED_BF16,
    VG_STORED_F32,
    VG_STORED_F64,
} vg_stored_type;

typedef struct vg_encoding {
    vg_stored_type type;
    bool big_endian;
    bool column_major; // the first axis is the fastest
    bool scaled;       // if so, a value is the stored number * slope + intercept
    double slope, intercept;
} vg_encoding;

int vg_stored_size(vg_stored_type type);

// The type in which the formats hold a tensor of this one: itself if they know it, else the next wider that
// they do.
static inline vg_dtype vg_type_in_files(vg_dtype dtype) {
    return vg_widen_into(dtype, VG_F32_F64 | VG_U8_I32_I64);
}

// The stored type with the same bits as vg_type_in_files(dtype).
vg_stored_type vg_stored_type_of(vg_dtype dtype);

// The narrowest type of its kind that holds every value; for U64, every value below 2^63.
vg_dtype vg_widened_type(vg_stored_type type);

// Where the `index`th element in row-major order lies, if a step along an axis moves by its stride.
int64_t vg_strided_offset(const vg_shape *shape, const int64_t *strides, int64_t index);

// Reverses the bytes of each of `count` elements.
void vg_swap_bytes(void *elements, int size, int64_t count);

// Takes a little-endian element at any alignment.
double vg_decode_element(vg_stored_type type, const void *element);

// Puts little-endian elements at any alignment into a planar array from its element `first` on. The array's
// type is the widened one.
void vg_widen_elements(const vg_array *array, int64_t first, vg_stored_type type, const void *elements,
                       int64_t count);

// Sets one element of a planar array to a value from the input. Fails like the function below.
bool vg_store_element(const vg_input *input, const vg_array *array, int64_t index, double value);

// Fills a planar array from the input's position. Fails if its type is an integer that cannot hold a value.
bool vg_read_elements(vg_input *input, const vg_encoding *encoding, const vg_array *array);

#endif
