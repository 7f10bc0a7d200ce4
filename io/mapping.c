#include "io/mapping.h"

#include <inttypes.h>

#include "core/arithmetic.h"
#include "os/files.h"
#include "os/pages.h"

// A fault also maps pages around the one that was touched, up to a huge page away.
enum { FAULT_REACH = VG_HUGE_PAGE_BYTES };

bool vg_mapping_open(vg_mapping *mapping, const vg_input *input) {
    if (input->size == 0) return true;
    const void *bytes = vg_map_file(input->descriptor, input->size);
    if (!bytes) return vg_file_fail_errno(&input->file, "map");
    *mapping = (vg_mapping){bytes, input->size};
    return true;
}

void vg_mapping_close(vg_mapping *mapping) {
    if (mapping->bytes) vg_unmap_pages(mapping->bytes, mapping->size);
    *mapping = (vg_mapping){0};
}

bool vg_mapping_check(const vg_mapping *mapping, const vg_input *input) {
    vg_path_info now = vg_inspect_descriptor(input->descriptor);
    if (now.kind == VG_PATH_NOTHING) return vg_file_fail_errno(&input->file, "read");
    return now.bytes >= mapping->size ||
           vg_file_fail(&input->file, VG_ERROR_FORMAT,
                        "truncated: it has shrunk from %" PRId64 " to %" PRId64 " bytes since it was opened",
                        mapping->size, now.bytes);
}

void vg_mapping_forget(const vg_mapping *mapping, int64_t start, int64_t bytes) {
    int64_t first = vg_max(0, start / FAULT_REACH - 1) * FAULT_REACH;
    int64_t end = vg_min(mapping->size, start + bytes + FAULT_REACH);
    if (first < end) vg_discard_pages(mapping->bytes + first, end - first);
}
