// The stand-in NCCL, for ranks that are threads of one process: the documented rules, then a sum on the host.
// Like the real one it only queues the sum, which ends once every rank has queued its own.
#include <stdlib.h>
#include <string.h>

#include "tests/support/stand_in/device.h"

VG_NCCL_FUNCTIONS(DECLARE_EXPORTED)

// For tests: the function that fails on the last rank, or "the device" for a fault while a sum runs; and how
// many communicators exist, and have been aborted.
EXPORTED const char *stand_in_nccl_failing;
EXPORTED int stand_in_nccl_live, stand_in_nccl_aborts;

enum { MOST_RANKS = 8 };
static const vg_nccl_id the_id = {"the stand-in's id"};

struct ncclComm {
    object header;
    int rank, ranks;
    int64_t sums, finished_sums; // that it has queued, and that have run
    int busy_polls;              // until its latest call is done
};

// What a rank has offered to its latest two sums. The values are copied at once, so they must be ready then.
typedef struct offer {
    int64_t number;
    size_t count;
    int type;
    double *values;
} offer;
static offer offers[2][MOST_RANKS];

typedef struct queued_sum {
    vg_nccl_communicator communicator;
    offer own;
    char *to;
    vg_cu_stream stream;
} queued_sum;

static bool is_failing(const char *function, bool is_last_rank) {
    return is_last_rank && stand_in_nccl_failing && strcmp(stand_in_nccl_failing, function) == 0;
}

// With NCCL_COMM_BLOCKING=0, the caller must poll before its next call.
static vg_nccl_result begin(vg_nccl_communicator communicator) {
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    communicator->busy_polls = blocking && *blocking == '0' ? 2 : 0;
    return communicator->busy_polls ? VG_NCCL_IN_PROGRESS : VG_NCCL_SUCCESS;
}

const char *ncclGetErrorString(vg_nccl_result result) {
    return result == VG_NCCL_SYSTEM_ERROR ? "unhandled system error" : "invalid usage";
}

vg_nccl_result ncclGetUniqueId(vg_nccl_id *id) {
    *id = the_id;
    return is_failing(__func__, true) ? VG_NCCL_SYSTEM_ERROR : VG_NCCL_SUCCESS;
}

vg_nccl_result ncclCommInitRank(vg_nccl_communicator *made, int ranks, vg_nccl_id id, int rank) {
    if (stand_in_enter(__func__, USUAL)) return stand_in_leave(VG_NCCL_INVALID_USAGE);
    if (rank < 0 || rank >= ranks || ranks > MOST_RANKS || memcmp(&id, &the_id, sizeof id) != 0)
        return stand_in_leave(VG_NCCL_INVALID_ARGUMENT);
    if (is_failing(__func__, rank == ranks - 1)) return stand_in_leave(VG_NCCL_SYSTEM_ERROR);
    *made = stand_in_new_object(NCCL, sizeof **made);
    (*made)->rank = rank;
    (*made)->ranks = ranks;
    offers[0][rank].number = offers[1][rank].number = 0;
    stand_in_nccl_live++;
    return stand_in_leave(begin(*made));
}

static int enter(const char *function, int needs, vg_nccl_communicator communicator) {
    return stand_in_enter(function, needs) || stand_in_check_object(communicator, NCCL) ? VG_NCCL_INVALID_USAGE
                                                                                        : VG_NCCL_SUCCESS;
}

vg_nccl_result ncclCommAbort(vg_nccl_communicator communicator) {
    int result = enter(__func__, GIVING_BACK, communicator);
    if (result) return stand_in_leave(result);
    communicator->header.kind = DEAD;
    stand_in_nccl_live--;
    stand_in_nccl_aborts++;
    return stand_in_leave(result);
}

// The real one waits for queued sums, for ever if a rank is missing. This one refuses, and so leaks.
vg_nccl_result ncclCommDestroy(vg_nccl_communicator communicator) {
    int result = enter(__func__, GIVING_BACK | NEEDS_HEALTH, communicator);
    if (result) return stand_in_leave(result);
    if (communicator->busy_polls || communicator->finished_sums < communicator->sums)
        return stand_in_leave(stand_in_report(VG_NCCL_INVALID_USAGE, "the communicator is still at work"));
    communicator->header.kind = DEAD;
    stand_in_nccl_live--;
    return stand_in_leave(result);
}

vg_nccl_result ncclCommGetAsyncError(vg_nccl_communicator communicator, vg_nccl_result *error) {
    int result = enter(__func__, GIVING_BACK, communicator);
    if (result) return stand_in_leave(result);
    if (communicator->busy_polls) communicator->busy_polls--;
    *error = communicator->busy_polls ? VG_NCCL_IN_PROGRESS : VG_NCCL_SUCCESS;
    return stand_in_leave(result);
}

static int run_sum(void *data);

static int enqueue(queued_sum sum) {
    queued_sum *copy = malloc(sizeof sum);
    if (!copy) abort();
    *copy = sum;
    return stand_in_enqueue(sum.stream, run_sum, copy);
}

static int run_sum(void *data) {
    const queued_sum *sum = data;
    if (sum->communicator->header.kind == DEAD) return VG_CU_SUCCESS;
    const offer *all = offers[sum->own.number % 2];
    for (int rank = 0; rank < sum->communicator->ranks; rank++) {
        if (all[rank].number != sum->own.number) return enqueue(*sum);
        if (all[rank].count != sum->own.count || all[rank].type != sum->own.type)
            return stand_in_report(VG_CU_ERROR_LAUNCH_FAILED, "ncclAllReduce: rank %d has queued another sum",
                                   rank);
    }
    if (is_failing("the device", true)) return VG_CU_ERROR_NVLINK_UNCORRECTABLE;
    sum->communicator->finished_sums++;
    for (size_t i = 0; i < sum->own.count; i++) {
        double total = 0;
        for (int rank = 0; rank < sum->communicator->ranks; rank++) total += all[rank].values[i];
        if (sum->own.type == VG_NCCL_FLOAT64)
            ((double *)sum->to)[i] = total;
        else
            ((float *)sum->to)[i] = (float)total;
    }
    return VG_CU_SUCCESS;
}

vg_nccl_result ncclAllReduce(const void *from, void *to, size_t count, int type, int operation,
                             vg_nccl_communicator communicator, vg_cu_stream stream) {
    int result = enter(__func__, USUAL, communicator);
    if (result) return stand_in_leave(result);
    if (communicator->busy_polls)
        return stand_in_leave(stand_in_report(VG_NCCL_INVALID_ARGUMENT, "the last call is still in progress"));
    if (is_failing(__func__, communicator->rank == communicator->ranks - 1))
        return stand_in_leave(VG_NCCL_SYSTEM_ERROR);
    size_t bytes = count * (type == VG_NCCL_FLOAT64 ? sizeof(double) : sizeof(float));
    const allocation *home = stand_in_allocation_of((uintptr_t)from, bytes);
    size_t offset = home ? (uintptr_t)from - home->address : 0;
    if ((type != VG_NCCL_FLOAT32 && type != VG_NCCL_FLOAT64) || operation != VG_NCCL_SUM || from != to ||
        !home || memchr(home->written + offset, 0, bytes))
        return stand_in_leave(stand_in_report(
            VG_NCCL_INVALID_ARGUMENT,
            "ncclAllReduce: needs a sum of floats, in place, in device memory that is written"));
    char *values = home->data + offset;
    double *copy = calloc(count, sizeof *copy);
    if (!copy) abort();
    for (size_t i = 0; i < count; i++)
        copy[i] = type == VG_NCCL_FLOAT64 ? ((double *)values)[i] : ((float *)values)[i];
    offer *own = &offers[++communicator->sums % 2][communicator->rank];
    free(own->values);
    *own = (offer){communicator->sums, count, type, copy};
    return stand_in_leave(enqueue((queued_sum){communicator, *own, values, stream}) ? VG_NCCL_INVALID_ARGUMENT
                                                                                    : begin(communicator));
}
