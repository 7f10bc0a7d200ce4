// PNG files, taken apart with zlib.
#include <zlib.h>

#include "tests/support/files.h"

static uLong big_endian(const unsigned char *bytes) {
    return (uLong)bytes[0] << 24 | (uLong)bytes[1] << 16 | (uLong)bytes[2] << 8 | bytes[3];
}

static void a_picture_has_its_size_its_rows_and_its_checksums(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("picture.png");
    assert_true(vg_png_write(tensor_of(ctx, VG_U8, VG_SHAPE(2, 1, 3), VALUES(1, 2, 3, 4, 5, 255)), path.text));
    file_bytes file = bytes_of_file(path.text);
    assert_memory_equal(file.data, "\x89PNG\r\n\x1A\n\0\0\0\rIHDR\0\0\0\1\0\0\0\2\x08\2\0\0\0", 29);
    for (size_t at = 8; at < file.size; at += 12 + big_endian(file.data + at)) {
        uLong length = big_endian(file.data + at);
        assert_int_equal(crc32(0, file.data + at + 4, (uInt)length + 4),
                         big_endian(file.data + at + 8 + length));
    }
    size_t data = position_of(&file, "IDAT");
    unsigned char rows[16];
    uLong bytes = sizeof rows;
    assert_int_equal(uncompress(rows, &bytes, file.data + data + 4, big_endian(file.data + data - 4)), Z_OK);
    assert_int_equal(bytes, 8);
    assert_memory_equal(rows, "\0\1\2\3\0\4\5\xFF", 8);
    assert_int_equal(position_of(&file, "IEND"), file.size - 8);

    assert_false(vg_png_write(vg_zeros(ctx, VG_F32, VG_SHAPE(2, 2)), path.text));
    expect_error(ctx, VG_ERROR_SHAPE, "picture.png", "f32 [2,2]");
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(a_picture_has_its_size_its_rows_and_its_checksums)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
