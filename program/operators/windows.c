// Convolution and pooling over one to three axes. Fewer than three become a volume with sizes of 1 in front.
#include <inttypes.h>
#include <math.h>

#include "core/arithmetic.h"
#include "program/operators.h"

enum { LARGEST_SETTING = 1 << 24 };
typedef enum auto_pad { NOT_SET, VALID, SAME_UPPER, SAME_LOWER } auto_pad;

// Triples are D, H, W. Unlike ours, ONNX's padding may differ between the two ends.
typedef struct window {
    int rank; // of the tensor in the file
    int64_t size[3], kernel[3], stride[3], dilation[3], before[3], after[3];
    auto_pad automatic;
} window;

// Reads triple `part` of the attribute's `parts`.
static void read_triple(const vg_execution *run, const window *w, const char *name, int part, int parts,
                        int64_t least, int64_t triple[3]) {
    vg_ints list = vg_ints_attribute(run->instruction, name);
    int axes = w->rank - 2;
    if (list.count < 0) return;
    if (list.count != parts * axes)
        vg_refuse(run, VG_ERROR_SHAPE, "attribute %s has %d values for %d axes", name, list.count, axes);
    for (int i = 0; i < axes && vg_ok(run->ctx); i++) {
        int64_t value = list.items[part * axes + i];
        if (value < least || value > LARGEST_SETTING)
            vg_refuse(run, VG_ERROR_ARGUMENT, "attribute %s must be from %" PRId64 " to %d, but has %" PRId64,
                      name, least, LARGEST_SETTING, value);
        else
            triple[3 - axes + i] = value;
    }
}

static int64_t extent(const window *w, int axis) {
    return (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

static void share_padding(window *w, int axis, int64_t total) {
    w->before[axis] = w->automatic == SAME_UPPER ? vg_floor_div(total, 2) : total - vg_floor_div(total, 2);
    w->after[axis] = total - w->before[axis];
}

// `weight` is VG_NONE for pooling. Returns false on failure.
static bool describe(const vg_execution *run, vg_tensor volume, vg_tensor weight, window *w) {
    *w = (window){vg_shape_of(vg_operand(run, 0)).rank, .kernel = {1, 1, 1}, .stride = {1, 1, 1},
                  .dilation = {1, 1, 1}};
    if (!vg_ok(run->ctx)) return false;
    w->automatic = (auto_pad)vg_choice_attribute(run->instruction, "auto_pad",
                                                 VG_CHOICES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"));
    read_triple(run, w, "kernel_shape", 0, 1, 1, w->kernel);
    read_triple(run, w, "strides", 0, 1, 1, w->stride);
    read_triple(run, w, "dilations", 0, 1, 1, w->dilation);
    if (w->automatic == NOT_SET) read_triple(run, w, "pads", 0, 2, 0, w->before);
    if (w->automatic == NOT_SET) read_triple(run, w, "pads", 1, 2, 0, w->after);
    if (vg_is_none(weight) && !vg_find_attribute(run->instruction, "kernel_shape"))
        vg_refuse(run, VG_ERROR_FORMAT, "attribute kernel_shape is missing");
    for (int axis = 0; axis < 3 && vg_ok(run->ctx); axis++) {
        w->size[axis] = vg_shape_of(volume).dims[2 + axis];
        if (!vg_is_none(weight)) w->kernel[axis] = vg_shape_of(weight).dims[2 + axis];
        if (w->size[axis] > INT32_MAX || w->kernel[axis] > LARGEST_SETTING)
            vg_refuse(run, VG_ERROR_UNSUPPORTED,
                      "a side of %" PRId64 " with a kernel of %" PRId64 " is too long", w->size[axis],
                      w->kernel[axis]);
        else if (w->automatic >= SAME_UPPER)
            share_padding(w, axis,
                          vg_max(0, (vg_ceil_div(w->size[axis], w->stride[axis]) - 1) * w->stride[axis] +
                                        extent(w, axis) - w->size[axis]));
    }
    return vg_ok(run->ctx);
}

// Negative widths crop.
static vg_tensor pad_volume(vg_tensor volume, const int64_t before[3], const int64_t after[3], double value) {
    const int64_t pads[] = {before[2], after[2], before[1], after[1], before[0], after[0]};
    for (int i = 0; i < 6; i++)
        if (pads[i]) return vg_pad(volume, pads, 6, &(vg_pad_options){.value = value});
    return volume;
}

// ---- Convolution ----

// Moves the padding that both ends share into the options, and leaves the rest in the window.
static vg_conv_options conv_options(const vg_execution *run, window *w) {
    vg_conv_options options = {.groups = VG_EXACTLY(vg_int_attribute(run->instruction, "group", 1))};
    for (int axis = 0; axis < 3; axis++) {
        options.stride[axis] = w->stride[axis];
        options.dilation[axis] = w->dilation[axis];
        options.padding[axis] = vg_max(0, vg_min(w->before[axis], w->after[axis]));
        w->before[axis] -= options.padding[axis];
        w->after[axis] -= options.padding[axis];
    }
    return options;
}

static vg_tensor weight_volume(const vg_execution *run) {
    vg_tensor weight = vg_operand(run, 1);
    vg_shape x = vg_shape_of(vg_operand(run, 0)), shape = vg_shape_of(weight);
    if (shape.rank == x.rank) return vg_as_volume(run, weight);
    return vg_refuse(run, VG_ERROR_SHAPE, "weight %s does not fit input %s", vg_show_shape(&shape).text,
                     vg_show_shape(&x).text);
}

static vg_tensor conv(vg_execution *run) {
    vg_tensor x = vg_as_volume(run, vg_operand(run, 0)), weight = weight_volume(run);
    window w;
    if (!describe(run, x, weight, &w)) return vg_failed(run);
    vg_conv_options options = conv_options(run, &w);
    return vg_from_volume(vg_conv3d(pad_volume(x, w.before, w.after, 0), weight, vg_operand(run, 2), &options),
                          w.rank);
}

static vg_tensor conv_transpose(vg_execution *run) {
    vg_tensor x = vg_as_volume(run, vg_operand(run, 0)), weight = weight_volume(run);
    window w;
    if (!describe(run, x, weight, &w)) return vg_failed(run);
    int64_t extra[3] = {0}, wanted[3] = {0};
    read_triple(run, &w, "output_padding", 0, 1, 0, extra);
    read_triple(run, &w, "output_shape", 0, 1, 1, wanted);
    for (int axis = 0; axis < 3; axis++) {
        int64_t whole = (w.size[axis] - 1) * w.stride[axis] + extent(&w, axis) + extra[axis];
        if (!wanted[axis] && w.automatic >= SAME_UPPER) wanted[axis] = w.size[axis] * w.stride[axis];
        // An output beyond the whole one grows at its end.
        if (wanted[axis]) extra[axis] += vg_max(0, wanted[axis] - whole);
        if (wanted[axis]) share_padding(&w, axis, vg_max(0, whole - wanted[axis]));
    }
    vg_conv_options options = conv_options(run, &w);
    for (int axis = 0; axis < 3; axis++) {
        options.output_padding[axis] = extra[axis];
        w.before[axis] = -w.before[axis];
        w.after[axis] = -w.after[axis];
    }
    vg_tensor y = vg_conv_transpose3d(x, weight, vg_operand(run, 2), &options);
    return vg_from_volume(pad_volume(y, w.before, w.after, 0), w.rank);
}

// ---- Pooling ----

// Returns true if our pooling can do the padding itself. Otherwise the options have none, and `overhang` is
// what the last window needs beyond the window's padding, which is negative if it ends early.
static bool pool_options(const vg_execution *run, const window *w, vg_pool_options *options,
                         int64_t overhang[3]) {
    bool rounds_up = vg_int_attribute(run->instruction, "ceil_mode", 0) && w->automatic == NOT_SET,
         is_usual = true;
    *options = (vg_pool_options){0};
    for (int axis = 0; axis < 3; axis++) {
        int64_t stride = w->stride[axis],
                room = w->size[axis] + w->before[axis] + w->after[axis] - extent(w, axis);
        int64_t steps = rounds_up ? vg_ceil_div(room, stride) : vg_floor_div(room, stride);
        if (rounds_up && steps * stride >= w->size[axis] + w->before[axis]) steps--;
        overhang[axis] = steps * stride - room;
        options->kernel_size[axis] = w->kernel[axis];
        options->stride[axis] = stride;
        is_usual &= w->before[axis] == w->after[axis] && w->before[axis] <= w->kernel[axis] / 2;
    }
    for (int axis = 0; axis < 3 && is_usual; axis++) options->padding[axis] = w->before[axis];
    options->ceil_mode = is_usual && rounds_up;
    return is_usual;
}

static vg_tensor pad_for_windows(vg_tensor volume, const window *w, const int64_t overhang[3], double value) {
    int64_t after[3];
    for (int axis = 0; axis < 3; axis++) after[axis] = w->after[axis] + overhang[axis];
    return pad_volume(volume, w->before, after, value);
}

// Where each maximum first occurs, as an index into the whole input.
static vg_tensor places_of_maxima(const vg_execution *run, const window *w, vg_tensor input, vg_tensor output) {
    const double *x = vg_host_values(input, VG_F64), *y = vg_host_values(output, VG_F64);
    bool column_major = vg_int_attribute(run->instruction, "storage_order", 0);
    vg_shape shape = vg_shape_of(output);
    const int64_t *out = shape.dims + 2, *in = w->size;
    vg_tensor result;
    int64_t *places = vg_host_result(run->ctx, VG_I64, shape, &result);
    for (int64_t i = 0, count = places ? vg_shape_numel(&shape) : 0; i < count; i++) {
        int64_t base = i / vg_volume(out) * vg_volume(in);
        const int64_t at[] = {i / out[2] / out[1] % out[0], i / out[2] % out[1], i % out[2]};
        places[i] = -1;
        for (int64_t tap = 0; tap < vg_volume(w->kernel) && places[i] < 0; tap++) {
            int64_t p[] = {tap / w->kernel[2] / w->kernel[1], tap / w->kernel[2] % w->kernel[1],
                           tap % w->kernel[2]};
            bool inside = true;
            for (int axis = 0; axis < 3; axis++) {
                p[axis] = at[axis] * w->stride[axis] + p[axis] * w->dilation[axis] - w->before[axis];
                inside &= p[axis] >= 0 && p[axis] < in[axis];
            }
            int64_t place = inside ? base + (p[0] * in[1] + p[1]) * in[2] + p[2] : 0;
            if (inside && (x[place] == y[i] || isnan(x[place])))
                places[i] = column_major ? base + (p[2] * in[1] + p[1]) * in[0] + p[0] : place;
        }
    }
    return result;
}

static vg_tensor max_pool(vg_execution *run) {
    vg_tensor x = vg_as_volume(run, vg_operand(run, 0));
    window w;
    if (!describe(run, x, VG_NONE, &w)) return vg_failed(run);
    vg_pool_options options;
    int64_t overhang[3];
    bool is_usual = pool_options(run, &w, &options, overhang);
    for (int axis = 0; axis < 3; axis++) options.dilation[axis] = w.dilation[axis];
    vg_tensor y = vg_max_pool3d(is_usual ? x : pad_for_windows(x, &w, overhang, -INFINITY), &options);
    if (vg_wants_result(run, 1))
        vg_give_result(run, 1, vg_from_volume(places_of_maxima(run, &w, x, y), w.rank));
    return vg_from_volume(y, w.rank);
}

// A convolution with ones, since our average pooling has no dilation.
static vg_tensor window_sums(const vg_execution *run, const window *w, vg_tensor volume) {
    vg_shape shape = vg_shape_of(volume);
    vg_conv_options options = {.groups = shape.dims[1]};
    for (int axis = 0; axis < 3; axis++)
        options.stride[axis] = w->stride[axis], options.dilation[axis] = w->dilation[axis];
    vg_shape ones = VG_SHAPE(shape.dims[1], 1, w->kernel[0], w->kernel[1], w->kernel[2]);
    return vg_conv3d(volume, vg_full(run->ctx, vg_dtype_of(volume), ones, 1), VG_NONE, &options);
}

static vg_tensor average_pool(vg_execution *run) {
    vg_tensor x = vg_as_volume(run, vg_operand(run, 0));
    window w;
    if (!describe(run, x, VG_NONE, &w)) return vg_failed(run);
    vg_pool_options options;
    int64_t overhang[3];
    bool counts_padding = vg_int_attribute(run->instruction, "count_include_pad", 0);
    if (pool_options(run, &w, &options, overhang) && vg_volume(w.dilation) == 1) {
        options.count_exclude_pad = !counts_padding;
        return vg_from_volume(vg_avg_pool3d(x, &options), w.rank);
    }
    vg_tensor counted = vg_full(run->ctx, vg_dtype_of(x), VG_SHAPE(1, 1, w.size[0], w.size[1], w.size[2]), 1);
    counted = pad_volume(pad_volume(counted, w.before, w.after, counts_padding), (int64_t[3]){0}, overhang, 0);
    vg_tensor sums = window_sums(run, &w, pad_for_windows(x, &w, overhang, 0));
    return vg_from_volume(vg_div(sums, window_sums(run, &w, counted)), w.rank);
}

#define WINDOW "auto_pad dilations kernel_shape pads strides "

const vg_operator vg_window_operators[] = {
    {"Conv", conv, 2, 3, VG_OP_PER_SAMPLE, WINDOW "group ", .learned = 1 << 1 | 1 << 2},
    {"ConvTranspose", conv_transpose, 2, 3, VG_OP_PER_SAMPLE, WINDOW "group output_padding output_shape ",
     .learned = 1 << 1 | 1 << 2},
    {"MaxPool", max_pool, 1, 1, VG_OP_PER_SAMPLE | VG_OP_THROUGH_F64, WINDOW "ceil_mode storage_order ",
     .further_outputs = 1},
    {"AveragePool", average_pool, 1, 1, VG_OP_PER_SAMPLE, .attributes = WINDOW "ceil_mode count_include_pad "},
    {0}};
