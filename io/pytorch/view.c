#include "io/pytorch/view.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/text.h"

// Zero or overlapping strides repeat elements, so a few bytes could stand for any amount of memory. Such a
// tensor may have FREE_ELEMENTS, or else ELEMENTS_PER_BYTE for each byte that its storage takes in the file.
enum { FREE_ELEMENTS = 1 << 22, ELEMENTS_PER_BYTE = 64 };

enum { MOST_WRAPPERS = 8, LONGEST_KEY = 200 };

// ---- The functions that rebuild a tensor ----

// A plain tensor's arguments start with (storage, offset, shape, strides, requires_grad, hooks).
typedef enum form {
    PLAIN,      // its storage has a type, and flags may follow
    WITH_DTYPE, // its storage is bytes, and a dtype and flags follow
    WRAPPER,    // (tensor, ...)
    SUBCLASS,   // (function, class, the function's arguments, attributes)
    UNREADABLE
} form;

typedef struct rebuilder {
    const char *name;
    form form;
    const char *obstacle;
} rebuilder;

static const rebuilder rebuilders[] = {
    {"torch._utils._rebuild_tensor", PLAIN, NULL},
    {"torch._utils._rebuild_tensor_v2", PLAIN, NULL},
    {"torch._utils._rebuild_tensor_v3", WITH_DTYPE, NULL},
    {"torch._utils._rebuild_parameter", WRAPPER, NULL},
    {"torch._utils._rebuild_parameter_with_state", WRAPPER, NULL},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", WRAPPER, NULL},
    {"torch._tensor._rebuild_from_type", SUBCLASS, NULL},
    {"torch._tensor._rebuild_from_type_v2", SUBCLASS, NULL},
    {"torch.tensor._rebuild_from_type", SUBCLASS, NULL},
    {"torch._utils._rebuild_sparse_tensor", UNREADABLE, "it is sparse; save its .to_dense()"},
    {"torch._utils._rebuild_qtensor", UNREADABLE, "it is quantized; save its .dequantize()"},
    {"torch._utils._rebuild_nested_tensor", UNREADABLE, "it is a nested tensor; save its .unbind()"},
    {"torch._utils._rebuild_meta_tensor_no_storage", UNREADABLE, "it is a meta tensor, which has no values"},
    {"torch.nn.parameter.UninitializedParameter", UNREADABLE, "it is uninitialized, and has no values"},
    {"torch.nn.parameter.UninitializedBuffer", UNREADABLE, "it is uninitialized, and has no values"},
};

static const rebuilder *find_rebuilder(const char *name) {
    for (int i = 0; i < VG_COUNT_OF(rebuilders); i++)
        if (strcmp(rebuilders[i].name, name) == 0) return &rebuilders[i];
    return NULL;
}

// PyTorch's other functions of this sort, present and future, also make tensors. Listing those lets a read say
// what is wrong, where passing over them would hide that they are there.
bool vg_pickled_is_tensor(const vg_pickle *pickle, const vg_pickled *object) {
    if (object->kind != VG_PICKLED_CALL) return false;
    vg_global_name function = vg_pickled_global(pickle, vg_pickled_at(pickle, object->callable));
    return strncmp(function.text, "torch.", strlen("torch.")) == 0 &&
           (strstr(function.text, "._rebuild_") || find_rebuilder(function.text));
}

// ---- Element types ----

typedef struct element_type {
    const char *dtype, *storage; // the newer dtypes have no class of storage
    vg_stored_type stored;
} element_type;

static const element_type element_types[] = {
    {"torch.float32", "FloatStorage", VG_STORED_F32},
    {"torch.float64", "DoubleStorage", VG_STORED_F64},
    {"torch.float16", "HalfStorage", VG_STORED_F16},
    {"torch.bfloat16", "BFloat16Storage", VG_STORED_BF16},
    {"torch.uint8", "ByteStorage", VG_STORED_U8},
    {"torch.bool", "BoolStorage", VG_STORED_U8},
    {"torch.int8", "CharStorage", VG_STORED_I8},
    {"torch.int16", "ShortStorage", VG_STORED_I16},
    {"torch.int32", "IntStorage", VG_STORED_I32},
    {"torch.int64", "LongStorage", VG_STORED_I64},
    {"torch.uint16", NULL, VG_STORED_U16},
    {"torch.uint32", NULL, VG_STORED_U32},
};

// Takes a dtype or a class of storage, which may be torch's or torch.cuda's. NULL if it cannot be read.
static const element_type *find_element_type(const char *name) {
    const char *last_dot = strrchr(name, '.');
    for (int i = 0; last_dot && i < VG_COUNT_OF(element_types); i++) {
        const element_type *type = &element_types[i];
        if (strcmp(type->dtype, name) == 0 || (type->storage && strcmp(type->storage, last_dot + 1) == 0))
            return type;
    }
    return NULL;
}

// ---- One tensor ----

typedef struct parser {
    const vg_records *records;
    const vg_pickle *pickle;
    const char *name;
    vg_storage_view *view;
} parser;

static bool fail(const parser *self, const char *cause) {
    return vg_file_fail(&self->records->archive->file, VG_ERROR_FORMAT, "tensor \"%.200s\" is malformed: %s",
                        self->name, cause);
}

// Returns true, since the file is fine.
VG_PRINTF(2) static bool cannot_hold(const parser *self, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vg_format_message(self->view->obstacle, sizeof self->view->obstacle, format, arguments);
    va_end(arguments);
    return true;
}

static const vg_pickled *item(const parser *self, const vg_pickled *tuple, int index) {
    return vg_pickled_item(self->pickle, tuple, index);
}

static bool parse_size(const vg_pickled *object, int64_t *size) {
    *size = object->kind == VG_PICKLED_INTEGER ? object->integer : -1;
    return *size >= 0;
}

static bool parse_sizes(const parser *self, const vg_pickled *tuple, int rank, int64_t *sizes) {
    if (tuple->kind != VG_PICKLED_TUPLE || tuple->count != rank) return false;
    for (int axis = 0; axis < rank; axis++)
        if (!parse_size(item(self, tuple, axis), &sizes[axis])) return false;
    return true;
}

// A storage's persistent id is ("storage", class, key, device, count of elements). The device makes no
// difference to the bytes.
static bool find_storage(const parser *self, const vg_pickled *id, int element_bytes) {
    const vg_file *file = &self->records->archive->file;
    const vg_pickled *key = item(self, id, 2);
    int64_t count;
    if (key->kind != VG_PICKLED_TEXT || key->length > LONGEST_KEY || !parse_size(item(self, id, 4), &count) ||
        memchr(self->pickle->bytes + key->start, 0, (size_t)key->length))
        return fail(self, "its storage lacks a key or a size");
    char record[LONGEST_KEY + sizeof "data/"];
    snprintf(record, sizeof record, "data/%.*s", (int)key->length, self->pickle->bytes + key->start);
    self->view->record = vg_records_find(self->records, record);
    if (self->view->record < 0)
        return vg_file_fail(file, VG_ERROR_FORMAT, "tensor \"%.200s\" is stored in %s, which the archive lacks",
                            self->name, record);
    int64_t bytes = self->records->directory.entries[self->view->record].member.bytes;
    return (bytes % element_bytes == 0 && bytes / element_bytes == count) ||
           vg_file_fail(file, VG_ERROR_FORMAT,
                        "tensor \"%.200s\" has a storage of %" PRId64
                        " elements of %d bytes, but %s has %" PRId64 " bytes",
                        self->name, count, element_bytes, record, bytes);
}

static bool check_extent(const parser *self) {
    vg_storage_view *view = self->view;
    const vg_member *storage = &self->records->directory.entries[view->record].member;
    int64_t count = 1;
    for (int axis = 0; axis < view->shape.rank; axis++)
        count = vg_saturating_mul(count, view->shape.dims[axis]);
    if (count == 0) return true;
    // What is left of the storage behind the view's last element. Subtracting cannot overflow, as adding could.
    int64_t available = storage->bytes / vg_stored_size(view->type), left = available - 1 - view->offset;
    for (int axis = 0; axis < view->shape.rank && left >= 0; axis++)
        left -= vg_saturating_mul(view->shape.dims[axis] - 1, view->strides[axis]);
    if (left < 0)
        return vg_file_fail(&self->records->archive->file, VG_ERROR_FORMAT,
                            "tensor \"%.200s\" of shape %s at offset %" PRId64 " reaches beyond the %" PRId64
                            " elements of its storage",
                            self->name, vg_show_shape(&view->shape).text, view->offset, available);
    view->extent = available - left - view->offset;
    int64_t most = vg_max(FREE_ELEMENTS, vg_saturating_mul(storage->stored_bytes, ELEMENTS_PER_BYTE));
    return count <= vg_max(view->extent, most) ||
           cannot_hold(self,
                       "its strides expand %" PRId64 " elements to %s%" PRId64 ", but the limit is %" PRId64,
                       view->extent, count == INT64_MAX ? "over " : "", count, most);
}

static bool parse_plain(const parser *self, const vg_pickled *arguments, bool has_dtype) {
    vg_storage_view *view = self->view;
    const vg_pickled *storage = item(self, arguments, 0), *shape = item(self, arguments, 2);
    const vg_pickled *id =
        vg_pickled_at(self->pickle, storage->kind == VG_PICKLED_PERSISTENT ? storage->arguments : 0);
    if (!vg_pickled_is_text(self->pickle, item(self, id, 0), "storage")) return fail(self, "it has no storage");

    vg_global_name storage_class = vg_pickled_global(self->pickle, item(self, id, 1));
    vg_global_name type_name =
        has_dtype ? vg_pickled_global(self->pickle, item(self, arguments, 6)) : storage_class;
    if (!type_name.text[0]) return fail(self, "it has no type");
    const element_type *type = find_element_type(type_name.text);
    if (!type) return cannot_hold(self, "its type is %s", type_name.text);
    view->type = type->stored;

    // PyTorch writes only the flags that are set, and each of them changes what the values mean.
    if (item(self, arguments, has_dtype ? 7 : 6)->count > 0)
        return cannot_hold(self, "its neg or conj bit is set; save its .resolve_neg().resolve_conj()");
    if (shape->kind == VG_PICKLED_TUPLE && shape->count > VG_MAX_RANK)
        return cannot_hold(self, "it has %d axes, but the limit is %d", (int)shape->count, VG_MAX_RANK);

    view->shape.rank = (int)shape->count;
    if (!parse_sizes(self, shape, view->shape.rank, view->shape.dims))
        return fail(self, "its shape is not a tuple of sizes");
    if (!parse_sizes(self, item(self, arguments, 3), view->shape.rank, view->strides))
        return fail(self, "its strides are not a size for each axis");
    if (!parse_size(item(self, arguments, 1), &view->offset)) return fail(self, "its offset is not a size");
    const element_type *storage_type = find_element_type(storage_class.text);
    return find_storage(self, id, storage_type ? vg_stored_size(storage_type->stored) : 1) &&
           check_extent(self);
}

static bool parse_tensor(const parser *self, const vg_pickled *tensor, int wrappers);

static bool parse_call(const parser *self, const vg_pickled *function, const vg_pickled *arguments,
                       int wrappers) {
    if (wrappers > MOST_WRAPPERS) return fail(self, "it is wrapped in too many parameters and subclasses");
    vg_global_name name = vg_pickled_global(self->pickle, function);
    const rebuilder *known = find_rebuilder(name.text);
    if (!known)
        return cannot_hold(self, "only Python can make it, with %s", name.text[0] ? name.text : "a call");
    switch (known->form) {
    case PLAIN:
    case WITH_DTYPE: return parse_plain(self, arguments, known->form == WITH_DTYPE);
    case WRAPPER: return parse_tensor(self, item(self, arguments, 0), wrappers + 1);
    case SUBCLASS: return parse_call(self, item(self, arguments, 0), item(self, arguments, 2), wrappers + 1);
    default: return cannot_hold(self, "%s", known->obstacle);
    }
}

static bool parse_tensor(const parser *self, const vg_pickled *tensor, int wrappers) {
    if (tensor->kind != VG_PICKLED_CALL && tensor->kind != VG_PICKLED_INSTANCE)
        return fail(self, "it wraps something that is not a tensor");
    if (tensor->state || tensor->count) return cannot_hold(self, "the pickle changes it after making it");
    return parse_call(self, vg_pickled_at(self->pickle, tensor->callable),
                      vg_pickled_at(self->pickle, tensor->arguments), wrappers);
}

bool vg_storage_view_parse(vg_storage_view *view, const vg_records *records, const vg_pickle *pickle,
                           const vg_pickled *tensor, const char *name) {
    *view = (vg_storage_view){.record = -1};
    return parse_tensor(&(parser){records, pickle, name, view}, tensor, 0);
}
