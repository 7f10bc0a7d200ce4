// How a file differs from a module: the report, and the error that sums it up.
#ifndef VG_NN_FILES_MISMATCHES_H
#define VG_NN_FILES_MISMATCHES_H

#include "io/file.h"
#include "voxgrad/nn.h"

// The report as one allocation with its mismatches and their names, which the caller frees. NULL on failure.
vg_load_report *vg_make_load_report(const vg_file *file, const vg_mismatch *mismatches, int64_t count,
                                    int64_t matched);

// Records an error with the counts, then `hint`, then as many mismatches of each kind as the message has room
// for.
void vg_fail_on_mismatches(const vg_file *file, const vg_load_report *report, const char *hint);

#endif
