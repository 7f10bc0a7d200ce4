// vg-mma-parity FIRST COUNT PRODUCTS [depthwise3d]: runs random layers on cuda in tf32 and mixed, as mma3d or
// as depthwise3d, and demands the reference's results exactly. The layers have the numbers from FIRST on, and
// up to PRODUCTS multiplications. It needs no test framework and no files.
//
// The data are small integers, and every factor is a power of two. So products and sums are exact in any order,
// and the one rounding that is left, of a stored result to bf16, can be applied to the reference's too.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/conv_problems.h"

// How an input reaches the layer, and what follows it.
typedef enum form { PLANAR, PACKED, NORMALIZED, RECTIFIED, LEAKY, FORMS } form;

typedef struct layer {
    conv_problem conv;
    vg_conv_algorithm algorithm;
    int64_t seam; // 0 for an input in one part
    form forms[2], residual_form, activation;
    bool has_residual, is_used_twice;
} layer;

enum { SECOND_INPUT_GRAD = RESULTS, RESIDUAL_GRAD, ALL_RESULTS };
static const char *const result_names[] = {"output",        "input gradient",          "weight gradient",
                                           "bias gradient", "second input's gradient", "residual's gradient"};

// ---- Drawing a layer ----

static int64_t draw_channels(vg_rng *rng) {
    return PICK(rng, 1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 17, 24, 31, 32, 32, 33, 40, 48, 64, 64, 70, 96, 136);
}

// Half of the layers are of the kinds that networks are made of.
static void draw_geometry(vg_rng *rng, conv_problem *p) {
    static const int64_t usual[][6] = {{3, 3, 3, 1, 1, 1}, {3, 3, 3, 1, 1, 1}, {3, 3, 3, 2, 2, 2},
                                       {1, 3, 3, 1, 1, 1}, {1, 3, 3, 1, 2, 2}, {1, 1, 1, 1, 1, 1},
                                       {2, 2, 2, 2, 2, 2}, {1, 1, 1, 2, 2, 2}};
    const int64_t *kind = vg_rng_int(rng, 0, 2) ? usual[vg_rng_int(rng, 0, VG_COUNT_OF(usual))] : NULL;
    for (int axis = 0; axis < 3; axis++) {
        p->kernel[axis] = kind ? kind[axis] : PICK(rng, 1, 1, 2, 2, 3, 3, 3, 4, 5);
        p->options.stride[axis] = kind ? kind[3 + axis] : PICK(rng, 1, 1, 1, 1, 2, 2, 3, 4);
        p->options.dilation[axis] = kind ? 1 : PICK(rng, 1, 1, 1, 1, 2, 3);
        p->options.padding[axis] = kind ? (p->kernel[axis] - 1) / 2 : PICK(rng, 0, 0, 1, 1, 2, 5);
        if (p->transposed) p->options.output_padding[axis] = vg_rng_int(rng, 0, p->options.stride[axis]);
    }
}

// Depthwise layers take turns through a few geometries, each of which costs up to three compilations in each
// precision. The first are those of MedNeXt and ConvNeXt.
static void draw_depthwise_geometry(conv_problem *p) {
    enum { GEOMETRIES = 32 };
    static const int64_t usual[][6] = {{3, 3, 3, 1, 1, 1}, {3, 3, 3, 2, 2, 2}, {1, 3, 3, 1, 1, 1},
                                       {5, 5, 5, 1, 1, 1}, {5, 5, 5, 2, 2, 2}, {7, 7, 7, 1, 1, 1},
                                       {7, 7, 7, 2, 2, 2}, {1, 3, 3, 1, 2, 2}};
    int number = p->number % GEOMETRIES;
    vg_rng rng = {.seed = 18, .stream = (uint64_t)number};
    const int64_t *kind = number < VG_COUNT_OF(usual) ? usual[number] : NULL;
    for (int axis = 0; axis < 3; axis++) {
        p->kernel[axis] = kind ? kind[axis] : PICK(&rng, 1, 2, 2, 3, 3, 3, 4, 5, 6);
        p->options.stride[axis] = kind ? kind[3 + axis] : PICK(&rng, 1, 1, 1, 2, 2, 2, 3, 4);
        p->options.dilation[axis] = kind ? 1 : PICK(&rng, 1, 1, 1, 1, 2, 2, 3, 4);
        p->options.padding[axis] = kind ? p->kernel[axis] / 2 : PICK(&rng, 0, 0, 1, 1, 2, 3, 5);
    }
}

// Returns the positions that the kernel is applied at, or 0 if the size does not suit it.
static int64_t draw_size(vg_rng *rng, conv_problem *p) {
    int64_t positions = p->batch = PICK(rng, 1, 1, 2, 3), longest = PICK(rng, 4, 9, 12, 20, 40);
    for (int axis = 0; axis < 3; axis++) {
        int64_t size = p->size[axis] = vg_rng_int(rng, 1, longest + 1), stride = p->options.stride[axis];
        int64_t spare = 2 * p->options.padding[axis] - p->options.dilation[axis] * (p->kernel[axis] - 1);
        if (p->transposed ? (size - 1) * stride < spare : size + spare < 1) return 0;
        positions *= p->transposed ? size : (size + spare - 1) / stride + 1;
    }
    return positions;
}

// Sizes are drawn until the layer is small enough, and the limit rises so that any geometry gets there.
static void draw_depthwise(vg_rng *rng, conv_problem *p, int64_t most_products) {
    draw_depthwise_geometry(p);
    p->group_in = p->group_out = 1;
    for (int axis = 0; axis < 3 && p->transposed; axis++)
        p->options.output_padding[axis] = vg_rng_int(rng, 0, p->options.stride[axis]);
    for (int64_t positions = 0, each = 0; positions == 0 || positions * each > most_products;
         most_products += 100) {
        p->options.groups = draw_channels(rng);
        each = vg_max(p->options.groups, 16) * vg_max(vg_volume(p->kernel), 27) * vg_volume(p->options.stride);
        positions = draw_size(rng, p);
    }
}

static layer draw_layer(int number, int64_t most_products, vg_conv_algorithm algorithm) {
    vg_rng rng = {.seed = 17, .stream = (uint64_t)number};
    layer l = {{number, VG_F32, .transposed = vg_rng_int(&rng, 0, 4) == 0, .options.groups = 1},
               algorithm,
               .is_used_twice = vg_rng_int(&rng, 0, 4) == 0};
    conv_problem *p = &l.conv;
    p->has_bias = vg_rng_int(&rng, 0, 2);
    l.has_residual = vg_rng_int(&rng, 0, 3) == 0;
    for (int i = 0; i < 2; i++) l.forms[i] = (form)vg_rng_int(&rng, 0, FORMS);
    l.residual_form = (form)vg_rng_int(&rng, PACKED, FORMS); // a planar one is added in f32
    l.activation = (form)PICK(&rng, PLANAR, PLANAR, RECTIFIED, LEAKY);
    if (algorithm == VG_CONV_DEPTHWISE3D) {
        draw_depthwise(&rng, p, most_products);
        return l;
    }
    for (int tries = 0;; tries++) {
        if (tries % 50 == 0) {
            draw_geometry(&rng, p);
            p->group_in = draw_channels(&rng), p->group_out = draw_channels(&rng);
        }
        // Few channels leave most of a tile of products empty, and cost as much as more would.
        int64_t each = vg_max(p->group_in, 16) * vg_max(p->group_out, 16) *
                       vg_max(vg_max(vg_volume(p->kernel), vg_volume(p->options.stride)), 8);
        int64_t positions = draw_size(&rng, p);
        if (positions > 0 && positions * each <= most_products) break;
    }
    if (p->group_in > 1 && vg_rng_int(&rng, 0, 3) == 0) l.seam = vg_rng_int(&rng, 1, p->group_in);
    return l;
}

// ---- Running it ----

static vg_tensor integers(vg_context *ctx, vg_shape shape) {
    return vg_randint(ctx, VG_F32, shape, -3, 4);
}

static vg_tensor leaf_of(vg_context *ctx, vg_shape shape) {
    return vg_set_requires_grad(integers(ctx, shape), true);
}

static vg_tensor activated(vg_tensor x, form f) {
    return f == RECTIFIED ? vg_relu(x) : f == LEAKY ? vg_leaky_relu(x, 0.5) : x;
}

// A convolution that changes nothing packs its input. The norm has a slope of 1, 2 or 4.
static vg_tensor in_form(const layer *l, vg_tensor x, form f) {
    if (f == PLANAR) return x;
    vg_context *ctx = vg_context_of(x);
    int64_t count = vg_shape_of(x).dims[1];
    float *values = calloc((size_t)(count * count + count), sizeof *values), *slopes = values + count * count;
    if (!values) abort();
    for (int64_t c = 0; c < count; c++)
        values[c * count + c] = 1, slopes[c] = (float)((c % 2 ? -1 : 1) * (1 << c % 3));
    vg_tensor identity = vg_from_data(ctx, VG_F32, VG_SHAPE(count, count, 1, 1, 1), values);
    vg_tensor slope = vg_from_data(ctx, VG_F32, VG_SHAPE(count), slopes);
    free(values);
    if (l->algorithm == VG_CONV_DEPTHWISE3D) identity = vg_full(ctx, VG_F32, VG_SHAPE(count, 1, 1, 1, 1), 1);
    x = vg_conv3d(x, identity, VG_NONE, &(vg_conv_options){.groups = l->conv.options.groups});
    if (f == PACKED) return x;
    vg_tensor mean = integers(ctx, VG_SHAPE(count)), shift = integers(ctx, VG_SHAPE(count));
    return activated(vg_batch_norm(x, mean, vg_zeros(ctx, VG_F32, VG_SHAPE(count)), slope, shift,
                                   &(vg_batch_norm_options){.eval = true, .eps = 1}),
                     f);
}

// A second use of the input adds a gradient of zero, which still has to pass through the sum.
static void run_layer(vg_context *ctx, const layer *l, vg_conv_algorithm algorithm,
                      vg_tensor results[ALL_RESULTS]) {
    const conv_problem *p = &l->conv;
    const int64_t *k = p->kernel, *size = p->size, groups = p->options.groups;
    const int64_t in = groups * p->group_in, out = groups * p->group_out;
    vg_seed(ctx, (uint64_t)p->number);
    vg_tensor leaves[ALL_RESULTS] = {0}, parts[2];
    for (int i = 0; i < (l->seam ? 2 : 1); i++) {
        int64_t channels = !l->seam ? in : i ? in - l->seam : l->seam;
        vg_tensor *own = &leaves[i ? SECOND_INPUT_GRAD : INPUT_GRAD];
        *own = leaf_of(ctx, VG_SHAPE(p->batch, channels, size[0], size[1], size[2]));
        parts[i] = in_form(l, *own, l->forms[i]);
    }
    vg_tensor x = l->seam ? vg_cat(ctx, parts, 2, 1) : parts[0];
    leaves[WEIGHT_GRAD] = leaf_of(
        ctx, VG_SHAPE(p->transposed ? in : out, p->transposed ? p->group_out : p->group_in, k[0], k[1], k[2]));
    if (p->has_bias) leaves[BIAS_GRAD] = leaf_of(ctx, VG_SHAPE(out));
    vg_conv_options options = p->options;
    options.algorithms = (vg_conv_algorithms){algorithm, algorithm, algorithm};
    vg_tensor (*convolve)(vg_tensor, vg_tensor, vg_tensor, const vg_conv_options *) =
        p->transposed ? vg_conv_transpose3d : vg_conv3d;
    vg_tensor y = convolve(x, leaves[WEIGHT_GRAD], leaves[BIAS_GRAD], &options);
    if (l->has_residual) {
        leaves[RESIDUAL_GRAD] = leaf_of(ctx, vg_shape_of(y));
        vg_tensor residual = in_form(l, leaves[RESIDUAL_GRAD], l->residual_form);
        y = vg_add(convolve(x, leaves[WEIGHT_GRAD], leaves[BIAS_GRAD], &options), residual);
    }
    y = activated(y, l->activation);
    vg_tensor total = y;
    if (l->is_used_twice)
        total = vg_add(y, vg_mul_scalar(convolve(x, leaves[WEIGHT_GRAD], VG_NONE, &options), 0));
    vg_backward_from(total, integers(ctx, vg_shape_of(y)), NULL);
    results[OUTPUT] = y;
    for (int i = INPUT_GRAD; i < ALL_RESULTS; i++)
        results[i] = vg_is_none(leaves[i]) ? VG_NONE : vg_grad(leaves[i]);
}

// ---- Comparing ----

static float nearest_bf16(float value) {
    int exponent;
    float mantissa = frexpf(value, &exponent);
    return ldexpf(rintf(mantissa * 256), exponent - 8);
}

static bool is_equal(vg_tensor actual, vg_tensor expected, bool is_rounded, const char *name) {
    int64_t count = vg_numel(expected);
    float *got = malloc(2 * (size_t)count * sizeof *got), *wanted = got + count;
    bool equal = got && vg_read(actual, VG_F32, got, count) && vg_read(expected, VG_F32, wanted, count);
    for (int64_t i = 0; i < count && equal; i++) {
        equal = got[i] == (is_rounded ? nearest_bf16(wanted[i]) : wanted[i]);
        if (!equal) printf("element %lld of the %s is %g, not %g\n", (long long)i, name, got[i], wanted[i]);
    }
    free(got);
    return equal;
}

typedef enum outcome { EQUAL, DIFFERENT, REFUSED } outcome;

static outcome compare(vg_context *gpu, vg_context *reference, const layer *l) {
    vg_scope scopes[] = {vg_scope_begin(gpu), vg_scope_begin(reference)};
    vg_tensor actual[ALL_RESULTS], expected[ALL_RESULTS];
    run_layer(gpu, l, l->algorithm, actual);
    outcome result = vg_error(gpu) == VG_ERROR_UNSUPPORTED ? REFUSED : vg_ok(gpu) ? EQUAL : DIFFERENT;
    if (result == EQUAL) run_layer(reference, l, VG_CONV_AUTO, expected);
    for (int i = 0; i < ALL_RESULTS && result == EQUAL; i++) {
        bool is_rounded = vg_get_precision(gpu) == VG_PRECISION_MIXED && i != WEIGHT_GRAD && i != BIAS_GRAD;
        if (!vg_is_none(expected[i]) && !is_equal(actual[i], expected[i], is_rounded, result_names[i]))
            result = DIFFERENT;
    }
    if (result != EQUAL) {
        printf("%s layer %d in %s: %s%s\n", result == REFUSED ? "refused" : "FAIL", l->conv.number,
               vg_precision_name(vg_get_precision(gpu)), vg_error_message(gpu), vg_error_message(reference));
        print_problem(&l->conv);
    }
    vg_clear_error(gpu);
    vg_scope_end(scopes[0]);
    vg_scope_end(scopes[1]);
    return result;
}

int main(int argc, char **argv) {
    int64_t numbers[3] = {0};
    bool is_depthwise = argc == 5 && strcmp(argv[4], "depthwise3d") == 0;
    for (int i = 0; i < 3 && argc == 4 + is_depthwise; i++) numbers[i] = strtoll(argv[1 + i], NULL, 10);
    if (numbers[0] < 0 || numbers[1] < 1 || numbers[0] + numbers[1] > 1000000 || numbers[2] < 1000000) {
        fputs("usage: vg-mma-parity FIRST COUNT PRODUCTS [depthwise3d], with PRODUCTS at least 1000000\n",
              stderr);
        return 2;
    }
    const char *device = getenv("VOXGRAD_DEVICE");
    vg_context *gpu = vg_context_create(&(vg_context_options){.device = device && *device ? device : "cuda"});
    vg_context *reference = open_yardstick();
    vg_set_winograd(reference, false);
    int counts[3] = {0};
    // A layer that is too large for the kernels does not count. They must take nearly all.
    for (int number = (int)numbers[0]; counts[EQUAL] + counts[DIFFERENT] < numbers[1] && vg_ok(gpu); number++) {
        layer l = draw_layer(number, numbers[2], is_depthwise ? VG_CONV_DEPTHWISE3D : VG_CONV_MMA3D);
        vg_set_precision(gpu, number % 3 ? VG_PRECISION_MIXED : VG_PRECISION_TF32);
        counts[compare(gpu, reference, &l)]++;
        if (counts[REFUSED] > 2 + numbers[1] / 20) break;
    }
    printf("%s parity on %s against %s: %d layers exact, %d failed, %d refused. %s\n",
           is_depthwise ? "depthwise" : "mma", vg_device_note(gpu), vg_device_name(reference), counts[EQUAL],
           counts[DIFFERENT], counts[REFUSED], vg_error_message(gpu));
    vg_context_destroy(gpu);
    vg_context_destroy(reference);
    return counts[EQUAL] < numbers[1];
}
