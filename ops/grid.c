// Sampling a volume at the positions of a grid, and the grid of an affine map.
#include "core/options.h"
#include "ops/shapes.h"

enum { INPUT, GRID };

// Up to here f32 holds every voxel's coordinate.
enum { LONGEST_AXIS = 1 << 24 };

static bool check_shapes(const vg_op *op) {
    if (!vg_check_volume(op)) return false;
    const vg_shape *input = &op->in[INPUT].shape, *grid = &op->in[GRID].shape;
    if (vg_max(input->dims[2], vg_max(input->dims[3], input->dims[4])) > LONGEST_AXIS ||
        vg_volume(input->dims + 2) > INT32_MAX)
        return vg_fail(
            op->ctx, VG_ERROR_SHAPE,
            "grid_sample: input is %s, but D, H and W may be at most 2^24 each, and below 2^31 together",
            vg_show_shape(input).text);
    return (grid->rank == 5 && grid->dims[0] == input->dims[0] && grid->dims[4] == 3) ||
           vg_fail(op->ctx, VG_ERROR_SHAPE,
                   "grid_sample: grid must be [N,D,H,W,3] with the N of input %s, but is %s",
                   vg_show_shape(input).text, vg_show_shape(grid).text);
}

static void backward(vg_step *step) {
    vg_call call = {VG_KERNEL_GRID_SAMPLE_GRAD, .in = {step->grad, step->saved[GRID], step->saved[INPUT]},
                    .params = step->attributes->params, .gives_gradient = true};
    for (int i = 0; i < 2; i++)
        if (step->needs[i]) call.out[i] = step->input_grads[i];
    const char *algorithm = vg_run(step->ctx, step->name, &call);
    for (int i = 0; i < 2; i++)
        if (call.out[i].buffer) step->input_grads[i] = call.out[i], step->algorithms[i] = algorithm;
}

vg_tensor vg_grid_sample(vg_tensor input, vg_tensor grid, const vg_grid_sample_options *options) {
    static const vg_op_rule rule = {
        "grid_sample", backward, {{"input", VG_INPUT_REAL}, {"grid", VG_INPUT_REAL}}};
    vg_grid_sample_options given = options ? *options : (vg_grid_sample_options){0};
    vg_op op;
    if (!vg_op_begin(&op, &rule, (vg_tensor[]){input, grid}, 2) ||
        !VG_CHECK_RESERVED(op.ctx, rule.name, &given) ||
        !vg_check_int(op.ctx, rule.name, "padding", given.padding, VG_GRID_ZEROS, VG_GRID_REFLECTION) ||
        !check_shapes(&op))
        return vg_op_failed(&op);
    op.attributes.params.grid = (vg_grid_sampling){given.padding, given.nearest, given.align_corners};
    op.saved[GRID] = op.in[GRID];
    // Without positions, the lack of an input tells dispatch that the gradients are zeros.
    if (op.sources[GRID] && vg_array_numel(&op.in[GRID]) > 0) op.saved[INPUT] = op.in[INPUT];
    const int64_t *size = op.in[GRID].shape.dims;
    vg_shape shape = VG_SHAPE(size[0], op.in[INPUT].shape.dims[1], size[1], size[2], size[3]);
    return vg_op_finish_with(&op, (vg_call){VG_KERNEL_GRID_SAMPLE, .in = {op.in[INPUT], op.in[GRID]},
                                            .out = {vg_array_spec(op.in[INPUT].dtype, shape)}});
}

// ---- Affine grids ----

// The positions of the voxels along one axis of [N, D, H, W, 3], in a shape that broadcasts to that.
static vg_tensor positions_along(const vg_op *op, int axis, int64_t count, bool align_corners) {
    vg_array wide = vg_array_spec(VG_F64, VG_SHAPE(1, 1, 1, 1, 1));
    wide.shape.dims[axis] = count;
    if (!vg_ok(op->ctx) || !vg_array_allocate(op->ctx, op->rule->name, &wide)) return vg_op_failed(op);
    double *values = vg_array_data(&wide);
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)(2 * i + 1 - count) / (double)vg_max(1, count - align_corners);
    vg_array positions = vg_array_as(op->ctx, op->rule->name, &wide, op->in[0].dtype, VG_PLANAR);
    vg_array_drop(op->ctx, &wide);
    return vg_tensor_adopt(op->ctx, positions, NULL);
}

static vg_tensor column_of(vg_tensor theta, int column) {
    return vg_reshape(vg_slice(theta, 2, column, column + 1, 1),
                      VG_SHAPE(vg_shape_of(theta).dims[0], 1, 1, 1, 3));
}

// The grid is a sum of one term for each axis. That is not left to a matrix product, which a GPU may round to
// 10 bits. Both parts of the last sum have whole rows [W, 3], so that it runs along those and not along
// triples.
vg_tensor vg_affine_grid(vg_tensor theta, vg_shape size, bool align_corners) {
    static const vg_op_rule rule = {"affine_grid", NULL, {{"theta", VG_INPUT_REAL}}};
    vg_op op;
    if (!vg_op_begin(&op, &rule, &theta, 1) || !vg_check_shape(op.ctx, rule.name, &size))
        return vg_op_failed(&op);
    if (size.rank != 5 || vg_shape_span(&size, 2, 5) == 0)
        vg_fail(op.ctx, VG_ERROR_SHAPE,
                "affine_grid: size must be [N,C,D,H,W] with D, H and W at least 1, but is %s",
                vg_show_shape(&size).text);
    else if (!vg_shape_equal(op.in[0].shape, VG_SHAPE(size.dims[0], 3, 4)))
        vg_fail(op.ctx, VG_ERROR_SHAPE, "affine_grid: theta must be [N,3,4] with the N of size %s, but is %s",
                vg_show_shape(&size).text, vg_show_shape(&op.in[0].shape).text);
    if (!vg_ok(op.ctx)) return vg_op_failed(&op);
    vg_scope scope = vg_scope_begin(op.ctx);
    vg_tensor terms[3];
    for (int column = 0; column < 3; column++)
        terms[column] = vg_mul(column_of(theta, column),
                               positions_along(&op, 3 - column, size.dims[4 - column], align_corners));
    vg_tensor shift = vg_add(column_of(theta, 3), vg_zeros(op.ctx, op.in[0].dtype, VG_SHAPE(size.dims[4], 1)));
    vg_tensor in_plane = vg_add(terms[0], terms[1]);
    op.arguments.mode = align_corners;
    return vg_op_finish_composed(&op, vg_scope_return(scope, vg_add(in_plane, vg_add(terms[2], shift))));
}
