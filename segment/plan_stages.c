#include "segment/plan_stages.h"

#include <math.h>

#include "core/arithmetic.h"

enum { SMALLEST_SIDE = 4, MOST_WIDTH = 320 };

// A stage's volume. An axis of one voxel, as in a 2D image, takes no part.
typedef struct grid {
    int64_t size[3];
    double spacing[3];
} grid;

// Marks the `candidates` whose voxels are under twice as long as the finest of them, and returns how many.
static int finest_axes(const grid *at, const bool candidates[3], bool finest[3]) {
    double least = INFINITY;
    int count = 0;
    for (int axis = 0; axis < 3; axis++)
        if (candidates[axis]) least = fmin(least, at->spacing[axis]);
    for (int axis = 0; axis < 3; axis++)
        count += finest[axis] = candidates[axis] && at->spacing[axis] / least < 2;
    return count;
}

// False if there is no further stage. One that halves a single axis is worth having only if that is long.
static bool axes_to_halve(const grid *at, bool only_even, bool halves[3]) {
    bool can[3];
    for (int axis = 0; axis < 3; axis++)
        can[axis] = at->size[axis] >= 2 * (int64_t)SMALLEST_SIDE && !(only_even && at->size[axis] % 2);
    const int count = finest_axes(at, can, halves);
    for (int axis = 0; axis < 3 && count == 1; axis++)
        if (halves[axis]) return at->size[axis] >= 3 * (int64_t)SMALLEST_SIDE;
    return count > 0;
}

static bool choose_axes(const grid *at, bool is_fixed, bool halves[3]) {
    if (!axes_to_halve(at, false, halves)) return false;
    for (int axis = 0; axis < 3 && is_fixed; axis++)
        if (halves[axis] && at->size[axis] % 2) return axes_to_halve(at, true, halves);
    return true;
}

vg_stage_table vg_choose_stages(const int64_t patch[3], const vg_stage_wishes *wishes) {
    static const int64_t residual_blocks[] = {1, 3, 4, 6};
    const bool is_long[3] = {patch[0] > 1, patch[1] > 1, patch[2] > 1};
    grid at = {{patch[0], patch[1], patch[2]}, {wishes->spacing[0], wishes->spacing[1], wishes->spacing[2]}};
    vg_stage_table table = {.multiple = {1, 1, 1}};
    bool halved[3] = {false}, reaches[3] = {false};
    for (bool has_next = true; has_next; table.count++) {
        vg_unet_stage *stage = &table.stages[table.count];
        stage->width = vg_min(wishes->width << table.count, vg_max(wishes->width, MOST_WIDTH));
        stage->encoder_depth = wishes->residual ? residual_blocks[vg_min(table.count, 3)] : 2;
        stage->decoder_depth = wishes->residual ? 1 : 2;
        for (int axis = 0; axis < 3; axis++) {
            table.multiple[axis] *= stage->stride[axis] = 1 + halved[axis];
            at.size[axis] = vg_ceil_div(at.size[axis], stage->stride[axis]);
            at.spacing[axis] *= (double)stage->stride[axis];
        }
        bool is_fine[3];
        finest_axes(&at, is_long, is_fine);
        has_next = table.count + 1 < wishes->most_stages && choose_axes(&at, wishes->is_fixed, halved);
        for (int axis = 0; axis < 3; axis++) {
            reaches[axis] |= is_fine[axis] || (!has_next && is_long[axis]);
            stage->kernel_size[axis] = reaches[axis] ? 3 : 1;
        }
    }
    return table;
}

bool vg_are_uniform_stages(const vg_stage_table *table) {
    for (int64_t i = 0; i < table->count; i++) {
        const vg_unet_stage *stage = &table->stages[i];
        if (vg_volume(stage->kernel_size) != 27 || vg_volume(stage->stride) != (i ? 8 : 1) ||
            stage->width != table->stages[0].width << i)
            return false;
    }
    return true;
}
