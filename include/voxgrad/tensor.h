// Tensors and their lifetime. A tensor is a value: changing one never changes another.
#ifndef VOXGRAD_TENSOR_H
#define VOXGRAD_TENSOR_H

#include "voxgrad/context.h"

VG_BEGIN_C

// Arithmetic takes VG_F32 and VG_F64; the integer types hold labels and masks. A conversion to an integer type
// drops the fraction, clamps to the type's range and turns NaN into 0. VG_Q4_K holds frozen weights; see q4k.h.
typedef enum vg_dtype {
    VG_NO_DTYPE = 0,
    VG_F32 = 1,
    VG_F64 = 2,
    VG_U8 = 3,
    VG_I32 = 4,
    VG_I64 = 5,
    VG_Q4_K = 6,
} vg_dtype;

#define VG_MAX_RANK 8

// Sizes, slowest axis first. Volumes are [N, C, D, H, W]. Rank 0 is a scalar.
typedef struct vg_shape {
    int rank;
    int64_t dims[VG_MAX_RANK];
} vg_shape;

// A handle, passed by value. Its fields are private.
typedef struct vg_tensor {
    vg_context *context;
    uint32_t slot, generation;
} vg_tensor;

// A borrowed list of tensors.
typedef struct vg_tensors {
    const vg_tensor *items;
    int64_t count;
} vg_tensors;

// A shape from `rank` sizes. A rank beyond VG_MAX_RANK is reported where the shape is used.
VG_API vg_shape vg_shape_from(int rank, const int64_t *dims);

// True if rank and sizes are the same.
VG_API bool vg_shape_equal(vg_shape a, vg_shape b);

// The type's name, such as "f32". The string is static.
VG_API const char *vg_dtype_name(vg_dtype dtype);

// Bytes per element, or 0 if `dtype` is no type or is stored in blocks.
VG_API int vg_dtype_size(vg_dtype dtype);

// ---- Making tensors: each belongs to the current scope, and fails on a bad shape or type ----

// A tensor of zeros.
VG_API vg_tensor vg_zeros(vg_context *ctx, vg_dtype dtype, vg_shape shape);

// A tensor with `value` everywhere.
VG_API vg_tensor vg_full(vg_context *ctx, vg_dtype dtype, vg_shape shape, double value);

// A copy of `values`, which are of type `dtype` and in row-major order.
VG_API vg_tensor vg_from_data(vg_context *ctx, vg_dtype dtype, vg_shape shape, const void *values);

// ---- Wrapping the caller's memory ----

typedef struct vg_wrap_options {
    // Called exactly once, when no tensor and no tape uses the memory any more: at once if wrapping fails, and
    // at the latest when the context ends. It runs inside a call on the context, so must not use that itself.
    void (*release)(void *owner);
    void *owner;
    uint64_t reserved[8];
} vg_wrap_options;

// A tensor in the current scope that reads `values` where they are: row-major, in host memory, and aligned to
// the size of an element. They must last until `release` is called or would be. The result of an op that needs
// no copy, such as vg_reshape or vg_detach, wraps them too.
//
// The library never writes to them. A write or an optimizer step first moves the tensor to a copy of its own.
VG_API vg_tensor vg_wrap(vg_context *ctx, vg_dtype dtype, vg_shape shape, const void *values,
                         const vg_wrap_options *options);

// True while the tensor reads the caller's memory. An invalid tensor is an error.
VG_API bool vg_is_wrapped(vg_tensor tensor);

// Call this after changing wrapped memory, between calls on the context. Every tensor that wraps it through the
// same vg_wrap then has the new values, also on a GPU, and a backward pass that needs the old ones is an error.
// Works while an error is recorded. Fails if the tensor is not wrapped.
VG_API bool vg_mark_changed(vg_tensor tensor);

// ---- Describing tensors ----

// True if the tensor can be used: not absent, failed or dead. Records no error.
VG_API bool vg_is_valid(vg_tensor tensor);

// True for VG_NONE, which stands for an optional tensor that is left out.
VG_API bool vg_is_none(vg_tensor tensor);

// The tensor's context; NULL for VG_NONE.
VG_API vg_context *vg_context_of(vg_tensor tensor);

// The shape. An invalid tensor is an error and gives rank 0.
VG_API vg_shape vg_shape_of(vg_tensor tensor);

// The element type. An invalid tensor is an error and gives VG_NO_DTYPE.
VG_API vg_dtype vg_dtype_of(vg_tensor tensor);

// The number of elements. An invalid tensor is an error and gives 0.
VG_API int64_t vg_numel(vg_tensor tensor);

// The bytes that the elements take. An invalid tensor is an error and gives 0.
VG_API int64_t vg_storage_bytes(vg_tensor tensor);

// ---- Reading and changing values ----

// The value of a tensor with one element; NaN on failure.
VG_API double vg_item(vg_tensor tensor);

// Copies the elements to `values` in row-major order, converted to `dtype`. `count` must be vg_numel(tensor).
// On failure the `count` values become NaN, or 0 for an integer type.
VG_API bool vg_read(vg_tensor tensor, vg_dtype dtype, void *values, int64_t count);

// Replaces the elements by `count` row-major `values` of type `dtype`. This is not recorded on the tape: a
// backward pass that needs the old values reports an error, unless another tensor had kept them.
VG_API bool vg_write(vg_tensor tensor, vg_dtype dtype, const void *values, int64_t count);

// Like vg_write, from a tensor of the same shape and any type.
VG_API bool vg_assign(vg_tensor tensor, vg_tensor source);

// ---- Lifetime: these calls also work while an error is recorded ----

// A handle, passed by value. Its fields are private.
typedef struct vg_scope {
    vg_context *context;
    uint64_t id;
} vg_scope;

// Opens a scope, nested up to 256 deep. Tensors made outside any scope last as long as the context.
VG_API vg_scope vg_scope_begin(vg_context *ctx);

// Ends the scope and any still open inside it. Their tensors die; values that the tape needs live on in it.
// Ending a scope twice is an error.
VG_API void vg_scope_end(vg_scope scope);

// Ends the scope but hands `result` on to the one around it, and returns it.
VG_API vg_tensor vg_scope_return(vg_scope scope, vg_tensor result);

// Takes the tensor out of its scope, and returns it. It lasts until vg_release or the end of the context.
VG_API vg_tensor vg_keep(vg_tensor tensor);

// Ends the tensor's life now. VG_NONE and failed tensors are ignored; a dead tensor or a model's parameter is
// an error.
VG_API void vg_release(vg_tensor tensor);

VG_END_C

// VG_SHAPE(2, 1, 40, 56, 40) is a vg_shape, VG_SCALAR the shape of rank 0, and VG_NONE an absent tensor.
#ifdef __cplusplus
template <typename... Sizes> inline vg_shape vg_shape_from_sizes(Sizes... sizes) {
    const int64_t dims[] = {static_cast<int64_t>(sizes)...};
    return vg_shape_from(static_cast<int>(sizeof...(sizes)), dims);
}
#define VG_SHAPE(...) vg_shape_from_sizes(__VA_ARGS__)
#define VG_NONE (vg_tensor{})
#else
#define VG_SHAPE(...) \
    vg_shape_from((int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]){__VA_ARGS__})
#define VG_NONE ((vg_tensor){NULL, 0, 0})
#endif
#define VG_SCALAR vg_shape_from(0, NULL)

#endif
