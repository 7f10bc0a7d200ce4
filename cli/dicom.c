#include "dicom.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "dcm2niix.h"
#include "paths.h"

flag series_flag(const char **series) {
    return (flag){"series", "WHICH",
                  "of a DICOM folder that has several: its number, or words of its description",
                  .text = series};
}

// Hidden files aside, as in the library's lists.
static int is_scan(const struct dirent *file) {
    return file->d_name[0] != '.' && vg_image_extension(file->d_name);
}

static void free_listing(struct dirent **files, int count) {
    for (int i = 0; i < count; i++) free(files[i]);
    free(files);
}

bool is_dicom_folder(const char *path) {
    if (!is_folder(path) || exists(path_in(path, "imagesTr").text) ||
        exists(path_in(path, "dataset.json").text))
        return false;
    struct dirent **files = NULL;
    const int scans = scandir(path, &files, is_scan, NULL);
    free_listing(files, scans);
    return scans == 0 && vg_is_dicom(path);
}

// ---- The temporary folder ----

// mkdtemp makes it private, as a patient's images must be.
static bool make_scratch(dicom_scans *scans) {
    const char *variable = getenv("TMPDIR"), *parent = variable && *variable ? variable : "/tmp";
    file_path path = path_in(resolved(parent).text, "voxgrad-XXXXXX");
    if (!mkdtemp(path.text))
        return vg_fail(scans->ctx, VG_ERROR_IO,
                       "cannot make a folder in %s for converting DICOM: %s; set TMPDIR", parent,
                       strerror(errno));
    scans->scratch = path;
    scans->folders = json_object();
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

static void remove_folder(const char *path) {
    enum { OPEN_FOLDERS = 4 };
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

const char *add_dicom_folder(dicom_scans *scans, const char *folder) {
    if (!vg_ok(scans->ctx) || (!*scans->scratch.text && !make_scratch(scans))) return "";
    file_path named = ends_in(folder, ".") || ends_in(folder, "..") ? resolved(folder) : as_path(folder);
    char name[NAME_MAX + sizeof ".nii"];
    snprintf(name, sizeof name, "%s.nii", basename(named.text));
    const file_path path = path_in(scans->scratch.text, name);
    const char *other = json_string_value(json_object_get(scans->folders, path.text));
    if (other)
        vg_fail(scans->ctx, VG_ERROR_ARGUMENT, "%s and %s have the same name, and so would their masks", other,
                folder);
    else if (json_object_set_new_nocheck(scans->folders, path.text, json_string_nocheck(folder)) != 0)
        vg_fail(scans->ctx, VG_ERROR_MEMORY, "out of memory for the name %s", folder);
    return vg_ok(scans->ctx) ? json_object_iter_key(json_object_iter_at(scans->folders, path.text)) : "";
}

bool is_dicom_scan(const dicom_scans *scans, const char *path) {
    return path && json_object_get(scans->folders, path);
}

void remove_dicom_scan(const dicom_scans *scans, const char *path) {
    if (is_dicom_scan(scans, path)) remove(path);
}

void remove_dicom_scans(dicom_scans *scans) {
    if (*scans->scratch.text) remove_folder(scans->scratch.text);
    json_decref(scans->folders);
    scans->scratch.text[0] = '\0';
    scans->folders = NULL;
}

// ---- Series ----

typedef struct series {
    char key[64]; // its number, and what dcm2niix adds to tell echoes or equal numbers apart, as in "4_e2"
    char description[80];
    file_path file;
    bool is_resampled;
} series;

// If slices are tilted or unevenly spaced, as when one is missing, dcm2niix writes a further file that it has
// resampled to a regular grid. Only that one's geometry is right.
static const char *const resampled_endings[] = {"_Tilt_Eq_1.nii", "_Eq_1.nii", "_Tilt_1.nii"};
enum { RESAMPLED_ENDINGS = sizeof resampled_endings / sizeof *resampled_endings };

static int is_series(const struct dirent *file) {
    return is_named(file->d_name, "*.nii") && !strstr(file->d_name, "_Tilt") && !strstr(file->d_name, "_Eq");
}

static file_path file_of(const char *out, const char *key, const char *ending) {
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s%s", key, ending);
    return path_in(out, name);
}

static series describe_series(const char *out, const char *name) {
    series found = {.file = path_in(out, name)};
    snprintf(found.key, sizeof found.key, "%.*s", (int)(strlen(name) - strlen(".nii")), name);
    for (int i = 0; i < RESAMPLED_ENDINGS && !found.is_resampled; i++) {
        const file_path resampled = file_of(out, found.key, resampled_endings[i]);
        found.is_resampled = exists(resampled.text);
        if (found.is_resampled) found.file = resampled;
    }
    json_t *sidecar = json_load_file(file_of(out, found.key, ".json").text, 0, NULL);
    const char *text = json_string_value(json_object_get(sidecar, "SeriesDescription"));
    if (!text) text = json_string_value(json_object_get(sidecar, "ProtocolName"));
    snprintf(found.description, sizeof found.description, "%s", text ? text : "");
    json_decref(sidecar);
    return found;
}

// A key that is equal counts before any description.
static int count_matches(const char *out, struct dirent **files, int count, const char *wanted, series *match) {
    int matches = 0;
    const bool is_number = wanted && !wanted[strspn(wanted, "0123456789")];
    for (int i = 0; i < count; i++) {
        const series next = describe_series(out, files[i]->d_name);
        const bool is_equal = wanted && strcmp(next.key, wanted) == 0;
        if (wanted && !is_equal && (is_number || !strcasestr(next.description, wanted))) continue;
        *match = next;
        if (is_equal) return 1;
        matches++;
    }
    return matches;
}

// An error has too little room for the list.
static void list_series(const char *folder, const char *out, struct dirent **files, int count) {
    fprintf(stderr, "series in %s:\n", printable(folder).text);
    for (int i = 0; i < count; i++) {
        const series next = describe_series(out, files[i]->d_name);
        struct stat status = {0};
        stat(next.file.text, &status);
        fprintf(stderr, "  %-8s %8.1f MB  %s\n", printable(next.key).text, (double)status.st_size / 1e6,
                printable(next.description).text);
    }
}

static bool choose_series(const dicom_scans *scans, const char *folder, const char *out, series *chosen) {
    struct dirent **files = NULL;
    const int count = scandir(out, &files, is_series, versionsort);
    const int matches = count_matches(out, files, count, scans->series, chosen);
    if (matches != 1 && count > 0) list_series(folder, out, files, count);
    free_listing(files, count);
    if (matches == 1) return true;
    if (count <= 0) return vg_fail(scans->ctx, VG_ERROR_FORMAT, "dcm2niix finds no scan in %s", folder);
    if (!scans->series)
        return vg_fail(scans->ctx, VG_ERROR_ARGUMENT,
                       "%s has %d series; choose one with --series, or name the folder of each", folder, count);
    return vg_fail(scans->ctx, VG_ERROR_ARGUMENT,
                   "--series %s fits %d of the %d series in %s, but must fit one", scans->series, matches,
                   count, folder);
}

void convert_dicom_scan(const dicom_scans *scans, const char *path) {
    const char *folder = path ? json_string_value(json_object_get(scans->folders, path)) : NULL;
    if (!folder || !vg_ok(scans->ctx)) return;
    const file_path out = path_in(scans->scratch.text, "series");
    make_folder(scans->ctx, out.text);
    series chosen = {0};
    if (run_dcm2niix(scans->ctx, folder, out.text, scans->series != NULL) &&
        choose_series(scans, folder, out.text, &chosen) && rename(chosen.file.text, path) != 0)
        vg_fail(scans->ctx, VG_ERROR_IO, "cannot rename %s: %s", chosen.file.text, strerror(errno));
    if (vg_ok(scans->ctx) && chosen.is_resampled)
        fprintf(stderr,
                "voxgrad: warning: the slices in %s are tilted or unevenly spaced, so dcm2niix has resampled "
                "them to a "
                "regular grid\n",
                printable(folder).text);
    remove_folder(out.text);
}
