// Whole networks in mixed precision under the stand-in, against the cpu in f32.
#include <string.h>

#include "tests/support/stand_in/attach.h"
#include "tests/support/support.h"

static const stand_in_controls *driver;

enum { MOST_STEPS = 20, CLASSES = 3 };

typedef struct recipe {
    const char *folder; // of scans; NULL for noise
    vg_unet_options unet;
    int steps, side;
} recipe;

typedef struct course {
    double losses[MOST_STEPS];
    uint64_t hash; // of the weights at the end
} course;

static uint64_t hash_of(vg_tensors tensors) {
    uint64_t hash = 0, bits;
    for (int64_t i = 0; i < tensors.count; i++) {
        double *values = values_of(tensors.items[i]);
        for (int64_t j = 0; j < vg_numel(tensors.items[i]); j++) {
            memcpy(&bits, &values[j], sizeof bits);
            hash = (hash ^ hash >> 29 ^ bits) * 0x9E3779B97F4A7C15;
        }
        free(values);
    }
    return hash;
}

// The labels of noise are its values, rounded down.
static vg_batch batch_for(vg_context *ctx, vg_loader *loader, int step, int side) {
    if (loader) return vg_loader_batch(loader, step);
    vg_tensor images = vg_rand(ctx, VG_F32, VG_SHAPE(2, 1, side, side, side), 0, CLASSES);
    return (vg_batch){images, .labels = vg_cast(vg_reshape(images, VG_SHAPE(2, side, side, side)), VG_U8)};
}

static course train(const recipe *r, const char *device) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = device});
    vg_set_precision(ctx, strcmp(device, "cuda") == 0 ? VG_PRECISION_MIXED : VG_PRECISION_F32);
    vg_seed(ctx, 5);
    vg_loader_options patches = {{r->side, r->side, r->side}, .foreground_share = 1};
    vg_loader *loader = r->folder ? vg_loader_create(vg_dataset_open(ctx, r->folder, NULL), &patches) : NULL;
    vg_module *model = vg_unet(ctx, 1, CLASSES, &r->unet);
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 1e-2, 1e-2, NULL);
    vg_schedule_cosine(optimizer, r->steps, NULL);
    course c = {0};
    for (int step = 0; step < r->steps; step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_batch batch = batch_for(ctx, loader, step, r->side);
        vg_tensor logits = vg_forward(model, batch.images),
                  dice = vg_soft_dice_loss(logits, batch.labels, NULL);
        vg_tensor loss = vg_add(dice, vg_cross_entropy(logits, batch.labels, NULL));
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        c.losses[step] = vg_item(loss);
        vg_scope_end(scope);
    }
    c.hash = hash_of(vg_parameters(model));
    expect_ok(ctx);
    vg_context_destroy(ctx);
    return c;
}

static void expect_to_follow_f32(const recipe *r) {
    course expected = train(r, "cpu");
    stand_in_counters before = driver->counters();
    course actual = train(r, "cuda");
    assert_true(driver->counters().mma_instructions > before.mma_instructions);
    assert_true(driver->counters().graph_launches > before.graph_launches);
    assert_int_equal(driver->counters().gemms, before.gemms);
    double worst = 0;
    for (int step = 0; step < r->steps; step++) {
        expect_near(actual.losses[step] / expected.losses[step], 1, 0.02);
        worst = fmax(worst, fabs(actual.losses[step] / expected.losses[step] - 1));
    }
    print_message("%d steps, from %.4f to %.4f, are at most %.3f%% off\n", r->steps, actual.losses[0],
                  actual.losses[r->steps - 1], 100 * worst);
    assert_true(actual.losses[r->steps - 1] < actual.losses[0]);
    for (int with_graphs = 1; with_graphs >= 0; with_graphs--) {
        setenv("VOXGRAD_CUDA_GRAPH", with_graphs ? "1" : "0", 1);
        before = driver->counters();
        course again = train(r, "cuda");
        unsetenv("VOXGRAD_CUDA_GRAPH");
        assert_int_equal(driver->counters().graph_launches > before.graph_launches, with_graphs);
        assert_memory_equal(&again, &actual, sizeof actual);
    }
}

static void a_unet_follows_f32_with_the_same_bits_on_every_run_and_without_graphs(void **state) {
    (void)state;
    expect_to_follow_f32(&(recipe){.unet = {.width = 8, .levels = 2}, .steps = 6, .side = 6});
}

static void so_do_twenty_steps_on_hippocampus_patches(void **state) {
    (void)state;
    if (!sweep_size(0, 1)) skip();
    expect_to_follow_f32(
        &(recipe){shared_path("data/hippocampus").text, {.width = 16, .levels = 3}, MOST_STEPS, 16});
}

static void so_does_a_unet_of_odd_width_with_checkpoints(void **state) {
    (void)state;
    if (!sweep_size(0, 1)) skip();
    expect_to_follow_f32(
        &(recipe){.unet = {.width = 11, .levels = 3, .checkpoint = true}, .steps = 8, .side = 8});
}

// Verify mode compares each kernel with the reference.
static void a_resnet_trains_and_is_finetuned_over_q4k(void **state) {
    (void)state;
    if (!sweep_size(0, 1)) skip();
    for (vg_precision precision = VG_PRECISION_TF32; precision <= VG_PRECISION_MIXED; precision++) {
        vg_context *ctx = vg_context_create(NULL);
        vg_set_precision(ctx, precision);
        vg_set_verify(ctx, true);
        vg_module *model = vg_resnet(ctx, 2, CLASSES, &(vg_resnet_options){.width = 16, .blocks = {1, 1}});
        vg_tensor images = vg_randn(ctx, VG_F32, VG_SHAPE(3, 2, 16, 12, 20));
        vg_tensor labels = tensor_of(ctx, VG_I64, VG_SHAPE(3), VALUES(0, 1, 2));
        for (int is_frozen = 0; is_frozen <= 1; is_frozen++) {
            if (is_frozen) vg_module_quantize(model, "layer*", NULL), vg_lora_add(model, "layer*", NULL);
            vg_optimizer *optimizer = vg_sgd(ctx, vg_parameters(model), 0.02, NULL);
            double losses[3];
            for (int step = 0; step < COUNT_OF(losses); step++) {
                vg_tensor loss = vg_cross_entropy(vg_forward(model, images), labels, NULL);
                vg_backward(loss);
                vg_optimizer_step(optimizer);
                losses[step] = vg_item(loss);
            }
            expect_ok(ctx);
            assert_true(losses[2] < losses[0]);
            vg_optimizer_destroy(optimizer);
        }
        vg_context_destroy(ctx);
    }
}

int main(void) {
    driver = attach_stand_in();
    setenv("VOXGRAD_CUDA_NVRTC", "1", 1);
    setenv("VOXGRAD_CUDA_CACHE", scratch_path("kernels").text, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_unet_follows_f32_with_the_same_bits_on_every_run_and_without_graphs),
        cmocka_unit_test(so_do_twenty_steps_on_hippocampus_patches),
        cmocka_unit_test(so_does_a_unet_of_odd_width_with_checkpoints),
        cmocka_unit_test(a_resnet_trains_and_is_finetuned_over_q4k),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
