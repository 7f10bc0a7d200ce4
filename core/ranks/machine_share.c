#include "core/ranks/machine_share.h"

#include "core/arithmetic.h"
#include "core/ranks/link.h"
#include "os/control_groups.h"
#include "os/cpus.h"
#include "os/pages.h"

int64_t vg_machine_memory(void) {
    return vg_min(vg_physical_memory(), vg_memory_quota(VG_OWN_GROUPS, VG_GROUPS_ROOT));
}

static int part_of(int total, int parts, int index) {
    return total / parts + (index < total % parts);
}

vg_machine_share vg_machine_share_of(const vg_rank_cpus *ranks, int count, int rank) {
    const vg_rank_cpus *own = &ranks[rank];
    vg_machine_share share = {.neighbours = 1};
    int rivals = 1, earlier_rivals = 0;
    for (int other = 0; other < count; other++) {
        if (other == rank || ranks[other].machine != own->machine) continue;
        share.neighbours++;
        share.place += other < rank;
        if (ranks[other].cpu_set != own->cpu_set) continue;
        rivals++;
        earlier_rivals += other < rank;
    }
    share.cpus = (int)vg_max(1, vg_min(part_of(own->cpus, rivals, earlier_rivals),
                                       part_of(own->quota, share.neighbours, share.place)));
    return share;
}

vg_machine_share vg_find_machine_share(vg_context *ctx, int machine) {
    vg_rank_cpus own = {machine, .quota = vg_cpu_quota(VG_OWN_GROUPS, VG_GROUPS_ROOT)};
    vg_cpu_mask mask;
    own.cpus = vg_allowed_cpus(&mask);
    own.cpu_set = vg_fingerprint(0, &mask, sizeof mask);
    vg_machine_share share = vg_machine_share_of(&own, 1, 0);
    if (!ctx->link) return share;
    int64_t bytes = ctx->rank_count * (int64_t)sizeof own;
    vg_rank_cpus *ranks = vg_take_record(ctx, bytes, "context_join");
    if (vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_GATHER, "context_join", ranks, sizeof own, .own = &own}))
        share = vg_machine_share_of(ranks, ctx->rank_count, ctx->rank);
    vg_give_record(ctx, ranks, bytes);
    return share;
}
