// A replica as the library sees it.
#ifndef VG_NN_REPLICA_REPLICA_H
#define VG_NN_REPLICA_REPLICA_H

#include "core/ranks/link.h"
#include "graph/node.h"
#include "voxgrad/replica.h"

typedef struct vg_member {
    vg_leaf_listener listener;
    vg_replica *replica;
    vg_tensor parameter;
    vg_tensor sum; // of its gradients so far, each times its samples; kept, or VG_NONE
    vg_node *leaf; // held during a backward pass
    bool awaited;  // by that pass
    int64_t lateness;
} vg_member;

// Gradients of one type that travel together.
typedef struct vg_bucket {
    int64_t first, end; // in the replica's order
    vg_array values;
    vg_exchange exchange;
} vg_bucket;

struct vg_replica {
    vg_resource resource;
    vg_context *ctx;
    int64_t bytes;        // of its record
    int64_t bucket_bytes; // 0 for the default
    bool on_device;       // buckets are summed there
    bool shares_norms;
    vg_replica_stats stats;

    int64_t count;
    vg_member *members;
    int64_t running_count; // statistics of batch norm layers that do not share them
    vg_tensor *running;

    // What is summed beside the gradients: samples, their losses, and by member whether it has a gradient.
    double *totals;
    vg_tensor
        loss_sum; // in f64, each loss times its samples, until it is read into the totals; kept, or VG_NONE

    uint64_t layout; // the fingerprint of the parameters that the buckets were laid out for
    int64_t *order;  // the members that train, as backward finishes them
    vg_bucket *buckets;
    int64_t bucket_count, started_count;
    bool sending;
    int64_t awaited_count;
};

enum { VG_TOTAL_SAMPLES, VG_TOTAL_LOSS, VG_TOTAL_USERS };

// buckets.c. Collective: lays the buckets out anew if a parameter was frozen, thawed or cast.
void vg_lay_out_buckets(vg_replica *replica, const char *caller);

// Sends the next buckets, as far as none of their gradients is awaited.
void vg_start_buckets(vg_replica *replica, const char *caller);

// Once all have arrived: sets each member's sum to that of all ranks.
void vg_unpack_buckets(vg_replica *replica);
void vg_empty_buckets(vg_replica *replica);

// Makes `sum` the member's, in place of the one that it had.
void vg_replace_sum(vg_member *member, vg_tensor sum);

// broadcast.c. Collective: gives the tensors rank 0's values. One that has them already does not change.
bool vg_broadcast_tensors(vg_context *ctx, const char *caller, vg_tensors tensors);

#endif
