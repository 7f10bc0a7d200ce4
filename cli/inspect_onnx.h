// What `inspect` says about an ONNX file, which may hold any network.
#ifndef CLI_INSPECT_ONNX_H
#define CLI_INSPECT_ONNX_H

#include "results.h"

// Returns the description, and with `as_text` also prints it.
json_t *inspect_onnx(vg_context *ctx, const char *path, bool as_text);

#endif
