// A suite's results as JUnit XML, which CI servers show check by check.
#ifndef VG_GRAPH_CHECKER_JUNIT_H
#define VG_GRAPH_CHECKER_JUNIT_H

#include "voxgrad/gradcheck.h"

typedef struct vg_junit vg_junit;

// Writes a file which says that the suite has not ended, or else gives the context's error. NULL if there is an
// error afterwards; the other calls ignore that.
vg_junit *vg_junit_begin(vg_context *ctx, const char *path, const char *name);

// An error on the context stands in place of the result, and is cleared.
void vg_junit_add(vg_junit *junit, const char *name, const vg_gradcheck_result *result);

// Writes the file anew, and frees `junit`. `problem` is what went wrong outside the checks, or "".
void vg_junit_end(vg_junit *junit, const char *problem);

#endif
