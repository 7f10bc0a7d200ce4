// Saving a GGUF file that ggml's own reader accepts: version 3, at most four axes, short names, and tensors in
// the header's order with each one padded.
#include "voxgrad/gguf.h"

#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "core/types/q4k.h"
#include "io/gguf/format.h"
#include "io/output.h"
#include "io/saving.h"

#define ARCHITECTURE_KEY "general.architecture"
#define QUANTIZATION_KEY "general.quantization_version"
#define ALIAS_PREFIX "voxgrad.tensor."

// The specification allows names of 64 bytes, but ggml counts a NUL among them.
enum { LONGEST_NAME = 63, QUANTIZATION_VERSION = 2, LARGEST_ALIGNMENT = 1 << 21, EXPORTED_AT_ONCE = 1 << 20 };

typedef struct writer {
    vg_output output;
    const char *const *names, *const *metadata;
    vg_tensors tensors;
    int64_t alignment, key_count;
} writer;

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_ascii(const char *text) {
    while (*text && (unsigned char)*text < 128) text++;
    return !*text;
}

static bool is_reserved(const char *key) {
    return strcmp(key, VG_GGUF_ALIGNMENT_KEY) == 0 || strcmp(key, QUANTIZATION_KEY) == 0 ||
           strcmp(key, VG_GGUF_REVISION_KEY) == 0 || starts_with(key, VG_GGUF_SHAPE_KEY) ||
           starts_with(key, VG_GGUF_NAME_KEY);
}

static bool check_keys(const vg_file *file, const char *const *pairs) {
    for (; pairs && *pairs; pairs += 2) {
        if (is_reserved(*pairs))
            return vg_file_fail(file, VG_ERROR_ARGUMENT, "metadata \"%s\" is reserved: saving sets it", *pairs);
        if (!**pairs || strlen(*pairs) > VG_GGUF_LONGEST_KEY || !is_ascii(*pairs))
            return vg_file_fail(file, VG_ERROR_ARGUMENT,
                                "metadata key \"%.200s\" must be 1 to %d bytes of ASCII", *pairs,
                                VG_GGUF_LONGEST_KEY);
    }
    return true;
}

static bool check_types(const vg_file *file, const char *const *names, vg_tensors tensors) {
    for (int64_t i = 0; i < tensors.count; i++) {
        vg_dtype dtype = vg_saved_array(tensors.items[i])->dtype;
        if (vg_gguf_code_of(dtype) < 0)
            return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                                "tensor \"%.200s\" is %s, which GGUF has no type for; vg_cast can make it i32",
                                names[i], vg_dtype_name(dtype));
    }
    return true;
}

static bool check_alignment(const vg_file *file, int64_t alignment) {
    return (alignment >= 8 && alignment <= LARGEST_ALIGNMENT && (alignment & (alignment - 1)) == 0) ||
           vg_file_fail(file, VG_ERROR_ARGUMENT,
                        "alignment must be a power of two from 8 to %d, but is %" PRId64, LARGEST_ALIGNMENT,
                        alignment);
}

typedef struct stored_name {
    char text[LONGEST_NAME + 1];
    bool is_alias;
} stored_name;

// A name also goes into keys, which must be ASCII. One that looks like an alias gets its own, so none collide.
static stored_name stored_name_of(const writer *w, int64_t index) {
    const char *name = w->names[index];
    stored_name stored = {.is_alias = strlen(name) > LONGEST_NAME || !is_ascii(name) ||
                                      starts_with(name, ALIAS_PREFIX)};
    if (stored.is_alias)
        snprintf(stored.text, sizeof stored.text, ALIAS_PREFIX "%" PRId64, index);
    else
        snprintf(stored.text, sizeof stored.text, "%s", name);
    return stored;
}

static void put_u32(writer *w, int64_t value) {
    vg_output_write(&w->output, &value, 4);
}

static void put_u64(writer *w, int64_t value) {
    vg_output_write(&w->output, &value, 8);
}

static void put_string(writer *w, const char *prefix, const char *text) {
    put_u64(w, (int64_t)(strlen(prefix) + strlen(text)));
    vg_output_write(&w->output, prefix, (int64_t)strlen(prefix));
    vg_output_write(&w->output, text, (int64_t)strlen(text));
}

static void put_key(writer *w, const char *prefix, const char *key, int type) {
    w->key_count++;
    put_string(w, prefix, key);
    put_u32(w, type);
}

static void put_text_pair(writer *w, const char *prefix, const char *key, const char *text) {
    put_key(w, prefix, key, VG_GGUF_TYPE_STRING);
    put_string(w, "", text);
}

static void put_u32_pair(writer *w, const char *key, int64_t value) {
    put_key(w, "", key, VG_GGUF_TYPE_U32);
    put_u32(w, value);
}

static void put_padding(writer *w) {
    static const char zeros[4096];
    int64_t missing = vg_round_up(w->output.position, w->alignment) - w->output.position;
    for (; missing > 0; missing -= sizeof zeros)
        vg_output_write(&w->output, zeros, vg_min(missing, sizeof zeros));
}

static void put_general_pairs(writer *w) {
    bool has_architecture = false, is_quantized = false;
    for (const char *const *pair = w->metadata; pair && *pair; pair += 2) {
        has_architecture |= strcmp(*pair, ARCHITECTURE_KEY) == 0;
        put_text_pair(w, "", pair[0], pair[1]);
    }
    for (int64_t i = 0; i < w->tensors.count; i++)
        is_quantized |= vg_saved_array(w->tensors.items[i])->dtype == VG_Q4_K;
    if (!has_architecture) put_text_pair(w, "", ARCHITECTURE_KEY, "voxgrad");
    if (is_quantized) put_u32_pair(w, QUANTIZATION_KEY, QUANTIZATION_VERSION);
    put_u32_pair(w, VG_GGUF_ALIGNMENT_KEY, w->alignment);
    put_u32_pair(w, VG_GGUF_REVISION_KEY, VG_GGUF_REVISION);
}

static void put_tensor_pairs(writer *w, int64_t index) {
    const vg_array *array = vg_saved_array(w->tensors.items[index]);
    stored_name name = stored_name_of(w, index);
    if (name.is_alias) put_text_pair(w, VG_GGUF_NAME_KEY, name.text, w->names[index]);
    if (vg_shape_equal(vg_gguf_stored_shape(array->dtype, &array->shape), array->shape)) return;
    put_key(w, VG_GGUF_SHAPE_KEY, name.text, VG_GGUF_TYPE_ARRAY);
    put_u32(w, VG_GGUF_TYPE_U64);
    put_u64(w, array->shape.rank);
    for (int axis = 0; axis < array->shape.rank; axis++) put_u64(w, array->shape.dims[axis]);
}

static void put_entries(writer *w) {
    for (int64_t i = 0, offset = 0; i < w->tensors.count; i++) {
        const vg_array *array = vg_saved_array(w->tensors.items[i]);
        vg_shape shape = vg_gguf_stored_shape(array->dtype, &array->shape);
        stored_name name = stored_name_of(w, i);
        put_string(w, "", name.text);
        put_u32(w, shape.rank);
        for (int axis = shape.rank - 1; axis >= 0; axis--) put_u64(w, shape.dims[axis]);
        put_u32(w, vg_gguf_code_of(array->dtype));
        put_u64(w, offset);
        int64_t size = vg_dtype_size(vg_type_in_files(array->dtype));
        offset += vg_round_up(
            vg_is_quantized(array->dtype) ? array->buffer->bytes : vg_array_numel(array) * size, w->alignment);
    }
}

static void put_counts(writer *w) {
    vg_output_write(&w->output, VG_GGUF_MAGIC, 4);
    put_u32(w, VG_GGUF_VERSION);
    put_u64(w, w->tensors.count);
    put_u64(w, w->key_count);
}

// The start is written again once the keys are counted.
static void put_header(writer *w) {
    put_counts(w);
    put_general_pairs(w);
    for (int64_t i = 0; i < w->tensors.count; i++) put_tensor_pairs(w, i);
    int64_t end = w->output.position;
    w->output.position = 0;
    put_counts(w);
    w->output.position = end;
    put_entries(w);
    if (w->output.position > VG_GGUF_LONGEST_HEADER ||
        vg_max(w->key_count, w->tensors.count) > VG_GGUF_MOST_ENTRIES)
        vg_file_fail(&w->output.file, VG_ERROR_ARGUMENT,
                     "the header would have %" PRId64 " bytes, %" PRId64 " keys and %" PRId64
                     " tensors, but the limits are %d bytes and %d of each",
                     w->output.position, w->key_count, w->tensors.count, VG_GGUF_LONGEST_HEADER,
                     VG_GGUF_MOST_ENTRIES);
    put_padding(w);
}

static void put_blocks(writer *w, const vg_array *array) {
    const vg_file *file = &w->output.file;
    vg_q4k_matrix matrix = vg_q4k_matrix_of(array);
    int64_t row_bytes = matrix.blocks * VG_Q4K_BLOCK_BYTES;
    int64_t step = vg_clamp_int(EXPORTED_AT_ONCE / row_bytes, 1, matrix.rows);
    void *rows = vg_take_data(file->ctx, step * row_bytes, file->caller);
    for (int64_t first = 0; first < matrix.rows && vg_ok(file->ctx); first += step) {
        int64_t count = vg_min(step, matrix.rows - first);
        vg_q4k_export(array, first, count, rows);
        vg_output_write(&w->output, rows, count * row_bytes);
    }
    vg_give_data(file->ctx, rows, step * row_bytes);
}

bool vg_gguf_save(vg_context *ctx, const char *path, const char *const *names, vg_tensors tensors,
                  const vg_gguf_options *options) {
    vg_file file = {ctx, "gguf_save", path};
    vg_gguf_options given = options ? *options : (vg_gguf_options){0};
    writer w = {.names = names,
                .metadata = given.metadata,
                .tensors = tensors,
                .alignment = vg_int_option(given.alignment, VG_GGUF_DEFAULT_ALIGNMENT)};
    if (!vg_check_named_tensors(&file, names, tensors) || !check_types(&file, names, tensors) ||
        !VG_CHECK_RESERVED(ctx, file.caller, &given) || !check_alignment(&file, w.alignment) ||
        !vg_check_metadata(&file, w.metadata) || !check_keys(&file, w.metadata))
        return false;
    vg_output_open(&w.output, &file, false);
    put_header(&w);
    for (int64_t i = 0; i < tensors.count && vg_ok(ctx); i++) {
        const vg_array *array = vg_saved_array(tensors.items[i]);
        if (array->dtype == VG_Q4_K)
            put_blocks(&w, array);
        else
            vg_output_write_array(&w.output, array);
        put_padding(&w);
    }
    return vg_output_close(&w.output);
}
