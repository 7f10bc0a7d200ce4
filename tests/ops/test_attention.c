// Attention against the same sum written with the other ops, on shapes that cut the scores in every way.
#include <stdlib.h>

#include "tests/support/support.h"

enum { QUERY, KEY, VALUE, BIAS, INPUTS, RESULT = INPUTS };

typedef struct problem {
    vg_shape scores;
    int64_t features, value_features;
    vg_shape bias; // of rank 0 for none
    bool causal;
} problem;

typedef struct outcome {
    vg_tensor tensors[INPUTS + 1]; // the gradients, and the result
} outcome;

static vg_tensor swap_last_axes(vg_tensor tensor) {
    vg_axes axes = {.count = vg_shape_of(tensor).rank};
    for (int axis = 0; axis < axes.count; axis++)
        axes.items[axis] = axis < axes.count - 2 ? axis : 2 * axes.count - 3 - axis;
    return vg_permute(tensor, axes);
}

static vg_tensor causal_mask(vg_context *ctx, vg_dtype dtype, int64_t queries, int64_t keys) {
    double *values = malloc((size_t)(queries * keys) * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < queries * keys; i++) values[i] = i % keys > i / keys ? -INFINITY : 0;
    vg_tensor mask = tensor_of(ctx, dtype, VG_SHAPE(queries, keys), values, queries * keys);
    free(values);
    return mask;
}

static vg_tensor by_other_ops(vg_tensor query, vg_tensor key, vg_tensor value,
                              const vg_attention_options *options) {
    vg_shape q = vg_shape_of(query), k = vg_shape_of(key);
    vg_tensor scores =
        vg_mul_scalar(vg_matmul(query, swap_last_axes(key)), 1 / sqrt((double)q.dims[q.rank - 1]));
    if (!vg_is_none(options->bias)) scores = vg_add(scores, options->bias);
    if (options->causal)
        scores = vg_add(scores, causal_mask(vg_context_of(query), vg_dtype_of(query), q.dims[q.rank - 2],
                                            k.dims[k.rank - 2]));
    return vg_matmul(vg_softmax(scores, -1), value);
}

static vg_tensor random_rows(vg_context *ctx, vg_dtype dtype, vg_shape scores, int row_axis, int64_t columns) {
    scores.dims[scores.rank - 2] = scores.dims[scores.rank + row_axis];
    scores.dims[scores.rank - 1] = columns;
    return vg_randn(ctx, dtype, scores);
}

static outcome solve(vg_context *ctx, vg_dtype dtype, const problem *p,
                     vg_tensor (*attend)(vg_tensor, vg_tensor, vg_tensor, const vg_attention_options *)) {
    vg_seed(ctx, 1);
    vg_tensor in[INPUTS];
    in[QUERY] = leaf(random_rows(ctx, dtype, p->scores, -2, p->features));
    in[KEY] = leaf(random_rows(ctx, dtype, p->scores, -1, p->features));
    in[VALUE] = leaf(random_rows(ctx, dtype, p->scores, -1, p->value_features));
    in[BIAS] = p->bias.rank ? leaf(vg_randn(ctx, dtype, p->bias)) : VG_NONE;
    outcome got = {0};
    got.tensors[RESULT] =
        attend(in[QUERY], in[KEY], in[VALUE], &(vg_attention_options){.bias = in[BIAS], .causal = p->causal});
    vg_backward_from(got.tensors[RESULT], random_rows(ctx, dtype, p->scores, -2, p->value_features), NULL);
    for (int i = 0; i < INPUTS; i++) got.tensors[i] = vg_is_none(in[i]) ? VG_NONE : vg_grad(in[i]);
    expect_ok(ctx);
    return got;
}

static void expect_same(const outcome *actual, const outcome *expected, double tolerance, int number) {
    for (int i = 0; i <= RESULT; i++) {
        double error =
            vg_is_none(expected->tensors[i]) ? 0 : relative_error(actual->tensors[i], expected->tensors[i]);
        if (error > tolerance) fail_msg("problem %d: tensor %d is off by %g", number, i, error);
    }
}

static void check_problems(vg_context *ctx, vg_dtype dtype, const problem *problems, int count) {
    for (int i = 0; i < count; i++) {
        vg_scope scope = vg_scope_begin(ctx);
        outcome actual = solve(ctx, dtype, &problems[i], vg_attention);
        outcome expected = solve(ctx, dtype, &problems[i], by_other_ops);
        expect_same(&actual, &expected, dtype == VG_F32 ? 2e-5 : 1e-12, i);
        vg_scope_end(scope);
    }
}

static void one_block_agrees_with_the_other_ops(vg_context *ctx, vg_dtype dtype) {
    const problem problems[] = {
        {VG_SHAPE(5, 7), 3, 2, .causal = false},
        {VG_SHAPE(2, 3, 9, 37), 4, 5, VG_SHAPE(3, 9, 37), false},
        {VG_SHAPE(2, 3, 4, 6), 4, 1, VG_SHAPE(2, 1, 1, 6), true},
        {VG_SHAPE(2, 2, 2, 7, 3), 2, 3, VG_SHAPE(3), true},
    };
    check_problems(ctx, dtype, problems, COUNT_OF(problems));
}

// A block has at most 2^20 scores.
static void many_blocks_agree_with_the_other_ops(void **state) {
    const problem problems[] = {
        {VG_SHAPE(2, 1030, 1020), 2, 3, VG_SHAPE(1030, 1020), true}, // rows of long heads that share a bias
        {VG_SHAPE(17, 3, 150, 140), 2, 3, VG_SHAPE(3, 150, 140),
         false}, // whole heads, and a last block with fewer
        {VG_SHAPE(2, 3, 520, 530), 2, 3, VG_SHAPE(2, 1, 520, 530), true},
        {VG_SHAPE(70, 40000), 3, 2, VG_SHAPE(40000), false},
        {VG_SHAPE(2, 2100, 1000), 2, 2, .causal = true},
        {VG_SHAPE(2, 1000, 2100), 2, 2, VG_SHAPE(2, 1, 2100), true},
    };
    check_problems(*state, VG_F32, problems, sweep_size(2, COUNT_OF(problems)));
}

static void the_bits_do_not_depend_on_the_thread_count(void **state) {
    (void)state;
    vg_context *one = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1});
    vg_context *three = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 3});
    const problem problems[] = {{VG_SHAPE(9, 2, 130, 120), 3, 2, VG_SHAPE(2, 130, 120), false},
                                {VG_SHAPE(3, 3, 260, 260), 1, 1, VG_SHAPE(3, 260, 260), false},
                                {VG_SHAPE(9, 2, 130, 120), 3, 2, .causal = true}};
    for (int i = 0; i < COUNT_OF(problems); i++) {
        outcome a = solve(one, VG_F32, &problems[i], vg_attention);
        outcome b = solve(three, VG_F32, &problems[i], vg_attention);
        expect_same(&a, &b, 0, i);
    }
    vg_context_destroy(one);
    vg_context_destroy(three);
}

// The bias hides all keys from query 1, and from query 0 the only one that a causal mask leaves it.
static void a_query_that_sees_no_key_gives_zeros(vg_context *ctx, vg_dtype dtype) {
    const double hidden = -INFINITY;
    vg_tensor query = leaf(vg_zeros(ctx, dtype, VG_SHAPE(3, 1)));
    vg_tensor key = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 1), VALUES(1, 3)));
    vg_tensor value = leaf(tensor_of(ctx, dtype, VG_SHAPE(2, 1), VALUES(10, 30)));
    vg_tensor bias = leaf(tensor_of(ctx, dtype, VG_SHAPE(3, 2), VALUES(hidden, 0, hidden, hidden, 0, 0)));
    expect_values(vg_attention(query, key, value, &(vg_attention_options){.bias = bias}), 1e-5,
                  VALUES(30, 0, 20));
    vg_tensor result = vg_attention(query, key, value, &(vg_attention_options){.bias = bias, .causal = true});
    expect_values(result, 1e-5, VALUES(0, 0, 20));
    vg_backward_from(result, vg_full(ctx, dtype, VG_SHAPE(3, 1), 1), NULL);
    expect_values(vg_grad(query), 1e-5, VALUES(0, 0, 10));
    expect_values(vg_grad(key), 0, VALUES(0, 0));
    expect_values(vg_grad(value), 1e-6, VALUES(0.5, 0.5));
    expect_values(vg_grad(bias), 1e-5, VALUES(0, 0, 0, 0, -5, 5));

    bias = tensor_of(ctx, dtype, VG_SHAPE(3, 2), VALUES(hidden, NAN, hidden, hidden, -3e38, hidden));
    expect_values(vg_attention(query, key, value, &(vg_attention_options){.bias = bias}), 1e-5,
                  VALUES(NAN, 0, 10));
}

static void each_gradient_can_be_the_only_one(void **state) {
    vg_tensor in[INPUTS];
    for (int i = 0; i < INPUTS; i++) in[i] = vg_randn(*state, VG_F64, VG_SHAPE(2, 3, 3));
    for (int i = 0; i < INPUTS; i++) {
        const vg_attention_options options = {.bias = in[BIAS]};
        leaf(in[i]);
        vg_backward(vg_sum(vg_exp(by_other_ops(in[QUERY], in[KEY], in[VALUE], &options))));
        vg_tensor expected = vg_grad(in[i]);
        vg_clear_grad(in[i]);
        vg_backward(vg_sum(vg_exp(vg_attention(in[QUERY], in[KEY], in[VALUE], &options))));
        assert_true(relative_error(vg_grad(in[i]), expected) < 1e-12);
        vg_set_requires_grad(in[i], false);
    }
}

static void the_scale_can_be_given(void **state) {
    vg_tensor query = tensor_of(*state, VG_F64, VG_SHAPE(1, 1), VALUES(1));
    vg_tensor key = tensor_of(*state, VG_F64, VG_SHAPE(2, 1), VALUES(0, 1));
    expect_values(vg_attention(query, key, key, &(vg_attention_options){.scale = log(3)}), 1e-12, VALUES(0.75));
    expect_values(vg_attention(query, key, key, &(vg_attention_options){.scale = VG_ZERO}), 1e-12, VALUES(0.5));
}

static void empty_axes_give_zeros_or_means(void **state) {
    vg_context *ctx = *state;
    vg_tensor query = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(2, 1))), none = vg_zeros(ctx, VG_F32, VG_SHAPE(0, 1));
    vg_tensor result = vg_attention(query, none, none, NULL);
    expect_values(result, 0, VALUES(0, 0));
    vg_backward_from(result, query, NULL);
    expect_values(vg_grad(query), 0, VALUES(0, 0));
    assert_true(vg_shape_equal(vg_shape_of(vg_attention(none, query, query, NULL)), VG_SHAPE(0, 1)));
    vg_tensor featureless = leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2, 0)));
    vg_tensor value = leaf(tensor_of(ctx, VG_F32, VG_SHAPE(2, 1), VALUES(1, 3)));
    result = vg_attention(featureless, featureless, value, NULL);
    expect_values(result, 1e-6, VALUES(2, 2));
    vg_backward_from(result, value, NULL);
    expect_values(vg_grad(value), 1e-6, VALUES(2, 2));
}

static void bad_arguments_are_named(void **state) {
    vg_context *ctx = *state;
    vg_tensor a = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 3, 4)), b = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 5, 4));
    vg_attention(a, b, a, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "attention", "[2,3,4], [2,5,4] and [2,3,4]");
    vg_attention(vg_zeros(ctx, VG_F32, VG_SHAPE(1, 3, 4)), b, b, NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "same leading sizes");
    vg_attention(a, b, b, &(vg_attention_options){.bias = vg_zeros(ctx, VG_F32, VG_SHAPE(2, 1, 3, 5))});
    expect_error(ctx, VG_ERROR_SHAPE, "bias is [2,1,3,5]", "scores [2,3,5]");
    vg_attention(a, b, b, &(vg_attention_options){.bias = vg_zeros(ctx, VG_U8, VG_SHAPE(3, 5))});
    expect_error(ctx, VG_ERROR_ARGUMENT, "bias", "u8");
    vg_attention(a, b, b, &(vg_attention_options){.scale = NAN});
    expect_error(ctx, VG_ERROR_ARGUMENT, "scale");
}

// The inputs, the result and all gradients count too. The scores alone would take 256 MiB, or 16 for one head
// of half the length.
static void the_scores_are_never_all_in_memory(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu"});
    int64_t tokens = sweep_size(2048, 4096);
    problem p = {VG_SHAPE(sweep_size(1, 4), tokens, tokens), sweep_size(4, 64), sweep_size(4, 64),
                 .causal = false};
    solve(ctx, VG_F32, &p, vg_attention);
    assert_in_range(vg_memory_statistics(ctx).peak_bytes, 1, (uint64_t)sweep_size(12, 64) << 20);
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(one_block_agrees_with_the_other_ops),
        CONTEXT_TEST(many_blocks_agree_with_the_other_ops),
        cmocka_unit_test(the_bits_do_not_depend_on_the_thread_count),
        EVERYWHERE(a_query_that_sees_no_key_gives_zeros),
        CONTEXT_TEST(each_gradient_can_be_the_only_one),
        CONTEXT_TEST(the_scale_can_be_given),
        CONTEXT_TEST(empty_axes_give_zeros_or_means),
        CONTEXT_TEST(bad_arguments_are_named),
        cmocka_unit_test(the_scores_are_never_all_in_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
