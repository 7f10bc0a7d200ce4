// Memory in whole pages, straight from the system: fresh, or showing a file.
#ifndef VG_OS_PAGES_H
#define VG_OS_PAGES_H

#include <stdint.h>

enum { VG_HUGE_PAGE_BYTES = 2 << 20 };

int64_t vg_page_bytes(void);

// All of the machine's memory, whatever limit the process is under.
int64_t vg_physical_memory(void);

// Zeros that take no memory until they are touched; NULL on failure. `bytes` is a number of whole pages. From
// the size of a huge page on, the memory is aligned to one, and the system is asked to use huge pages for it.
void *vg_map_pages(int64_t bytes);

// The start of an open file, for reading. Returns NULL and sets errno on failure.
const void *vg_map_file(int descriptor, int64_t bytes);

void vg_unmap_pages(const void *start, int64_t bytes);

// Takes the pages out of resident memory. They can still be read: as the file's bytes, or else as zeros.
void vg_discard_pages(const void *start, int64_t bytes);

#endif
