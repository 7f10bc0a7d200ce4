#include "patches.h"

#include <stdlib.h>

enum { LARGEST_PATCH = 64 };

void choose_patch(const dataset *data, int64_t multiple, int64_t patch[3]) {
    for (int axis = 0; axis < 3; axis++) {
        int64_t covered = 0;
        for (patch[axis] = 0; 2 * covered < data->count && patch[axis] < LARGEST_PATCH;) {
            patch[axis] += multiple;
            covered = 0;
            for (int64_t i = 0; i < data->count; i++) covered += data->scans[i].size[axis] <= patch[axis];
        }
    }
}

// The scan's voxel under voxel `index` of a patch at `corner`, or -1.
static int64_t voxel_under(const scan *subject, const int64_t patch[3], const int64_t corner[3],
                           int64_t index) {
    int64_t at[3] = {index / patch[2] / patch[1], index / patch[2] % patch[1], index % patch[2]}, voxel = 0;
    for (int axis = 0; axis < 3; axis++) {
        at[axis] += corner[axis];
        if (at[axis] < 0 || at[axis] >= subject->size[axis]) return -1;
        voxel = voxel * subject->size[axis] + at[axis];
    }
    return voxel;
}

// `labels` may be NULL.
static void cut(const scan *subject, int64_t channels, const int64_t patch[3], const int64_t corner[3],
                float *image, uint8_t *labels) {
    for (int64_t i = 0; i < volume_of(patch); i++) {
        int64_t voxel = voxel_under(subject, patch, corner, i);
        for (int64_t c = 0; c < channels; c++)
            image[c * volume_of(patch) + i] =
                voxel < 0 ? 0 : subject->image[c * volume_of(subject->size) + voxel];
        if (labels) labels[i] = voxel < 0 ? 0 : subject->labels[voxel];
    }
}

batch draw_batch(vg_context *ctx, const dataset *data, vg_rng *rng, int64_t count, const int64_t patch[3]) {
    int64_t voxels = volume_of(patch);
    float *images = allocate(ctx, count * data->channels * voxels, sizeof *images);
    uint8_t *labels = allocate(ctx, count * voxels, 1);
    for (int64_t n = 0; images && labels && n < count; n++) {
        const scan *subject;
        do subject = &data->scans[vg_rng_int(rng, 0, data->count)];
        while (subject->held_out);
        int64_t corner[3];
        for (int axis = 0; axis < 3; axis++) {
            int64_t slack = subject->size[axis] - patch[axis];
            corner[axis] = slack < 0 ? vg_rng_int(rng, slack, 1) : vg_rng_int(rng, 0, slack + 1);
        }
        cut(subject, data->channels, patch, corner, images + n * data->channels * voxels, labels + n * voxels);
    }
    batch drawn = {
        vg_from_data(ctx, VG_F32, VG_SHAPE(count, data->channels, patch[0], patch[1], patch[2]), images),
        vg_from_data(ctx, VG_U8, VG_SHAPE(count, patch[0], patch[1], patch[2]), labels)};
    free(images);
    free(labels);
    return drawn;
}

// Adds the class probabilities of one patch to `votes`, which is [voxel, class].
static void vote(vg_context *ctx, vg_module *model, const dataset *data, const scan *subject,
                 const int64_t patch[3], const int64_t corner[3], float *votes) {
    int64_t voxels = volume_of(patch);
    float *image = allocate(ctx, data->channels * voxels, sizeof *image);
    float *probabilities = allocate(ctx, data->classes * voxels, sizeof *probabilities);
    if (image && probabilities) {
        cut(subject, data->channels, patch, corner, image, NULL);
        vg_scope scope = vg_no_grad_begin(ctx);
        vg_tensor input =
            vg_from_data(ctx, VG_F32, VG_SHAPE(1, data->channels, patch[0], patch[1], patch[2]), image);
        vg_read(vg_softmax(vg_forward(model, input), 1), VG_F32, probabilities, data->classes * voxels);
        vg_scope_end(scope);
        for (int64_t i = 0; i < voxels; i++) {
            int64_t voxel = voxel_under(subject, patch, corner, i);
            for (int64_t c = 0; voxel >= 0 && c < data->classes; c++)
                votes[voxel * data->classes + c] += probabilities[c * voxels + i];
        }
    }
    free(image);
    free(probabilities);
}

uint8_t *predict(vg_context *ctx, vg_module *model, const dataset *data, const scan *subject,
                 const int64_t patch[3]) {
    int64_t voxels = volume_of(subject->size), slack[3], counts[3];
    for (int axis = 0; axis < 3; axis++) {
        slack[axis] = subject->size[axis] - patch[axis];
        counts[axis] = slack[axis] > 0 ? 1 + (2 * slack[axis] + patch[axis] - 1) / patch[axis] : 1;
    }
    float *votes = allocate(ctx, voxels * data->classes, sizeof *votes);
    for (int64_t index = 0; votes && index < volume_of(counts); index++) {
        int64_t at[3] = {index / counts[2] / counts[1], index / counts[2] % counts[1], index % counts[2]},
                corner[3];
        for (int axis = 0; axis < 3; axis++)
            corner[axis] = counts[axis] == 1 ? slack[axis] / 2 : at[axis] * slack[axis] / (counts[axis] - 1);
        vote(ctx, model, data, subject, patch, corner, votes);
    }
    uint8_t *mask = allocate(ctx, voxels, 1);
    for (int64_t i = 0; votes && mask && i < voxels; i++)
        for (int64_t c = 1; c < data->classes; c++)
            if (votes[i * data->classes + c] > votes[i * data->classes + mask[i]]) mask[i] = (uint8_t)c;
    free(votes);
    return mask;
}
