// Folders of DICOM files, which the program dcm2niix converts to NIfTI in a temporary folder.
#ifndef CLI_DICOM_H
#define CLI_DICOM_H

#include <jansson.h>

#include "arguments.h"

// Zero it, and set `ctx`.
typedef struct dicom_scans {
    vg_context *ctx;
    const char *series; // the value of --series, or NULL
    file_path scratch;  // empty until it is made
    json_t *folders;    // by the path of the scan that each becomes
} dicom_scans;

flag series_flag(const char **series);

// True for a folder that has DICOM files, in it or further down, and is no folder of other scans.
bool is_dicom_folder(const char *path);

// The path that the folder's scan will have, with the folder's name. Nothing is converted yet, so that many
// folders need room for only one at a time. The text lasts until remove_dicom_scans; "" on failure.
const char *add_dicom_folder(dicom_scans *scans, const char *folder);

// Whether that call gave the path, which may be NULL.
bool is_dicom_scan(const dicom_scans *scans, const char *path);

// Each does nothing for any other path. The first fails if dcm2niix is missing or fails, and unless
// there is just one series or `series` chooses one. It prints the warnings of dcm2niix.
void convert_dicom_scan(const dicom_scans *scans, const char *path);
void remove_dicom_scan(const dicom_scans *scans, const char *path);

// Removes the temporary folder, whether or not there was an error.
void remove_dicom_scans(dicom_scans *scans);

#endif
