// Operators that move elements without looking at them.
#include <inttypes.h>

#include "core/arithmetic.h"
#include "program/operators.h"

static vg_tensor identity(vg_execution *run) {
    return vg_operand(run, 0);
}

static vg_tensor reshape(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_ints sizes = vg_ints_operand(run, 1);
    vg_shape old = vg_shape_of(x), shape = vg_shape_of_ints(run, &sizes);
    bool zero_copies = !vg_int_attribute(run->instruction, "allowzero", 0);
    for (int axis = 0; axis < shape.rank && zero_copies; axis++)
        if (shape.dims[axis] == 0) shape.dims[axis] = old.dims[vg_axis_within(run, axis, old.rank)];
    return vg_reshape(x, shape);
}

static vg_tensor flatten(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_shape shape = vg_shape_of(x);
    int64_t given = vg_int_attribute(run->instruction, "axis", 1);
    int axis = given == shape.rank ? shape.rank : vg_axis_within(run, given, shape.rank);
    return vg_reshape(x, VG_SHAPE(vg_shape_span(&shape, 0, axis), vg_shape_span(&shape, axis, shape.rank)));
}

static bool flattens_samples(const vg_instruction *instruction) {
    return vg_int_attribute(instruction, "axis", 1) == 1;
}

static unsigned mask_of(vg_axes axes) {
    unsigned mask = 0;
    for (int i = 0; i < axes.count; i++) mask |= 1U << axes.items[i];
    return mask;
}

static vg_tensor squeeze(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_ints listed = vg_ints_operand(run, 1);
    vg_shape old = vg_shape_of(x), shape = {0};
    unsigned chosen = mask_of(vg_axes_within(run, &listed, old.rank));
    for (int axis = 0; axis < old.rank; axis++) {
        bool drops = chosen >> axis & 1;
        if (drops && old.dims[axis] != 1 && listed.count >= 0)
            return vg_refuse(run, VG_ERROR_SHAPE, "axis %d of %s is not of size 1", axis,
                             vg_show_shape(&old).text);
        if (!drops || old.dims[axis] != 1) shape.dims[shape.rank++] = old.dims[axis];
    }
    return vg_reshape(x, shape);
}

static vg_tensor unsqueeze(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_ints listed = vg_ints_operand(run, 1);
    vg_shape old = vg_shape_of(x), shape = vg_shape_of_ints(run, &(vg_ints){.count = old.rank + listed.count});
    unsigned added = mask_of(vg_axes_within(run, &listed, shape.rank));
    for (int axis = 0, from = 0; axis < shape.rank; axis++)
        shape.dims[axis] = added >> axis & 1 ? 1 : old.dims[from++];
    return vg_reshape(x, shape);
}

static vg_tensor transpose(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_ints listed = vg_ints_attribute(run->instruction, "perm");
    vg_axes order = vg_axes_within(run, &listed, vg_shape_of(x).rank);
    for (int i = 0; i < order.count && listed.count < 0; i++) order.items[i] = order.count - 1 - i;
    return vg_permute_if_needed(x, order);
}

static vg_tensor concat(vg_execution *run) {
    int count = run->instruction->input_count;
    int64_t bytes = count * (int64_t)sizeof(vg_tensor);
    vg_tensor *parts = vg_take_record(run->ctx, bytes, "forward");
    if (!parts) return vg_failed(run);
    for (int i = 0; i < count; i++) parts[i] = vg_operand(run, i);
    int axis = vg_axis_attribute(run, INT64_MAX, vg_shape_of(parts[0]).rank);
    vg_tensor result = count == 1 ? parts[0] : vg_cat(run->ctx, parts, count, axis);
    vg_give_record(run->ctx, parts, bytes);
    return result;
}

// A stored operand, such as a grid of coordinates, has the batch of 1 written into it.
static bool joins_samples(const vg_instruction *instruction) {
    for (int i = 0; i < instruction->input_count; i++)
        if (instruction->inputs[i]->is_static || instruction->inputs[i]->role == VG_VALUE_PARAMETER)
            return false;
    return vg_axis_spares_batch(instruction);
}

static vg_tensor split(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0), first = x;
    vg_shape shape = vg_shape_of(x);
    int axis = vg_axis_attribute(run, 0, shape.rank), count = run->instruction->output_count;
    int64_t given, size = shape.dims[axis], start = 0;
    const int64_t *sizes = vg_read_setting(run, 1, VG_I64, &given);
    if (given < 0) given = vg_int_attribute(run->instruction, "num_outputs", count);
    if (given != count)
        return vg_refuse(run, VG_ERROR_FORMAT, "it has %d outputs, but asks for %" PRId64, count, given);
    for (int i = 0; i < count && start >= 0; i++) {
        int64_t length = sizes ? sizes[i] : vg_min(vg_ceil_div(size, count), size - start);
        bool fits = length >= 0 && length <= size - start;
        if (fits && vg_wants_result(run, i)) {
            vg_tensor part = vg_slice(x, axis, start, start + length, 1);
            if (i == 0) first = part;
            if (i > 0) vg_give_result(run, i, part);
        }
        start = fits ? start + length : -1;
    }
    if (start == size) return first;
    return vg_refuse(run, VG_ERROR_SHAPE, "its sizes do not add up to axis %d of %s", axis,
                     vg_show_shape(&shape).text);
}

static vg_tensor slice_axis(vg_tensor x, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = vg_shape_of(x).dims[axis];
    if (step > 0) return start == 0 && end >= size && step == 1 ? x : vg_slice(x, axis, start, end, step);
    if (size == 0) return x;
    int64_t from = vg_clamp_int(start < 0 ? start + size : start, 0, size - 1);
    int64_t to = vg_clamp_int(end < 0 ? end + size : end, -1, size - 1);
    return vg_slice(vg_flip(x, VG_AXES(axis)), axis, size - 1 - from, size - 1 - to, -vg_max(step, -size));
}

static vg_tensor slice(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_ints starts = vg_ints_operand(run, 1), ends = vg_ints_operand(run, 2), listed = vg_ints_operand(run, 3),
            steps = vg_ints_operand(run, 4);
    vg_axes axes = vg_axes_within(run, &listed, vg_shape_of(x).rank);
    if (listed.count < 0) axes.count = (int)vg_min(axes.count, starts.count);
    if (starts.count != axes.count || ends.count != axes.count ||
        (steps.count >= 0 && steps.count != axes.count))
        return vg_refuse(run, VG_ERROR_SHAPE, "it has %d starts and %d ends for %d axes, or other steps",
                         starts.count, ends.count, axes.count);
    for (int i = 0; i < axes.count && vg_ok(run->ctx); i++) {
        int64_t step = steps.count < 0 ? 1 : steps.items[i];
        if (step == 0) return vg_refuse(run, VG_ERROR_ARGUMENT, "a step is 0");
        x = slice_axis(x, axes.items[i], starts.items[i], ends.items[i], step);
    }
    return x;
}

// For the axes, types and widths that vg_pad does not take in this mode.
static vg_tensor pad_by_index(const vg_execution *run, vg_tensor x, int axis, const int64_t pads[2],
                              vg_pad_mode mode) {
    int64_t size = vg_shape_of(x).dims[axis], period = mode == VG_PAD_REFLECT ? vg_max(2 * size - 2, 1) : size;
    if (size == 0) return vg_refuse(run, VG_ERROR_SHAPE, "axis %d is empty, so it has nothing to repeat", axis);
    vg_tensor index;
    int64_t length = size + pads[0] + pads[1];
    int64_t *sources = vg_host_result(run->ctx, VG_I64, VG_SHAPE(length), &index);
    for (int64_t i = 0; sources && i < length; i++) {
        int64_t place = i - pads[0], within = place - vg_floor_div(place, period) * period;
        sources[i] = mode == VG_PAD_REPLICATE ? vg_clamp_int(place, 0, size - 1)
                     : within < size          ? within
                                              : period - within;
    }
    return vg_index_select(x, axis, index);
}

static vg_tensor pad(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_shape shape = vg_shape_of(x);
    vg_ints given = vg_ints_operand(run, 1), listed = vg_ints_operand(run, 3);
    vg_axes axes = vg_axes_within(run, &listed, shape.rank);
    vg_pad_options options = {.mode = (vg_pad_mode)vg_choice_attribute(
                                  run->instruction, "mode", VG_CHOICES("constant", "reflect", "edge", "wrap"))};
    if (options.mode == VG_PAD_CONSTANT) options.value = vg_real_operand(run, 2, 0);
    if (given.count != 2 * axes.count)
        return vg_refuse(run, VG_ERROR_SHAPE, "it has %d pads for %d axes", given.count, axes.count);
    int64_t pads[VG_MAX_RANK][2] = {{0}}; // from the last axis on, as vg_pad takes them
    int reach = 0;
    bool is_usual = vg_is_floating(vg_dtype_of(x));
    for (int i = 0; i < given.count; i++) {
        int axis = axes.items[i % axes.count], place = shape.rank - 1 - axis;
        int64_t width = pads[place][i / axes.count] =
            vg_clamp_int(given.items[i], INT64_MIN / 4, INT64_MAX / 4);
        if (width) reach = (int)vg_max(reach, place + 1);
        is_usual &= width == 0 || (width > 0 && width < shape.dims[axis] && place < 3);
    }
    if (reach == 0) return x;
    if (options.mode == VG_PAD_CONSTANT || is_usual)
        return vg_pad(x, (const int64_t *)pads, 2 * reach, &options);
    for (int place = 0; place < reach && vg_ok(run->ctx); place++)
        if (pads[place][0] || pads[place][1])
            x = pad_by_index(run, x, shape.rank - 1 - place, pads[place], options.mode);
    return x;
}

static vg_tensor expand(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_ints sizes = vg_ints_operand(run, 1);
    vg_shape wanted = vg_shape_of_ints(run, &sizes);
    if (!vg_check_shape(run->ctx, "expand", &wanted)) return vg_failed(run);
    return vg_expand_if_needed(x, vg_common_shape(run, vg_shape_of(x), wanted));
}

static vg_tensor tile(vg_execution *run) {
    vg_ints repeats = vg_ints_operand(run, 1);
    return vg_tile(vg_operand(run, 0), vg_shape_of_ints(run, &repeats));
}

// Both move blocks of 2D images between the channels and the plane.
static vg_tensor move_blocks(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_shape shape = vg_shape_of(x);
    int64_t side = vg_int_attribute(run->instruction, "blocksize", 0);
    if (shape.rank != 4 || side < 1 || side > 1 << 12)
        return vg_refuse(run, VG_ERROR_SHAPE,
                         "needs 4 axes and a blocksize from 1 to 4096, but has %s and %" PRId64,
                         vg_show_shape(&shape).text, side);
    int64_t n = shape.dims[0], c = shape.dims[1], h = shape.dims[2], w = shape.dims[3];
    if (vg_is_op(run->instruction, "SpaceToDepth")) {
        x = vg_permute(vg_reshape(x, VG_SHAPE(n, c, h / side, side, w / side, side)),
                       VG_AXES(0, 3, 5, 1, 2, 4));
        return vg_reshape(x, VG_SHAPE(n, -1, h / side, w / side));
    }
    c /= side * side;
    x = vg_choice_attribute(run->instruction, "mode", VG_CHOICES("DCR", "CRD"))
            ? vg_permute(vg_reshape(x, VG_SHAPE(n, c, side, side, h, w)), VG_AXES(0, 1, 4, 2, 5, 3))
            : vg_permute(vg_reshape(x, VG_SHAPE(n, side, side, c, h, w)), VG_AXES(0, 3, 4, 1, 5, 2));
    return vg_reshape(x, VG_SHAPE(n, c, vg_saturating_mul(h, side), vg_saturating_mul(w, side)));
}

enum { FOLDS = VG_OP_FOLDS, SECOND = 1 << 1 };

const vg_operator vg_shape_operators[] = {
    {"Identity", identity, 1, 1, .flags = FOLDS | VG_OP_PER_SAMPLE},
    {"Reshape", reshape, 2, 2, FOLDS, "allowzero ", .settings = SECOND},
    {"Flatten", flatten, 1, 1, FOLDS, "axis ", .keeps_samples_apart = flattens_samples},
    {"Squeeze", squeeze, 1, 2, FOLDS, .settings = SECOND},
    {"Unsqueeze", unsqueeze, 2, 2, FOLDS, .settings = SECOND},
    {"Transpose", transpose, 1, 1, FOLDS, .attributes = "perm "},
    {"Concat", concat, 1, VG_ANY_COUNT, FOLDS, "axis ", .keeps_samples_apart = joins_samples},
    {"Split", split, 1, 2, 0, "axis num_outputs ", SECOND, .further_outputs = VG_ANY_COUNT,
     .keeps_samples_apart = vg_axis_spares_batch},
    {"Slice", slice, 3, 5, FOLDS, .settings = ~1U},
    {"Pad", pad, 2, 4, VG_OP_PER_SAMPLE, "mode ", .settings = ~1U},
    {"Expand", expand, 2, 2, VG_OP_GROWS, .settings = SECOND},
    {"Tile", tile, 2, 2, VG_OP_GROWS | VG_OP_PER_SAMPLE, .settings = SECOND},
    {"DepthToSpace", move_blocks, 1, 1, VG_OP_PER_SAMPLE, .attributes = "blocksize mode "},
    {"SpaceToDepth", move_blocks, 1, 1, VG_OP_PER_SAMPLE, .attributes = "blocksize "},
    {0}};
