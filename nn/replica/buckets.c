// Gradients travel in buckets, each as soon as backward has finished it. The order is rank 0's, and comes from
// the tape and not from timing, so that a resumed run sums in the same order.
#include "core/arithmetic.h"
#include "core/backend/device.h"
#include "nn/replica/replica.h"
#include "voxgrad/autograd.h"

enum { USUAL_BUCKETS = 8, SMALLEST_USUAL_BUCKET = 256 << 10, LARGEST_USUAL_BUCKET = 32 << 20 };

static vg_member *member_at(const vg_replica *replica, int64_t position) {
    return &replica->members[replica->order[position]];
}

static uint64_t fingerprint_of(const vg_replica *replica) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < replica->count; i++) {
        const vg_member *member = &replica->members[i];
        vg_dtype trained = member->leaf ? member->leaf->output.dtype : VG_NO_DTYPE;
        hash = vg_fingerprint(hash, &trained, sizeof trained);
    }
    return hash;
}

// Returns how many members train.
static int64_t sort_members(vg_replica *replica) {
    int64_t sorted = 0;
    for (int64_t i = replica->count - 1; i >= 0; i--) {
        if (!replica->members[i].leaf) continue;
        int64_t place = sorted++;
        for (; place > 0 && member_at(replica, place - 1)->lateness > replica->members[i].lateness; place--)
            replica->order[place] = replica->order[place - 1];
        replica->order[place] = i;
    }
    return sorted;
}

static void cut_into_buckets(vg_replica *replica, int64_t trained) {
    int64_t all = 0, filled = 0;
    for (int64_t i = 0; i < trained; i++) all += vg_storage_bytes(member_at(replica, i)->parameter);
    int64_t limit = replica->bucket_bytes
                        ? replica->bucket_bytes
                        : vg_clamp_int(all / USUAL_BUCKETS, SMALLEST_USUAL_BUCKET, LARGEST_USUAL_BUCKET);
    replica->bucket_count = 0;
    for (int64_t i = 0; i < trained; i++) {
        vg_tensor parameter = member_at(replica, i)->parameter;
        if (i == 0 || filled >= limit ||
            vg_dtype_of(parameter) != vg_dtype_of(member_at(replica, i - 1)->parameter)) {
            replica->buckets[replica->bucket_count++] = (vg_bucket){.first = i};
            filled = 0;
        }
        replica->buckets[replica->bucket_count - 1].end = i + 1;
        filled += vg_storage_bytes(parameter);
    }
}

void vg_lay_out_buckets(vg_replica *replica, const char *caller) {
    uint64_t layout = fingerprint_of(replica);
    if (!vg_ok(replica->ctx) || layout == replica->layout) return;
    int64_t trained = sort_members(replica);
    if (!vg_link_run(replica->ctx,
                     (vg_exchange){VG_EXCHANGE_BROADCAST, caller, replica->order,
                                   replica->count * (int64_t)sizeof(int64_t), .fingerprint = layout}))
        return;
    cut_into_buckets(replica, trained);
    replica->layout = layout;
}

void vg_replace_sum(vg_member *member, vg_tensor sum) {
    vg_release(member->sum);
    member->sum = vg_is_valid(sum) ? vg_keep(sum) : VG_NONE;
}

// A rank that has no gradient for a parameter sends zeros, since another may have one.
static void pack(vg_replica *replica, vg_bucket *bucket, const char *caller) {
    vg_context *ctx = replica->ctx;
    int64_t count = bucket->end - bucket->first, bytes = count * (int64_t)sizeof(vg_tensor);
    vg_tensor *pieces = vg_take_record(ctx, bytes, caller);
    vg_scope scope = vg_no_grad_begin(ctx);
    for (int64_t i = 0; pieces && i < count; i++) {
        vg_member *member = member_at(replica, bucket->first + i);
        vg_shape flat = VG_SHAPE(vg_numel(member->parameter));
        pieces[i] = vg_is_none(member->sum) ? vg_zeros(ctx, vg_dtype_of(member->parameter), flat)
                                            : vg_reshape(member->sum, flat);
        vg_replace_sum(member, VG_NONE);
    }
    const vg_slot *joined = vg_use(ctx, vg_cat(ctx, pieces, count, 0), caller, "a bucket");
    if (joined) bucket->values = vg_array_share(&joined->array);
    vg_scope_end(scope);
    vg_give_record(ctx, pieces, bytes);
}

static void start(vg_replica *replica, vg_bucket *bucket, const char *caller) {
    vg_context *ctx = replica->ctx;
    vg_array *values = &bucket->values;
    bool on_device = replica->on_device;
    pack(replica, bucket, caller);
    if (!values->buffer || !vg_array_unshare(ctx, caller, values) ||
        !(on_device ? vg_array_send : vg_array_fetch)(ctx, caller, values))
        return;
    vg_array_changed(ctx, values, on_device);
    bucket->exchange = (vg_exchange){on_device ? VG_EXCHANGE_DEVICE_SUM : VG_EXCHANGE_SUM,
                                     caller,
                                     on_device ? values->buffer->device_data : values->buffer->data,
                                     vg_array_numel(values),
                                     values->dtype,
                                     replica->layout,
                                     .mark = on_device ? ctx->device->ring->mark(ctx) : NULL};
    vg_link_start(ctx, &bucket->exchange);
    replica->stats.bytes += values->buffer->bytes;
    replica->stats.buckets++;
    replica->stats.early_buckets += replica->awaited_count > 0;
}

void vg_start_buckets(vg_replica *replica, const char *caller) {
    while (replica->started_count < replica->bucket_count && vg_ok(replica->ctx)) {
        vg_bucket *bucket = &replica->buckets[replica->started_count];
        for (int64_t i = bucket->end - 1; i >= bucket->first; i--)
            if (member_at(replica, i)->awaited) return;
        replica->started_count++;
        start(replica, bucket, caller);
    }
}

void vg_unpack_buckets(vg_replica *replica) {
    vg_context *ctx = replica->ctx;
    for (vg_bucket *bucket = replica->buckets; bucket < replica->buckets + replica->started_count; bucket++) {
        vg_scope scope = vg_no_grad_begin(ctx);
        vg_tensor values = vg_tensor_adopt(ctx, bucket->values, NULL);
        bucket->values = (vg_array){0};
        for (int64_t i = bucket->first, offset = 0; i < bucket->end; i++) {
            vg_member *member = member_at(replica, i);
            int64_t end = offset + vg_numel(member->parameter);
            vg_replace_sum(member,
                           vg_reshape(vg_slice(values, 0, offset, end, 1), vg_shape_of(member->parameter)));
            offset = end;
        }
        vg_scope_end(scope);
    }
}

void vg_empty_buckets(vg_replica *replica) {
    for (; replica->started_count > 0; replica->started_count--) {
        vg_bucket *bucket = &replica->buckets[replica->started_count - 1];
        if (replica->on_device) replica->ctx->device->ring->forget(replica->ctx, bucket->exchange.mark);
        bucket->exchange.mark = NULL;
        vg_array_drop(replica->ctx, &bucket->values);
    }
}
