// Several contexts at once, on their own or with one set of weights. Only the main thread may assert.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/files.h"

enum { WORKERS = 3, SIDE = 4, VOXELS = SIDE * SIDE * SIDE };

typedef struct worker {
    pthread_t thread;
    vg_context *ctx;
    vg_module *model;
    test_path path;
    float logits[2 * VOXELS];
    uint8_t mask[VOXELS];
    char error[200];
} worker;

static const vg_plan plan = {.channels = 1,
                             .classes = 2,
                             .width = 2,
                             .levels = 2,
                             .patch = {SIDE, SIDE, SIDE},
                             .batch = 1,
                             .steps = 1,
                             .learning_rate = 0.01,
                             .preprocessing.spacing = {1, 1, 1}};

static vg_context *open_with_threads(void) {
    return vg_context_create(&(vg_context_options){.threads = 2});
}

static vg_tensor scan_in(vg_context *ctx) {
    vg_seed(ctx, 7);
    return vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, SIDE, SIDE, SIDE));
}

static void train_a_step(vg_context *ctx, vg_module *model) {
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 0.1, 0.1, NULL);
    vg_backward(vg_mean(vg_forward(model, scan_in(ctx))));
    vg_optimizer_step(optimizer);
    vg_optimizer_destroy(optimizer);
}

static void predict(worker *self) {
    vg_scope scope = vg_no_grad_begin(self->ctx);
    vg_tensor scan = scan_in(self->ctx);
    vg_predict_options options = vg_plan_prediction(&plan);
    vg_read(vg_forward(self->model, scan), VG_F32, self->logits, 2 * VOXELS);
    vg_read(vg_predict(self->model, vg_reshape(scan, VG_SHAPE(1, SIDE, SIDE, SIDE)), NULL, &options), VG_U8,
            self->mask, VOXELS);
    vg_scope_end(scope);
    snprintf(self->error, sizeof self->error, "%s", vg_error_message(self->ctx));
}

static void *predict_and_end(void *argument) {
    worker *self = argument;
    predict(self);
    vg_context_destroy(self->ctx);
    return NULL;
}

static void *train_save_load_and_predict(void *argument) {
    worker *self = argument;
    vg_context *ctx = self->ctx = open_with_threads();
    vg_module *model = vg_plan_model(ctx, &plan);
    train_a_step(ctx, model);
    char text[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, &plan, text, sizeof text);
    vg_module_save(model, self->path.text,
                   &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}});
    self->model = vg_plan_load(ctx, self->path.text, NULL);
    return predict_and_end(self);
}

static void start(worker *workers, void *(*work)(void *)) {
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
}

static void join(worker *workers) {
    for (int i = 0; i < WORKERS; i++) pthread_join(workers[i].thread, NULL);
}

static void expect_results(const worker *workers, const worker *expected) {
    assert_string_equal(expected->error, "");
    for (int i = 0; i < WORKERS; i++) {
        assert_string_equal(workers[i].error, "");
        assert_memory_equal(workers[i].logits, expected->logits, sizeof expected->logits);
        assert_memory_equal(workers[i].mask, expected->mask, sizeof expected->mask);
    }
}

// The threads go first, so that they race for whatever the process sets up once. They save to one path.
static void contexts_at_once_give_the_bits_of_one_alone(void **state) {
    (void)state;
    worker alone = {.path = scratch_path("model.safetensors")}, workers[WORKERS] = {alone, alone, alone};
    start(workers, train_save_load_and_predict);
    join(workers);
    train_save_load_and_predict(&alone);
    expect_results(workers, &alone);
}

static void threads_predict_with_one_set_of_weights_while_its_owner_trains_and_ends(void **state) {
    (void)state;
    for (int quantized = 0; quantized < 2; quantized++) {
        worker owner = {.ctx = open_with_threads()}, workers[WORKERS] = {0};
        owner.model = vg_plan_model(owner.ctx, &plan);
        train_a_step(owner.ctx, owner.model);
        if (quantized) assert_non_null(vg_module_quantize(owner.model, "merge.*", NULL));
        predict(&owner);
        for (int i = 0; i < WORKERS; i++) {
            workers[i].ctx = open_with_threads();
            workers[i].model = vg_plan_model(workers[i].ctx, &plan);
            vg_module_share(workers[i].model, owner.model);
            expect_ok(workers[i].ctx);
        }
        start(workers, predict_and_end);
        train_a_step(owner.ctx, owner.model);
        bool trained = vg_ok(owner.ctx);
        vg_context_destroy(owner.ctx);
        join(workers);
        assert_true(trained);
        expect_results(workers, &owner);
    }
}

static void shared_weights_take_no_memory_and_writes_stay_apart(void **state) {
    vg_context *ctx = *state, *other = open_with_threads();
    vg_module *source = vg_linear_layer(ctx, 256, 256, NULL),
              *borrower = vg_linear_layer(other, 256, 256, NULL);
    int64_t before = vg_memory_statistics(other).used_bytes;
    assert_true(vg_module_share(borrower, source));
    assert_true(vg_memory_statistics(other).used_bytes < before - 250 * 256 * 4);
    vg_tensor own = vg_parameter(source, "bias"), borrowed = vg_parameter(borrower, "bias");
    expect_identical(borrowed, own);
    double sum = vg_item(vg_sum(own));
    vg_assign(borrowed, vg_zeros(other, VG_F32, VG_SHAPE(256)));
    expect_values(vg_sum(own), 0, VALUES(sum));
    expect_values(vg_sum(borrowed), 0, VALUES(0));

    vg_module_quantize(source, "*", NULL);
    assert_true(vg_module_share(borrower, source));
    vg_tensor packed = vg_module_add_parameter(vg_module_create(other, NULL, NULL, 0), "again",
                                               vg_parameter(borrower, "weight"));
    assert_int_equal(vg_dtype_of(packed), VG_Q4_K);
    expect_identical(vg_cast(packed, VG_F32), vg_cast(vg_parameter(source, "weight"), VG_F32));
    vg_context_destroy(other);
}

static void a_source_that_does_not_fit_is_named_and_changes_nothing(void **state) {
    vg_context *ctx = *state, *other = open_with_threads();
    vg_module *module = vg_linear_layer(ctx, 2, 3, NULL), *source = vg_linear_layer(other, 2, 3, NULL);
    assert_false(vg_module_share(NULL, source) || vg_module_share(module, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "module_share", "another context");
    vg_module_share(module, module);
    expect_error(ctx, VG_ERROR_ARGUMENT, "another context");
    vg_module_share(module, vg_linear_layer(other, 4, 3, NULL));
    expect_error(ctx, VG_ERROR_SHAPE, "\"weight\" is f32 [3,2], but in the source it is f32 [3,4]");
    vg_module_cast(source, VG_F64);
    vg_module_share(module, source);
    expect_error(ctx, VG_ERROR_ARGUMENT, "in the source it is f64 [3,2]");
    vg_module_cast(source, VG_F32);

    vg_module_add_buffer(source, "theirs", vg_zeros(other, VG_I64, VG_SHAPE(0)));
    vg_module_share(module, source);
    expect_error(ctx, VG_ERROR_ARGUMENT, "the source has \"theirs\"");
    vg_module_add_buffer(module, "theirs", vg_zeros(ctx, VG_I64, VG_SHAPE(0)));
    vg_module_add_buffer(module, "ours", vg_zeros(ctx, VG_U8, VG_SCALAR));
    vg_module_share(module, source);
    expect_error(ctx, VG_ERROR_ARGUMENT, "the source has no \"ours\"");
    vg_module_add_buffer(source, "ours", vg_zeros(other, VG_U8, VG_SCALAR));
    vg_fail(other, VG_ERROR_IO, "earlier");
    vg_module_share(module, source);
    expect_error(ctx, VG_ERROR_ARGUMENT, "holds an error: earlier");
    expect_error(other, VG_ERROR_IO, "earlier");
    assert_false(vg_is_wrapped(vg_parameter(module, "weight")));

    assert_true(vg_module_share(module, source));
    vg_module_share(source, module);
    expect_error(other, VG_ERROR_ARGUMENT, "itself borrows \"weight\"");
    vg_context_destroy(other);
}

// The gradient of the first layer, which every kernel of the step has a part in.
static double *first_gradient(int threads, vg_conv_algorithms algorithms, int64_t *count) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = threads});
    vg_set_conv_algorithms(ctx, algorithms);
    vg_module *model = vg_unet(ctx, 2, 3, &(vg_unet_options){.width = 10, .levels = 3});
    vg_tensor scores = vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, 12, 12, 12)));
    vg_backward(vg_sum(vg_mul(scores, scores)));
    vg_tensor gradient = vg_grad(vg_parameters(model).items[0]);
    double *values = values_of(gradient);
    *count = vg_numel(gradient);
    expect_ok(ctx);
    vg_context_destroy(ctx);
    return values;
}

// One step is short enough for ThreadSanitizer, and large enough for the kernels to split.
static void each_convolution_algorithm_gives_one_threads_gradient_on_three(void **state) {
    (void)state;
    const vg_conv_algorithms families[] = {direct, unfolding, winograd};
    for (int i = 0; i < COUNT_OF(families); i++) {
        int64_t count;
        double *alone = first_gradient(1, families[i], &count),
               *shared = first_gradient(3, families[i], &count);
        assert_memory_equal(alone, shared, (size_t)count * sizeof *alone);
        free(alone);
        free(shared);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_convolution_algorithm_gives_one_threads_gradient_on_three),
        cmocka_unit_test(contexts_at_once_give_the_bits_of_one_alone),
        cmocka_unit_test(threads_predict_with_one_set_of_weights_while_its_owner_trains_and_ends),
        CONTEXT_TEST(shared_weights_take_no_memory_and_writes_stay_apart),
        CONTEXT_TEST(a_source_that_does_not_fit_is_named_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
