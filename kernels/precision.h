// Precision by name.
#ifndef VG_KERNELS_PRECISION_H
#define VG_KERNELS_PRECISION_H

#include "core/context.h"

// Sets the precision that `text` names, in any case. `caller` opens the error message.
bool vg_parse_precision(vg_context *ctx, const char *caller, const char *text);

#endif
