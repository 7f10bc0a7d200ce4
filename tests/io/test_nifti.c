// The NIfTI format. Files are put together here from the standard's offsets, apart from the library's writer.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "core/tensor/tensor.h"
#include "tests/support/support.h"

// Offsets in a NIfTI-1 file.
enum {
    DIM = 40,
    DATATYPE = 70,
    PIXDIM = 76,
    VOX_OFFSET = 108,
    SLOPE = 112,
    INTERCEPT = 116,
    QFORM_CODE = 252,
    SFORM_CODE = 254,
    QUATERNION = 256,
    QFORM_OFFSET = 268,
    SFORM = 280,
    MAGIC = 344,
    VOXELS = 352
};

enum {
    UINT8 = 2,
    INT16 = 4,
    INT32 = 8,
    FLOAT32 = 16,
    FLOAT64 = 64,
    INT8 = 256,
    UINT16 = 512,
    UINT32 = 768,
    INT64 = 1024,
    UINT64 = 1280
};

typedef struct scan {
    bool big_endian;
    int length;
    unsigned char bytes[1024];
} scan;

static void put(scan *file, int offset, const void *value, int size) {
    for (int i = 0; i < size; i++)
        file->bytes[offset + i] = ((const unsigned char *)value)[file->big_endian ? size - 1 - i : i];
    if (offset + size > file->length) file->length = offset + size;
}

static void put_integer(scan *file, int offset, int64_t value, int size) {
    put(file, offset, &value, size);
}

static void put_floats(scan *file, int offset, const double *values, int count) {
    for (int i = 0; i < count; i++) put(file, offset + 4 * i, &(float){(float)values[i]}, 4);
}

static void put_sizes(scan *file, const double *sizes, int rank) {
    put_integer(file, DIM, rank, 2);
    for (int axis = 0; axis < rank; axis++) put_integer(file, DIM + 2 + 2 * axis, (int64_t)sizes[axis], 2);
}

// A row of two voxels.
static scan scan_of(bool big_endian, int datatype, const void *voxels, int size) {
    scan file = {.big_endian = big_endian};
    put_integer(&file, 0, 348, 4);
    put_sizes(&file, VALUES(2, 1, 1));
    put_integer(&file, DATATYPE, datatype, 2);
    put_floats(&file, VOX_OFFSET, VALUES(VOXELS));
    memcpy(file.bytes + MAGIC, "n+1", 4);
    for (int i = 0; i < 2; i++) put(&file, VOXELS + i * size, (const char *)voxels + i * size, size);
    return file;
}

static scan one_and_two(void) {
    return scan_of(false, INT16, (int16_t[]){1, 2}, 2);
}

static scan nifti2_one_and_two(bool big_endian) {
    scan file = {.big_endian = big_endian};
    put_integer(&file, 0, 540, 4);
    memcpy(file.bytes + 4, "n+2\0\r\n\032\n", 9);
    put_integer(&file, 12, INT16, 2);
    put_integer(&file, 16, 1, 8);
    put_integer(&file, 24, 2, 8);
    put_integer(&file, 168, 544, 8);
    put_integer(&file, 544, 1, 2);
    put_integer(&file, 546, 2, 2);
    return file;
}

// `mode` is zlib's: "w" gzips, "wT" does not, and "a" adds a gzip member.
static test_path store(const char *name, const char *mode, const void *bytes, int length) {
    test_path path = scratch_path(name);
    gzFile stream = gzopen(path.text, mode);
    assert_non_null(stream);
    assert_int_equal(gzwrite(stream, bytes, (unsigned)length), length);
    assert_int_equal(gzclose(stream), Z_OK);
    return path;
}

static scan bytes_of(const char *path) {
    scan file = {0};
    FILE *stream = fopen(path, "rb");
    assert_non_null(stream);
    file.length = (int)fread(file.bytes, 1, sizeof file.bytes, stream);
    fclose(stream);
    return file;
}

static vg_tensor read_path(vg_context *ctx, test_path path, vg_dtype dtype) {
    return vg_nifti_read(ctx, path.text, NULL, &(vg_nifti_read_options){.dtype = dtype});
}

static vg_tensor read_scan(vg_context *ctx, scan file, vg_dtype dtype) {
    return read_path(ctx, store("scan.nii", "wT", file.bytes, file.length), dtype);
}

static vg_nifti_geometry geometry_of(vg_context *ctx, test_path path) {
    vg_nifti_geometry geometry;
    vg_nifti_read(ctx, path.text, &geometry, NULL);
    expect_ok(ctx);
    return geometry;
}

static void expect_shape(vg_tensor tensor, vg_shape shape) {
    expect_ok(vg_context_of(tensor));
    assert_string_equal(vg_show_shape((vg_shape[]){vg_shape_of(tensor)}).text, vg_show_shape(&shape).text);
}

static void expect_affine(const vg_nifti_geometry *geometry, double tolerance, const double *values,
                          int count) {
    double affine[3][4];
    vg_nifti_affine(geometry, affine);
    for (int i = 0; i < count; i++) expect_near(affine[i / 4][i % 4], values[i], tolerance);
}

static vg_tensor scrambled(vg_context *ctx, vg_dtype dtype, vg_shape shape) {
    int64_t count = vg_shape_numel(&shape);
    double *values = calloc((size_t)count, sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++) values[i] = 128 + 127 * sin((double)(i * i));
    vg_tensor tensor = tensor_of(ctx, dtype, shape, values, count);
    free(values);
    return tensor;
}

// ---- Values ----

static void every_real_type_is_read_in_both_byte_orders(void **state) {
    const struct {
        int datatype, size;
        const void *voxels;
        double values[2];
    } cases[] = {{UINT8, 1, (uint8_t[]){1, 255}, {1, 255}},
                 {INT8, 1, (int8_t[]){1, -128}, {1, -128}},
                 {INT16, 2, (int16_t[]){1, INT16_MIN}, {1, INT16_MIN}},
                 {UINT16, 2, (uint16_t[]){1, 65534}, {1, 65534}},
                 {INT32, 4, (int32_t[]){1, INT32_MIN}, {1, INT32_MIN}},
                 {UINT32, 4, (uint32_t[]){1, 4000000000}, {1, 4e9}},
                 {INT64, 8, (int64_t[]){1, INT64_MIN}, {1, -0x1p63}},
                 {UINT64, 8, (uint64_t[]){1, (uint64_t)1 << 63}, {1, 0x1p63}},
                 {FLOAT32, 4, (float[]){1.5f, NAN}, {1.5, NAN}},
                 {FLOAT64, 8, (double[]){1.5, -INFINITY}, {1.5, -INFINITY}}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        for (int order = 0; order < 2; order++) {
            scan file = scan_of(order, cases[i].datatype, cases[i].voxels, cases[i].size);
            assert_int_equal(vg_dtype_of(read_scan(*state, file, VG_NO_DTYPE)), VG_F32);
            expect_values(read_scan(*state, file, VG_F32), 0, cases[i].values, 2);
            expect_values(read_scan(*state, file, VG_F64), 0, cases[i].values, 2);
        }
}

static void a_slope_of_zero_or_nan_leaves_values_unscaled(void **state) {
    scan file = one_and_two();
    put_floats(&file, SLOPE, VALUES(0, -1024));
    expect_values(read_scan(*state, file, VG_F32), 0, VALUES(1, 2));
    put_floats(&file, SLOPE, VALUES(NAN, NAN));
    expect_values(read_scan(*state, file, VG_F32), 0, VALUES(1, 2));
}

static void slope_and_intercept_apply_to_every_type(void **state) {
    const scan files[] = {one_and_two(), scan_of(true, FLOAT32, (float[]){1, 2}, 4),
                          scan_of(false, UINT64, (uint64_t[]){1, 2}, 8)};
    for (int i = 0; i < COUNT_OF(files); i++) {
        scan file = files[i];
        put_floats(&file, SLOPE, VALUES(2, -1024));
        expect_values(read_scan(*state, file, VG_F32), 0, VALUES(-1022, -1020));
        expect_values(read_scan(*state, file, VG_I64), 0, VALUES(-1022, -1020));
        put_floats(&file, SLOPE, VALUES(1, 5));
        expect_values(read_scan(*state, file, VG_F32), 0, VALUES(6, 7));
    }
}

static void a_big_endian_scan_keeps_its_values_when_saved_again(void **state) {
    scan file = scan_of(true, INT16, (int16_t[]){0, 0}, 2);
    file.bytes[VOXELS] = 0xfc;
    file.bytes[VOXELS + 1] = 0x18;
    vg_nifti_geometry geometry;
    test_path path = store("big.nii", "wT", file.bytes, file.length);
    vg_tensor volume = vg_nifti_read(*state, path.text, &geometry, NULL);
    expect_values(volume, 0, VALUES(-1000, 0));
    assert_true(vg_nifti_write(volume, path.text, &geometry));
    expect_values(read_path(*state, path, VG_F32), 0, VALUES(-1000, 0));
}

static void an_integer_type_must_hold_every_value(void **state) {
    vg_context *ctx = *state;
    const struct {
        double value;
        vg_dtype dtype;
        const char *cause;
    } cases[] = {{0.5, VG_I64, "element 1 is 0.5"}, {-1, VG_U8, "is -1"},          {256, VG_U8, "is 256"},
                 {0x1p31, VG_I32, "is 2147483648"}, {0x1p63, VG_I64, "element 1"}, {NAN, VG_I32, "nan"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        read_scan(ctx, scan_of(false, FLOAT64, (double[]){0, cases[i].value}, 8), cases[i].dtype);
        expect_error(ctx, VG_ERROR_ARGUMENT, "scan.nii", cases[i].cause, vg_dtype_name(cases[i].dtype));
    }
    expect_values(read_scan(ctx, scan_of(false, FLOAT32, (float[]){0, 255}, 4), VG_U8), 0, VALUES(0, 255));
    read_scan(ctx, scan_of(false, UINT64, (uint64_t[]){0, (uint64_t)1 << 63}, 8), VG_I64);
    expect_error(ctx, VG_ERROR_ARGUMENT, "element 1", "i64");
}

static void integers_beyond_a_double_stay_exact(void **state) {
    const int64_t wanted[] = {INT64_MAX, ((int64_t)1 << 53) + 1};
    for (int i = 0; i < 4; i++) {
        int64_t got[2];
        vg_read(read_scan(*state, scan_of(i % 2, i / 2 ? UINT64 : INT64, wanted, 8), VG_I64), VG_I64, got, 2);
        assert_memory_equal(got, wanted, sizeof got);
    }
}

// ---- Containers ----

static void the_files_axes_are_reversed_into_four(void **state) {
    vg_context *ctx = *state;
    scan file = scan_of(false, UINT8, "ab", 1);
    file.length = VOXELS + 120;
    const double sizes[] = {2, 3, 4, 5, 1, 1, 1};
    for (int rank = 7; rank >= 1; rank--) { // downwards, so that stale sizes lie beyond the rank
        put_sizes(&file, sizes, rank);
        expect_shape(read_scan(ctx, file, VG_F32),
                     VG_SHAPE(rank > 3 ? 5 : 1, rank > 2 ? 4 : 1, rank > 1 ? 3 : 1, 2));
    }
    put_sizes(&file, VALUES(2, 3, 4, 1, 5));
    expect_shape(read_scan(ctx, file, VG_F32), VG_SHAPE(5, 4, 3, 2));
    put_sizes(&file, VALUES(2, 3, 1, 4, 5));
    read_scan(ctx, file, VG_F32);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "[2,3,1,4,5]");
    put_sizes(&file, VALUES(2, 1, 1, 1, 1, 2));
    read_scan(ctx, file, VG_F32);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "[2,1,1,1,1,2]");
}

static void nifti2_is_read_in_both_byte_orders(void **state) {
    expect_values(read_scan(*state, nifti2_one_and_two(false), VG_F32), 0, VALUES(1, 2));
    expect_values(read_scan(*state, nifti2_one_and_two(true), VG_F32), 0, VALUES(1, 2));
}

static void the_line_ends_in_nifti2s_magic_may_be_missing_but_not_converted(void **state) {
    scan file = nifti2_one_and_two(false);
    put_integer(&file, 8, 0, 4);
    expect_values(read_scan(*state, file, VG_F32), 0, VALUES(1, 2));
    put(&file, 8, "\n\032\n", 4);
    read_scan(*state, file, VG_F32);
    expect_error(*state, VG_ERROR_FORMAT, "magic is damaged");
}

static void vox_offset_skips_extensions_but_never_points_into_the_header(void **state) {
    scan file = one_and_two();
    put_floats(&file, VOX_OFFSET, VALUES(0));
    expect_values(read_scan(*state, file, VG_F32), 0, VALUES(1, 2));
    put_floats(&file, VOX_OFFSET, VALUES(352.5));
    expect_values(read_scan(*state, file, VG_F32), 0, VALUES(1, 2));
    put_floats(&file, VOX_OFFSET, VALUES(400.9));
    put_integer(&file, 400, 3, 2);
    put_integer(&file, 402, 4, 2);
    expect_values(read_scan(*state, file, VG_F32), 0, VALUES(3, 4));
    expect_values(read_path(*state, store("scan.nii.gz", "w", file.bytes, file.length), VG_F32), 0,
                  VALUES(3, 4));
}

static void gzip_is_recognised_by_content_in_any_number_of_members(void **state) {
    scan file = one_and_two();
    expect_values(read_path(*state, store("plain.gz", "wT", file.bytes, file.length), VG_F32), 0, VALUES(1, 2));
    store("packed.nii", "w", file.bytes, 100);
    store("packed.nii", "a", file.bytes, 0);
    store("packed.nii", "a", file.bytes + 100, file.length - 101);
    test_path path = store("packed.nii", "a", file.bytes + file.length - 1, 1);
    expect_values(read_path(*state, path, VG_F32), 0, VALUES(1, 2));
}

// Adds a member of one stored block, whose header has every optional field. Its name has `letters` letters.
static void add_full_member(FILE *stream, const void *bytes, uint16_t length, int letters, bool damaged) {
    static const unsigned char start[] = {0x1f, 0x8b, 8, 0x1e, 0, 0, 0, 0, 0, 3, 3, 0, 'a', 0, 'b'};
    size_t size = sizeof start + (size_t)letters + sizeof "\0note";
    unsigned char *header = memset(malloc(size), 'n', size);
    memcpy(header, start, sizeof start);
    memcpy(header + size - sizeof "\0note", "\0note", sizeof "\0note");
    const uint16_t checksum = (uint16_t)(crc32(0, header, (uInt)size) + damaged),
                   block[] = {length, (uint16_t)~length};
    const uint32_t trailer[] = {(uint32_t)crc32(0, bytes, length), length};
    fwrite(header, 1, size, stream);
    fwrite(&checksum, 1, sizeof checksum, stream);
    fputc(1, stream);
    fwrite(block, 1, sizeof block, stream);
    fwrite(bytes, 1, length, stream);
    fwrite(trailer, 1, sizeof trailer, stream);
    free(header);
}

// The file is read 64 KiB at a time. The name's length moves that boundary through a trailer and a header.
static void a_gzip_header_may_have_any_field_and_lie_anywhere(void **state) {
    scan file = one_and_two();
    test_path path = scratch_path("fields.nii.gz");
    for (int shift = 0; shift <= 100; shift++) {
        FILE *stream = fopen(path.text, "wb");
        add_full_member(stream, file.bytes, 10, (64 << 10) - shift, false);
        add_full_member(stream, file.bytes + 10, (uint16_t)(file.length - 10), 3, shift == 100);
        fputs("bytes after the last member are ignored", stream);
        fclose(stream);
        vg_tensor read = read_path(*state, path, VG_F32);
        if (shift < 100) expect_values(read, 0, VALUES(1, 2));
    }
    expect_error(*state, VG_ERROR_FORMAT, "gzip stream is damaged: incorrect header checksum");
    FILE *stream = fopen(store("junk.nii.gz", "w", file.bytes, file.length - 1).text, "ab");
    fputs("no member", stream);
    fclose(stream);
    read_path(*state, scratch_path("junk.nii.gz"), VG_F32);
    expect_error(*state, VG_ERROR_FORMAT, "gzip stream is damaged: incorrect header check");
}

static void a_scan_of_many_chunks_is_converted_in_order_on_any_number_of_threads(void **state) {
    (void)state;
    enum { COUNT = 7 * 199 * 201 };
    static int32_t stored[COUNT];
    static float read[COUNT];
    for (int i = 0; i < COUNT; i++) stored[i] = i % 251;
    stored[150000] = 256;
    stored[COUNT - 1] = -1;
    test_path path = scratch_path("long.nii.gz");
    for (int threads = 1; threads <= 3; threads += 2) {
        vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = threads});
        vg_nifti_write(vg_from_data(ctx, VG_I32, VG_SHAPE(7, 199, 201), stored), path.text, NULL);
        assert_true(vg_read(read_path(ctx, path, VG_F32), VG_F32, read, COUNT));
        for (int i = 0; i < COUNT; i++) assert_true(read[i] == (float)stored[i]);
        read_path(ctx, path, VG_U8);
        expect_error(ctx, VG_ERROR_ARGUMENT, "element 150000 is 256, which u8 cannot hold");
        assert_int_equal(truncate(path.text, 3000), 0);
        read_path(ctx, path, VG_F32);
        expect_error(ctx, VG_ERROR_FORMAT, "truncated: it ends in the data");
        vg_context_destroy(ctx);
    }
}

static void a_mask_gives_the_same_bytes_each_time_and_zlib_reads_them(void **state) {
    vg_context *ctx = *state;
    enum { COUNT = 20 * 30 * 40 };
    static uint8_t labels[COUNT], unpacked[VOXELS + COUNT + 1];
    for (int i = 0; i < COUNT; i++) labels[i] = i % 40 > 10 + i / 1200 ? (uint8_t)(i / 3000) : 0;
    vg_tensor mask = vg_from_data(ctx, VG_U8, VG_SHAPE(20, 30, 40), labels);
    test_path path = scratch_path("same.nii.gz");
    assert_true(vg_nifti_write(mask, path.text, NULL));
    scan first = bytes_of(path.text);
    assert_in_range(first.length, 1, 700);
    assert_true(vg_nifti_write(mask, path.text, NULL));
    assert_memory_equal(bytes_of(path.text).bytes, first.bytes, sizeof first.bytes);
    // ISA-L varies its bytes too seldom to be caught at it, so look for the early flush that keeps it from
    // that.
    assert_non_null(memmem(first.bytes + 10, 24, "\0\0\xff\xff", 4));
    gzFile stream = gzopen(path.text, "r");
    assert_int_equal(gzread(stream, unpacked, sizeof unpacked), VOXELS + COUNT);
    assert_int_equal(gzclose(stream), Z_OK);
    assert_memory_equal(unpacked + VOXELS, labels, COUNT);
}

static void a_pair_is_read_by_either_name(void **state) {
    const char *names[][2] = {
        {"a.hdr", "a.img"}, {"b.hdr.gz", "b.img.gz"}, {"c.hdr", "c.img.gz"}, {"D.HDR.GZ", "D.IMG"}};
    scan file = one_and_two();
    memcpy(file.bytes + MAGIC, "ni1", 4);
    put_floats(&file, VOX_OFFSET, VALUES(0));
    for (int i = 0; i < COUNT_OF(names); i++) {
        test_path header = store(names[i][0], i % 2 ? "w" : "wT", file.bytes, 348);
        read_path(*state, header, VG_F32);
        expect_error(*state, VG_ERROR_IO, i == 3 ? "D.IMG" : ".img", "No such file");
        test_path image = store(names[i][1], i == 1 || i == 2 ? "w" : "wT", file.bytes + VOXELS, 4);
        expect_values(read_path(*state, header, VG_F32), 0, VALUES(1, 2));
        expect_values(read_path(*state, image, VG_F32), 0, VALUES(1, 2));
    }
    read_scan(*state, file, VG_F32);
    expect_error(*state, VG_ERROR_FORMAT, "does not end in .hdr");
}

static void a_plain_image_may_start_like_gzip(void **state) {
    scan file = scan_of(false, UINT8, "\x1f\x8b", 1);
    memcpy(file.bytes + MAGIC, "ni1", 4);
    put_floats(&file, VOX_OFFSET, VALUES(0));
    store("lookalike.img", "wT", file.bytes + VOXELS, 2);
    expect_values(read_path(*state, store("lookalike.hdr", "wT", file.bytes, 348), VG_U8), 0,
                  VALUES(0x1f, 0x8b));
}

// ---- Geometry ----

static void the_sform_wins_over_the_qform_and_a_saved_prediction_keeps_both(void **state) {
    vg_context *ctx = *state;
    scan file = one_and_two();
    put_floats(&file, PIXDIM, VALUES(-1, 2, 3, 4, 0.5));
    put_integer(&file, QFORM_CODE, 1, 2);
    put_floats(&file, QUATERNION, VALUES(0.5, 0.5, 0.5)); // x to y to z
    put_floats(&file, QFORM_OFFSET, VALUES(10, 20, 30));
    put_integer(&file, SFORM_CODE, 4, 2);
    put_floats(&file, SFORM, VALUES(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12));
    vg_nifti_geometry original = geometry_of(ctx, store("placed.nii", "wT", file.bytes, file.length));
    test_path path = scratch_path("prediction.nii");
    assert_true(vg_nifti_write(vg_zeros(ctx, VG_U8, VG_SHAPE(1, 1, 2)), path.text, &original));
    scan saved = bytes_of(path.text);
    assert_memory_equal(saved.bytes + PIXDIM, file.bytes + PIXDIM, 20);
    assert_memory_equal(saved.bytes + QFORM_CODE, file.bytes + QFORM_CODE, MAGIC - QFORM_CODE);
    vg_nifti_geometry geometry = geometry_of(ctx, path);
    expect_affine(&geometry, 0, VALUES(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12));
    geometry.sform_code = 0;
    expect_affine(&geometry, 0, VALUES(0, 0, -4, 10, 2, 0, 0, 20, 0, 3, 0, 30));
    geometry.qform_code = 0;
    expect_affine(&geometry, 0, VALUES(2, 0, 0, 0, 0, 3, 0, 0, 0, 0, 4, 0));
}

static void a_half_turn_survives_rounding_to_f32(void **state) {
    (void)state;
    const float parts[] = {0.70710677f, 0.70710683f}; // either side of the root of a half
    for (int i = 0; i < COUNT_OF(parts); i++) {
        vg_nifti_geometry geometry = {.qform_code = 1, .quaternion = {parts[i], parts[i], 0}};
        expect_affine(&geometry, 1e-12, VALUES(0, 1, 0, 0, 1, 0, 0, 0, 0, 0, -1, 0));
    }
}

static void no_geometry_means_millimetre_voxels(void **state) {
    test_path path = scratch_path("unplaced.nii");
    vg_nifti_write(vg_zeros(*state, VG_U8, VG_SHAPE(1, 1, 1)), path.text, NULL);
    vg_nifti_geometry geometry = geometry_of(*state, path);
    assert_int_equal(geometry.units, 2);
    expect_affine(&geometry, 0, VALUES(1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0));
    expect_affine(NULL, 0, VALUES(1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0));
}

static void unusable_spacing_and_codes_are_repaired_so_that_they_can_be_saved(void **state) {
    scan file = one_and_two();
    put_floats(&file, PIXDIM, VALUES(0, -2, 0, NAN));
    put_integer(&file, SFORM_CODE, -1, 2);
    test_path path = store("sloppy.nii", "wT", file.bytes, file.length);
    vg_nifti_geometry geometry = geometry_of(*state, path);
    expect_affine(&geometry, 0, VALUES(2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0));
    assert_true(vg_nifti_write(vg_zeros(*state, VG_U8, VG_SHAPE(1, 1, 2)), path.text, &geometry));
}

// ---- Writing ----

static void every_type_round_trips_plain_and_gzipped(void **state) {
    const char *names[] = {"trip.nii", "trip.nii.gz", "TRIP.NII.GZ"};
    for (vg_dtype dtype = VG_F32; dtype <= VG_I64; dtype++)
        for (int i = 0; i < COUNT_OF(names); i++) {
            vg_tensor volume = scrambled(*state, dtype, VG_SHAPE(2, 17, 29, 31));
            test_path path = scratch_path(names[i]);
            assert_true(vg_nifti_write(volume, path.text, NULL));
            assert_int_equal(bytes_of(path.text).bytes[0], i == 0 ? 348 % 256 : 0x1f);
            expect_near(relative_error(read_path(*state, path, dtype), volume), 0, 0);
            expect_near(relative_error(read_path(*state, path, VG_F64), volume), 0, 0);
        }
}

static void a_volume_is_saved_with_x_fastest_whatever_its_layout(void **state) {
    vg_context *ctx = *state;
    vg_tensor planar = tensor_of(ctx, VG_U8, VG_SHAPE(1, 2, 3), VALUES(1, 2, 3, 4, 5, 6));
    vg_array array =
        vg_array_as(ctx, "test", &vg_slot_of(ctx, planar, "test", "planar")->array, VG_U8, VG_CHANNELS_LAST);
    test_path path = scratch_path("layout.nii");
    assert_true(vg_nifti_write(vg_tensor_adopt(ctx, array, NULL), path.text, NULL));
    scan saved = bytes_of(path.text);
    assert_memory_equal(saved.bytes + DIM, ((int16_t[]){3, 3, 2, 1, 1, 1, 1, 1}), 16);
    assert_memory_equal(saved.bytes + DATATYPE, ((int16_t[]){UINT8, 8}), 4);
    assert_memory_equal(saved.bytes + VOXELS, ((uint8_t[]){1, 2, 3, 4, 5, 6}), 6);
    assert_int_equal(saved.length, VOXELS + 6);
}

static void nifti2_is_written_only_when_a_size_needs_it(void **state) {
    test_path path = scratch_path("long.nii");
    for (int64_t size = 32767; size <= 32768; size++) {
        vg_tensor volume = scrambled(*state, VG_U8, VG_SHAPE(1, 1, size, 1));
        vg_nifti_write(volume, path.text, &(vg_nifti_geometry){.spacing = {0.1, 2, 3}, .units = 10});
        assert_int_equal(bytes_of(path.text).bytes[0], (size == 32767 ? 348 : 540) % 256);
        expect_near(relative_error(read_path(*state, path, VG_U8), volume), 0, 0);
        expect_near(geometry_of(*state, path).spacing[0], size == 32767 ? 0.1f : 0.1, 0);
        assert_int_equal(geometry_of(*state, path).units, 10);
    }
}

static void a_write_with_bad_arguments_keeps_the_old_file(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("kept.nii");
    vg_nifti_write(vg_full(ctx, VG_U8, VG_SHAPE(1, 1, 1), 7), path.text, NULL);
    vg_tensor volume = vg_zeros(ctx, VG_U8, VG_SHAPE(1, 1, 1));
    vg_nifti_write(vg_zeros(ctx, VG_U8, VG_SHAPE(1, 1, 2, 3, 4)), path.text, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "nifti_write", "[1,1,2,3,4]");
    vg_nifti_write(vg_zeros(ctx, VG_U8, VG_SHAPE(2, 0, 2)), path.text, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "[2,0,2]");
    const vg_nifti_geometry geometries[] = {{.spacing = {1, NAN, 1}},
                                            {.qform_code = -1},
                                            {.sform_code = 1 << 16},
                                            {.units = 256},
                                            {.reserved = {1}}};
    const char *causes[] = {"spacing", "qform_code", "sform_code", "units", "reserved"};
    for (int i = 0; i < COUNT_OF(geometries); i++) {
        assert_false(vg_nifti_write(volume, path.text, &geometries[i]));
        expect_error(ctx, VG_ERROR_ARGUMENT, causes[i]);
    }
    vg_nifti_write(volume, scratch_path("pair.HDR").text, NULL);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "pairs");
    vg_nifti_write(volume, NULL, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "path is NULL");
    vg_tensor failed = vg_zeros(ctx, VG_U8, VG_SHAPE(-1));
    assert_false(vg_nifti_write(volume, path.text, NULL));
    expect_error(ctx, VG_ERROR_SHAPE, "zeros");
    assert_false(vg_nifti_write(failed, path.text, NULL));
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "nifti_write", "volume");
    assert_false(vg_nifti_write(VG_NONE, path.text, NULL));
    expect_values(read_path(ctx, path, VG_F32), 0, VALUES(7));
}

// ---- Bad files ----

static void a_read_with_bad_arguments_gives_a_failed_tensor_and_no_geometry(void **state) {
    vg_context *ctx = *state;
    vg_nifti_geometry geometry = {.sform_code = 1};
    assert_false(vg_is_valid(vg_nifti_read(ctx, scratch_path("absent.nii").text, &geometry, NULL)));
    assert_int_equal(geometry.sform_code, 0);
    assert_false(vg_is_valid(read_scan(ctx, one_and_two(), VG_F32)));
    expect_error(ctx, VG_ERROR_IO, "nifti_read", "absent.nii", "No such file");
    read_path(ctx, scratch_path("."), VG_F32);
    expect_error(ctx, VG_ERROR_IO, "is a directory");
    vg_nifti_read(ctx, NULL, NULL, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "path is NULL");
    read_scan(ctx, one_and_two(), (vg_dtype)99);
    expect_error(ctx, VG_ERROR_ARGUMENT, "dtype 99");
    vg_nifti_read(ctx, "scan.nii", NULL, &(vg_nifti_read_options){.reserved = {1}});
    expect_error(ctx, VG_ERROR_ARGUMENT, "reserved");
    assert_false(vg_is_valid(read_scan(NULL, one_and_two(), VG_F32)));
    expect_values(read_scan(ctx, one_and_two(), VG_F32), 0, VALUES(1, 2));
}

static void a_malformed_header_is_refused_with_its_cause(void **state) {
    static const struct {
        int offset;
        vg_status status;
        double value;
        const char *cause;
    } cases[] = {{0, VG_ERROR_FORMAT, 349, "not a NIfTI file"},
                 {MAGIC, VG_ERROR_UNSUPPORTED, 0, "Analyze"},
                 {DIM, VG_ERROR_FORMAT, 0, "dim[0]"},
                 {DIM, VG_ERROR_FORMAT, 8, "dim[0]"},
                 {DIM + 2, VG_ERROR_FORMAT, 0, "dim[1] is 0"},
                 {DIM + 6, VG_ERROR_FORMAT, -1, "dim[3] is -1"},
                 {DATATYPE, VG_ERROR_FORMAT, 3, "datatype 3"},
                 {DATATYPE, VG_ERROR_UNSUPPORTED, 32, "complex64"},
                 {DATATYPE, VG_ERROR_UNSUPPORTED, 128, "rgb24"},
                 {VOX_OFFSET, VG_ERROR_FORMAT, -16, "vox_offset"},
                 {VOX_OFFSET, VG_ERROR_FORMAT, NAN, "vox_offset"},
                 {VOX_OFFSET, VG_ERROR_FORMAT, 1e30, "vox_offset"},
                 {VOX_OFFSET, VG_ERROR_FORMAT, 1e9, "truncated"},
                 {INTERCEPT, VG_ERROR_FORMAT, INFINITY, "scl_inter"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        scan file = one_and_two();
        put_floats(&file, SLOPE, VALUES(2));
        if (cases[i].offset == VOX_OFFSET || cases[i].offset == INTERCEPT)
            put_floats(&file, cases[i].offset, &cases[i].value, 1);
        else
            put_integer(&file, cases[i].offset, (int64_t)cases[i].value, 2);
        assert_false(vg_is_valid(read_scan(*state, file, VG_F32)));
        expect_error(*state, cases[i].status, "nifti_read", "scan.nii", cases[i].cause);
    }
}

static void a_header_that_claims_too_much_reserves_no_memory(void **state) {
    scan files[] = {one_and_two(), one_and_two(), nifti2_one_and_two(false)};
    put_sizes(&files[0], VALUES(512, 512, 512));
    put_sizes(&files[1], VALUES(32767, 32767, 32767, 32767));
    put_integer(&files[2], 16, 2, 8);
    put_integer(&files[2], 24, (int64_t)1 << 32, 8); // the product wraps to zero
    put_integer(&files[2], 32, (int64_t)1 << 32, 8);
    for (int i = 0; i < 2 * COUNT_OF(files); i++) {
        read_path(*state, store("claim", i % 2 ? "w" : "wT", files[i / 2].bytes, files[i / 2].length), VG_F32);
        expect_error(*state, VG_ERROR_FORMAT, "the header claims");
    }
    assert_true(vg_memory_statistics(*state).peak_bytes < 1 << 20);
}

static void a_scan_that_compresses_as_far_as_gzip_goes_is_read(void **state) {
    scan file = scan_of(false, UINT8, (uint8_t[]){0, 0}, 1);
    put_sizes(&file, VALUES(256, 256, 128));
    int length = VOXELS + 256 * 256 * 128;
    unsigned char *bytes = calloc((size_t)length, 1);
    assert_non_null(bytes);
    test_path path = store("blank.nii.gz", "w9", memcpy(bytes, file.bytes, VOXELS), length);
    free(bytes);
    expect_shape(read_path(*state, path, VG_U8), VG_SHAPE(1, 128, 256, 256));
}

static void a_file_cut_at_any_length_is_reported_as_truncated(void **state) {
    vg_context *ctx = *state;
    const scan files[] = {one_and_two(), nifti2_one_and_two(true)};
    int64_t used = vg_memory_statistics(ctx).used_bytes;
    for (int i = 0; i < 2 * COUNT_OF(files); i++) {
        test_path path = store("cut", i % 2 ? "w" : "wT", files[i / 2].bytes, files[i / 2].length);
        for (int length = bytes_of(path.text).length - 1; length >= 0; length--) {
            assert_int_equal(truncate(path.text, length), 0);
            assert_false(vg_is_valid(read_path(ctx, path, VG_F32)));
            expect_error(ctx, VG_ERROR_FORMAT, path.text, "truncated");
        }
    }
    assert_int_equal(vg_memory_statistics(ctx).used_bytes, used);
}

static void a_changed_bit_in_a_gzipped_file_fails_its_checksum(void **state) {
    scan file = one_and_two();
    file.length += 100; // bytes that the reader has no use for lie between the voxels and the checksum
    scan packed = bytes_of(store("stored.nii.gz", "w0", file.bytes, file.length).text);
    const int from_end[] = {1, 5, 8 + 100 + 1}; // the length, the checksum and a voxel
    for (int i = 0; i < COUNT_OF(from_end); i++) {
        scan damaged = packed;
        damaged.bytes[packed.length - from_end[i]] ^= 1;
        read_scan(*state, damaged, VG_F32);
        expect_error(*state, VG_ERROR_FORMAT, "gzip stream is damaged");
    }
}

static void any_changed_header_byte_gives_a_volume_or_an_error_that_names_the_file(void **state) {
    vg_context *ctx = *state;
    const scan files[] = {one_and_two(), nifti2_one_and_two(false)};
    for (int i = 0; i < 2 * COUNT_OF(files); i++)
        for (int offset = 0; offset < files[i / 2].length; offset++) {
            scan file = files[i / 2];
            file.bytes[offset] = i % 2 ? 0xff : 0x7f;
            if (vg_is_valid(read_scan(ctx, file, VG_F32))) continue;
            expect_error(ctx, vg_error(ctx) == VG_ERROR_FORMAT ? VG_ERROR_FORMAT : VG_ERROR_UNSUPPORTED,
                         "scan.nii");
        }
}

// ---- NiBabel's sample files ----

static test_path sample_path(const char *name) {
    char relative[128];
    snprintf(relative, sizeof relative, "data/nifti-samples/%s", name);
    return shared_path(relative);
}

// The figures are those of nibabel 5.4.2. `weighted` sums each voxel times its index modulo 7, to pin the
// order.
static void sample_files_give_nibabels_values(void **state) {
    static const double coarse[] = {-4, 0, 0, 32, 0, 4, 0, -40, 0, 0, 8, 0};
    static const double oblique[] = {-2,         0,           0, 117.8551025, 0,         1.9737115,
                                     -0.3555282, -35.7229424, 0, 0.3232076,   2.1710818, -7.2487984};
    const struct {
        const char *name;
        int64_t dims[4], nans;
        double sum, weighted;
        const double *affine;
    } samples[] = {
        {"anatomical.nii",
         {1, 25, 41, 33},
         0,
         284166082,
         853004893,
         (double[]){-2, 0, 0, 32, 0, 2, 0, -40, 0, 0, 2, -16}},
        {"example4d.nii.gz", {2, 24, 96, 128}, 0, 101985356, 305942841, oblique},
        {"example_nifti2.nii.gz", {2, 12, 20, 32}, 0, 6926802, 20768297, oblique},
        {"functional.nii", {20, 3, 21, 17}, 0, 77913290.36292362, 233447518.79938227, coarse},
        {"reoriented_anat_moved.nii",
         {1, 22, 26, 21},
         0,
         32739769.449157715,
         99416164.33435059,
         (double[]){4, 0, 0, -35.2978973, 0, 4, 0, -47.9775848, 0, 0, 4, -27.5994091}},
        {"resampled_anat_moved.nii", {1, 3, 21, 17}, 153, 7749957.09866333, 23257196.182006836, coarse},
        {"standard.nii.gz", {1, 7, 5, 4}, 0, 7650, 26265, (double[]){1, 0, 0, 0, 0, 3, 0, 0, 0, 0, 2, 0}}};
    for (int i = 0; i < COUNT_OF(samples); i++) {
        test_path path = sample_path(samples[i].name);
        vg_tensor volume = read_path(*state, path, VG_F64);
        expect_shape(volume, vg_shape_from(4, samples[i].dims));
        double *values = values_of(volume), sum = 0, weighted = 0;
        int64_t nans = 0;
        for (int64_t index = 0, count = vg_numel(volume); index < count; index++) {
            nans += isnan(values[index]) != 0;
            if (isnan(values[index])) continue;
            sum += values[index];
            weighted += values[index] * (double)(index % 7);
        }
        free(values);
        assert_int_equal(nans, samples[i].nans);
        expect_near(sum, samples[i].sum, 1e-3);
        expect_near(weighted, samples[i].weighted, 1e-3);
        vg_nifti_geometry geometry = geometry_of(*state, path);
        expect_affine(&geometry, 1e-6, samples[i].affine, 12);
        geometry.sform_code = 0; // in these files the two transforms agree
        expect_affine(&geometry, 1e-5, samples[i].affine, 12);
    }
}

static void sample_headers_without_voxels_name_what_is_wrong(void **state) {
    read_path(*state, sample_path("nifti1.hdr"), VG_F32);
    expect_error(*state, VG_ERROR_IO, "nifti1.img", "No such file");
    read_path(*state, sample_path("nifti2.hdr"), VG_F32);
    expect_error(*state, VG_ERROR_IO, "nifti2.img", "No such file");
    read_path(*state, sample_path("analyze.hdr"), VG_F32);
    expect_error(*state, VG_ERROR_UNSUPPORTED, "analyze.hdr", "Analyze 7.5");
}

static void a_transform_from_nifti_2_keeps_its_doubles(void **state) {
    vg_nifti_geometry geometry = {
        .sform_code = 1, .sform = {{0.1, 0, 0, 90.1}, {0, 1}, {0, 0, 1}}, .nifti2 = true};
    test_path path = scratch_path("doubles.nii");
    for (int pass = 0; pass < 2; pass++) {
        vg_nifti_write(vg_zeros(*state, VG_U8, VG_SHAPE(1, 1, 2)), path.text, &geometry);
        vg_nifti_read(*state, path.text, &geometry, NULL);
        assert_true(geometry.sform[0][0] == 0.1 && geometry.sform[0][3] == 90.1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_transform_from_nifti_2_keeps_its_doubles),
        CONTEXT_TEST(every_real_type_is_read_in_both_byte_orders),
        CONTEXT_TEST(a_slope_of_zero_or_nan_leaves_values_unscaled),
        CONTEXT_TEST(slope_and_intercept_apply_to_every_type),
        CONTEXT_TEST(a_big_endian_scan_keeps_its_values_when_saved_again),
        CONTEXT_TEST(an_integer_type_must_hold_every_value),
        CONTEXT_TEST(integers_beyond_a_double_stay_exact),
        CONTEXT_TEST(the_files_axes_are_reversed_into_four),
        CONTEXT_TEST(nifti2_is_read_in_both_byte_orders),
        CONTEXT_TEST(the_line_ends_in_nifti2s_magic_may_be_missing_but_not_converted),
        CONTEXT_TEST(vox_offset_skips_extensions_but_never_points_into_the_header),
        CONTEXT_TEST(gzip_is_recognised_by_content_in_any_number_of_members),
        CONTEXT_TEST(a_gzip_header_may_have_any_field_and_lie_anywhere),
        CONTEXT_TEST(a_scan_of_many_chunks_is_converted_in_order_on_any_number_of_threads),
        CONTEXT_TEST(a_mask_gives_the_same_bytes_each_time_and_zlib_reads_them),
        CONTEXT_TEST(a_pair_is_read_by_either_name),
        CONTEXT_TEST(a_plain_image_may_start_like_gzip),
        CONTEXT_TEST(the_sform_wins_over_the_qform_and_a_saved_prediction_keeps_both),
        CONTEXT_TEST(a_half_turn_survives_rounding_to_f32),
        CONTEXT_TEST(no_geometry_means_millimetre_voxels),
        CONTEXT_TEST(unusable_spacing_and_codes_are_repaired_so_that_they_can_be_saved),
        CONTEXT_TEST(every_type_round_trips_plain_and_gzipped),
        CONTEXT_TEST(a_volume_is_saved_with_x_fastest_whatever_its_layout),
        CONTEXT_TEST(nifti2_is_written_only_when_a_size_needs_it),
        CONTEXT_TEST(a_write_with_bad_arguments_keeps_the_old_file),
        CONTEXT_TEST(a_read_with_bad_arguments_gives_a_failed_tensor_and_no_geometry),
        CONTEXT_TEST(a_malformed_header_is_refused_with_its_cause),
        CONTEXT_TEST(a_header_that_claims_too_much_reserves_no_memory),
        CONTEXT_TEST(a_scan_that_compresses_as_far_as_gzip_goes_is_read),
        CONTEXT_TEST(a_file_cut_at_any_length_is_reported_as_truncated),
        CONTEXT_TEST(a_changed_bit_in_a_gzipped_file_fails_its_checksum),
        CONTEXT_TEST(any_changed_header_byte_gives_a_volume_or_an_error_that_names_the_file),
        CONTEXT_TEST(sample_files_give_nibabels_values),
        CONTEXT_TEST(sample_headers_without_voxels_name_what_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
