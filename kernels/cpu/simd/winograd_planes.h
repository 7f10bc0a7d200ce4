// Winograd's transform along D, straight from the stored activations and back to them (vg_plane_transform in
// cpu.h). The norm, the activation, the bias and the change of type happen in registers on the way.
#ifndef VG_KERNELS_CPU_SIMD_WINOGRAD_PLANES_H
#define VG_KERNELS_CPU_SIMD_WINOGRAD_PLANES_H

#include "kernels/cpu/simd/activation.h"
#include "kernels/cpu/simd/bf16.h"
#include "kernels/cpu/simd/winograd.h"

// What is fixed when a loop is compiled. A norm without an activation is a leaky ReLU that leaks everything.
typedef struct plane_form {
    vg_transform_kind kind;
    int points, values;
    bool is_bf16, has_all_planes;
    vg_map_function activation; // VG_MAP_COPY without a norm
} plane_form;

// As `activate`, but for the sign of a zero, which no sum of products shows.
INLINE vec activate_input(vg_map_function function, vec leak, vec z) {
#if VECTOR_BYTES == 32 && defined(__AVX2__)
    return function == VG_MAP_RELU ? _mm256_max_ps((vec){0}, z) : _mm256_blendv_ps(z, z * leak, z);
#else
    return activate(function, leak, z, z);
#endif
}

INLINE void load_column(const vg_plane_transform *t, const char *stored, char *slot, int64_t channel, vec leak,
                        plane_form form) {
    line_values from, to;
    channel_factors factors = {0};
    if (form.activation != VG_MAP_COPY)
        factors = load_factors((const real *)t->factors.data + channel,
                               t->factors.row_step / (int64_t)sizeof(real), LANES);
    UNROLLED
    for (int i = 0; i < form.values; i++) {
        from[i] = (vec){0};
        if (!form.has_all_planes && !(t->planes >> i & 1)) continue;
        from[i] = load_activation(stored + (form.has_all_planes ? i : i - t->first_plane) * t->plane_step, 0,
                                  LANES, form.is_bf16);
        if (form.activation == VG_MAP_COPY) continue;
        from[i] = activate_input(form.activation, leak, normalize(from[i], factors));
    }
    transform_values(to, from, form.kind, form.points, form.values);
    UNROLLED
    for (int i = 0; i < form.points; i++) store(slot + i * t->slot_step, to[i]);
}

INLINE void store_column(const vg_plane_transform *t, char *stored, const char *slot, int64_t channel,
                         plane_form form) {
    line_values from, to;
    UNROLLED
    for (int i = 0; i < form.points; i++) from[i] = load(slot + i * t->slot_step);
    transform_values(to, from, form.kind, form.points, form.values);
    const vec bias = t->bias ? load((const real *)t->bias + channel) : broadcast(-0.0F);
    UNROLLED
    for (int i = 0; i < form.values; i++) {
        if (!form.has_all_planes && !(t->planes >> i & 1)) continue;
        char *place = stored + (form.has_all_planes ? i : i - t->first_plane) * t->plane_step;
        store_activation(place, 0, to[i] + (!form.is_bf16 && t->accumulates ? load(place) : bias), LANES,
                         form.is_bf16);
    }
}

INLINE void transform_row(const vg_plane_transform *given, plane_form form) {
    const vg_plane_transform t = *given; // which no store can alias
    const int64_t stored_bytes = form.is_bf16 ? sizeof(bf16_vec) : sizeof(vec);
    const vec leak = broadcast(t.activation.function == VG_MAP_COPY ? 1 : (real)t.activation.constant);
    for (int64_t voxel = 0; voxel < t.voxels; voxel++) {
        char *stored = t.stored.data + voxel * t.stored.row_step,
             *slot = t.slots.data + voxel * t.slots.row_step;
        for (int64_t c = 0; c < t.channels; c += LANES, stored += stored_bytes, slot += sizeof(vec)) {
            __asm__("" : "+r"(stored), "+r"(slot)); // or the compiler keeps a pointer for every plane
            if (form.kind == VG_TRANSFORM_OUTPUT)
                store_column(&t, stored, slot, c, form);
            else
                load_column(&t, stored, slot, c, leak, form);
        }
    }
}

INLINE void transform_row_of_type(const vg_plane_transform *t, plane_form form) {
    plane_form rectified = form, leaky = form;
    rectified.activation = VG_MAP_RELU, leaky.activation = VG_MAP_LEAKY_RELU;
    if (form.kind != VG_TRANSFORM_INPUT || !t->factors.data)
        transform_row(t, form);
    else if (t->activation.function == VG_MAP_RELU)
        transform_row(t, rectified);
    else
        transform_row(t, leaky);
}

// The largest tiles, which most layers have, get loops without tests for the planes inside a volume.
INLINE void transform_row_of_size(const vg_plane_transform *t, vg_transform_kind kind, int points, int values) {
    const bool has_all_planes =
        points == VG_MOST_POINTS && (values == 4 || values == points) && t->planes == (1U << values) - 1;
    if (t->is_bf16 && has_all_planes)
        transform_row_of_type(t, (plane_form){kind, points, values, true, true, VG_MAP_COPY});
    else if (has_all_planes)
        transform_row_of_type(t, (plane_form){kind, points, values, false, true, VG_MAP_COPY});
    else if (t->is_bf16)
        transform_row_of_type(t, (plane_form){kind, points, values, true, false, VG_MAP_COPY});
    else
        transform_row_of_type(t, (plane_form){kind, points, values, false, false, VG_MAP_COPY});
}

INLINE void transform_row_of_kind(const vg_plane_transform *t, vg_transform_kind kind) {
#define TRANSFORM(points, values) transform_row_of_size(t, kind, points, values_taken(kind, points, values))
    SWITCH_ON_SIZES(t->points, kind == VG_TRANSFORM_INPUT ? INPUT_VALUES : t->values, TRANSFORM)
#undef TRANSFORM
}

static void transform_planes(const vg_plane_transform *t) {
    if (t->kind == VG_TRANSFORM_INPUT)
        transform_row_of_kind(t, VG_TRANSFORM_INPUT);
    else if (t->kind == VG_TRANSFORM_OUTPUT)
        transform_row_of_kind(t, VG_TRANSFORM_OUTPUT);
    else
        transform_row_of_kind(t, VG_TRANSFORM_OUTPUT_GRAD);
}

#endif
