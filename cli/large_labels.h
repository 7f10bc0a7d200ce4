// Labels above 255 that no dataset.json declares, as when FreeSurfer's masks are scored.
#ifndef CLI_LARGE_LABELS_H
#define CLI_LARGE_LABELS_H

#include "program.h"

// Finding them takes a further pass over the files, so it is tried only after reading the pairs has failed. If
// they have such labels, it clears the error, fills `values` with all that occur, and returns their number.
// Otherwise it returns 0, and the error stays.
int64_t recover_large_labels(vg_context *ctx, const vg_dataset *pairs, int64_t values[VG_MAX_CLASSES]);

#endif
