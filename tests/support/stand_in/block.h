// A thread block while it runs. Warps take turns, each as far as its next barrier.
#ifndef VG_TESTS_SUPPORT_STAND_IN_BLOCK_H
#define VG_TESTS_SUPPORT_STAND_IN_BLOCK_H

#include <setjmp.h>

#include "tests/support/stand_in/ptx.h"

// One thread's cp.async, from its issue to the wait that lands it.
typedef struct pending_copy {
    const char *source;
    uint32_t offset, group;
    uint8_t lane, bytes, source_bytes;
} pending_copy;

typedef struct warp {
    ptx_registers registers;
    int first_thread;
    uint32_t present, ready, gathering, at_barrier; // sets of lanes; one in none of the last three has exited
    int next[LANES];                                // where each lane goes on
    uint64_t synchronised_at;
    pending_copy *copies;
    int copy_count, copy_capacity;
    uint32_t committed_groups[LANES];
} warp;

// The last accesses to a piece of shared memory, each as a time, flags and a thread. See checks.h.
typedef struct shared_cell {
    uint64_t write, read;
} shared_cell;

typedef struct transactions {
    int64_t wavefronts, ideal_wavefronts, sectors, ideal_sectors;
} transactions;

typedef struct block {
    const ptx_launch *launch;
    const ptx_kernel *kernel;
    ptx_variable *variables;
    char *shared, *local;
    shared_cell *rows, *cells;
    int cell_shift, threads, layout_error;
    int sample; // how many blocks of the grid run, or 0 for all
    unsigned index[3];
    // Time moves on at each barrier of a block or a warp.
    uint64_t now, started_at, barrier_at;
    // Each thread draws a new ticket at each barrier. These are the first of the launch, the block, and now.
    uint32_t launch_ticket, block_ticket, ticket;
    int64_t executed, executed_in_f64, executed_by_warps, products, blocks_run;
    transactions *transactions; // one for each instruction, if they are counted
    bool has_fenced;
    int result;
    jmp_buf failed;
    warp warps[MOST_THREADS / LANES];
} block;

// Reports the fault and ends the launch.
_Noreturn void fault(block *b, const ptx_instruction *at, int thread, int result, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

void access_memory(block *b, warp *w, const ptx_instruction *at, uint32_t lanes);

// async_copy.c
void run_copy_instruction(block *b, warp *w, const ptx_instruction *at, uint32_t lanes);
void finish_copies(block *b, warp *w);

// transactions.c. An access is counted before it runs, since a load may overwrite its address. The report adds
// to the driver's totals and prints the launch's line.
void count_transactions(block *b, const warp *w, const ptx_instruction *at, uint32_t lanes);
void report_transactions(const block *b, bool lists_waste);

// matrix.c. All lanes of the warp take part.
void run_matrix_instruction(block *b, warp *w, const ptx_instruction *at);

#endif
