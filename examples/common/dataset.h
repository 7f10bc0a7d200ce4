// Labelled scans in memory. Failures are recorded on the context.
#ifndef EXAMPLES_DATASET_H
#define EXAMPLES_DATASET_H

#include "program.h"

typedef struct scan {
    char name[256];
    int64_t size[3]; // D, H, W
    float *image;    // [channels, D, H, W], each channel with mean 0 and variance 1
    uint8_t *labels; // [D, H, W]
    vg_nifti_geometry geometry;
    bool held_out;
} scan;

typedef struct dataset {
    scan *scans;
    int64_t count, held_out;
    int64_t channels, classes;
} dataset;

// Reads imagesTr/ and labelsTr/, or the pairs that dataset.json lists. Holds out the cases that folds.csv
// puts in `fold`; without that file, every fifth case from `fold` on.
void load_decathlon(vg_context *ctx, dataset *data, const char *folder, int64_t fold);

// Noisy volumes, each with a bright ball (class 1) and a dark box (class 2).
void make_phantoms(vg_context *ctx, dataset *data);

// Adds an image [C, D, H, W] with its labels [1, D, H, W], after checking that they fit the others.
void add_scan(vg_context *ctx, dataset *data, const char *name, vg_tensor image, vg_tensor labels,
              const vg_nifti_geometry *geometry, bool held_out);

// Gives the values mean 0 and variance 1. Returns false if one is not finite.
bool standardise(float *values, int64_t count);

void free_dataset(dataset *data);

static inline int64_t volume_of(const int64_t size[3]) {
    return size[0] * size[1] * size[2];
}

#endif
