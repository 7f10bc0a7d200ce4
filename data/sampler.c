#include "data/sampler.h"

#include <math.h>
#include <string.h>

#include "core/context.h"
#include "data/dataset.h"
#include "data/interpolation.h"
#include "data/smooth_field.h"

// A step is a stream of the generator, in which each sample has 2^44 draws to itself.
enum { DRAW_BITS = 44 };
enum { DEFORMATION_CELLS = VG_MOST_FIELD_CELLS, SHADING_CELLS = 2, SHIFT_DIVISOR = 16 };

bool vg_check_augmentation(vg_context *ctx, const char *caller, const vg_augmentation *changes) {
    for (int axis = 0; axis < 3; axis++)
        vg_check_real(ctx, caller, "rotation", changes->rotation[axis], VG_NOT_NEGATIVE);
    vg_check_real(ctx, caller, "scaling", changes->scaling, VG_SHARE);
    vg_check_real(ctx, caller, "deformation", changes->deformation, VG_SHARE);
    vg_check_real(ctx, caller, "shading", changes->shading, VG_NOT_NEGATIVE);
    vg_check_real(ctx, caller, "gamma", changes->gamma, VG_NOT_NEGATIVE);
    vg_check_real(ctx, caller, "noise", changes->noise, VG_NOT_NEGATIVE);
    vg_check_real(ctx, caller, "spatial_share", vg_spatial_share(changes), VG_SHARE);
    vg_check_real(ctx, caller, "intensity_share", vg_intensity_share(changes), VG_SHARE);
    return VG_CHECK_RESERVED(ctx, caller, changes);
}

// Voxel v of the patch shows the scan at origin + matrix v + reach bends(v).
typedef struct placement {
    double origin[3], matrix[3][3], reach[3];
    vg_smooth_field bends[3];
    bool is_warped; // otherwise those are whole voxels
} placement;

static double either_way(vg_rng *rng, double most) {
    return most * (2 * vg_rng_uniform(rng) - 1);
}

// A patch stays inside the scan, or around it on an axis where the scan is the smaller.
static void draw_corner(vg_context *ctx, const vg_scan_store *store, const vg_stored_scan *scan,
                        const vg_loader_options *options, vg_rng *rng, int64_t corner[3]) {
    bool on_foreground =
        vg_rng_uniform(rng) < vg_real_option(options->foreground_share, 1.0 / 3) && scan->classes > 0;
    int64_t voxel =
        on_foreground ? vg_store_anchor(ctx, store, scan, vg_rng_int(rng, 0, scan->classes * VG_ANCHORS)) : 0;
    for (int axis = 2; axis >= 0; voxel /= scan->size[axis--]) {
        int64_t side = options->patch[axis], slack = scan->size[axis] - side;
        // Drawing beyond the ends and clamping keeps the scan's borders from being seen too rarely.
        if (slack <= 0)
            corner[axis] = vg_rng_int(rng, slack, 1);
        else if (on_foreground)
            corner[axis] = vg_clamp_int(
                voxel % scan->size[axis] - side / 2 + vg_rng_int(rng, -(side / 4), side / 4 + 1), 0, slack);
        else
            corner[axis] = vg_clamp_int(vg_rng_int(rng, -(slack / 8), slack + slack / 8 + 1), 0, slack);
    }
}

// Turns in millimetres, so that voxels which are not cubes do not shear the anatomy.
static void warp(const vg_augmentation *changes, const double spacing[3], vg_rng *rng, double matrix[3][3]) {
    double scale = pow(1 + changes->scaling, either_way(rng, 1));
    for (int axis = 0; axis < 3; axis++) matrix[axis][axis] *= scale;
    for (int axis = 0; axis < 3; axis++) {
        int a = (axis + 1) % 3, b = (axis + 2) % 3;
        double angle = either_way(rng, changes->rotation[axis] * M_PI / 180), ratio = spacing[b] / spacing[a];
        for (int column = 0; column < 3; column++) {
            double along_a = matrix[a][column], along_b = matrix[b][column];
            matrix[a][column] = cos(angle) * along_a - sin(angle) * along_b * ratio;
            matrix[b][column] = sin(angle) * along_a / ratio + cos(angle) * along_b;
        }
    }
}

static placement draw_placement(const vg_loader_options *options, const vg_stored_scan *scan,
                                const int64_t corner[3], vg_rng *rng) {
    const vg_augmentation *changes = &options->augmentation;
    placement place = {0};
    for (int axis = 0; axis < 3; axis++)
        place.matrix[axis][axis] = vg_rng_uniform(rng) < 0.5 && changes->flips[axis] ? -1 : 1;
    place.is_warped = vg_rng_uniform(rng) < vg_spatial_share(changes) &&
                      changes->scaling + changes->deformation + changes->rotation[0] + changes->rotation[1] +
                              changes->rotation[2] >
                          0;
    if (place.is_warped) warp(changes, scan->spacing, rng, place.matrix);
    for (int axis = 0; axis < 3 && place.is_warped && changes->deformation > 0; axis++) {
        place.reach[axis] = changes->deformation * (double)options->patch[axis];
        vg_draw_smooth_field(&place.bends[axis], DEFORMATION_CELLS, options->patch, rng);
    }
    for (int row = 0; row < 3; row++) {
        place.origin[row] = (double)corner[row] + (double)(options->patch[row] - 1) / 2;
        for (int column = 0; column < 3; column++)
            place.origin[row] -= place.matrix[row][column] * (double)(options->patch[column] - 1) / 2;
    }
    return place;
}

// The planes and rows that the patch can touch, with a voxel to spare for rounding.
static vg_slab slab_under(const placement *place, const int64_t patch[3], const int64_t size[3]) {
    vg_slab slab = {0};
    for (int row = 0; row < 2; row++) {
        double low = place->origin[row] - place->reach[row], high = place->origin[row] + place->reach[row];
        for (int column = 0; column < 3; column++) {
            double reach = place->matrix[row][column] * (double)(patch[column] - 1);
            *(reach < 0 ? &low : &high) += reach;
        }
        slab.first[row] = vg_clamp_int((int64_t)floor(low) - 1, 0, size[row] - 1);
        slab.end[row] = vg_clamp_int((int64_t)floor(high) + 3, slab.first[row] + 1, size[row]);
    }
    return slab;
}

static inline vg_tap tap_at(const vg_slab *slab, int axis, double position) {
    int64_t below = (int64_t)position - (position < 0);
    float beyond = (float)(position - (double)below);
    vg_tap tap;
    for (int side = 0; side < 2; side++) {
        bool inside = below + side >= slab->first[axis] && below + side < slab->end[axis];
        tap.offsets[side] = inside ? (below + side - slab->first[axis]) * slab->strides[axis] : 0;
        tap.weights[side] = !inside ? 0 : side ? beyond : 1 - beyond;
    }
    return tap;
}

// One row of the patch, from the scan's point `start` on. `image` steps by `voxels` from channel to channel.
typedef struct patch_row {
    double start[3];
    vg_smooth_row bends[3];
    int64_t length, channels, voxels;
    float *image;
    uint8_t *labels;
} patch_row;

static void interpolate_row(const vg_slab *slab, const placement *place, const patch_row *row) {
    for (int64_t x = 0; x < row->length; x++) {
        vg_tap taps[3];
        for (int axis = 0; axis < 3; axis++)
            taps[axis] = tap_at(slab, axis,
                                row->start[axis] + place->matrix[axis][2] * (double)x +
                                    place->reach[axis] * vg_smooth_value(&row->bends[axis], x));
        vg_cell cell = vg_cell_of(&taps[0], &taps[1], &taps[2]);
        for (int64_t c = 0; c < row->channels; c++)
            row->image[c * row->voxels + x] = vg_cell_value(&cell, slab->image + c * slab->channel_stride);
        if (row->labels) row->labels[x] = vg_cell_label(&cell, slab->labels);
    }
}

static void copy_row(const vg_slab *slab, const placement *place, const patch_row *row) {
    int64_t offset = 0, step = (int64_t)place->matrix[2][2], from = (int64_t)row->start[2];
    for (int axis = 0; axis < 2; axis++) {
        int64_t at = (int64_t)row->start[axis];
        if (at < slab->first[axis] || at >= slab->end[axis]) return;
        offset += (at - slab->first[axis]) * slab->strides[axis];
    }
    for (int64_t x = 0; x < row->length; x++, from += step) {
        if (from < 0 || from >= slab->end[2]) continue;
        for (int64_t c = 0; c < row->channels; c++)
            row->image[c * row->voxels + x] = slab->image[c * slab->channel_stride + offset + from];
        if (row->labels) row->labels[x] = slab->labels[offset + from];
    }
}

static void cut_patch(const vg_slab *slab, const placement *place, const int64_t patch[3], patch_row row) {
    memset(row.image, 0, (size_t)(row.channels * row.voxels) * sizeof *row.image);
    if (row.labels) memset(row.labels, 0, (size_t)row.voxels);
    for (int64_t z = 0; z < patch[0]; z++)
        for (int64_t y = 0; y < patch[1]; y++) {
            for (int axis = 0; axis < 3; axis++) {
                row.start[axis] = place->origin[axis] + place->matrix[axis][0] * (double)z +
                                  place->matrix[axis][1] * (double)y;
                if (place->reach[axis] > 0) row.bends[axis] = vg_smooth_row_at(&place->bends[axis], z, y);
            }
            (place->is_warped ? interpolate_row : copy_row)(slab, place, &row);
            row.image += row.length;
            if (row.labels) row.labels += row.length;
        }
}

// Bends the values within their range. Zeros stay, so that the padding looks the same in every patch.
static void apply_gamma(float *values, int64_t count, float exponent) {
    float low = values[0], high = low;
    for (int64_t i = 0; i < count; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
    }
    if (!(high > low)) return;
    float range = high - low, moved_zero = low < 0 && high > 0 ? low + range * powf(-low / range, exponent) : 0;
    for (int64_t i = 0; i < count; i++)
        values[i] = low + range * powf((values[i] - low) / range, exponent) - moved_zero;
}

// As an MRI coil's uneven field does. Zeros stay here too.
static void apply_shading(float *values, const int64_t patch[3], float most, vg_rng *rng) {
    vg_smooth_field field;
    vg_draw_smooth_field(&field, SHADING_CELLS, patch, rng);
    for (int64_t z = 0; z < patch[0]; z++)
        for (int64_t y = 0; y < patch[1]; y++, values += patch[2]) {
            vg_smooth_row row = vg_smooth_row_at(&field, z, y);
            for (int64_t x = 0; x < patch[2]; x++)
                values[x] += values[x] != 0 ? most * vg_smooth_value(&row, x) : 0;
        }
}

static void change_intensities(const vg_augmentation *changes, vg_rng *rng, float *image, int64_t channels,
                               const int64_t patch[3]) {
    double share = vg_intensity_share(changes);
    int64_t voxels = vg_volume(patch);
    if (vg_rng_uniform(rng) < share && changes->shading > 0)
        for (int64_t c = 0; c < channels; c++)
            apply_shading(image + c * voxels, patch, (float)changes->shading, rng);
    if (vg_rng_uniform(rng) < share && changes->gamma > 0)
        for (int64_t c = 0; c < channels; c++)
            apply_gamma(image + c * voxels, voxels, (float)pow(1 + changes->gamma, either_way(rng, 1)));
    if (vg_rng_uniform(rng) < share && changes->noise > 0) {
        double deviation = changes->noise * vg_rng_uniform(rng);
        for (int64_t i = 0; i < channels * voxels; i++) image[i] += (float)(deviation * vg_rng_normal(rng));
    }
}

bool vg_draw_sample(vg_context *ctx, vg_scan_store *store, const vg_loader_options *options, int64_t step,
                    int64_t index, float *image, uint8_t *labels) {
    vg_rng rng = {options->seed, (uint64_t)step, (uint64_t)index << DRAW_BITS};
    vg_stored_scan scan;
    if (!vg_store_fetch(ctx, store, vg_rng_int(&rng, 0, vg_dataset_count(store->dataset)), &scan)) return false;
    int64_t corner[3], voxels = vg_volume(options->patch);
    draw_corner(ctx, store, &scan, options, &rng, corner);
    placement place = draw_placement(options, &scan, corner, &rng);
    // A patch that holds its whole scan has no room to move, and the model would learn positions by heart.
    for (int axis = 0; axis < 3 && place.is_warped && vg_has_targets(store->dataset); axis++)
        place.origin[axis] += either_way(&rng, (double)options->patch[axis] / SHIFT_DIVISOR);
    vg_slab slab = slab_under(&place, options->patch, scan.size);
    if (!vg_store_fill_slab(ctx, store, &scan, &slab)) return false;
    memcpy(labels, scan.label, store->has_values ? sizeof(float) : 1);
    cut_patch(
        &slab, &place, options->patch,
        (patch_row){
            .length = options->patch[2], store->channels, voxels, image, store->has_masks ? labels : NULL});
    change_intensities(&options->augmentation, &rng, image, store->channels, options->patch);
    return true;
}
