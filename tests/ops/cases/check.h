// Judges one case file.
#ifndef VG_TESTS_OPS_CASES_CHECK_H
#define VG_TESTS_OPS_CASES_CHECK_H

#include "voxgrad/voxgrad.h"

// Runs the case in f32 and f64, forward and backward, and leaves the verdict on the context as case.h says.
void check_case(vg_context *ctx, const char *path);

#endif
