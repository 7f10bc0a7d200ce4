// A list of distinct names that can be searched.
#ifndef VG_IO_NAMES_H
#define VG_IO_NAMES_H

#include "io/file.h"

// All zeros is an empty list. The strings are borrowed.
typedef struct vg_names {
    const char **items;
    const char ***sorted; // into `items`
    int64_t count;
} vg_names;

// Makes room for the caller to fill `items`, and then to sort them.
bool vg_names_allocate(const vg_file *file, vg_names *names, int64_t count);
void vg_names_free(vg_context *ctx, vg_names *names);

// Returns a name that is there twice, or NULL.
const char *vg_names_sort(const vg_names *names);

// The index of the name that is `prefix` followed by `name`; negative if there is none or `name` is NULL.
int64_t vg_names_find(const vg_names *names, const char *prefix, const char *name);

// NULL if there is no such name.
static inline const char *vg_names_at(const vg_names *names, int64_t index) {
    return index >= 0 && index < names->count ? names->items[index] : NULL;
}

#endif
