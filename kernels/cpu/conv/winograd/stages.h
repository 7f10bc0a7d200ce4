// The scratch memory of a Winograd task, and the transforms between its levels.
//
// The three axes are transformed one inside the other: a block along D, into a slot of planes for each point;
// one of those slots along H, into slots of rows; one of those along W, into the matrices that are multiplied.
// So of the 216 matrices of F(4,3) on all axes only six exist at a time, and the more the data has grown, the
// nearer the cache that holds it. Weights take the same way beside it, unless filters.h has stored them.
#ifndef VG_KERNELS_CPU_CONV_WINOGRAD_STAGES_H
#define VG_KERNELS_CPU_CONV_WINOGRAD_STAGES_H

#include "kernels/cpu/conv/prefetch.h"
#include "kernels/cpu/conv/winograd/blocking.h"

// One level for each axis. Planes are [D tile][H][W][channel], rows are [D tile][H tile][W][channel], and
// matrices are [tile][channel]. For weights, a slot is [taps of the later axes][group][chunk][range].
typedef struct vg_levels {
    char *slots[3];
    int64_t slot_bytes[3];
} vg_levels;

static inline char *vg_slot_at(const vg_levels *levels, int axis, int point) {
    return levels->slots[axis] + point * levels->slot_bytes[axis];
}

typedef struct vg_winograd_scratch {
    vg_levels read, written, filters;
    char *packed;                  // [tap][group][chunk][range]
    char *strip, *rounded_filters; // for the kernels of the last level
    int64_t tap_bytes, bytes;
    int64_t *packed_source; // at the start of the memory: which weights `packed` holds, or -1
} vg_winograd_scratch;

// Without `memory` it gives the sizes, and with it the places of all but the levels.
vg_winograd_scratch vg_winograd_scratch_in(const vg_winograd_blocking *blocking, char *memory);

// Places the levels for one piece, and returns their size. But for the weight gradient, what is written takes
// the place of what was read.
int64_t vg_arrange_levels(const vg_winograd_blocking *blocking, const vg_tiling *tiling,
                          vg_winograd_scratch *scratch);

// One operand of a task: which of its channels, and how it is transformed.
typedef struct vg_side {
    const vg_volumes *volumes;
    int64_t first_channel, channels, pitch;
    vg_transform_kind kind;
    const vg_levels *levels;
} vg_side;

// From the volumes to the planes at each point, and back.
void vg_load_planes(const vg_winograd_blocking *blocking, const vg_tiling *tiling, const vg_side *side);
void vg_store_planes(const vg_winograd_blocking *blocking, const vg_tiling *tiling, const vg_side *side,
                     const char *bias, bool accumulate);

// Lists the memory that either of them will touch.
void vg_prefetch_planes(const vg_winograd_blocking *blocking, const vg_tiling *tiling, const vg_side *side,
                        vg_prefetch_list *list);

// Transforms along H or W, between slot `point` of the level above and that axis's slots.
void vg_cross_axis(const vg_winograd_blocking *blocking, const vg_tiling *tiling, const vg_side *side, int axis,
                   int point);

// That transform, without running it.
vg_transform vg_axis_transform(const vg_winograd_blocking *blocking, const vg_tiling *tiling,
                               const vg_side *side, int axis, int point);

// Slot `point` of the rows, as vg_row_convolution takes it.
vg_grid vg_rows_at(const vg_winograd_blocking *blocking, const vg_tiling *tiling, const vg_side *side,
                   int point);

// vg_cross_axis for weights or their gradient, on any axis, where `plain` is the slot above.
void vg_cross_filters(const vg_winograd_blocking *blocking, const vg_tiling *tiling,
                      const vg_winograd_scratch *scratch, vg_transform_kind kind, int axis, char *plain);

#endif
