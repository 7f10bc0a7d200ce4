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
    bool nesterov;       // needs a momentum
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

// Adam, whose weight decay is added to the gradient. PyTorch's defaults are a learning rate of 1e-3 and none.
VG_API vg_optimizer *vg_adam(vg_context *ctx, vg_tensors parameters, double learning_rate, double weight_decay,
                             const vg_adam_options *options);

typedef struct vg_group_options {
    double rate_factor;  // 1: times the optimizer's learning rate, whatever the schedule makes that
    double weight_decay; // the optimizer's; VG_ZERO for none
    uint64_t reserved[8];
} vg_group_options;

// Gives some of the optimizer's parameters settings of their own, in place of any that they had. Fails if one
// is not the optimizer's. vg_select_parameters picks them by name.
VG_API bool vg_optimizer_set_group(vg_optimizer *optimizer, vg_tensors parameters,
                                   const vg_group_options *options);

// Scales the gradients so that their joint Euclidean norm is at most `max_norm`, and returns the norm that they
// had; NaN on failure. If that is not finite, they stay as they are, and the caller should skip the step.
VG_API double vg_clip_grad_norm(vg_context *ctx, vg_tensors parameters, double max_norm);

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

// Each schedule replaces the one before. This one takes the next `steps` steps like PyTorch's OneCycleLR: a
// cosine rise to the optimizer's learning rate and a cosine fall. Later steps keep the last rate.
VG_API bool vg_schedule_one_cycle(vg_optimizer *optimizer, int64_t steps, const vg_one_cycle_options *options);

typedef struct vg_decay_options {
    int64_t warmup_steps; // of the `steps`, spent on a warm-up as in vg_schedule_warmup
    double final_factor;  // the last rate over the peak, from 0 to below 1
    uint64_t reserved[8];
} vg_decay_options;

// Lowers the rate along half a cosine over the next `steps` steps, like CosineAnnealingLR, and then keeps it.
VG_API bool vg_schedule_cosine(vg_optimizer *optimizer, int64_t steps, const vg_decay_options *options);

// The same along (1 - done / steps)^power, like PolynomialLR. nnU-Net's power is 0.9.
VG_API bool vg_schedule_polynomial(vg_optimizer *optimizer, int64_t steps, double power,
                                   const vg_decay_options *options);

// Step i of the next `steps` takes (i + 1) / (steps + 1) of the learning rate, and later ones all of it.
VG_API bool vg_schedule_warmup(vg_optimizer *optimizer, int64_t steps);

// Frees the optimizer and its state; NULL is ignored.
VG_API void vg_optimizer_destroy(vg_optimizer *optimizer);

VG_END_C

#endif
