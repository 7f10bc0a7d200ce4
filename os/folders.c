#include "os/folders.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/files.h"

// The array doubles whenever the count reaches a power of two.
static bool append(vg_listing *listing, const char *text) {
    if ((listing->count & (listing->count - 1)) == 0) {
        char **items = realloc(listing->items, (2 * listing->count + 1) * sizeof *items);
        if (!items) return false;
        listing->items = items;
    }
    char *copy = strdup(text);
    if (copy) listing->items[listing->count++] = copy;
    return copy;
}

static int by_bytes(const void *first, const void *second) {
    return strcmp(*(char *const *)first, *(char *const *)second);
}

// `error` is an errno, or 0 if the listing is complete.
static bool finish(vg_listing *listing, int error) {
    if (error) {
        vg_listing_free(listing);
        errno = error;
    }
    if (listing->count > 1) qsort(listing->items, listing->count, sizeof *listing->items, by_bytes);
    return !error;
}

// Returns an errno, or 0. Only errno tells the end of a folder from a failure to read it.
static int append_entries(vg_listing *names, DIR *stream) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry) return errno;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            !append(names, entry->d_name))
            return ENOMEM;
    }
}

static DIR *open_listing(const char *folder) {
    int descriptor = vg_open_folder(folder);
    DIR *stream = descriptor >= 0 ? fdopendir(descriptor) : NULL;
    if (!stream && descriptor >= 0) close(descriptor);
    return stream;
}

bool vg_list_names(const char *folder, vg_listing *names) {
    *names = (vg_listing){0};
    DIR *stream = open_listing(folder);
    if (!stream) return false;
    int error = append_entries(names, stream);
    closedir(stream);
    return finish(names, error);
}

bool vg_list_matches(const char *pattern, vg_listing *paths) {
    *paths = (vg_listing){0};
    glob_t found = {0};
    bool has_memory = glob(pattern, GLOB_NOSORT, NULL, &found) != GLOB_NOSPACE;
    for (size_t i = 0; has_memory && i < found.gl_pathc; i++) has_memory = append(paths, found.gl_pathv[i]);
    globfree(&found);
    return finish(paths, has_memory ? 0 : ENOMEM);
}

void vg_listing_free(vg_listing *listing) {
    for (size_t i = 0; i < listing->count; i++) free(listing->items[i]);
    free(listing->items);
    *listing = (vg_listing){0};
}

static bool make_folders(const char *path, mode_t permissions) {
    char parent[VG_PATH_BYTES];
    // A parent that cannot be made shows in the failure of the folder itself.
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, permissions);
    }
    return mkdir(path, permissions) == 0 || errno == EEXIST;
}

bool vg_make_folder(const char *path) {
    return make_folders(path, 0777);
}

bool vg_make_private_folder(const char *path) {
    return make_folders(path, 0700);
}

bool vg_sync_folder_of(const char *path) {
    char folder[VG_PATH_BYTES + 1];
    snprintf(folder, sizeof folder, "%.*s.", vg_folder_length(path), path);
    int descriptor = vg_open_folder(folder);
    if (descriptor < 0) return false;
    bool is_synced = vg_sync_descriptor(descriptor);
    close(descriptor);
    return is_synced;
}
