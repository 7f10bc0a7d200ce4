// How the cpu and cuda kernels of a gather or a scatter find their elements.
#ifndef VG_KERNELS_SHARED_GATHER_TABLE_H
#define VG_KERNELS_SHARED_GATHER_TABLE_H

#include "core/backend/backend.h"
#include "kernels/shared/index_tables.h"

// The operands that `walk` has steps for, as vg_indexing names them.
enum { VG_WALK_BASE, VG_WALK_INDICES, VG_WALK_DENSE, VG_WALKED };

// `walk` goes over the dense side's `count` elements. Along the indexed axis, and only there, its step in the
// base is 0: the index times `stride` is added instead. For example, to take 3 rows of a base [10, 4]:
//
//   size   base   indices   dense
//   4      1      0         1       along a row
//   3      0      1         4       from row to row, with a length of 10 and a stride of 4
typedef struct vg_gather_table {
    vg_broadcast_table walk;
    int64_t count, length, stride;
} vg_gather_table;

vg_gather_table vg_index_gather(const vg_call *call);

#endif
