// An exponential moving average (EMA) of a model's weights, which often predicts better than the last step's.
// It follows PyTorch's AveragedModel with get_ema_multi_avg_fn, and belongs to the context. resume.h stores it.
#ifndef VOXGRAD_EMA_H
#define VOXGRAD_EMA_H

#include "voxgrad/nn/module.h"

VG_BEGIN_C

typedef struct vg_ema vg_ema;

typedef struct vg_ema_options {
    bool warmup; // after n updates the decay is at most (1 + n) / (10 + n), so early weights fade quickly
    bool average_buffers; // floating-point ones, such as batch norm's statistics; otherwise the model's own
                          // serve
    uint64_t reserved[8];
} vg_ema_options;

// Averages the tensors that the model has now, so add any adapters first. `decay` is from 0 to below 1, and
// PyTorch's default is 0.999. NULL on failure.
VG_API vg_ema *vg_ema_create(vg_module *model, double decay, const vg_ema_options *options);

// Call it after each optimizer step: average = decay average + (1 - decay) weight. The first call takes the
// weights as they are. A tensor that has not changed since then, such as a frozen one, costs no time and no
// memory, and nor does one in Q4_K. Fails while the averages are applied, or if one of the tensors is gone.
VG_API bool vg_ema_update(vg_ema *ema);

// Puts the averages into the model, without a copy, for evaluating or saving it. Before the first update, they
// are the model's own weights. Fails if they are applied already.
VG_API bool vg_ema_apply(vg_ema *ema);

// Gives the model back the weights and buffers that it had before vg_ema_apply, so that training can go on.
// Fails, and changes nothing, if the averages are not applied or a tensor's type has changed since.
VG_API bool vg_ema_restore(vg_ema *ema);

// Frees it; NULL is ignored. If the averages are applied, the model keeps them.
VG_API void vg_ema_destroy(vg_ema *ema);

VG_END_C

#endif
