// Takes the place of kernels/reference/ in a build without it.
#include "kernels/reference/reference.h"

const vg_backend vg_reference_backend = {.name = "reference"};

void vg_reference_run(vg_context *ctx, const vg_call *call) {
    (void)call;
    vg_fail(ctx, VG_ERROR_UNSUPPORTED, "reference: voxgrad was built with VOXGRAD_REFERENCE=OFF");
}
