// Builds files byte by byte, and reads them back, for the tests of file formats.
#ifndef VG_TESTS_SUPPORT_FILES_H
#define VG_TESTS_SUPPORT_FILES_H

#include "tests/support/support.h"

typedef struct file_bytes {
    size_t size;
    unsigned char data[1 << 14];
} file_bytes;

// Without `data`, the bytes are zeros.
void add_bytes(file_bytes *bytes, const void *data, size_t size);

// Little-endian, in 1 to 8 bytes.
void add_number(file_bytes *bytes, uint64_t value, size_t size);

// Where `text` first occurs. Fails the test if it does not.
size_t position_of(const file_bytes *bytes, const char *text);

file_bytes bytes_of_file(const char *path);

// Replaces the scratch file that the last call made.
const char *file_of_bytes(const file_bytes *bytes);

// The two have the same type, shape and bytes.
#define expect_identical(actual, expected) check_identical(actual, expected, __FILE__, __LINE__)
void check_identical(vg_tensor actual, vg_tensor expected, const char *file, int line);

#endif
