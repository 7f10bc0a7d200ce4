// The prediction engine against the plain way of doing its work, and the passes and memory that it takes.
#include <stdlib.h>

#include "tests/support/files.h"

// ---- The plain way: all outputs of the whole scan at once, through the public ops ----

static vg_tensor gaussian_map(vg_context *ctx, const vg_predict_options *options) {
    const bool is_nnunet = options->preprocessing.convention == VG_CONVENTION_NNUNET;
    vg_tensor map = vg_full(ctx, VG_F32, VG_SCALAR, 1);
    for (int axis = 0; axis < 3; axis++) {
        const double side = (double)options->patch[axis], centre = is_nnunet ? floor(side / 2) : (side - 1) / 2;
        double line[64];
        for (int i = 0; i < side; i++) line[i] = exp(-pow((i - centre) / (side / 8), 2) / 2);
        vg_shape shape = VG_SHAPE(1, 1, 1, 1, 1);
        shape.dims[2 + axis] = options->patch[axis];
        map = vg_mul(map, tensor_of(ctx, VG_F32, shape, line, options->patch[axis]));
    }
    return map;
}

static int starts_along(const vg_predict_options *options, int axis, int64_t size, int64_t *starts) {
    const bool is_nnunet = options->preprocessing.convention == VG_CONVENTION_NNUNET;
    const double slack = (double)(size - options->patch[axis]), half = (double)options->patch[axis] / 2;
    const int gaps = slack > 0 ? (int)ceil(slack / fmax(1, is_nnunet ? half : floor(half))) : 0;
    starts[0] = gaps ? 0 : (int64_t)(slack / 2);
    for (int k = 1; k <= gaps; k++)
        starts[k] = (int64_t)(is_nnunet ? rint(slack / gaps * k) : slack * k / gaps);
    return gaps + 1;
}

static vg_tensor activated(vg_tensor logits, bool sigmoid) {
    return sigmoid ? vg_sigmoid(logits) : vg_softmax(logits, 1);
}

static vg_tensor mirrored_sum(vg_module *const *models, int count, vg_tensor window,
                              const vg_predict_options *options) {
    vg_tensor sum = vg_zeros(vg_context_of(window), VG_F32, VG_SCALAR);
    for (int i = 0; i < 8 * count; i++) {
        vg_axes axes = {0};
        bool is_allowed = true;
        for (int axis = 0; axis < 3; axis++)
            if (i >> axis & 1) axes.items[axes.count++] = 2 + axis, is_allowed &= options->flips[axis];
        if (!is_allowed) continue;
        vg_tensor logits = vg_forward(models[i / 8], axes.count ? vg_flip(window, axes) : window);
        if (options->preprocessing.convention != VG_CONVENTION_NNUNET)
            logits = activated(logits, options->sigmoid);
        sum = vg_add(sum, axes.count ? vg_flip(logits, axes) : logits);
    }
    return vg_mul_scalar(sum, 1.0 / (count << (options->flips[0] + options->flips[1] + options->flips[2])));
}

// `image` is [1, C, D, H, W] on the model's grid. Gives the probabilities [outputs, size].
static vg_tensor plain_prediction(vg_module *const *models, int count, vg_tensor image, const int64_t size[3],
                                  const vg_predict_options *options) {
    vg_context *ctx = vg_context_of(image);
    const vg_shape grid = vg_shape_of(image);
    int64_t starts[3][64];
    int counts[3];
    for (int axis = 0; axis < 3; axis++)
        counts[axis] = starts_along(options, axis, grid.dims[2 + axis], starts[axis]);
    vg_tensor sum = vg_zeros(ctx, VG_F32, VG_SCALAR), weights = sum, map = gaussian_map(ctx, options);
    for (int i = 0; i < counts[0] * counts[1] * counts[2]; i++) {
        int64_t out[6], in[6];
        for (int axis = 2, rest = i; axis >= 0; rest /= counts[axis--]) {
            out[4 - 2 * axis] = starts[axis][rest % counts[axis]];
            out[5 - 2 * axis] = grid.dims[2 + axis] - options->patch[axis] - out[4 - 2 * axis];
        }
        for (int k = 0; k < 6; k++) in[k] = -out[k];
        vg_tensor scores = mirrored_sum(models, count, vg_pad(image, in, 6, NULL), options);
        sum = vg_add(sum, vg_pad(vg_mul(scores, map), out, 6, NULL));
        weights = vg_add(weights, vg_pad(map, out, 6, NULL));
    }
    vg_tensor scores =
        vg_interpolate(vg_div(sum, weights), &(vg_interpolate_options){.size = {size[0], size[1], size[2]},
                                                                       .mode = VG_INTERPOLATE_TRILINEAR});
    if (options->preprocessing.convention == VG_CONVENTION_NNUNET) scores = activated(scores, options->sigmoid);
    return vg_reshape(scores, VG_SHAPE(-1, size[0], size[1], size[2]));
}

// Each voxel's label must be the plain way's, unless rounding could have decided.
static void expect_labels_of(vg_tensor mask, vg_tensor probabilities, bool sigmoid) {
    double *labels = values_of(mask), *p = values_of(probabilities);
    const int64_t voxels = vg_numel(mask), outputs = vg_shape_of(probabilities).dims[0];
    for (int64_t i = 0; i < voxels; i++) {
        const int64_t label = (int64_t)labels[i];
        for (int64_t c = sigmoid ? label : 0; c < outputs; c++)
            assert_true(p[c * voxels + i] < (sigmoid ? 0.5 : p[label * voxels + i]) + 1e-5);
        if (sigmoid && label) assert_true(p[(label - 1) * voxels + i] > 0.5 - 1e-5);
    }
    free(labels);
    free(p);
}

static int64_t draw(vg_context *ctx, int64_t least, int64_t most) {
    return (int64_t)vg_item(vg_randint(ctx, VG_I64, VG_SCALAR, least, most + 1));
}

// A U-Net has a head of its own, and a single layer has none.
static vg_module *some_model(vg_context *ctx, int64_t outputs, bool has_head) {
    vg_module *model =
        has_head
            ? vg_unet(ctx, 2, outputs, &(vg_unet_options){.width = 4, .levels = 1})
            : vg_conv3d_layer(ctx, 2, outputs,
                              &(vg_conv_layer_options){.kernel_size = {3, 1, 3}, .conv.padding = {1, 0, 1}});
    vg_tensor weight = vg_parameter(model, has_head ? "head.weight" : "weight");
    vg_assign(weight, vg_mul_scalar(weight, 4));
    return model;
}

// The image on the model's grid is the loader's, whose own tests pin it.
static vg_scan read_kept(vg_context *ctx, int64_t index, void *user) {
    (void)index;
    const vg_voxels *voxels = user;
    const int64_t *size = voxels->size;
    return (vg_scan){.image = vg_from_data(ctx, VG_F32, VG_SHAPE(2, size[0], size[1], size[2]), voxels->values),
                     .labels = vg_zeros(ctx, VG_U8, vg_shape_from(3, size))};
}

static vg_tensor on_grid(vg_context *ctx, vg_voxels *voxels, const vg_preprocessing *steps,
                         const int64_t grid[3]) {
    vg_loader_options options = {.patch = {grid[0], grid[1], grid[2]}, .batch = 1, .preprocessing = *steps};
    vg_loader *loader = vg_loader_create(vg_dataset_create(ctx, 1, read_kept, voxels, NULL), &options);
    vg_tensor image = vg_loader_batch(loader, 0).images;
    vg_loader_destroy(loader);
    return image;
}

static void check_case(vg_context *ctx, int seed) {
    vg_seed(ctx, (uint64_t)seed);
    vg_plan plan = {.channels = 2, .sigmoid = seed % 5 == 3, .preprocessing.convention = seed % 2};
    const int64_t outputs = plan.sigmoid ? draw(ctx, 1, 6) : seed % 3 ? draw(ctx, 8, 21) : draw(ctx, 2, 7);
    plan.classes = outputs + plan.sigmoid;
    vg_voxels voxels = {.type = VG_VOXEL_F32, .channels = 2};
    int64_t grid[3];
    for (int axis = 0; axis < 3; axis++) {
        // The spacings stay within a factor of 3, so that no axis counts as one of thick slices.
        voxels.size[axis] = draw(ctx, 6, 17);
        grid[axis] =
            draw(ctx, 0, 2) ? draw(ctx, voxels.size[axis] / 2 + 1, voxels.size[axis] + 2) : voxels.size[axis];
        plan.preprocessing.spacing[axis] = (double)voxels.size[axis] / (double)grid[axis];
        plan.patch[axis] = draw(ctx, 4, 9);
        plan.augmentation.flips[axis] = draw(ctx, 0, 3) == 0;
    }
    float values[2 * 17 * 17 * 17];
    vg_tensor image = vg_randn(ctx, VG_F32, VG_SHAPE(2, voxels.size[0], voxels.size[1], voxels.size[2]));
    vg_read(image, VG_F32, values, vg_numel(image));
    voxels.values = values;

    // The limit leaves room for two rows of the largest ring, and so gives bands.
    const int count = seed % 4 == 2 || seed % 7 == 5 ? 2 : 1;
    vg_predictor *predictor = vg_predictor_create(
        ctx, &(vg_predictor_options){.memory_limit = seed % 3 == 1 ? 2 * 10 * 19 * 4 * outputs : 0});
    vg_module *models[2];
    for (int i = 0; i < count; i++)
        vg_predictor_add(predictor, models[i] = some_model(ctx, outputs, seed / 2 % 3), &plan);
    const vg_predict_options options = vg_plan_prediction(&plan);
    vg_tensor expected = plain_prediction(models, count, on_grid(ctx, &voxels, &plan.preprocessing, grid),
                                          voxels.size, &options);
    vg_prediction alone = vg_predictor_run(predictor, &voxels, NULL);
    vg_prediction both = vg_predictor_run(predictor, &voxels, &(vg_prediction_options){.probabilities = true});
    expect_ok(ctx);
    double error = vg_item(vg_amax(vg_abs(vg_sub(both.probabilities, expected)), VG_AXES(0, 1, 2, 3), false));
    if (!(error < 2e-5))
        fail_msg("seed %d on %s: the probabilities are off by %g", seed, vg_device_name(ctx), error);
    expect_labels_of(alone.mask, expected, plan.sigmoid);
    expect_identical(alone.mask, both.mask);
    vg_predictor_destroy(predictor);
}

static void random_scans_get_what_the_plain_way_gives(void **state) {
    vg_context *ctx = *state;
    const int cases = vg_device_memory(ctx) ? sweep_size(8, 60) : sweep_size(60, 1500);
    for (int seed = 0; seed < cases; seed++) {
        vg_scope scope = vg_no_grad_begin(ctx);
        check_case(ctx, seed);
        vg_scope_end(scope);
    }
}

// ---- Passes and memory ----

typedef struct counted {
    int *passes;
    int64_t classes;
} counted;

static vg_tensor count_pass(vg_module *self, vg_tensor input) {
    const counted *state = vg_module_state(self);
    vg_shape shape = vg_shape_of(input);
    ++*state->passes;
    shape.dims[1] = state->classes;
    return vg_expand(input, shape);
}

static int passes_for(vg_context *ctx, int64_t classes, vg_shape scan, vg_predict_options options) {
    int passes = 0;
    vg_module *model = vg_module_create(ctx, count_pass, &(counted){&passes, classes}, sizeof(counted));
    vg_predict(model, vg_zeros(ctx, VG_F32, scan), NULL, &options);
    expect_ok(ctx);
    return passes;
}

static void each_window_runs_once(void **state) {
    vg_context *ctx = *state;
    assert_int_equal(passes_for(ctx, 3, VG_SHAPE(1, 8, 8, 8), (vg_predict_options){.patch = {8, 8, 8}}), 1);
    // The limit holds little more than one window's classes, along whichever axis the scan is long.
    const int64_t side = vg_device_memory(ctx) ? 4 : sweep_size(12, 96);
    for (int axis = 1; axis < 4; axis++) {
        vg_shape scan = VG_SHAPE(1, side, side, side);
        scan.dims[axis] *= 5;
        vg_predict_options options = {.patch = {side, side, side},
                                      .overlap = VG_ZERO,
                                      .memory_limit = (side + 1) * side * side * 118 * 4};
        assert_int_equal(passes_for(ctx, 118, scan, options), 5);
        options.memory_limit /= 2;
        assert_true(side > 12 || passes_for(ctx, 118, scan, options) > 5);
        options.memory_limit = 0;
        assert_int_equal(passes_for(ctx, 118, scan, options), 5);
    }
}

static void the_logits_of_a_window_are_never_all_held(void **state) {
    if (vg_device_memory(*state)) skip();
    const int64_t side = 48, classes = 200, logit_bytes = side * side * side * classes * 4;
    for (int convention = 0; convention < 2; convention++) {
        vg_context *ctx = vg_context_create(&(vg_context_options){.threads = 2});
        vg_module *model = vg_unet(ctx, 1, classes, &(vg_unet_options){.width = 4, .levels = 1});
        // Probabilities need a ring of all classes, which for so small a scan is as large as a window's logits.
        const int64_t scan = convention == VG_CONVENTION_NNUNET ? side : side / 4;
        vg_predict(model, vg_randn(ctx, VG_F32, VG_SHAPE(1, scan, side, side)), NULL,
                   &(vg_predict_options){.patch = {side, side, side}, .preprocessing.convention = convention});
        expect_ok(ctx);
        assert_true(vg_memory_statistics(ctx).peak_bytes < logit_bytes * (convention ? 0.25 : 0.7));
        vg_context_destroy(ctx);
    }
}

static void a_context_with_a_limit_gets_bands_by_itself(void **state) {
    if (vg_device_memory(*state)) skip();
    int passes[2] = {0};
    for (int limited = 0; limited < 2; limited++) {
        vg_context *ctx = vg_context_create(&(vg_context_options){.memory_limit = limited ? 6 << 20 : 0});
        vg_module *model =
            vg_module_create(ctx, count_pass, &(counted){&passes[limited], 100}, sizeof(counted));
        vg_predict(model, vg_zeros(ctx, VG_F32, VG_SHAPE(1, 48, 48, 48)), NULL,
                   &(vg_predict_options){.patch = {8, 8, 8}, .overlap = VG_ZERO});
        expect_ok(ctx);
        vg_context_destroy(ctx);
    }
    assert_int_equal(passes[0], 6 * 6 * 6);
    assert_in_range(passes[1], passes[0] + 1, 2 * passes[0]);
}

static void any_number_of_threads_gives_the_same_bits(void **state) {
    if (vg_device_memory(*state)) skip();
    vg_context *contexts[2];
    vg_tensor probabilities[2];
    static int16_t values[2 * 20 * 31 * 17];
    for (int i = 0; i < COUNT_OF(values); i++) values[i] = (int16_t)(i * 7919 % 1000);
    for (int i = 0; i < 2; i++) {
        vg_context *ctx = contexts[i] = vg_context_create(&(vg_context_options){.threads = 1 + 6 * i});
        vg_predictor *predictor = vg_predictor_create(ctx, NULL);
        vg_predictor_add(
            predictor, some_model(ctx, 9, true),
            &(vg_plan){.channels = 2,
                       .classes = 9,
                       .patch = {8, 8, 8},
                       .preprocessing = {.spacing = {1.5, 2, 0.9}, .convention = VG_CONVENTION_NNUNET}});
        probabilities[i] =
            vg_predictor_run(predictor, &(vg_voxels){values, VG_VOXEL_I16, 2, .size = {20, 31, 17}},
                             &(vg_prediction_options){.probabilities = true})
                .probabilities;
    }
    expect_identical(probabilities[0], probabilities[1]);
    for (int i = 0; i < 2; i++) vg_context_destroy(contexts[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(random_scans_get_what_the_plain_way_gives),
        CONTEXT_TEST(each_window_runs_once),
        CONTEXT_TEST(the_logits_of_a_window_are_never_all_held),
        CONTEXT_TEST(a_context_with_a_limit_gets_bands_by_itself),
        CONTEXT_TEST(any_number_of_threads_gives_the_same_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
