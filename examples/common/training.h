// Training a segmentation model on patches, and scoring it on whole scans.
#ifndef EXAMPLES_TRAINING_H
#define EXAMPLES_TRAINING_H

#include "dataset.h"

typedef struct recipe {
    int64_t steps, batch, seed;
    int64_t patch[3];
    double learning_rate; // at the peak of one cycle
} recipe;

// Trains the parameters that are not frozen, on soft Dice plus cross-entropy with AdamW.
void train(vg_context *ctx, vg_module *model, const dataset *data, const recipe *plan);

typedef struct scores {
    double dice[UINT8_MAX + 1]; // by class
    double mean;                // over the foreground classes that have a score
} scores;

// Averages over the held-out scans. A scan that neither has nor is given a class says nothing about it, and a
// class that none says anything about scores NaN.
scores score(vg_context *ctx, vg_module *model, const dataset *data, const int64_t patch[3]);

#endif
