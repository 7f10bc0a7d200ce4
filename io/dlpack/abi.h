// The layout of DLPack's structs, for version 1 and before. The library needs no header of DLPack's to build.
#ifndef VG_IO_DLPACK_ABI_H
#define VG_IO_DLPACK_ABI_H

#include <stdint.h>

enum { VG_DL_MAJOR_VERSION = 1 };
enum { VG_DL_CPU = 1, VG_DL_CUDA_PINNED = 3, VG_DL_ROCM_PINNED = 11 };
enum { VG_DL_SIGNED = 0, VG_DL_UNSIGNED = 1, VG_DL_FLOAT = 2, VG_DL_BFLOAT = 4, VG_DL_BOOL = 6 };
enum { VG_DL_READ_ONLY = 1, VG_DL_IS_COPY = 2 };

typedef struct vg_dl_view {
    void *base; // the first element lies `offset` bytes on
    int32_t device_kind, device_index;
    int32_t rank;
    uint8_t type_kind, bits;
    uint16_t lanes;
    int64_t *sizes;
    int64_t *strides; // in elements; NULL means row-major
    uint64_t offset;
} vg_dl_view;

// DLManagedTensor
typedef struct vg_dl_legacy {
    vg_dl_view view;
    void *producer;
    void (*deleter)(struct vg_dl_legacy *);
} vg_dl_legacy;

// DLManagedTensorVersioned. Under another major version, only the fields ahead of `view` can be relied on.
typedef struct vg_dl_versioned {
    uint32_t major, minor;
    void *producer;
    void (*deleter)(struct vg_dl_versioned *);
    uint64_t flags;
    vg_dl_view view;
} vg_dl_versioned;

#endif
