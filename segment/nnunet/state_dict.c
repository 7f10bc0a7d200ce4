#include "segment/nnunet/state_dict.h"

#include <stdio.h>
#include <string.h>

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

vg_aliases vg_aliases_of(const char *path) {
    vg_aliases aliases = {0};
    const char *conv = strstr(path, ".conv."), *layer = conv ? conv : strstr(path, ".norm.");
    for (int copy = 0; copy <= starts_with(path, "encoder."); copy++) {
        const char *prefix = copy ? "decoder." : "";
        snprintf(aliases.names[aliases.count++], sizeof *aliases.names, "%s%s", prefix, path);
        if (layer)
            snprintf(aliases.names[aliases.count++], sizeof *aliases.names, "%s%.*s.all_modules.%d%s", prefix,
                     (int)(layer - path), path, conv ? 0 : 1, strrchr(path, '.'));
    }
    return aliases;
}

bool vg_is_alias(const char *name) {
    return starts_with(name, "decoder.encoder.") || strstr(name, ".all_modules.");
}

vg_shape vg_without_depth(vg_shape shape) {
    return shape.rank == 5 ? VG_SHAPE(shape.dims[0], shape.dims[1], shape.dims[3], shape.dims[4]) : shape;
}
