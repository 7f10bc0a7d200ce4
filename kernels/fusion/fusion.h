// Fusion: how separate ops come to run as one pass over memory, on any back end.
//
// The user calls ops one by one, and each checks its inputs at once. But its values may come later. In place of
// memory, its result can get a formula (core/backend/formula.h) that says how to compute them from other
// arrays. A kernel that knows the formula applies it while it loads its input, so the values are never stored.
// For any other reader they are stored first. Ops, the tape and models cannot tell: they hold an array.
//
// A back end takes part through its rows alone. Each says in `fusions` which formulas it reads or writes, and a
// rule applies only where rows exist for what it makes. For example, with the cpu's rows:
//
//   x = vg_conv3d(...)           Stored.
//   z = vg_instance_norm(x, ...) The norm's row writes NORMALIZED. It only measures x, and z is the formula
//                                (x - mean) slope + shift, which holds x and three numbers per channel.
//   y = vg_relu(z)               No kernel runs. y is the same formula with an activation.
//   c = vg_cat(y, skip)          No kernel runs. c is CONCATENATED, and holds y and skip.
//   vg_conv3d(c, ...)            The row reads both kinds. It loads x and skip, and normalises x on the way.
//
// So of z, y and c, none took memory or a pass, and the tape, which saved y and c, keeps only x alive. Going
// backward, the convolution writes c's gradient as two parts, and slicing them apart copies nothing. ReLU's
// gradient becomes ACTIVATION_GRAD, which the norm's gradient applies in its own passes. These formulas give
// the same bits as stored values do. Without a tape, the cpu lets such an activation wait after any op.
//
// An epilogue works the other way: it pulls later ops into the convolution that made their input. If the row
// that suits a convolution has one, the convolution waits for one call, as the context's pending formula:
//
//   x = vg_conv3d(...)           Pending.
//   s = vg_add(x, skip)          Pending in its place, with skip as the residual. If x is ever read, it is
//                                computed then.
//   vg_instance_norm(s, ...)     The convolution runs and measures s as it stores it, which saves the norm a
//                                pass. Those sums have another order than the norm's own, and so round
//                                otherwise.
//
// Any other call, and vg_synchronize, runs the pending convolution as it stands.
//
// A head is the last convolution of a network, with a few classes as its outputs. Where the back end has rows
// for that, the head and the losses on it take one pass over x each way:
//
//   logits = vg_conv3d(x, ...)  Pending.
//   vg_soft_dice_loss(logits)   Its row reads the pending head. One kernel stores the logits, and takes the
//                               sums that any of the losses needs. The row keeps those with the logits.
//   vg_cross_entropy(logits)    Its row finds the sums, and only has to combine them.
//   vg_backward(...)            No kernel runs for a loss's gradient, which is LOSS_GRAD: the logits, the
//                               labels and a few numbers. The tape's sum of the two is one such formula again.
//                               The head's row reads it, and gives the gradients of x, weight and bias at once.
//
// Each step stands alone. The loss's row gives the same bits for logits that are stored already, the head's row
// takes any other gradient too, and for another reader the losses' plain rows compute LOSS_GRAD.
//
// PACKED is a formula of another sort: the values exist, but in a form that only their back end knows, such as
// channels-last bf16. The array stays f32 to everyone else, who get the values widened when they ask. BF16
// is the cpu's form of it, which dispatch allocates.
#ifndef VG_KERNELS_FUSION_FUSION_H
#define VG_KERNELS_FUSION_FUSION_H

#include "core/backend/formula.h"
#include "kernels/rows.h"

// ---- rules.c: calls that need no kernel ----

// `apply` gets the inputs as the op gave them, and gives the first output its buffer.
typedef struct vg_fusion_rule {
    vg_kernel kernel;
    const char *name; // NULL ends the table
    bool (*suits)(const vg_context *ctx, const vg_call *call);
    void (*apply)(vg_context *ctx, vg_call *call);
} vg_fusion_rule;

extern const vg_fusion_rule vg_fusion_rules[];

// Finishes the call by a rule or in the pending convolution's epilogue, and returns the name of that. Otherwise
// it stores the pending convolution and returns NULL, as it does on failure.
const char *vg_fuse(vg_context *ctx, vg_call *call);

// ---- formulas.c: formulas as a row's operands ----

// The owner of wrapped memory may change it at any time, so no formula may read it later.
static inline bool vg_can_be_operand(const vg_array *array, vg_layout layout) {
    return !array->buffer->wrapping && vg_array_numel(array) > 0 && vg_array_has_layout(array, layout);
}

// True if the back end can store a formula of this kind whose result is described so.
bool vg_can_defer(const vg_context *ctx, vg_formula_kind kind, const vg_array *result);

// A formula with no operands yet, which the back end's VG_KERNEL_EVALUATE stores.
vg_formula vg_new_formula(vg_formula_kind kind, const vg_array *result);

// Brings an input to where the row runs. It stays a formula if the row reads that.
void vg_send_input(vg_context *ctx, const vg_kernel_row *row, const vg_call *prepared, int index);

// The operand of the input's formula that a kernel may overwrite with a result like the input, or NULL.
const vg_array *vg_spare_operand(const vg_array *input);

// Gives an output of the row its buffer, with memory unless the row sees to that.
void vg_allocate_output(vg_context *ctx, const vg_kernel_row *row, const char *op, vg_array *output);

// Makes the first output a formula whose operands the row fills in, if it can and that pays. Returns false if
// the output is still to be allocated.
bool vg_give_output_a_formula(vg_context *ctx, const vg_kernel_row *row, const vg_call *call,
                              vg_call *prepared);

// ---- epilogue.c ----

bool vg_waits_for_epilogue(const vg_context *ctx, const vg_kernel_row *row, const vg_call *call);
bool vg_defer_convolution(vg_context *ctx, const vg_kernel_row *row, vg_call *call);

// A share of the channel moments that an epilogue took of a norm's x, if there are any and the row reads them.
vg_array vg_measured_moments(const vg_kernel_row *row, const vg_call *call);

// As vg_fuse, for a context with a pending convolution.
const char *vg_fuse_into_epilogue(vg_context *ctx, vg_call *call);

// ---- head.c ----

// The convolution that the array stands for, if a row with VG_READS_HEAD can run it. Otherwise NULL.
const vg_formula *vg_head_of(const vg_array *array);

// If the loss's row will run the pending convolution, this keeps it from being stored first.
void vg_leave_head_to_loss(vg_context *ctx, const vg_call *call);

// The rules for the gradients of losses.
bool vg_loss_grad_can_wait(const vg_context *ctx, const vg_call *call);
void vg_defer_loss_grad(vg_context *ctx, vg_call *call);
bool vg_adds_loss_grads(const vg_context *ctx, const vg_call *call);
void vg_merge_loss_grads(vg_context *ctx, vg_call *call);

#endif
