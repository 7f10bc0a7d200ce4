// Sets of scans: a folder, an npz file or a function of yours. Triples are in the order D, H, W.
#ifndef VOXGRAD_DATASET_H
#define VOXGRAD_DATASET_H

#include "voxgrad/nifti.h"

VG_BEGIN_C

// What is learnt from a scan: a class for each voxel, or one class or one value for all of it (targets.h).
typedef enum vg_task { VG_TASK_SEGMENTATION = 0, VG_TASK_CLASSIFICATION = 1, VG_TASK_REGRESSION = 2 } vg_task;

typedef struct vg_scan {
    vg_tensor image;            // [C, D, H, W]
    vg_tensor labels;           // a class per voxel [D, H, W], one for the whole scan [], or VG_NONE
    vg_nifti_geometry geometry; // may be all zeros
    uint64_t reserved[8];
} vg_scan;

// The size of a voxel along D, H and W in millimetres, by the transform that vg_nifti_affine takes.
VG_API void vg_voxel_size(const vg_nifti_geometry *geometry, double spacing[3]);

// A list of cases. It belongs to the context, and never changes. The calls that only describe it record no
// error and take NULL for an empty list; their strings last as long as it does.
typedef struct vg_dataset vg_dataset;

typedef struct vg_dataset_options {
    const char *images; // "imagesTr": a folder, absolute or within the path; or an npz's array, "images"
    const char *labels; // "labelsTr" or "labels", likewise; or, if the path is one scan, the file of its labels
    bool unlabelled;    // read no labels; the path may then also be one scan, or a plain folder of scans
    int64_t channels;   // if set, a scan with another number is an error
    int64_t classes; // up to 256, with the background; a larger label is an error. By default, dataset.json's
    // NULL, or the label that stands for each of the `classes` in the files, rising from 0 to at most 65,535.
    const int64_t *label_values;
    // Take just the labels that dataset.json declares as the classes, so that 0, 17 and 53 become 0, 1 and 2.
    // With a label above 255 that happens anyway.
    bool dense_classes;
    bool assume_same_grid; // of a case's files that have the same size, whatever their transforms say
    bool fill_nan;         // a NaN voxel gets its channel's least value, and is no error
    bool ignore_splits;    // pass over a splits_final.json
    // To go on with a run of version 1.0.0: list only NIfTI files, and let a survey take any voxel sizes.
    bool as_version_1;
    uint64_t reserved[14];
} vg_dataset_options;

// Lists the cases of a folder in the layout of the Decathlon or of nnU-Net v2, in the order of their names
// unless dataset.json gives one; or reads an ".npz" file into memory. NULL if there is no case, one occurs
// twice or lacks a file, or dataset.json, folds.csv or splits_final.json is malformed. See docs/guides/data.md.
VG_API vg_dataset *vg_dataset_open(vg_context *ctx, const char *path, const vg_dataset_options *options);

// An unlabelled set of the scans at `count` paths, of which only the headers are read yet. NAME_0000,
// NAME_0001... are the channels of one case, as in a folder. Only `channels`, `assume_same_grid` and `fill_nan`
// apply. NULL if a case occurs twice or skips a channel.
VG_API vg_dataset *vg_dataset_of_files(vg_context *ctx, const char *const *paths, int64_t count,
                                       const vg_dataset_options *options);

// Makes case `index` in the current scope of `ctx`, with tensors of any type, and reports a failure by vg_fail.
// It must give the same scan each time. A loader calls it from its threads, each with a context of its own.
typedef vg_scan (*vg_scan_reader)(vg_context *ctx, int64_t index, void *user);

// A set of `count` cases named "case_0" and so on. `user` must outlast it, its parts and their loaders.
// `options->images` and `options->labels` do not apply.
VG_API vg_dataset *vg_dataset_create(vg_context *ctx, int64_t count, vg_scan_reader reader, void *user,
                                     const vg_dataset_options *options);

// A new set of the cases at `count` indices. Fails if one is out of range, or there is none.
VG_API vg_dataset *vg_dataset_select(const vg_dataset *dataset, const int64_t *indices, int64_t count);

// New sets of the cases outside `fold`, and of those in it; or, by a splits_final.json, of just those that it
// lists as "train" and as "val". Each fails if it would be empty.
VG_API vg_dataset *vg_dataset_training(const vg_dataset *dataset, int64_t fold);
VG_API vg_dataset *vg_dataset_held_out(const vg_dataset *dataset, int64_t fold);

// Frees the set; the sets and loaders made from it live on. NULL is ignored.
VG_API void vg_dataset_destroy(vg_dataset *dataset);

// The number of cases.
VG_API int64_t vg_dataset_count(const vg_dataset *dataset);

// A case's name, which has no extension or channel number; NULL if there is no such case.
VG_API const char *vg_dataset_name(const vg_dataset *dataset, int64_t index);

// The paths of a case's image files, by `number` from 0, and of its labels, which an unlabelled set knows if
// they lie in its training folder. NULL if there is no such file.
VG_API const char *vg_dataset_image_file(const vg_dataset *dataset, int64_t index, int64_t number);
VG_API const char *vg_dataset_label_file(const vg_dataset *dataset, int64_t index);

// A case's fold: by folds.csv, or else its first position modulo 5. -1 if there is no such case, and for single
// files or a plain folder without folds.csv, whose order says nothing of what a model was trained on. By a
// splits_final.json, it is the first fold that holds the case out, or -1 if none does.
VG_API int64_t vg_dataset_fold(const vg_dataset *dataset, int64_t index);

// The path of the folds.csv, or else of the splits_final.json, that gives the folds; NULL if there is neither.
VG_API const char *vg_dataset_folds_file(const vg_dataset *dataset);

// The name that dataset.json gives a class, or failing that the labels' segments from 3D Slicer; NULL if none.
VG_API const char *vg_dataset_class_name(const vg_dataset *dataset, int64_t label);

// The label that stands for a class in the set's files; -1 if there is no such class. It is the class's own
// number unless the labels are mapped; see `dense_classes`.
VG_API int64_t vg_dataset_label_value(const vg_dataset *dataset, int64_t class_index);

// What voxels with dataset.json's "ignore" label are read as, which is the number of classes; -1 if there is no
// such label. Pass it to the losses. Surveys, loaders, vg_dataset_read_mask and vg_evaluate allow for it.
VG_API int64_t vg_dataset_ignore_index(const vg_dataset *dataset);

// What the user should hear but is no error, such as labels with no scan, a file in a format that is not read
// or a header that contradicts itself, one matter to a line; else "".
VG_API const char *vg_dataset_warning(const vg_dataset *dataset);

// Reads a case into the current scope of `ctx`, as an f32 image and u8 labels. That may be any context, so
// several threads can read at once. Fails, naming the file, if it is damaged, a voxel is not finite, a label is
// no class, the files of the case are on different grids, or a survey has found other voxels there.
VG_API vg_scan vg_dataset_read(vg_context *ctx, const vg_dataset *dataset, int64_t index);

// The same for a set whose images are masks, such as predictions that are paired with their labels: the image
// comes as u8 classes [D, H, W], ready for vg_score_mask, and files are read in a quarter of the memory. Also
// fails if the image has several channels, or a value that is no class.
VG_API vg_scan vg_dataset_read_mask(vg_context *ctx, const vg_dataset *dataset, int64_t index);

#define VG_MAX_WINDOWS 16

// Values are clipped to [low, high] and become (value - mean) / deviation.
typedef struct vg_intensity_window {
    double low, high;
    double mean, deviation; // if the deviation is 0, the window is mapped to [-1, 1]
} vg_intensity_window;

// Triples are along the axes after reorientation; see vg_preprocessing.
typedef struct vg_survey {
    int64_t cases, channels, classes;
    double spacing[3]; // the median voxel size, in millimetres
    double extent[3];  // the median size of a scan, in millimetres
    // For the channels that dataset.json calls CT: the foreground's 0.5th and 99.5th percentiles, mean and
    // deviation. Otherwise zeros.
    vg_intensity_window windows[VG_MAX_WINDOWS];
    // A class keeps to one side in six of seven cases, or has "left" or "right" in its name. Mirror images are
    // then unlike the data.
    bool has_sides;
    uint32_t checksum; // of all voxels, labels, transforms and folds
    // By channel: the vg_normalization that its name in dataset.json asks for, as "noNorm" does; else 0.
    // In a set with targets, a channel that has just two values in each scan asks for min-max.
    uint8_t normalizations[VG_MAX_WINDOWS];
    double fine_spacing[3];   // the 10th percentile of the voxel size
    double cropped_extent[3]; // the median size of a scan's voxels that are not 0, in millimetres
    uint64_t reserved[8];
} vg_survey;

// Reads every case once, one at a time, and so finds all that vg_dataset_read would refuse later. It also fails
// if the numbers of channels differ, if a case's voxels are 100 times as large or small as usual, if all labels
// are 0, or if the classes were not declared and the labels skip a number, or just one case has the highest
// while most have the others. Gives zeros on failure. From then on, the set, its parts and their loaders refuse
// a file that has changed, until the next survey.
VG_API vg_survey vg_dataset_survey(const vg_dataset *dataset);

typedef struct vg_class_size {
    int64_t cases;      // that have the class
    double millilitres; // its mean volume in those
    uint64_t reserved[6];
} vg_class_size;

// Hears what is wrong with a case. The message lasts only until it returns. It must not use the context.
typedef void (*vg_fault_function)(void *user, int64_t index, const char *message);

typedef struct vg_survey_options {
    // If set, the survey goes on after a faulty case, and at its end fails with the number of them.
    vg_fault_function on_fault;
    void *user;
    vg_class_size *class_sizes; // NULL, or room for 256, which is filled
    uint64_t reserved[16];
} vg_survey_options;

// vg_dataset_survey with options.
VG_API vg_survey vg_dataset_survey_with(const vg_dataset *dataset, const vg_survey_options *options);

VG_END_C

#endif
