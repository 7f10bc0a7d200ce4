// The command line.
#ifndef TRAIN_UNET_SETTINGS_H
#define TRAIN_UNET_SETTINGS_H

#include "training.h"

typedef struct settings {
    const char *folder; // NULL for phantoms
    const char *out;
    int64_t fold;
    vg_plan plan; // a patch of zeros is chosen from the data
} settings;

// Exits after --help or a bad argument.
settings read_settings(int argc, char **argv);

#endif
