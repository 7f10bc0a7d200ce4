// What a path leads to, through any links.
#ifndef CLI_PATHS_H
#define CLI_PATHS_H

#include "program.h"

bool exists(const char *path);
bool is_folder(const char *path);

// Whether the path fits a shell pattern, in either case.
bool is_named(const char *path, const char *pattern);

// The device and inode as text; empty if there is no such file.
typedef struct file_id {
    char text[48];
} file_id;

file_id id_of(const char *path);
bool is_same_file(const char *first, const char *second);

file_path as_path(const char *text);

// The path of NAME.EXTENSION in the folder; `extension` starts with its dot.
file_path named_in(const char *folder, const char *name, const char *extension);

// The folder that a path names before its last part.
file_path parent_of(const char *path);

// The absolute path without links; the path itself if it leads nowhere.
file_path resolved(const char *path);

// Whether the path's last part is `name`, in either case.
bool ends_in(const char *path, const char *name);

// Whether the file, or what it links to, is directly in the folder.
bool lies_in(const char *path, const char *folder);

#endif
