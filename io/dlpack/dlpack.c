// Importing and exporting DLPack's tensors.
#include "voxgrad/dlpack.h"

#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "core/tensor/borrowed.h"
#include "core/tensor/tensor.h"
#include "core/tensor/wrap.h"
#include "io/dlpack/abi.h"
#include "io/elements.h"

enum { GATHERED_AT_ONCE = 1024, LARGEST_ELEMENT = 8 };

// The first row with a stored type is the one that it is exported as.
static const struct {
    uint8_t kind;
    vg_stored_type stored;
} types[] = {{VG_DL_UNSIGNED, VG_STORED_U8},  {VG_DL_UNSIGNED, VG_STORED_U16}, {VG_DL_UNSIGNED, VG_STORED_U32},
             {VG_DL_UNSIGNED, VG_STORED_U64}, {VG_DL_SIGNED, VG_STORED_I8},    {VG_DL_SIGNED, VG_STORED_I16},
             {VG_DL_SIGNED, VG_STORED_I32},   {VG_DL_SIGNED, VG_STORED_I64},   {VG_DL_FLOAT, VG_STORED_F16},
             {VG_DL_FLOAT, VG_STORED_F32},    {VG_DL_FLOAT, VG_STORED_F64},    {VG_DL_BFLOAT, VG_STORED_BF16},
             {VG_DL_BOOL, VG_STORED_U8}};

static void row_major_strides(const vg_shape *shape, int64_t *strides) {
    for (int axis = 0; axis < shape->rank; axis++) strides[axis] = vg_shape_span(shape, axis + 1, shape->rank);
}

// Another library's elements, after checking.
typedef struct source {
    const char *first;
    vg_stored_type type;
    vg_shape shape;
    int64_t strides[VG_MAX_RANK];
    bool is_compact;
} source;

static bool check_type(vg_context *ctx, const char *caller, const vg_dl_view *view, source *from) {
    for (int i = 0; i < VG_COUNT_OF(types); i++) {
        from->type = types[i].stored;
        if (view->type_kind == types[i].kind && view->bits == 8 * vg_stored_size(from->type) &&
            view->lanes == 1)
            return true;
    }
    return vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                   "%s: no tensor can hold DLPack's type code %d with %d bits and %d lanes", caller,
                   view->type_kind, view->bits, view->lanes);
}

// The stride of an axis with one element means nothing, and libraries put anything there.
static bool check_strides(vg_context *ctx, const char *caller, const int64_t *strides, source *from) {
    const int64_t farthest = INT64_MAX / LARGEST_ELEMENT / VG_MAX_RANK;
    row_major_strides(&from->shape, from->strides);
    from->is_compact = true;
    for (int axis = 0; strides && vg_shape_numel(&from->shape) > 0 && axis < from->shape.rank; axis++) {
        int64_t steps = from->shape.dims[axis] - 1;
        if (steps == 0 || strides[axis] == from->strides[axis]) continue;
        if (strides[axis] > farthest / steps || strides[axis] < -farthest / steps)
            return vg_fail(ctx, VG_ERROR_ARGUMENT,
                           "%s: axis %d of %s has stride %" PRId64 ", which is beyond any memory", caller, axis,
                           vg_show_shape(&from->shape).text, strides[axis]);
        from->strides[axis] = strides[axis];
        from->is_compact = false;
    }
    return true;
}

static bool check_view(vg_context *ctx, const char *caller, const vg_dl_view *view, source *from) {
    int32_t device = view->device_kind;
    if (device != VG_DL_CPU && device != VG_DL_CUDA_PINNED && device != VG_DL_ROCM_PINNED)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                       "%s: the memory must be the host's, but DLPack's device type is %" PRId32, caller,
                       device);
    if (view->rank > 0 && !view->sizes) return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: shape is NULL", caller);
    from->shape = vg_shape_from(view->rank, view->sizes);
    if (!vg_check_shape(ctx, caller, &from->shape) || !check_type(ctx, caller, view, from)) return false;
    if (!view->base && vg_shape_numel(&from->shape) > 0)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: data is NULL", caller);
    from->first = view->base ? (const char *)view->base + view->offset : NULL;
    return check_strides(ctx, caller, view->strides, from);
}

static void gather(const vg_array *array, const source *from) {
    const vg_shape *shape = &from->shape;
    int64_t size = vg_stored_size(from->type), total = vg_shape_numel(shape);
    int64_t line = from->is_compact ? total : shape->dims[shape->rank - 1];
    int64_t step = from->is_compact ? 1 : from->strides[shape->rank - 1];
    if (!from->first || line == 0) return; // only if there are no elements
    for (int64_t done = 0, count; done < total; done += count) {
        count = vg_min(GATHERED_AT_ONCE, line - done % line);
        const char *start = from->first + vg_strided_offset(shape, from->strides, done) * size;
        char packed[GATHERED_AT_ONCE * LARGEST_ELEMENT];
        for (int64_t i = 0; step != 1 && i < count; i++)
            memcpy(packed + i * size, start + i * step * size, (size_t)size);
        vg_widen_elements(array, done, from->type, step == 1 ? start : packed, count);
    }
}

static vg_array copy_of(vg_context *ctx, const char *caller, const source *from) {
    vg_array array = vg_array_spec(vg_widened_type(from->type), from->shape);
    if (!vg_array_allocate(ctx, caller, &array)) return array;
    gather(&array, from);
    const uint64_t *values = vg_array_data(&array);
    for (int64_t i = 0, count = from->type == VG_STORED_U64 ? vg_array_numel(&array) : 0;
         i < count && vg_ok(ctx); i++)
        if (values[i] > INT64_MAX)
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: element %" PRId64 " is %" PRIu64 ", which i64 cannot hold",
                    caller, i, values[i]);
    return array;
}

static vg_tensor import_view(vg_context *ctx, const char *caller, const vg_dl_view *view,
                             vg_wrap_options owner) {
    source from = {0};
    vg_array copy = {0};
    if (vg_ok(ctx) && check_view(ctx, caller, view, &from)) {
        vg_dtype dtype = vg_widened_type(from.type);
        bool is_aligned = (uintptr_t)from.first % (unsigned)vg_stored_size(from.type) == 0;
        if (from.is_compact && is_aligned && vg_stored_type_of(dtype) == from.type)
            return vg_wrap_as(ctx, caller, vg_array_spec(dtype, from.shape), from.first, owner);
        copy = copy_of(ctx, caller, &from);
    }
    owner.release(owner.owner);
    return vg_tensor_adopt(ctx, copy, NULL);
}

static void delete_legacy(void *managed) {
    vg_dl_legacy *legacy = managed;
    if (legacy->deleter) legacy->deleter(legacy);
}

static void delete_versioned(void *managed) {
    vg_dl_versioned *versioned = managed;
    if (versioned->deleter) versioned->deleter(versioned);
}

static vg_tensor fail_null(vg_context *ctx, const char *caller) {
    vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: managed is NULL", caller);
    return vg_failed_tensor(ctx);
}

vg_tensor vg_from_dlpack(vg_context *ctx, struct DLManagedTensor *managed) {
    const char *caller = "from_dlpack";
    vg_dl_legacy *legacy = (vg_dl_legacy *)managed;
    if (!legacy) return fail_null(ctx, caller);
    return import_view(ctx, caller, &legacy->view, (vg_wrap_options){delete_legacy, .owner = legacy});
}

vg_tensor vg_from_dlpack_versioned(vg_context *ctx, struct DLManagedTensorVersioned *managed) {
    const char *caller = "from_dlpack_versioned";
    vg_dl_versioned *versioned = (vg_dl_versioned *)managed;
    if (!versioned) return fail_null(ctx, caller);
    if (versioned->major != VG_DL_MAJOR_VERSION)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s: DLPack's version must be %d.x, but is %" PRIu32 ".%" PRIu32,
                caller, VG_DL_MAJOR_VERSION, versioned->major, versioned->minor);
    return import_view(ctx, caller, &versioned->view, (vg_wrap_options){delete_versioned, .owner = versioned});
}

// The receiver gets one of the two structs.
typedef struct exported {
    vg_borrowed borrowed;
    int64_t sizes[VG_MAX_RANK], strides[VG_MAX_RANK];
    vg_dl_legacy legacy;
    vg_dl_versioned versioned;
} exported;

static void return_legacy(vg_dl_legacy *managed) {
    if (managed) vg_borrowed_return(managed->producer);
}

static void return_versioned(vg_dl_versioned *managed) {
    if (managed) vg_borrowed_return(managed->producer);
}

static vg_dl_view view_of(exported *record) {
    const vg_array *array = &record->borrowed.array;
    int type = 0;
    while (types[type].stored != vg_stored_type_of(array->dtype)) type++;
    memcpy(record->sizes, array->shape.dims, sizeof record->sizes);
    row_major_strides(&array->shape, record->strides);
    return (vg_dl_view){.base = vg_array_numel(array) > 0 ? vg_array_data(array) : NULL,
                        .device_kind = VG_DL_CPU,
                        .rank = array->shape.rank,
                        .type_kind = types[type].kind,
                        .bits = (uint8_t)(8 * vg_dtype_size(array->dtype)),
                        .lanes = 1,
                        .sizes = record->sizes,
                        .strides = record->strides};
}

// Wrapped memory is copied because its owner may change or free it.
static exported *export_tensor(vg_tensor tensor, const char *caller, const vg_dlpack_options *options) {
    vg_context *ctx = tensor.context;
    const vg_slot *slot = vg_use(ctx, tensor, caller, "tensor");
    if (!slot || (options && !VG_CHECK_RESERVED(ctx, caller, options))) return NULL;
    vg_array array = vg_array_on_host(ctx, caller, &slot->array, vg_type_in_files(slot->array.dtype));
    if (array.buffer && (array.buffer->wrapping || (options && options->copy)))
        vg_array_unshare(ctx, caller, &array);
    exported *record = vg_borrow(ctx, caller, array, sizeof *record);
    if (!record) return NULL;
    vg_dl_view view = view_of(record);
    record->legacy = (vg_dl_legacy){view, record, return_legacy};
    record->versioned = (vg_dl_versioned){VG_DL_MAJOR_VERSION,
                                          0,
                                          record,
                                          return_versioned,
                                          array.buffer == slot->array.buffer ? VG_DL_READ_ONLY : VG_DL_IS_COPY,
                                          view};
    return record;
}

struct DLManagedTensor *vg_to_dlpack(vg_tensor tensor, const vg_dlpack_options *options) {
    exported *record = export_tensor(tensor, "to_dlpack", options);
    return record ? (struct DLManagedTensor *)&record->legacy : NULL;
}

struct DLManagedTensorVersioned *vg_to_dlpack_versioned(vg_tensor tensor, const vg_dlpack_options *options) {
    exported *record = export_tensor(tensor, "to_dlpack_versioned", options);
    return record ? (struct DLManagedTensorVersioned *)&record->versioned : NULL;
}
