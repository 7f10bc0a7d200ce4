// Opening a GGUF file and reading from it.
#include "voxgrad/gguf.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/types/q4k.h"
#include "io/archive.h"
#include "io/gguf/header.h"

enum { ELEMENTS_RESIDENT_AT_ONCE = 1 << 21 };

struct vg_gguf {
    vg_archive archive;
    vg_mapping mapping;
    vg_gguf_header header;
    vg_names keys;
    int64_t alignment, data_start;
};

static const vg_file *file_of(const vg_gguf *gguf) {
    return &gguf->archive.input.file;
}

static vg_gguf_value find_value(const vg_gguf *gguf, const char *prefix, const char *key) {
    int64_t index = gguf ? vg_names_find(&gguf->keys, prefix, key) : -1;
    return index < 0 ? (vg_gguf_value){0} : gguf->header.pairs[index].value;
}

static bool index_keys(vg_gguf *gguf) {
    if (!vg_names_allocate(file_of(gguf), &gguf->keys, gguf->header.pair_count)) return false;
    for (int64_t i = 0; i < gguf->keys.count; i++) gguf->keys.items[i] = gguf->header.pairs[i].key;
    const char *repeated = vg_names_sort(&gguf->keys);
    return !repeated ||
           vg_file_fail(file_of(gguf), VG_ERROR_FORMAT, "metadata \"%s\" is there twice", repeated);
}

// Leaves `*integer` as it is if there is no such key.
static bool find_integer(const vg_gguf *gguf, const char *key, int64_t *integer) {
    vg_gguf_value value = find_value(gguf, "", key);
    if (value.kind == VG_GGUF_INTEGER) *integer = value.integer;
    return value.kind == VG_GGUF_INTEGER || value.kind == VG_GGUF_ABSENT ||
           vg_file_fail(file_of(gguf), VG_ERROR_FORMAT, "metadata \"%s\" is not an integer", key);
}

static bool check_revision(const vg_gguf *gguf) {
    int64_t revision = VG_GGUF_REVISION;
    if (!find_integer(gguf, VG_GGUF_REVISION_KEY, &revision)) return false;
    return revision == VG_GGUF_REVISION ||
           vg_file_fail(file_of(gguf), VG_ERROR_UNSUPPORTED,
                        VG_GGUF_REVISION_KEY " is %" PRId64 ", but this version of voxgrad reads only %d",
                        revision, VG_GGUF_REVISION);
}

// The specification asks for a multiple of 8, and ggml for a power of two. Either will do.
static bool locate_data(vg_gguf *gguf) {
    int64_t alignment = VG_GGUF_DEFAULT_ALIGNMENT;
    if (!find_integer(gguf, VG_GGUF_ALIGNMENT_KEY, &alignment)) return false;
    if (alignment <= 0 || alignment > UINT32_MAX || (alignment % 8 != 0 && 8 % alignment != 0))
        return vg_file_fail(file_of(gguf), VG_ERROR_FORMAT,
                            VG_GGUF_ALIGNMENT_KEY
                            " is %" PRId64 ", but must be 1, 2, 4 or a positive multiple of 8 below 2^32",
                            alignment);
    gguf->alignment = alignment;
    gguf->data_start = vg_round_up(gguf->header.length, alignment);
    return true;
}

// Padding behind the last tensor may be missing.
static bool check_extent(const vg_gguf *gguf, const vg_gguf_entry *tensor) {
    int64_t available = vg_max(0, gguf->mapping.size - gguf->data_start);
    if (tensor->offset % gguf->alignment != 0)
        return vg_file_fail(file_of(gguf), VG_ERROR_FORMAT,
                            "tensor \"%s\" has offset %" PRId64
                            ", which is no multiple of the alignment %" PRId64,
                            tensor->name, tensor->offset, gguf->alignment);
    return tensor->bytes <= available - tensor->offset ||
           vg_file_fail(file_of(gguf), VG_ERROR_FORMAT,
                        "truncated: tensor \"%s\" %s takes %s%" PRId64 " bytes from byte %" PRId64
                        " of the data, which has %" PRId64,
                        tensor->name, vg_show_shape(&tensor->shape).text,
                        tensor->bytes == INT64_MAX ? "over " : "", tensor->bytes, tensor->offset, available);
}

// False unless the value is a list of sizes whose product cannot overflow.
static bool parse_shape(vg_gguf_value list, vg_shape *shape) {
    if (list.kind != VG_GGUF_ARRAY || list.length > VG_MAX_RANK) return false;
    *shape = (vg_shape){.rank = (int)list.length};
    int64_t product = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        vg_gguf_value size = vg_gguf_element(list, axis);
        if (size.kind != VG_GGUF_INTEGER || size.integer < 0) return false;
        shape->dims[axis] = size.integer;
        product = vg_saturating_mul(product, vg_max(size.integer, 1));
    }
    return product < INT64_MAX;
}

static bool restore_shape(const vg_gguf *gguf, vg_gguf_entry *tensor) {
    vg_gguf_value list = find_value(gguf, VG_GGUF_SHAPE_KEY, tensor->name);
    vg_gguf_tensor_type type = vg_gguf_tensor_type_of(tensor->type);
    if (list.kind == VG_GGUF_ABSENT || !type.dtype) return true;
    vg_shape shape;
    if (!parse_shape(list, &shape))
        return vg_file_fail(file_of(gguf), VG_ERROR_FORMAT,
                            "metadata \"" VG_GGUF_SHAPE_KEY "%s\" is not a shape", tensor->name);
    if ((type.dtype == VG_Q4_K && vg_q4k_bytes(shape) == 0) ||
        !vg_shape_equal(vg_gguf_stored_shape(type.dtype, &shape), tensor->shape))
        return vg_file_fail(file_of(gguf), VG_ERROR_FORMAT,
                            "tensor \"%s\" is stored as %s %s, which does not fit its shape %s in the metadata",
                            tensor->name, type.name, vg_show_shape(&tensor->shape).text,
                            vg_show_shape(&shape).text);
    tensor->shape = shape;
    return true;
}

static bool restore_name(const vg_gguf *gguf, vg_gguf_entry *tensor) {
    vg_gguf_value name = find_value(gguf, VG_GGUF_NAME_KEY, tensor->name);
    if (name.kind == VG_GGUF_STRING) tensor->name = name.text;
    return name.kind == VG_GGUF_STRING || name.kind == VG_GGUF_ABSENT ||
           vg_file_fail(file_of(gguf), VG_ERROR_FORMAT, "metadata \"" VG_GGUF_NAME_KEY "%s\" is not text",
                        tensor->name);
}

static bool list_tensors(vg_gguf *gguf) {
    vg_names *names = &gguf->archive.names;
    if (!vg_names_allocate(file_of(gguf), names, gguf->header.entry_count)) return false;
    for (int64_t i = 0; i < names->count; i++) {
        vg_gguf_entry *tensor = &gguf->header.entries[i];
        if (!check_extent(gguf, tensor) || !restore_shape(gguf, tensor) || !restore_name(gguf, tensor))
            return false;
        names->items[i] = tensor->name;
    }
    return vg_archive_index(&gguf->archive);
}

static int compare_offsets(const void *first, const void *second) {
    const vg_gguf_entry *a = *(const void *const *)first, *b = *(const void *const *)second;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

// Tensors that shared their bytes would let a small file fill any amount of memory.
static bool check_no_overlap(const vg_gguf *gguf) {
    const vg_file *file = file_of(gguf);
    int64_t bytes = gguf->header.entry_count * (int64_t)sizeof(void *), count = 0;
    const vg_gguf_entry **sorted = vg_take_data(file->ctx, bytes, file->caller);
    if (!sorted) return false;
    for (int64_t i = 0; i < gguf->header.entry_count; i++)
        if (gguf->header.entries[i].bytes > 0) sorted[count++] = &gguf->header.entries[i];
    qsort(sorted, (size_t)count, sizeof(void *), compare_offsets);
    for (int64_t i = 1; i < count && vg_ok(file->ctx); i++)
        if (sorted[i]->offset < sorted[i - 1]->offset + sorted[i - 1]->bytes)
            vg_file_fail(file, VG_ERROR_FORMAT, "tensors \"%s\" and \"%s\" overlap", sorted[i - 1]->name,
                         sorted[i]->name);
    vg_give_data(file->ctx, sorted, bytes);
    return vg_ok(file->ctx);
}

static void free_contents(vg_archive *archive) {
    vg_gguf *gguf = (vg_gguf *)archive;
    vg_names_free(file_of(gguf)->ctx, &gguf->keys);
    vg_gguf_header_free(file_of(gguf)->ctx, &gguf->header);
    vg_mapping_close(&gguf->mapping);
}

vg_gguf *vg_gguf_open(vg_context *ctx, const char *path) {
    vg_gguf *gguf = vg_archive_open(&(vg_file){ctx, "gguf_open", path}, sizeof *gguf, free_contents);
    if (gguf && vg_mapping_open(&gguf->mapping, &gguf->archive.input) &&
        vg_gguf_header_parse(&gguf->header, file_of(gguf), &gguf->mapping) && index_keys(gguf) &&
        check_revision(gguf) && locate_data(gguf) && list_tensors(gguf) && check_no_overlap(gguf))
        return gguf;
    vg_gguf_close(gguf);
    return NULL;
}

void vg_gguf_close(vg_gguf *file) {
    vg_archive_close((vg_archive *)file);
}

int64_t vg_gguf_count(const vg_gguf *file) {
    return vg_archive_count((const vg_archive *)file);
}

const char *vg_gguf_name(const vg_gguf *file, int64_t index) {
    return vg_archive_name((const vg_archive *)file, index);
}

bool vg_gguf_has(const vg_gguf *file, const char *name) {
    return vg_archive_has((const vg_archive *)file, name);
}

static bool copy_elements(const vg_gguf *gguf, int64_t start, vg_stored_type type, const vg_array *array) {
    for (int64_t first = 0, total = vg_array_numel(array); first < total; first += ELEMENTS_RESIDENT_AT_ONCE) {
        int64_t count = vg_min(ELEMENTS_RESIDENT_AT_ONCE, total - first);
        int64_t position = start + first * vg_stored_size(type);
        if (!vg_mapping_check(&gguf->mapping, &gguf->archive.input)) return false;
        vg_widen_elements(array, first, type, gguf->mapping.bytes + position, count);
        vg_mapping_forget(&gguf->mapping, position, count * vg_stored_size(type));
    }
    return true;
}

static bool read_array(vg_archive *archive, int64_t index, vg_array *array) {
    const vg_gguf *gguf = (const vg_gguf *)archive;
    const vg_gguf_entry *tensor = &gguf->header.entries[index];
    vg_gguf_tensor_type type = vg_gguf_tensor_type_of(tensor->type);
    vg_context *ctx = file_of(gguf)->ctx;
    vg_file_label label = vg_label_of(file_of(gguf), tensor->name);
    if (!type.name)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s has the unknown type %" PRIu32, label.text, tensor->type);
    if (!type.dtype)
        return vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s has type %s, which cannot be read", label.text,
                       type.name);
    int64_t start = gguf->data_start + tensor->offset;
    if (type.dtype != VG_Q4_K) {
        *array = vg_array_spec(type.dtype, tensor->shape);
        return vg_array_allocate(ctx, label.text, array) && copy_elements(gguf, start, type.stored, array);
    }
    if (!vg_mapping_check(&gguf->mapping, &archive->input)) return false;
    *array = vg_q4k_import(ctx, label.text, tensor->shape, gguf->mapping.bytes + start);
    vg_mapping_forget(&gguf->mapping, start, tensor->bytes);
    return array->buffer;
}

vg_tensor vg_gguf_read(vg_gguf *file, const char *name) {
    return vg_archive_read((vg_archive *)file, "gguf_read", name, read_array);
}

vg_gguf_value vg_gguf_metadata_value(const vg_gguf *file, const char *key) {
    return find_value(file, "", key);
}

const char *vg_gguf_metadata(const vg_gguf *file, const char *key) {
    return find_value(file, "", key).text;
}

const char *vg_gguf_metadata_key(const vg_gguf *file, int64_t index) {
    return file ? vg_names_at(&file->keys, index) : NULL;
}
