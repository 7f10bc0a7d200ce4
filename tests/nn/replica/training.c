// Ranks that train together must end where one process does, and all with the same bits.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/nn/replica/scenarios.h"

enum { STEPS = 20, SIDE = 4, CLASSES = 3, MOST_VALUES = 1 << 14 };

typedef struct recipe {
    vg_module *(*make)(vg_context *ctx);
    int64_t batch, pieces; // a rank takes its samples in this many passes
    bool share_batch_norm;
    double tolerance;
} recipe;

static vg_module *in_f64(vg_module *model) {
    vg_module_cast(model, VG_F64);
    return model;
}

static vg_module *unet(vg_context *ctx) {
    return in_f64(vg_unet(ctx, 1, CLASSES, &(vg_unet_options){.width = 2, .levels = 2}));
}

static vg_module *with_batch_norm(vg_context *ctx) {
    vg_conv_layer_options conv = {.kernel_size = {1, 1, 3}, .conv.padding = {0, 0, 1}, .no_bias = true};
    vg_module *inner = vg_sequential(
        ctx,
        (vg_module *[]){vg_conv3d_layer(ctx, 4, CLASSES, &conv),
                        vg_batch_norm_layer(ctx, CLASSES, &(vg_batch_norm_layer_options){.no_affine = true})},
        2);
    vg_module_set_checkpoint(inner, true);
    vg_module *first = vg_conv3d_layer(ctx, 1, 4, &conv);
    return in_f64(vg_sequential(
        ctx, (vg_module *[]){first, vg_batch_norm_layer(ctx, 4, NULL), vg_relu_layer(ctx), inner}, 4));
}

static vg_module *frozen_with_adapters(vg_context *ctx) {
    vg_module *model = unet(ctx);
    vg_module_quantize(model, "down|up|merge", NULL);
    vg_lora_add(model, "down|up|merge", &(vg_lora_options){.rank = 1});
    return model;
}

static vg_tensor loss_on(vg_module *model, vg_context *ctx, const recipe *how, int step, vg_portion part) {
    vg_seed(ctx, 100 + (uint64_t)step);
    vg_tensor images = vg_randn(ctx, VG_F64, VG_SHAPE(how->batch, 1, SIDE, SIDE, SIDE));
    vg_tensor labels = vg_randint(ctx, VG_I64, VG_SHAPE(how->batch, SIDE, SIDE, SIDE), 0, CLASSES);
    vg_tensor logits = vg_forward(model, vg_slice(images, 0, part.first, part.first + part.count, 1));
    labels = vg_slice(labels, 0, part.first, part.first + part.count, 1);
    vg_tensor dice = vg_soft_dice_loss(logits, labels, NULL);
    return vg_add(dice, vg_cross_entropy(logits, labels, NULL));
}

static double step_together(vg_replica *replica, vg_module *model, vg_context *ctx, const recipe *how,
                            int step) {
    vg_portion rest = vg_own_portion(ctx, how->batch);
    for (int64_t piece = 1; piece < how->pieces && rest.count > 1; piece++, rest.first++, rest.count--)
        vg_replica_accumulate(replica, loss_on(model, ctx, how, step, (vg_portion){rest.first, 1}), 1);
    bool idles = rest.count == 0 && !how->share_batch_norm;
    return vg_replica_backward(replica, idles ? VG_NONE : loss_on(model, ctx, how, step, rest),
                               (double)rest.count);
}

// Returns how many values the model has.
static int64_t read_model(vg_module *model, double *values) {
    vg_tensors tensors = vg_module_tensors(model);
    int64_t count = 0;
    for (int64_t i = 0; i < tensors.count; count += vg_numel(tensors.items[i++]))
        vg_read(tensors.items[i], VG_F64, values + count, vg_numel(tensors.items[i]));
    return count;
}

static void train_alone(const recipe *how, double *losses, double *values) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1});
    vg_module *model = how->make(ctx);
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 1e-2, 1e-2, NULL);
    for (int step = 0; step < STEPS; step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor loss = loss_on(model, ctx, how, step, (vg_portion){0, how->batch});
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        losses[step] = vg_item(loss);
        vg_scope_end(scope);
    }
    read_model(model, values);
    CHECK(vg_ok(ctx));
    vg_context_destroy(ctx);
}

// The other ranks start from other weights, which replication must replace.
static vg_replica_stats train_both_ways(vg_context *ctx, recipe how) {
    double losses[STEPS], *alone = calloc(3 * MOST_VALUES, sizeof *alone);
    double *own = alone + MOST_VALUES, *first = own + MOST_VALUES, worst = 0;
    train_alone(&how, losses, alone);
    vg_seed(ctx, (uint64_t)vg_own_rank(ctx));
    vg_module *model = how.make(ctx);
    vg_replica *replica = vg_replicate(model, &(vg_replica_options){how.share_batch_norm, .bucket_bytes = 64});
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 1e-2, 1e-2, NULL);
    for (int step = 0; step < STEPS; step++) {
        vg_scope scope = vg_scope_begin(ctx);
        CHECK(fabs(step_together(replica, model, ctx, &how, step) - losses[step]) < how.tolerance);
        vg_optimizer_step(optimizer);
        vg_scope_end(scope);
    }
    int64_t count = read_model(model, own);
    for (int64_t i = 0; i < count; i++)
        worst = fabs(own[i] - alone[i]) <= worst ? worst : fabs(own[i] - alone[i]);
    if (vg_own_rank(ctx) == 0) printf("    differs from one process by %.1e\n", worst);
    CHECK(count > 0 && worst < how.tolerance);
    memcpy(first, own, (size_t)count * sizeof *own);
    vg_ranks_broadcast(ctx, first, (size_t)count * sizeof *first);
    CHECK(memcmp(first, own, (size_t)count * sizeof *own) == 0);
    vg_replica_stats stats = vg_replica_statistics(replica);
    vg_optimizer_destroy(optimizer);
    vg_replica_destroy(replica);
    vg_module_destroy(model);
    free(alone);
    return stats;
}

static int64_t trainable_bytes(vg_module *model) {
    vg_tensors parameters = vg_parameters(model);
    int64_t bytes = 0;
    for (int64_t i = 0; i < parameters.count; i++)
        if (vg_requires_grad(parameters.items[i])) bytes += vg_storage_bytes(parameters.items[i]);
    vg_module_destroy(model);
    return bytes;
}

static void even_shares_travel_while_backward_runs(vg_context *ctx) {
    vg_replica_stats stats = train_both_ways(ctx, (recipe){unet, vg_rank_count(ctx), .tolerance = 1e-10});
    CHECK(stats.buckets > 3 * STEPS && stats.early_buckets == stats.buckets - STEPS);
    const char *nccl = getenv("VOXGRAD_NCCL");
    CHECK(stats.route && strcmp(stats.route, nccl && *nccl == '1' ? "nccl" : "host") == 0);
}

static void uneven_shares_accumulate_and_are_reduced_once(vg_context *ctx) {
    vg_replica_stats stats = train_both_ways(ctx, (recipe){unet, 5, .pieces = 2, .tolerance = 1e-10});
    CHECK(stats.bytes == STEPS * trainable_bytes(unet(ctx)));
}

static void a_rank_may_have_no_samples(vg_context *ctx) {
    train_both_ways(ctx, (recipe){unet, 1, .tolerance = 1e-10});
}

static void frozen_layers_send_nothing(vg_context *ctx) {
    vg_replica_stats stats = train_both_ways(ctx, (recipe){frozen_with_adapters, 1, .tolerance = 1e-10});
    CHECK(stats.bytes == STEPS * trainable_bytes(frozen_with_adapters(ctx)));
}

static void shared_batch_norm_sees_the_whole_batch(vg_context *ctx) {
    CHECK(train_both_ways(ctx, (recipe){with_batch_norm, 5, .share_batch_norm = true, .tolerance = 1e-10})
              .early_buckets > 0);
    train_both_ways(ctx, (recipe){with_batch_norm, 1, .share_batch_norm = true, .tolerance = 1e-10});
}

static void unshared_batch_norm_still_has_the_same_bits_everywhere(vg_context *ctx) {
    train_both_ways(ctx, (recipe){with_batch_norm, 5, .tolerance = INFINITY});
}

const scenario training_scenarios[] = {SCENARIO(even_shares_travel_while_backward_runs),
                                       SCENARIO(uneven_shares_accumulate_and_are_reduced_once),
                                       SCENARIO(a_rank_may_have_no_samples),
                                       SCENARIO(frozen_layers_send_nothing),
                                       SCENARIO(shared_batch_norm_sees_the_whole_batch),
                                       SCENARIO(unshared_batch_norm_still_has_the_same_bits_everywhere),
                                       {0}};
