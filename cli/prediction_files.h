// The files that `predict` writes, and the checks that keep them off its inputs.
#ifndef CLI_PREDICTION_FILES_H
#define CLI_PREDICTION_FILES_H

#include "structures.h"

typedef struct prediction_files {
    vg_context *ctx;
    const char *out;
    const char *format; // the extension of all masks; NULL if each has its scan's format
    bool overwrite, resume;
    bool png, probabilities, per_class, volumes; // what is wanted beside the masks
    const structure_list *structures;
    json_t *inputs;     // the paths of the files that must stay, by their file_id
    json_t *extensions; // of the masks, by the names of the cases that have been checked
    json_t *stale;      // see stale_masks.h
} prediction_files;

// The extension that a value of --format stands for. Refuses any other.
const char *mask_format_named(const char *name);

// Notes a file that no output may replace.
void protect_input(const prediction_files *files, const char *path);

// The same for the scans and labels of all cases. Fails if one lies in the output folder.
void protect_cases(const prediction_files *files, const vg_dataset *cases);

// Both fail if a file may not be written. They come before any work, so that a clash costs nothing. The
// second also settles the case's format by the path of its scan, which may be NULL.
void check_output_folder(const prediction_files *files);
void check_case_files(const prediction_files *files, const char *name, const char *scan);

// Whether `resume` is set and the case has a mask to keep; and whether it has all of its other files too.
bool keeps_mask(const prediction_files *files, const char *name);
bool is_done(const prediction_files *files, const char *name);

file_path mask_path(const prediction_files *files, const char *name);
file_path volumes_path(const prediction_files *files);

// The mask comes last, so that an interrupted case has none. One that is kept is not written.
bool write_case_files(const prediction_files *files, const vg_dataset *cases, int64_t index,
                      const vg_prediction *predicted);

#endif
