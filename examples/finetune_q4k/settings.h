// The command line.
#ifndef FINETUNE_Q4K_SETTINGS_H
#define FINETUNE_Q4K_SETTINGS_H

#include "training.h"

typedef struct settings {
    const char *folder; // NULL for phantoms
    const char *out;
    const char *base; // weights that take the place of pretraining, or NULL
    int64_t fold, rank;
    bool compare;
    vg_plan pretraining, finetuning; // the data decides the rest
} settings;

// Exits after --help or a bad argument.
settings read_settings(int argc, char **argv);

#endif
