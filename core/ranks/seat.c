#include "core/ranks/seat.h"

#include "core/arithmetic.h"
#include "core/ranks/link.h"
#include "os/control_groups.h"
#include "os/cpus.h"

static int part_of(int total, int parts, int index) {
    return total / parts + (index < total % parts);
}

vg_share vg_share_of(const vg_seat *seats, int count, int rank) {
    const vg_seat *own = &seats[rank];
    vg_share share = {.neighbours = 1};
    int rivals = 1, earlier_rivals = 0;
    for (int other = 0; other < count; other++) {
        if (other == rank || seats[other].machine != own->machine) continue;
        share.neighbours++;
        share.place += other < rank;
        if (seats[other].cpu_set != own->cpu_set) continue;
        rivals++;
        earlier_rivals += other < rank;
    }
    share.cpus = (int)vg_max(1, vg_min(part_of(own->cpus, rivals, earlier_rivals),
                                       part_of(own->quota, share.neighbours, share.place)));
    return share;
}

vg_share vg_find_share(vg_context *ctx, int machine) {
    vg_seat own = {machine, .quota = vg_cpu_quota(VG_OWN_GROUPS, VG_GROUPS_ROOT)};
    own.cpus = vg_allowed_cpus(&own.cpu_set);
    vg_share share = vg_share_of(&own, 1, 0);
    if (!ctx->link) return share;
    int64_t bytes = ctx->rank_count * (int64_t)sizeof own;
    vg_seat *seats = vg_take_record(ctx, bytes, "context_join");
    if (vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_GATHER, "context_join", seats, sizeof own, .own = &own}))
        share = vg_share_of(seats, ctx->rank_count, ctx->rank);
    vg_give_record(ctx, seats, bytes);
    return share;
}
