// The volume is cut into bands, one to a task. A first sweep counts each class's voxels and surface voxels in
// each band. That tells each band where its part of every list begins, and a second sweep fills the lists in.
#include "metrics/surfaces.h"

#include "core/host_values.h"
#include "core/options.h"
#include "metrics/runs.h"

enum { MOST_BANDS = 64, LEAST_BAND_VOXELS = 1 << 16 };

typedef struct sweep {
    const uint8_t *const *masks;
    const int64_t *size; // NULL if no surfaces are wanted
    int64_t voxels, band_voxels;
    vg_class_census *bands; // [bands, VG_MAX_CLASSES]
} sweep;

static void count_overlap(const uint8_t *const masks[2], int64_t start, int64_t end, vg_class_census *classes) {
    while (start < end) {
        uint8_t label = masks[0][start];
        int64_t run_end = vg_run_end(masks[0], start, end);
        classes[label].voxels[0] += run_end - start;
        for (int64_t next; start < run_end; start = next) {
            next = vg_run_end(masks[1], start, run_end);
            classes[masks[1][start]].voxels[1] += next - start;
            if (masks[1][start] == label) classes[label].shared += next - start;
        }
    }
}

// Counts the surface voxels of a row, and lists them for the classes that have a list.
static void trace_row(const sweep *job, int mask, int64_t row, vg_class_census *classes) {
    const int64_t height = job->size[1], width = job->size[2], z = row / height, y = row % height;
    const int64_t plane = height * width;
    const uint8_t *voxels = job->masks[mask] + row * width;
    const bool on_border = z == 0 || z == job->size[0] - 1 || y == 0 || y == height - 1;
    for (int64_t start = 0, end; start < width; start = end) {
        end = vg_run_end(voxels, start, width);
        const uint8_t label = voxels[start];
        if (label == 0) continue;
        vg_point *list = classes[label].surface[mask];
        int64_t count = classes[label].surface_count[mask];
        for (int64_t x = start; x < end; x++) {
            const uint8_t *at = voxels + x;
            if (!on_border && x > start && x < end - 1) {
                if (x + 8 < end) {
                    uint64_t own = vg_eight_voxels(at);
                    if (own == vg_eight_voxels(at - width) && own == vg_eight_voxels(at + width) &&
                        own == vg_eight_voxels(at - plane) && own == vg_eight_voxels(at + plane)) {
                        x += 7;
                        continue;
                    }
                }
                if (at[-width] == label && at[width] == label && at[-plane] == label && at[plane] == label)
                    continue;
            }
            if (list) list[count] = (vg_point){{(int32_t)z, (int32_t)y, (int32_t)x}};
            count++;
        }
        classes[label].surface_count[mask] = count;
    }
}

static void trace_band(const void *shared, int64_t band, int thread) {
    (void)thread;
    const sweep *job = shared;
    int64_t start = band * job->band_voxels, end = vg_min(start + job->band_voxels, job->voxels);
    for (int mask = 0; mask < 2; mask++)
        for (int64_t row = start / job->size[2]; row < end / job->size[2]; row++)
            trace_row(job, mask, row, job->bands + band * VG_MAX_CLASSES);
}

static void count_band(const void *shared, int64_t band, int thread) {
    const sweep *job = shared;
    int64_t start = band * job->band_voxels;
    count_overlap(job->masks, start, vg_min(start + job->band_voxels, job->voxels),
                  job->bands + band * VG_MAX_CLASSES);
    if (job->size) trace_band(job, band, thread);
}

static void add_band(vg_class_census *totals, const vg_class_census *band) {
    for (int label = 0; label < VG_MAX_CLASSES; label++) {
        totals[label].shared += band[label].shared;
        for (int mask = 0; mask < 2; mask++) {
            totals[label].voxels[mask] += band[label].voxels[mask];
            totals[label].surface_count[mask] += band[label].surface_count[mask];
        }
    }
}

// Makes a class's two lists, and sets each band to the start of its part of them.
static void share_out_lists(vg_context *ctx, const char *caller, vg_class_census *total,
                            vg_class_census *in_band, int64_t bands) {
    for (int mask = 0; mask < 2; mask++) {
        vg_point *next = total->surface[mask] =
            vg_scratch(ctx, caller, total->surface_count[mask], sizeof *next);
        for (int64_t band = 0; next && band < bands; band++) {
            vg_class_census *part = in_band + band * VG_MAX_CLASSES;
            part->surface[mask] = next;
            next += part->surface_count[mask];
            part->surface_count[mask] = 0;
        }
    }
}

vg_class_census *vg_take_census(vg_context *ctx, const char *caller, const uint8_t *const masks[2],
                                const vg_shape *shape, bool with_surfaces) {
    sweep job = {masks, with_surfaces ? shape->dims : NULL, .voxels = vg_shape_numel(shape)};
    vg_class_census *totals = vg_scratch(ctx, caller, VG_MAX_CLASSES, sizeof *totals);
    if (job.voxels == 0) return totals;
    for (int axis = 0; with_surfaces && axis < 3; axis++)
        vg_check_int(ctx, caller, "a side of the masks", shape->dims[axis], 1, INT32_MAX);
    job.band_voxels = vg_round_up(vg_max(vg_ceil_div(job.voxels, MOST_BANDS), LEAST_BAND_VOXELS),
                                  with_surfaces ? shape->dims[2] : 1);
    int64_t bands = vg_ceil_div(job.voxels, job.band_voxels);
    job.bands = vg_scratch(ctx, caller, bands * VG_MAX_CLASSES, sizeof *job.bands);
    if (!totals || !job.bands) return NULL;
    vg_parallel(ctx, bands, count_band, &job);
    for (int64_t band = 0; band < bands; band++) add_band(totals, job.bands + band * VG_MAX_CLASSES);
    if (!with_surfaces) return totals;
    for (int label = 1; label < VG_MAX_CLASSES; label++)
        if (totals[label].voxels[0] && totals[label].voxels[1])
            share_out_lists(ctx, caller, &totals[label], &job.bands[label], bands);
    if (!vg_ok(ctx)) return NULL;
    vg_parallel(ctx, bands, trace_band, &job);
    return totals;
}
