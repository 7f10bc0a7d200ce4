// Labelled shapes in memory, as masks of 32 voxels a side. Failures are recorded on the context.
#ifndef CLASSIFY_SHAPES_H
#define CLASSIFY_SHAPES_H

#include <voxgrad/voxgrad.h>

enum { SIDE = 32, VOXELS = SIDE * SIDE * SIDE };
enum { TRAINING, VALIDATION, TEST, SPLITS };

typedef struct split {
    int64_t count;
    float *volumes;  // [count, SIDE, SIDE, SIDE], from 0 to 1
    uint8_t *labels; // 0 or 1
} split;

// Reads a two-class MedMNIST 3D file: "train_images" [N, D, H, W] from 0 to 255, "train_labels", and the same
// for "val" and "test".
void load_npz(vg_context *ctx, const char *path, split splits[SPLITS]);

// Ellipsoids, of which those in class 1 have a bump.
void make_shapes(vg_context *ctx, split splits[SPLITS]);

void free_splits(split splits[SPLITS]);

#endif
