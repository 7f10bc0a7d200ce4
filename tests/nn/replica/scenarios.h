// What each rank does in the tests of ranks.h and replica.h. The same code runs on threads and under mpirun.
#ifndef VG_TESTS_NN_REPLICA_SCENARIOS_H
#define VG_TESTS_NN_REPLICA_SCENARIOS_H

#include <voxgrad/voxgrad.h>

typedef struct scenario {
    const char *name; // NULL ends a list
    void (*run)(vg_context *ctx);
} scenario;

#define SCENARIO(function) \
    { #function, function }

// Each leaves its context without an error, for two ranks or more.
extern const scenario training_scenarios[], protocol_scenarios[];

// Runs it in a scope, and returns whether all of its checks held on this rank. Those that fail are printed.
bool run_scenario(vg_context *ctx, const scenario *which);

// A failed check does not stop the rank, or the others would wait for it.
#define CHECK(condition) check_that(condition, #condition, __FILE__, __LINE__)
void check_that(bool holds, const char *text, const char *file, int line);

// The context has an error of this kind that mentions `part`. Clears it.
#define CHECK_ERROR(ctx, status, part) check_failure(ctx, status, part, __FILE__, __LINE__)
void check_failure(vg_context *ctx, vg_status status, const char *part, const char *file, int line);

static inline bool is_last(const vg_context *ctx) {
    return vg_own_rank(ctx) == vg_rank_count(ctx) - 1;
}

#endif
