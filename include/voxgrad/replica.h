// Data-parallel training: each rank (ranks.h) has a replica of the model and takes a part of every batch.
#ifndef VOXGRAD_REPLICA_H
#define VOXGRAD_REPLICA_H

#include "voxgrad/nn/module.h"
#include "voxgrad/ranks.h"

VG_BEGIN_C

// It belongs to the model's context.
typedef struct vg_replica vg_replica;

typedef struct vg_replica_options {
    // Batch norm layers normalise over the batches of all ranks. Otherwise each rank uses its own, and all take
    // rank 0's running statistics after each reduction.
    bool share_batch_norm;
    // Gradients are sent once this many bytes are ready; an eighth of all, from 256 KiB to 32 MiB.
    int64_t bucket_bytes;
    uint64_t reserved[16];
} vg_replica_options;

// Collective: gives every rank the parameters and buffers of rank 0, and clears their gradients. NULL if the
// ranks differ in a tensor's name, shape or type, in what is frozen, in these options, or in their back end or
// instruction set. To compare their data, see vg_ranks_check_same.
VG_API vg_replica *vg_replicate(vg_module *model, const vg_replica_options *options);

// Frees the replica, but not its model; NULL is ignored. Batch norm stays shared until the model is replicated
// without that.
VG_API void vg_replica_destroy(vg_replica *replica);

// Collective, in place of vg_backward. `loss` is a mean over this rank's `samples` samples; for a weighted
// mean, give the sum of the weights. With 0 samples the loss is ignored and may be VG_NONE; if batch norm is
// shared, it must be that of an empty batch. Adds the gradient of the mean over the samples of all ranks to the
// parameters, with the same bits everywhere, and returns that mean. To read it, it waits for a GPU once the
// backward pass is queued.
//
// It fails if the loss depends on a leaf outside the model. A failure gives NaN, changes no gradient and drops
// what was accumulated. Other ranks may have finished the step, so to go on, have all load a checkpoint.
VG_API double vg_replica_backward(vg_replica *replica, vg_tensor loss, double samples);

// The same for an earlier part of a batch, but it sends nothing: the next vg_replica_backward takes these
// samples into its mean. Unless batch norm is shared, ranks may call it different numbers of times.
VG_API bool vg_replica_accumulate(vg_replica *replica, vg_tensor loss, double samples);

typedef struct vg_replica_stats {
    const char *route;     // "alone", "host" or "nccl"; the string is static
    int64_t bytes;         // of the gradients that were reduced
    int64_t buckets;       // that they went in,
    int64_t early_buckets; // and those among them that set out while backward had more to compute
    double waited_seconds; // for buckets and other ranks, after backward
    uint64_t reserved[8];
} vg_replica_stats;

// The totals so far; zeros for NULL.
VG_API vg_replica_stats vg_replica_statistics(const vg_replica *replica);

VG_END_C

#endif
