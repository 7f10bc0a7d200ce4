// Products with Q4_K weights, which arrive here as their values in f64.
#include <math.h>

#include "core/types/q4k.h"
#include "kernels/reference/kernels.h"

void vg_reference_dequantize(vg_context *ctx, const vg_call *call) {
    vg_array_copy(ctx, &call->out[0], &call->in[0]);
    const double *a = vg_array_data(&call->in[1]), *b = vg_array_data(&call->in[2]);
    if (!a) return;
    double *values = vg_array_data(&call->out[0]);
    const int64_t rank = call->in[1].shape.dims[0], columns = vg_array_numel(&call->in[1]) / rank;
    for (int64_t i = 0; i < vg_array_numel(&call->out[0]); i++)
        for (int64_t k = 0; k < rank; k++)
            values[i] += b[i / columns * rank + k] * a[k * columns + i % columns];
}

// The definition of 8-bit inputs. It is in f32, because a quotient on the edge must round the same everywhere.
static void round_block(double *values, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf((float)values[i]));
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 0) values[i] = rintf((float)values[i] / largest * 127) * (double)(largest / 127);
}

void vg_reference_q4k_matmul(vg_context *ctx, const vg_call *call) {
    if (!call->params.matmul.rounds_a) {
        vg_reference_matmul(ctx, call);
        return;
    }
    vg_call rounded = *call;
    vg_array *a = &rounded.in[0];
    *a = vg_array_like(a);
    if (!vg_array_allocate(ctx, "reference", a)) return;
    vg_array_copy(ctx, a, &call->in[0]);
    for (int64_t row = 0, length = a->shape.dims[1]; row < a->shape.dims[0]; row++)
        for (int64_t first = 0; first < length; first += VG_Q4K_BLOCK_VALUES)
            round_block((double *)vg_array_data(a) + row * length + first,
                        vg_min(VG_Q4K_BLOCK_VALUES, length - first));
    vg_reference_matmul(ctx, &rounded);
    vg_array_drop(ctx, a);
}
