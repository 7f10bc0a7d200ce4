// Making and listing folders. A failure returns false and sets errno.
#ifndef VG_OS_FOLDERS_H
#define VG_OS_FOLDERS_H

#include <stdbool.h>
#include <stddef.h>

// Sorted by their bytes, whatever the locale.
typedef struct vg_listing {
    char **items;
    size_t count;
} vg_listing;

// The names in a folder, without "." and "..". On failure the listing is empty.
bool vg_list_names(const char *folder, vg_listing *names);

// The paths that match a pattern with the shell's *, ? and [...]. Finding none is no failure, and folders that
// cannot be read are passed over.
bool vg_list_matches(const char *pattern, vg_listing *paths);

void vg_listing_free(vg_listing *listing);

// Makes a folder unless the path exists, and its missing parents. Only their owner may enter private ones.
bool vg_make_folder(const char *path);
bool vg_make_private_folder(const char *path);

// Waits until the folder that holds `path` is on the disk, so that a rename in it outlasts a power cut.
bool vg_sync_folder_of(const char *path);

#endif
