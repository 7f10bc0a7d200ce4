#include "paths.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_named(const char *path, const char *pattern) {
    return fnmatch(pattern, path, FNM_CASEFOLD) == 0;
}

file_id id_of(const char *path) {
    file_id id = {""};
    struct stat status;
    if (stat(path, &status) == 0)
        snprintf(id.text, sizeof id.text, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return id;
}

bool is_same_file(const char *first, const char *second) {
    file_id id = id_of(first);
    return *id.text && strcmp(id.text, id_of(second).text) == 0;
}

file_path as_path(const char *text) {
    file_path path;
    snprintf(path.text, sizeof path.text, "%s", text);
    return path;
}

file_path named_in(const char *folder, const char *name, const char *extension) {
    char file[NAME_MAX + 16];
    snprintf(file, sizeof file, "%s%s", name, extension);
    return path_in(folder, file);
}

file_path parent_of(const char *path) {
    file_path copy = as_path(path);
    return as_path(dirname(copy.text));
}

file_path resolved(const char *path) {
    file_path real;
    return realpath(path, real.text) ? real : as_path(path);
}

bool ends_in(const char *path, const char *name) {
    file_path copy = as_path(path);
    return strcasecmp(basename(copy.text), name) == 0;
}

bool lies_in(const char *path, const char *folder) {
    return is_same_file(parent_of(path).text, folder) ||
           is_same_file(parent_of(resolved(path).text).text, folder);
}
