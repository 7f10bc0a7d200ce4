#include "tests/nn/replica/threads.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 4 };

typedef struct thread_rank {
    struct meeting_place *place;
    pthread_t thread;
    int rank, calls;
    const char *offered;
    bool passed, closed_properly;
} thread_rank;

typedef struct meeting_place {
    thread_team team;
    pthread_barrier_t barrier;
    thread_rank ranks[MOST_RANKS];
} meeting_place;

// Not malloc, which test_faults makes fail.
static void *room_for(int64_t bytes) {
    return aligned_alloc(MOST_RANKS * 2, (size_t)(bytes + bytes % 2) * MOST_RANKS);
}

static const char *gather(void *state, const void *own, void *all, int64_t bytes) {
    thread_rank *self = state;
    meeting_place *place = self->place;
    if (++self->calls == place->team.failing_call) return "the cable was cut";
    self->offered = own;
    pthread_barrier_wait(&place->barrier);
    for (int rank = 0; rank < place->team.count; rank++)
        memcpy((char *)all + rank * bytes, place->ranks[rank].offered, (size_t)bytes);
    pthread_barrier_wait(&place->barrier);
    return NULL;
}

static const char *broadcast(void *state, void *data, int64_t bytes, int root) {
    char *all = room_for(bytes);
    const char *failure = gather(state, data, all, bytes);
    if (!failure) memcpy(data, all + root * bytes, (size_t)bytes);
    free(all);
    return failure;
}

static void add(void *to, int64_t index, const void *from, int64_t other, vg_dtype dtype) {
    if (dtype == VG_F32) ((float *)to)[index] += ((const float *)from)[other];
    if (dtype == VG_F64) ((double *)to)[index] += ((const double *)from)[other];
    if (dtype == VG_I32) ((int32_t *)to)[index] += ((const int32_t *)from)[other];
    if (dtype == VG_I64) ((int64_t *)to)[index] += ((const int64_t *)from)[other];
}

static const char *sum(void *state, void *values, int64_t count, vg_dtype dtype) {
    int64_t bytes = count * vg_dtype_size(dtype), ranks = ((thread_rank *)state)->place->team.count;
    void *all = room_for(bytes);
    const char *failure = gather(state, values, all, bytes);
    memset(values, 0, (size_t)bytes);
    for (int64_t i = 0; !failure && i < ranks * count; i++) add(values, i % count, all, i, dtype);
    free(all);
    return failure;
}

static void disconnect(void *state, bool orderly) {
    thread_rank *self = state;
    int failing = self->place->team.failing_call;
    self->closed_properly = orderly == (failing == 0 || self->calls < failing);
}

static void *run_rank(void *state) {
    thread_rank *self = state;
    const thread_team *team = &self->place->team;
    vg_transport transport = {self->rank, team->count, 0,   !team->forbids_threads, self,
                              gather,     broadcast,   sum, .close = disconnect};
    self->passed = team->run(vg_context_join(&transport, NULL), team->argument);
    return NULL;
}

bool run_on_threads(thread_team team) {
    meeting_place place = {.team = team};
    pthread_barrier_init(&place.barrier, NULL, (unsigned)team.count);
    for (int rank = 0; rank < team.count; rank++) {
        place.ranks[rank] = (thread_rank){&place, .rank = rank};
        pthread_create(&place.ranks[rank].thread, NULL, run_rank, &place.ranks[rank]);
    }
    bool passed = true;
    for (int rank = 0; rank < team.count; rank++) {
        pthread_join(place.ranks[rank].thread, NULL);
        passed &= place.ranks[rank].passed && place.ranks[rank].closed_properly;
    }
    pthread_barrier_destroy(&place.barrier);
    return passed;
}
