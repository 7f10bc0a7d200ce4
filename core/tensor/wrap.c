#include "core/tensor/wrap.h"

#include "core/options.h"
#include "core/tensor/tensor.h"

// A resource, because the end of a context does not visit its buffers.
typedef struct vg_wrapping {
    vg_resource resource;
    vg_context *ctx;
    vg_buffer *buffer;
    void (*release)(void *owner);
    void *owner;
} vg_wrapping;

static void destroy(vg_resource *resource) {
    vg_wrapping *wrapping = (vg_wrapping *)resource;
    vg_resource_remove(wrapping->ctx, resource);
    wrapping->buffer->data = NULL;
    wrapping->buffer->wrapping = NULL;
    if (wrapping->release) wrapping->release(wrapping->owner);
    vg_give_record(wrapping->ctx, wrapping, sizeof *wrapping);
}

void vg_unwrap(vg_buffer *buffer) {
    destroy(&buffer->wrapping->resource);
}

static bool check_memory(vg_context *ctx, const char *caller, const vg_array *spec, const void *values) {
    if (!vg_check_dtype(ctx, caller, spec->dtype) || !vg_check_shape(ctx, caller, &spec->shape)) return false;
    if (!values && vg_array_numel(spec) > 0)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: values is NULL", caller);
    return (uintptr_t)values % (unsigned)vg_dtype_size(spec->dtype) == 0 ||
           vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s values must be aligned to %d bytes, but are at %p", caller,
                   vg_dtype_name(spec->dtype), vg_dtype_size(spec->dtype), values);
}

vg_tensor vg_wrap_as(vg_context *ctx, const char *caller, vg_array spec, const void *values,
                     vg_wrap_options options) {
    vg_buffer *buffer =
        check_memory(ctx, caller, &spec, values) ? vg_take_record(ctx, sizeof *buffer, caller) : NULL;
    vg_wrapping *wrapping = buffer ? vg_take_record(ctx, sizeof *wrapping, caller) : NULL;
    if (!wrapping) {
        if (buffer) vg_give_record(ctx, buffer, sizeof *buffer);
        if (options.release) options.release(options.owner);
        return vg_failed_tensor(ctx);
    }
    *wrapping = (vg_wrapping){.ctx = ctx, .buffer = buffer, .release = options.release, .owner = options.owner};
    vg_resource_add(ctx, &wrapping->resource, destroy);
    // Even an empty buffer needs an address: without one, it would count as being on the device.
    *buffer = (vg_buffer){.data = values ? (void *)values : wrapping,
                          .bytes = vg_array_numel(&spec) * vg_dtype_size(spec.dtype),
                          .references = 1,
                          .wrapping = wrapping};
    spec.buffer = buffer;
    return vg_tensor_adopt(ctx, spec, NULL);
}

vg_tensor vg_wrap(vg_context *ctx, vg_dtype dtype, vg_shape shape, const void *values,
                  const vg_wrap_options *options) {
    vg_wrap_options given = options ? *options : (vg_wrap_options){0};
    VG_CHECK_RESERVED(ctx, "wrap", &given);
    return vg_wrap_as(ctx, "wrap", vg_array_spec(dtype, shape), values, given);
}

bool vg_is_wrapped(vg_tensor tensor) {
    const vg_slot *slot = vg_slot_of(tensor.context, tensor, "is_wrapped", "tensor");
    return slot && slot->array.buffer->wrapping;
}

bool vg_mark_changed(vg_tensor tensor) {
    const vg_slot *slot = vg_slot_of(tensor.context, tensor, "mark_changed", "tensor");
    if (!slot) return false;
    if (!slot->array.buffer->wrapping)
        return vg_fail(
            tensor.context, VG_ERROR_ARGUMENT,
            "mark_changed: tensor %s wraps no memory: it was made as a copy, or has been written to since",
            vg_show_shape(&slot->array.shape).text);
    vg_array_changed(tensor.context, &slot->array, false);
    return true;
}
