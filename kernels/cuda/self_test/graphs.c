// The self-test of CUDA graphs. Each round passes its own numbers along a chain of every kind of node, at its
// own addresses. No round waits, so the later ones are one graph that is updated while it may still be running.
#include <string.h>

#include "kernels/cuda/driver/gpu.h"
#include "kernels/cuda/kernels.h"

enum { ROUNDS = 6, LINKS = 4, VALUES = 8 };
typedef int32_t chain[LINKS][VALUES];

static void copy_by_kernel(vg_context *ctx, int32_t *to, const int32_t *from) {
    vg_copy_arguments p = {from, to, VALUES, VALUES, VALUES, VG_I32, VG_I32};
    vg_gpu_launch(ctx, (vg_launch){VG_POINTWISE, "copy", VG_F32, .blocks = 1}, &p, sizeof p);
}

static void run_round(vg_context *ctx, chain links, const int32_t *values) {
    ctx->device->upload(ctx, links[0], values, sizeof links[0]);
    copy_by_kernel(ctx, links[1], links[0]);
    if (vg_ok(ctx)) ctx->device->copy(ctx, links[2], links[1], sizeof links[1]);
    copy_by_kernel(ctx, links[3], links[2]);
    vg_flush_device(ctx);
}

const char *vg_try_graphs(vg_context *ctx) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    int32_t sent[ROUNDS][VALUES];
    chain found[ROUNDS] = {0}, *chains = vg_gpu_take(ctx, sizeof found, "self-test");
    if (!chains) return NULL;
    ctx->device->upload(ctx, chains, found, sizeof found);
    vg_flush_device(ctx);
    int64_t launched = gpu->queue.graphs_launched;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < VALUES; i++) sent[round][i] = 1 + round * VALUES + i;
        run_round(ctx, chains[round], sent[round]);
    }
    ctx->device->download(ctx, found, chains, sizeof found);
    vg_gpu_give(ctx, chains, sizeof found);
    // The first round is launched plainly. If that is wrong, a kernel is to blame, which has its own test.
    if (!vg_ok(ctx) || memcmp(found[0][LINKS - 1], sent[0], sizeof sent[0]) != 0) return NULL;
    for (int round = 1; round < ROUNDS; round++)
        if (memcmp(found[round][LINKS - 1], sent[round], sizeof sent[0]) != 0)
            return "an updated graph gave wrong values";
    return gpu->queue.graphs_launched - launched < 2 ? "the driver refused to make or to update one" : NULL;
}
