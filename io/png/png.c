// Writes a PNG as three chunks: its header, its rows in one zlib stream, and its end.
#include "voxgrad/png.h"

#include <string.h>
#include <zlib.h>

#include "core/arithmetic.h"
#include "core/tensor/tensor.h"
#include "io/output.h"

enum { LARGEST_SIDE = 16384, GREY = 0, COLOUR = 2 };

// Memory is little-endian, as io/file.h asserts.
static uint32_t big_endian(uint32_t value) {
    return __builtin_bswap32(value);
}

static void write_chunk(vg_output *output, const char *kind, const void *data, uLong bytes) {
    uint32_t length = big_endian((uint32_t)bytes);
    uint32_t checksum = big_endian((uint32_t)crc32(crc32(0, (const Bytef *)kind, 4), data, (uInt)bytes));
    vg_output_write(output, &length, 4);
    vg_output_write(output, kind, 4);
    vg_output_write(output, data, (int64_t)bytes);
    vg_output_write(output, &checksum, 4);
}

static void write_rows(vg_output *output, const vg_array *pixels) {
    vg_context *ctx = output->file.ctx;
    int64_t height = pixels->shape.dims[0], row = vg_array_numel(pixels) / height, plain = height * (row + 1);
    uLong packed = compressBound((uLong)plain);
    int64_t bytes = plain + (int64_t)packed;
    Bytef *rows = vg_ok(ctx) ? vg_take_data(ctx, bytes, output->file.caller) : NULL;
    if (!rows) return;
    for (int64_t y = 0; y < height; y++) {
        rows[y * (row + 1)] = 0; // no filter
        memcpy(rows + y * (row + 1) + 1, (const char *)vg_array_data(pixels) + y * row, (size_t)row);
    }
    if (compress(rows + plain, &packed, rows, (uLong)plain) == Z_OK)
        write_chunk(output, "IDAT", rows + plain, packed);
    else
        vg_file_fail(&output->file, VG_ERROR_MEMORY, "out of memory for compressing");
    vg_give_data(ctx, rows, bytes);
}

bool vg_png_write(vg_tensor pixels, const char *path) {
    vg_file file = {pixels.context, "png_write", path};
    const vg_slot *slot = vg_use(file.ctx, pixels, file.caller, "pixels");
    if (!slot || !vg_check_path(&file)) return false;
    vg_shape shape = slot->array.shape;
    bool coloured = shape.rank == 3 && shape.dims[2] == 3;
    if (slot->array.dtype != VG_U8 || (shape.rank != 2 && !coloured) || vg_shape_numel(&shape) == 0 ||
        vg_max(shape.dims[0], shape.dims[1]) > LARGEST_SIDE)
        return vg_file_fail(&file, VG_ERROR_SHAPE,
                            "pixels must be u8 [H,W] or [H,W,3] with sides from 1 to %d, but are %s %s",
                            LARGEST_SIDE, vg_dtype_name(slot->array.dtype), vg_show_shape(&shape).text);
    unsigned char header[13] = {[8] = 8, [9] = coloured ? COLOUR : GREY};
    const uint32_t sides[] = {big_endian((uint32_t)shape.dims[1]), big_endian((uint32_t)shape.dims[0])};
    memcpy(header, sides, sizeof sides);

    vg_array planar = vg_array_on_host(file.ctx, file.caller, &slot->array, VG_U8);
    vg_output output;
    vg_output_open(&output, &file, false);
    vg_output_write(&output, "\x89PNG\r\n\x1A\n", 8);
    write_chunk(&output, "IHDR", header, sizeof header);
    if (planar.buffer) write_rows(&output, &planar);
    write_chunk(&output, "IEND", "", 0);
    vg_array_drop(file.ctx, &planar);
    return vg_output_close(&output);
}
