// Tensors to and from other libraries through DLPack, in host memory. To look inside its structs, include
// DLPack's own header too. The versioned calls are for DLPack 1.x, and the others for the older struct.
#ifndef VOXGRAD_DLPACK_H
#define VOXGRAD_DLPACK_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

struct DLManagedTensor;
struct DLManagedTensorVersioned;

// A tensor in the current scope. Takes over `managed`, and calls its deleter exactly once, also on failure.
//
// Compact, aligned float32, float64, uint8, bool, int32 and int64 data is wrapped, under the rules of vg_wrap.
// Anything else is copied: float16 and bfloat16 become f32, int8, int16 and uint16 i32, and uint32 and uint64
// i64. Fails on other types, on a uint64 value from 2^63 on, and on memory that is not the host's.
VG_API vg_tensor vg_from_dlpack(vg_context *ctx, struct DLManagedTensor *managed);
VG_API vg_tensor vg_from_dlpack_versioned(vg_context *ctx, struct DLManagedTensorVersioned *managed);

typedef struct vg_dlpack_options {
    bool copy; // always hand out a copy, which the receiver may write to
    uint64_t reserved[8];
} vg_dlpack_options;

// The tensor's present values, row-major and without their history; NULL on failure. They stay valid and
// unchanged until the receiver calls the deleter, which it may do on any thread, even after the context has
// ended.
//
// The tensor's own storage is handed out, and must not be written to; the versioned struct flags it read-only.
// A copy is made only of a tensor that is wrapped, is q4_k (as f32), or is not row-major in its back end.
VG_API struct DLManagedTensor *vg_to_dlpack(vg_tensor tensor, const vg_dlpack_options *options);
VG_API struct DLManagedTensorVersioned *vg_to_dlpack_versioned(vg_tensor tensor,
                                                               const vg_dlpack_options *options);

VG_END_C

#endif
