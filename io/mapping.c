#include "io/mapping.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/arithmetic.h"

// A fault also maps pages around the one that was touched, up to a huge page away.
enum { FAULT_REACH = 2 << 20 };

bool vg_mapping_open(vg_mapping *mapping, const vg_input *input) {
    if (input->size == 0) return true;
    void *bytes = mmap(NULL, (size_t)input->size, PROT_READ, MAP_PRIVATE, input->descriptor, 0);
    if (bytes == MAP_FAILED) return vg_file_fail_errno(&input->file, "map");
    *mapping = (vg_mapping){bytes, input->size};
    return true;
}

void vg_mapping_close(vg_mapping *mapping) {
    if (mapping->bytes) munmap((void *)mapping->bytes, (size_t)mapping->size);
    *mapping = (vg_mapping){0};
}

bool vg_mapping_check(const vg_mapping *mapping, const vg_input *input) {
    struct stat status;
    if (fstat(input->descriptor, &status) != 0) return vg_file_fail_errno(&input->file, "read");
    return status.st_size >= mapping->size ||
           vg_file_fail(&input->file, VG_ERROR_FORMAT,
                        "truncated: it has shrunk from %" PRId64 " to %" PRId64 " bytes since it was opened",
                        mapping->size, (int64_t)status.st_size);
}

void vg_mapping_forget(const vg_mapping *mapping, int64_t start, int64_t bytes) {
    int64_t first = vg_max(0, start / FAULT_REACH - 1) * FAULT_REACH;
    int64_t end = vg_min(mapping->size, start + bytes + FAULT_REACH);
    if (first < end) madvise((void *)(mapping->bytes + first), (size_t)(end - first), MADV_DONTNEED);
}
