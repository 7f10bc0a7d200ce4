// Writes an .mha as ITK does: a header, and the voxels as one zlib stream with their channels interleaved.
#include <inttypes.h>

#include "core/arithmetic.h"
#include "core/types/convert.h"
#include "io/metaimage/metaimage.h"

// Seventeen digits give the same double again. The format has no metres, so those become millimetres.
static void write_geometry(vg_output *output, const vg_lps_grid *grid) {
    const double scale = grid->units == VG_METRES ? 1e3 : 1;
    vg_output_print(output, "TransformMatrix =");
    for (int axis = 0; axis < grid->axes; axis++)
        for (int row = 0; row < grid->axes; row++)
            vg_output_print(output, " %.17g", grid->steps[axis][row] / vg_step_length(grid->steps[axis]));
    vg_output_print(output, "\nOffset =");
    for (int axis = 0; axis < grid->axes; axis++) vg_output_print(output, " %.17g", scale * grid->origin[axis]);
    vg_output_print(output, "\nElementSpacing =");
    for (int axis = 0; axis < grid->axes; axis++)
        vg_output_print(output, " %.17g", scale * vg_step_length(grid->steps[axis]));
    vg_output_print(output, "\n%s", grid->units == VG_MICRONS ? "DistanceUnits = um\n" : "");
}

// A block of voxels at a time, so that no second copy of the volume is needed.
static void write_interleaved(vg_output *output, const vg_array *volume, int64_t channels) {
    enum { BLOCK_ELEMENTS = 1 << 15 };
    vg_context *ctx = output->file.ctx;
    if (!vg_ok(ctx)) return;
    vg_array planar = vg_array_on_host(ctx, output->file.caller, volume, vg_type_in_files(volume->dtype));
    const int64_t voxels = vg_array_numel(volume) / channels, block = vg_ceil_div(BLOCK_ELEMENTS, channels),
                  voxel_bytes = channels * vg_dtype_size(vg_type_in_files(volume->dtype));
    void *buffer = vg_ok(ctx) ? vg_take_data(ctx, block * voxel_bytes, output->file.caller) : NULL;
    const vg_strided source = {vg_array_data(&planar), planar.dtype, 1}, target = {buffer, planar.dtype, 1};
    for (int64_t first = 0; first < voxels && vg_ok(ctx); first += block) {
        const int64_t count = vg_min(block, voxels - first);
        for (int64_t c = 0; c < channels; c++)
            vg_convert(vg_strided_at(target, c, channels), vg_strided_at(source, c * voxels + first, 1), count);
        vg_output_write(output, buffer, count * voxel_bytes);
    }
    if (buffer) vg_give_data(ctx, buffer, block * voxel_bytes);
    vg_array_drop(ctx, &planar);
}

// ITK needs the length of the stream. It is known only afterwards, so its line has room for any number.
static void write_stream_length(vg_output *output, int64_t bytes) {
    vg_output_print(output, "CompressedDataSize = %19" PRId64 "\n", bytes);
}

void vg_metaimage_write(vg_output *output, const vg_array *volume, const vg_shape *shape,
                        const vg_lps_grid *grid) {
    static const char *const types[] = {[VG_F32] = "MET_FLOAT",
                                        [VG_F64] = "MET_DOUBLE",
                                        [VG_U8] = "MET_UCHAR",
                                        [VG_I32] = "MET_INT",
                                        [VG_I64] = "MET_LONG_LONG"};
    const int64_t channels = shape->dims[0];
    vg_output_print(output,
                    "ObjectType = Image\nNDims = %d\nBinaryData = True\nBinaryDataByteOrderMSB = False\n"
                    "CompressedData = True\n",
                    grid->axes);
    const int64_t length_line = output->position;
    write_stream_length(output, 0);
    write_geometry(output, grid);
    vg_output_print(output, "DimSize =");
    for (int axis = 0; axis < grid->axes; axis++) vg_output_print(output, " %" PRId64, shape->dims[3 - axis]);
    if (channels > 1) vg_output_print(output, "\nElementNumberOfChannels = %" PRId64, channels);
    vg_output_print(output, "\nElementType = %s\nElementDataFile = LOCAL\n",
                    types[vg_type_in_files(volume->dtype)]);
    const int64_t start = output->position;
    vg_output_begin_stream(output, VG_STREAM_ZLIB);
    if (channels > 1)
        write_interleaved(output, volume, channels);
    else
        vg_output_write_array(output, volume);
    vg_output_end_stream(output);
    const int64_t bytes = output->position - start;
    output->position = length_line;
    write_stream_length(output, bytes);
}
