// The context of a thread that reads scans in the background.
#ifndef VG_DATA_WORKER_H
#define VG_DATA_WORKER_H

#include "core/context.h"
#include "kernels/cpu/cpu.h"

// On the cpu back end with no threads of its own, whatever the environment says; NULL if memory ran out. The
// owner's limit keeps a large scan out here too, but its allocator may not expect other threads.
static inline vg_context *vg_worker_context(const vg_context *owner) {
    vg_context *ctx = vg_context_allocate();
    if (!ctx) return NULL;
    ctx->backend = &vg_cpu_backend;
    ctx->isa = owner->isa;
    vg_context_set_memory(ctx, &(vg_context_options){.memory_limit = owner->memory_limit});
    return ctx;
}

#endif
