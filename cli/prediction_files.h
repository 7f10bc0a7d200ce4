// The files that `predict` writes, and the checks that keep them off its inputs.
#ifndef CLI_PREDICTION_FILES_H
#define CLI_PREDICTION_FILES_H

#include "structures.h"

typedef struct prediction_files {
    vg_context *ctx;
    const char *out;
    bool overwrite, resume;
    bool png, probabilities, per_class, volumes; // what is wanted beside the masks
    const structure_list *structures;
    json_t *inputs; // the paths of the files that must stay, by their file_id
    json_t *names;  // of the cases that have been checked
    json_t *stale;  // see stale_masks.h
} prediction_files;

// Notes a file that no output may replace.
void protect_input(const prediction_files *files, const char *path);

// The same for the scans and labels of all cases. Fails if one lies in the output folder.
void protect_cases(const prediction_files *files, const vg_dataset *cases);

// Both fail if a file may not be written. They come before any work, so that a clash costs nothing.
void check_output_folder(const prediction_files *files);
void check_case_files(const prediction_files *files, const char *name);

// Whether `resume` is set and the case has a mask to keep; and whether it has all of its other files too.
bool keeps_mask(const prediction_files *files, const char *name);
bool is_done(const prediction_files *files, const char *name);

file_path mask_path(const prediction_files *files, const char *name);
file_path volumes_path(const prediction_files *files);

// The mask comes last, so that an interrupted case has none. One that is kept is not written.
bool write_case_files(const prediction_files *files, const vg_dataset *cases, int64_t index,
                      const vg_prediction *prediction);

#endif
