// Device memory, pinned host memory, and the copies between them. No device address is ever handed out twice.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/support/stand_in/device.h"

VG_DRIVER_FUNCTIONS(DECLARE_EXPORTED)

// Allocations start in the middle of their windows, aligned as the real ones are promised to be and no better.
static const uint64_t largest_allocation = (uint64_t)1 << (ALLOCATION_BITS - 2);
static const uint64_t start_in_window = ((uint64_t)1 << (ALLOCATION_BITS - 1)) + 256;

typedef struct pinned {
    struct pinned *next;
    char *data;
    size_t bytes;
} pinned;

typedef struct transfer {
    uint64_t device, bytes;
    uint64_t source; // of a copy within the device
    char *host;
    unsigned char value;
    char staged[];
} transfer;

allocation *allocations;
uint64_t allocation_count;
static pinned *pinned_blocks;

allocation *stand_in_allocation_of(uint64_t address, uint64_t bytes) {
    allocation *home = allocation_near(address);
    return home && lies_within(address - home->address, bytes, home->bytes) ? home : NULL;
}

const char *stand_in_describe_miss(uint64_t address, uint64_t bytes) {
    static char text[160];
    const allocation *home = allocation_near(address);
    if (home && home->bytes)
        snprintf(text, sizeof text,
                 "out-of-bounds, %" PRIu64 " bytes at byte %" PRId64 " of an allocation of %" PRIu64, bytes,
                 (int64_t)(address - home->address), home->bytes);
    else
        snprintf(text, sizeof text, "%s 0x%" PRIx64,
                 home                 ? "use after free of"
                 : address < 1 << 16  ? "null pointer"
                 : address >> 56 == 0 ? "host pointer"
                                      : "out-of-bounds address",
                 address);
    return text;
}

// The data, the written flags and the writers each take one such span of a mapping that is filled on first
// touch.
static size_t span_of(size_t bytes) {
    return (bytes + 4095) / 4096 * 4096;
}

void forget_writers(void) {
    for (uint64_t number = 0; number < allocation_count; number++)
        if (allocations[number].bytes)
            madvise(allocations[number].writers, span_of(allocations[number].bytes), MADV_DONTNEED);
}

vg_cu_result cuMemAlloc_v2(vg_cu_address *address, size_t bytes) {
    int result = stand_in_enter(__func__, USUAL);
    if (result) return stand_in_leave(result);
    stand_in_totals.allocations++;
    if (!bytes) return stand_in_leave(stand_in_report(VG_CU_ERROR_INVALID_VALUE, "an allocation of no bytes"));
    if (bytes > largest_allocation || stand_in_exceeds_memory(bytes) || allocation_count == MOST_ALLOCATIONS)
        return stand_in_leave(VG_CU_ERROR_OUT_OF_MEMORY);
    size_t span = span_of(bytes);
    char *data =
        mmap(NULL, 3 * span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) return stand_in_leave(VG_CU_ERROR_OUT_OF_MEMORY);
    if (!(allocation_count & (allocation_count + 1)))
        allocations = must_exist(realloc(allocations, 2 * (allocation_count + 1) * sizeof *allocations));
    *address =
        (((uint64_t)DEVICE_MARK * MOST_ALLOCATIONS + allocation_count) << ALLOCATION_BITS) + start_in_window;
    allocations[allocation_count++] =
        (allocation){*address, bytes, data, (uint8_t *)data + span, .writers = (uint32_t *)(data + 2 * span)};
    stand_in_totals.live_allocations++;
    stand_in_totals.live_bytes += (int64_t)bytes;
    return stand_in_leave(VG_CU_SUCCESS);
}

static void unmap(allocation *home) {
    if (home->bytes) munmap(home->data, 3 * span_of(home->bytes));
    home->bytes = 0;
}

vg_cu_result cuMemFree_v2(vg_cu_address address) {
    int result = stand_in_enter(__func__, GIVING_BACK);
    if (result || !address) return stand_in_leave(result);
    allocation *home = stand_in_allocation_of(address, 1);
    if (!home || home->address != address)
        return stand_in_leave(
            stand_in_report(VG_CU_ERROR_INVALID_VALUE, "0x%llx starts no allocation", address));
    result = finish_all_streams();
    stand_in_totals.live_allocations--;
    stand_in_totals.live_bytes -= (int64_t)home->bytes;
    unmap(home);
    return stand_in_leave(result);
}

vg_cu_result cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result && flags > 7) result = VG_CU_ERROR_INVALID_VALUE;
    if (!result && posix_memalign(pointer, 256, bytes)) result = VG_CU_ERROR_OUT_OF_MEMORY;
    if (result) return stand_in_leave(result);
    pinned *added = must_exist(malloc(sizeof *added));
    *added = (pinned){pinned_blocks, *pointer, bytes};
    pinned_blocks = added;
    stand_in_totals.live_host_allocations++;
    return stand_in_leave(VG_CU_SUCCESS);
}

static pinned **pinned_link(const void *pointer) {
    pinned **link = &pinned_blocks;
    while (*link && (uintptr_t)pointer - (uintptr_t)(*link)->data >= (*link)->bytes) link = &(*link)->next;
    return link;
}

bool is_pinned(const void *pointer) {
    return *pinned_link(pointer);
}

static void free_pinned(pinned **link) {
    pinned *freed = *link;
    *link = freed->next;
    free(freed->data);
    free(freed);
}

vg_cu_result cuMemFreeHost(void *pointer) {
    int result = stand_in_enter(__func__, GIVING_BACK);
    if (result || !pointer) return stand_in_leave(result);
    pinned **link = pinned_link(pointer);
    if (!*link || (*link)->data != pointer)
        return stand_in_leave(stand_in_report(VG_CU_ERROR_INVALID_VALUE, "%p starts no pinned block", pointer));
    result = finish_all_streams();
    free_pinned(link);
    stand_in_totals.live_host_allocations--;
    return stand_in_leave(result);
}

void release_all_memory(void) {
    for (uint64_t number = 0; number < allocation_count; number++) unmap(&allocations[number]);
    while (pinned_blocks) free_pinned(&pinned_blocks);
}

// The blocks of a sample may need what is copied, such as a table of addresses, but not a whole activation.
static bool is_skipped(const transfer *job) {
    return stand_in_is_dry() && !(sampled_blocks() && job->bytes <= 32 << 20);
}

// Freeing waits for all work, so a range that was checked when it was queued is still there.
static int write_device(void *data) {
    const transfer *job = data;
    allocation *home = allocation_near(job->device);
    stand_in_note_traffic(job->host ? "(upload)" : "(memset)", (int64_t)job->bytes);
    if (!(job->host && keeps_as_table(home)) && is_skipped(job)) return VG_CU_SUCCESS;
    uint64_t offset = job->device - home->address;
    if (job->host)
        memcpy(home->data + offset, job->host, job->bytes);
    else
        memset(home->data + offset, job->value, job->bytes);
    memset(home->written + offset, 1, job->bytes);
    return VG_CU_SUCCESS;
}

static int upload_to_device(void *data) {
    return write_device(data);
}

void finish_last_upload(void) {
    stand_in_enter(__func__, 0);
    finish_newest(upload_to_device);
    stand_in_leave(0);
}

// Uninitialised bytes may be copied, and stay so.
static int copy_within_device(void *data) {
    const transfer *job = data;
    stand_in_note_traffic("(copy)", 2 * (int64_t)job->bytes);
    if (is_skipped(job)) return VG_CU_SUCCESS;
    const allocation *to = allocation_near(job->device), *from = allocation_near(job->source);
    uint64_t to_offset = job->device - to->address, from_offset = job->source - from->address;
    memcpy(to->data + to_offset, from->data + from_offset, job->bytes);
    memcpy(to->written + to_offset, from->written + from_offset, job->bytes);
    return VG_CU_SUCCESS;
}

static int read_device(void *data) {
    const transfer *job = data;
    stand_in_note_traffic("(download)", (int64_t)job->bytes);
    if (stand_in_is_dry()) {
        memset(job->host, 0, job->bytes);
        return VG_CU_SUCCESS;
    }
    const allocation *home = allocation_near(job->device);
    uint64_t offset = job->device - home->address;
    const uint8_t *gap = memchr(home->written + offset, 0, job->bytes);
    if (gap)
        return stand_in_report(VG_CU_ERROR_LAUNCH_FAILED,
                               "uninitialised byte %td in a copy of %" PRIu64 " bytes to the host",
                               gap - home->written - (ptrdiff_t)offset, job->bytes);
    memcpy(job->host, home->data + offset, job->bytes);
    return VG_CU_SUCCESS;
}

static int check_device_range(uint64_t address, size_t bytes) {
    if (stand_in_allocation_of(address, bytes)) return VG_CU_SUCCESS;
    return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "device range: %s",
                           stand_in_describe_miss(address, bytes));
}

int check_host_copy(uint64_t device, const void *host, size_t bytes) {
    const pinned *home = *pinned_link(host);
    if (!host || allocation_near((uintptr_t)host))
        return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "%p is not a host pointer", host);
    if (home && !lies_within((uintptr_t)host - (uintptr_t)home->data, bytes, home->bytes))
        return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "out-of-bounds copy of pinned memory");
    return check_device_range(device, bytes);
}

int check_device_copy(uint64_t to, uint64_t from, size_t bytes) {
    int result = check_device_range(to, bytes);
    if (!result) result = check_device_range(from, bytes);
    if (!result && to < from + bytes && from < to + bytes)
        result = stand_in_report(VG_CU_ERROR_INVALID_VALUE, "the two ranges of a copy overlap");
    return result;
}

static transfer *new_transfer(uint64_t device, const void *host, size_t bytes, bool staged) {
    transfer *job = must_exist(malloc(sizeof *job + (staged ? bytes : 0)));
    *job = (transfer){.device = device, .bytes = bytes, .host = (char *)host};
    if (staged) job->host = memcpy(job->staged, host, bytes);
    return job;
}

// Pageable memory is read before the call returns; pinned memory only when the copy runs.
int queue_upload(uint64_t to, const void *from, size_t bytes, vg_cu_stream stream) {
    stand_in_totals.copies_to_device++;
    stand_in_totals.bytes_to_device += (int64_t)bytes;
    return stand_in_enqueue(stream, upload_to_device, new_transfer(to, from, bytes, !is_pinned(from)));
}

int queue_device_copy(uint64_t to, uint64_t from, size_t bytes, vg_cu_stream stream) {
    transfer *job = new_transfer(to, NULL, bytes, false);
    job->source = from;
    return stand_in_enqueue(stream, copy_within_device, job);
}

vg_cu_result cuMemcpyHtoDAsync_v2(vg_cu_address to, const void *from, size_t bytes, vg_cu_stream stream) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result && bytes) result = check_host_copy(to, from, bytes);
    return stand_in_leave(result || !bytes ? result : queue_upload(to, from, bytes, stream));
}

vg_cu_result cuMemcpyDtoHAsync_v2(void *to, vg_cu_address from, size_t bytes, vg_cu_stream stream) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result && bytes) result = check_host_copy(from, to, bytes);
    if (result || !bytes) return stand_in_leave(result);
    stand_in_totals.copies_to_host++;
    stand_in_totals.bytes_to_host += (int64_t)bytes;
    result = stand_in_enqueue(stream, read_device, new_transfer(from, to, bytes, false));
    if (!result && !is_pinned(to)) result = finish_stream(stream);
    return stand_in_leave(result);
}

vg_cu_result cuMemcpyDtoDAsync_v2(vg_cu_address to, vg_cu_address from, size_t bytes, vg_cu_stream stream) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result && bytes) result = check_device_copy(to, from, bytes);
    return stand_in_leave(result || !bytes ? result : queue_device_copy(to, from, bytes, stream));
}

vg_cu_result cuMemsetD8Async(vg_cu_address to, unsigned char value, size_t bytes, vg_cu_stream stream) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result && bytes) result = check_device_range(to, bytes);
    if (result || !bytes) return stand_in_leave(result);
    transfer *job = new_transfer(to, NULL, bytes, false);
    job->value = value;
    return stand_in_leave(stand_in_enqueue(stream, write_device, job));
}
