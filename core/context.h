// The context as the library sees it.
#ifndef VG_CORE_CONTEXT_H
#define VG_CORE_CONTEXT_H

#include "core/pool.h"
#include "os/thread_pool.h"
#include "voxgrad/context.h"
#include "voxgrad/ops.h"
#include "voxgrad/random.h"

enum { VG_MAX_SCOPE_DEPTH = 256 };

// The first member of an object that the context frees unless the user does so first.
typedef struct vg_resource {
    struct vg_resource *previous, *next;
    void (*destroy)(struct vg_resource *); // must call vg_resource_remove
} vg_resource;

typedef struct vg_open_scope {
    uint64_t id;
    bool outer_grad_enabled;
} vg_open_scope;

// The tensors behind the handles; see core/tensor/tensor.h. Slot 0 is never used, so 0 ends a list.
typedef struct vg_slot_table {
    struct vg_slot *slots;
    uint32_t capacity, first_free, newest_scoped;
    vg_open_scope scopes[VG_MAX_SCOPE_DEPTH];
    int depth;
    uint64_t scopes_opened;
} vg_slot_table;

// What graph/ keeps in the context.
typedef struct vg_tape_state {
    void (*on_use)(vg_tensor tensor, const struct vg_slot *slot); // hears of each vg_use, if set
    struct vg_recompute_pass *pass;  // of the innermost recomputation that is running
    struct vg_list *trace;           // see graph/debug/trace.h
    struct vg_op_observer *observer; // see graph/op.h
    int callback_depth;              // of custom ops, whose own tapes stay apart
    uint64_t first_free_node;        // a running backward pass may be using those before this sequence number
    bool detects_nan;
    char infinity_source[64]; // the last op to make an infinity from finite inputs
} vg_tape_state;

struct vg_context {
    vg_status status;
    char message[1024];
    bool all_ranks_failed; // so they need not be told
    bool is_lost;

    vg_pool data;                      // tensor values and workspaces
    vg_pool bookkeeping;               // small records, kept apart so that they do not split the large holes
    int64_t memory_limit, memory_room; // of both; see vg_pool
    int64_t workspace_limit;
    vg_threads *threads;
    int thread_count;

    const struct vg_backend *backend;
    struct vg_device *device; // NULL if the back end works in host memory
    vg_context *delegate;     // if set, runs this context's kernels; see kernels/debug/delegate.h
    char device_note[320];
    const struct vg_cpu_isa *isa;
    vg_conv_algorithms conv_algorithms;
    vg_precision precision;
    bool verify, profiling, q4k_exact, allows_winograd;
    const struct vg_fusion_rule *fusion_rules; // NULL if fusion is off
    struct vg_buffer *pending;                 // see core/backend/formula.h
    struct vg_profile *profile;
    struct vg_blas *blas;

    struct vg_link *link; // to other ranks, or NULL
    int rank, rank_count, ranks_on_machine;

    vg_slot_table tensors;
    vg_resource *resources;
    struct vg_borrow_list *borrow_list; // NULL until a buffer is borrowed; see core/tensor/borrowed.h
    vg_rng rng;
    bool lazy_init; // see core/tensor/draw.h
    bool grad_enabled;
    int forwards_running; // modules' forward functions, one inside the other
    bool replaying; // a forward pass is being repeated, so ops must not update state such as running statistics
    uint64_t nodes_recorded;
    uint64_t versions; // that buffers have had
    vg_tape_state tape;
};

// A context with no back end and no workers yet; NULL if memory ran out.
vg_context *vg_context_allocate(void);

// Applies the limit and the allocator. Call it before the pools are used.
void vg_context_set_memory(vg_context *ctx, const vg_context_options *options);

// Pool memory that records an error on failure. `purpose` opens the message.
void *vg_take_data(vg_context *ctx, int64_t bytes, const char *purpose);
void vg_give_data(vg_context *ctx, void *block, int64_t bytes);

// The same for small records, which come zeroed.
void *vg_take_record(vg_context *ctx, int64_t bytes, const char *purpose);
void vg_give_record(vg_context *ctx, void *record, int64_t bytes);

void vg_resource_add(vg_context *ctx, vg_resource *resource, void (*destroy)(vg_resource *));
void vg_resource_remove(vg_context *ctx, vg_resource *resource);

static inline void vg_parallel(vg_context *ctx, int64_t tasks, vg_task_function function, const void *job) {
    vg_threads_run(ctx->threads, tasks, function, job);
}

#endif
