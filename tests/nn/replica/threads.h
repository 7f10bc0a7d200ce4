// Ranks as threads of one process, so that the sanitizers see all of them and no MPI is needed.
#ifndef VG_TESTS_NN_REPLICA_THREADS_H
#define VG_TESTS_NN_REPLICA_THREADS_H

#include "tests/nn/replica/scenarios.h"

typedef struct thread_team {
    int count;
    bool forbids_threads;
    int failing_call; // of the transport on every rank, counted from 1; 0 for none
    // Gets the rank's context, and destroys it. Returns whether its checks held.
    bool (*run)(vg_context *ctx, const void *argument);
    const void *argument;
} thread_team;

// True if every rank returned true, and closed its transport in the way that it should.
bool run_on_threads(thread_team team);

#endif
