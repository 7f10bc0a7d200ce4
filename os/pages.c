#include "os/pages.h"

#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

int64_t vg_page_bytes(void) {
    return sysconf(_SC_PAGESIZE);
}

int64_t vg_physical_memory(void) {
    return sysconf(_SC_PHYS_PAGES) * vg_page_bytes();
}

// mmap aligns only to a small page, so a huge page more is mapped, and the excess is cut off at both ends.
void *vg_map_pages(int64_t bytes) {
    int64_t slack = bytes >= VG_HUGE_PAGE_BYTES ? VG_HUGE_PAGE_BYTES : 0;
    char *mapped =
        mmap(NULL, (size_t)(bytes + slack), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    if (!slack) return mapped;
    int64_t head = (int64_t)(-(uintptr_t)mapped % VG_HUGE_PAGE_BYTES);
    if (head) vg_unmap_pages(mapped, head);
    vg_unmap_pages(mapped + head + bytes, slack - head);
#ifdef MADV_HUGEPAGE
    madvise(mapped + head, (size_t)bytes, MADV_HUGEPAGE);
#endif
    return mapped + head;
}

const void *vg_map_file(int descriptor, int64_t bytes) {
    const void *mapped = mmap(NULL, (size_t)bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

void vg_unmap_pages(const void *start, int64_t bytes) {
    munmap((void *)start, (size_t)bytes);
}

void vg_discard_pages(const void *start, int64_t bytes) {
    madvise((void *)start, (size_t)bytes, MADV_DONTNEED);
}
