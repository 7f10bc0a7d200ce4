// Constant data that lasts as long as the context, for what a plan points to. A plan is copied freely and never
// destroyed, so nothing could free that data earlier. Equal bytes are kept once, so loading the same model
// again takes no more memory: its names come back at the same addresses, and then so does the list of them.
#ifndef VG_SEGMENT_INTERNING_H
#define VG_SEGMENT_INTERNING_H

#include "voxgrad/context.h"

// The context's copy of the bytes; NULL if an error is recorded or arises.
const void *vg_intern(vg_context *ctx, const void *data, size_t bytes);

// The same for a string, which may be NULL.
const char *vg_intern_text(vg_context *ctx, const char *text);

#endif
