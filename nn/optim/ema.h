// A moving average of weights as the library sees it.
#ifndef VG_NN_OPTIM_EMA_H
#define VG_NN_OPTIM_EMA_H

#include "core/backend/backend.h"
#include "voxgrad/ema.h"

typedef struct vg_ema_state {
    double decay;
    bool warmup, average_buffers;
    int64_t updates;
} vg_ema_state;

typedef struct vg_averaged {
    vg_tensor tensor;
    bool is_buffer;
    // Absent unless the tensor is averaged and has had an update. While the averages are applied, it holds the
    // model's own values instead, whatever the tensor.
    vg_array average;
} vg_averaged;

struct vg_ema {
    vg_resource resource;
    vg_context *ctx;
    vg_ema_state state;
    bool is_applied;
    vg_update_part *parts; // room for an update, behind the members
    int64_t count, room;
    vg_averaged members[];
};

// Fails if the averages are applied or a tensor is gone.
bool vg_ema_check(const vg_ema *ema, const char *caller);

// True if member `index` has an average that is more than a share of its tensor's values.
bool vg_ema_has_own_average(const vg_ema *ema, int64_t index);

// Replaces the state, and takes a share of each member's array in `averages`. An absent one stands for the
// tensor's present values. It cannot fail after vg_ema_check.
void vg_ema_adopt(vg_ema *ema, const vg_ema_state *state, const vg_array *averages);

#endif
