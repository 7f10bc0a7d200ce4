#include "segment/interning.h"

#include <stdlib.h>
#include <string.h>

#include "core/context.h"

typedef struct interned {
    vg_resource resource;
    vg_context *ctx;
    size_t bytes;
    max_align_t data[];
} interned;

static void destroy(vg_resource *resource) {
    vg_resource_remove(((interned *)resource)->ctx, resource);
    free(resource);
}

const void *vg_intern(vg_context *ctx, const void *data, size_t bytes) {
    if (!vg_ok(ctx)) return NULL;
    for (const vg_resource *at = ctx->resources; at; at = at->next) {
        const interned *known = (const interned *)at;
        if (at->destroy == destroy && known->bytes == bytes && memcmp(known->data, data, bytes) == 0)
            return known->data;
    }
    interned *copy = calloc(1, sizeof *copy + bytes);
    if (!copy) {
        vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for %zu bytes of a plan", bytes);
        return NULL;
    }
    copy->ctx = ctx;
    copy->bytes = bytes;
    memcpy(copy->data, data, bytes);
    vg_resource_add(ctx, &copy->resource, destroy);
    return copy->data;
}

const char *vg_intern_text(vg_context *ctx, const char *text) {
    return text ? vg_intern(ctx, text, strlen(text) + 1) : NULL;
}
