// NRRD, Slicer's segmentations and MetaImage. The headers are written here by hand, and compressed by zlib,
// apart from the library's writers.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "tests/support/files.h"

#define NRRD "NRRD0004\ntype: uchar\n"
#define ROW_OF_2 "dimension: 1\nsizes: 2\n"
#define RAW_ROW NRRD ROW_OF_2 "encoding: raw\n"
#define META "NDims = 1\nDimSize = 2\nElementType = MET_UCHAR\n"
#define LOCAL "ElementDataFile = LOCAL\n"

static test_path store_with(const char *name, const char *text, const void *data, size_t size) {
    const test_path path = scratch_path(name);
    FILE *file = fopen(path.text, "wb");
    assert_true(file && fputs(text, file) >= 0 && (!size || fwrite(data, 1, size, file) == size) &&
                fclose(file) == 0);
    return path;
}

static test_path store(const char *name, const char *text) {
    return store_with(name, text, NULL, 0);
}

static vg_tensor read_text(vg_context *ctx, const char *name, const char *text) {
    return vg_image_read(ctx, store(name, text).text, NULL, NULL);
}

static vg_tensor read_bytes(vg_context *ctx, const char *name, const char *text, const file_bytes *data) {
    return vg_image_read(ctx, store_with(name, text, data->data, data->size).text, NULL, NULL);
}

static void add_stream(file_bytes *bytes, const char *content, bool gzipped) {
    z_stream stream = {.next_in = (Bytef *)content,
                       .avail_in = (uInt)strlen(content),
                       .next_out = bytes->data + bytes->size,
                       .avail_out = 1000};
    assert_int_equal(deflateInit2(&stream, 6, Z_DEFLATED, gzipped ? 31 : 15, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    bytes->size += stream.total_out;
    deflateEnd(&stream);
}

static file_bytes stream_of(const char *content, bool gzipped) {
    file_bytes bytes = {0};
    add_stream(&bytes, content, gzipped);
    return bytes;
}

static vg_nifti_geometry geometry_of(vg_context *ctx, test_path path) {
    vg_nifti_geometry geometry;
    vg_image_read(ctx, path.text, &geometry, NULL);
    expect_ok(ctx);
    return geometry;
}

static void expect_affine(vg_nifti_geometry geometry, double tolerance, const double *values, int count) {
    double affine[3][4];
    vg_nifti_affine(&geometry, affine);
    for (int i = 0; i < count; i++) expect_near(affine[i / 4][i % 4], values[i], tolerance);
}

static void expect_shape(vg_tensor tensor, vg_shape shape) {
    expect_ok(vg_context_of(tensor));
    assert_true(vg_shape_equal(vg_shape_of(tensor), shape));
}

// ---- Voxels ----

static void every_type_is_read_in_either_byte_order(void **state) {
    static const struct {
        const char *nrrd, *metaimage;
        int size;
        uint64_t bits;
        double value;
    } types[] = {{"signed char", "MET_CHAR", 1, 0xfe, -2},
                 {"uint8_t", "MET_UCHAR", 1, 0xfe, 254},
                 {"short", "MET_SHORT", 2, 0xfc18, -1000},
                 {"unsigned short int", "MET_USHORT_ARRAY", 2, 0xfc18, 64536},
                 {"int", "MET_LONG", 4, 0xfffffc18, -1000},
                 {"uint32", "MET_UINT", 4, 0xfffffc18, 4294966296},
                 {"longlong", "MET_LONG_LONG", 8, 0xfffffffffffffc18, -1000},
                 {"unsigned long long int", "MET_ULONG_LONG", 8, 0x10000000001, 1099511627777},
                 {"float", "MET_FLOAT", 4, 0xc0200000, -2.5},
                 {"double", "MET_DOUBLE", 8, 0xc004000000000000, -2.5}};
    for (int i = 0; i < 4 * COUNT_OF(types); i++) {
        const bool is_big = i & 1, is_nrrd = i & 2;
        const int size = types[i / 4].size;
        unsigned char data[8];
        for (int k = 0; k < size; k++)
            data[is_big ? size - 1 - k : k] = (unsigned char)(types[i / 4].bits >> 8 * k);
        char text[200];
        if (is_nrrd)
            snprintf(text, sizeof text,
                     "NRRD0005\ntype: %s\ndimension: 1\nsizes: 1\nendian: %s\nencoding: raw\n\n",
                     types[i / 4].nrrd, is_big ? "big" : "little");
        else
            snprintf(text, sizeof text,
                     "NDims = 1\nDimSize = 1\nElementType = %s\nElementByteOrderMSB = %s\n" LOCAL,
                     types[i / 4].metaimage, is_big ? "True" : "False");
        expect_values(vg_image_read(*state,
                                    store_with(is_nrrd ? "a.nrrd" : "a.mha", text, data, (size_t)size).text,
                                    NULL, &(vg_image_read_options){.dtype = VG_F64}),
                      0, VALUES(types[i / 4].value));
    }
}

static void untidy_headers_read_like_clean_ones(void **state) {
    vg_context *ctx = *state;
    expect_values(read_text(ctx, "A B.NRRD",
                            "\xEF\xBB\xBFNRRD0005\r\n# sizes: 9\r\nTYPE:  Unsigned Char \r\nDimension:1\r\n"
                            "content: a:=b\r\nsizes:=7\r\nhttp://x:=a: b\r\nSizes:\t2\r\nLineSkip: "
                            "0\r\nencoding: RAW\r\n\r\n\n\r\r\n"),
                  0, VALUES('\n', '\r'));
    expect_values(
        read_text(
            ctx, "A B.Mha",
            "\xEF\xBB\xBF# A comment\r\n\r\nndims=1\r\n  DimSize\t=  2 \r\nITK_InputFilterName = a = b\r\n"
            "BinaryDataByteOrderMSB = false\r\nElementByteOrderMSB = false\r\n"
            "ElementType = met_uchar\r\nElementDataFile = Local\r\n\n "),
        0, VALUES('\n', ' '));
    char *text = calloc(1, 6000);
    snprintf(text, 6000, RAW_ROW "note:=%05000d\n\nab", 1);
    expect_values(read_text(ctx, "long.nrrd", text), 0, VALUES('a', 'b'));
    free(text);
}

static void compressed_voxels_are_read_and_verified(void **state) {
    vg_context *ctx = *state;
    const char *const names[] = {"a.nrrd", "a.mha"}, *const headers[] = {NRRD ROW_OF_2 "encoding: gz\n\n",
                                                                         META "CompressedData = True\n" LOCAL};
    for (int i = 0; i < 4; i++) {
        const char *name = names[i / 2], *header = headers[i / 2];
        file_bytes data = stream_of("ab", i % 2);
        expect_values(read_bytes(ctx, name, header, &data), 0, VALUES('a', 'b'));
        data.size--;
        read_bytes(ctx, name, header, &data);
        expect_error(ctx, VG_ERROR_FORMAT, "truncated");
        data.size++;
        add_bytes(&data, "\n", 1);
        expect_values(read_bytes(ctx, name, header, &data), 0, VALUES('a', 'b'));
        data.data[data.size - (i % 2 ? 6 : 2)] ^= 1;
        read_bytes(ctx, name, header, &data);
        expect_error(ctx, VG_ERROR_FORMAT, i % 2 ? "gzip" : "zlib", "incorrect data check");
        data = stream_of("a", i % 2);
        read_bytes(ctx, name, header, &data);
        expect_error(ctx, VG_ERROR_FORMAT, "truncated");
        data = stream_of("abc", i % 2);
        read_bytes(ctx, name, header, &data);
        expect_error(ctx, VG_ERROR_FORMAT, "more data than the header's [1,1,1,2] voxels");
    }
    file_bytes parts = stream_of("a", true);
    add_stream(&parts, "b", true);
    expect_values(read_bytes(ctx, names[0], headers[0], &parts), 0, VALUES('a', 'b'));
    add_stream(&parts, "c", true);
    read_bytes(ctx, names[0], headers[0], &parts);
    expect_error(ctx, VG_ERROR_FORMAT, "more data");
}

static void lines_are_skipped_before_decompression_and_bytes_after_it(void **state) {
    vg_context *ctx = *state;
    const file_bytes data = stream_of("..ab", true), zlib = stream_of("ab", false);
    expect_values(read_bytes(ctx, "a.nrrd",
                             NRRD ROW_OF_2 "encoding: gzip\nline skip: 2\nbyte skip: 2\n\nx\r\ny\n", &data),
                  0, VALUES('a', 'b'));
    expect_values(read_bytes(ctx, "a.nrrd", NRRD ROW_OF_2 "encoding: gzip\nbyte skip: -1\n\n", &data), 0,
                  VALUES('a', 'b'));
    expect_values(read_text(ctx, "a.nrrd", RAW_ROW "byte skip: -1\n\n...ab"), 0, VALUES('a', 'b'));
    expect_values(read_text(ctx, "a.nrrd", RAW_ROW "byte skip: 1\n\n.ab....."), 0, VALUES('a', 'b'));
    store("a.raw", "...ab");
    expect_values(read_text(ctx, "a.mhd", META "HeaderSize = 3\nElementDataFile = a.raw"), 0, VALUES('a', 'b'));
    expect_values(read_text(ctx, "a.mhd", META "HeaderSize = -1\nElementDataFile = a.raw"), 0,
                  VALUES('a', 'b'));
    store_with("a.zraw", "...", zlib.data, zlib.size);
    expect_values(
        read_text(ctx, "a.mhd", META "CompressedData = True\nHeaderSize = 3\nElementDataFile = a.zraw\n"), 0,
        VALUES('a', 'b'));
}

static void voxels_may_be_text(void **state) {
    vg_context *ctx = *state;
    const char *header =
        "NRRD0004\ntype: float\ndimension: 2\nsizes: 2 2\nkinds: vector domain\nencoding: text\n\n"
        "1.5 -2e1\r\n\tnan,4\n";
    expect_values(read_text(ctx, "a.nrrd", header), 0, VALUES(1.5, NAN, -20, 4));
    vg_image_read(ctx, scratch_path("a.nrrd").text, NULL, &(vg_image_read_options){.dtype = VG_U8});
    expect_error(ctx, VG_ERROR_ARGUMENT, "1.5", "u8");
    expect_values(read_text(ctx, "a.mha", META "BinaryData = False\n" LOCAL "7 8"), 0, VALUES(7, 8));
}

static void channels_come_first_wherever_the_file_has_them(void **state) {
    vg_context *ctx = *state;
    const char *const files[][2] = {
        {"a.nrrd",
         NRRD "dimension: 4\nsizes: 2 3 1 1\nspace: RAS\nspace directions: none (1,0,0) (0,1,0) (0,0,1)\n"
              "encoding: raw\n\nadbecf"},
        {"a.nrrd", NRRD "dimension: 3\nsizes: 2 3 1\nkinds: 2-vector space space\nencoding: raw\n\nadbecf"},
        {"a.nrrd", NRRD "dimension: 4\nsizes: 3 1 1 2\nencoding: raw\n\nabcdef"},
        {"a.nrrd", NRRD
         "dimension: 5\nsizes: 1 3 1 1 2\nkinds: scalar domain domain domain time\nencoding: raw\n\nabcdef"},
        {"a.nrrd", NRRD "dimension: 4\nsizes: 3 1 1 2\nspace dimension: 4\n"
                        "space directions: (1,0,0,0) (0,1,0,0) (0,0,1,0) (0,0,0,1)\nencoding: raw\n\nabcdef"},
        {"a.mha",
         "NDims = 2\nDimSize = 3 1\nElementNumberOfChannels = 2\nElementType = MET_UCHAR\n" LOCAL "adbecf"},
        {"a.mha", "NDims = 4\nDimSize = 3 1 1 2\nElementType = MET_UCHAR\n" LOCAL "abcdef"}};
    for (int i = 0; i < COUNT_OF(files); i++) {
        const vg_tensor image = read_text(ctx, files[i][0], files[i][1]);
        expect_shape(image, VG_SHAPE(2, 1, 1, 3));
        expect_values(image, 0, VALUES('a', 'b', 'c', 'd', 'e', 'f'));
    }
}

// ---- Geometry ----

static void each_world_is_turned_into_niftis(void **state) {
    vg_context *ctx = *state;
    const struct {
        const char *space;
        double x, y;
    } spaces[] = {{"space: left-posterior-superior", -1, -1},
                  {"space: RAS", 1, 1},
                  {"space: Left-Anterior-Superior", -1, 1},
                  {"space: scanner-xyz", -1, -1},
                  {"space dimension: 3", -1, -1}};
    for (int i = 0; i < COUNT_OF(spaces); i++) {
        char text[300];
        snprintf(text, sizeof text,
                 NRRD "dimension: 3\nsizes: 1 1 1\n%s\nspace directions: (0,2,0) ( 0, 0, 3 ) (4,0,0)\n"
                      "space origin: (10,20,30)\nencoding: raw\n\na",
                 spaces[i].space);
        const double x = spaces[i].x, y = spaces[i].y;
        expect_affine(geometry_of(ctx, store("a.nrrd", text)), 0,
                      VALUES(0, 0, 4 * x, 10 * x, 2 * y, 0, 0, 20 * y, 0, 3, 0, 30));
    }
    expect_affine(
        geometry_of(ctx,
                    store("a.mha", "NDims = 3\nDimSize = 1 1 1\nElementType = MET_UCHAR\nElementSize = 9 9 9\n"
                                   "ElementSpacing = 2 3 4\nOrientation = 0 1 0 0 0 1 1 0 0\n"
                                   "Position = 10 20 30\n" LOCAL "a")),
        0, VALUES(0, 0, -4, -10, -2, 0, 0, -20, 0, 3, 0, 30));
}

static void a_file_without_directions_is_placed_by_its_spacings(void **state) {
    vg_context *ctx = *state;
    expect_affine(
        geometry_of(ctx, store("a.nrrd",
                               NRRD "dimension: 3\nsizes: 1 2 1\nspacings: 2 nan nan\naxis mins: 10 0 nan\n"
                                    "axis maxs: nan 6 nan\ncenters: cell node ???\nencoding: raw\n\nab")),
        0, VALUES(-2, 0, 0, -11, 0, -6, 0, 0, 0, 0, 1, 0));
    expect_affine(
        geometry_of(ctx, store("a.nrrd", NRRD "dimension: 2\nsizes: 1 1\nspace: RAS\n"
                                              "space directions: (0,2,0) (0,0,3)\nencoding: raw\n\na")),
        0, VALUES(0, 0, 1, 0, 2, 0, 0, 0, 0, 3, 0, 0));
    expect_affine(geometry_of(ctx, store("a.mha", META "ElementSize = 5\n" LOCAL "ab")), 0,
                  VALUES(-5, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 0));
}

static void lengths_keep_their_unit(void **state) {
    vg_context *ctx = *state;
    const char *const units[] = {"\"um\"", "\"m\"", "mm"}, *const names[] = {"a.nrrd", "b.nrrd", "b.mha",
                                                                             "b.nii"};
    for (int i = 0; i < COUNT_OF(units); i++) {
        char text[200];
        snprintf(text, sizeof text, RAW_ROW "spacings: 2\nunits: %s\n\nab", units[i]);
        const vg_nifti_geometry first = geometry_of(ctx, store("a.nrrd", text));
        for (int k = 0; k < COUNT_OF(names); k++) {
            if (k)
                vg_image_write(vg_zeros(ctx, VG_U8, VG_SHAPE(1, 1, 2)), scratch_path(names[k]).text, &first,
                               NULL);
            const vg_nifti_geometry geometry = geometry_of(ctx, scratch_path(names[k]));
            double size[3];
            vg_voxel_size(&geometry, size);
            expect_near(size[2], ((double[]){0.002, 2000, 2}[i]), 1e-12);
        }
    }
}

// ---- Contradictions ----

static void the_sform_gives_way_only_if_it_contradicts_a_pixdim_that_was_set(void **state) {
    vg_context *ctx = *state;
    const struct {
        vg_nifti_geometry header;
        double affine[12];
    } cases[] = {
        // The sform is stale: the unit matrix, that of another spacing, or zeros.
        {{{0.5, 0.5, 3},
          .qform_code = 1,
          .qform_offset = {7},
          .sform_code = 1,
          .sform = {{1}, {0, 1}, {0, 0, 1}}},
         {0.5, 0, 0, 7, 0, 0.5, 0, 0, 0, 0, 3}},
        {{{1, 1, 1.25}, .qform_code = 1, .sform_code = 4, .sform = {{1}, {0, 1}, {0, 0, 1}}},
         {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1.25}},
        {{{0.5, 0.5, 3}, .sform_code = 2, .sform = {{0, -2, 0, 9}, {2}, {0, 0, 2}}},
         {0, -0.5, 0, 9, 0.5, 0, 0, 0, 0, 0, 3}},
        {{{1, 1, 1}, .qform_code = 1, .qform_offset = {7}, .sform_code = 2, .sform = {{2}, {0, 2}, {0, 0, 5}}},
         {1, 0, 0, 7, 0, 1, 0, 0, 0, 0, 1}},
        {{{2, 2, 2}, .sform_code = 1}, {2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2}},
        // Nobody has set pixdim.
        {{{1, 1, 1}, .qform_code = 1, .sform_code = 1, .sform = {{2}, {0, 2}, {0, 0, 5}}},
         {2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 5}},
        // Rounding, a template, a registration and a tilted gantry.
        {{{2, 2, 2}, .sform_code = 1, .sform = {{2.01}, {0, 2}, {0, 0, 2}}},
         {2.01, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2}},
        {{{2, 2, 2}, .qform_code = 1, .sform_code = 4, .sform = {{4}, {0, 2}, {0, 0, 2}}},
         {4, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2}},
        {{{2, 2, 2}, .qform_code = 1, .sform_code = 2, .sform = {{2.5}, {0, 2}, {0, 0, 2}}},
         {2.5, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2}},
        {{{2, 2, 2}, .qform_code = 1, .sform_code = 1, .sform = {{2}, {0, 2, 1}, {0, 0, 2}}},
         {2, 0, 0, 0, 0, 2, 1, 0, 0, 0, 2}}};
    const vg_tensor cube = vg_zeros(ctx, VG_U8, VG_SHAPE(2, 2, 2));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const test_path path = scratch_path("scan.nii"), copy = scratch_path("copy.nii");
        vg_image_write(cube, path.text, &cases[i].header, NULL);
        const vg_nifti_geometry geometry = geometry_of(ctx, path);
        assert_int_equal(geometry.stale_sform, i < 5);
        expect_affine(geometry, 1e-6, cases[i].affine, 12);
        // Whatever another program makes of the header, it makes the same of a mask's.
        vg_image_write(cube, copy.text, &geometry, NULL);
        assert_memory_equal(bytes_of_file(copy.text).data, bytes_of_file(path.text).data, 352);
    }
}

// ---- Detached headers ----

static void a_data_file_may_lie_in_the_headers_folder_or_below_and_nowhere_else(void **state) {
    vg_context *ctx = *state;
    const char *const folders[] = {"own", "own/below", "own2", "links"};
    for (int i = 0; i < COUNT_OF(folders); i++) assert_int_equal(mkdir(scratch_path(folders[i]).text, 0700), 0);
    const test_path inside = store("own/below/a 50%d.raw", "ab"), outside = store("own2/other.raw", "xy");
    assert_int_equal(symlink("below/a 50%d.raw", scratch_path("own/in.raw").text) +
                         symlink("../own2/other.raw", scratch_path("own/out.raw").text) +
                         symlink("../own2", scratch_path("own/way").text),
                     0);
    const char *const names[] = {"below/a 50%d.raw",           "./in.raw",  inside.text,
                                 "../own2/other.raw",          "out.raw",   "way/other.raw",
                                 "below/../../own2/other.raw", outside.text};
    for (int i = 0; i < 2 * COUNT_OF(names); i++) {
        char text[1200];
        snprintf(text, sizeof text, "%s%s\r\n",
                 i % 2 ? META "ElementDataFile = " : RAW_ROW "\ndatafile: ", names[i / 2]);
        const vg_tensor image = read_text(ctx, i % 2 ? "own/a.mhd" : "own/a.nhdr", text);
        if (i / 2 < 3)
            expect_values(image, 0, VALUES('a', 'b'));
        else
            expect_error(ctx, VG_ERROR_FORMAT, "leads out of its folder", names[i / 2]);
    }
    store("own/a.mhd", META "ElementDataFile = in.raw");
    assert_int_equal(symlink("../own/a.mhd", scratch_path("links/a.mhd").text), 0);
    expect_values(vg_image_read(ctx, scratch_path("links/a.mhd").text, NULL, NULL), 0, VALUES('a', 'b'));
    read_text(ctx, "own/a.mhd", META "ElementDataFile = absent.raw");
    expect_error(ctx, VG_ERROR_IO, "a.mhd", "absent.raw", "No such file");
    read_text(ctx, "own/a.mhd", META "ElementDataFile = below");
    expect_error(ctx, VG_ERROR_IO, "a.mhd", "directory");
}

// ---- Refusals ----

static void a_faulty_file_is_refused_with_its_cause(void **state) {
    vg_context *ctx = *state;
    static const struct {
        const char *name;
        vg_status status;
        const char *text, *cause;
    } cases[] = {
        {"a.nrrd", VG_ERROR_FORMAT, "", "not an NRRD"},
        {"a.nrrd", VG_ERROR_UNSUPPORTED, "NRRD0009\n", "NRRD0009"},
        {"a.nrrd", VG_ERROR_FORMAT, NRRD ROW_OF_2 "\nab", "no \"encoding\""},
        {"a.nhdr", VG_ERROR_FORMAT, RAW_ROW, "no \"data file\""},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "ab", "an empty line"},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "spacing: 2\n\nab", "\"spacing\" is no field"},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "sizes: 3\n\nab", "\"sizes\" is \"2\", but \"sizes\" is \"3\""},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "spacings: 0,5\n\nab", "\"0,5\""},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "spacings: 0\n\nab", "no length"},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "space: RAS\nspace directions: (0,5,0,0)\n\nab",
         "1 vector(s) of 3"},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "space: RAS\nspace origin: (0,inf,0)\n\nab", "no place"},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "space: RAI\n\nab", "\"RAI\""},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "space dimension: 5\n\nab", "at most 4"},
        {"a.nrrd", VG_ERROR_UNSUPPORTED, RAW_ROW "units: \"cm\"\n\nab", "\"cm\""},
        {"a.nrrd", VG_ERROR_UNSUPPORTED, RAW_ROW "kinds: list\n\nab", "none of its axes"},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "byte skip: -5\n\nab", "\"-5\""},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "line skip: 9000000000000000000\n\nab\n", "after 1 of the"},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "byte skip: 9223372036854775807\n\nab", "truncated"},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "\na", "truncated"},
        {"a.nrrd", VG_ERROR_FORMAT, RAW_ROW "\nabc", "more data"},
        {"a.nrrd", VG_ERROR_FORMAT, NRRD ROW_OF_2 "encoding: gzip\n\nab", "no gzip or zlib stream"},
        {"a.nrrd", VG_ERROR_UNSUPPORTED, NRRD ROW_OF_2 "encoding: bzip2\n\nab", "bzip2"},
        {"a.nrrd", VG_ERROR_FORMAT, NRRD ROW_OF_2 "encoding: ascii\n\n1 2.5", "element 1 is \"2.5\""},
        {"a.nrrd", VG_ERROR_FORMAT, NRRD ROW_OF_2 "encoding: ascii\n\n100", "after 1 of its 2"},
        {"a.nrrd", VG_ERROR_FORMAT, NRRD ROW_OF_2 "encoding: ascii\n\n1 2 3", "more data"},
        {"a.nrrd", VG_ERROR_FORMAT, "NRRD0004\ntype: short\n" ROW_OF_2 "encoding: raw\n\nabcd",
         "no \"endian\""},
        {"a.nrrd", VG_ERROR_FORMAT, "NRRD0004\ntype: block\n" ROW_OF_2 "encoding: raw\n\nab", "\"block\""},
        {"a.nrrd", VG_ERROR_FORMAT, NRRD "dimension: 17\nsizes: 1\nencoding: raw\n\n", "at most 16"},
        {"a.nrrd", VG_ERROR_FORMAT, NRRD "dimension: 2\nsizes: 2 0\nencoding: raw\n\n", "\"2 0\""},
        {"a.nrrd", VG_ERROR_UNSUPPORTED, NRRD "dimension: 5\nsizes: 1 1 1 2 2\nencoding: raw\n\nabcd",
         "only one axis"},
        {"a.nrrd", VG_ERROR_UNSUPPORTED,
         NRRD "dimension: 3\nsizes: 1 2 1\nkinds: domain list domain\nencoding: raw\n\nab",
         "first or the last"},
        {"a.nhdr", VG_ERROR_UNSUPPORTED, RAW_ROW "data file: LIST\na.raw\nb.raw\n", "several files"},
        {"a.mhd", VG_ERROR_UNSUPPORTED, META "ElementDataFile = s%03d.raw 1 2 1\n", "several files"},
        {"a.mhd", VG_ERROR_FORMAT, META "ElementDataFile =\n", "the name of a file"},
        {"a.mha", VG_ERROR_FORMAT, "hello\n", "not a MetaImage"},
        {"a.mha", VG_ERROR_FORMAT, META, "no \"ElementDataFile\""},
        {"a.mha", VG_ERROR_FORMAT, "NDims = 1\n" LOCAL, "no \"DimSize\""},
        {"a.mha", VG_ERROR_FORMAT, "ObjectType = Tube\n" META LOCAL "ab", "\"Tube\""},
        {"a.mha", VG_ERROR_FORMAT, META "Offset = 1\nOrigin = 2\n" LOCAL "ab", "contradicts itself"},
        {"a.mha", VG_ERROR_FORMAT, META "CompressedData = maybe\n" LOCAL "ab", "True or False"},
        {"a.mha", VG_ERROR_FORMAT, META "TransformMatrix = 1 0\n" LOCAL "ab", "1 number(s)"},
        {"a.mha", VG_ERROR_FORMAT, META "HeaderSize = 4\n" LOCAL "ab", "HeaderSize"},
        {"a.mha", VG_ERROR_FORMAT, "NDims = 5\nDimSize = 1\nElementType = MET_UCHAR\n" LOCAL, "at most 4"},
        {"a.mha", VG_ERROR_FORMAT, "NDims = 1\nDimSize = 1\nElementType = MET_STRING\n" LOCAL, "MET_STRING"},
        {"a.mha", VG_ERROR_UNSUPPORTED,
         "NDims = 4\nDimSize = 1 1 1 2\nElementNumberOfChannels = 2\nElementType = MET_UCHAR\n" LOCAL "abcd",
         "fourth axis"},
        {"a.mgz", VG_ERROR_UNSUPPORTED, "hello", "MGH files are not read"},
        {"a.dcm", VG_ERROR_UNSUPPORTED, "hello", "dcm2niix"},
        {"a.other", VG_ERROR_FORMAT, "hello", "not a NIfTI file"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        vg_nifti_geometry geometry = {.sform_code = 1};
        assert_false(
            vg_is_valid(vg_image_read(ctx, store(cases[i].name, cases[i].text).text, &geometry, NULL)));
        expect_error(ctx, cases[i].status, cases[i].name, cases[i].cause);
        assert_int_equal(geometry.sform_code, 0);
    }
    vg_image_read(ctx, NULL, NULL, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "NULL");
    vg_image_read(ctx, "a.mha", NULL, &(vg_image_read_options){.reserved[1] = 1});
    expect_error(ctx, VG_ERROR_ARGUMENT, "reserved");
}

static void a_file_beyond_a_limit_is_refused_before_memory_is_taken(void **state) {
    (void)state;
    enum { LONG = (4 << 20) + 1 };
    vg_context *ctx =
        vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1, .memory_limit = 4 << 20});
    const char *const encodings[] = {"raw", "gzip", "ascii"}, *const sizes[] = {
                                                                  "1000 1000 1000",
                                                                  "4294967296 4294967296 4294967296"};
    const file_bytes data = stream_of("ab", true);
    char *text = malloc(LONG);
    for (int i = 0; i < 2 * COUNT_OF(encodings); i++) {
        snprintf(text, LONG, NRRD "dimension: 3\nsizes: %s\nencoding: %s\n\n", sizes[i % 2], encodings[i / 2]);
        read_bytes(ctx, "a.nrrd", text, &data);
        expect_error(ctx, VG_ERROR_FORMAT, "truncated: the header claims");
    }
    snprintf(text, LONG, RAW_ROW "spacings: %02000d\n\nab", 1);
    read_text(ctx, "a.nrrd", text);
    expect_error(ctx, VG_ERROR_FORMAT, "\"spacings\"", "limit of 1023 bytes");
    memset(text, '#', LONG);
    vg_image_read(ctx, store_with("a.nrrd", NRRD, text, LONG).text, NULL, NULL);
    expect_error(ctx, VG_ERROR_FORMAT, "limit of 4194304 bytes");
    memset(text, '\n', LONG);
    vg_image_read(ctx, store_with("a.mha", "", text, LONG).text, NULL, NULL);
    expect_error(ctx, VG_ERROR_FORMAT, "limit of 4194304 bytes");
    vg_image_read(ctx, store_with("a.mha", META, "", 1).text, NULL, NULL);
    expect_error(ctx, VG_ERROR_FORMAT, "must be text");
    free(text);
    vg_context_destroy(ctx);
}

// ---- Writing ----

static const vg_nifti_geometry oblique = {
    .sform_code = 1, .sform = {{0.1, -1.1, 0.3, 9.7}, {0.2, 0.1, 3, -8}, {-0.7, 0, 0.4, 1e-3}}};

static void what_is_written_is_read_again_on_the_same_oblique_grid(void **state) {
    vg_context *ctx = *state;
    const char *const names[] = {"a.nrrd", "a.MHA"};
    for (int i = 0; i < COUNT_OF(names); i++)
        for (vg_dtype dtype = VG_F32; dtype <= VG_I64; dtype++) {
            // The larger ones take several blocks to interleave.
            const vg_shape shape = dtype % 2 ? VG_SHAPE(3, 20, 30, 41) : VG_SHAPE(1, 2, 3, 4);
            const vg_tensor volume = vg_randint(ctx, dtype, shape, 0, 200);
            assert_true(vg_image_write(volume, scratch_path(names[i]).text, &oblique, NULL));
            vg_nifti_geometry geometry;
            expect_identical(vg_image_read(ctx, scratch_path(names[i]).text, &geometry,
                                           &(vg_image_read_options){.dtype = dtype}),
                             volume);
            for (int k = 0; k < 12; k++)
                expect_near(geometry.sform[k / 4][k % 4], oblique.sform[k / 4][k % 4], 1e-15);
        }
}

static void a_picture_stays_two_dimensional(void **state) {
    vg_context *ctx = *state;
    const vg_nifti_geometry flat =
        geometry_of(ctx, store("a.mha", "NDims = 2\nDimSize = 2 1\nTransformMatrix = 0 1 1 0\n"
                                        "ElementType = MET_UCHAR\n" LOCAL "ab"));
    for (int64_t depth = 1; depth <= 2; depth++) {
        const vg_tensor mask = vg_zeros(ctx, VG_U8, VG_SHAPE(depth, 1, 2));
        vg_image_write(mask, scratch_path("b.mha").text, &flat, NULL);
        vg_image_write(mask, scratch_path("b.nrrd").text, &flat, NULL);
        const file_bytes metaimage = bytes_of_file(scratch_path("b.mha").text),
                         nrrd = bytes_of_file(scratch_path("b.nrrd").text);
        position_of(&metaimage, depth == 1 ? "\nTransformMatrix = 0 1 1 0\n" : "\nDimSize = 2 1 2\n");
        position_of(&nrrd, depth == 1 ? "\nspace directions: (0,1) (1,0)\n" : "\nsizes: 2 1 2\n");
    }
}

static void a_segmentation_has_a_segment_for_each_label_that_occurs_or_has_a_name(void **state) {
    vg_context *ctx = *state;
    const test_path path = scratch_path("a.seg.nrrd");
    const vg_tensor labels = tensor_of(ctx, VG_I32, VG_SHAPE(1, 1, 1, 3), VALUES(0, 1002, 1));
    const char *const names[] = {"background", "liver\nsizes: 9", NULL, "a\\b"};
    assert_true(
        vg_image_write(labels, path.text, &oblique, &(vg_image_write_options){names, .class_count = 4}));
    expect_identical(vg_image_read(ctx, path.text, NULL, &(vg_image_read_options){.dtype = VG_I32}), labels);
    const file_bytes file = bytes_of_file(path.text);
    position_of(&file, "Segment0_LabelValue:=1\nSegment0_Layer:=0\nSegment0_Name:=liver?sizes: 9\n");
    position_of(&file, "Segment1_LabelValue:=3\nSegment1_Layer:=0\nSegment1_Name:=a\\\\b\n");
    position_of(&file, "Segment2_Extent:=0 2 0 0 0 0\nSegment2_ID:=Segment_1002\nSegment2_LabelValue:=1002\n");

    vg_image_write(vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 1), 0.5), path.text, NULL, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "labels from 0 to 65535", "0.5");
    vg_image_write(vg_zeros(ctx, VG_U8, VG_SHAPE(2, 1, 1, 1)), path.text, NULL, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "one channel");
    vg_image_write(vg_randint(ctx, VG_I32, VG_SHAPE(1, 1, 9000), 0, 60000), path.text, NULL, NULL);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "limit of 4096");
    assert_memory_equal(bytes_of_file(path.text).data, file.data, file.size);
}

static void what_cannot_be_written_is_refused(void **state) {
    vg_context *ctx = *state;
    const vg_tensor voxel = vg_zeros(ctx, VG_U8, VG_SHAPE(1, 1, 1));
    const char *const names[] = {"no.mhd", "no.nhdr", "no.mgz"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_false(vg_image_write(voxel, scratch_path(names[i]).text, NULL, NULL));
        expect_error(ctx, VG_ERROR_UNSUPPORTED, names[i], ".nrrd");
        assert_int_not_equal(access(scratch_path(names[i]).text, F_OK), 0);
    }
    vg_image_write(voxel, scratch_path("no.mha").text, &(vg_nifti_geometry){.sform_code = 1}, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "no length");
    vg_image_write(voxel, scratch_path("absent/no.mha").text, NULL, NULL);
    expect_error(ctx, VG_ERROR_IO, "No such file");
    vg_image_write(voxel, scratch_path("no.nrrd").text, NULL, &(vg_image_write_options){.class_count = -1});
    expect_error(ctx, VG_ERROR_ARGUMENT, "class_count");
    assert_string_equal(vg_image_extension("A.SEG.NRRD"), ".seg.nrrd");
    assert_true(!vg_image_extension("a.gz") && !vg_image_extension(NULL) && !vg_is_dicom(NULL));
}

// ---- Files of other programs ----

// The sum weights each voxel by its position modulo 251, so that it notices a wrong order.
static void samples_give_what_simpleitk_and_pynrrd_read(void **state) {
    vg_context *ctx = *state;
    static const struct {
        const char *name;
        int64_t shape[4];
        double sum, diagonal[3], origin[3];
    } samples[] = {
        {"metaimage/2DMRI-T1_brain.mha", {1, 1, 256, 256}, 332672218, {-1, -1, 1}, {0, 0, 0}},
        {"metaimage/2D_2x2_square_object_at_(1,3).mhd", {1, 1, 6, 5}, 80, {-1, -1, 1}, {0, 0, 0}},
        {"metaimage/3DCT_lung_baseline_mask.mha",
         {1, 129, 157, 115},
         90867368,
         {-1.366, -1.366, 2.5},
         {153.827, 150.352, -1434.5}},
        {"metaimage/3DCT_lung_baseline_small.mha",
         {1, 64, 78, 57},
         -12536848243,
         {-2.732, -2.732, 5},
         {152.461, 148.986, -1432}},
        {"metaimage/fixed.mhd", {1, 1, 256, 256}, 332672218, {-1, -1, 1}, {0, 0, 0}},
        {"nrrd/BallBinary30x30x30.nhdr", {1, 30, 30, 30}, 464838984, {-1, -1, 1}, {0, 0, 0}},
        {"nrrd/BallBinary30x30x30.nrrd", {1, 30, 30, 30}, 464838984, {-1, -1, 1}, {0, 0, 0}},
        {"nrrd/BallBinary30x30x30_byteskip_minus_one.nhdr", {1, 30, 30, 30}, 464838984, {-1, -1, 1}, {0, 0, 0}},
        {"nrrd/BallBinary30x30x30_byteskip_minus_one_nifti.nhdr",
         {1, 30, 30, 30},
         464838984,
         {-1, -1, 1},
         {0, 0, 0}},
        {"nrrd/BallBinary30x30x30_gz.nrrd", {1, 30, 30, 30}, 464838984, {-1, -1, 1}, {0, 0, 0}},
        {"nrrd/BallBinary30x30x30_gz_byteskip_minus_one.nrrd",
         {1, 30, 30, 30},
         464838984,
         {-1, -1, 1},
         {0, 0, 0}},
        {"nrrd/BallBinary30x30x30_gz_lineskip.nrrd", {1, 30, 30, 30}, 464838984, {-1, -1, 1}, {0, 0, 0}},
        {"nrrd/test1d_ascii.nrrd", {1, 1, 1, 27}, 6930, {-1.0458, -1, 1}, {0, 0, 0}},
        {"nrrd/test2d_ascii.nrrd", {1, 1, 9, 3}, 6930, {-1.0458, -2, 1}, {0, 0, 0}},
        {"nrrd/test_customFields.nrrd", {1, 1, 1, 27}, 6930, {-1.0458, -1, 1}, {0, 0, 0}},
        {"nrrd/test_simple4d_raw.nrrd", {1, 1, 1, 1}, 0.769034266471863, {1.5, 1.5, 1}, {0, 0, 0}},
        {"slicer/CTChest4.nrrd",
         {1, 34, 128, 128},
         -75258569573,
         {3.046876, 3.046876, 10},
         {-193.09599, -216.396, -340.25}},
        {"slicer/Segmentation.seg.nrrd",
         {1, 34, 128, 128},
         187534612,
         {3.046876, 3.046876, 10},
         {-193.09599, -216.396, -340.25}},
        {"slicer/SegmentationOverlapping.seg.nrrd",
         {2, 34, 128, 128},
         189948051,
         {3.046876, 3.046876, 10},
         {-193.09599, -216.396, -340.25}},
    };
    for (int i = 0; i < COUNT_OF(samples); i++) {
        char name[128];
        snprintf(name, sizeof name, "data/formats/%s", samples[i].name);
        vg_nifti_geometry geometry;
        const vg_tensor image = vg_image_read(ctx, shared_path(name).text, &geometry, NULL);
        expect_shape(image, vg_shape_from(4, samples[i].shape));
        double *values = values_of(image), sum = 0;
        for (int64_t k = 0, count = vg_numel(image); k < count; k++) sum += values[k] * (double)(k % 251 + 1);
        free(values);
        vg_release(image);
        expect_near(sum, samples[i].sum, 1e-6);
        const double *d = samples[i].diagonal, *o = samples[i].origin;
        expect_affine(geometry, 1e-4, VALUES(d[0], 0, 0, o[0], 0, d[1], 0, o[1], 0, 0, d[2], o[2]));
    }
    const char *const refused[][2] = {
        {"data/formats/nrrd/BallBinary30x30x30_bz2.nrrd", "bzip2"},
        {"data/formats/nrrd/BallBinary30x30x30_byteskip_minus_five.nhdr", "byte skip"},
        {"data/formats/nrrd/BallBinary30x30x30_nifti.nhdr", "must be skipped"}};
    for (int i = 0; i < COUNT_OF(refused); i++) {
        vg_image_read(ctx, shared_path(refused[i][0]).text, NULL, NULL);
        expect_error(ctx, i ? VG_ERROR_FORMAT : VG_ERROR_UNSUPPORTED, refused[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_type_is_read_in_either_byte_order),
        CONTEXT_TEST(untidy_headers_read_like_clean_ones),
        CONTEXT_TEST(compressed_voxels_are_read_and_verified),
        CONTEXT_TEST(lines_are_skipped_before_decompression_and_bytes_after_it),
        CONTEXT_TEST(voxels_may_be_text),
        CONTEXT_TEST(channels_come_first_wherever_the_file_has_them),
        CONTEXT_TEST(each_world_is_turned_into_niftis),
        CONTEXT_TEST(a_file_without_directions_is_placed_by_its_spacings),
        CONTEXT_TEST(lengths_keep_their_unit),
        CONTEXT_TEST(the_sform_gives_way_only_if_it_contradicts_a_pixdim_that_was_set),
        CONTEXT_TEST(a_data_file_may_lie_in_the_headers_folder_or_below_and_nowhere_else),
        CONTEXT_TEST(a_faulty_file_is_refused_with_its_cause),
        CONTEXT_TEST(a_file_beyond_a_limit_is_refused_before_memory_is_taken),
        CONTEXT_TEST(what_is_written_is_read_again_on_the_same_oblique_grid),
        CONTEXT_TEST(a_picture_stays_two_dimensional),
        CONTEXT_TEST(a_segmentation_has_a_segment_for_each_label_that_occurs_or_has_a_name),
        CONTEXT_TEST(what_cannot_be_written_is_refused),
        CONTEXT_TEST(samples_give_what_simpleitk_and_pynrrd_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
