// A context's connection to other ranks. Before any values move, the ranks greet each other with what they are
// about to do, or with their error. All then know the same, so either all go on or none does, and no rank is
// ever left alone in a transfer.
#ifndef VG_CORE_RANKS_LINK_H
#define VG_CORE_RANKS_LINK_H

#include "core/context.h"
#include "voxgrad/ranks.h"

typedef enum vg_exchange_kind {
    VG_EXCHANGE_MEET,
    VG_EXCHANGE_GATHER,
    VG_EXCHANGE_BROADCAST,
    VG_EXCHANGE_SUM,
    VG_EXCHANGE_DEVICE_SUM,
    VG_EXCHANGE_LEAVE,
} vg_exchange_kind;

typedef struct vg_exchange {
    vg_exchange_kind kind;
    const char *caller;
    void *data;
    int64_t count;        // elements of a sum, else bytes; of one rank, if they are gathered
    vg_dtype dtype;       // of a sum
    uint64_t fingerprint; // of whatever else must be the same on all ranks
    const void *own;      // what is gathered into `data`
    void *mark;           // the device's work that a sum there must wait for
    struct vg_exchange *next;
} vg_exchange;

// An error on its way from the link's thread, which may not touch the context.
typedef struct vg_fault {
    vg_status status;
    char message[1024];
} vg_fault;

// Like vg_fail.
bool vg_set_fault(vg_fault *fault, vg_status status, const char *format, ...) VG_PRINTF(3);

// Takes over the transport; `ctx` may be NULL.
void vg_link_open(vg_context *ctx, const vg_transport *transport);
void vg_link_close(vg_context *ctx);

// Does the exchange after those that were started, or passes the context's error on in its place. Without a
// link it does nothing.
bool vg_link_run(vg_context *ctx, vg_exchange exchange);

// Leaves the exchange to the link's thread, unless an error is recorded. It must last until vg_link_wait.
void vg_link_start(vg_context *ctx, vg_exchange *exchange);
bool vg_link_wait(vg_context *ctx);

// Fails unless transports and NCCL can sum this type.
bool vg_check_summable(vg_context *ctx, const char *caller, vg_dtype dtype);

// Collective: true if `value` is true on every rank, and none has an error.
bool vg_true_on_all_ranks(vg_context *ctx, const char *caller, bool value);

// FNV-1a, going on from `hash`, which starts as 0.
uint64_t vg_fingerprint(uint64_t hash, const void *data, size_t bytes);

#endif
