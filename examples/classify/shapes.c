#include "shapes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "program.h"

// Volumes shrink this many at a time, so that only a few are ever floating-point at full size.
enum { CHUNK = 32 };

static bool reserve(vg_context *ctx, split *part, int64_t count) {
    *part = (split){count, allocate(ctx, count * VOXELS, sizeof(float)), allocate(ctx, count, 1)};
    return part->volumes && part->labels;
}

static void read_volumes(vg_context *ctx, vg_tensor images, const split *part) {
    vg_shape stored = vg_shape_of(images);
    vg_shape volumes = VG_SHAPE(-1, 1, stored.dims[1], stored.dims[2], stored.dims[3]);
    for (int64_t first = 0; first < part->count && vg_ok(ctx); first += CHUNK) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor chunk = vg_reshape(vg_cast(vg_slice(images, 0, first, first + CHUNK, 1), VG_F32), volumes);
        chunk = vg_div_scalar(vg_adaptive_avg_pool3d(chunk, VG_SHAPE(SIDE, SIDE, SIDE)), 255);
        vg_read(chunk, VG_F32, part->volumes + first * VOXELS, vg_numel(chunk));
        vg_scope_end(scope);
    }
}

static void read_split(vg_context *ctx, vg_npz *file, const char *prefix, split *part) {
    char images_name[32], labels_name[32];
    snprintf(images_name, sizeof images_name, "%s_images", prefix);
    snprintf(labels_name, sizeof labels_name, "%s_labels", prefix);
    vg_tensor images = vg_npz_read(file, images_name), labels = vg_npz_read(file, labels_name);
    vg_shape shape = vg_shape_of(images);
    if (shape.rank != 4 || vg_numel(labels) != shape.dims[0])
        vg_fail(ctx, VG_ERROR_SHAPE,
                "%s must be [N,D,H,W] with N labels, but has %d axes, N = %" PRId64 " and %" PRId64 " labels",
                images_name, shape.rank, shape.dims[0], vg_numel(labels));
    double *classes = allocate(ctx, shape.dims[0], sizeof *classes), positives = 0;
    if (classes && reserve(ctx, part, shape.dims[0]) && vg_read(labels, VG_F64, classes, part->count)) {
        for (int64_t i = 0; i < part->count; i++) {
            if (classes[i] != 0 && classes[i] != 1)
                vg_fail(ctx, VG_ERROR_ARGUMENT, "%s[%" PRId64 "] is %g, but must be 0 or 1", labels_name, i,
                        classes[i]);
            positives += part->labels[i] = classes[i] == 1;
        }
        if (positives == 0 || positives == (double)part->count)
            vg_fail(ctx, VG_ERROR_ARGUMENT, "%s must hold both 0 and 1", labels_name);
        read_volumes(ctx, images, part);
    }
    free(classes);
}

void load_npz(vg_context *ctx, const char *path, split splits[SPLITS]) {
    static const char *const prefixes[SPLITS] = {"train", "val", "test"};
    vg_npz *file = vg_npz_open(ctx, path);
    for (int i = 0; i < SPLITS && vg_ok(ctx); i++) {
        vg_scope scope = vg_scope_begin(ctx);
        read_split(ctx, file, prefixes[i], &splits[i]);
        vg_scope_end(scope);
    }
    vg_npz_close(file);
    vg_trim_memory(ctx);
}

static void draw_shape(vg_rng *rng, bool has_bump, float *volume) {
    double radii[3], bump[3], length = 0;
    for (int axis = 0; axis < 3; axis++) {
        radii[axis] = 5 + 5 * vg_rng_uniform(rng);
        length = hypot(length, bump[axis] = vg_rng_normal(rng));
    }
    for (int i = 0; i < VOXELS; i++) {
        int at[3] = {i / (SIDE * SIDE) - SIDE / 2, i / SIDE % SIDE - SIDE / 2, i % SIDE - SIDE / 2};
        double from_centre = 0, from_bump = 0;
        for (int axis = 0; axis < 3; axis++) {
            double offset = at[axis] - bump[axis] / length * radii[axis];
            from_centre += at[axis] * at[axis] / (radii[axis] * radii[axis]);
            from_bump += offset * offset;
        }
        volume[i] = from_centre < 1 || (has_bump && from_bump < 16) ? 1 : 0;
    }
}

void make_shapes(vg_context *ctx, split splits[SPLITS]) {
    static const int64_t counts[SPLITS] = {192, 48, 48};
    vg_rng rng = {.seed = 1};
    for (int i = 0; i < SPLITS && reserve(ctx, &splits[i], counts[i]); i++)
        for (int64_t n = 0; n < counts[i]; n++) {
            splits[i].labels[n] = n % 2;
            draw_shape(&rng, splits[i].labels[n], splits[i].volumes + n * VOXELS);
        }
}

void free_splits(split splits[SPLITS]) {
    for (int i = 0; i < SPLITS; i++) {
        free(splits[i].volumes);
        free(splits[i].labels);
    }
}
