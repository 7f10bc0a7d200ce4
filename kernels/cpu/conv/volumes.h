// How convolution kernels read and write their activations, a line of voxels at a time. Reading adds the zero
// padding and applies the formulas of core/backend/formula.h, so a norm, its activation and a concatenation
// ahead of a convolution need no pass of their own and no memory.
#ifndef VG_KERNELS_CPU_CONV_VOLUMES_H
#define VG_KERNELS_CPU_CONV_VOLUMES_H

#include "core/backend/formula.h"
#include "kernels/cpu/cpu.h"

// Some of the channels, stored channels-last on their own.
typedef struct vg_volume_part {
    char *data;
    int64_t channels, element_bytes; // the last is 2 for bf16
    char *factors;                   // NULL if the stored values are the result
    int64_t factors_step;            // in bytes, from sample to sample
    vg_map activation;
} vg_volume_part;

typedef struct vg_volumes {
    const vg_simd *simd;
    int64_t size[3];
    int part_count;
    vg_volume_part parts[VG_MAX_INPUTS];
} vg_volumes;

// The values of an array that is stored, or kept as bf16.
vg_volume_part vg_stored_part(const vg_array *array);

// For a channels-last array; beyond rank 5 or below it, all positions are one line.
vg_volumes vg_volumes_of(const vg_simd *simd, const vg_array *array);

// Makes each sample one line.
static inline void vg_flatten_volumes(vg_volumes *volumes) {
    volumes->size[2] *= volumes->size[0] * volumes->size[1];
    volumes->size[0] = volumes->size[1] = 1;
}

static inline bool vg_part_is_bf16(const vg_volume_part *part) {
    return part->element_bytes == sizeof(uint16_t);
}

static inline bool vg_volumes_are_plain(const vg_volumes *volumes) {
    return volumes->part_count == 1 && !volumes->parts[0].factors && !vg_part_is_bf16(volumes->parts);
}

// Some channels of `count` voxels, from index `first` on and `step` apart along W. They may lie outside.
typedef struct vg_line {
    int64_t sample, first[3], step, count;
    int64_t first_channel, channels;
} vg_line;

// Gives each voxel `width` elements of `target`. Those beyond its channels are zero, like voxels outside,
// for which the target's rows must be adjacent.
void vg_read_line(const vg_volumes *volumes, const vg_line *line, vg_grid target, int64_t width);

// Writes the voxels that are inside from `source`, adding them to what is there if `accumulate` is set, else to
// `bias` unless it is NULL. The bias has all of the volume's channels. bf16 is written once, and never added
// to.
void vg_write_line(const vg_volumes *volumes, const vg_line *line, vg_grid source, const char *bias,
                   bool accumulate);

// Reads or writes this line of several planes, which are `plane_step` apart along D, through Winograd's
// transform. `transform` gives its kind, sizes, slots, and how to write. The line's channels must be whole
// vectors in each part. Only inputs may have a norm.
void vg_transform_lines(const vg_volumes *volumes, const vg_line *line, int64_t plane_step,
                        const vg_plane_transform *transform);

// The first two with a row for each channel, in f32. Reading leaves the places of voxels outside as they are.
void vg_read_line_planar(const vg_volumes *volumes, const vg_line *line, vg_grid target);
void vg_write_line_planar(const vg_volumes *volumes, const vg_line *line, vg_grid source, const char *bias);

// Sets every voxel to `bias`, or to zero if that is NULL.
void vg_fill_volumes(vg_context *ctx, const vg_volumes *volumes, int64_t samples, const char *bias);

#endif
