// A head and its losses in tf32 and mixed, against the reference. Each precision and number of classes compiles
// its own kernels, so the quick run keeps to few of them, and the tests share one context.
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/self_test/script.h"
#include "kernels/fusion/fusion.h"
#include "tests/support/conv_problems.h"
#include "tests/support/files.h"
#include "tests/support/stand_in/attach.h"

static const stand_in_controls *driver;
static vg_context *gpu, *reference;

// ---- One step ----

// What gives the logits their gradient.
typedef enum loss {
    GIVEN,
    DICE_FIRST,
    ENTROPY_FIRST,
    ONLY_DICE,
    ONLY_ENTROPY,
    OTHER_LABELS, // for each loss
    SMOOTHED,
    FOCAL,
    WITH_SQUARES, // of the logits, as a third term
    NNUNET,       // Dice over the batch, and a label beyond the classes that both ignore
    SUMMED,       // cross-entropy, and a Dice that ignores a class
    PER_VOXEL,
    LOSSES
} loss;

typedef struct problem {
    int number;
    int64_t batch, channels, classes, size[3];
    loss loss;
    vg_dtype label_type;
    bool is_frozen[RESULTS], has_bias, has_options, is_normalized;
    bool reads_logits, recomputes, goes_back_twice;
} problem;

enum { LOSS = RESULTS, ALL_RESULTS };

typedef struct outcome {
    vg_tensor at[ALL_RESULTS];
    int64_t launches;
} outcome;

static const problem usual = {0, 2, 12, 3, {3, 7, 15}, DICE_FIRST, VG_U8, .has_bias = true};

// Every channel is doubled and shifted, in a NORMALIZED formula over packed values.
static vg_tensor normalized(vg_context *ctx, vg_tensor x, int64_t count) {
    float *values = calloc((size_t)(count * count), sizeof *values);
    assert_non_null(values);
    for (int64_t c = 0; c < count; c++) values[c * count + c] = 1;
    x = vg_conv3d(x, vg_from_data(ctx, VG_F32, VG_SHAPE(count, count, 1, 1, 1), values), VG_NONE, NULL);
    free(values);
    vg_tensor zeros = vg_zeros(ctx, VG_F32, VG_SHAPE(count)),
              shift = vg_randint(ctx, VG_F32, VG_SHAPE(count), -3, 4);
    return vg_relu(vg_batch_norm(x, zeros, zeros, vg_full(ctx, VG_F32, VG_SHAPE(count), 2), shift,
                                 &(vg_batch_norm_options){.eval = true, .eps = 1}));
}

enum { X, WEIGHT, LABELS, MORE_LABELS, CLASS_WEIGHT, BIAS, INPUTS };

static vg_tensor logits_of(const vg_tensor *in, const problem *p) {
    return vg_conv3d(in[X], in[WEIGHT], p->has_bias ? in[BIAS] : VG_NONE, NULL);
}

static vg_tensor loss_of(vg_tensor logits, const vg_tensor *in, const problem *p) {
    vg_cross_entropy_options entropy = {.label_smoothing = p->loss == SMOOTHED ? 0.25 : 0};
    vg_soft_dice_loss_options dice = {.include_background = p->has_options || p->classes == 1};
    if (p->has_options) entropy.weight = in[CLASS_WEIGHT], entropy.ignore_index = 1, dice.smooth = 3;
    if (p->reads_logits) free(values_of(logits));
    if (p->loss == NNUNET) {
        dice.over_batch = true, dice.ignore_index = entropy.ignore_index = p->classes;
        vg_tensor first = vg_soft_dice_loss(logits, in[MORE_LABELS], &dice);
        return vg_add(first, vg_cross_entropy(logits, in[MORE_LABELS], &entropy));
    }
    if (p->loss == SUMMED) entropy.reduction = VG_REDUCTION_SUM, dice.ignore_index = VG_ZERO;
    if (p->loss == PER_VOXEL) {
        entropy.reduction = VG_REDUCTION_NONE;
        return vg_mean(vg_cross_entropy(logits, in[LABELS], &entropy));
    }
    if (p->loss == ONLY_ENTROPY)
        return vg_cross_entropy(logits, in[MORE_LABELS],
                                &(vg_cross_entropy_options){.ignore_index = p->classes});
    if (p->loss == ENTROPY_FIRST) {
        vg_tensor first = vg_cross_entropy(logits, in[LABELS], &entropy);
        return vg_add(vg_mul_scalar(first, 0.25), vg_soft_dice_loss(logits, in[LABELS], &dice));
    }
    vg_tensor total = vg_soft_dice_loss(logits, in[LABELS], &dice);
    if (p->loss == ONLY_DICE) return total;
    if (p->loss == SUMMED) total = vg_mul_scalar(total, (double)vg_numel(in[LABELS])); // to weigh as much
    if (p->loss == FOCAL) return vg_add(total, vg_focal_loss(logits, in[LABELS], NULL));
    total =
        vg_add(total, vg_cross_entropy(logits, in[p->loss == OTHER_LABELS ? MORE_LABELS : LABELS], &entropy));
    return p->loss == WITH_SQUARES ? vg_add(total, vg_mean(vg_mul(logits, logits))) : total;
}

static vg_tensor head_and_loss(const vg_tensor *in, void *state) {
    return loss_of(logits_of(in, state), in, state);
}

// All values are small multiples of a power of two, so the convolution and its gradients are exact in any
// order.
static vg_tensor draw(vg_context *ctx, vg_shape shape, double unit) {
    int64_t count = vg_shape_numel(&shape);
    vg_tensor integers = vg_randint(ctx, VG_F32, shape, -3, 4);
    float *values = calloc((size_t)count, sizeof *values);
    assert_non_null(values);
    vg_read(integers, VG_F32, values, count);
    for (int64_t i = 0; i < count; i++) values[i] *= (float)unit;
    vg_tensor result = vg_from_data(ctx, VG_F32, shape, values);
    free(values);
    return result;
}

static outcome run(vg_context *ctx, const problem *p) {
    const int64_t *size = p->size;
    vg_shape voxels = VG_SHAPE(p->batch, size[0], size[1], size[2]);
    vg_seed(ctx, (uint64_t)p->number);
    vg_tensor in[INPUTS], leaves[RESULTS] = {0};
    leaves[INPUT_GRAD] = draw(ctx, VG_SHAPE(p->batch, p->channels, size[0], size[1], size[2]), 1);
    leaves[WEIGHT_GRAD] = in[WEIGHT] = draw(ctx, VG_SHAPE(p->classes, p->channels, 1, 1, 1), 1.0 / 16);
    leaves[BIAS_GRAD] = in[BIAS] = draw(ctx, VG_SHAPE(p->classes), 1);
    for (int i = INPUT_GRAD; i < RESULTS; i++) vg_set_requires_grad(leaves[i], !p->is_frozen[i]);
    in[X] = p->is_normalized ? normalized(ctx, leaves[INPUT_GRAD], p->channels) : leaves[INPUT_GRAD];
    in[LABELS] = vg_randint(ctx, p->label_type, voxels, 0, p->classes);
    in[MORE_LABELS] =
        vg_randint(ctx, p->label_type, voxels, 0, p->classes + (p->loss == ONLY_ENTROPY || p->loss == NNUNET));
    in[CLASS_WEIGHT] = vg_randint(ctx, VG_F32, VG_SHAPE(p->classes), 1, 5);
    vg_tensor given = draw(ctx, VG_SHAPE(p->batch, p->classes, size[0], size[1], size[2]), 1);

    outcome result = {.launches = -driver->counters().launches};
    vg_tensor logits = result.at[OUTPUT] = p->recomputes ? VG_NONE : logits_of(in, p);
    if (p->loss != GIVEN)
        result.at[LOSS] = p->recomputes
                              ? vg_checkpoint(ctx, head_and_loss, (vg_tensors){in, INPUTS}, p, sizeof *p)
                              : loss_of(logits, in, p);
    for (int left = p->goes_back_twice; left >= 0; left--)
        vg_backward_from(p->loss == GIVEN ? logits : result.at[LOSS], p->loss == GIVEN ? given : VG_NONE,
                         &(vg_backward_options){.keep_tape = left > 0});
    vg_synchronize(ctx);
    result.launches += driver->counters().launches;
    for (int i = INPUT_GRAD; i < RESULTS && vg_ok(ctx); i++)
        if (vg_has_grad(leaves[i])) result.at[i] = vg_grad(leaves[i]);
    return result;
}

// With a given gradient, dx is a multiple of 1/16 below 256/16, which bf16 holds.
static void expect_as_reference(const problem *p) {
    vg_scope scopes[] = {vg_scope_begin(gpu), vg_scope_begin(reference)};
    outcome actual = run(gpu, p), expected = run(reference, p);
    expect_ok(gpu);
    expect_ok(reference);
    for (int i = 0; i < ALL_RESULTS; i++) {
        assert_int_equal(vg_is_none(actual.at[i]), vg_is_none(expected.at[i]));
        if (vg_is_none(expected.at[i])) continue;
        bool is_narrow = i == INPUT_GRAD && (vg_get_precision(gpu) == VG_PRECISION_MIXED || p->is_normalized);
        double limit = p->loss == GIVEN || i == OUTPUT ? 0 : is_narrow ? 1.0 / 256 : i == LOSS ? 2e-6 : 1e-4;
        double error = relative_error(actual.at[i], expected.at[i]);
        if (!(error <= limit)) fail_msg("result %d of problem %d is off by %g", i, p->number, error);
    }
    vg_scope_end(scopes[0]);
    vg_scope_end(scopes[1]);
}

static void expect_same_bits(const outcome *actual, const outcome *expected) {
    expect_ok(gpu);
    for (int i = INPUT_GRAD; i < ALL_RESULTS; i++) expect_identical(actual->at[i], expected->at[i]);
}

// ---- Tests ----

static problem draw_head(int number, bool has_loss) {
    vg_rng rng = {.seed = 3, .stream = (uint64_t)number};
    bool is_thorough = sweep_size(0, 1);
    problem p = {number, .batch = PICK(&rng, 1, 2, 3), .has_bias = vg_rng_int(&rng, 0, 4)};
    p.classes = is_thorough ? vg_rng_int(&rng, has_loss ? 2 : 1, 9) : usual.classes;
    do p.channels = PICK(&rng, 2, 4, 5, 8, 9, 16, 24, 31, 32, 32, 48, 64, 70, 128);
    while (p.channels <= p.classes);
    for (int axis = 0; axis < 3; axis++) p.size[axis] = vg_rng_int(&rng, 1 + has_loss, is_thorough ? 12 : 8);
    p.loss = has_loss ? (loss)(DICE_FIRST + number % (LOSSES - DICE_FIRST)) : GIVEN;
    p.label_type = (vg_dtype)PICK(&rng, VG_U8, VG_I32, VG_I64);
    p.has_options = vg_rng_int(&rng, 0, 2);
    p.is_normalized = is_thorough && p.channels % 16 == 0 && vg_rng_int(&rng, 0, 2);
    int64_t frozen = PICK(&rng, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6) | (p.has_bias ? 0 : 4);
    for (int i = INPUT_GRAD; i < RESULTS; i++) p.is_frozen[i] = frozen != 7 && frozen >> (i - INPUT_GRAD) & 1;
    vg_set_precision(gpu, is_thorough && number % 3 == 0 ? VG_PRECISION_TF32 : VG_PRECISION_MIXED);
    return p;
}

static void a_head_and_its_gradients_are_exact_on_small_integers(void **state) {
    (void)state;
    for (int number = 0; number < sweep_size(20, 300); number++) {
        problem p = draw_head(number, false);
        expect_as_reference(&p);
    }
}

static void the_losses_agree_with_the_reference_in_any_order_and_with_any_option(void **state) {
    (void)state;
    for (int number = 0; number < sweep_size(24, 200); number++) {
        problem p = draw_head(number, true);
        expect_as_reference(&p);
    }
}

// There are so many samples that each has one block, whose warps then take several turns.
static void a_block_may_take_many_voxels(void **state) {
    (void)state;
    if (!sweep_size(0, 1)) skip();
    expect_as_reference(&(problem){1, 513, 9, 3, {1, 1, 530}, DICE_FIRST, VG_U8, .has_bias = true});
}

// Of the seven launches, two pack the planar x, one unpacks its gradient, and one adds the losses.
static void the_bits_do_not_depend_on_when_the_logits_are_stored(void **state) {
    (void)state;
    problem p = usual;
    outcome fused = run(gpu, &p), other;
    assert_int_equal(fused.launches, 7);
    p.loss = NNUNET;
    assert_int_equal(run(gpu, &p).launches, 7);
    p = usual, p.reads_logits = true, other = run(gpu, &p);
    assert_int_equal(other.launches, 8);
    expect_same_bits(&other, &fused);
    expect_identical(other.at[OUTPUT], fused.at[OUTPUT]);
    p = usual, p.recomputes = true, other = run(gpu, &p);
    expect_same_bits(&other, &fused);
    vg_set_profile(gpu, true);
    other = run(gpu, &usual);
    assert_true(strstr(profile_text(gpu), " head ") && strstr(profile_text(gpu), "head_grads"));
    vg_set_profile(gpu, false);
    expect_same_bits(&other, &fused);
}

static void debugging_modes_and_a_kept_tape_work(void **state) {
    (void)state;
    for (int mode = 0; mode < 4; mode++) {
        problem p = usual;
        vg_set_verify(gpu, mode == 0);
        vg_set_detect_nan(gpu, mode == 1);
        gpu->fusion_rules = mode == 2 ? NULL : vg_fusion_rules;
        p.goes_back_twice = mode == 3;
        expect_as_reference(&p);
    }
}

static void sums_are_taken_again_after_a_write_and_a_bad_label_loses_nothing(void **state) {
    (void)state;
    vg_tensor x = vg_full(gpu, VG_F32, VG_SHAPE(1, 4, 1, 1, 2), 1);
    vg_tensor weight =
        tensor_of(gpu, VG_F32, VG_SHAPE(3, 4, 1, 1, 1), VALUES(0, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0));
    vg_tensor labels = tensor_of(gpu, VG_I32, VG_SHAPE(1, 1, 1, 2), VALUES(0, 3));
    vg_tensor logits = vg_conv3d(x, weight, VG_NONE, NULL);
    vg_cross_entropy(logits, labels, NULL);
    expect_error(gpu, VG_ERROR_ARGUMENT, "label 3 at [0,0,0,1]");
    vg_cross_entropy(logits, vg_cat(gpu, &labels, 1, 0), NULL); // which only the device holds
    assert_false(vg_synchronize(gpu));
    expect_error(gpu, VG_ERROR_ARGUMENT, "label 3 at [0,0,0,1]");
    double log_sum = log(1 + exp(1) + exp(2));
    for (int label = 0; label < 3; label++) {
        vg_write(labels, VG_F64, VALUES(label, label));
        expect_near(vg_item(vg_cross_entropy(logits, labels, NULL)), log_sum - label, 1e-6);
    }
    vg_write(logits, VG_F64, VALUES(0, 0, 0, 0, 0, 0));
    expect_near(vg_item(vg_cross_entropy(logits, labels, NULL)), log(3), 1e-6);
}

static const vg_fusion_rule *sound_rule;

// Either loss then leaves out a class.
static void apply_wrongly(vg_context *ctx, vg_call *call) {
    sound_rule->apply(ctx, call);
    vg_formula *formula = call->out[0].buffer->formula;
    formula->cross_entropy.ignored = 0, formula->dice.first_class = 2;
}

static void verify_names_a_fault_in_a_rule_for_the_losses(void **state) {
    (void)state;
    int count = 0;
    for (sound_rule = vg_fusion_rules; sound_rule->name; sound_rule++) {
        if (sound_rule->apply != vg_defer_loss_grad && sound_rule->apply != vg_merge_loss_grads) continue;
        vg_fusion_rule rules[16] = {0};
        for (int i = 0; vg_fusion_rules[i].name; i++) rules[i] = vg_fusion_rules[i];
        rules[sound_rule - vg_fusion_rules].apply = apply_wrongly;
        gpu->fusion_rules = rules, count++;
        vg_set_verify(gpu, true);
        run(gpu, &usual);
        vg_set_verify(gpu, false);
        gpu->fusion_rules = vg_fusion_rules;
        expect_error(gpu, VG_ERROR_VERIFY, sound_rule->name, "on cuda");
    }
    assert_int_equal(count, 3);
}

static int64_t allocations_left = -1;

// The linker sends the library's calls of vg_pool_take here.
void *real_take(vg_pool *pool, int64_t bytes) __asm__("__real_vg_pool_take");
void *limited_take(vg_pool *pool, int64_t bytes) __asm__("__wrap_vg_pool_take");

void *limited_take(vg_pool *pool, int64_t bytes) {
    return allocations_left-- == 0 ? NULL : real_take(pool, bytes);
}

// On the host and on the device, with the gradient as a formula and stored.
static void running_out_of_memory_at_any_point_is_survived(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        problem p = {0, 1, 5, 3, {1, 2, 3}, i / 2 ? WITH_SQUARES : DICE_FIRST, VG_U8, .has_bias = true};
        outcome expected = run(gpu, &p);
        driver->limit_memory(0); // so that the library gives back what it only keeps for later
        run(gpu, &p);
        expect_error(gpu, VG_ERROR_MEMORY, "OUT_OF_MEMORY");
        driver->limit_memory(-1);
        stand_in_counters before = driver->counters();
        int64_t failures = 0;
        for (bool has_failed = true; has_failed; failures += has_failed) {
            vg_scope scope = vg_scope_begin(gpu);
            if (i % 2)
                driver->limit_memory(before.live_bytes + 16 * failures);
            else
                allocations_left = failures;
            outcome actual = run(gpu, &p);
            has_failed = i % 2 ? !vg_ok(gpu) : allocations_left < 0; // some allocations are tried again
            driver->limit_memory(-1), allocations_left = -1;
            if (!vg_ok(gpu))
                expect_error(gpu, VG_ERROR_MEMORY, " bytes");
            else
                expect_same_bits(&actual, &expected);
            vg_scope_end(scope);
            assert_int_equal(driver->counters().live_allocations, before.live_allocations);
        }
        assert_true(failures > 30);
    }
}

static void the_script_passes(void **state) {
    (void)state;
    const vg_script *script = vg_script_of("head");
    for (int classes = sweep_size(3, 1); classes <= sweep_size(3, 8); classes++) {
        vg_trial trial = {0};
        vg_try_script(gpu, script, &(vg_call){VG_KERNEL_CONV_FORWARD, .params.conv.group_out = classes}, false,
                      &trial);
        expect_ok(gpu);
        assert_true(trial.problems == 1 && !vg_trial_failed(&trial));
    }
}

static int begin(void **state) {
    (void)state;
    vg_set_precision(gpu, VG_PRECISION_MIXED);
    return !vg_ok(gpu);
}

#define TEST(function) cmocka_unit_test_setup(function, begin)

int main(void) {
    driver = attach_stand_in();
    setenv("VOXGRAD_CUDA_NVRTC", "1", 1);
    gpu = vg_context_create(NULL), reference = open_yardstick();
    const struct CMUnitTest tests[] = {
        TEST(a_head_and_its_gradients_are_exact_on_small_integers),
        TEST(the_losses_agree_with_the_reference_in_any_order_and_with_any_option),
        TEST(a_block_may_take_many_voxels),
        TEST(the_bits_do_not_depend_on_when_the_logits_are_stored),
        TEST(debugging_modes_and_a_kept_tape_work),
        TEST(sums_are_taken_again_after_a_write_and_a_bad_label_loses_nothing),
        TEST(verify_names_a_fault_in_a_rule_for_the_losses),
        TEST(running_out_of_memory_at_any_point_is_survived),
        TEST(the_script_passes),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    vg_context_destroy(gpu);
    vg_context_destroy(reference);
    return failures;
}
