// The command line.
#ifndef TRAIN_UNET_SETTINGS_H
#define TRAIN_UNET_SETTINGS_H

#include <stdint.h>

typedef struct settings {
    const char *folder; // NULL for phantoms
    const char *out;
    int64_t fold, steps, batch, width, levels, seed;
    int64_t patch[3]; // zeros: chosen from the data
    double learning_rate;
} settings;

// Exits after --help or a bad argument.
settings read_settings(int argc, char **argv);

#endif
