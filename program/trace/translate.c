// The instructions for each op, but for those in windows.c and losses.c.
#include "program/trace/translate.h"

#include <math.h>
#include <string.h>

#include "core/arithmetic.h"

// ---- Building blocks ----

vg_value *vg_constant_from(vg_program *program, vg_tensor tensor) {
    vg_value *value = vg_add_constant(program, NULL, tensor);
    vg_release(tensor);
    return value;
}

vg_value *vg_number(vg_program *program, vg_dtype dtype, double number) {
    return vg_constant_from(program, vg_full(program->ctx, dtype, VG_SCALAR, number));
}

vg_value *vg_converted_to(vg_program *program, vg_value *x, vg_dtype dtype) {
    if (x && x->dtype == dtype) return x;
    return vg_with_int(VG_EMIT(program, "Cast", x), "to", vg_onnx_type_of(dtype, false));
}

vg_value *vg_expanded(vg_program *program, vg_value *x, vg_shape shape) {
    return VG_EMIT(program, "Expand", x, vg_add_ints(program, shape.dims, shape.rank));
}

static vg_ints axes_in(unsigned mask) {
    vg_ints axes = {0};
    for (int axis = 0; axis < VG_MAX_RANK; axis++)
        if (mask >> axis & 1) axes.items[axes.count++] = axis;
    return axes;
}

// Adds axes of size 1, at the places of the result that have a bit in `mask`.
static vg_value *with_axes(vg_program *program, vg_value *x, unsigned mask) {
    vg_ints axes = axes_in(mask);
    return mask ? VG_EMIT(program, "Unsqueeze", x, vg_add_ints(program, axes.items, axes.count)) : x;
}

vg_value *vg_along_channels(vg_program *program, vg_value *vector, int rank) {
    return vector ? with_axes(program, vector, (1U << (rank - 1)) - 2) : NULL;
}

vg_value *vg_reduced(vg_program *program, const char *op, vg_value *x, unsigned mask, bool keepdim) {
    if (!mask) return x;
    vg_ints axes = axes_in(mask);
    return vg_with_int(VG_EMIT(program, op, x, vg_add_ints(program, axes.items, axes.count)), "keepdims",
                       keepdim);
}

vg_value *vg_one_hot_of(vg_program *program, vg_value *labels, int axis, vg_dtype dtype, vg_shape shape) {
    vg_shape along = vg_lifted(&(vg_shape){0}, shape.rank);
    along.dims[axis] = shape.dims[axis];
    vg_value *classes = vg_constant_from(program, vg_count_up(program->ctx, along));
    labels = with_axes(program, vg_converted_to(program, labels, VG_I64), 1U << axis);
    return vg_converted_to(program, VG_EMIT(program, "Equal", labels, classes), dtype);
}

static const vg_kernel_params *params(const vg_translation *t) {
    return &t->op->attributes.params;
}

static vg_value *number(const vg_translation *t, double value) {
    return vg_number(t->program, t->dtype, value);
}

// ---- Element by element ----

static vg_value *plain(const vg_translation *t) {
    return vg_emit(t->program, NULL, t->onnx_name, t->in, t->op->count);
}

static vg_value *with_scalar(const vg_translation *t) {
    return VG_EMIT(t->program, t->onnx_name, t->in[0], number(t, params(t)->map.constant));
}

static vg_value *with_alpha(const vg_translation *t) {
    return vg_with_real(plain(t), "alpha", params(t)->map.constant);
}

static vg_value *hard_sigmoid(const vg_translation *t) {
    return vg_with_real(plain(t), "alpha", 1.0 / 6);
}

static vg_value *gelu(const vg_translation *t) {
    return vg_with_text(plain(t), "approximate", params(t)->map.function == VG_MAP_GELU_TANH ? "tanh" : "none");
}

static vg_value *clamp(const vg_translation *t) {
    return VG_EMIT(t->program, "Clip", t->in[0], number(t, params(t)->map.constant),
                   number(t, params(t)->map.high));
}

static vg_value *dropout(const vg_translation *t) {
    if (params(t)->dropout.scale == 1) return t->in[0];
    vg_fail(t->program->ctx, VG_ERROR_UNSUPPORTED,
            "%s: it drops values in evaluation too; pass it vg_module_is_training", t->op->rule->name);
    return NULL;
}

// Our masks are u8, and ONNX's are bool.
static vg_value *compare(const vg_translation *t) {
    vg_value *truth = plain(t);
    if (params(t)->map.function == VG_MAP_NOT_EQUAL) truth = VG_EMIT(t->program, "Not", truth);
    return vg_converted_to(t->program, truth, VG_U8);
}

static vg_value *where(const vg_translation *t) {
    vg_value *truth = vg_input_of(vg_produced_by(t->in[2], "Cast"), 0);
    if (!vg_producer(truth) || !(truth->producer->op->flags & VG_OP_GIVES_BOOL))
        truth = vg_with_int(VG_EMIT(t->program, "Cast", t->in[2]), "to", VG_ONNX_BOOL);
    return VG_EMIT(t->program, "Where", truth, t->in[0], t->in[1]);
}

// Ours clamps to an integer type's range and turns NaN into 0, where ONNX's wraps around or is undefined.
static vg_value *cast(const vg_translation *t) {
    vg_program *program = t->program;
    vg_value *x = t->in[0];
    vg_dtype from = x->dtype;
    if (vg_is_floating(t->dtype) || (!vg_is_floating(from) && vg_dtype_size(from) <= vg_dtype_size(t->dtype)))
        return vg_converted_to(program, x, t->dtype);
    if (vg_is_floating(from)) {
        if (t->dtype != VG_U8) x = vg_converted_to(program, x, from = VG_F64);
        x = VG_EMIT(program, "Where", VG_EMIT(program, "IsNaN", x), vg_number(program, from, 0), x);
    }
    double low = t->dtype == VG_U8 ? 0 : t->dtype == VG_I32 ? INT32_MIN : -0x1p63;
    double high = t->dtype == VG_U8 ? UINT8_MAX : t->dtype == VG_I32 ? INT32_MAX : nextafter(0x1p63, 0);
    x = VG_EMIT(program, "Clip", x, vg_number(program, from, low), vg_number(program, from, high));
    return vg_converted_to(program, x, t->dtype);
}

// ---- Along axes ----

static vg_value *along_axis(const vg_translation *t) {
    return vg_with_int(plain(t), "axis", params(t)->along.axis);
}

static bool keeps_axes(const vg_translation *t) {
    return t->shape.rank == t->op->in[0].shape.rank;
}

static vg_value *reduce(const vg_translation *t) {
    return vg_reduced(t->program, t->onnx_name, t->in[0], params(t)->reduce.axes, keeps_axes(t));
}

static vg_value *centred(const vg_translation *t, unsigned axes) {
    return VG_EMIT(t->program, "Sub", t->in[0], vg_reduced(t->program, "ReduceMean", t->in[0], axes, true));
}

static vg_value *variance(const vg_translation *t) {
    vg_program *program = t->program;
    unsigned axes = params(t)->reduce.axes;
    vg_value *distance = centred(t, axes);
    vg_value *sum =
        vg_reduced(program, "ReduceSum", VG_EMIT(program, "Mul", distance, distance), axes, keeps_axes(t));
    vg_value *divisor = vg_number(program, VG_I64, params(t)->reduce.divisor);
    return VG_EMIT(program, "Div", sum, vg_converted_to(program, divisor, t->dtype));
}

static vg_value *argmax(const vg_translation *t) {
    return vg_with_int(along_axis(t), "keepdims", keeps_axes(t));
}

// ---- Norms ----

enum { X, WEIGHT, BIAS, MEAN, VARIANCE };

// ONNX's norms cannot do without their weight.
static vg_value *given_or(const vg_translation *t, int index, double value) {
    if (t->in[index]) return t->in[index];
    return vg_constant_from(t->program, vg_full(t->program->ctx, t->dtype, VG_SHAPE(t->shape.dims[1]), value));
}

static vg_value *with_epsilon(const vg_translation *t, vg_value *norm) {
    return vg_with_real(norm, "epsilon", params(t)->norm.eps);
}

static vg_value *instance_norm(const vg_translation *t) {
    return with_epsilon(t, VG_EMIT(t->program, "InstanceNormalization", t->in[X], given_or(t, WEIGHT, 1),
                                   given_or(t, BIAS, 0)));
}

static vg_value *group_norm(const vg_translation *t) {
    vg_value *weight = vg_along_channels(t->program, t->in[WEIGHT], t->shape.rank);
    vg_value *bias = vg_along_channels(t->program, t->in[BIAS], t->shape.rank);
    return vg_with_int(with_epsilon(t, VG_EMIT(t->program, "voxgrad.GroupNorm", t->in[X], weight, bias)),
                       "groups", t->shape.dims[1] / params(t)->norm.group);
}

static vg_value *layer_norm(const vg_translation *t) {
    int axis = t->op->arguments.axis;
    vg_value *weight = t->in[WEIGHT];
    if (!weight)
        weight =
            vg_expanded(t->program, number(t, 1), vg_shape_from(-axis, t->shape.dims + t->shape.rank + axis));
    return vg_with_int(
        with_epsilon(t, VG_EMIT(t->program, "LayerNormalization", t->in[X], weight, t->in[BIAS])), "axis",
        axis);
}

static vg_value *batch_norm(const vg_translation *t) {
    vg_program *program = t->program;
    if (params(t)->norm.fixed)
        return with_epsilon(t, VG_EMIT(program, "BatchNormalization", t->in[X], given_or(t, WEIGHT, 1),
                                       given_or(t, BIAS, 0), t->in[MEAN], t->in[VARIANCE]));
    // Few runtimes have ONNX's training mode, in which it takes the batch's own statistics.
    unsigned others = ((1U << t->shape.rank) - 1) & ~2U;
    vg_value *y = centred(t, others);
    vg_value *spread = vg_reduced(program, "ReduceMean", VG_EMIT(program, "Mul", y, y), others, true);
    spread = VG_EMIT(program, "Add", spread, number(t, params(t)->norm.eps));
    y = VG_EMIT(program, "Div", y, VG_EMIT(program, "Sqrt", spread));
    for (int i = WEIGHT; i <= BIAS; i++)
        if (t->in[i])
            y = VG_EMIT(program, i == WEIGHT ? "Mul" : "Add", y,
                        vg_along_channels(program, t->in[i], t->shape.rank));
    return y;
}

// ---- Products ----

// A vector becomes a matrix, since ONNX Runtime gets its product with a transpose wrong.
static vg_value *matmul(const vg_translation *t) {
    vg_program *program = t->program;
    bool is_row = t->op->in[0].shape.rank == 1, is_column = t->op->in[1].shape.rank == 1;
    vg_value *y = VG_EMIT(program, "MatMul", with_axes(program, t->in[0], is_row),
                          with_axes(program, t->in[1], is_column ? 2 : 0));
    if (is_row) y = VG_EMIT(program, "Squeeze", y, VG_INTS(program, -2));
    return is_column ? VG_EMIT(program, "Squeeze", y, VG_INTS(program, -1)) : y;
}

static vg_value *attention(const vg_translation *t) {
    vg_program *program = t->program;
    int rank = t->shape.rank;
    vg_value *bias = t->in[3];
    if (params(t)->map.high != 0) { // it is causal
        vg_shape scores = VG_SHAPE(t->shape.dims[rank - 2], t->op->in[1].shape.dims[rank - 2]);
        vg_value *hidden = vg_expanded(program, number(t, -INFINITY), scores);
        hidden = VG_EMIT(program, "Trilu", hidden, vg_number(program, VG_I64, 1));
        bias = bias ? VG_EMIT(program, "Add", bias, hidden) : hidden;
    }
    vg_value *y = VG_EMIT(program, "voxgrad.Attention", t->in[0], t->in[1], t->in[2], bias);
    return vg_with_real(vg_with_int(y, "rank", rank), "scale", params(t)->map.constant);
}

// ---- Moving elements ----

static vg_value *reshape(const vg_translation *t) {
    const vg_op_arguments *asked = &t->op->arguments;
    vg_value *y = VG_EMIT(t->program, "Reshape", t->in[0], vg_add_ints(t->program, asked->list, asked->count));
    // Otherwise a 0 would stand for the input's size.
    for (int axis = 0; axis < asked->count; axis++)
        if (asked->list[axis] == 0) vg_with_int(y, "allowzero", 1);
    return y;
}

static vg_value *expand(const vg_translation *t) {
    return vg_expanded(t->program, t->in[0], t->shape);
}

static vg_value *tile(const vg_translation *t) {
    const vg_shape *own = &t->op->in[0].shape;
    vg_shape repeats = vg_lifted(own, t->shape.rank);
    for (int axis = 0; axis < repeats.rank; axis++)
        repeats.dims[axis] = repeats.dims[axis] ? t->shape.dims[axis] / repeats.dims[axis] : 1;
    vg_value *x = with_axes(t->program, t->in[0], (1U << (repeats.rank - own->rank)) - 1);
    return repeats.rank ? VG_EMIT(t->program, "Tile", x, vg_add_ints(t->program, repeats.dims, repeats.rank))
                        : x;
}

static vg_value *permute(const vg_translation *t) {
    int64_t order[VG_MAX_RANK] = {0};
    for (int axis = 0; axis < t->shape.rank; axis++) order[axis] = params(t)->view.order[axis];
    return t->shape.rank ? vg_with_ints(plain(t), "perm", order, t->shape.rank) : t->in[0];
}

static vg_value *slice(const vg_translation *t) {
    vg_program *program = t->program;
    const vg_op_arguments *asked = &t->op->arguments;
    return VG_EMIT(program, "Slice", t->in[0], VG_INTS(program, asked->list[0]),
                   VG_INTS(program, asked->list[1]), VG_INTS(program, asked->axis),
                   VG_INTS(program, asked->list[2]));
}

static vg_value *flip(const vg_translation *t) {
    vg_program *program = t->program;
    vg_value *y = t->in[0];
    for (int axis = 0; axis < t->shape.rank; axis++)
        if (params(t)->view.step[axis] < 0)
            y = VG_EMIT(program, "Slice", y, VG_INTS(program, -1), VG_INTS(program, -INT64_MAX),
                        VG_INTS(program, axis), VG_INTS(program, -1));
    return y;
}

static vg_value *roll(const vg_translation *t) {
    vg_program *program = t->program;
    int axis = t->op->arguments.axis;
    vg_value *x = t->in[0], *axes = VG_INTS(program, axis),
             *size = VG_INTS(program, vg_max(t->shape.dims[axis], 1));
    vg_value *cut = VG_EMIT(program, "Mod", vg_add_ints(program, t->op->arguments.list, 1), size);
    cut = VG_EMIT(program, "Sub", size, cut);
    vg_value *tail = VG_EMIT(program, "Slice", x, cut, size, axes);
    vg_value *head = VG_EMIT(program, "Slice", x, VG_INTS(program, 0), cut, axes);
    return vg_with_int(VG_EMIT(program, "Concat", tail, head), "axis", axis);
}

// Takes the widths from `least` to `most`, and leaves the rest to another call.
static vg_value *pad_within(const vg_translation *t, vg_value *x, vg_pad_mode mode, int64_t least,
                            int64_t most) {
    const vg_op_arguments *asked = &t->op->arguments;
    int rank = t->shape.rank;
    int64_t pads[2 * VG_MAX_RANK] = {0};
    for (int i = 0; i < asked->count; i++)
        pads[i % 2 * rank + rank - 1 - i / 2] = vg_clamp_int(asked->list[i], least, most);
    vg_value *y = VG_EMIT(t->program, "Pad", x, vg_add_ints(t->program, pads, 2 * (int64_t)rank),
                          mode == VG_PAD_CONSTANT ? number(t, asked->reals[0]) : NULL);
    return vg_with_text(y, "mode", VG_CHOICES("constant", "reflect", "edge")[mode]);
}

// OpenVINO has no circular padding, so the ends are cut out and joined on.
static vg_value *pad_in_a_circle(const vg_translation *t, vg_value *x) {
    vg_program *program = t->program;
    const vg_op_arguments *asked = &t->op->arguments;
    for (int i = 0; i < asked->count; i += 2) {
        int axis = t->shape.rank - 1 - i / 2;
        const int64_t *widths = asked->list + i;
        int64_t size = t->op->in[0].shape.dims[axis] + vg_min(widths[0], 0) + vg_min(widths[1], 0);
        vg_value *axes = VG_INTS(program, axis), *end = VG_INTS(program, size);
        vg_value *start = VG_EMIT(program, "Sub", end, VG_INTS(program, vg_max(widths[0], 0)));
        vg_value *before = VG_EMIT(program, "Slice", x, start, end, axes);
        vg_value *after =
            VG_EMIT(program, "Slice", x, VG_INTS(program, 0), VG_INTS(program, vg_max(widths[1], 0)), axes);
        x = vg_with_int(VG_EMIT(program, "Concat", before, x, after), "axis", axis);
    }
    return x;
}

// ONNX does not say whether cropping comes before or after a padding that repeats, so it gets a step of its
// own.
static vg_value *pad(const vg_translation *t) {
    const vg_op_arguments *asked = &t->op->arguments;
    vg_pad_mode mode = (vg_pad_mode)asked->mode;
    vg_value *y = t->in[0];
    bool crops = false;
    for (int i = 0; i < asked->count; i++) crops |= asked->list[i] < 0;
    // The steps inside vg_pad have no widths either. They may change the shape, so they need values of their
    // own.
    if (asked->count == 0) return VG_EMIT(t->program, "Identity", y);
    if (mode == VG_PAD_CIRCULAR)
        return pad_in_a_circle(t, crops ? pad_within(t, y, VG_PAD_CONSTANT, INT64_MIN, 0) : y);
    if (mode == VG_PAD_CONSTANT || !crops) return pad_within(t, y, mode, INT64_MIN, INT64_MAX);
    return pad_within(t, pad_within(t, y, mode, 0, INT64_MAX), VG_PAD_CONSTANT, INT64_MIN, 0);
}

// ---- Indices ----

static vg_value *indexed(const vg_translation *t) {
    vg_value *indices = vg_converted_to(t->program, t->in[1], VG_I64);
    vg_value *y = VG_EMIT(t->program, t->onnx_name, t->in[0], indices, t->in[2]);
    if (params(t)->indexing.adds) vg_with_text(y, "reduction", "add");
    return vg_with_int(y, "axis", params(t)->indexing.axis);
}

static vg_value *one_hot(const vg_translation *t) {
    return vg_one_hot_of(t->program, t->in[0], params(t)->indexing.axis, t->dtype, t->shape);
}

static const vg_translator translators[] = {{"add", plain, "Add"},
                                            {"sub", plain, "Sub"},
                                            {"mul", plain, "Mul"},
                                            {"div", plain, "Div"},
                                            {"add_scalar", with_scalar, "Add"},
                                            {"sub_scalar", with_scalar, "Add"}, // the op has negated its number
                                            {"mul_scalar", with_scalar, "Mul"},
                                            {"div_scalar", with_scalar, "Div"},
                                            {"pow", with_scalar, "Pow"},
                                            {"neg", plain, "Neg"},
                                            {"exp", plain, "Exp"},
                                            {"log", plain, "Log"},
                                            {"sqrt", plain, "Sqrt"},
                                            {"abs", plain, "Abs"},
                                            {"sin", plain, "Sin"},
                                            {"cos", plain, "Cos"},
                                            {"erf", plain, "Erf"},
                                            {"floor", plain, "Floor"},
                                            {"ceil", plain, "Ceil"},
                                            {"round", plain, "Round"},
                                            {"clamp", .translate = clamp},
                                            {"relu", plain, "Relu"},
                                            {"leaky_relu", with_alpha, "LeakyRelu"},
                                            {"prelu", plain, "PRelu"},
                                            {"elu", with_alpha, "Elu"},
                                            {"gelu", gelu, "Gelu"},
                                            {"silu", plain, "voxgrad.Silu"},
                                            {"softplus", plain, "Softplus"},
                                            {"mish", plain, "Mish"},
                                            {"hardsigmoid", hard_sigmoid, "HardSigmoid"},
                                            {"hardswish", plain, "HardSwish"},
                                            {"sigmoid", plain, "Sigmoid"},
                                            {"tanh", plain, "Tanh"},
                                            {"dropout", .translate = dropout},
                                            {"dropout3d", .translate = dropout},
                                            {"eq", compare, "Equal"},
                                            {"ne", compare, "Equal"},
                                            {"lt", compare, "Less"},
                                            {"le", compare, "LessOrEqual"},
                                            {"gt", compare, "Greater"},
                                            {"ge", compare, "GreaterOrEqual"},
                                            {"where", .translate = where},
                                            {"minimum", plain, "Min"},
                                            {"maximum", plain, "Max"},
                                            {"cast", .translate = cast},
                                            {"softmax", along_axis, "Softmax"},
                                            {"log_softmax", along_axis, "LogSoftmax"},
                                            {"sum", reduce, "ReduceSum"},
                                            {"mean", reduce, "ReduceMean"},
                                            {"amax", reduce, "ReduceMax"},
                                            {"amin", reduce, "ReduceMin"},
                                            {"var", .translate = variance},
                                            {"argmax", argmax, "ArgMax"},
                                            {"instance_norm", .translate = instance_norm},
                                            {"group_norm", .translate = group_norm},
                                            {"layer_norm", .translate = layer_norm},
                                            {"batch_norm", .translate = batch_norm},
                                            {"linear", plain, "voxgrad.Linear"},
                                            {"matmul", .translate = matmul},
                                            {"attention", .translate = attention},
                                            {"reshape", .translate = reshape},
                                            {"expand", .translate = expand},
                                            {"tile", .translate = tile},
                                            {"permute", permute, "Transpose"},
                                            {"cat", along_axis, "Concat"},
                                            {"slice", .translate = slice},
                                            {"flip", .translate = flip},
                                            {"roll", .translate = roll},
                                            {"pad", .translate = pad},
                                            {"index_select", indexed, "Gather"},
                                            {"embedding", indexed, "Gather"},
                                            {"gather", indexed, "GatherElements"},
                                            {"scatter", indexed, "ScatterElements"},
                                            {"scatter_add", indexed, "ScatterElements"},
                                            {"one_hot", .translate = one_hot},
                                            {0}};

vg_value *vg_translate(vg_translation *t) {
    static const vg_translator *const tables[] = {vg_window_translators, translators, vg_loss_translators};
    const char *name = t->op->rule->name;
    for (int i = 0; i < VG_COUNT_OF(tables); i++) {
        for (const vg_translator *row = tables[i]; row->op; row++) {
            if (strcmp(row->op, name) != 0) continue;
            t->onnx_name = row->onnx_name;
            return row->translate(t);
        }
    }
    vg_fail(t->program->ctx, VG_ERROR_UNSUPPORTED, "%s: this op cannot be exported", name);
    return NULL;
}
