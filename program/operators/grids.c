// GridSample and AffineGrid. An image becomes a volume of one slice, in which z = 0 reads that slice.
#include "core/arithmetic.h"
#include "program/operators.h"

typedef enum filter { LINEAR, NEAREST, CUBIC } filter;

static vg_tensor sample_image(vg_tensor volume, vg_tensor grid, const vg_grid_sample_options *options) {
    vg_shape shape = vg_shape_of(grid);
    grid = vg_reshape(vg_pad(grid, (int64_t[]){0, 1}, 2, NULL),
                      VG_SHAPE(shape.dims[0], 1, shape.dims[1], shape.dims[2], 3));
    return vg_from_volume(vg_grid_sample(volume, grid, options), 4);
}

// The cubic filter with a = -0.75 at the distance |fraction - tap|, for a tap from -1 to 2.
static vg_tensor cubic_weight(vg_tensor fraction, int tap) {
    static const double near[] = {1.25, -2.25, 0, 1}, far[] = {-0.75, 3.75, -6, 3};
    const double *terms = tap == 0 || tap == 1 ? near : far;
    vg_tensor distance = vg_sub_scalar(fraction, tap);
    if (tap > 0) distance = vg_neg(distance);
    vg_tensor sum = vg_add_scalar(vg_mul_scalar(distance, terms[0]), terms[1]);
    for (int i = 2; i < 4; i++) sum = vg_add_scalar(vg_mul(sum, distance), terms[i]);
    return sum;
}

// A weighted sum of sixteen nearest samples, each of which is padded on its own.
static vg_tensor sample_cubic(vg_context *ctx, vg_tensor volume, vg_tensor grid,
                              vg_grid_sample_options options) {
    vg_shape size = vg_shape_of(volume), shape = vg_shape_of(grid);
    vg_tensor weights[2][4], places[2][4], sum = VG_NONE;
    for (int k = 0; k < 2; k++) {
        double side = (double)size.dims[4 - k], middle = (side - 1) / 2,
               half = options.align_corners ? middle : side / 2;
        vg_tensor position = vg_add_scalar(vg_mul_scalar(vg_slice(grid, 3, k, k + 1, 1), half), middle);
        vg_tensor whole = vg_floor(position);
        vg_tensor fraction =
            vg_reshape(vg_sub(position, whole), VG_SHAPE(shape.dims[0], 1, shape.dims[1], shape.dims[2]));
        for (int tap = -1; tap <= 2; tap++) {
            weights[k][tap + 1] = cubic_weight(fraction, tap);
            places[k][tap + 1] = vg_mul_scalar(vg_add_scalar(whole, tap - middle), half > 0 ? 1 / half : 0);
        }
    }
    options.nearest = true;
    for (int i = 0; i < 16; i++) {
        vg_tensor at = vg_cat(ctx, (vg_tensor[]){places[0][i % 4], places[1][i / 4]}, 2, 3);
        vg_tensor term =
            vg_mul(sample_image(volume, at, &options), vg_mul(weights[0][i % 4], weights[1][i / 4]));
        sum = i ? vg_add(sum, term) : term;
    }
    return sum;
}

static vg_tensor grid_sample(vg_execution *run) {
    const vg_instruction *node = run->instruction;
    vg_tensor x = vg_operand(run, 0), grid = vg_operand(run, 1);
    filter mode = (filter)vg_choice_attribute(node, "mode", VG_CHOICES("linear", "nearest", "cubic"));
    vg_grid_sample_options options = {
        mode == NEAREST,
        (vg_grid_padding)vg_choice_attribute(node, "padding_mode", VG_CHOICES("zeros", "border", "reflection")),
        .align_corners = vg_int_attribute(node, "align_corners", 0)};
    vg_shape size = vg_shape_of(x), shape = vg_shape_of(grid);
    if (size.rank == 5 && mode != CUBIC) return vg_grid_sample(x, grid, &options);
    if (size.rank != 4 || shape.rank != 4 || shape.dims[3] != 2)
        return vg_refuse(run, VG_ERROR_UNSUPPORTED,
                         "takes images, or volumes unless it is cubic, but has %s and grid %s",
                         vg_show_shape(&size).text, vg_show_shape(&shape).text);
    x = vg_as_volume(run, x);
    return mode == CUBIC ? sample_cubic(run->ctx, x, grid, options) : sample_image(x, grid, &options);
}

static vg_tensor affine_grid(vg_execution *run) {
    vg_tensor theta = vg_operand(run, 0);
    vg_ints sizes = vg_ints_operand(run, 1);
    bool align_corners = vg_int_attribute(run->instruction, "align_corners", 0);
    if (sizes.count != 4) return vg_affine_grid(theta, vg_shape_of_ints(run, &sizes), align_corners);
    // The matrix [N, 2, 3] gets a column and a row of zeros for z.
    const int64_t *size = sizes.items;
    vg_tensor columns[] = {vg_pad(vg_slice(theta, 2, 0, 2, 1), (int64_t[]){0, 1}, 2, NULL),
                           vg_slice(theta, 2, 2, INT64_MAX, 1)};
    theta = vg_pad(vg_cat(run->ctx, columns, 2, 2), (int64_t[]){0, 0, 0, 1}, 4, NULL);
    vg_tensor grid = vg_affine_grid(theta, VG_SHAPE(size[0], size[1], 1, size[2], size[3]), align_corners);
    return vg_reshape(vg_slice(grid, 4, 0, 2, 1), VG_SHAPE(size[0], size[2], size[3], 2));
}

const vg_operator vg_grid_operators[] = {
    {"GridSample", grid_sample, 2, 2, 0, "align_corners mode padding_mode ", .since = 20},
    {"AffineGrid", affine_grid, 2, 2, 0, "align_corners ", 1 << 1, .since = 20},
    {0}};
