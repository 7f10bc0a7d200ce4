// Resize. What PyTorch exports for volumes is one call of vg_interpolate. ONNX has many more variants, and
// those are done an axis at a time, as a weighted sum of gathered slices.
#include <inttypes.h>
#include <math.h>

#include "core/arithmetic.h"
#include "program/operators.h"

typedef enum filter { NEAREST, LINEAR, CUBIC } filter;
typedef enum rounding { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } rounding;

// How an output index becomes a position in the input.
typedef enum mapping {
    HALF_PIXEL,
    PYTORCH,
    SYMMETRIC,
    CORNERS,
    ASYMMETRIC,
    CROP,
    HALF_PIXEL_FOR_NEAREST
} mapping;

typedef struct side {
    int64_t in, out;
    double scale;
    double length;     // of the output, which after a scale may be a fraction
    double start, end; // of the crop, as shares of the input
} side;

typedef struct resizing {
    filter filter;
    rounding rounding;
    mapping mapping;
    bool by_scales, antialias, excludes_outside;
    double sharpness; // of the cubic filter
    side sides[VG_MAX_RANK];
} resizing;

static void fit_to_sizes(const vg_execution *run, resizing *r, const vg_axes *axes, const vg_ints *sizes) {
    int policy = vg_choice_attribute(run->instruction, "keep_aspect_ratio_policy",
                                     VG_CHOICES("stretch", "not_larger", "not_smaller"));
    double common = NAN;
    for (int i = 0; i < axes->count; i++) {
        side *s = &r->sides[axes->items[i]];
        s->length = (double)sizes->items[i];
        s->scale = s->length / (double)s->in;
        common = (policy == 1 ? fmin : fmax)(common, s->scale);
    }
    for (int i = 0; i < axes->count && policy; i++) {
        side *s = &r->sides[axes->items[i]];
        s->scale = common;
        s->length = floor(common * (double)s->in + 0.5);
    }
}

static bool describe(vg_execution *run, vg_shape shape, resizing *r) {
    const vg_instruction *node = run->instruction;
    *r = (resizing){
        (filter)vg_choice_attribute(node, "mode", VG_CHOICES("nearest", "linear", "cubic")),
        (rounding)vg_choice_attribute(node, "nearest_mode",
                                      VG_CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
        (mapping)vg_choice_attribute(node, "coordinate_transformation_mode",
                                     VG_CHOICES("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric",
                                                "align_corners", "asymmetric", "tf_crop_and_resize",
                                                "tf_half_pixel_for_nn")),
        .antialias = vg_int_attribute(node, "antialias", 0),
        .excludes_outside = vg_int_attribute(node, "exclude_outside", 0),
        .sharpness = vg_real_attribute(node, "cubic_coeff_a", -0.75)};
    vg_ints listed = vg_ints_attribute(node, "axes"), sizes = vg_ints_operand(run, 3);
    vg_axes axes = vg_axes_within(run, &listed, shape.rank);
    int64_t scale_count, bound_count = 0;
    const double *scales = vg_read_setting(run, 2, VG_F64, &scale_count);
    const double *bounds = r->mapping == CROP ? vg_read_setting(run, 1, VG_F64, &bound_count) : NULL;
    r->by_scales = scale_count > 0;
    if ((r->by_scales ? sizes.count > 0 || scale_count != axes.count : sizes.count != axes.count) ||
        (bound_count > 0 && bound_count != 2 * (int64_t)axes.count))
        vg_refuse(run, VG_ERROR_SHAPE,
                  "needs either scales or sizes for %d axes, and a roi of twice as many or none", axes.count);
    if (!vg_ok(run->ctx)) return false;
    for (int axis = 0; axis < shape.rank; axis++)
        r->sides[axis] = (side){shape.dims[axis], .scale = 1, (double)shape.dims[axis], .end = 1};
    if (!r->by_scales) fit_to_sizes(run, r, &axes, &sizes);
    for (int i = 0; i < axes.count; i++) {
        side *s = &r->sides[axes.items[i]];
        if (bound_count > 0) s->start = bounds[i], s->end = bounds[axes.count + i];
        // In f32, as the scale is: 10 times 0.7f must be 7.
        if (r->by_scales) s->scale = scales[i], s->length = (float)s->in * (float)s->scale;
    }
    for (side *s = r->sides; s < r->sides + shape.rank && vg_ok(run->ctx); s++) {
        if (s->in > 0 && s->scale > 0 && s->length >= 1 && s->length < 0x1p31 &&
            fabs(s->start) + fabs(s->end) < 1e6)
            s->out = (int64_t)s->length;
        else
            vg_refuse(run, VG_ERROR_SHAPE, "cannot resize a side of %" PRId64 " to %g", s->in, s->length);
        if (vg_find_attribute(node, VG_OWN_ATTRIBUTE "whole_lengths")) s->length = (double)s->out;
    }
    return vg_ok(run->ctx);
}

static double position(const resizing *r, const side *s, int64_t index) {
    double i = (double)index, last = (double)s->in - 1, centred = (i + 0.5) / s->scale - 0.5;
    switch (r->mapping) {
    case HALF_PIXEL: return centred;
    case PYTORCH: return s->out > 1 ? centred : 0;
    case SYMMETRIC: return centred + (double)s->in / 2 * (1 - (double)s->out / s->length);
    case CORNERS: return s->out > 1 ? i * last / (s->length - 1) : 0;
    case ASYMMETRIC: return i / s->scale;
    case HALF_PIXEL_FOR_NEAREST: return centred + 0.5;
    case CROP: break;
    }
    return last * (s->out > 1 ? s->start + i * (s->end - s->start) / (s->length - 1) : (s->start + s->end) / 2);
}

static double nearest(rounding how, double x) {
    // A position that is whole, or a half, but for the rounding of a scale must not tip over.
    double snapped = round(2 * x) / 2;
    if (fabs(x - snapped) < 1e-9) x = snapped;
    return how == PREFER_FLOOR  ? ceil(x - 0.5)
           : how == PREFER_CEIL ? floor(x + 0.5)
           : how == FLOOR       ? floor(x)
                                : ceil(x);
}

static double weight_at(const resizing *r, double distance) {
    double d = fabs(distance), a = r->sharpness;
    if (r->filter == LINEAR) return fmax(0, 1 - d);
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

// A shape of ones but for `size` along `axis`.
static vg_shape along(int rank, int axis, int64_t size) {
    vg_shape shape = vg_lifted(&(vg_shape){0}, rank);
    shape.dims[axis] = size;
    return shape;
}

static vg_tensor resize_axis(const vg_execution *run, const resizing *r, vg_tensor x, int axis) {
    const side *s = &r->sides[axis];
    vg_shape shape = vg_shape_of(x);
    double stretch = r->antialias ? fmin(s->scale, 1) : 1;
    int64_t reach = (int64_t)ceil((double)r->filter / stretch), taps = vg_max(1, 2 * reach);
    vg_tensor index, weights, mask;
    int64_t *sources = vg_host_result(run->ctx, VG_I64, VG_SHAPE(s->out * taps), &index);
    double *factors = vg_host_result(run->ctx, VG_F64, VG_SHAPE(s->out, taps, 1), &weights);
    uint8_t *inside = vg_host_result(run->ctx, VG_U8, along(shape.rank, axis, s->out), &mask);
    if (!sources || !factors || !inside) return vg_failed(run);
    for (int64_t i = 0; i < s->out; i++, sources += taps, factors += taps) {
        double centre = position(r, s, i), total = 0;
        inside[i] = centre >= 0 && centre <= (double)s->in - 1;
        int64_t first =
            r->filter == NEAREST ? (int64_t)nearest(r->rounding, centre) : (int64_t)floor(centre) - reach + 1;
        for (int64_t t = 0; t < taps; t++) {
            sources[t] = vg_clamp_int(first + t, 0, s->in - 1);
            bool counts = !r->excludes_outside || sources[t] == first + t;
            total += factors[t] = counts ? weight_at(r, ((double)(first + t) - centre) * stretch) : 0;
        }
        for (int64_t t = 0; t < taps && total != 0; t++) factors[t] /= total;
    }
    vg_dtype dtype = vg_dtype_of(x);
    x = vg_index_select(x, axis, index);
    shape.dims[axis] = s->out;
    if (r->filter != NEAREST) {
        vg_shape apart = VG_SHAPE(vg_shape_span(&shape, 0, axis), s->out, taps, -1);
        x = vg_reshape(vg_sum_axes(vg_mul(vg_reshape(x, apart), vg_cast(weights, dtype)), VG_AXES(2), false),
                       shape);
    }
    if (r->mapping != CROP) return x;
    double outside = vg_real_attribute(run->instruction, "extrapolation_value", 0);
    return vg_where(mask, x, vg_full(run->ctx, dtype, VG_SCALAR, outside));
}

static bool is_unchanged(const resizing *r, const side *s) {
    return s->scale == 1 && s->in == s->out && r->mapping < CROP;
}

// Fills the options, if vg_interpolate computes just this.
static bool as_interpolation(const resizing *r, int rank, vg_interpolate_options *options) {
    if (rank < 3 || rank > 5 || !is_unchanged(r, &r->sides[0]) || !is_unchanged(r, &r->sides[1])) return false;
    bool is_centred = r->mapping == HALF_PIXEL || r->mapping == PYTORCH;
    *options = (vg_interpolate_options){.align_corners = r->mapping == CORNERS};
    if (r->filter == LINEAR && (is_centred || r->mapping == CORNERS))
        options->mode = VG_INTERPOLATE_TRILINEAR;
    else if (r->filter == NEAREST && is_centred && r->rounding == PREFER_CEIL)
        options->mode = VG_INTERPOLATE_NEAREST_EXACT;
    else if (r->filter != NEAREST || r->mapping != ASYMMETRIC || r->rounding != FLOOR)
        return false;
    for (int axis = 0; axis < 3; axis++) {
        const side *s = axis + rank >= 5 ? &r->sides[axis + rank - 3] : &(side){1, 1, 1, .length = 1};
        if ((r->antialias && s->scale < 1) || (r->mapping == PYTORCH && s->out == 1 && s->in > 1) ||
            (r->mapping == CORNERS && s->length != (double)s->out))
            return false;
        if (r->by_scales ? floor((double)s->in * s->scale) != (double)s->out
                         : s->scale != (double)s->out / (double)s->in)
            return false;
        options->scale_factor[axis] = r->by_scales ? s->scale : 0;
        options->size[axis] = r->by_scales ? 0 : s->out;
    }
    return true;
}

static vg_tensor resize(vg_execution *run) {
    vg_tensor x = vg_operand(run, 0);
    vg_shape shape = vg_shape_of(x);
    resizing r;
    vg_interpolate_options options;
    if (!describe(run, shape, &r)) return vg_failed(run);
    if (as_interpolation(&r, shape.rank, &options))
        return vg_from_volume(vg_interpolate(vg_as_volume(run, x), &options), shape.rank);
    for (int axis = shape.rank - 1; axis >= 0 && vg_ok(run->ctx); axis--)
        if (!is_unchanged(&r, &r.sides[axis])) x = resize_axis(run, &r, x, axis);
    return x;
}

// Sizes would hold the batch's.
static bool has_no_sizes(const vg_instruction *instruction) {
    return !vg_input_of(instruction, 3);
}

const vg_operator vg_resize_operators[] = {
    {"Resize", resize, 1, 4, 0,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode ",
     ~1U, .keeps_samples_apart = has_no_sizes},
    {0}};
