// The functions behind the rows of the cuda back end. Each turns a call into launches and products.
#ifndef VG_KERNELS_CUDA_KERNELS_H
#define VG_KERNELS_CUDA_KERNELS_H

#include "kernels/cuda/driver/gpu.h"
#include "kernels/shared/indexing.h"

static inline vg_constant vg_constant_of(double value) {
    return (vg_constant){value, (float)value};
}

// simple_calls.c
void vg_gpu_map(vg_context *ctx, const vg_call *call);
void vg_gpu_dropout(vg_context *ctx, const vg_call *call);
void vg_gpu_convert(vg_context *ctx, const vg_call *call);
void vg_gpu_concat(vg_context *ctx, const vg_call *call);
void vg_gpu_rearrange(vg_context *ctx, const vg_call *call);
void vg_gpu_resample(vg_context *ctx, const vg_call *call);
void vg_gpu_matmul(vg_context *ctx, const vg_call *call);

// Sets each element of [N, C, ...] to its channel's bias, or to zero if that is absent.
void vg_gpu_start_from_bias(vg_context *ctx, const vg_array *array, const vg_array *bias);

// Copies a part of a concatenation to rows of `length` elements that are `pitch` apart.
void vg_gpu_copy_part(vg_context *ctx, const vg_array *part, void *to, int64_t length, int64_t pitch);

// The tables of a resampling or pooling call. Their block is device memory, for vg_gpu_give.
vg_stored_taps vg_gpu_take_taps(vg_context *ctx, const vg_call *call);

// reductions.c
void vg_gpu_reduce(vg_context *ctx, const vg_call *call);
void vg_gpu_argmax(vg_context *ctx, const vg_call *call);
void vg_gpu_norm(vg_context *ctx, const vg_call *call);
void vg_gpu_norm_grad(vg_context *ctx, const vg_call *call);
void vg_gpu_track_moments(vg_context *ctx, const vg_call *call);
void vg_gpu_row_norm(vg_context *ctx, const vg_call *call);
void vg_gpu_per_position(vg_context *ctx, const vg_call *call);
void vg_gpu_cross_entropy(vg_context *ctx, const vg_call *call);
void vg_gpu_dice(vg_context *ctx, const vg_call *call);

// gather.c
void vg_gpu_gather(vg_context *ctx, const vg_call *call);
void vg_gpu_scatter(vg_context *ctx, const vg_call *call);
void vg_gpu_grid_sample(vg_context *ctx, const vg_call *call);
void vg_gpu_grid_sample_grad(vg_context *ctx, const vg_call *call);

// labels.c
vg_labels vg_gpu_labels(const vg_array *labels);
bool vg_gpu_check_labels(vg_context *ctx, const vg_call *call);
const vg_label_flag *vg_gpu_label_flag(const vg_context *ctx);

// update.c
void vg_gpu_update(vg_context *ctx, const vg_call *call);
void vg_gpu_updates(vg_context *ctx, const char *op, const vg_updates *step);

// q4k.c
void vg_gpu_dequantize(vg_context *ctx, const vg_call *call);
void vg_gpu_q4k_integer(vg_context *ctx, const vg_call *call);
void vg_gpu_q4k_exact(vg_context *ctx, const vg_call *call);

// conv.c
vg_conv_arguments vg_gpu_conv_arguments(const vg_conv *conv);
bool vg_gpu_direct_can_run(const vg_conv *conv);
void vg_gpu_direct(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_direct_fit(const vg_context *ctx, const vg_call *call);
void vg_gpu_wgrad(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_wgrad_fit(const vg_context *ctx, const vg_call *call);

// unfold.c
void vg_gpu_unfolded(vg_context *ctx, const vg_call *call);

#endif
