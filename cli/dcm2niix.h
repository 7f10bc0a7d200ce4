// Runs the program dcm2niix.
#ifndef CLI_DCM2NIIX_H
#define CLI_DCM2NIIX_H

#include "program.h"

// Writes NUMBER.nii and NUMBER.json into `out` for each series in the folder or below it. Fails if the program
// is missing or converts nothing; and, unless `some_suffice`, if it leaves images out. Prints its warnings.
bool run_dcm2niix(vg_context *ctx, const char *folder, const char *out, bool some_suffice);

#endif
