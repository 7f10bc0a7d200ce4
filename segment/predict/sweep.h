// One group's pass over one scan, as the files of the engine share it. Triples are along the model's axes.
//
// Windows run in *layers* along the sweep axis, which is the one that leaves the smallest cross-section. Their
// weighted scores gather in a ring of planes that is one window deep, and a plane is labelled as soon as no
// later layer touches it. With windows of 4 that start at 0, 2 and 4, planes 0 and 1 are labelled after the
// first layer, 2 and 3 after the second, and the rest after the third. If even the ring exceeds the memory
// limit, the scan is done in *bands* of rows, and a window that lies in two bands runs twice.
//
// The scores are probabilities, or logits by nnU-Net's convention. Blending logits is linear, and so is a head,
// so the two can change places: a model of 32 features and 118 classes has its features blended, and its head
// runs once on each finished plane.
#ifndef VG_SEGMENT_PREDICT_SWEEP_H
#define VG_SEGMENT_PREDICT_SWEEP_H

#include "segment/predict/engine.h"

// The windows along one axis.
typedef struct vg_axis_windows {
    int64_t count, *starts; // a start is negative if the window is longer than the grid
    float *weights;         // [count, side]; at each voxel of the grid they sum to 1
} vg_axis_windows;

// The way back along one axis. The scan's voxels from firsts[i] to below firsts[i + 1] lie at the grid's voxel
// i or between that and the next.
typedef struct vg_axis_return {
    int64_t *firsts;
    float *beyond;    // by the scan's voxel: how far towards the next it lies, from 0 to below 1
    uint8_t *reaches; // by the grid's voxel: 1 if any of its scan voxels needs the next
} vg_axis_return;

// One run of one model.
typedef struct vg_pass {
    int64_t window[3]; // its number along each axis
    bool flips[3];
    vg_module *model;
} vg_pass;

// The roles of the axes, as indices into vg_sweep's `axes`.
enum { VG_SWEEP, VG_ROWS, VG_COLUMNS };

typedef struct vg_sweep {
    vg_context *ctx;
    const vg_model_group *group;
    const vg_prepared_scan *scan;
    vg_prediction_state *state;
    const struct vg_blender *blender;
    vg_axis_windows windows[3];
    vg_axis_return returns[3];
    int axes[3];
    bool blends_logits;
    vg_module *late_head; // the model whose head runs on finished planes; NULL if they hold the outputs already
    int64_t channels;     // in the ring
    float pass_weight;    // 1 over the number of passes for each window
    float share;
    float *probabilities; // NULL unless they are wanted

    int64_t planes, rows; // that the ring has room for
    // The band blends the rows from `first_row` to below `end_row`, and labels those below `end_labelled_row`.
    int64_t first_row, end_row, end_labelled_row;
    int64_t cleared, labelled; // planes of this band so far

    vg_tensor ring;       // in the blender's own form
    int64_t ring_origin;  // on a device: the plane that it starts at
    vg_tensor last_plane; // on the host, with a late head: the outputs of the plane that was labelled last
} vg_sweep;

// The tensors that a blender leaves in the sweep are kept out of all scopes, and the sweep releases them.
typedef struct vg_blender {
    // Makes room for the layer of windows that start at plane `start`.
    void (*begin_layer)(vg_sweep *sweep, int64_t start);
    // `scores` are [1, channels, depth, H, W], from plane `first_z` of the pass's window on, as the model gave
    // them: mirrored.
    void (*add)(vg_sweep *sweep, const vg_pass *pass, vg_tensor scores, int64_t first_z);
    // The planes below `complete` will not change any more.
    void (*label)(vg_sweep *sweep, int64_t complete);
    int64_t ring_copies; // how many times its size the ring takes while it is worked on
} vg_blender;

extern const vg_blender vg_host_blender, vg_device_blender;

// Fills `windows` and `returns`, which last until the current scope ends.
void vg_place_windows(vg_sweep *sweep);

// The scores that an output must exceed for a sigmoid to be above a half.
static inline float vg_sigmoid_threshold(const vg_sweep *sweep) {
    return sweep->blends_logits ? 0 : 0.5f;
}

// Where voxel `i` of the pass's window lies on the grid, along one axis.
static inline int64_t vg_window_position(const vg_sweep *sweep, const vg_pass *pass, int axis, int64_t i) {
    int64_t side = sweep->group->options.patch[axis];
    return sweep->windows[axis].starts[pass->window[axis]] + (pass->flips[axis] ? side - 1 - i : i);
}

// ---- label.c ----

// A finished plane of the band.
typedef struct vg_score_plane {
    const float *scores; // [rows, columns, outputs]
    uint8_t *choices;    // [rows, columns]
} vg_score_plane;

// Fills in the plane's choices. Fails if a score is not finite.
bool vg_choose_plane(const vg_sweep *sweep, const vg_score_plane *plane);

// Labels the scan's voxels that lie at plane `index`, which is `near`, or between it and `far`.
void vg_label_between(const vg_sweep *sweep, int64_t index, const vg_score_plane *near,
                      const vg_score_plane *far);

// The choice for a voxel whose scores lie `stride` apart.
int vg_choose(const vg_mask_rule *rule, float threshold, const float *scores, int64_t stride);

bool vg_fail_not_finite(vg_context *ctx);

#endif
