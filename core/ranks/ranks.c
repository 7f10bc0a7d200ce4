// What a rank knows of its place, and the collective calls on plain bytes.
#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/ranks/link.h"

int vg_own_rank(const vg_context *ctx) {
    return ctx ? ctx->rank : 0;
}

int vg_rank_count(const vg_context *ctx) {
    return ctx ? ctx->rank_count : 1;
}

int vg_ranks_on_machine(const vg_context *ctx) {
    return ctx ? ctx->ranks_on_machine : 1;
}

vg_portion vg_own_portion(const vg_context *ctx, int64_t total) {
    int64_t rank = vg_own_rank(ctx), each = vg_max(total, 0) / vg_rank_count(ctx);
    int64_t left_over = vg_max(total, 0) % vg_rank_count(ctx);
    return (vg_portion){rank * each + vg_min(rank, left_over), each + (rank < left_over)};
}

bool vg_ranks_meet(vg_context *ctx) {
    return vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_MEET, .caller = "ranks_meet"});
}

bool vg_ranks_broadcast(vg_context *ctx, void *data, size_t bytes) {
    if (!data && bytes) vg_fail(ctx, VG_ERROR_ARGUMENT, "ranks_broadcast: data is NULL");
    return vg_link_run(ctx,
                       (vg_exchange){VG_EXCHANGE_BROADCAST, "ranks_broadcast", data, .count = (int64_t)bytes});
}

static void compare_lines(vg_context *ctx, const char *what, const char *own, const char *first) {
    enum { QUOTED = 400 };
    size_t same = 0, line = 0;
    for (; own[same] && own[same] == first[same]; same++)
        if (own[same] == '\n') line = same + 1;
    if (own[same] == first[same]) return;
    if (same - line > QUOTED / 2) line = same - QUOTED / 2;
    own += line, first += line;
    vg_fail(ctx, VG_ERROR_ARGUMENT, "%s differs between ranks: rank %d has \"%.*s\", but rank 0 has \"%.*s\"",
            what, ctx->rank, (int)vg_min(QUOTED, (int64_t)strcspn(own, "\n")), own,
            (int)vg_min(QUOTED, (int64_t)strcspn(first, "\n")), first);
}

bool vg_ranks_check_same(vg_context *ctx, const char *what, const char *text) {
    const char *caller = "ranks_check_same";
    if (!what || !text) vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is NULL", caller, what ? "text" : "what");
    int64_t bytes = text ? (int64_t)strlen(text) + 1 : 0;
    vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_BROADCAST, caller, &bytes, .count = sizeof bytes});
    char *first = vg_ok(ctx) ? vg_take_record(ctx, bytes, caller) : NULL;
    if (first && text && ctx->rank == 0) memcpy(first, text, (size_t)bytes);
    if (vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_BROADCAST, caller, first, .count = bytes}) && first && text)
        compare_lines(ctx, what, text, first);
    vg_give_record(ctx, first, bytes);
    return vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_MEET, .caller = caller});
}
