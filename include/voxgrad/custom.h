// Ops of your own: a forward function, and a backward function that the tape calls in place of those of the ops
// that it used. Both run in a scope of their own with recording off, and may compute with the library's ops, or
// in plain C with the calls at the end. To fail, they call vg_fail; the op's name is put before any error of
// theirs.
#ifndef VOXGRAD_CUSTOM_H
#define VOXGRAD_CUSTOM_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

#define VG_CUSTOM_MAX_INPUTS 4096
#define VG_CUSTOM_MAX_OUTPUTS 4096

// One application of a custom op. The pointer is valid during the callback that gets it.
typedef struct vg_custom_call vg_custom_call;

typedef struct vg_custom_op {
    const char *name; // 1 to 63 bytes, for errors, dumps and the gradient checker

    // Computes the result. A gradient reaches only `inputs`, not tensors that the function finds elsewhere.
    vg_tensor (*forward)(vg_custom_call *call, const vg_tensor *inputs);

    // Given the gradient of the result, sets input_grads[i] to a tensor with the shape and type of input i, for
    // each input that needs a gradient. One that is left at VG_NONE counts as zeros. Without this function, a
    // backward pass through the op is an error.
    void (*backward)(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads);

    size_t state_bytes; // the size of each call's own state

    // Optional: frees what forward put into the state. It runs once per call, even if forward failed or did not
    // run, when the tape lets go of the call or the context ends. It must not call the library.
    void (*release)(void *state);

    // For vg_custom_apply_many, in place of forward: sets every one of `outputs`, to tensors of any type.
    void (*forward_many)(vg_custom_call *call, const vg_tensor *inputs, vg_tensor *outputs);

    // Likewise in place of backward. It runs once in a backward pass, with a gradient for each result: zeros
    // for one that the loss does not depend on, and VG_NONE for one that is not floating-point.
    void (*backward_many)(vg_custom_call *call, const vg_tensor *grads, vg_tensor *input_grads);

    uint64_t reserved[6];
} vg_custom_op;

// Runs the op and returns its result in the current scope. Inputs may be of any type, or VG_NONE. The call's
// state starts as a copy of the bytes at `state`, or as zeros if that is NULL. `op` and its name are copied
// too.
VG_API vg_tensor vg_custom_apply(vg_context *ctx, const vg_custom_op *op, vg_tensors inputs, const void *state);

// The same for an op with `output_count` results, which go to `outputs`; on failure, failed tensors do.
// `outputs` may overlap the inputs.
VG_API bool vg_custom_apply_many(vg_context *ctx, const vg_custom_op *op, vg_tensors inputs, vg_tensor *outputs,
                                 int64_t output_count, const void *state);

// The context that the call runs in.
VG_API vg_context *vg_custom_context(const vg_custom_call *call);

// The call's state. Backward finds it as forward left it.
VG_API void *vg_custom_state(vg_custom_call *call);

// How many inputs the call has.
VG_API int64_t vg_custom_input_count(const vg_custom_call *call);

// How many results it has.
VG_API int64_t vg_custom_output_count(const vg_custom_call *call);

// The shape of an input; rank 0 for VG_NONE. Fails if there is no such input.
VG_API vg_shape vg_custom_input_shape(const vg_custom_call *call, int64_t index);

// Its type, likewise; VG_NO_DTYPE for VG_NONE.
VG_API vg_dtype vg_custom_input_dtype(const vg_custom_call *call, int64_t index);

// True if this input takes a gradient, so that work for the others can be left out. Fails if there is no such
// input.
VG_API bool vg_custom_needs_grad(const vg_custom_call *call, int64_t index);

// In forward: keeps a tensor, or VG_NONE, for backward, without a copy. Returns its index, counting from 0, or
// -1 on failure. Changing the tensor afterwards makes the backward pass an error.
VG_API int64_t vg_custom_save(vg_custom_call *call, vg_tensor tensor);

// The values that were saved under `index`, as a tensor of the current scope. Fails if there are none.
VG_API vg_tensor vg_custom_saved(vg_custom_call *call, int64_t index);

// ---- Kernels in plain C ----

// The tensor's values on the host, in row-major order and as `dtype`, to be read until the callback returns;
// NULL on failure. They are copied only if they have another type or layout, or are on a GPU.
VG_API const void *vg_custom_view(vg_custom_call *call, vg_tensor tensor, vg_dtype dtype);

// Makes `*tensor` a new tensor of zeros in the current scope, for a result or a gradient, and returns its
// values in row-major order; NULL on failure. They may be written until an op reads the tensor or the callback
// returns.
VG_API void *vg_custom_allocate(vg_custom_call *call, vg_dtype dtype, vg_shape shape, vg_tensor *tensor);

// `thread` is below vg_thread_count, and no two tasks that run at once have the same: use it to pick scratch
// memory.
typedef void (*vg_custom_task)(void *job, int64_t task, int thread);

// Runs tasks 0 to `count - 1` on the context's threads, in any order, and returns when all are done. Tasks must
// not call the library. For the same bits on any machine, cut sums into tasks by shapes and not by the thread
// count. Fails if `count` is negative or `function` is NULL.
VG_API bool vg_custom_parallel_for(vg_custom_call *call, int64_t count, vg_custom_task function, void *job);

VG_END_C

#endif
