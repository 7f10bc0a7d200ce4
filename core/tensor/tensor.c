// Making, describing, reading and writing tensors.
#include "core/tensor/tensor.h"

#include <inttypes.h>
#include <math.h>

#include "core/types/convert.h"

// Views the caller's row-major memory as an array of `shape`.
static vg_array borrow(vg_buffer *buffer, const void *values, vg_dtype dtype, const vg_shape *shape) {
    *buffer = (vg_buffer){.data = (void *)values};
    return (vg_array){.shape = *shape, .dtype = dtype, .buffer = buffer};
}

static bool check_values(vg_context *ctx, const char *caller, const vg_shape *shape, vg_dtype dtype,
                         const void *values, int64_t count) {
    if (count != vg_shape_numel(shape))
        return vg_fail(ctx, VG_ERROR_SHAPE, "%s: tensor %s has %" PRId64 " elements, but count is %" PRId64,
                       caller, vg_show_shape(shape).text, vg_shape_numel(shape), count);
    if (!values && count > 0) return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: values is NULL", caller);
    return vg_check_dtype(ctx, caller, dtype);
}

static vg_tensor filled(vg_context *ctx, const char *caller, vg_array array, double value) {
    if (vg_array_allocate(ctx, caller, &array)) vg_array_fill(ctx, &array, value);
    return vg_tensor_adopt(ctx, array, NULL);
}

vg_tensor vg_zeros(vg_context *ctx, vg_dtype dtype, vg_shape shape) {
    return filled(ctx, "zeros", vg_array_spec(dtype, shape), 0);
}

vg_tensor vg_full(vg_context *ctx, vg_dtype dtype, vg_shape shape, double value) {
    return filled(ctx, "full", vg_array_spec(dtype, shape), value);
}

vg_tensor vg_from_data(vg_context *ctx, vg_dtype dtype, vg_shape shape, const void *values) {
    vg_array array = vg_array_spec(dtype, shape);
    if (vg_array_allocate(ctx, "from_data", &array) &&
        check_values(ctx, "from_data", &shape, dtype, values, vg_shape_numel(&shape))) {
        vg_buffer buffer;
        vg_array source = borrow(&buffer, values, dtype, &shape);
        vg_array_copy(ctx, &array, &source);
    }
    return vg_tensor_adopt(ctx, array, NULL);
}

vg_context *vg_context_of(vg_tensor tensor) {
    return tensor.context;
}

vg_shape vg_shape_of(vg_tensor tensor) {
    const vg_slot *slot = vg_slot_of(tensor.context, tensor, "shape_of", "tensor");
    return slot ? slot->array.shape : VG_SCALAR;
}

vg_dtype vg_dtype_of(vg_tensor tensor) {
    const vg_slot *slot = vg_slot_of(tensor.context, tensor, "dtype_of", "tensor");
    return slot ? slot->array.dtype : VG_NO_DTYPE;
}

int64_t vg_numel(vg_tensor tensor) {
    const vg_slot *slot = vg_slot_of(tensor.context, tensor, "numel", "tensor");
    return slot ? vg_array_numel(&slot->array) : 0;
}

int64_t vg_storage_bytes(vg_tensor tensor) {
    const vg_slot *slot = vg_slot_of(tensor.context, tensor, "storage_bytes", "tensor");
    return slot ? slot->array.buffer->bytes : 0;
}

double vg_item(vg_tensor tensor) {
    const vg_slot *slot = vg_use(tensor.context, tensor, "item", "tensor");
    double value = NAN;
    if (slot && vg_array_numel(&slot->array) != 1)
        vg_fail(tensor.context, VG_ERROR_SHAPE, "item: needs a tensor with one element, but its shape is %s",
                vg_show_shape(&slot->array.shape).text);
    else if (slot)
        vg_read(tensor, VG_F64, &value, 1);
    return value;
}

bool vg_read(vg_tensor tensor, vg_dtype dtype, void *values, int64_t count) {
    vg_context *ctx = tensor.context;
    const vg_slot *slot = vg_use(ctx, tensor, "read", "tensor");
    if (!slot || !check_values(ctx, "read", &slot->array.shape, dtype, values, count) ||
        !vg_array_fetch(ctx, "read", &slot->array)) {
        double missing = NAN;
        if (values && vg_dtype_size(dtype))
            vg_convert((vg_strided){values, dtype, 1}, (vg_strided){&missing, VG_F64, 0}, count);
        return false;
    }
    vg_buffer buffer;
    vg_array target = borrow(&buffer, values, dtype, &slot->array.shape);
    vg_array_copy(ctx, &target, &slot->array);
    return true;
}

bool vg_write(vg_tensor tensor, vg_dtype dtype, const void *values, int64_t count) {
    vg_context *ctx = tensor.context;
    vg_slot *slot = vg_use(ctx, tensor, "write", "tensor");
    if (!slot || !check_values(ctx, "write", &slot->array.shape, dtype, values, count)) return false;
    vg_buffer buffer;
    vg_array source = borrow(&buffer, values, dtype, &slot->array.shape);
    return vg_array_overwrite(ctx, "write", &slot->array, &source);
}

bool vg_assign(vg_tensor tensor, vg_tensor source) {
    vg_context *ctx = tensor.context ? tensor.context : source.context;
    vg_slot *to = vg_use(ctx, tensor, "assign", "tensor"), *from = vg_use(ctx, source, "assign", "source");
    if (!to || !from) return false;
    if (!vg_shape_equal(to->array.shape, from->array.shape))
        return vg_fail(ctx, VG_ERROR_SHAPE, "assign: tensor is %s, but source is %s",
                       vg_show_shape(&to->array.shape).text, vg_show_shape(&from->array.shape).text);
    return to == from || vg_array_overwrite(ctx, "assign", &to->array, &from->array);
}
