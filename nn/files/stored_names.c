#include "nn/files/stored_names.h"

#include <string.h>

#include "core/host_values.h"
#include "nn/module.h"

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_ours(const char *name) {
    return starts_with(name, VG_EXTRA_PREFIX) || strcmp(name, VG_NETWORK_TENSOR) == 0;
}

// ---- Renaming ----

typedef struct renaming {
    const char *const *pairs;
    int64_t count;
    bool *used;
} renaming;

static renaming read_pairs(const vg_file *file, const char *const *pairs) {
    int64_t count = 0;
    for (; pairs && pairs[2 * count]; count++) {
        if (*pairs[2 * count] && pairs[2 * count + 1]) continue;
        vg_fail(file->ctx, VG_ERROR_ARGUMENT,
                "%s: rename takes pairs of names, but \"%s\" is empty or the last", file->caller,
                pairs[2 * count]);
        break;
    }
    return (renaming){pairs, count, vg_scratch(file->ctx, file->caller, count, sizeof(bool))};
}

// The first pair whose `from` is the whole parts at the start of `rest`, or NULL.
static const char *const *pair_for(const renaming *rules, const char *rest) {
    for (int64_t i = 0; i < rules->count; i++) {
        const char *const *pair = rules->pairs + 2 * i;
        if (!starts_with(rest, pair[0]) || strcspn(rest + strlen(pair[0]), ".") > 0) continue;
        rules->used[i] = true;
        return pair;
    }
    return NULL;
}

// Returns the bytes of the new name with its terminator, and writes it unless `out` is NULL. Every piece is
// followed by a dot, of which the last becomes the terminator.
static size_t renamed(const renaming *rules, const char *rest, char *out) {
    size_t used = 0;
    do {
        const char *const *pair = pair_for(rules, rest);
        size_t taken = pair ? strlen(pair[0]) : strcspn(rest, "."), length = pair ? strlen(pair[1]) : taken;
        if (length > 0 || !pair) {
            if (out) memcpy(out + used, pair ? pair[1] : rest, length);
            if (out) out[used + length] = '.';
            used += length + 1;
        }
        rest += taken;
    } while (*rest++);
    if (used == 0) used = 1;
    if (out) out[used - 1] = '\0';
    return used;
}

// ---- The list ----

static bool is_taken(const char *name, const char *prefix) {
    return starts_with(name, prefix) && !is_ours(name);
}

static void check_distinct(const vg_file *file, const vg_stored_names *names) {
    const char *twice = vg_names_sort(&names->paths), *first = NULL;
    for (int64_t i = 0; twice && i < names->paths.count; i++) {
        if (strcmp(names->paths.items[i], twice) != 0) continue;
        if (first)
            vg_file_fail(file, VG_ERROR_ARGUMENT, "both \"%s\" and \"%s\" are renamed to \"%s\"", first,
                         names->in_file[i], twice);
        first = names->in_file[i];
    }
}

vg_stored_names vg_map_stored_names(const vg_file *file, vg_weight_file stored, const vg_module *module,
                                    const vg_load_options *options) {
    vg_stored_names names = {0};
    const char *prefix = options->prefix ? options->prefix : "", *name;
    renaming rules = read_pairs(file, options->rename);
    if (!vg_ok(file->ctx)) return names;
    int64_t count = 0, bytes = 0;
    for (int64_t i = 0; (name = vg_weight_file_name(stored, i)); i++) {
        if (!is_taken(name, prefix)) continue;
        count++;
        bytes += (int64_t)renamed(&rules, name + strlen(prefix), NULL);
    }
    if (count == 0 && *prefix)
        vg_file_fail(file, VG_ERROR_ARGUMENT, "no name starts with the prefix \"%s\"%s", prefix,
                     vg_hint_at_prefix(stored, module).text);
    for (int64_t i = 0; i < rules.count; i++)
        if (!rules.used[i])
            vg_file_fail(file, VG_ERROR_ARGUMENT,
                         "renaming \"%s\" changes no name; it must be whole parts between dots",
                         rules.pairs[2 * i]);
    char *text = vg_scratch(file->ctx, file->caller, bytes, 1);
    names.in_file = vg_scratch(file->ctx, file->caller, count, sizeof *names.in_file);
    if (!vg_ok(file->ctx) || !vg_names_allocate(file, &names.paths, count)) return names;
    for (int64_t i = 0, next = 0; (name = vg_weight_file_name(stored, i)); i++) {
        if (!is_taken(name, prefix)) continue;
        names.in_file[next] = name;
        names.paths.items[next++] = text;
        text += renamed(&rules, name + strlen(prefix), text);
    }
    check_distinct(file, &names);
    return names;
}

// ---- Finding the prefix ----

// The length of the shortest prefix, up to a dot, that leaves the path of one of the module's tensors; else 0.
static size_t fitting_prefix(const vg_module *module, const char *name) {
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        const vg_module_part *part = vg_module_find(module, dot + 1);
        if (part && !part->child) return (size_t)(dot + 1 - name);
    }
    return 0;
}

// The names of one dict follow each other in a file, so the longest run of one prefix wins.
vg_prefix_hint vg_hint_at_prefix(vg_weight_file stored, const vg_module *module) {
    struct run {
        const char *name;
        size_t length;
        int64_t count;
    } current = {"", 0, 0}, best = current;
    const char *name;
    for (int64_t i = 0; (name = vg_weight_file_name(stored, i)); i++) {
        size_t length = is_ours(name) ? 0 : fitting_prefix(module, name);
        if (length == 0) continue;
        if (length != current.length || strncmp(name, current.name, length) != 0)
            current = (struct run){name, length, 0};
        if (++current.count > best.count) best = current;
    }
    vg_prefix_hint hint = {""};
    if (best.count && best.length < sizeof hint.text / 2)
        snprintf(hint.text, sizeof hint.text, "; names would match with the prefix \"%.*s\" in vg_load_options",
                 (int)best.length, best.name);
    return hint;
}
