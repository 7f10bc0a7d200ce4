// Making a replica: the ranks compare their models, and take rank 0's values.
#include "nn/replica/replica.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/backend/device.h"
#include "core/options.h"
#include "nn/module.h"
#include "os/files.h"
#include "voxgrad/autograd.h"

static const char caller[] = "replicate";

// Back ends and instruction sets round differently, so optimizers on unlike ones would drift apart.
static void describe(vg_module *model, const vg_replica_options *options, FILE *text) {
    vg_context *ctx = model->ctx;
    fprintf(text, "VOXGRAD_DEVICE=%s\n", vg_device_name(ctx));
    if (!ctx->device) fprintf(text, "VOXGRAD_ISA=%s\n", vg_isa_name(ctx));
    fprintf(text, "share_batch_norm=%d, bucket_bytes=%" PRId64 "\n", options->share_batch_norm,
            options->bucket_bytes);
    vg_tensors tensors = vg_module_tensors(model);
    for (int64_t i = 0; i < tensors.count && vg_ok(ctx); i++) {
        vg_shape shape = vg_shape_of(tensors.items[i]);
        fprintf(text, "%s: %s %s%s\n", vg_parameter_name(model, i),
                vg_dtype_name(vg_dtype_of(tensors.items[i])), vg_show_shape(&shape).text,
                vg_requires_grad(tensors.items[i]) ? "" : ", frozen");
    }
    fputs("no further tensor", text);
}

static bool check_same_model(vg_module *model, const vg_replica_options *options) {
    char *text = NULL;
    size_t length;
    FILE *stream = vg_open_memory_stream(&text, &length);
    if (stream) describe(model, options, stream);
    if (!stream || ferror(stream) | fclose(stream) || !text)
        vg_fail(model->ctx, VG_ERROR_MEMORY, "%s: out of memory for the model's description", caller);
    vg_ranks_check_same(model->ctx, "replicate: the model", text);
    free(text);
    return vg_ok(model->ctx);
}

// One record holds the replica and its lists, which have room for every tensor of the model.
static int64_t record_bytes(int64_t room) {
    return (int64_t)(sizeof(vg_replica) + VG_TOTAL_USERS * sizeof(double)) +
           room * (int64_t)(sizeof(vg_member) + sizeof(vg_bucket) + sizeof(vg_tensor) + sizeof(int64_t) +
                            sizeof(double));
}

static void destroy(vg_resource *resource) {
    vg_replica *replica = (vg_replica *)resource;
    for (int64_t i = 0; i < replica->count; i++) vg_replace_sum(&replica->members[i], VG_NONE);
    vg_release(replica->loss_sum);
    vg_resource_remove(replica->ctx, resource);
    vg_give_record(replica->ctx, replica, replica->bytes);
}

void vg_replica_destroy(vg_replica *replica) {
    if (replica) destroy(&replica->resource);
}

static vg_replica *create(vg_module *model, const vg_replica_options *options) {
    vg_context *ctx = model->ctx;
    const vg_parameter_list *list = &model->flat;
    vg_replica *replica = vg_take_record(ctx, record_bytes(list->total), caller);
    if (!replica) return NULL;
    *replica = (vg_replica){.ctx = ctx,
                            .bytes = record_bytes(list->total),
                            .bucket_bytes = options->bucket_bytes,
                            .shares_norms = options->share_batch_norm,
                            .count = list->count};
    vg_resource_add(ctx, &replica->resource, destroy);
    replica->members = (vg_member *)(replica + 1);
    replica->buckets = (vg_bucket *)(replica->members + list->total);
    replica->running = (vg_tensor *)(replica->buckets + list->total);
    replica->order = (int64_t *)(replica->running + list->total);
    replica->totals = (double *)(replica->order + list->total);
    for (int64_t i = 0; i < list->count; i++)
        replica->members[i] = (vg_member){.replica = replica, .parameter = list->tensors[i]};
    for (int64_t i = list->count; i < list->total && !options->share_batch_norm; i++)
        if (vg_is_batch_norm(list->owners[i])) replica->running[replica->running_count++] = list->tensors[i];
    return replica;
}

vg_replica *vg_replicate(vg_module *model, const vg_replica_options *options) {
    if (!model) return NULL;
    vg_context *ctx = model->ctx;
    vg_replica_options given = options ? *options : (vg_replica_options){0};
    VG_CHECK_RESERVED(ctx, caller, &given);
    vg_check_int(ctx, caller, "bucket_bytes", given.bucket_bytes, 0, INT64_MAX);
    if (!check_same_model(model, &given)) return NULL;
    vg_replica *replica = create(model, &given);
    vg_broadcast_tensors(ctx, caller, vg_module_tensors(model));
    bool on_device = ctx->rank_count > 1 && ctx->device && ctx->device->ring->join(ctx);
    if (!vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_MEET, .caller = caller}) || !replica) {
        vg_replica_destroy(replica);
        return NULL;
    }
    for (int64_t i = 0; i < replica->count; i++) vg_clear_grad(replica->members[i].parameter);
    replica->on_device = on_device;
    replica->stats.route = ctx->rank_count == 1 ? "alone" : on_device ? "nccl" : "host";
    vg_share_batch_norms(model, given.share_batch_norm);
    return replica;
}

vg_replica_stats vg_replica_statistics(const vg_replica *replica) {
    return replica ? replica->stats : (vg_replica_stats){0};
}
