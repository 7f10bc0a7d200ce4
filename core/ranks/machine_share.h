// A rank's share of its machine.
#ifndef VG_CORE_RANKS_MACHINE_SHARE_H
#define VG_CORE_RANKS_MACHINE_SHARE_H

#include "core/context.h"

typedef struct vg_rank_cpus {
    int32_t machine;
    int32_t cpus, quota; // by the affinity mask, and by the control group
    int32_t unused;
    uint64_t cpu_set; // equal for equal masks
} vg_rank_cpus;

typedef struct vg_machine_share {
    int place, neighbours; // among the ranks of the machine, and their number
    int cpus;
} vg_machine_share;

// Ranks with the same mask divide it, and those of a machine divide the quota. Each gets at least one CPU.
vg_machine_share vg_machine_share_of(const vg_rank_cpus *ranks, int count, int rank);

// Collective: that for this rank. A context without a link has the machine to itself.
vg_machine_share vg_find_machine_share(vg_context *ctx, int machine);

#endif
