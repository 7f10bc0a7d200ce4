// A dataset as the library sees it.
#ifndef VG_DATA_DATASET_H
#define VG_DATA_DATASET_H

#include <jansson.h>

#include "core/host_values.h"
#include "data/checksums.h"
#include "voxgrad/dataset.h"
#include "voxgrad/metrics.h"

enum { VG_USUAL_FOLDS = 5 };

// The JSON values are shared between a set and its parts, and only read once it is made.
struct vg_dataset {
    vg_resource resource;
    vg_context *ctx;
    // Each has a "name", a "fold" and an "index" in the first set; in a folder, also "images", a list of paths,
    // and the path "labels" if there are any. Splits add "train" and "val"; see data/splits.c.
    json_t *cases;
    json_t *folds_file;        // its path; NULL if no file gives the folds
    int64_t splits;            // how many that file lists; 0 unless it is a splits_final.json
    vg_checksums *checksums;   // may be NULL
    json_t *class_names;       // by the label in the files, as text; may be NULL
    json_t *regions;           // as in data/labels.h, but with classes for labels; may be NULL
    int64_t channels, classes; // 0 unless declared
    bool unlabelled, dense_classes, assume_same_grid, fill_nan, as_version_1; // as in the options
    bool maps_labels;                                                         // then it has `label_values`
    uint16_t label_values[VG_MAX_CLASSES];                                    // by class
    uint16_t ignore_label;                                                    // 0 for none
    bool is_ct[VG_MAX_WINDOWS], is_rgb[VG_MAX_WINDOWS];
    uint8_t normalizations[VG_MAX_WINDOWS];
    // A set with targets is `unlabelled`, as it reads no masks. Its cases have a "target", and may have a
    // "subject".
    vg_task task;
    json_t *columns;         // their headings, by what they hold; NULL unless it has targets
    const char *file_ending; // dataset.json's, as vg_image_extension gives it; may be NULL
    char warning[4096];
    // Gives the case before its checks.
    vg_scan (*read)(vg_context *ctx, const vg_dataset *dataset, const json_t *entry);
    vg_scan_reader reader;
    void *user;
    vg_array images, labels; // of an npz file, on the host
};

static inline bool vg_has_targets(const vg_dataset *dataset) {
    return dataset->columns != NULL;
}

// Appends a case and returns it; NULL on failure.
json_t *vg_dataset_add(vg_dataset *dataset, const char *name);

// Appends `count` cases named by their numbers.
void vg_dataset_add_numbered(vg_dataset *dataset, int64_t count);

// Another set of the same cases.
vg_dataset *vg_dataset_copy(const vg_dataset *dataset);

// Adds a line to the set's warning.
void vg_dataset_warn(vg_dataset *dataset, const char *format, ...) VG_PRINTF(2);

// vg_dataset_read for a survey: it takes the case's files as they are now, and later reads must find the same.
vg_scan vg_dataset_read_anew(vg_context *ctx, const vg_dataset *dataset, int64_t index);

// What a message calls a case's image or labels: the file, if there is one.
const char *vg_dataset_source(const vg_dataset *dataset, int64_t index, bool of_labels);

// Each fills an empty set.
void vg_list_folder(vg_dataset *dataset, const char *path, const vg_dataset_options *options);
void vg_list_files(vg_dataset *dataset, const char *const *paths, int64_t count);
void vg_list_npz(vg_dataset *dataset, const char *path, const vg_dataset_options *options);

// Reads the files of a folder's case.
vg_scan vg_read_case_files(vg_context *ctx, const vg_dataset *dataset, const json_t *entry);

// The same, but an image in one file comes as bytes if they hold its values.
vg_scan vg_read_mask_files(vg_context *ctx, const vg_dataset *dataset, const json_t *entry);

// The transform that a header puts first, whether or not it is stale.
static inline void vg_declared_affine(const vg_nifti_geometry *geometry, double affine[3][4]) {
    vg_nifti_geometry declared = *geometry;
    declared.stale_sform = 0;
    vg_nifti_affine(&declared, affine);
}

// Fails if a voxel of an f32 image on the host is NaN or infinite.
bool vg_check_voxels(vg_tensor image, const char *source);

// The same, after it has filled in NaN voxels if the set asks for that.
bool vg_mend_voxels(const vg_dataset *dataset, vg_tensor image, const char *source);

// NULL if there is no such case.
static inline json_t *vg_case_at(const vg_dataset *dataset, int64_t index) {
    return dataset && index >= 0 ? json_array_get(dataset->cases, (size_t)index) : NULL;
}

static inline int64_t vg_case_number(const json_t *entry, const char *key) {
    return json_integer_value(json_object_get(entry, key));
}

static inline const char *vg_case_text(const json_t *entry, const char *key) {
    return json_string_value(json_object_get(entry, key));
}

#endif
