// The header is parsed twice. The first pass keeps nothing: it checks, and adds up the memory that the second
// fills. So no count or length in a damaged file can make us reserve any.
#include "io/gguf/header.h"

#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"

enum { DEEPEST_ARRAY = 16, MEMORY_ALIGNMENT = 8, SHOWN_NAME = 200 };

static const struct {
    vg_gguf_kind kind;
    vg_stored_type stored;
} value_types[] = {
    {VG_GGUF_INTEGER, VG_STORED_U8},  {VG_GGUF_INTEGER, VG_STORED_I8},  {VG_GGUF_INTEGER, VG_STORED_U16},
    {VG_GGUF_INTEGER, VG_STORED_I16}, {VG_GGUF_INTEGER, VG_STORED_U32}, {VG_GGUF_INTEGER, VG_STORED_I32},
    {VG_GGUF_REAL, VG_STORED_F32},    {VG_GGUF_BOOL, VG_STORED_U8},     {.kind = VG_GGUF_STRING},
    {.kind = VG_GGUF_ARRAY},          {VG_GGUF_INTEGER, VG_STORED_U64}, {VG_GGUF_INTEGER, VG_STORED_I64},
    {VG_GGUF_REAL, VG_STORED_F64}};

// Once an error is recorded, every step gives zeros.
typedef struct parser {
    const vg_file *file;
    const vg_mapping *mapping;
    vg_gguf_header *header;
    int64_t position, memory_used;
    char subject[SHOWN_NAME + 32]; // what is being parsed, for messages
} parser;

static bool is_fine(const parser *p) {
    return vg_ok(p->file->ctx);
}

// Fails unless `count` things of `size` bytes can follow.
static bool check_room(const parser *p, uint64_t count, int64_t size) {
    if (count > (uint64_t)((p->mapping->size - p->position) / size))
        return vg_file_fail(p->file, VG_ERROR_FORMAT, "truncated: it ends in %s, after %" PRId64 " bytes",
                            p->subject, p->mapping->size);
    if (count > (uint64_t)((VG_GGUF_LONGEST_HEADER - p->position) / size))
        return vg_file_fail(p->file, VG_ERROR_UNSUPPORTED, "%s takes the header beyond the limit of %d bytes",
                            p->subject, VG_GGUF_LONGEST_HEADER);
    return is_fine(p);
}

static const unsigned char *next_bytes(parser *p, uint64_t count, int64_t size) {
    if (!check_room(p, count, size)) return NULL;
    const unsigned char *start = p->mapping->bytes + p->position;
    p->position += (int64_t)count * size;
    return start;
}

static uint64_t next_unsigned(parser *p, int size) {
    uint64_t value = 0;
    const unsigned char *bytes = next_bytes(p, 1, size);
    if (bytes) memcpy(&value, bytes, (size_t)size);
    return value;
}

// Zeroed memory; NULL in the first pass.
static void *reserve(parser *p, int64_t bytes) {
    int64_t start = p->memory_used;
    p->memory_used += vg_round_up(bytes, MEMORY_ALIGNMENT);
    if (!p->header->memory) return NULL;
    if (p->memory_used <= p->header->memory_bytes) return p->header->memory + start;
    vg_file_fail(p->file, VG_ERROR_FORMAT, "it changed while it was being opened");
    return NULL;
}

// A copy with a NUL added; NULL in the first pass.
static const void *keep(parser *p, const unsigned char *bytes, int64_t count) {
    void *copy = bytes ? reserve(p, count + 1) : NULL;
    return copy ? memcpy(copy, bytes, (size_t)count) : NULL;
}

// The name of a key or a tensor, which becomes the subject.
static const char *next_name(parser *p, const char *what, int64_t index) {
    snprintf(p->subject, sizeof p->subject, "the name of %s %" PRId64, what, index);
    uint64_t length = next_unsigned(p, 8);
    if (length > VG_GGUF_LONGEST_KEY)
        vg_file_fail(p->file, VG_ERROR_FORMAT, "%s has %" PRIu64 " bytes, but the limit is %d", p->subject,
                     length, VG_GGUF_LONGEST_KEY);
    const unsigned char *text = next_bytes(p, length, 1);
    if (!text) return NULL;
    if (memchr(text, 0, length)) vg_file_fail(p->file, VG_ERROR_FORMAT, "%s contains a NUL", p->subject);
    snprintf(p->subject, sizeof p->subject, "%s \"%.*s\"", what, (int)vg_min((int64_t)length, SHOWN_NAME),
             text);
    return keep(p, text, (int64_t)length);
}

static uint32_t next_value_type(parser *p) {
    uint64_t type = next_unsigned(p, 4);
    if (type < VG_COUNT_OF(value_types)) return (uint32_t)type;
    return vg_file_fail(p->file, VG_ERROR_FORMAT, "%s has the unknown value type %" PRIu64, p->subject, type);
}

static bool is_number(uint32_t type) {
    return type != VG_GGUF_TYPE_STRING && type != VG_GGUF_TYPE_ARRAY;
}

static int64_t number_size(uint32_t type) {
    return vg_stored_size(value_types[type].stored);
}

static const unsigned char *next_numbers(parser *p, uint32_t type, uint64_t count) {
    const unsigned char *bytes = next_bytes(p, count, number_size(type));
    for (uint64_t i = 0; bytes && type == VG_GGUF_TYPE_BOOL && i < count && is_fine(p); i++)
        if (bytes[i] > 1) vg_file_fail(p->file, VG_ERROR_FORMAT, "%s has a bool of %d", p->subject, bytes[i]);
    return bytes;
}

static vg_gguf_value number_at(uint32_t type, const unsigned char *bytes) {
    vg_gguf_value value = {value_types[type].kind,
                           .number = vg_decode_element(value_types[type].stored, bytes)};
    if (value.kind == VG_GGUF_REAL) return value;
    if (number_size(type) == sizeof value.integer)
        memcpy(&value.integer, bytes, sizeof value.integer);
    else
        value.integer = (int64_t)value.number;
    return value;
}

static vg_gguf_value next_value(parser *p, uint32_t type, int depth);

// Numbers stay as the file has them; strings and arrays become a list of values.
static vg_gguf_value next_array(parser *p, int depth) {
    if (depth == DEEPEST_ARRAY)
        vg_file_fail(p->file, VG_ERROR_UNSUPPORTED, "%s nests arrays beyond the limit of %d", p->subject,
                     DEEPEST_ARRAY);
    uint32_t type = next_value_type(p);
    uint64_t length = next_unsigned(p, 8);
    if (!check_room(p, length, is_number(type) ? number_size(type) : 8)) return (vg_gguf_value){0};
    vg_gguf_value array = {VG_GGUF_ARRAY, type, .length = (int64_t)length};
    if (is_number(type)) {
        array.elements = keep(p, next_numbers(p, type, length), array.length * number_size(type));
        return array;
    }
    vg_gguf_value *elements = reserve(p, array.length * (int64_t)sizeof *elements);
    for (int64_t i = 0; i < array.length && is_fine(p); i++) {
        vg_gguf_value element = next_value(p, type, depth + 1);
        if (elements) elements[i] = element;
    }
    array.elements = elements;
    return array;
}

static vg_gguf_value next_value(parser *p, uint32_t type, int depth) {
    if (type == VG_GGUF_TYPE_ARRAY) return next_array(p, depth);
    if (type == VG_GGUF_TYPE_STRING) {
        uint64_t length = next_unsigned(p, 8);
        const char *text = keep(p, next_bytes(p, length, 1), (int64_t)length);
        return (vg_gguf_value){VG_GGUF_STRING, .text = text, .length = (int64_t)length};
    }
    const unsigned char *bytes = next_numbers(p, type, 1);
    return bytes ? number_at(type, bytes) : (vg_gguf_value){0};
}

vg_gguf_value vg_gguf_element(vg_gguf_value array, int64_t index) {
    if (array.kind != VG_GGUF_ARRAY || index < 0 || index >= array.length) return (vg_gguf_value){0};
    uint32_t type = array.element_type;
    return is_number(type) ? number_at(type, (const unsigned char *)array.elements + index * number_size(type))
                           : ((const vg_gguf_value *)array.elements)[index];
}

static vg_gguf_pair next_pair(parser *p, int64_t index) {
    const char *key = next_name(p, "metadata", index);
    uint32_t type = next_value_type(p);
    return (vg_gguf_pair){key, next_value(p, type, 0)};
}

static int64_t next_size(parser *p, const char *what) {
    uint64_t size = next_unsigned(p, 8);
    if (size <= INT64_MAX) return (int64_t)size;
    return vg_file_fail(p->file, VG_ERROR_FORMAT, "%s has %s of %" PRIu64, p->subject, what, size);
}

static int64_t bytes_of(const parser *p, const vg_gguf_entry *tensor) {
    vg_gguf_tensor_type type = vg_gguf_tensor_type_of(tensor->type);
    if (!type.block_values) return 0;
    const vg_shape *shape = &tensor->shape;
    int64_t row = shape->rank ? shape->dims[shape->rank - 1] : 1;
    if (row % type.block_values != 0)
        return vg_file_fail(p->file, VG_ERROR_FORMAT, "%s is %s %s, but the last size must be a multiple of %d",
                            p->subject, type.name, vg_show_shape(shape).text, type.block_values);
    int64_t bytes = vg_saturating_mul(row / type.block_values, type.block_bytes);
    for (int axis = 0; axis < shape->rank - 1; axis++) bytes = vg_saturating_mul(bytes, shape->dims[axis]);
    return bytes;
}

static vg_gguf_entry next_entry(parser *p, int64_t index) {
    vg_gguf_entry tensor = {.name = next_name(p, "tensor", index)};
    uint64_t rank = next_unsigned(p, 4);
    if (rank > VG_MAX_RANK)
        rank = vg_file_fail(p->file, VG_ERROR_FORMAT, "%s has %" PRIu64 " axes, but the limit is %d",
                            p->subject, rank, VG_MAX_RANK);
    tensor.shape.rank = (int)rank;
    for (int axis = tensor.shape.rank - 1; axis >= 0; axis--) tensor.shape.dims[axis] = next_size(p, "a size");
    tensor.type = (uint32_t)next_unsigned(p, 4);
    tensor.offset = next_size(p, "an offset");
    tensor.bytes = bytes_of(p, &tensor);
    return tensor;
}

static void check_signature(parser *p) {
    const unsigned char *magic = next_bytes(p, 4, 1);
    if (magic && memcmp(magic, VG_GGUF_MAGIC, 4) != 0)
        vg_file_fail(p->file, VG_ERROR_FORMAT, "not a GGUF file: it does not start with \"" VG_GGUF_MAGIC "\"");
    uint32_t version = (uint32_t)next_unsigned(p, 4);
    if (version != 0 && __builtin_bswap32(version) <= VG_GGUF_VERSION)
        vg_file_fail(p->file, VG_ERROR_UNSUPPORTED, "it is big-endian, which cannot be read");
    if (version < 2 || version > VG_GGUF_VERSION)
        vg_file_fail(p->file, VG_ERROR_UNSUPPORTED, "it has version %" PRIu32 ", but only 2 and 3 can be read",
                     version);
}

static int64_t next_count(parser *p, const char *what) {
    uint64_t count = next_unsigned(p, 8);
    if (count <= VG_GGUF_MOST_ENTRIES) return (int64_t)count;
    return vg_file_fail(p->file, VG_ERROR_FORMAT, "it claims %" PRIu64 " %s, but the limit is %d", count, what,
                        VG_GGUF_MOST_ENTRIES);
}

// Returns how much memory the header takes.
static int64_t parse(vg_gguf_header *header, const vg_file *file, const vg_mapping *mapping) {
    parser p = {file, mapping, header, .subject = "the header"};
    check_signature(&p);
    header->entry_count = next_count(&p, "tensors");
    header->pair_count = next_count(&p, "metadata keys");
    header->entries = reserve(&p, header->entry_count * (int64_t)sizeof *header->entries);
    header->pairs = reserve(&p, header->pair_count * (int64_t)sizeof *header->pairs);
    for (int64_t i = 0; i < header->pair_count && is_fine(&p); i++) {
        vg_gguf_pair pair = next_pair(&p, i);
        if (header->pairs) header->pairs[i] = pair;
    }
    for (int64_t i = 0; i < header->entry_count && is_fine(&p); i++) {
        vg_gguf_entry entry = next_entry(&p, i);
        if (header->entries) header->entries[i] = entry;
    }
    header->length = p.position;
    return p.memory_used;
}

bool vg_gguf_header_parse(vg_gguf_header *header, const vg_file *file, const vg_mapping *mapping) {
    header->memory_bytes = parse(header, file, mapping);
    if (vg_ok(file->ctx)) header->memory = vg_take_record(file->ctx, header->memory_bytes, file->caller);
    if (header->memory) parse(header, file, mapping);
    vg_mapping_forget(mapping, 0, header->length);
    return vg_ok(file->ctx);
}

void vg_gguf_header_free(vg_context *ctx, vg_gguf_header *header) {
    vg_give_record(ctx, header->memory, header->memory_bytes);
    *header = (vg_gguf_header){0};
}
