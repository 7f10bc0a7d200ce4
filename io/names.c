#include "io/names.h"

#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"

static int64_t list_bytes(int64_t count) {
    return vg_saturating_mul(count, 2 * sizeof(void *));
}

bool vg_names_allocate(const vg_file *file, vg_names *names, int64_t count) {
    const char **items = vg_take_record(file->ctx, list_bytes(count), file->caller);
    if (items) *names = (vg_names){items, (const char ***)(items + count), count};
    return items;
}

void vg_names_free(vg_context *ctx, vg_names *names) {
    vg_give_record(ctx, names->items, list_bytes(names->count));
    *names = (vg_names){0};
}

static int compare_names(const void *first, const void *second) {
    return strcmp(**(const char **const *)first, **(const char **const *)second);
}

const char *vg_names_sort(const vg_names *names) {
    for (int64_t i = 0; i < names->count; i++) names->sorted[i] = &names->items[i];
    qsort(names->sorted, (size_t)names->count, sizeof *names->sorted, compare_names);
    for (int64_t i = 1; i < names->count; i++)
        if (compare_names(&names->sorted[i - 1], &names->sorted[i]) == 0) return *names->sorted[i];
    return NULL;
}

int64_t vg_names_find(const vg_names *names, const char *prefix, const char *name) {
    size_t prefix_length = strlen(prefix);
    for (int64_t low = 0, high = name ? names->count : 0; low < high;) {
        int64_t middle = (low + high) / 2;
        const char *candidate = *names->sorted[middle];
        int order = strncmp(candidate, prefix, prefix_length);
        if (order == 0) order = strcmp(candidate + prefix_length, name);
        if (order == 0) return names->sorted[middle] - names->items;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}
