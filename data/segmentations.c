#include "data/segmentations.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "data/dataset.h"
#include "io/image/image.h"

// The header tells and not the name, since data sets for nnU-Net have such files renamed to NAME.nrrd.
static json_t *read_segments(vg_context *ctx, const char *path) {
    return vg_read_image_notes(&(vg_file){ctx, "dataset_read", path}).segments;
}

void vg_refuse_layers(vg_context *ctx, const vg_file_volume *labels) {
    if (!vg_ok(ctx) || labels->shape.dims[0] == 1) return;
    json_t *segments = read_segments(ctx, labels->path), *segment;
    const char *number, *above = NULL;
    json_object_foreach(segments, number, segment) {
        const json_t *layer = json_object_get(segment, "layer");
        if (!above && (layer ? json_integer_value(layer) > 0 : strcmp(number, "0") != 0))
            above = vg_case_text(segment, "name");
    }
    if (above)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                "%s has %" PRId64
                " layers of segments, which may overlap, and \"%s\" is not in the first; labels need "
                "one class for each voxel, so export it from 3D Slicer as a labelmap",
                labels->path, labels->shape.dims[0], above);
    json_decref(segments);
}

// With column `replaced` taken from `other`, if it is 0 to 2.
static double determinant(double affine[3][4], int replaced, const double other[3]) {
    double m[3][3], sum = 0;
    for (int row = 0; row < 3; row++)
        for (int column = 0; column < 3; column++)
            m[row][column] = column == replaced ? other[row] : affine[row][column];
    for (int i = 0; i < 3; i++)
        sum += m[0][i] * (m[1][(i + 1) % 3] * m[2][(i + 2) % 3] - m[1][(i + 2) % 3] * m[2][(i + 1) % 3]);
    return sum;
}

// The voxel of `whole` that is nearest to the box's first, as x, y, z, by Cramer's rule. False unless all of
// the box then lies inside.
static bool find_corner(const vg_file_volume *box, const vg_file_volume *whole, int64_t corner[3]) {
    double affine[3][4], apart[3];
    vg_nifti_affine(&whole->geometry, affine);
    for (int row = 0; row < 3; row++) apart[row] = box->geometry.sform[row][3] - affine[row][3];
    for (int axis = 0; axis < 3; axis++) {
        const double index = round(determinant(affine, axis, apart) / determinant(affine, -1, apart));
        if (!(index >= 0 && index <= (double)(whole->shape.dims[3 - axis] - box->shape.dims[3 - axis])))
            return false;
        corner[axis] = (int64_t)index;
    }
    return true;
}

void vg_uncrop_segmentation(vg_context *ctx, vg_file_volume *labels, const vg_file_volume *whole) {
    const int64_t *box = labels->shape.dims + 1, *size = whole->shape.dims + 1;
    int64_t corner[3];
    if (!vg_ok(ctx) || labels->shape.dims[0] != 1 || memcmp(box, size, 3 * sizeof *box) == 0 ||
        (whole->geometry.sform_code <= 0 && whole->geometry.qform_code <= 0) ||
        !find_corner(labels, whole, corner))
        return;
    json_t *segments = read_segments(ctx, labels->path);
    const bool has_segments = json_object_size(segments) > 0;
    json_decref(segments);
    if (!has_segments) return;
    const vg_dtype dtype = vg_dtype_of(labels->values);
    const vg_shape shape = VG_SHAPE(1, size[0], size[1], size[2]);
    const vg_tensor padded = vg_host_zeros(ctx, "dataset_read", dtype, shape);
    const char *from = vg_host_data(labels->values);
    char *to = vg_host_data(padded);
    const int64_t bytes = vg_dtype_size(dtype);
    for (int64_t z = 0; from && to && z < box[0]; z++)
        for (int64_t y = 0; y < box[1]; y++)
            memcpy(to + (((z + corner[2]) * size[1] + y + corner[1]) * size[2] + corner[0]) * bytes,
                   from + (z * box[1] + y) * box[2] * bytes, (size_t)(box[2] * bytes));
    vg_release(labels->values);
    labels->values = padded;
    labels->shape = shape;
    double(*sform)[4] = labels->geometry.sform;
    for (int row = 0; row < 3; row++)
        for (int axis = 0; axis < 3; axis++) sform[row][3] -= sform[row][axis] * (double)corner[axis];
}
