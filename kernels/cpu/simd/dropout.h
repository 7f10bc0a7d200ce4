// Dropout. In memory, a slab is a matrix in which each step along a row or down a column moves the mask's index
// by a constant. Each lane follows its own column and index, so that vectors run through the slab in either
// layout.
#ifndef VG_KERNELS_CPU_SIMD_DROPOUT_H
#define VG_KERNELS_CPU_SIMD_DROPOUT_H

#include "kernels/cpu/simd/flat.h"

typedef struct dropout_job {
    const vg_call *call;
    int64_t slab_size, tasks_per_slab;
    uint32_t columns, column_step, row_step, slab_step;
} dropout_job;

INLINE word_vec mix(word_vec h) {
    h = (h ^ h >> 16) * 0x85EBCA6BU;
    h = (h ^ h >> 13) * 0xC2B2AE35U;
    return h ^ h >> 16;
}

INLINE vec factors_at(word_vec index, const vg_dropout_params *mask) {
    int_vec kept = __builtin_convertvector(mix(mix(index) ^ mask->key[1]) >= mask->threshold, int_vec);
    return only_where(kept, broadcast((real)mask->scale));
}

enum { MOST_REPEATED = 64 };

static void dropout_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const dropout_job job = *(const dropout_job *)argument;
    const vg_dropout_params mask = job.call->params.dropout;
    int64_t slab = task / job.tasks_per_slab, first = task % job.tasks_per_slab * FLAT_TASK;
    int64_t count = vg_min(FLAT_TASK, job.slab_size - first);
    word_vec column = {0}, index = {0};
    for (int lane = 0; lane < LANES; lane++) {
        column[lane] = (uint32_t)((first + lane) % job.columns);
        index[lane] = mask.key[0] + (uint32_t)slab * job.slab_step + column[lane] * job.column_step +
                      (uint32_t)((first + lane) / job.columns) * job.row_step;
    }
    const uint32_t columns_on = LANES % job.columns,
                   index_on = columns_on * job.column_step + LANES / job.columns * job.row_step;
    const real *x = input(job.call, 0) + slab * job.slab_size + first;
    real *y = output(job.call, 0) + slab * job.slab_size + first;
    // Where all rows have one mask, the vectors' factors repeat.
    const int64_t period = job.columns / vg_common_divisor(job.columns, LANES);
    const int64_t hashed = job.row_step == 0 && period <= MOST_REPEATED ? vg_min(count, period * LANES) : count;
    vec repeated[MOST_REPEATED];
    for (int64_t i = 0; i < hashed; i += LANES) {
        const vec factors = repeated[i / LANES % MOST_REPEATED] = factors_at(index, &mask);
        store_up_to(y + i, load_up_to(x + i, count - i) * factors, count - i);
        word_vec wraps = (word_vec)(column + columns_on >= job.columns);
        column += columns_on - (wraps & job.columns);
        index += index_on + (wraps & (job.row_step - job.columns * job.column_step));
    }
    for (int64_t i = hashed, j = 0; i < count; i += LANES, j = j + 1 < period ? j + 1 : 0)
        store_up_to(y + i, load_up_to(x + i, count - i) * repeated[j], count - i);
}

static void dropout(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0];
    int64_t count = vg_array_numel(x), channels = x->shape.dims[1], positions = vg_array_positions(x);
    bool whole_channels = call->params.dropout.whole_channels;
    dropout_job job = {call, count, .columns = 1, .row_step = 1};
    if (x->layout == VG_CHANNELS_LAST && vg_layout_matters(x)) {
        job.slab_size = channels * positions;
        job.columns = (uint32_t)vg_min(channels, UINT32_MAX);
        job.column_step = whole_channels ? 1 : (uint32_t)positions;
        job.row_step = !whole_channels;
        job.slab_step = job.columns * job.column_step;
    } else if (whole_channels && positions > 1) {
        job = (dropout_job){call, positions, .columns = 1, .slab_step = 1};
    }
    job.tasks_per_slab = vg_ceil_div(job.slab_size, FLAT_TASK);
    vg_parallel(ctx, count / job.slab_size * job.tasks_per_slab, dropout_task, &job);
}

#endif
