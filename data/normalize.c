#include "data/normalize.h"

#include <math.h>

#include "core/arithmetic.h"
#include "core/context.h"
#include "core/host_values.h"

// The sums are of the distances from a centre.
typedef struct moments {
    double count, sum, squares;
    float low, high;
} moments;

static const moments no_moments = {.low = INFINITY, .high = -INFINITY};

// Each plane is summed alone, so the rounding is the same for any number of threads.
typedef struct measuring {
    const vg_voxels *voxels;
    const vg_box *box;
    int64_t channel;
    const vg_channel_scaling *scaling; // says which voxels count
    double centre;
    float *rows; // one for each thread
    moments *planes;
} measuring;

static void measure_plane(const void *argument, int64_t z, int thread) {
    const measuring *job = argument;
    const int64_t height = job->box->size[1], width = job->box->size[2];
    const uint8_t *mask = job->scaling->mask;
    float *row = job->rows + thread * width;
    moments found = no_moments;
    for (int64_t y = 0; y < height; y++) {
        vg_load_row(job->voxels, job->channel, job->box, z, y, row);
        for (int64_t x = 0; x < width; x++) {
            if (mask ? !mask[(z * height + y) * width + x] : job->scaling->keeps_zeros && row[x] == 0) continue;
            double distance = row[x] - job->centre;
            found.count++;
            found.sum += distance;
            found.squares += distance * distance;
            found.low = row[x] < found.low ? row[x] : found.low;
            found.high = row[x] > found.high ? row[x] : found.high;
        }
    }
    job->planes[z] = found;
}

static moments measure(vg_context *ctx, measuring *job, double centre) {
    job->centre = centre;
    vg_parallel(ctx, job->box->size[0], measure_plane, job);
    moments all = no_moments;
    for (const moments *plane = job->planes; plane < job->planes + job->box->size[0]; plane++)
        all = (moments){all.count + plane->count, all.sum + plane->sum, all.squares + plane->squares,
                        fminf(all.low, plane->low), fmaxf(all.high, plane->high)};
    return all;
}

static vg_intensity_window z_score(vg_context *ctx, measuring *job) {
    moments first = measure(ctx, job, 0);
    double mean = first.sum / fmax(first.count, 1), squares = measure(ctx, job, mean).squares;
    return (vg_intensity_window){-INFINITY, INFINITY, mean, squares > 0 ? sqrt(squares / first.count) : 1};
}

static vg_intensity_window min_max(vg_context *ctx, measuring *job) {
    moments all = measure(ctx, job, 0);
    return (vg_intensity_window){all.low, all.high, all.low,
                                 all.high > all.low ? (double)all.high - all.low : 1};
}

static vg_intensity_window filled_in(vg_intensity_window window) {
    if (window.deviation > 0) return window;
    return (vg_intensity_window){window.low, window.high, (window.low + window.high) / 2,
                                 (window.high - window.low) / 2};
}

const vg_channel_scaling *vg_choose_scalings(vg_context *ctx, const char *caller, const vg_voxels *voxels,
                                             const vg_box *box, const vg_preprocessing *steps) {
    measuring job = {.voxels = voxels, .box = box};
    job.rows = vg_scratch(ctx, caller, ctx->thread_count * box->size[2], sizeof *job.rows);
    job.planes = vg_scratch(ctx, caller, box->size[0], sizeof *job.planes);
    vg_channel_scaling *scalings = vg_scratch(ctx, caller, voxels->channels, sizeof *scalings);
    const uint8_t *mask = NULL;
    for (int64_t c = 0; scalings && c < voxels->channels && vg_ok(ctx); c++) {
        vg_channel_scaling *scaling = &scalings[c];
        vg_normalization kind = vg_channel_normalization(steps, c);
        job.channel = c;
        job.scaling = scaling;
        if (c < VG_MAX_WINDOWS && vg_window_is_set(&steps->windows[c])) {
            scaling->window = filled_in(steps->windows[c]);
        } else if (kind == VG_NORMALIZE_NONE) {
            scaling->window = (vg_intensity_window){-INFINITY, INFINITY, 0, 1};
        } else if (kind == VG_NORMALIZE_MIN_MAX) {
            scaling->window = min_max(ctx, &job);
        } else {
            if (kind == VG_NORMALIZE_MASKED_Z_SCORE)
                scaling->mask = mask = mask ? mask : vg_nonzero_mask(ctx, caller, voxels, box);
            scaling->keeps_zeros = kind == VG_NORMALIZE_NONZERO_Z_SCORE;
            scaling->window = z_score(ctx, &job);
        }
    }
    return vg_ok(ctx) ? scalings : NULL;
}

static inline float scaled(vg_intensity_window window, double value) {
    value = value < window.low ? window.low : value;
    value = value > window.high ? window.high : value;
    return (float)((value - window.mean) / window.deviation);
}

void vg_normalize_row(const vg_channel_scaling *scaling, float *row, int64_t count, int64_t first) {
    const vg_intensity_window window = scaling->window;
    if (scaling->mask)
        for (int64_t x = 0; x < count; x++) row[x] = scaling->mask[first + x] ? scaled(window, row[x]) : 0;
    else if (scaling->keeps_zeros)
        for (int64_t x = 0; x < count; x++) row[x] = row[x] != 0 ? scaled(window, row[x]) : 0;
    else
        for (int64_t x = 0; x < count; x++) row[x] = scaled(window, row[x]);
}
