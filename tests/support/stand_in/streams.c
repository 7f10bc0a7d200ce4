// Streams and events, in the worst order that the rules allow. Work runs only when the host waits, and only
// what it waits for: so work that lacks a wait finds its input missing. But what a stream does wait for on
// another stream runs first, before any of its own work: so work that nothing holds back overwrites memory too
// early.
#include <stdlib.h>

#include "tests/support/stand_in/device.h"

VG_DRIVER_FUNCTIONS(DECLARE_EXPORTED)

struct CUstream_st {
    object header;
    bool non_blocking;
};

struct CUevent_st {
    object header;
    vg_cu_stream stream;
    int64_t recorded_after;
};

typedef struct work {
    struct work *next;
    vg_cu_stream stream;
    int64_t number;
    work_function *run;
    void *data;
} work;

// The work of `stream` up to the number `last`.
typedef struct dependency {
    vg_cu_stream stream;
    int64_t last;
} dependency;

static work *queue, **queue_end = &queue;
static int64_t work_count;

static int check_stream(vg_cu_stream stream) {
    return stream ? stand_in_check_object(stream, STREAM) : VG_CU_SUCCESS;
}

int stand_in_enqueue(vg_cu_stream stream, work_function *run, void *data) {
    int result = check_stream(stream);
    if (result) {
        free(data);
        return result;
    }
    work *added = must_exist(malloc(sizeof *added));
    *added = (work){NULL, stream, ++work_count, run, data};
    *queue_end = added;
    queue_end = &added->next;
    return VG_CU_SUCCESS;
}

// The null stream and the blocking streams are taken as one.
static bool are_ordered(vg_cu_stream a, vg_cu_stream b) {
    return a == b || (!(a && a->non_blocking) && !(b && b->non_blocking));
}

// Stands in the queue for cuStreamWaitEvent. By its turn, its dependency has run.
static int pass_wait(void *data) {
    (void)data;
    return VG_CU_SUCCESS;
}

static int finish(vg_cu_stream stream, int64_t last, bool every_stream);

// Newest first. A dependency is older than its wait, so this ends.
static void finish_dependencies(vg_cu_stream stream, int64_t last) {
    for (;;) {
        const work *newest = NULL;
        for (const work *item = queue; item && item->number <= last; item = item->next)
            if (item->run == pass_wait && are_ordered(item->stream, stream)) newest = item;
        if (!newest) return;
        dependency awaited = *(const dependency *)newest->data;
        last = newest->number - 1;
        finish(awaited.stream, awaited.last, false);
    }
}

static int finish(vg_cu_stream stream, int64_t last, bool every_stream) {
    if (!every_stream) finish_dependencies(stream, last);
    work **link = &queue;
    while (*link && (*link)->number <= last) {
        work *item = *link;
        if (!every_stream && !are_ordered(item->stream, stream)) {
            link = &item->next;
            continue;
        }
        if (!sticky_error) sticky_error = item->run(item->data);
        *link = item->next;
        free(item->data);
        free(item);
    }
    if (!*link) queue_end = link;
    return sticky_error;
}

int finish_stream(vg_cu_stream stream) {
    stand_in_totals.stream_waits++;
    return finish(stream, work_count, false);
}

int finish_all_streams(void) {
    return finish(NULL, work_count, true);
}

void finish_newest(work_function *run) {
    const work *newest = NULL;
    for (const work *item = queue; item; item = item->next)
        if (item->run == run) newest = item;
    if (newest) finish(newest->stream, newest->number, false);
}

vg_cu_result cuStreamCreate(vg_cu_stream *stream, unsigned flags) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result && flags > VG_CU_STREAM_NON_BLOCKING) result = VG_CU_ERROR_INVALID_VALUE;
    if (result) return stand_in_leave(result);
    *stream = stand_in_new_object(STREAM, sizeof **stream);
    (*stream)->non_blocking = flags;
    stand_in_totals.live_streams++;
    return stand_in_leave(VG_CU_SUCCESS);
}

vg_cu_result cuStreamDestroy_v2(vg_cu_stream stream) {
    int result = stand_in_enter(__func__, GIVING_BACK);
    if (!result) result = stand_in_check_object(stream, STREAM);
    if (result) return stand_in_leave(result);
    stream->header.kind = DEAD;
    stand_in_totals.live_streams--;
    return stand_in_leave(sticky_error);
}

vg_cu_result cuStreamSynchronize(vg_cu_stream stream) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = check_stream(stream);
    return stand_in_leave(result ? result : finish_stream(stream));
}

// Asking makes the work run, but the answer comes a call late, as a caller must expect.
vg_cu_result cuStreamQuery(vg_cu_stream stream) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = check_stream(stream);
    if (result) return stand_in_leave(result);
    bool busy = false;
    for (const work *item = queue; item; item = item->next) busy |= are_ordered(item->stream, stream);
    result = finish(stream, work_count, false);
    return stand_in_leave(!result && busy ? VG_CU_ERROR_NOT_READY : result);
}

// It waits for the event's latest record as of this call, and for nothing if there is none.
vg_cu_result cuStreamWaitEvent(vg_cu_stream stream, vg_cu_event event, unsigned flags) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = stand_in_check_object(event, EVENT);
    if (!result && flags) result = VG_CU_ERROR_INVALID_VALUE;
    if (result) return stand_in_leave(result);
    dependency *awaited = must_exist(malloc(sizeof *awaited));
    *awaited = (dependency){event->stream, event->recorded_after};
    return stand_in_leave(stand_in_enqueue(stream, pass_wait, awaited));
}

vg_cu_result cuEventCreate(vg_cu_event *event, unsigned flags) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result && flags > 7) result = VG_CU_ERROR_INVALID_VALUE;
    if (result) return stand_in_leave(result);
    *event = stand_in_new_object(EVENT, sizeof **event);
    stand_in_totals.live_events++;
    return stand_in_leave(VG_CU_SUCCESS);
}

vg_cu_result cuEventRecord(vg_cu_event event, vg_cu_stream stream) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = stand_in_check_object(event, EVENT);
    if (!result) result = check_stream(stream);
    if (result) return stand_in_leave(result);
    event->stream = stream;
    event->recorded_after = work_count;
    return stand_in_leave(VG_CU_SUCCESS);
}

vg_cu_result cuEventSynchronize(vg_cu_event event) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = stand_in_check_object(event, EVENT);
    if (result) return stand_in_leave(result);
    stand_in_totals.event_waits++;
    return stand_in_leave(finish(event->stream, event->recorded_after, false));
}

vg_cu_result cuEventDestroy_v2(vg_cu_event event) {
    int result = stand_in_enter(__func__, GIVING_BACK);
    if (!result) result = stand_in_check_object(event, EVENT);
    if (result) return stand_in_leave(result);
    event->header.kind = DEAD;
    stand_in_totals.live_events--;
    return stand_in_leave(sticky_error);
}
