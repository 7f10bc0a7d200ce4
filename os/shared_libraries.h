// Libraries that are loaded at run time. None is ever unloaded, because it may own threads.
#ifndef VG_OS_SHARED_LIBRARIES_H
#define VG_OS_SHARED_LIBRARIES_H

#include <stdbool.h>

// `name` is a path, or a file name for the loader to search. NULL on failure.
void *vg_library_open(const char *name);

// Whether anything in the process has loaded it already.
bool vg_library_is_loaded(const char *name);

// Stores the function's address in the function pointer at `pointer`. Without such a function, stores NULL and
// returns false.
bool vg_library_find(void *library, const char *function, void *pointer);

// The loader's words for why this thread's last opening or finding failed. They last until its next call here.
const char *vg_library_error(void);

// The path of the file that one of the library's functions was loaded from, or NULL. It is never freed.
const char *vg_library_path(void *library, const char *function);

#endif
