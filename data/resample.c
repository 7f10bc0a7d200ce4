// Interpolation along one axis is a banded matrix: each new voxel is a weighted sum of a few neighbouring old
// ones. The nearest neighbour has one weight and linear interpolation two. A cubic spline through the voxels,
// which SciPy finds by a recursive filter over the whole line, has weights that fall by a factor of 3.7 a
// voxel, so 24 of them give it to a millionth.
//
// The three matrices are applied in turn, along the scan's own axes so that memory is read in order: each plane
// along H and then W while it is in the cache, and the small planes that result along D. Only the last step
// puts the axes in the model's order.
#include "data/resample.h"

#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/context.h"
#include "core/host_values.h"
#include "data/normalize.h"

enum { SPLINE_TAPS = 24, LANES = 4 };

// ---- One axis ----

typedef struct filter {
    int64_t count, taps; // new voxels, and weights for each
    int64_t *firsts;     // the old voxel that each one's weights start at
    float *weights;      // [count, taps]
    int64_t stride;      // of the new voxels in the image
} filter;

static double b_spline(double distance) {
    double t = fabs(distance);
    return t < 1 ? (4 - 3 * t * t * (2 - t)) / 6 : t < 2 ? (2 - t) * (2 - t) * (2 - t) / 6 : 0;
}

// The cubic spline that is 1 at voxel 0 and 0 at all others.
static double cardinal_spline(double distance) {
    double sum = 0;
    for (int k = (int)floor(distance) - 1; k <= (int)floor(distance) + 2; k++)
        sum += sqrt(3) * pow(sqrt(3) - 2, k < 0 ? -k : k) * b_spline(distance - k);
    return sum;
}

// The weights of new voxel `index` along the model's axis, from the old voxel that it returns on. They may
// reach beyond the scan.
static int64_t weights_of(const vg_model_grid *grid, int axis, int64_t index, int64_t taps, double *weights) {
    const int64_t count = grid->size[axis], old_count = grid->scan_size[axis];
    if (taps < SPLINE_TAPS) {
        vg_tap tap = vg_tap_between(index, count, old_count, axis == grid->nearest_axis);
        weights[0] = tap.weights[0];
        weights[1] = tap.weights[1];
        return tap.offsets[0];
    }
    double position = ((double)index + 0.5) * (double)old_count / (double)count - 0.5;
    int64_t first = (int64_t)floor(position) + 1 - SPLINE_TAPS / 2;
    for (int64_t k = 0; k < taps; k++) weights[k] = cardinal_spline(position - (double)(first + k));
    return first;
}

// Beyond its ends, a line goes on with its end voxels.
static filter make_filter(vg_context *ctx, const char *caller, const vg_model_grid *grid, int axis,
                          bool cubic) {
    const int64_t count = grid->size[axis], old_count = grid->scan_size[axis];
    const int64_t taps = count == old_count || axis == grid->nearest_axis ? 1 : cubic ? SPLINE_TAPS : 2;
    const bool backwards = grid->scan_strides[axis] < 0;
    filter made = {.count = count, .taps = vg_min(taps, old_count), .stride = 1};
    for (int later = axis + 1; later < 3; later++) made.stride *= grid->size[later];
    made.firsts = vg_scratch(ctx, caller, count, sizeof *made.firsts);
    made.weights = vg_scratch(ctx, caller, count * made.taps, sizeof *made.weights);
    for (int64_t i = 0; made.weights && i < count; i++) {
        double weights[SPLINE_TAPS];
        int64_t first = weights_of(grid, axis, i, taps, weights);
        if (backwards) first = old_count - first - taps;
        made.firsts[i] = vg_clamp_int(first, 0, old_count - made.taps);
        for (int64_t k = 0; k < taps; k++)
            made.weights[i * made.taps + vg_clamp_int(first + k, 0, old_count - 1) - made.firsts[i]] +=
                (float)weights[backwards ? taps - 1 - k : k];
    }
    return made;
}

// New row `index` from old rows that lie `stride` apart.
static void filter_rows(const filter *along, int64_t index, const float *rows, int64_t stride, int64_t width,
                        float *restrict result) {
    const float *weights = along->weights + index * along->taps, *row = rows + along->firsts[index] * stride;
    int64_t k = 0;
    memset(result, 0, (size_t)width * sizeof *result);
    for (; k + LANES <= along->taps; k += LANES, row += LANES * stride)
        for (int64_t x = 0; x < width; x++)
            result[x] += (weights[k] * row[x] + weights[k + 1] * row[stride + x]) +
                         (weights[k + 2] * row[2 * stride + x] + weights[k + 3] * row[3 * stride + x]);
    for (; k < along->taps; k++, row += stride)
        for (int64_t x = 0; x < width; x++) result[x] += weights[k] * row[x];
}

static void filter_within_row(const filter *along, const float *row, float *restrict result) {
    for (int64_t i = 0; i < along->count; i++) {
        const float *weights = along->weights + i * along->taps, *values = row + along->firsts[i];
        float sums[LANES] = {0};
        int64_t k = 0;
        for (; k + LANES <= along->taps; k += LANES)
            for (int lane = 0; lane < LANES; lane++) sums[lane] += weights[k + lane] * values[k + lane];
        float sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
        for (; k < along->taps; k++) sum += weights[k] * values[k];
        result[i] = sum;
    }
}

// ---- One channel ----

typedef struct range {
    float low, high;
} range;

// All triples are along the scan's axes.
typedef struct resampling {
    const vg_voxels *voxels;
    const vg_box *box;
    filter filters[3];
    int64_t channel;
    const vg_channel_scaling *scaling;
    bool normalises_first;
    // A spline overshoots at edges, so nnU-Net clips it to the range of the values that it came from. If slices
    // are resampled singly, each has a range of its own.
    range *ranges;  // [threads, slices]; NULL if there is no spline
    int slice_axis; // -1 if the whole scan is one slice
    int64_t slices;
    float *scratch; // for each thread: an old plane, an old row and a new row
    float *planes;  // the new ones, before the pass along D; NULL if each goes straight to the image
    float *image;
} resampling;

static int64_t scratch_values(const resampling *job) {
    return (job->box->size[1] + 1) * job->box->size[2] + job->filters[2].count;
}

static range joined(range a, range b) {
    return (range){b.low < a.low ? b.low : a.low, b.high > a.high ? b.high : a.high};
}

static void note_range(const resampling *job, const float *row, int64_t z, int64_t y, int thread) {
    range *ranges = job->ranges + thread * job->slices;
    const int64_t width = job->box->size[2];
    if (job->slice_axis == 2) {
        for (int64_t x = 0; x < width; x++) ranges[x] = joined(ranges[x], (range){row[x], row[x]});
        return;
    }
    range *slice = ranges + (job->slice_axis < 0 ? 0 : job->slice_axis ? y : z), found = *slice;
    for (int64_t x = 0; x < width; x++) found = joined(found, (range){row[x], row[x]});
    *slice = found;
}

static void clip_row(const resampling *job, float *row, int64_t z, int64_t y) {
    for (int64_t x = 0; x < job->filters[2].count; x++) {
        const int64_t at[3] = {z, y, x};
        range limits =
            job->ranges[job->slice_axis < 0 ? 0 : job->filters[job->slice_axis].firsts[at[job->slice_axis]]];
        row[x] = row[x] < limits.low ? limits.low : row[x] > limits.high ? limits.high : row[x];
    }
}

static void finish_row(const resampling *job, float *row, int64_t z, int64_t y) {
    const filter *filters = job->filters;
    if (job->ranges) clip_row(job, row, z, y);
    if (!job->normalises_first) vg_normalize_row(job->scaling, row, filters[2].count, 0);
    float *to = job->image + z * filters[0].stride + y * filters[1].stride;
    for (int64_t x = 0; x < filters[2].count; x++) to[x * filters[2].stride] = row[x];
}

static void resample_plane(const void *argument, int64_t index, int thread) {
    const resampling *job = argument;
    const filter *filters = job->filters;
    const int64_t height = job->box->size[1], width = job->box->size[2];
    const int64_t z = job->planes ? index : filters[0].firsts[index];
    float *plane = job->scratch + thread * scratch_values(job), *row = plane + height * width;
    for (int64_t y = 0; y < height; y++) {
        vg_load_row(job->voxels, job->channel, job->box, z, y, plane + y * width);
        if (job->normalises_first)
            vg_normalize_row(job->scaling, plane + y * width, width, (z * height + y) * width);
        if (job->ranges) note_range(job, plane + y * width, z, y, thread);
    }
    for (int64_t y = 0; y < filters[1].count; y++) {
        float *result = job->planes ? job->planes + (z * filters[1].count + y) * filters[2].count : row + width;
        filter_rows(&filters[1], y, plane, width, width, row);
        filter_within_row(&filters[2], row, result);
        if (!job->planes) finish_row(job, result, index, y);
    }
}

static void resample_depth(const void *argument, int64_t z, int thread) {
    const resampling *job = argument;
    const int64_t height = job->filters[1].count, width = job->filters[2].count;
    float *row = job->scratch + thread * scratch_values(job);
    for (int64_t y = 0; y < height; y++) {
        filter_rows(&job->filters[0], z, job->planes + y * width, height * width, width, row);
        finish_row(job, row, z, y);
    }
}

static void resample_channel(vg_context *ctx, const resampling *job) {
    const int64_t ranges = job->ranges ? ctx->thread_count * job->slices : 0;
    for (int64_t i = 0; i < ranges; i++) job->ranges[i] = (range){INFINITY, -INFINITY};
    vg_parallel(ctx, job->planes ? job->box->size[0] : job->filters[0].count, resample_plane, job);
    for (int64_t i = job->slices; i < ranges; i++)
        job->ranges[i % job->slices] = joined(job->ranges[i % job->slices], job->ranges[i]);
    if (job->planes) vg_parallel(ctx, job->filters[0].count, resample_depth, job);
}

bool vg_resample_image(vg_context *ctx, const char *caller, const vg_voxels *voxels,
                       const vg_preprocessing *steps, const vg_model_grid *grid, float *image) {
    if (!vg_ok(ctx)) return false;
    vg_scope scope = vg_scope_begin(ctx);
    const bool is_nnunet = steps->convention == VG_CONVENTION_NNUNET;
    resampling job = {.voxels = voxels, .box = &grid->box, .slice_axis = -1, .slices = 1};
    for (int axis = 0; axis < 3; axis++)
        job.filters[grid->scan_axes[axis]] = make_filter(ctx, caller, grid, axis, is_nnunet);
    if (grid->nearest_axis >= 0) {
        job.slice_axis = grid->scan_axes[grid->nearest_axis];
        job.slices = grid->box.size[job.slice_axis];
    }
    if (is_nnunet && grid->resampled)
        job.ranges = vg_scratch(ctx, caller, ctx->thread_count * job.slices, sizeof *job.ranges);
    if (job.ranges || job.filters[0].taps > 1)
        job.planes = vg_host_data(vg_host_tensor(
            ctx, caller, VG_F32, VG_SHAPE(grid->box.size[0], job.filters[1].count, job.filters[2].count)));
    job.scratch = vg_scratch(ctx, caller, ctx->thread_count * scratch_values(&job), sizeof *job.scratch);
    const vg_channel_scaling *scalings = vg_choose_scalings(ctx, caller, voxels, &grid->box, steps);
    for (; scalings && job.channel < voxels->channels; job.channel++) {
        job.scaling = &scalings[job.channel];
        job.normalises_first = is_nnunet || job.scaling->mask; // a mask lies on the scan's grid
        job.image = image + job.channel * vg_volume(grid->size);
        resample_channel(ctx, &job);
    }
    vg_scope_end(scope);
    return vg_ok(ctx);
}

// ---- Labels ----

bool vg_resample_labels(vg_context *ctx, const char *caller, const uint8_t *labels, const vg_model_grid *grid,
                        uint8_t *resampled) {
    vg_scope scope = vg_scope_begin(ctx);
    const int64_t *size = grid->size;
    vg_tap *taps[3];
    for (int axis = 0; axis < 3; axis++) {
        taps[axis] = vg_scratch(ctx, caller, size[axis], sizeof *taps[axis]);
        for (int64_t i = 0; taps[axis] && i < size[axis]; i++) {
            taps[axis][i] = vg_tap_between(i, size[axis], grid->scan_size[axis], axis == grid->nearest_axis);
            for (int side = 0; side < 2; side++) taps[axis][i].offsets[side] *= grid->scan_strides[axis];
        }
    }
    labels += grid->scan_origin;
    for (const vg_tap *d = taps[0]; taps[2] && d < taps[0] + size[0]; d++)
        for (const vg_tap *h = taps[1]; h < taps[1] + size[1]; h++)
            for (const vg_tap *w = taps[2]; w < taps[2] + size[2]; w++) {
                if (grid->resampled) {
                    vg_cell cell = vg_cell_of(d, h, w);
                    *resampled++ = vg_cell_label(&cell, labels);
                } else {
                    *resampled++ = labels[d->offsets[0] + h->offsets[0] + w->offsets[0]];
                }
            }
    vg_scope_end(scope);
    return vg_ok(ctx);
}
