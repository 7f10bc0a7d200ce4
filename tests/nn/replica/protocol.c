// The collective calls, and what becomes of errors and disagreements.
#include <math.h>
#include <string.h>

#include "tests/nn/replica/scenarios.h"

static void sums_gathers_and_broadcasts_reach_every_rank(vg_context *ctx) {
    int rank = vg_own_rank(ctx), count = vg_rank_count(ctx), triangle = count * (count - 1) / 2;
    const vg_dtype types[] = {VG_F32, VG_F64, VG_I32, VG_I64};
    for (int i = 0; i < 4; i++) {
        vg_tensor own = vg_full(ctx, types[i], VG_SHAPE(i ? 1 : 9000), rank);
        CHECK(vg_item(vg_slice(vg_ranks_sum(own), 0, -1, INT64_MAX, 1)) == triangle);
        CHECK(vg_item(vg_slice(own, 0, 0, 1, 1)) == rank);
    }
    vg_tensor rows = vg_ranks_gather(vg_full(ctx, VG_U8, VG_SHAPE(rank, 2), rank));
    CHECK(vg_shape_equal(vg_shape_of(rows), VG_SHAPE(triangle, 2)));
    for (int from = 1, row = 0; from < count; row += from++)
        CHECK(vg_item(vg_sum(vg_cast(vg_slice(rows, 0, row, row + from, 1), VG_F64))) == 2 * from * from);
    CHECK(vg_ranks_broadcast(ctx, &rank, sizeof rank) && rank == 0);
    vg_portion own = vg_own_portion(ctx, count + 1);
    CHECK(own.count == 1 + (vg_own_rank(ctx) == 0) && own.first + own.count == vg_own_rank(ctx) + 2);
}

static vg_module *three_layers(vg_context *ctx, int64_t width) {
    vg_module *model = vg_sequential(ctx, NULL, 0);
    vg_module_add(model, "first", vg_linear_layer(ctx, 2, width, NULL));
    vg_module_add(model, "second", vg_linear_layer(ctx, width, 2, NULL));
    vg_module_add(model, "third", vg_linear_layer(ctx, 2, 1, NULL));
    return model;
}

static void unlike_models_and_data_are_refused(vg_context *ctx) {
    CHECK(!vg_replicate(three_layers(ctx, is_last(ctx) ? 4 : 3), NULL));
    CHECK_ERROR(ctx, VG_ERROR_ARGUMENT,
                "has \"first.weight: f32 [4,2]\", but rank 0 has \"first.weight: f32 [3,2]\"");
    vg_module *model = three_layers(ctx, 3);
    vg_set_requires_grad(vg_parameter(model, "third.bias"), !is_last(ctx));
    CHECK(!vg_replicate(model, NULL));
    CHECK_ERROR(ctx, VG_ERROR_ARGUMENT, "third.bias: f32 [1], frozen");
    vg_ranks_check_same(ctx, "the data", is_last(ctx) ? "site A\n" : "site A\n7 cases");
    CHECK_ERROR(ctx, VG_ERROR_ARGUMENT, "has \"\", but rank 0 has \"7 cases\"");
}

static void ranks_that_are_out_of_step_are_told_so(vg_context *ctx) {
    if (is_last(ctx))
        vg_ranks_sum(vg_zeros(ctx, VG_F32, VG_SHAPE(2)));
    else
        vg_ranks_meet(ctx);
    CHECK_ERROR(ctx, VG_ERROR_RANKS, "rank 0 is in ranks_meet, but rank");
    vg_ranks_sum(vg_zeros(ctx, VG_F32, VG_SHAPE(is_last(ctx) ? 3 : 2)));
    CHECK_ERROR(ctx, VG_ERROR_RANKS, "ranks_sum: rank 0 has 2 values, but rank");
    vg_ranks_gather(vg_zeros(ctx, is_last(ctx) ? VG_I32 : VG_F32, VG_SHAPE(2)));
    CHECK_ERROR(ctx, VG_ERROR_RANKS, "differ in shape, in type");
}

static vg_tensor unchanged(vg_custom_call *call, const vg_tensor *inputs) {
    (void)call;
    return inputs[0];
}

static void fail_on_last_rank(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    if (is_last(vg_custom_context(call))) vg_fail(vg_custom_context(call), VG_ERROR_IO, "planted");
    input_grads[0] = grad;
}

static vg_tensor loss_of(vg_module *model, vg_context *ctx, bool breaks_midway) {
    static const vg_custom_op breaking = {"breaking", unchanged, .backward = fail_on_last_rank};
    vg_tensor x = vg_forward(vg_module_child(model, "first"), vg_full(ctx, VG_F32, VG_SHAPE(1, 2), 1));
    if (breaks_midway) x = vg_custom_apply(ctx, &breaking, (vg_tensors){&x, 1}, NULL);
    return vg_sum(vg_forward(vg_module_child(model, "third"), vg_forward(vg_module_child(model, "second"), x)));
}

static void an_error_on_one_rank_stops_all_with_its_message(vg_context *ctx) {
    char from_last[64];
    vg_module *model = three_layers(ctx, 3);
    vg_tensor bias = vg_parameter(model, "third.bias");
    vg_replica *replica = vg_replicate(model, &(vg_replica_options){.bucket_bytes = 1});
    for (int midway = 0; midway <= 1; midway++) {
        vg_tensor loss = loss_of(model, ctx, midway);
        if (!midway && is_last(ctx)) vg_fail(ctx, VG_ERROR_IO, "planted");
        CHECK(isnan(vg_replica_backward(replica, loss, 1)) && !vg_has_grad(bias));
        snprintf(from_last, sizeof from_last, "rank %d: %splanted", vg_rank_count(ctx) - 1,
                 midway ? "breaking: backward: " : "");
        CHECK_ERROR(ctx, VG_ERROR_IO, is_last(ctx) ? "planted" : from_last);
    }
    for (int pass = 1; pass <= 2; pass++) {
        vg_replica_backward(replica, loss_of(model, ctx, false), 1 + vg_own_rank(ctx));
        CHECK(vg_item(vg_grad(bias)) == pass);
    }
    vg_replica_backward(replica, VG_NONE, 0);
    CHECK_ERROR(ctx, VG_ERROR_ARGUMENT, "no rank has any samples");
    vg_tensor outsider = vg_set_requires_grad(vg_zeros(ctx, VG_F32, VG_SCALAR), is_last(ctx));
    vg_replica_backward(replica, vg_add(loss_of(model, ctx, false), outsider), 1);
    CHECK_ERROR(ctx, VG_ERROR_TAPE, "not a parameter of the model");
    vg_replica_destroy(replica);
}

static void a_parameter_gets_a_gradient_if_any_rank_used_it(vg_context *ctx) {
    vg_module *model = three_layers(ctx, 3);
    vg_replica *replica = vg_replicate(model, NULL);
    vg_tensor bias = vg_parameter(model, "third.bias"), other = vg_parameter(model, "second.bias");
    vg_replica_backward(replica, is_last(ctx) ? bias : vg_sum(other), 1);
    CHECK(fabs(vg_item(vg_grad(bias)) - 1.0 / vg_rank_count(ctx)) < 1e-7);
    CHECK(vg_has_grad(other) && !vg_has_grad(vg_parameter(model, "first.weight")));
    int64_t bytes = vg_replica_statistics(replica).bytes;
    vg_set_requires_grad(bias, false);
    vg_replica_backward(replica, vg_sum(other), 1);
    CHECK(vg_replica_statistics(replica).bytes == 2 * bytes - (int64_t)sizeof(float));
    vg_set_requires_grad(bias, is_last(ctx));
    vg_replica_backward(replica, vg_sum(other), 1);
    CHECK_ERROR(ctx, VG_ERROR_RANKS, "in what is frozen");
    vg_set_requires_grad(bias, false);
    CHECK(isfinite(vg_replica_backward(replica, vg_sum(other), 1)));
    vg_replica_destroy(replica);
}

static void old_gradients_and_a_loss_without_samples_do_not_count(vg_context *ctx) {
    vg_module *model = three_layers(ctx, 3);
    vg_tensor bias = vg_parameter(model, "third.bias");
    vg_backward(vg_mul_scalar(bias, vg_own_rank(ctx) + 1));
    vg_replica *replica = vg_replicate(model, NULL);
    double weight = is_last(ctx) ? 0 : 2;
    CHECK(vg_replica_backward(replica, vg_div_scalar(vg_mul_scalar(bias, weight), weight), weight) ==
          vg_item(bias));
    CHECK(vg_item(vg_grad(bias)) == 1);
    vg_replica_destroy(replica);
}

static void with_shared_batch_norm_the_tapes_may_differ(vg_context *ctx) {
    vg_module *norm = vg_batch_norm_layer(ctx, 2, NULL), *first = vg_linear_layer(ctx, 2, 2, NULL);
    vg_module *model = vg_sequential(ctx, (vg_module *[]){first, norm}, 2);
    vg_tensor extra = vg_parameter(first, "bias");
    vg_replica *replica =
        vg_replicate(model, &(vg_replica_options){.share_batch_norm = true, .bucket_bytes = 1});
    vg_tensor x = vg_mul(vg_randn(ctx, VG_F32, VG_SHAPE(2, 2)), vg_parameter(first, "weight"));
    if (is_last(ctx)) x = vg_add(x, extra);
    x = vg_forward(norm, x);
    if (vg_own_rank(ctx) == 0) x = vg_add(x, extra);
    CHECK(isfinite(vg_replica_backward(replica, vg_sum(x), 2)) && vg_has_grad(extra));
    vg_replica_destroy(replica);
}

static void ranks_with_one_seed_drop_different_elements(vg_context *ctx) {
    vg_seed(ctx, 1);
    vg_tensor masks = vg_ranks_gather(vg_dropout(vg_full(ctx, VG_F32, VG_SHAPE(1, 400), 0.5), 0.5, true));
    double differing = vg_item(vg_mse_loss(vg_slice(masks, 0, 0, 1, 1), vg_slice(masks, 0, 1, 2, 1), NULL));
    CHECK(fabs(differing - 0.5) < 0.1);
}

static vg_scan random_scan(vg_context *ctx, int64_t index, void *user) {
    (void)user;
    vg_seed(ctx, (uint64_t)index);
    vg_tensor image = vg_randn(ctx, VG_F32, VG_SHAPE(1, 3, 4, 5));
    return (vg_scan){image, .labels = vg_randint(ctx, VG_U8, VG_SHAPE(3, 4, 5), 0, 2 + index % 2)};
}

static vg_tensor score_and_draw(vg_context *ctx, int64_t count, vg_class_score *means) {
    vg_seed(ctx, 0);
    vg_module *model = vg_conv3d_layer(ctx, 1, 3, &(vg_conv_layer_options){.kernel_size = {1, 1, 1}});
    vg_dataset *cases = vg_dataset_create(ctx, count, random_scan, NULL, NULL);
    vg_evaluate(model, cases, 3, means, &(vg_predict_options){.patch = {4, 4, 8}, .overlap = VG_ZERO});
    vg_loader *loader = vg_loader_create(cases, &(vg_loader_options){.patch = {1, 1, 1}, .batch = count});
    vg_tensor samples = vg_ranks_gather(vg_loader_batch(loader, 3).images);
    vg_loader_destroy(loader);
    return samples;
}

static void scores_and_batches_are_those_of_one_process(vg_context *ctx) {
    for (int64_t count = 1; count <= 5; count += 4) {
        vg_context *alone = vg_context_create(NULL);
        vg_class_score means[2][3];
        float samples[2][5];
        vg_read(score_and_draw(ctx, count, means[0]), VG_F32, samples[0], count);
        vg_read(score_and_draw(alone, count, means[1]), VG_F32, samples[1], count);
        CHECK(vg_ok(alone) && means[0][1].cases == count);
        for (int c = 0; c < 2; c++)
            CHECK(means[0][c].dice == means[1][c].dice && means[0][c].iou == means[1][c].iou);
        CHECK(memcmp(samples[0], samples[1], (size_t)count * sizeof(float)) == 0);
        vg_context_destroy(alone);
    }
}

const scenario protocol_scenarios[] = {SCENARIO(sums_gathers_and_broadcasts_reach_every_rank),
                                       SCENARIO(unlike_models_and_data_are_refused),
                                       SCENARIO(ranks_that_are_out_of_step_are_told_so),
                                       SCENARIO(an_error_on_one_rank_stops_all_with_its_message),
                                       SCENARIO(a_parameter_gets_a_gradient_if_any_rank_used_it),
                                       SCENARIO(old_gradients_and_a_loss_without_samples_do_not_count),
                                       SCENARIO(with_shared_batch_norm_the_tapes_may_differ),
                                       SCENARIO(ranks_with_one_seed_drop_different_elements),
                                       SCENARIO(scores_and_batches_are_those_of_one_process),
                                       {0}};
