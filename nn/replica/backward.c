// A replica's backward pass. Each loss counts as often as it has samples, and the sum is divided by their
// number at the very end, so no rank needs to know the others' shares beforehand.
//
// Reading a loss waits for the device. So the losses are summed there, and read once the last backward pass is
// queued.
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "nn/replica/replica.h"
#include "os/clock.h"
#include "voxgrad/autograd.h"

static const char reducer[] = "replica_backward";

static void take_gradient(vg_leaf_listener *listener, vg_array gradient) {
    vg_member *member = (vg_member *)listener;
    vg_replica *replica = member->replica;
    vg_scope scope = vg_no_grad_begin(replica->ctx);
    if (gradient.buffer) {
        vg_tensor term = vg_tensor_adopt(replica->ctx, gradient, NULL);
        vg_replace_sum(member, vg_is_none(member->sum) ? term : vg_add(member->sum, term));
    }
    vg_scope_end(scope);
    member->awaited = false;
    replica->awaited_count--;
    if (replica->sending) vg_start_buckets(replica, reducer);
}

static void listen(vg_replica *replica, const char *caller) {
    for (vg_member *member = replica->members; member < replica->members + replica->count; member++) {
        const vg_slot *slot = vg_use(replica->ctx, member->parameter, caller, "a parameter of the model");
        member->listener.take = take_gradient;
        member->lateness = 0;
        member->leaf = slot ? vg_leaf_of(slot) : NULL;
        if (!member->leaf) continue;
        member->leaf->history.references++;
        member->leaf->listener = &member->listener;
    }
}

static void stop_listening(vg_replica *replica) {
    for (vg_member *member = replica->members; member < replica->members + replica->count; member++) {
        if (member->leaf) member->leaf->listener = NULL;
        vg_history_release(replica->ctx, (vg_history *)member->leaf);
        member->leaf = NULL;
        member->awaited = false;
    }
    replica->awaited_count = 0;
}

static void await(vg_replica *replica, const char *caller, const vg_node *node, int64_t lateness) {
    if (node->rule) return;
    vg_member *member = (vg_member *)node->listener;
    if (!member) {
        vg_fail(
            replica->ctx, VG_ERROR_TAPE,
            "%s: the loss depends on a leaf %s that was not a parameter of the model when it was replicated, "
            "so the ranks would not share its gradient",
            caller, vg_show_shape(&node->output.shape).text);
    } else if (!member->awaited) {
        member->awaited = true;
        member->lateness = lateness;
        replica->awaited_count++;
        replica->totals[VG_TOTAL_USERS + (member - replica->members)] = 1;
    }
}

// A leaf is finished by the oldest op that uses it.
static void find_awaited(vg_replica *replica, const char *caller, vg_tensor loss) {
    const vg_slot *slot = vg_use(replica->ctx, loss, caller, "loss");
    vg_node *root = slot ? (vg_node *)slot->history : NULL;
    vg_list nodes = vg_list_nodes(replica->ctx, caller, root, 0);
    for (int64_t i = 0; i < nodes.count; i++) {
        const vg_node *node = vg_node_at(&nodes, i);
        for (const vg_edge *edge = node->edges; edge < node->edges + node->edge_count; edge++)
            if (vg_edge_is_live(edge, 0)) await(replica, caller, edge->source, nodes.count - i);
    }
    if (root) await(replica, caller, root, 0);
    vg_list_free(replica->ctx, &nodes);
}

// Without samples, a loss is 0/0 and its gradient NaN. Only shared batch norm needs its backward pass.
static vg_tensor loss_that_counts(const vg_replica *replica, vg_tensor loss, double samples) {
    return samples == 0 && !replica->shares_norms ? VG_NONE : loss;
}

static void replace_loss_sum(vg_replica *replica, vg_tensor sum) {
    vg_release(replica->loss_sum);
    replica->loss_sum = vg_is_valid(sum) ? vg_keep(sum) : VG_NONE;
}

static void add_loss(vg_replica *replica, vg_tensor loss, double samples) {
    vg_scope scope = vg_no_grad_begin(replica->ctx);
    vg_tensor term = vg_mul_scalar(vg_cast(vg_detach(loss), VG_F64), samples);
    replace_loss_sum(replica, vg_is_none(replica->loss_sum) ? term : vg_add(replica->loss_sum, term));
    vg_scope_end(scope);
}

static void read_loss_sum(vg_replica *replica) {
    if (!vg_is_none(replica->loss_sum)) replica->totals[VG_TOTAL_LOSS] = vg_item(replica->loss_sum);
}

static void begin(vg_replica *replica, const char *caller, vg_tensor loss, double samples) {
    vg_context *ctx = replica->ctx;
    vg_check_real(ctx, caller, "samples", samples, VG_NOT_NEGATIVE);
    listen(replica, caller);
    if (samples == 0 && vg_is_none(loss)) return;
    find_awaited(replica, caller, loss);
    vg_shape shape = vg_shape_of(loss);
    if (vg_numel(loss) != 1)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: loss must have one element, but is %s", caller,
                vg_show_shape(&shape).text);
    replica->totals[VG_TOTAL_SAMPLES] += samples;
    if (samples > 0) add_loss(replica, loss, samples);
}

static void differentiate(vg_replica *replica, vg_tensor loss, double samples) {
    if (vg_is_none(loss)) return;
    vg_scope scope = vg_scope_begin(replica->ctx);
    vg_backward_from(loss, vg_full(replica->ctx, vg_dtype_of(loss), vg_shape_of(loss), samples), NULL);
    vg_scope_end(scope);
}

static void start_afresh(vg_replica *replica) {
    vg_empty_buckets(replica);
    for (int64_t i = 0; i < replica->count; i++) vg_replace_sum(&replica->members[i], VG_NONE);
    replace_loss_sum(replica, VG_NONE);
    memset(replica->totals, 0, (size_t)(VG_TOTAL_USERS + replica->count) * sizeof(double));
}

bool vg_replica_accumulate(vg_replica *replica, vg_tensor loss, double samples) {
    if (!replica) return false;
    loss = loss_that_counts(replica, loss, samples);
    begin(replica, "replica_accumulate", loss, samples);
    differentiate(replica, loss, samples);
    stop_listening(replica);
    if (!vg_ok(replica->ctx)) start_afresh(replica);
    return vg_ok(replica->ctx);
}

// Shared batch norm has exchanges of its own during backward. Ranks whose tapes differ would put their buckets
// at different places among those.
static bool may_send_early(vg_replica *replica) {
    if (!replica->shares_norms) return true;
    uint64_t own = 0;
    for (int64_t i = 0; i < replica->count; i++)
        own = vg_fingerprint(own, &replica->members[i].lateness, sizeof(int64_t));
    uint64_t first = own;
    vg_link_run(replica->ctx, (vg_exchange){VG_EXCHANGE_BROADCAST, reducer, &first, .count = sizeof first});
    return vg_true_on_all_ranks(replica->ctx, reducer, own == first);
}

static void backward_alone(vg_replica *replica, vg_tensor loss, double samples) {
    differentiate(replica, loss, samples);
    read_loss_sum(replica);
}

static void exchange_during_backward(vg_replica *replica, vg_tensor loss, double samples) {
    vg_context *ctx = replica->ctx;
    vg_lay_out_buckets(replica, reducer);
    replica->sending = may_send_early(replica);
    differentiate(replica, loss, samples);
    replica->sending = false;
    vg_start_buckets(replica, reducer);
    read_loss_sum(replica);
    vg_exchange totals = {VG_EXCHANGE_SUM, reducer,
                          replica->totals, VG_TOTAL_USERS + replica->count,
                          VG_F64,          .fingerprint = replica->layout};
    vg_link_start(ctx, &totals);
    double start = vg_seconds();
    if (vg_link_wait(ctx)) vg_unpack_buckets(replica);
    replica->stats.waited_seconds += vg_seconds() - start;
    vg_broadcast_tensors(ctx, reducer, (vg_tensors){replica->running, replica->running_count});
}

// All new gradients are made before any is set, so that a failure changes none.
static void add_means(vg_replica *replica) {
    vg_context *ctx = replica->ctx;
    double samples = replica->totals[VG_TOTAL_SAMPLES];
    if (samples == 0) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: no rank has any samples", reducer);
    for (int64_t i = 0; i < replica->count && vg_ok(ctx); i++) {
        vg_member *member = &replica->members[i];
        vg_scope scope = vg_no_grad_begin(ctx);
        bool is_used = member->leaf && replica->totals[VG_TOTAL_USERS + i] > 0 && !vg_is_none(member->sum);
        vg_tensor mean = is_used ? vg_div_scalar(member->sum, samples) : VG_NONE;
        vg_replace_sum(member, is_used && vg_has_grad(member->parameter)
                                   ? vg_add(vg_grad(member->parameter), mean)
                                   : mean);
        vg_scope_end(scope);
    }
    for (const vg_member *member = replica->members; member < replica->members + replica->count; member++)
        if (!vg_is_none(member->sum)) vg_set_grad(member->parameter, member->sum);
}

double vg_replica_backward(vg_replica *replica, vg_tensor loss, double samples) {
    if (!replica) return NAN;
    vg_context *ctx = replica->ctx;
    loss = loss_that_counts(replica, loss, samples);
    begin(replica, reducer, loss, samples);
    (vg_rank_count(ctx) > 1 ? exchange_during_backward : backward_alone)(replica, loss, samples);
    add_means(replica);
    double mean = replica->totals[VG_TOTAL_LOSS] / replica->totals[VG_TOTAL_SAMPLES];
    stop_listening(replica);
    start_afresh(replica);
    if (vg_ok(ctx)) return mean;
    // Every rank forgets its layout, because only some may have changed theirs.
    replica->layout = 0;
    vg_ranks_meet(ctx);
    return NAN;
}
