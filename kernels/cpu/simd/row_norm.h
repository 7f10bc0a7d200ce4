// Layer normalisation: each row of a matrix by its own mean and variance. Vectors run along the row, which is
// read three times and comes from the cache after the first.
#ifndef VG_KERNELS_CPU_SIMD_ROW_NORM_H
#define VG_KERNELS_CPU_SIMD_ROW_NORM_H

#include "kernels/cpu/simd/reduce.h"

INLINE int64_t rows_per_task(const vg_call *call) {
    return vg_ceil_div(FLAT_TASK, call->in[0].shape.dims[1]);
}

INLINE flat_range rows_of_task(const vg_call *call, int64_t task) {
    return (flat_range){task * rows_per_task(call),
                        vg_min((task + 1) * rows_per_task(call), call->in[0].shape.dims[0])};
}

INLINE vec load_or(const real *values, int64_t i, int64_t length, real absent) {
    return values ? load_up_to(values + i, length - i) : broadcast(absent);
}

// Lanes beyond the end of the row are 0.
INLINE vec load_centred(const real *x, int64_t left, real centre) {
    if (left >= LANES) return load(x) - centre;
    static const real ones[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    return load_part(x, left) - centre * load_part(ones, left);
}

typedef struct row_sums {
    double sum, product_sum;
} row_sums;

// sum(u) and sum(u v), where v = x - centre, and u is dy times the weight or else v.
INLINE row_sums sum_row(const real *x, real centre, const real *dy, const real *weight, int64_t length) {
    row_sums sums = {0};
    for (int64_t first = 0; first < length; first += ROW_BLOCK) {
        vec sum = {0}, product_sum = {0};
        for (int64_t i = first; i < vg_min(first + ROW_BLOCK, length); i += LANES) {
            vec v = load_centred(x + i, length - i, centre);
            vec u = dy ? load_up_to(dy + i, length - i) * load_or(weight, i, length, 1) : v;
            sum += u;
            product_sum = fused(u, v, product_sum);
        }
        sums.sum += add_across(sum);
        sums.product_sum += add_across(product_sum);
    }
    return sums;
}

// Each step runs over a few rows before the next, so that one row's divisions do not hold up the following row.
static void row_norm_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    enum { TOGETHER = 16 };
    const vg_call *call = argument;
    const int64_t length = call->in[0].shape.dims[1];
    const real *weight = input(call, 1), *bias = input(call, 2);
    const double share = 1 / (double)length, eps = call->params.norm.eps;
    flat_range rows = rows_of_task(call, task);
    for (int64_t first = rows.first; first < rows.end; first += TOGETHER) {
        const int64_t count = vg_min(TOGETHER, rows.end - first);
        const real *x = input(call, 0) + first * length;
        real *y = output(call, 0) + first * length, *statistics = output(call, 1) + 2 * first;
        real centres[TOGETHER], offsets[TOGETHER];
        for (int64_t r = 0; r < count; r++) centres[r] = (real)(sum_of_row(x + r * length, length) * share);
        for (int64_t r = 0; r < count; r++) {
            row_sums sums = sum_row(x + r * length, centres[r], NULL, NULL, length);
            double offset = sums.sum * share, variance = sums.product_sum * share - offset * offset;
            offsets[r] = (real)offset;
            statistics[2 * r] = (real)(centres[r] + offset);
            // An overflow would otherwise turn every output into a harmless-looking 0.
            statistics[2 * r + 1] =
                isinf(variance) ? NAN : (real)(1 / sqrt((variance < 0 ? 0 : variance) + eps));
        }
        for (int64_t r = 0; r < count; r++, x += length, y += length) {
            real scale = statistics[2 * r + 1];
            for (int64_t i = 0; i < length; i += LANES) {
                vec normalised = (load_up_to(x + i, length - i) - centres[r] - offsets[r]) * scale;
                store_up_to(y + i,
                            fused(normalised, load_or(weight, i, length, 1), load_or(bias, i, length, 0)),
                            length - i);
            }
        }
    }
}

static void row_norm(vg_context *ctx, const vg_call *call) {
    vg_parallel(ctx, vg_ceil_div(call->in[0].shape.dims[0], rows_per_task(call)), row_norm_task, call);
}

static void row_norm_grad_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const vg_call *call = argument;
    const int64_t length = call->in[0].shape.dims[1];
    const real *statistics = input(call, 2), *weight = input(call, 3);
    real *dx = output(call, 0), *products = output(call, 1);
    const double share = 1 / (double)length;
    flat_range rows = rows_of_task(call, task);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const real *dy = input(call, 0) + row * length, *x = input(call, 1) + row * length;
        real mean = statistics[2 * row], scale = statistics[2 * row + 1];
        row_sums sums = sum_row(x, mean, dy, weight, length);
        real shift = (real)(sums.sum * share), slope = (real)(sums.product_sum * share * scale);
        for (int64_t i = 0; i < length; i += LANES) {
            vec gradient = load_up_to(dy + i, length - i),
                normalised = (load_up_to(x + i, length - i) - mean) * scale;
            if (products) store_up_to(products + row * length + i, gradient * normalised, length - i);
            if (dx)
                store_up_to(dx + row * length + i,
                            scale * (gradient * load_or(weight, i, length, 1) - shift - normalised * slope),
                            length - i);
        }
    }
}

static void row_norm_grad(vg_context *ctx, const vg_call *call) {
    vg_parallel(ctx, vg_ceil_div(call->in[0].shape.dims[0], rows_per_task(call)), row_norm_grad_task, call);
}

#endif
