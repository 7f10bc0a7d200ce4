#include "tests/support/files.h"

#include <stdlib.h>
#include <string.h>

void add_bytes(file_bytes *bytes, const void *data, size_t size) {
    assert_true(size <= sizeof bytes->data - bytes->size);
    for (size_t i = 0; i < size; i++) bytes->data[bytes->size++] = data ? ((const unsigned char *)data)[i] : 0;
}

void add_number(file_bytes *bytes, uint64_t value, size_t size) {
    add_bytes(bytes, &value, size);
}

size_t position_of(const file_bytes *bytes, const char *text) {
    const unsigned char *found = memmem(bytes->data, bytes->size, text, strlen(text));
    assert_non_null(found);
    return (size_t)(found - bytes->data);
}

file_bytes bytes_of_file(const char *path) {
    file_bytes bytes = {0};
    FILE *stream = fopen(path, "rb");
    assert_non_null(stream);
    bytes.size = fread(bytes.data, 1, sizeof bytes.data, stream);
    assert_true(feof(stream));
    fclose(stream);
    return bytes;
}

// Removing the old file spares the flush that some file systems start when one is overwritten.
const char *file_of_bytes(const file_bytes *bytes) {
    static test_path path;
    path = scratch_path("handmade");
    remove(path.text);
    FILE *stream = fopen(path.text, "wb");
    assert_non_null(stream);
    assert_int_equal(fwrite(bytes->data, 1, bytes->size, stream), bytes->size);
    assert_int_equal(fclose(stream), 0);
    return path.text;
}

static void *storage_of(vg_tensor tensor) {
    void *storage = malloc((size_t)vg_storage_bytes(tensor) + 1);
    if (vg_dtype_of(tensor) == VG_Q4_K)
        vg_q4k_read_blocks(tensor, storage, vg_storage_bytes(tensor));
    else
        vg_read(tensor, vg_dtype_of(tensor), storage, vg_numel(tensor));
    return storage;
}

void check_identical(vg_tensor actual, vg_tensor expected, const char *file, int line) {
    check_ok(vg_context_of(expected), file, line);
    bool alike = vg_dtype_of(actual) == vg_dtype_of(expected) &&
                 vg_shape_equal(vg_shape_of(actual), vg_shape_of(expected));
    void *got = storage_of(actual), *wanted = storage_of(expected);
    bool same = alike && memcmp(got, wanted, (size_t)vg_storage_bytes(expected)) == 0;
    free(got);
    free(wanted);
    if (same) return;
    print_error("the tensors differ in their %s\n", alike ? "bytes" : "type or shape");
    _fail(file, line);
}
