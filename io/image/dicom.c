// Recognises DICOM, so that a message can name it and the command can convert it.
#include <string.h>

#include "io/file.h"
#include "os/files.h"
#include "os/folders.h"
#include "voxgrad/image.h"

// dcm2niix searches as deep. The other two keep a search of any tree short: a series is many files of one kind.
enum { DEEPEST = 5, MOST_FILES_OF_A_FOLDER = 16, MOST_PATHS = 4096 };

// Many have no extension. The oldest lack the mark after the preamble, and are known only by their extension.
static bool is_dicom_file(const char *path) {
    enum { PREAMBLE_BYTES = 128 };
    if (vg_has_extension(path, ".dcm") || vg_has_extension(path, ".ima")) return true;
    const int descriptor = vg_open_for_reading(path);
    if (descriptor < 0) return false;
    char mark[4];
    const bool is_marked =
        vg_read_all_at(descriptor, mark, sizeof mark, PREAMBLE_BYTES) && memcmp(mark, "DICM", sizeof mark) == 0;
    vg_close_descriptor(descriptor);
    return is_marked;
}

static bool holds_dicom(const char *folder, int depth, int *paths_left) {
    vg_listing names;
    vg_list_names(folder, &names);
    bool found = false;
    int files = 0;
    for (size_t i = 0; i < names.count && !found && *paths_left > 0; i++) {
        const char *name = names.items[i];
        char path[VG_PATH_BYTES];
        if (*name == '.' || vg_image_extension(name) ||
            snprintf(path, sizeof path, "%s/%s", folder, name) >= VG_PATH_BYTES)
            continue;
        --*paths_left;
        const vg_path_kind kind = vg_inspect_path(path).kind;
        if (kind == VG_PATH_FOLDER)
            found = depth < DEEPEST && holds_dicom(path, depth + 1, paths_left);
        else if (kind == VG_PATH_FILE)
            found = files++ < MOST_FILES_OF_A_FOLDER && is_dicom_file(path);
    }
    vg_listing_free(&names);
    return found;
}

bool vg_is_dicom(const char *path) {
    const vg_path_kind kind = path ? vg_inspect_path(path).kind : VG_PATH_NOTHING;
    int paths_left = MOST_PATHS;
    return kind == VG_PATH_FILE ? is_dicom_file(path)
                                : kind == VG_PATH_FOLDER && holds_dicom(path, 0, &paths_left);
}
