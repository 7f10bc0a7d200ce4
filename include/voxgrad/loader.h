// Batches of random patches, made ahead of time by background threads. Triples are in the order D, H, W.
#ifndef VOXGRAD_LOADER_H
#define VOXGRAD_LOADER_H

#include "voxgrad/dataset.h"

VG_BEGIN_C

// Each goes by one channel of one scan.
typedef enum vg_normalization {
    VG_NORMALIZE_Z_SCORE = 0,         // to mean 0 and variance 1
    VG_NORMALIZE_NONZERO_Z_SCORE = 1, // the same over the voxels that are not 0; the others stay 0
    VG_NORMALIZE_MIN_MAX = 2,         // the least value to 0 and the greatest to 1
    // A z-score over the voxels where any channel is not 0, and the holes that those enclose. The others stay
    // 0.
    VG_NORMALIZE_MASKED_Z_SCORE = 3,
    VG_NORMALIZE_NONE = 4,
} vg_normalization;

// Whose rules a model's scans are preprocessed and its windows blended by; see docs/guides/prediction.md.
typedef enum vg_convention {
    VG_CONVENTION_VOXGRAD = 0, // resample linearly, then normalise; blend probabilities
    VG_CONVENTION_NNUNET = 1,  // crop to what is not 0, normalise, then resample by cubic splines; blend logits
} vg_convention;

// What happens to a scan before a model sees it. By default, its axes are swapped and reversed so that D, H and
// W point most nearly up, to the front and to the right. Then it is resampled linearly and normalised.
typedef struct vg_preprocessing {
    bool keep_orientation;
    bool keep_intensities; // of the channels without a window
    double spacing[3];     // in millimetres, along the model's D, H and W; the scan's own
    // By channel. One without a window, as all further ones are, gets the `normalization`.
    vg_intensity_window windows[VG_MAX_WINDOWS];
    // "RAS": where the scan's x, y and z are turned to point, unless `keep_orientation` is set. It has one
    // letter of each of R or L, A or P, and S or I.
    char orientation[4];
    // "zyx": which of them are the model's D, H and W. SimpleITK's arrays have that order too, and those of
    // nibabel and MONAI "xyz".
    char axis_order[4];
    vg_normalization normalization;
    vg_convention convention;
    // Each that is not 0 is a vg_normalization for its channel, in place of the one above.
    uint8_t channel_normalizations[VG_MAX_WINDOWS];
    bool
        crop; // first to the voxels that are not 0, as nnU-Net's convention always does; the rest is background
    uint64_t reserved[11];
} vg_preprocessing;

// `lost` has 256 items, which are true for the classes to look for. Those that some case still has after the
// preprocessing become false. It reads cases only until all are found.
VG_API bool vg_dataset_lost_classes(const vg_dataset *dataset, const vg_preprocessing *preprocessing,
                                    bool *lost);

// All zeros changes nothing.
typedef struct vg_augmentation {
    bool flips[3];          // each of these axes is reversed in half of the patches
    double rotation[3];     // the largest angle around each axis, in degrees
    double scaling;         // sizes change by a factor of up to 1 + scaling, either way
    double deformation;     // elastic: points move smoothly by up to this share of the patch's side
    double shading;         // the most that a smooth field adds to intensities, after normalisation
    double gamma;           // the exponent on intensities is up to 1 + gamma, or down to its inverse
    double noise;           // the largest deviation of Gaussian noise, after normalisation
    double spatial_share;   // 0.3: the share of patches that are rotated, scaled and deformed
    double intensity_share; // 0.2: the share that get each of shading, gamma and noise
    uint64_t reserved[16];
} vg_augmentation;

typedef struct vg_loader_options {
    int64_t patch[3]; // required. Beyond a scan, images and labels are 0
    int64_t batch;    // 2: the samples of a step
    // The loader makes `sample_count` of them, from `first_sample` on; by default all that follow it. With both
    // at zero it makes this rank's part (vg_own_portion), which is all for a process alone, and may be none.
    int64_t first_sample, sample_count;
    uint64_t seed;
    double foreground_share; // 1/3: the share of patches placed around a voxel of a random foreground class
    vg_preprocessing preprocessing;
    vg_augmentation augmentation;
    // 1 GiB, for waiting batches and preprocessed scans. Each thread also holds the scan that it is reading,
    // for which it has a limit as large as the context's.
    int64_t memory_limit;
    // Where preprocessed scans that exceed the limit go, in a file that has no name and ends with the loader.
    // Without a folder, they are read and preprocessed again for each patch.
    const char *spill_folder;
    int threads; // a quarter of the context's, from 1 to 8
    uint64_t reserved[16];
} vg_loader_options;

// It belongs to the dataset's context. A forked child can only destroy it, and create one of its own.
typedef struct vg_loader vg_loader;

// NULL on a bad option, or if the first case cannot be read or has no labels.
VG_API vg_loader *vg_loader_create(const vg_dataset *dataset, const vg_loader_options *options);

// Stops the threads and frees the loader; NULL is ignored.
VG_API void vg_loader_destroy(vg_loader *loader);

typedef struct vg_batch {
    vg_tensor images; // f32 [N, C, D, H, W]
    vg_tensor labels; // u8 [N, D, H, W], or [N] if each scan has one label; f32 [N] if it has one value
    uint64_t reserved[8];
} vg_batch;

// The batch of a step, counted from 0, in the current scope. A sample depends only on the seed, the step and
// its index in the step, never on threads, limits or earlier calls. Any order works; the loader runs ahead on
// the steps that follow. Fails if one of the step's cases cannot be read, and in a forked child.
VG_API vg_batch vg_loader_batch(vg_loader *loader, int64_t step);

typedef struct vg_loader_stats {
    double waited_seconds; // spent inside vg_loader_batch
    int64_t held_bytes;    // that count towards the memory limit
    int64_t spilled_bytes;
    int64_t scans_read;
    uint64_t reserved[8];
} vg_loader_stats;

// The totals so far; zeros for NULL, and in a forked child.
VG_API vg_loader_stats vg_loader_statistics(vg_loader *loader);

VG_END_C

#endif
