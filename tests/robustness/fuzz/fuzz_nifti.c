// An input is a byte that chooses the names and the type to read, then a file, or the two halves of a pair.
#include <string.h>
#include <zlib.h>

#include "tests/robustness/fuzz/harness.h"

enum { SINGLE, PAIR, GZIPPED_PAIR, MIXED_PAIR, LAYOUTS, BY_IMAGE = LAYOUTS, DTYPE_STEP = 2 * LAYOUTS };
static const char *const names[LAYOUTS][2] = {
    {"a.nii", NULL}, {"b.hdr", "b.img"}, {"c.hdr.gz", "c.img.gz"}, {"D.HDR", "D.IMG.GZ"}};

// Offsets of the standard's fields.
enum { DIM_1 = 40, DATATYPE_1 = 70, VOX_OFFSET_1 = 108, MAGIC_1 = 344, VOXELS_1 = 352 };
enum { MAGIC_2 = 4, DIM_2 = 16, VOX_OFFSET_2 = 168, VOXELS_2 = 544 };

// Without compression, so that a mutation changes a field rather than breaks the stream.
static bytes gzipped(bytes content) {
    gzFile file = gzopen("stored.gz", "wb0");
    require(gzwrite(file, content.data, (unsigned)content.size) == (int)content.size && gzclose(file) == Z_OK);
    return bytes_of_file("stored.gz");
}

static bytes written(vg_tensor volume, const char *path) {
    const vg_nifti_geometry geometry = {.spacing = {0.5, 1, 2}, .qform_code = 1, .quaternion = {0.5, 0.5, 0}};
    require(vg_nifti_write(volume, path, &geometry));
    return bytes_of_file(path);
}

static void add_pairs(bytes single, size_t magic, size_t offset, size_t offset_bytes, size_t voxels) {
    single.data[magic + 1] = 'i';
    memset(single.data + offset, 0, offset_bytes);
    const bytes header = {single.data, voxels}, image = {single.data + voxels, single.size - voxels};
    add_seed(PAIR, header, image);
    add_seed(GZIPPED_PAIR + BY_IMAGE, gzipped(header), gzipped(image));
    add_seed(MIXED_PAIR, header, gzipped(image));
}

static void swap_fields(unsigned char *field, int size, int count) {
    for (; count > 0; count--, field += size)
        for (int i = 0; i < size / 2; i++) {
            unsigned char low = field[i];
            field[i] = field[size - 1 - i];
            field[size - 1 - i] = low;
        }
}

void prepare(vg_context *ctx) {
    for (vg_dtype dtype = VG_F32; dtype <= VG_I64; dtype++) {
        vg_tensor volume = vg_randint(ctx, dtype, VG_SHAPE(1 + dtype % 2, 2, 3, 2), 0, 200);
        add_seed(SINGLE + DTYPE_STEP * (int)dtype, written(volume, "seed.nii"), NO_BYTES);
        add_seed(SINGLE, written(volume, "seed.nii.gz"), NO_BYTES);
    }
    bytes first = bytes_of_file("seed.nii"), big_endian = bytes_of_file("seed.nii");
    add_seed(SINGLE, gzipped(first), NO_BYTES);
    add_pairs(first, MAGIC_1, VOX_OFFSET_1, 4, VOXELS_1);
    swap_fields(big_endian.data, 4, 1);
    swap_fields(big_endian.data + DIM_1, 2, 8);
    swap_fields(big_endian.data + DATATYPE_1, 2, 2);
    swap_fields(big_endian.data + VOX_OFFSET_1, 4, 3);
    add_seed(SINGLE, big_endian, NO_BYTES);

    // Only a long row is written as NIfTI-2, so it is cut short afterwards.
    const int64_t row = 16;
    vg_tensor long_row = vg_zeros(ctx, VG_U8, VG_SHAPE(1, 1, 1 << 15));
    add_seed(SINGLE, written(long_row, "seed.nii.gz"), NO_BYTES);
    bytes second = {written(long_row, "seed.nii").data, VOXELS_2 + row};
    memcpy(second.data + DIM_2 + sizeof row, &row, sizeof row);
    add_seed(SINGLE, second, NO_BYTES);
    add_pairs(second, MAGIC_2, VOX_OFFSET_2, 8, VOXELS_2);
}

void try_input(vg_context *ctx, bytes input) {
    unsigned mode = take_byte(&input);
    const char *const *files = names[mode % LAYOUTS];
    write_file(files[0], files[1] ? take_part(&input) : input);
    if (files[1]) write_file(files[1], input);
    vg_nifti_geometry geometry;
    const vg_nifti_read_options options = {.dtype = (vg_dtype)(mode / DTYPE_STEP % (VG_I64 + 1))};
    check_tensor(ctx, vg_nifti_read(ctx, files[files[1] && mode & BY_IMAGE], &geometry, &options));
    double affine[3][4], spacing[3];
    vg_nifti_affine(&geometry, affine);
    vg_voxel_size(&geometry, spacing);
}
