// Gradients. An op is recorded on the tape when one of its inputs requires a gradient; backward replays the
// record and adds the results to the leaves, which are the tensors marked with vg_set_requires_grad.
#ifndef VOXGRAD_AUTOGRAD_H
#define VOXGRAD_AUTOGRAD_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// Makes a floating-point tensor a leaf, or freezes it and drops its gradient. Returns the tensor. Fails for the
// result of a recorded op: detach that first.
VG_API vg_tensor vg_set_requires_grad(vg_tensor tensor, bool required);

// True for a leaf and for the result of a recorded op.
VG_API bool vg_requires_grad(vg_tensor tensor);

// The same values with no history, in the current scope. Nothing is copied until one of the two changes.
VG_API vg_tensor vg_detach(vg_tensor tensor);

// Opens a scope in which nothing is recorded. End it with vg_scope_end or vg_scope_return.
VG_API vg_scope vg_no_grad_begin(vg_context *ctx);

// Turns recording on or off until the current scope ends, and returns the setting that it replaces.
VG_API bool vg_set_grad_enabled(vg_context *ctx, bool enabled);

typedef struct vg_backward_options {
    bool keep_tape; // keep the saved values, so that backward can run through these ops again
    uint64_t reserved[8];
} vg_backward_options;

// Adds the gradient of `loss`, which has one element, to every leaf that it depends on, and frees the values
// that the tape saved. Fails if it depends on no leaf, or if a saved value was changed or already freed. On
// failure no leaf's gradient changes.
VG_API bool vg_backward(vg_tensor loss);

// Like vg_backward for an `output` of any shape, starting from a `gradient` of that shape and type. VG_NONE
// stands for 1 if the output has one element.
VG_API bool vg_backward_from(vg_tensor output, vg_tensor gradient, const vg_backward_options *options);

// True if a gradient has reached this leaf since it was last cleared.
VG_API bool vg_has_grad(vg_tensor leaf);

// The gradient that a leaf has gathered, as a tensor in the current scope. Fails if it has none. Writing to the
// result does not change the leaf's gradient; vg_set_grad does.
VG_API vg_tensor vg_grad(vg_tensor leaf);

// Replaces a leaf's gradient by the values of `gradient`, which has the leaf's shape and type.
VG_API bool vg_set_grad(vg_tensor leaf, vg_tensor gradient);

// Drops the leaf's gradient, if it has one.
VG_API void vg_clear_grad(vg_tensor leaf);

// ---- Checkpoints ----

// A function of tensors, which returns one. It runs in a scope of its own.
typedef vg_tensor (*vg_tensor_function)(const vg_tensor *inputs, void *state);

// Returns function(inputs, state), but keeps only the inputs for backward, which runs the function again to get
// the values in between. The gradients are the same, bit for bit; in tf32 and mixed they may be rounded
// otherwise. Inputs may be VG_NONE.
//
// Each run gets its own copy of the `state_bytes` bytes at `state`, and must do the same ops. The function may
// use other tensors, such as parameters; backward fails if one of them has died or was changed since. The
// second run draws the same numbers from the context's generator, finds modules in the same mode, and changes
// no tensor.
VG_API vg_tensor vg_checkpoint(vg_context *ctx, vg_tensor_function function, vg_tensors inputs,
                               const void *state, size_t state_bytes);

// True while a checkpoint or the gradient checker repeats a forward pass, which should then update no state.
VG_API bool vg_is_replaying(const vg_context *ctx);

// ---- Looking at the tape ----

// Makes the first op that produces NaN, or an infinite gradient, fail with a VG_ERROR_NAN that names it.
// VOXGRAD_DETECT_NAN=1 turns this on from the start. Returns the setting that it replaces.
VG_API bool vg_set_detect_nan(vg_context *ctx, bool enabled);

// Prints the recorded ops behind `tensor`, oldest first: inputs, shape, and the algorithms that ran forward
// and, after backward, for each gradient. Fails if the tensor has no history.
VG_API bool vg_tape_dump(vg_tensor tensor, FILE *stream);

// Like vg_tape_dump, as a graph in Graphviz's DOT language that also shows the bytes that each op holds.
VG_API bool vg_tape_dot(vg_tensor tensor, FILE *stream);

VG_END_C

#endif
