// An open file mapped into memory. Touching a page beyond its end raises a signal, so check before each use.
#ifndef VG_IO_MAPPING_H
#define VG_IO_MAPPING_H

#include "io/input.h"

// All zeros maps nothing, as for an empty file.
typedef struct vg_mapping {
    const unsigned char *bytes;
    int64_t size;
} vg_mapping;

bool vg_mapping_open(vg_mapping *mapping, const vg_input *input);
void vg_mapping_close(vg_mapping *mapping);

// Fails if the file has shrunk since it was opened.
bool vg_mapping_check(const vg_mapping *mapping, const vg_input *input);

// Takes a range that has been used out of the process's resident memory. It can still be read.
void vg_mapping_forget(const vg_mapping *mapping, int64_t start, int64_t bytes);

#endif
