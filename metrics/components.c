// Each row of a mask is cut into runs, and runs that touch in neighbouring rows are joined by union-find. The
// memory is 16 bytes a run rather than a label a voxel, and a long, winding component needs no stack.
//
// The caller says which values belong together by giving each a group. Voxels of group 0 are left out.
#include "metrics/components.h"

#include "core/host_values.h"
#include "core/options.h"
#include "metrics/runs.h"
#include "voxgrad/metrics.h"

typedef struct run {
    int32_t start, end; // along W
    int64_t parent;     // another run of the component; in its root, minus the component's number of voxels
} run;

typedef struct components {
    const uint8_t *mask;
    const int64_t *size;
    uint8_t groups[VG_MAX_CLASSES]; // by a voxel's value
    int64_t *first_runs;            // of each row, and then the number of runs
    run *runs;                      // with room for one more
} components;

// Counts a row's runs, and stores them unless `runs` is NULL.
static int64_t cut_row(const components *found, int64_t row, run *runs) {
    int64_t width = found->size[2], count = 0;
    const uint8_t *voxels = found->mask + row * width;
    for (int64_t start = 0, end; start < width; start = end) {
        uint8_t group = found->groups[voxels[start]];
        end = vg_run_end(voxels, start, width);
        while (end < width && found->groups[voxels[end]] == group) end = vg_run_end(voxels, end, width);
        if (group && runs) runs[count] = (run){(int32_t)start, (int32_t)end, start - end};
        count += group != 0;
    }
    return count;
}

static void count_slice(const void *job, int64_t z, int thread) {
    (void)thread;
    const components *found = job;
    for (int64_t row = z * found->size[1]; row < (z + 1) * found->size[1]; row++)
        found->first_runs[row + 1] = cut_row(found, row, NULL);
}

static void cut_slice(const void *job, int64_t z, int thread) {
    (void)thread;
    const components *found = job;
    for (int64_t row = z * found->size[1]; row < (z + 1) * found->size[1]; row++)
        cut_row(found, row, found->runs + found->first_runs[row]);
}

// Halves the path on the way, so that later searches are short.
static int64_t root_of(run *runs, int64_t index) {
    while (runs[index].parent >= 0) {
        int64_t above = runs[runs[index].parent].parent;
        if (above >= 0) runs[index].parent = above;
        index = runs[index].parent;
    }
    return index;
}

// The smaller component goes under the larger, which keeps the trees flat.
static void join(run *runs, int64_t first, int64_t second) {
    int64_t a = root_of(runs, first), b = root_of(runs, second);
    if (a == b) return;
    int64_t larger = runs[a].parent <= runs[b].parent ? a : b, smaller = a + b - larger;
    runs[larger].parent += runs[smaller].parent;
    runs[smaller].parent = larger;
}

static uint8_t group_of(const components *found, int64_t row, int64_t index) {
    return found->groups[found->mask[row * found->size[2] + found->runs[index].start]];
}

// With a `reach` of 1, runs also touch if one ends just where the other starts.
static void join_rows(const components *found, int64_t row, int64_t other, int64_t reach) {
    run *runs = found->runs;
    int64_t first = found->first_runs[other], last = found->first_runs[other + 1];
    for (int64_t i = found->first_runs[row]; i < found->first_runs[row + 1]; i++) {
        while (first < last && runs[first].end + reach <= runs[i].start) first++;
        for (int64_t j = first; j < last && runs[j].start < runs[i].end + reach; j++)
            if (group_of(found, row, i) == group_of(found, other, j)) join(runs, i, j);
    }
}

// Voxels are neighbours across a face, and if `diagonals` also across an edge or a corner. The mask must not be
// empty. The memory belongs to the current scope.
static bool find_components(vg_context *ctx, const char *caller, components *found, bool diagonals) {
    int64_t depth = found->size[0], height = found->size[1], rows = depth * height, reach = diagonals;
    if (!vg_check_int(ctx, caller, "the mask's width", found->size[2], 1, INT32_MAX)) return false;
    found->first_runs = vg_scratch(ctx, caller, rows + 1, sizeof *found->first_runs);
    if (!found->first_runs) return false;
    vg_parallel(ctx, depth, count_slice, found);
    for (int64_t row = 0; row < rows; row++) found->first_runs[row + 1] += found->first_runs[row];
    found->runs = vg_scratch(ctx, caller, found->first_runs[rows] + 1, sizeof *found->runs);
    if (!found->runs) return false;
    vg_parallel(ctx, depth, cut_slice, found);
    for (int64_t row = 0; row < rows; row++) {
        int64_t z = row / height, y = row % height;
        if (y > 0) join_rows(found, row, row - 1, reach);
        for (int64_t other = vg_max(y - reach, 0); z > 0 && other <= vg_min(y + reach, height - 1); other++)
            join_rows(found, row, (z - 1) * height + other, reach);
    }
    return true;
}

// Sets to `value` all of each group but the component whose root is `kept[group]`.
static void erase_others(const components *found, const int64_t *kept, uint8_t *mask, uint8_t value) {
    run *runs = found->runs;
    for (int64_t row = 0; row < found->size[0] * found->size[1]; row++)
        for (int64_t i = found->first_runs[row]; i < found->first_runs[row + 1]; i++)
            if (root_of(runs, i) != kept[group_of(found, row, i)])
                memset(mask + row * found->size[2] + runs[i].start, value,
                       (size_t)(runs[i].end - runs[i].start));
}

// The spare run stands for all that is outside the volume. Returns the root of its component.
static int64_t join_to_outside(const components *found) {
    const int64_t *size = found->size;
    int64_t rows = size[0] * size[1], outside = found->first_runs[rows];
    found->runs[outside].parent = -1;
    for (int64_t row = 0; row < rows; row++) {
        int64_t z = row / size[1], y = row % size[1];
        bool on_border = z == 0 || z == size[0] - 1 || y == 0 || y == size[1] - 1;
        for (int64_t i = found->first_runs[row]; i < found->first_runs[row + 1]; i++)
            if (on_border || found->runs[i].start == 0 || found->runs[i].end == size[2])
                join(found->runs, outside, i);
    }
    return root_of(found->runs, outside);
}

bool vg_fill_holes(vg_context *ctx, const char *caller, uint8_t *mask, const int64_t size[3]) {
    vg_scope scope = vg_scope_begin(ctx);
    components zeros = {mask, size, .groups = {[0] = 1}};
    if (vg_volume(size) > 0 && find_components(ctx, caller, &zeros, false))
        erase_others(&zeros, (int64_t[]){[1] = join_to_outside(&zeros)}, mask, 1);
    vg_scope_end(scope);
    return vg_ok(ctx);
}

// Runs are in the order of their voxels, so of equal components the one that starts first is met first.
static void find_largest(const components *found, int64_t roots[VG_MAX_CLASSES]) {
    int64_t voxels[VG_MAX_CLASSES] = {0};
    for (int64_t row = 0; row < found->size[0] * found->size[1]; row++)
        for (int64_t i = found->first_runs[row]; i < found->first_runs[row + 1]; i++) {
            int64_t root = root_of(found->runs, i), group = group_of(found, row, i);
            if (-found->runs[root].parent <= voxels[group]) continue;
            voxels[group] = -found->runs[root].parent;
            roots[group] = root;
        }
}

vg_tensor vg_keep_largest_components(vg_tensor mask, const vg_component_options *options) {
    const char *caller = "keep_largest_components";
    vg_context *ctx = mask.context;
    vg_component_options given = options ? *options : (vg_component_options){0};
    if (!vg_use(ctx, mask, caller, "mask") || !VG_CHECK_RESERVED(ctx, caller, &given))
        return vg_failed_tensor(ctx);
    vg_shape shape = vg_shape_of(mask);
    if (shape.rank != 3)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: the mask must be [D,H,W], but is %s", caller,
                vg_show_shape(&shape).text);
    vg_tensor result = vg_host_tensor(ctx, caller, VG_U8, shape);
    vg_scope scope = vg_scope_begin(ctx);
    components found = {vg_host_data(vg_classes_on_host(ctx, caller, "label", mask, VG_MAX_CLASSES)),
                        .size = shape.dims};
    for (int label = 1; label < VG_MAX_CLASSES; label++)
        found.groups[label] = given.foreground_as_one ? 1 : (uint8_t)label;
    uint8_t *kept = vg_host_data(result);
    if (kept && found.mask && vg_volume(shape.dims) > 0 && find_components(ctx, caller, &found, true)) {
        int64_t largest[VG_MAX_CLASSES] = {0};
        find_largest(&found, largest);
        memcpy(kept, found.mask, (size_t)vg_volume(shape.dims));
        erase_others(&found, largest, kept, 0);
    }
    vg_scope_end(scope);
    if (vg_ok(ctx)) return result;
    vg_release(result);
    return vg_failed_tensor(ctx);
}
