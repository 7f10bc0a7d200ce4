// Writes NRRD as ITK does, but with any channels on the last axis, where a tensor has them in memory.
#include <inttypes.h>

#include "io/nrrd/nrrd.h"

// Seventeen digits give the same double again.
static void write_vector(vg_output *output, const double *values, int count) {
    for (int i = 0; i < count; i++) vg_output_print(output, "%s%.17g", i ? "," : " (", values[i]);
    vg_output_print(output, ")");
}

void vg_nrrd_write_fields(vg_output *output, const vg_shape *shape, vg_dtype dtype, const vg_lps_grid *grid) {
    static const char *const types[] = {[VG_F32] = "float",
                                        [VG_F64] = "double",
                                        [VG_U8] = "unsigned char",
                                        [VG_I32] = "int",
                                        [VG_I64] = "long long int"};
    const int axes = grid->axes;
    const bool has_channels = shape->dims[0] > 1;
    vg_output_print(output, "NRRD0004\ntype: %s\ndimension: %d\n", types[vg_type_in_files(dtype)],
                    axes + has_channels);
    if (axes == 3)
        vg_output_print(output, "space: left-posterior-superior\nsizes:");
    else
        vg_output_print(output, "space dimension: %d\nsizes:", axes);
    for (int axis = 0; axis < axes + has_channels; axis++)
        vg_output_print(output, " %" PRId64, shape->dims[axis < axes ? 3 - axis : 0]);
    vg_output_print(output, "\nspace directions:");
    for (int axis = 0; axis < axes; axis++) write_vector(output, grid->steps[axis], axes);
    vg_output_print(output, "%s\nkinds:", has_channels ? " none" : "");
    for (int axis = 0; axis < axes + has_channels; axis++)
        vg_output_print(output, axis < axes ? " domain" : " list");
    if (grid->units == VG_METRES || grid->units == VG_MICRONS)
        for (int axis = 0; axis < axes; axis++)
            vg_output_print(output, "%s \"%s\"",
                            axis ? "" : "\nspace units:", grid->units == VG_METRES ? "m" : "um");
    vg_output_print(output, "\nendian: little\nencoding: gzip\nspace origin:");
    write_vector(output, grid->origin, axes);
    vg_output_print(output, "\n");
}

void vg_nrrd_write_voxels(vg_output *output, const vg_array *volume) {
    vg_output_print(output, "\n");
    vg_output_begin_stream(output, VG_STREAM_GZIP);
    vg_output_write_array(output, volume);
    vg_output_end_stream(output);
}
