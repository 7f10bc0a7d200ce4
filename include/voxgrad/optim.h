// Optimizers and learning-rate schedules, with PyTorch's update rules. An optimizer belongs to the context.
// Constructors copy the list of parameters, and return NULL on a bad setting or an empty or repeated parameter.
#ifndef VOXGRAD_OPTIM_H
#define VOXGRAD_OPTIM_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

typedef struct vg_optimizer vg_optimizer;

typedef struct vg_sgd_options {
    double momentum;
    double weight_decay; // added to the gradient, times the parameter
    uint64_t reserved[8];
} vg_sgd_options;

// Stochastic gradient descent.
VG_API vg_optimizer *vg_sgd(vg_context *ctx, vg_tensors parameters, double learning_rate,
                            const vg_sgd_options *options);

typedef struct vg_adam_options {
    double beta1; // 0.9
    double beta2; // 0.999
    double eps;   // 1e-8
    uint64_t reserved[8];
} vg_adam_options;

// Adam with decoupled weight decay. PyTorch's defaults are a learning rate of 1e-3 and a decay of 1e-2.
VG_API vg_optimizer *vg_adamw(vg_context *ctx, vg_tensors parameters, double learning_rate, double weight_decay,
                              const vg_adam_options *options);

// Updates each parameter that has a gradient, drops the gradients and advances the schedule. To accumulate,
// call vg_backward several times first. Does nothing while an error is recorded.
VG_API bool vg_optimizer_step(vg_optimizer *optimizer);

// Drops the gradients without a step, as after a batch that failed.
VG_API void vg_optimizer_clear_grads(vg_optimizer *optimizer);

// The learning rate that the next step uses; NaN for NULL.
VG_API double vg_optimizer_learning_rate(const vg_optimizer *optimizer);

// Sets the learning rate, which under a schedule is its peak. Fails if it is negative or not finite.
VG_API bool vg_optimizer_set_learning_rate(vg_optimizer *optimizer, double learning_rate);

typedef struct vg_one_cycle_options {
    double warmup_fraction; // 0.3
    double start_divisor;   // 25: the first rate is the peak over this
    double final_divisor;   // 1e4: the last rate is the first over this
    bool constant_momentum; // otherwise momentum or beta1 goes from 0.95 to 0.85 and back
    uint64_t reserved[8];
} vg_one_cycle_options;

// Schedules the next `steps` steps like PyTorch's OneCycleLR: a cosine rise to the optimizer's learning rate
// and a cosine fall. Later steps keep the last rate.
VG_API bool vg_schedule_one_cycle(vg_optimizer *optimizer, int64_t steps, const vg_one_cycle_options *options);

// Frees the optimizer and its state; NULL is ignored.
VG_API void vg_optimizer_destroy(vg_optimizer *optimizer);

VG_END_C

#endif
