// Lists the scans in a folder, and names the files in it that are passed over.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "data/folder_files.h"
#include "io/image/formats.h"
#include "io/json/json.h"
#include "os/files.h"
#include "os/folders.h"

// The first few names of many, for a message.
typedef struct name_list {
    size_t count, shown;
    char text[400];
} name_list;

static void add_name(name_list *list, const char *name) {
    enum { MOST_SHOWN = 8 };
    const size_t used = strlen(list->text);
    if (list->count++ > list->shown || list->shown == MOST_SHOWN ||
        used + strlen(name) + 2 >= sizeof list->text)
        return;
    snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? ", " : "", name);
    list->shown++;
}

static const char *rest_of(const name_list *list) {
    return list->count > list->shown ? " and more" : "";
}

// Neither the locale nor the extension may change the order, which decides folds and batches.
static int by_stem(const void *first, const void *second) {
    const char *one = *(char *const *)first, *other = *(char *const *)second;
    size_t a = vg_stem_length(one), b = vg_stem_length(other);
    int order = memcmp(one, other, a < b ? a : b);
    return order ? order : a != b ? (a > b) - (a < b) : strcmp(one, other);
}

// Names with a leading dot are other programs' notes, such as the "._" files in the Decathlon's archives.
static bool is_hidden(const char *name) {
    return name[0] == '.';
}

// ---- Scans ----

typedef struct contents {
    bool has_declared_format, has_plain_scan, has_detached_header;
} contents;

static contents contents_of(const vg_listing *names, vg_image_format declared) {
    contents found = {0};
    for (size_t i = 0; i < names->count; i++) {
        const vg_image_kind kind = vg_image_kind_of(names->items[i]);
        if (is_hidden(names->items[i]) || !kind.extension) continue;
        found.has_declared_format |= kind.format == declared;
        found.has_plain_scan |= !kind.is_segmentation;
        found.has_detached_header |= kind.is_detached;
    }
    return found;
}

// People keep the files that they have converted beside the results. Of two with one name, the higher rank is
// read. NIfTI's is the highest, so that such a folder gives what it gave when only NIfTI was read.
static int rank_of(const char *name) {
    const vg_image_kind kind = vg_image_kind_of(name);
    return kind.format == VG_FORMAT_NIFTI ? 2 : kind.is_segmentation;
}

static void take_scan(vg_context *ctx, json_t *scans, const char *path, name_list *left_out) {
    const char *stem = vg_stem_of(ctx, path), *rival = vg_case_text(scans, stem);
    if (!rival || rank_of(rival) == rank_of(path)) {
        vg_add_scan(ctx, scans, path);
        return;
    }
    const char *loser = rank_of(path) > rank_of(rival) ? rival : path;
    add_name(left_out, loser + vg_folder_length(loser));
    if (loser == rival) vg_json_set(ctx, scans, stem, json_string_nocheck(path));
}

// ---- Other files ----

static bool has_any_extension(const char *name, const char *const *extensions, int count) {
    for (int i = 0; i < count; i++)
        if (vg_has_extension(name, extensions[i])) return true;
    return false;
}

// Such as a scan's picture or its data file.
static bool belongs_to_a_scan(const char *name, const json_t *scans) {
    char stem[VG_FILE_NAME_BYTES];
    snprintf(stem, sizeof stem, "%s", name);
    if (vg_has_extension(stem, ".gz")) *strrchr(stem, '.') = '\0';
    char *dot = strrchr(stem, '.');
    if (dot) *dot = '\0';
    stem[strlen(stem) - (vg_has_extension(stem, ".seg") ? strlen(".seg") : 0)] = '\0';
    return json_object_get(scans, stem);
}

// No list of formats is complete, so any extension counts that is not known to be something else.
static bool may_be_a_scan(const char *path, const char *name, const json_t *scans, const contents *folder) {
    static const char *const others[] = {".json", ".txt",  ".csv",  ".tsv",  ".md",          ".pdf",  ".xml",
                                         ".html", ".yaml", ".yml",  ".log",  ".ini",         ".db",   ".xls",
                                         ".xlsx", ".py",   ".sh",   ".pkl",  ".bval",        ".bvec", ".mrml",
                                         ".ctbl", ".tmp",  ".onnx", ".gguf", ".safetensors", ".pth"};
    static const char *const data_files[] = {".raw", ".zraw", ".raw.gz", ".dat", ".bin", ".img", ".ascii"};
    if (has_any_extension(name, others, VG_COUNT_OF(others)) || belongs_to_a_scan(name, scans) ||
        (folder->has_detached_header && has_any_extension(name, data_files, VG_COUNT_OF(data_files))))
        return false;
    if (strchr(name, '.') && vg_inspect_path(path).kind != VG_PATH_FOLDER) return true;
    return vg_has_extension(name, ".zarr") || vg_is_dicom(path);
}

static void report_unread(vg_dataset *dataset, const char *folder, const vg_listing *names, const json_t *scans,
                          const contents *found) {
    vg_context *ctx = dataset->ctx;
    name_list unread = {0};
    bool has_dicom = false;
    for (size_t i = 0; i < names->count && vg_ok(ctx); i++) {
        const char *name = names->items[i];
        if (is_hidden(name) || vg_image_extension(name)) continue;
        vg_scope scope = vg_scope_begin(ctx);
        const char *path = vg_join_path(ctx, folder, name);
        if (may_be_a_scan(path, name, scans, found)) {
            add_name(&unread, name);
            has_dicom = has_dicom || vg_is_dicom(path);
        }
        vg_scope_end(scope);
    }
    const char *advice =
        has_dicom ? "; convert DICOM with dcm2niix, or give predict each folder of it by itself" : "";
    if (json_object_size(scans) == 0)
        vg_fail(ctx, VG_ERROR_IO, "cannot find scans in %s: it has no " VG_IMAGE_EXTENSIONS " file%s%s%s%s",
                folder, unread.count ? ", only " : "", unread.text, rest_of(&unread), advice);
    else if (unread.count)
        vg_dataset_warn(dataset,
                        "%zu file(s) or folder(s) in %s are passed over, as their format is not read: %s%s%s",
                        unread.count, folder, unread.text, rest_of(&unread), advice);
}

json_t *vg_scans_in(vg_dataset *dataset, const char *folder, bool may_be_masks) {
    vg_context *ctx = dataset->ctx;
    vg_listing names;
    if (!vg_list_names(folder, &names))
        vg_fail(ctx, errno == ENOMEM ? VG_ERROR_MEMORY : VG_ERROR_IO, "cannot find scans in %s: %s", folder,
                strerror(errno));
    if (names.count > 1) qsort(names.items, names.count, sizeof *names.items, by_stem);
    const vg_image_format declared =
        dataset->as_version_1 ? VG_FORMAT_NIFTI : vg_image_kind_of(dataset->file_ending).format;
    const contents found = contents_of(&names, declared);
    json_t *scans = json_object();
    name_list undeclared = {0}, segmentations = {0}, twins = {0};
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        const vg_image_kind kind = vg_image_kind_of(name);
        if (is_hidden(name) || !kind.extension || (dataset->as_version_1 && kind.format != VG_FORMAT_NIFTI))
            continue;
        if (found.has_declared_format && kind.format != declared)
            add_name(&undeclared, name);
        else if (kind.is_segmentation && found.has_plain_scan && !may_be_masks)
            add_name(&segmentations, name);
        else
            take_scan(ctx, scans, vg_join_path(ctx, folder, name), &twins);
    }
    if (!scans) vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for listing %s", folder);
    report_unread(dataset, folder, &names, scans, &found);
    vg_listing_free(&names);
    const name_list *lists[] = {&undeclared, &segmentations, &twins};
    static const char *const causes[] = {"dataset.json has another file_ending", "they are segmentations",
                                         "a file in another format has the same name"};
    for (int i = 0; i < VG_COUNT_OF(lists); i++)
        if (lists[i]->count)
            vg_dataset_warn(dataset, "%zu file(s) in %s are passed over, as %s: %s%s", lists[i]->count, folder,
                            causes[i], lists[i]->text, rest_of(lists[i]));
    return scans;
}

void vg_refuse_unlabelled_scan(vg_context *ctx, const char *scan, const char *folder, const char *name,
                               const char *ending) {
    if (!vg_ok(ctx)) return;
    vg_listing names;
    vg_list_names(folder, &names);
    const size_t length = strlen(name);
    for (size_t i = 0; i < names.count; i++) {
        const char *file = names.items[i];
        if (strncmp(file, name, length) == 0 && file[length] == '.' && !vg_has_extension(file, ".json"))
            vg_fail(ctx, VG_ERROR_IO, "%s has no labels: %s/%s is passed over, as its format is %s%s", scan,
                    folder, file,
                    vg_image_extension(file) ? "not that of dataset.json's file_ending" : "not read", ending);
    }
    vg_listing_free(&names);
    const vg_image_kind kind = vg_image_kind_of(scan);
    vg_fail(ctx, VG_ERROR_IO, "%s has no labels: %s/%s%s is missing%s", scan, folder, name,
            kind.format == VG_FORMAT_NIFTI || !kind.extension ? ".nii.gz" : kind.extension, ending);
}
