// Whole training runs: against PyTorch, across thread counts, and their use of memory.
#include <stdlib.h>

#include "tests/nn/pytorch_losses.h"
#include "tests/support/support.h"

enum { ADAMW, ONE_CYCLE, SGD, RECIPES };
enum { CLASSES = 3, PINNED_STEPS = COUNT_OF(pytorch_losses[0]) };

static double train_step(vg_module *model, vg_optimizer *optimizer, vg_tensor images, vg_tensor labels) {
    vg_tensor logits = vg_forward(model, images);
    vg_tensor loss = vg_add(vg_soft_dice_loss(logits, labels, NULL), vg_cross_entropy(logits, labels, NULL));
    vg_backward(loss);
    vg_optimizer_step(optimizer);
    expect_ok(vg_context_of(images));
    return vg_item(loss);
}

// The same numbers as `noise` in bench/peers/pinned_losses.py.
static vg_tensor noise(vg_context *ctx, vg_dtype dtype, vg_shape shape, int64_t salt) {
    vg_tensor tensor = vg_zeros(ctx, dtype, shape);
    double *values = values_of(tensor);
    int64_t count = vg_numel(tensor);
    for (int64_t i = 0, index = 1000 * salt; i < count; i++, index++)
        values[i] = (double)((index * index * 31 + index * 7919) % 65521) / 32768 - 1;
    vg_write(tensor, VG_F64, values, count);
    free(values);
    return tensor;
}

static void twenty_steps_give_pytorchs_losses(vg_context *ctx, vg_dtype dtype) {
    for (int recipe = 0; recipe < RECIPES; recipe++) {
        vg_module *model = vg_unet(ctx, 1, CLASSES, &(vg_unet_options){.width = 4, .levels = 3});
        vg_module_cast(model, dtype);
        vg_tensors parameters = vg_parameters(model);
        for (int64_t i = 0; i < parameters.count; i++)
            vg_assign(parameters.items[i],
                      vg_mul_scalar(noise(ctx, dtype, vg_shape_of(parameters.items[i]), i), 0.5));
        vg_optimizer *optimizer =
            recipe == SGD
                ? vg_sgd(ctx, parameters, 1e-2, &(vg_sgd_options){.momentum = 0.9, .weight_decay = 1e-3})
                : vg_adamw(ctx, parameters, recipe == ADAMW ? 1e-3 : 3e-3, 1e-2, NULL);
        if (recipe == ONE_CYCLE) vg_schedule_one_cycle(optimizer, PINNED_STEPS, NULL);
        for (int step = 0; step < PINNED_STEPS; step++) {
            vg_scope scope = vg_scope_begin(ctx);
            vg_tensor images = noise(ctx, dtype, VG_SHAPE(2, 1, 8, 12, 8), 100 + step);
            vg_tensor raised = vg_add(images, vg_full(ctx, dtype, vg_shape_of(images), 1));
            vg_tensor labels =
                vg_reshape(vg_cast(vg_mul_scalar(raised, CLASSES / 2.0), VG_U8), VG_SHAPE(2, 8, 12, 8));
            expect_near(train_step(model, optimizer, images, labels) / pytorch_losses[recipe][step], 1,
                        dtype == VG_F64 ? 1e-9 : 1e-4);
            vg_scope_end(scope);
        }
    }
}

static double random_step(vg_context *ctx, vg_module *model, vg_optimizer *optimizer, int64_t side) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor images = vg_randn(ctx, VG_F32, VG_SHAPE(2, 2, side, side + 4, side));
    double loss = train_step(model, optimizer, images,
                             vg_randint(ctx, VG_U8, VG_SHAPE(2, side, side + 4, side), 0, CLASSES));
    vg_scope_end(scope);
    return loss;
}

// A hash of ten losses and of the final weights. The volumes are large enough for every kernel to split.
static uint64_t ten_steps(const char *isa, int threads, vg_conv_algorithms algorithms, int64_t side) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .isa = isa, .threads = threads});
    vg_set_conv_algorithms(ctx, algorithms);
    vg_module *model = vg_unet(ctx, 2, CLASSES, &(vg_unet_options){.width = 10, .levels = 3});
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 1e-2, 1e-2, NULL);
    union {
        double value;
        uint64_t bits;
    } number;
    uint64_t hash = 0;
    for (int step = 0; step < 10; step++) {
        number.value = random_step(ctx, model, optimizer, side);
        assert_true(isfinite(number.value));
        hash = vg_rng_bits(&(vg_rng){.seed = hash, .stream = number.bits});
    }
    vg_tensors parameters = vg_parameters(model);
    for (int64_t i = 0; i < parameters.count; i++) {
        double *values = values_of(parameters.items[i]);
        for (int64_t j = 0; j < vg_numel(parameters.items[i]); j++) {
            number.value = values[j];
            hash = vg_rng_bits(&(vg_rng){.seed = hash, .stream = number.bits});
        }
        free(values);
    }
    vg_context_destroy(ctx);
    return hash;
}

static void ten_steps_give_the_same_bits_with_any_thread_count(void **state) {
    (void)state;
    const char *isa;
    for (int index = 0; index < sweep_size(1, 99) && (isa = vg_available_isa(index)); index++) {
        for (int family = 0; family < 3; family++) {
            vg_conv_algorithms algorithms = family == 2 ? winograd : family ? unfolding : direct;
            int64_t side = sweep_size(12, 32);
            uint64_t alone = ten_steps(isa, 1, algorithms, side);
            assert_int_equal(ten_steps(isa, 2, algorithms, side), alone);
            assert_int_equal(ten_steps(isa, 5, algorithms, side), alone);
        }
    }
}

static void only_the_first_step_asks_the_system_for_memory(void **state) {
    vg_context *ctx = *state;
    vg_module *model = vg_unet(ctx, 2, CLASSES, &(vg_unet_options){.width = 8, .levels = 3});
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 1e-2, 1e-2, NULL);
    random_step(ctx, model, optimizer, 16);
    vg_memory_stats first = vg_memory_statistics(ctx);
    for (int step = 0; step < 4; step++) random_step(ctx, model, optimizer, 16);
    assert_int_equal(vg_memory_statistics(ctx).system_requests, first.system_requests);
    assert_int_equal(vg_memory_statistics(ctx).used_bytes, first.used_bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(twenty_steps_give_pytorchs_losses),
        cmocka_unit_test(ten_steps_give_the_same_bits_with_any_thread_count),
        CONTEXT_TEST(only_the_first_step_asks_the_system_for_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
