#include "os/shared_libraries.h"

#include <dlfcn.h>
#include <string.h>

void *vg_library_open(const char *name) {
    return dlopen(name, RTLD_NOW);
}

bool vg_library_is_loaded(const char *name) {
    return dlopen(name, RTLD_NOW | RTLD_NOLOAD);
}

// ISO C has no cast from dlsym's result to a function pointer.
bool vg_library_find(void *library, const char *function, void *pointer) {
    void *address = dlsym(library, function);
    memcpy(pointer, &address, sizeof address);
    return address;
}

const char *vg_library_error(void) {
    const char *words = dlerror();
    return words ? words : "the loader gives no reason";
}

const char *vg_library_path(void *library, const char *function) {
    Dl_info place;
    return dladdr(dlsym(library, function), &place) ? place.dli_fname : NULL;
}
