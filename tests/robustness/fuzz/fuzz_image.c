// An input is a byte that chooses the format and the type to read, then a header, and the data file that it may
// name. What can be read must be written and read again with the same shape.
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "tests/robustness/fuzz/harness.h"

enum { NRRD, NHDR, MHA, MHD, FORMATS };
static const char *const names[FORMATS] = {"own/a.nrrd", "own/a.nhdr", "own/a.mha", "own/a.mhd"};

// Without compression, so that a mutation changes the content rather than breaks the stream.
static bytes in_zlib_stream(const char *content) {
    static unsigned char stream[64];
    uLongf size = sizeof stream;
    require(compress2(stream, &size, (const Bytef *)content, strlen(content), 0) == Z_OK);
    return (bytes){stream, size};
}

static void add_written(int format, vg_tensor volume, const char *path) {
    const vg_nifti_geometry geometry = {.spacing = {0.5, 1, 2}, .qform_code = 1, .quaternion = {0.5, 0.5, 0}};
    require(vg_image_write(volume, path, &geometry,
                           &(vg_image_write_options){(const char *[]){"a", "b"}, .class_count = 2}));
    add_seed(format, bytes_of_file(path), NO_BYTES);
}

void prepare(vg_context *ctx) {
    require(mkdir("own", 0700) == 0);
    for (vg_dtype dtype = VG_F32; dtype <= VG_I64; dtype++) {
        vg_tensor volume = vg_randint(ctx, dtype, VG_SHAPE(1 + dtype % 2, 2, 3, 2), 0, 3);
        add_written(NRRD + FORMATS * (int)dtype, volume, dtype % 2 ? "seed.nrrd" : "seed.seg.nrrd");
        add_written(MHA + FORMATS * (int)dtype, volume, "seed.mha");
    }
    add_seed(
        NRRD,
        bytes_of_text("NRRD0005\r\ntype: float\ndimension: 3\nsizes: 2 2 1\nkinds: list domain "
                      "domain\nspacings: nan 2 3\n"
                      "axis mins: 0 1 2\naxis maxs: 1 2 3\ncenters: ??? node cell\nunits: \"\" \"um\" \"um\"\n"
                      "encoding: ascii\n\n1 2.5 3 4"),
        NO_BYTES);
    add_seed(
        NRRD,
        bytes_of_text("NRRD0004\ntype: uchar\ndimension: 4\nsizes: 2 1 1 2\nspace: RAS\nspace origin: (1,2,3)\n"
                      "space directions: none (1,0,0) (0,1,0) (0,0,1)\nencoding: raw\nSegment0_Name:=a\\nb\n"
                      "Segment1_Name:=c\nSegment1_Layer:=1\nSegment1_LabelValue:=2\n\nabcd"),
        NO_BYTES);
    add_seed(NHDR,
             bytes_of_text(
                 "NRRD0004\ntype: short\nendian: big\ndimension: 1\nsizes: 2\nencoding: raw\nline skip: 1\n"
                 "byte skip: 1\ndata file: data\n"),
             bytes_of_text("line\n.abcd"));
    add_seed(
        NHDR,
        bytes_of_text(
            "NRRD0004\ntype: int8\ndimension: 1\nsizes: 2\nencoding: gzip\nbyte skip: -1\ndata file: ./data\n"),
        in_zlib_stream("abcd"));
    add_seed(
        MHD,
        bytes_of_text(
            "NDims = 2\nDimSize = 2 1\nElementNumberOfChannels = 2\nElementType = MET_CHAR\nHeaderSize = -1\n"
            "ElementSize = 1 2\nElementDataFile = data\n"),
        bytes_of_text("..abcd"));
    add_seed(
        MHD,
        bytes_of_text("NDims = 4\nDimSize = 1 1 1 2\nElementType = MET_USHORT\nElementByteOrderMSB = True\n"
                      "CompressedData = True\nElementDataFile = data\n"),
        in_zlib_stream("abcd"));
}

static void write_and_read_again(vg_context *ctx, vg_tensor image, const vg_nifti_geometry *geometry,
                                 const char *path) {
    if (!check_outcome(ctx, vg_image_write(image, path, geometry, NULL))) return;
    vg_tensor again = vg_image_read(ctx, path, NULL, &(vg_image_read_options){.dtype = vg_dtype_of(image)});
    // A step that is barely a double may be none once it is split into a direction and a length.
    require(vg_ok(ctx) ? vg_shape_equal(vg_shape_of(again), vg_shape_of(image))
                       : strstr(vg_error_message(ctx), "which is no") != NULL);
    check_tensor(ctx, again);
}

void try_input(vg_context *ctx, bytes input) {
    const unsigned mode = take_byte(&input);
    const char *path = names[mode % FORMATS];
    write_file(path, take_part(&input));
    write_file("own/data", input);
    vg_nifti_geometry geometry;
    vg_tensor image = vg_image_read(
        ctx, path, &geometry, &(vg_image_read_options){.dtype = (vg_dtype)(mode / FORMATS % (VG_I64 + 1))});
    if (!check_outcome(ctx, vg_is_valid(image))) return;
    if (mode & 128) write_and_read_again(ctx, image, &geometry, mode & 64 ? "copy.mha" : "copy.nrrd");
    check_tensor(ctx, image);

    // As labels, its segments are read too, and it may be padded to the grid of the scan.
    vg_dataset *pair = vg_dataset_open(ctx, "seed.mha", &(vg_dataset_options){.labels = path});
    if (!check_outcome(ctx, pair)) return;
    touch_text(vg_dataset_class_name(pair, 1));
    check_tensor(ctx, vg_dataset_read(ctx, pair, 0).labels);
    vg_dataset_destroy(pair);
}
