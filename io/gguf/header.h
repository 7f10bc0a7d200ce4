// The header of a GGUF file, copied out of the mapping so that it outlasts changes to the file.
#ifndef VG_IO_GGUF_HEADER_H
#define VG_IO_GGUF_HEADER_H

#include "io/gguf/format.h"
#include "io/mapping.h"
#include "voxgrad/gguf.h"

typedef struct vg_gguf_pair {
    const char *key;
    vg_gguf_value value;
} vg_gguf_pair;

typedef struct vg_gguf_entry {
    const char *name;
    vg_shape shape; // slowest axis first
    uint32_t type;
    int64_t offset, bytes; // bytes is 0 for a type of unknown size
} vg_gguf_entry;

typedef struct vg_gguf_header {
    vg_gguf_pair *pairs;
    vg_gguf_entry *entries;
    int64_t pair_count, entry_count;
    int64_t length; // in the file
    char *memory;   // holds all that the header points to
    int64_t memory_bytes;
} vg_gguf_header;

// Checks each field by itself, but not how they fit together. Must be followed by vg_gguf_header_free.
bool vg_gguf_header_parse(vg_gguf_header *header, const vg_file *file, const vg_mapping *mapping);
void vg_gguf_header_free(vg_context *ctx, vg_gguf_header *header);

#endif
