// NumPy's npy and npz files.
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "io/zip/records.h"
#include "tests/support/files.h"

#define HEADER(type, order, shape) "{'descr': '" type "', 'fortran_order': " order ", 'shape': " shape ", }"

static file_bytes npy_bytes(int version, const char *header, const void *data, size_t size) {
    file_bytes bytes = {6, "\x93NUMPY"};
    add_number(&bytes, (uint64_t)version, 2);
    add_number(&bytes, strlen(header), version == 1 ? 2 : 4);
    add_bytes(&bytes, header, strlen(header));
    add_bytes(&bytes, data, size);
    return bytes;
}

static vg_tensor read_handmade(vg_context *ctx, int version, const char *header, const void *data,
                               size_t size) {
    file_bytes bytes = npy_bytes(version, header, data, size);
    return vg_npy_read(ctx, file_of_bytes(&bytes));
}

static file_bytes saved_npz(vg_tensor tensor, bool compressed) {
    test_path path = scratch_path("one.npz");
    vg_npz_save(vg_context_of(tensor), path.text, (const char *[]){"x"}, (vg_tensors){&tensor, 1},
                &(vg_npz_options){.compressed = compressed});
    return bytes_of_file(path.text);
}

static vg_tensor read_x(vg_context *ctx, const file_bytes *bytes) {
    vg_npz *file = vg_npz_open(ctx, file_of_bytes(bytes));
    vg_tensor x = vg_npz_read(file, "x");
    vg_npz_close(file);
    return x;
}

static void every_type_and_rank_round_trips(void **state) {
    vg_context *ctx = *state;
    const char *names[] = {"volume", "steps", "a/b.npy", "", "gr\xc3\xbc\xc3\x9f", "large"};
    const vg_tensor tensors[] = {
        as_conv_output(vg_randn(ctx, VG_F32, VG_SHAPE(2, 3, 1, 2, 5))),
        vg_from_data(ctx, VG_I64, VG_SCALAR, &(int64_t){INT64_MAX - 1}),
        vg_randint(ctx, VG_I32, VG_SHAPE(2, 1, 2, 1, 2, 1, 2, 3), INT32_MIN, INT32_MAX),
        vg_zeros(ctx, VG_F32, VG_SHAPE(2, 0)),
        tensor_of(ctx, VG_F64, VG_SHAPE(3), VALUES(0.1, NAN, -INFINITY)),
        vg_randint(ctx, VG_U8, VG_SHAPE(300000), 0, 100)};
    test_path path = scratch_path("all");
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        assert_true(vg_npy_write(tensors[i], path.text));
        expect_identical(vg_npy_read(ctx, path.text), tensors[i]);
    }
    for (int compressed = 0; compressed <= 1; compressed++) {
        assert_true(vg_npz_save(ctx, path.text, names, (vg_tensors){tensors, COUNT_OF(tensors)},
                                &(vg_npz_options){.compressed = compressed}));
        vg_npz *file = vg_npz_open(ctx, path.text); // left for the context to close
        assert_int_equal(vg_npz_count(file), COUNT_OF(names));
        for (int i = COUNT_OF(names) - 1; i >= 0; i--) {
            assert_string_equal(vg_npz_name(file, i), names[i]);
            assert_true(vg_npz_has(file, names[i]));
            expect_identical(vg_npz_read(file, names[i]), tensors[i]);
        }
        assert_false(vg_npz_has(file, "volume.npy"));
    }
    assert_true(vg_npz_save(ctx, path.text, NULL, (vg_tensors){0}, NULL));
    assert_int_equal(vg_npz_count(vg_npz_open(ctx, path.text)), 0);
}

static void a_saved_header_is_a_python_literal_padded_to_64_bytes(void **state) {
    test_path path = scratch_path("header.npy");
    vg_npy_write(vg_full(*state, VG_U8, VG_SHAPE(2), 7), path.text);
    file_bytes saved = bytes_of_file(path.text);
    assert_int_equal(position_of(&saved, HEADER("|u1", "False", "(2,)")), 10);
    assert_int_equal(position_of(&saved, " \n\7\7"), 126);
}

static void every_type_is_read_in_both_byte_orders(void **state) {
    vg_context *ctx = *state;
    const struct {
        const char *code;
        uint64_t bits;
        vg_dtype dtype;
        double value;
    } cases[] = {{"b1", 1, VG_U8, 1},
                 {"u1", 0xfe, VG_U8, 254},
                 {"i1", 0xfe, VG_I32, -2},
                 {"u2", 0xfc18, VG_I32, 64536},
                 {"i2", 0xfc18, VG_I32, -1000},
                 {"u4", 0xfffffffe, VG_I64, 4294967294},
                 {"i4", 0xfffffffe, VG_I32, -2},
                 {"u8", 1ULL << 62, VG_I64, 0x1p62},
                 {"i8", UINT64_MAX - 1, VG_I64, -2},
                 {"f2", 0xc100, VG_F32, -2.5},
                 {"f4", 0x3f400000, VG_F32, 0.75},
                 {"f8", 0xc004000000000000, VG_F64, -2.5}};
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        char header[128];
        snprintf(header, sizeof header, HEADER("%c%s", "False", "()"), "<>"[i % 2], cases[i / 2].code);
        size_t size = (size_t)(cases[i / 2].code[1] - '0');
        uint64_t bits = i % 2 ? __builtin_bswap64(cases[i / 2].bits) >> (64 - 8 * size) : cases[i / 2].bits;
        expect_identical(read_handmade(ctx, 1 + i % 3, header, &bits, size),
                         vg_full(ctx, cases[i / 2].dtype, VG_SCALAR, cases[i / 2].value));
    }
}

// More elements than are read at once, with lines that straddle the blocks.
static void fortran_order_is_read_row_major(void **state) {
    enum { A = 7, B = 30, C = 21 };
    int16_t stored[C][B][A];
    int32_t expected[A][B][C];
    for (int i = 0; i < A * B * C; i++)
        expected[i % A][i / A % B][i / A / B] = stored[i / A / B][i / A % B][i % A] = (int16_t)i;
    expect_identical(read_handmade(*state, 1, HEADER("<i2", "True", "(7, 30, 21)"), stored, sizeof stored),
                     vg_from_data(*state, VG_I32, VG_SHAPE(A, B, C), expected));
}

static void a_header_may_be_spelled_in_any_way_that_python_reads(void **state) {
    const char *header = " {\"shape\":(1L,2L,) ,'fortran_order' :False,\n\"descr\":'=u1'}\n";
    expect_values(read_handmade(*state, 2, header, "\3\4", 2), 0, VALUES(3, 4));
}

static void a_bad_header_is_refused_with_its_cause_and_takes_no_memory(void **state) {
    vg_context *ctx = *state;
    const vg_status format = VG_ERROR_FORMAT, unsupported = VG_ERROR_UNSUPPORTED;
    const struct {
        const char *header;
        vg_status status;
        const char *cause;
    } cases[] = {{HEADER("|O", "False", "(1,)"), unsupported, "pickled Python objects"},
                 {"{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}", unsupported, "structured"},
                 {HEADER("<c8", "False", "()"), unsupported, "complex numbers of type '<c8'"},
                 {HEADER("<f16", "False", "()"), unsupported, "'<f16'"},
                 {HEADER("", "False", "()"), unsupported, "type ''"},
                 {HEADER("<f4", "False", "(1,1,1,1,1,1,1,1,1)"), unsupported, "more axes"},
                 {HEADER("<f4", "0", "()"), format, "True or False"},
                 {HEADER("<f4", "False", "(-1,)"), format, "a size"},
                 {HEADER("<f4", "False", "(9223372036854775808,)"), format, "a size"},
                 {HEADER("<f4", "False", "(1 1)"), format, "expected )"},
                 {HEADER("<f4", "False", "(100000000,)"), format, "truncated: shape [100000000]"},
                 {HEADER("<f4", "False", "(4294967296,4294967296)"), format, "takes over"},
                 {HEADER("<f4", "False", "(0,4294967296,4294967296)"), VG_ERROR_SHAPE, "too large"},
                 {HEADER("<f4", "False", "()") " x", format, "its end"},
                 {"{'descr': '<f4', 'shape': ()}", format, "three keys"},
                 {"{'shape': (), 'shape': ()}", format, "repeated key 'shape'"},
                 {"{'descr", format, "closing quote"},
                 {"", format, "expected {"}};
    int64_t used = vg_memory_statistics(ctx).used_bytes, peak = vg_memory_statistics(ctx).peak_bytes;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        read_handmade(ctx, 1, cases[i].header, NULL, 8);
        expect_error(ctx, cases[i].status, "npy_read", "handmade", cases[i].cause);
    }
    assert_int_equal(vg_memory_statistics(ctx).used_bytes, used);
    assert_true(vg_memory_statistics(ctx).peak_bytes < peak + 10000);
    read_handmade(ctx, 4, "", NULL, 8);
    expect_error(ctx, unsupported, "version 4.0");
    read_handmade(ctx, 1, HEADER("<u8", "False", "(2,)"), (uint64_t[]){1, 1ULL << 63}, 16);
    expect_error(ctx, VG_ERROR_ARGUMENT, "element 1", "i64 cannot hold");
    vg_npy_read(ctx, file_of_bytes(&(file_bytes){12, "\x93NUMPY\2\0\xff\xff\xff\xff"}));
    expect_error(ctx, format, "header would be 4294967295 bytes");
    vg_npy_read(ctx, file_of_bytes(&(file_bytes){20, "\x80\4"}));
    expect_error(ctx, format, "pickle");
    vg_npy_read(ctx, file_of_bytes(&(file_bytes){20, "PK\3\4"}));
    expect_error(ctx, format, "vg_npz_open");
}

static void a_file_cut_at_any_length_is_reported_as_truncated(void **state) {
    vg_context *ctx = *state;
    for (file_bytes npy = npy_bytes(2, HEADER("<f4", "True", "(2, 2)"), NULL, 16); npy.size-- > 0;) {
        assert_false(vg_is_valid(vg_npy_read(ctx, file_of_bytes(&npy))));
        expect_error(ctx, VG_ERROR_FORMAT, "truncated");
    }
    for (file_bytes npz = saved_npz(vg_zeros(ctx, VG_F32, VG_SHAPE(4)), true); npz.size-- > 0;) {
        assert_null(vg_npz_open(ctx, file_of_bytes(&npz)));
        expect_error(ctx, VG_ERROR_FORMAT, "truncated");
    }
}

static void a_damaged_archive_is_an_error_or_gives_the_right_values(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_randint(ctx, VG_I32, VG_SHAPE(3, 4), 0, 9);
    int64_t used = vg_memory_statistics(ctx).used_bytes;
    for (int compressed = 0; compressed <= 1; compressed++) {
        file_bytes bytes = saved_npz(x, compressed);
        for (size_t bit = 0; bit < 8 * bytes.size; bit++) {
            bytes.data[bit / 8] ^= 1U << bit % 8;
            vg_tensor read = read_x(ctx, &bytes);
            if (vg_ok(ctx)) expect_identical(read, x);
            vg_release(read);
            assert_int_not_equal(vg_error(ctx), VG_ERROR_MEMORY);
            vg_clear_error(ctx);
            assert_int_equal(vg_memory_statistics(ctx).used_bytes, used);
            bytes.data[bit / 8] ^= 1U << bit % 8;
        }
    }
}

// As other tools write them: no wide fields, sizes only in the directory, and a comment. The content is stored.
static file_bytes plain_zip(const file_bytes *content, vg_zip_description description) {
    file_bytes bytes = {0};
    add_bytes(&bytes, &(vg_zip_local){VG_ZIP_LOCAL, {.name_bytes = 5}}, sizeof(vg_zip_local));
    add_bytes(&bytes, "x.npy", 5);
    add_bytes(&bytes, content->data, content->size);
    vg_zip_end end = {VG_ZIP_END, 0, 0, 1, 1, sizeof(vg_zip_central) + 5, (uint32_t)bytes.size, 3};
    description.name_bytes = 5;
    add_bytes(&bytes, &(vg_zip_central){VG_ZIP_CENTRAL, .description = description}, sizeof(vg_zip_central));
    add_bytes(&bytes, "x.npy", 5);
    add_bytes(&bytes, &end, sizeof end);
    add_bytes(&bytes, "end", 3);
    return bytes;
}

static void an_entry_is_checked_against_the_directory(void **state) {
    vg_context *ctx = *state;
    file_bytes npy = npy_bytes(1, HEADER("|u1", "False", "(2,)"), "\5\6\7", 3); // one byte more than it needs
    uint32_t size = (uint32_t)npy.size, sum = (uint32_t)crc32(0, npy.data, size);
    const struct {
        vg_zip_description description;
        vg_status status;
        const char *cause;
    } cases[] = {
        {{.checksum = ~sum, size, size}, VG_ERROR_FORMAT, ": x: it is damaged: its checksum"},
        {{.checksum = sum, size, size + 1}, VG_ERROR_FORMAT, "fewer than"},
        {{.checksum = sum, size, size - 1}, VG_ERROR_FORMAT, "more than"},
        {{.checksum = sum, size - 2, size}, VG_ERROR_FORMAT, "truncated"},
        {{.checksum = sum, 1 << 30, size}, VG_ERROR_FORMAT, "the directory starts at"},
        {{.checksum = sum, size, UINT32_MAX}, VG_ERROR_FORMAT, "entry 0 of the directory is malformed"},
        {{.method = 12, .checksum = sum, size, size}, VG_ERROR_UNSUPPORTED, "method 12"},
        {{.flags = 1, .checksum = sum, size, size}, VG_ERROR_UNSUPPORTED, "encrypted"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        file_bytes bytes = plain_zip(&npy, cases[i].description);
        assert_false(vg_is_valid(read_x(ctx, &bytes)));
        expect_error(ctx, cases[i].status, "handmade", cases[i].cause);
    }
    file_bytes bytes = plain_zip(&npy, (vg_zip_description){.checksum = sum, size, size});
    expect_values(read_x(ctx, &bytes), 0, VALUES(5, 6));
    bytes = plain_zip(&(file_bytes){1, {0xff}}, (vg_zip_description){.method = 8, .stored_bytes = 1, size});
    read_x(ctx, &bytes);
    expect_error(ctx, VG_ERROR_FORMAT, "deflate stream is damaged");
}

static void a_member_that_claims_more_than_deflate_can_give_takes_no_memory(void **state) {
    file_bytes npy = npy_bytes(1, HEADER("|u1", "False", "(1000000000,)"), NULL, 0), deflated = {1, {1}};
    add_number(&deflated, npy.size, 2); // one stored block
    add_number(&deflated, ~npy.size, 2);
    add_bytes(&deflated, npy.data, npy.size);
    file_bytes bytes = plain_zip(
        &deflated, (vg_zip_description){.method = 8, .stored_bytes = (uint32_t)deflated.size, INT32_MAX});
    read_x(*state, &bytes);
    expect_error(*state, VG_ERROR_FORMAT, "takes 1000000000 bytes, but at most");
    assert_true(vg_memory_statistics(*state).peak_bytes < 1 << 20);
}

static void a_save_with_bad_arguments_leaves_the_old_file(void **state) {
    vg_context *ctx = *state;
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(4), 1), packed = vg_q4k_quantize(x);
    test_path path = scratch_path("kept");
    vg_npy_write(x, path.text);
    assert_false(vg_npy_write(packed, path.text));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "npy_write", "q4_k");
    vg_npz_save(ctx, path.text, (const char *[]){"x", "w"}, (vg_tensors){(vg_tensor[]){x, packed}, 2}, NULL);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "\"w\" is q4_k");
    static char long_name[65533];
    memset(long_name, 'a', sizeof long_name - 1);
    vg_npz_save(ctx, path.text, (const char *[]){long_name}, (vg_tensors){&x, 1}, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "has 65532 bytes");
    vg_npz_save(ctx, path.text, NULL, (vg_tensors){0}, &(vg_npz_options){.reserved = {1}});
    expect_error(ctx, VG_ERROR_ARGUMENT, "reserved");
    assert_false(vg_npy_write(VG_NONE, path.text) || vg_is_valid(vg_npy_read(NULL, path.text)));
    expect_identical(vg_npy_read(ctx, path.text), x);
}

static void a_real_data_set_streams_into_its_tensor(void **state) {
    vg_context *ctx = *state;
    test_path path = shared_path("data/adrenal/adrenalmnist3d_64.npz");
    vg_tensor images = vg_npz_read(vg_npz_open(ctx, path.text), "val_images");
    assert_true(vg_dtype_of(images) == VG_U8 && vg_shape_equal(vg_shape_of(images), VG_SHAPE(98, 64, 64, 64)));
    assert_true(vg_memory_statistics(ctx).peak_bytes < vg_storage_bytes(images) + (1 << 20));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_type_and_rank_round_trips),
        CONTEXT_TEST(a_saved_header_is_a_python_literal_padded_to_64_bytes),
        CONTEXT_TEST(every_type_is_read_in_both_byte_orders),
        CONTEXT_TEST(fortran_order_is_read_row_major),
        CONTEXT_TEST(a_header_may_be_spelled_in_any_way_that_python_reads),
        CONTEXT_TEST(a_bad_header_is_refused_with_its_cause_and_takes_no_memory),
        CONTEXT_TEST(a_file_cut_at_any_length_is_reported_as_truncated),
        CONTEXT_TEST(a_damaged_archive_is_an_error_or_gives_the_right_values),
        CONTEXT_TEST(an_entry_is_checked_against_the_directory),
        CONTEXT_TEST(a_member_that_claims_more_than_deflate_can_give_takes_no_memory),
        CONTEXT_TEST(a_save_with_bad_arguments_leaves_the_old_file),
        CONTEXT_TEST(a_real_data_set_streams_into_its_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
