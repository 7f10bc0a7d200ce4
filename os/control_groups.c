#include "os/control_groups.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/files.h"

enum { PATH_BYTES = 4096 };

typedef struct controller {
    const char *name;
    int64_t (*limit_in)(const char *folder, bool is_unified); // 0 or less for none
} controller;

// The `nth` word of the file's first line; 0 if it is missing or no number, like "max".
static int64_t read_number(const char *folder, const char *name, int nth) {
    char path[PATH_BYTES + 32], line[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = vg_open_stream(path);
    if (!file) return 0;
    const char *word = fgets(line, sizeof line, file);
    fclose(file);
    for (; word && nth > 0; nth--) word = strchr(word + 1, ' ');
    return word ? strtoll(word, NULL, 10) : 0;
}

static int64_t cpus_in(const char *folder, bool is_unified) {
    int64_t quota = read_number(folder, is_unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    int64_t period =
        quota > 0 ? read_number(folder, is_unified ? "cpu.max" : "cpu.cfs_period_us", is_unified) : 0;
    return period > 0 ? (quota - 1) / period + 1 : 0;
}

static int64_t bytes_in(const char *folder, bool is_unified) {
    return read_number(folder, is_unified ? "memory.max" : "memory.limit_in_bytes", 0);
}

static bool lists(const char *controllers, const char *wanted) {
    for (const char *name = controllers; *name; name += strcspn(name, ","), name += *name == ',')
        if (strcspn(name, ",") == strlen(wanted) && strncmp(name, wanted, strlen(wanted)) == 0) return true;
    return false;
}

// A line is "number:controllers:path", where version 2 lists no controllers. A container may see its own group
// as the root while the path is the host's, so missing folders are passed over.
static int64_t tighten_by_line(int64_t tightest, char *line, const char *root, controller wanted) {
    char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group) return tightest;
    *group++ = '\0';
    group[strcspn(group, "\n")] = '\0';
    bool is_unified = !*controllers;
    for (char *end = group + strlen(group); end && (is_unified || lists(controllers, wanted.name));
         end = strrchr(group, '/')) {
        *end = '\0';
        char folder[PATH_BYTES];
        if (snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, group) >= (int)sizeof folder)
            continue;
        int64_t limit = wanted.limit_in(folder, is_unified);
        if (limit > 0 && limit < tightest) tightest = limit;
    }
    return tightest;
}

static int64_t tighten(int64_t tightest, const char *memberships, const char *root, controller wanted) {
    FILE *file = vg_open_stream(memberships);
    if (!file) return tightest;
    for (char line[PATH_BYTES]; fgets(line, sizeof line, file);)
        tightest = tighten_by_line(tightest, line, root, wanted);
    fclose(file);
    return tightest;
}

int vg_cpu_quota(const char *memberships, const char *root) {
    return (int)tighten(INT_MAX, memberships, root, (controller){"cpu", cpus_in});
}

int64_t vg_memory_quota(const char *memberships, const char *root) {
    return tighten(INT64_MAX, memberships, root, (controller){"memory", bytes_in});
}
