// A place is a folder that the user or the environment names. It may hold the libraries itself, or be a
// toolkit, a conda or virtual environment, or a site-packages folder, so each place is tried as all of these.
#include "kernels/cuda/driver/search.h"

#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "os/files.h"
#include "os/folders.h"
#include "os/shared_libraries.h"

typedef struct search {
    const vg_wanted_library *wanted;
    void *library;
    char tried[600], refusal[400];
} search;

static bool join(char path[VG_PATH_BYTES], const char *folder, const char *name) {
    return snprintf(path, VG_PATH_BYTES, "%s/%s", folder, name) < VG_PATH_BYTES;
}

static bool find_file(char path[VG_PATH_BYTES], const char *folder, const char *stem, int number) {
    return snprintf(path, VG_PATH_BYTES, "%s/%s.so.%d", folder, stem, number) < VG_PATH_BYTES &&
           vg_path_exists(path);
}

static void keep_refusal(search *s, const char *words) {
    if (!*s->refusal) snprintf(s->refusal, sizeof s->refusal, "%s", words);
}

static void note_place(search *s, const char *name, const char *value) {
    size_t length = strlen(s->tried);
    snprintf(s->tried + length, sizeof s->tried - length, "%s%s%s%s", length ? ", " : "", name,
             value ? "=" : "", value ? value : "");
}

// The loader would take the library that this one needs from LD_LIBRARY_PATH first, where another release may
// lie. It prefers one that is loaded already, so that one is loaded first.
static void try_folder(search *s, const char *folder) {
    const vg_wanted_library *wanted = s->wanted;
    for (int number = wanted->newest; number >= wanted->oldest && !s->library; number--) {
        char path[VG_PATH_BYTES], needed[VG_PATH_BYTES];
        if (!find_file(path, folder, wanted->stem, number)) continue;
        if (!wanted->needs || !find_file(needed, folder, wanted->needs, number) || vg_library_open(needed))
            s->library = vg_library_open(path);
        if (!s->library) keep_refusal(s, vg_library_error());
    }
}

static void try_subfolder(search *s, const char *folder, const char *name) {
    char path[VG_PATH_BYTES];
    if (join(path, folder, name)) try_folder(s, path);
}

// From CUDA 13 on, pip puts the toolkit's libraries in one folder. Some builds of PyTorch carry their own.
static void try_site_packages(search *s, const char *folder) {
    char own[64];
    snprintf(own, sizeof own, "nvidia/%s/lib", s->wanted->package);
    try_subfolder(s, folder, "nvidia/cu13/lib");
    try_subfolder(s, folder, own);
    try_subfolder(s, folder, "torch/lib");
}

static void try_pythons(search *s, const char *prefix) {
    char lib[VG_PATH_BYTES], python[VG_PATH_BYTES], packages[VG_PATH_BYTES];
    vg_listing names;
    if (s->library || !join(lib, prefix, "lib") || !vg_list_names(lib, &names)) return;
    for (size_t i = 0; i < names.count; i++)
        if (strncmp(names.items[i], "python", strlen("python")) == 0 && join(python, lib, names.items[i]) &&
            join(packages, python, "site-packages"))
            try_site_packages(s, packages);
    vg_listing_free(&names);
}

static void try_place(search *s, const char *place) {
    try_folder(s, place);
    try_subfolder(s, place, "lib64");
    try_subfolder(s, place, "lib");
    try_site_packages(s, place);
    try_pythons(s, place);
}

// The variable lists places between colons. An empty one is not taken as the current folder.
static void try_variable(search *s, const char *name) {
    const char *places = getenv(name);
    if (!places || !*places) return;
    note_place(s, name, places);
    while (*places) {
        char place[VG_PATH_BYTES];
        size_t length = strcspn(places, ":");
        if (length > 0 && length < sizeof place) {
            snprintf(place, sizeof place, "%.*s", (int)length, places);
            try_place(s, place);
        }
        places += length + (places[length] == ':');
    }
}

// For a file that it has found, the loader's words begin with a path, or with the name of another library.
static void try_loader(search *s) {
    note_place(s, "the loader's path", NULL);
    for (int number = s->wanted->newest; number >= s->wanted->oldest && !s->library; number--) {
        char name[64];
        snprintf(name, sizeof name, "%s.so.%d", s->wanted->stem, number);
        s->library = vg_library_open(name);
        if (s->library) return;
        const char *words = vg_library_error();
        if (strncmp(words, name, strlen(name)) != 0) keep_refusal(s, words);
    }
}

void *vg_search_library(vg_context *ctx, const vg_wanted_library *wanted) {
    static const char *const prefixes[] = {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"};
    static const char toolkit[] = "/usr/local/cuda";
    search s = {.wanted = wanted};
    try_variable(&s, "VOXGRAD_CUDA_PATH");
    try_loader(&s);
    for (int i = 0; i < VG_COUNT_OF(prefixes); i++) try_variable(&s, prefixes[i]);
    note_place(&s, toolkit, NULL);
    try_place(&s, toolkit);
    if (!s.library)
        vg_fail(
            ctx, VG_ERROR_UNSUPPORTED,
            "cuda: cannot load %s.so.%d%s%s%s; install it, or name its folder in VOXGRAD_CUDA_PATH. Tried %s",
            wanted->stem, wanted->newest, wanted->newest > wanted->oldest ? " or an older one" : "",
            *s.refusal ? ": " : "", s.refusal, s.tried);
    return s.library;
}
