// nnU-Net's splits_final.json, which lists for each fold the cases to train on and those to hold out. Unlike
// the folds of a folds.csv, these need not divide the cases among them: a case may be held out by several folds
// or by none, and a fold may train on only some of the others.
#ifndef VG_DATA_SPLITS_H
#define VG_DATA_SPLITS_H

#include "data/dataset.h"

// Notes which file gives the folds of a folder whose cases are listed, and follows it if it has the splits.
void vg_take_splits(vg_dataset *dataset, const char *folder, const vg_dataset_options *options);

// For a set that follows splits: whether `fold` holds the case out, or else whether it trains on it.
bool vg_split_lists(const json_t *entry, int64_t fold, bool held_out);

// What a case's folds add to a survey's checksum. Without splits, that is the number of its fold.
int64_t vg_folds_digest(const vg_dataset *dataset, int64_t index);

#endif
