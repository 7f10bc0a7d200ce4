// The functions behind the rows that work on packed values.
#ifndef VG_KERNELS_CUDA_PACKED_ROWS_H
#define VG_KERNELS_CUDA_PACKED_ROWS_H

#include "kernels/cuda/packed/storage.h"

enum { VG_READS_ANY_PACKED = VG_READS_PACKED | VG_READS_NORMALIZED | VG_READS_CONCATENATED };

// mma.c
void vg_gpu_mma_conv(vg_context *ctx, const vg_call *call);
void vg_gpu_mma_wgrad(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_mma_fit(const vg_context *ctx, const vg_call *call);

// head.c
void vg_gpu_head(vg_context *ctx, const vg_call *call);
void vg_gpu_head_grad(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_head_fit(const vg_context *ctx, const vg_call *call);
void vg_gpu_head_loss(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_head_loss_fit(const vg_context *ctx, const vg_call *call);

// depthwise.c
void vg_gpu_depthwise(vg_context *ctx, const vg_call *call);
void vg_gpu_depthwise_wgrad(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_depthwise_fit(const vg_context *ctx, const vg_call *call);
vg_depthwise_blocking vg_depthwise_blocking_for(const vg_context *ctx, const vg_call *call);

// resample.c
void vg_gpu_packed_resample(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_packed_resample_fit(const vg_context *ctx, const vg_call *call);

// dropout.c
void vg_gpu_packed_dropout(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_packed_dropout_fit(const vg_context *ctx, const vg_call *call);

// streaming.c
void vg_gpu_packed_map(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_packed_map_fit(const vg_context *ctx, const vg_call *call);
void vg_gpu_channel_sums(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_channel_sums_fit(const vg_context *ctx, const vg_call *call);
void vg_gpu_packed_norm(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_packed_norm_fit(const vg_context *ctx, const vg_call *call);
void vg_gpu_packed_norm_grad(vg_context *ctx, const vg_call *call);
vg_fit vg_gpu_packed_norm_grad_fit(const vg_context *ctx, const vg_call *call);

#endif
