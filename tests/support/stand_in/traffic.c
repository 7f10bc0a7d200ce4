// Measures the operands of each piece of work without running it, and without asking the library.
//
// A kernel's operands are the allocations that its arguments point into, each counted once and whole. No number
// looks like a device address by chance (see device.h), so every aligned word of the arguments is tried. An
// allocation that the host uploaded may be a table of further addresses, and is searched in the same way. This
// tells something only if each buffer has an allocation of its own, as with VOXGRAD_CUDA_POOL=0.
#include <string.h>

#include "tests/support/stand_in/device.h"

// Larger uploads are taken for data, and a dry run does not keep them.
enum { LARGEST_TABLE = 64 << 10 };

static stand_in_watcher *watcher;
static int64_t kernels_seen;

void watch_traffic(stand_in_watcher *new_watcher) {
    stand_in_enter(__func__, 0);
    watcher = new_watcher;
    stand_in_leave(0);
}

void stand_in_note_traffic(const char *name, int64_t bytes) {
    if (watcher) watcher(name, bytes);
}

bool keeps_as_table(allocation *home) {
    return home->may_be_table = watcher && home->bytes <= LARGEST_TABLE;
}

static int64_t bytes_reached(const char *words, size_t size) {
    int64_t total = 0;
    for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, words + at, sizeof word);
        allocation *home = allocation_near(word);
        if (!home || home->last_kernel == kernels_seen) continue;
        home->last_kernel = kernels_seen;
        total += (int64_t)home->bytes + (home->may_be_table ? bytes_reached(home->data, home->bytes) : 0);
    }
    return total;
}

void note_kernel_traffic(const char *name, const void *arguments, size_t bytes) {
    if (!watcher) return;
    kernels_seen++;
    watcher(name, bytes_reached(arguments, bytes));
}
