// Who owns a tensor's values.
//
// A buffer is memory with a count of references. An array is a shape, a type and a layout over a buffer: a
// tensor without handle or history. Whoever makes an array, or takes a reference with vg_array_share, must end
// it with vg_array_drop; a plain copy of the struct takes none, and is valid only as long as the original.
//
// To the user a tensor is a value, so buffers are shared freely and copied on write. But not every reference
// calls for a copy, and so a buffer counts three kinds:
//
//   - a tensor, or anything else that must keep the values as they are: a write goes to a copy;
//   - a formula that reads them later (core/backend/formula.h): likewise;
//   - the tape: a write goes ahead in place, as an optimizer needs, and changes the buffer's version. A later
//     backward pass finds the other version, and reports it instead of giving a wrong gradient.
//
// For example, with x a leaf in buffer A:
//
//   y = vg_reshape(x, ...)    A has 2 references, both tensors.
//   z = vg_mul(x, x)          The tape saves x twice: A has 4, of which 2 are the tape's. z is in a new buffer.
//   vg_write(y, ...)          Another tensor has A, so y moves to a new buffer. x and the tape see nothing.
//   vg_write(x, ...)          x is now the only tensor, so A is written in place, and gets a new version.
//   vg_backward(z)            An error: what mul saved was changed.
//
// A buffer's values are on the host, on the device, the same on both, or still a formula. vg_array_fetch and
// vg_array_send add the copy that a reader needs, and a write on one side drops the other's. Memory that the
// caller owns (wrap.h) is never written, and a buffer that the caller has borrowed (borrowed.h) counts as held
// by one more tensor.
#ifndef VG_CORE_TENSOR_ARRAY_H
#define VG_CORE_TENSOR_ARRAY_H

#include "core/context.h"
#include "core/tensor/shape.h"
#include "core/types/traits.h"

// Planar is row-major. Channels-last stores axis 1 innermost: [N, C, D, H, W] lies as N, D, H, W, C.
typedef enum vg_layout { VG_PLANAR, VG_CHANNELS_LAST } vg_layout;

// Something that a back end has made from a buffer's values, such as a weight in the order that a kernel reads
// it. It ends with the buffer, and its maker compares versions to see whether it still holds.
typedef struct vg_derived {
    struct vg_derived *next;
    void (*end)(vg_context *ctx, struct vg_derived *derived);
} vg_derived;

// Q4_K values never change, so they always stay on the host too.
typedef struct vg_buffer {
    void *data, *device_data;
    int64_t bytes;
    int64_t references;
    int64_t tape_references;      // those among the references that the tape holds
    int64_t formula_references;   // and those that formulas hold
    uint64_t version;             // new with each change, and shared with no other buffer
    struct vg_wrapping *wrapping; // set if `data` is the caller's memory; see core/tensor/wrap.h
    struct vg_formula *formula;
    struct vg_draw *undrawn;      // set while random values wait for their first use; see core/tensor/draw.h
    struct vg_measured *measured; // NULL unless an epilogue has measured these very values
    vg_derived *derived;
} vg_buffer;

// All zeros is an absent array. With a type but no buffer, it describes one that is yet to be allocated.
typedef struct vg_array {
    vg_shape shape;
    vg_dtype dtype;
    vg_layout layout;
    vg_buffer *buffer;
    // A hint that never changes the values: if not 0, they came as two parts, the second from this channel on.
    // An array that is described like this one, as its gradient is, is best written in the same two parts.
    int64_t seam;
} vg_array;

// Channel moments (core/backend/backend.h), and the layout in which the buffer was seen for them.
typedef struct vg_measured {
    vg_array moments;
    vg_layout layout;
} vg_measured;

static inline vg_array vg_array_spec(vg_dtype dtype, vg_shape shape) {
    return (vg_array){.shape = shape, .dtype = dtype};
}

static inline vg_array vg_array_like(const vg_array *model) {
    return (vg_array){
        .shape = model->shape, .dtype = model->dtype, .layout = model->layout, .seam = model->seam};
}

static inline bool vg_array_present(const vg_array *array) {
    return array->dtype != VG_NO_DTYPE;
}

// The values on the host. Unless the array was just allocated there, call vg_array_fetch first.
static inline void *vg_array_data(const vg_array *array) {
    return array->buffer ? array->buffer->data : NULL;
}

static inline int64_t vg_array_numel(const vg_array *array) {
    return vg_shape_numel(&array->shape);
}

// Elements per sample and channel of [N, C, ...].
static inline int64_t vg_array_positions(const vg_array *array) {
    return vg_shape_span(&array->shape, 2, array->shape.rank);
}

// False if both layouts put the elements in the same order.
static inline bool vg_layout_matters(const vg_array *array) {
    return array->shape.rank > 2 && array->shape.dims[1] > 1 && vg_array_positions(array) > 1;
}

static inline bool vg_array_has_layout(const vg_array *array, vg_layout layout) {
    return array->layout == layout || !vg_layout_matters(array);
}

static inline vg_array vg_array_share(const vg_array *array) {
    if (array->buffer) array->buffer->references++;
    return *array;
}

// True if a kernel may reuse the buffer, because nothing else would see that.
static inline bool vg_buffer_is_disposable(const vg_buffer *buffer) {
    return buffer && buffer->references == 1 && !buffer->wrapping && !buffer->formula;
}

// Gives a described array a buffer of undefined contents, after checking its shape and type.
bool vg_array_allocate(vg_context *ctx, const char *caller, vg_array *array);

// The same on the side where the context's kernels run.
bool vg_array_allocate_for_kernel(vg_context *ctx, const char *caller, vg_array *array);

// The same with a buffer that has no memory yet.
bool vg_array_begin(vg_context *ctx, const char *caller, vg_array *array);

// Make sure that the host, or the side where the context's kernels run, holds the values. Both store a formula,
// and fetching may wait for the device.
bool vg_array_fetch(vg_context *ctx, const char *caller, const vg_array *array);
bool vg_array_send(vg_context *ctx, const char *caller, const vg_array *array);

// Counts a change to the values on one side, for the tape to notice, and drops the other side's copy.
void vg_array_changed(vg_context *ctx, const vg_array *array, bool on_device);

// For values that a tensor is about to give up: a tape that saved them sees a change, unless another tensor
// keeps them.
void vg_array_outdate(vg_context *ctx, const vg_array *array);

// Leaves the array absent.
void vg_array_drop(vg_context *ctx, vg_array *array);

void vg_array_fill(vg_context *ctx, const vg_array *array, double value);

// Copies between arrays of one shape, converting type and layout. Like filling, it writes to the host's copy.
void vg_array_copy(vg_context *ctx, const vg_array *target, const vg_array *source);

// The array in this type and layout: shared if it is so already, else a copy that the host makes. Absent on
// failure. Ops use vg_converted, which leaves a device's values on the device.
vg_array vg_array_as(vg_context *ctx, const char *caller, const vg_array *array, vg_dtype dtype,
                     vg_layout layout);

// The array in this type, planar and on the host. Absent on failure.
vg_array vg_array_on_host(vg_context *ctx, const char *caller, const vg_array *array, vg_dtype dtype);

// Gives the array a buffer of its own if it is shared, borrowed or wrapped, so that it can be changed.
bool vg_array_unshare(vg_context *ctx, const char *caller, vg_array *array);

// Shares the array, unless it wraps memory that its owner may change: then a copy. Absent on failure.
vg_array vg_array_snapshot(vg_context *ctx, const char *caller, const vg_array *array);

// Replaces the values by those of `source`, which has the same shape, and counts the change. No other tensor
// sees it.
bool vg_array_overwrite(vg_context *ctx, const char *caller, vg_array *target, const vg_array *source);

// True if `buffer` is not the array's own, but holding the array holds it too.
bool vg_array_keeps_alive(const vg_array *array, const vg_buffer *buffer);

// The array as [outer, length, inner] in memory order, where `length` runs along `axis`.
typedef struct vg_axis_view {
    int64_t outer, length, inner;
} vg_axis_view;

vg_axis_view vg_view_along(const vg_array *array, int axis);

#endif
