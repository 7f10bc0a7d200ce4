// Reductions. A pass runs its vectors along the reduced axis if that is innermost, and else across the axes
// inside it. It adds short blocks first and then their sums, so that rounding errors do not pile up.
#ifndef VG_KERNELS_CPU_SIMD_REDUCE_H
#define VG_KERNELS_CPU_SIMD_REDUCE_H

#include "kernels/cpu/simd/flat.h"
#include "kernels/shared/indexing.h"

enum { ROW_BLOCK = 16 * LANES, COLUMN_BLOCK = 8, COLUMN_PART = 256, STRIP = 512 };

// NaN if either is.
INLINE vec larger(vec a, vec b) {
    return choose((b > a) | ~(b >= -INFINITY), b, a);
}

INLINE vec add_or_max(bool takes_max, vec a, vec b) {
    return takes_max ? larger(a, b) : a + b;
}

INLINE double sum_of_row(const real *x, int64_t count) {
    double total = 0;
    for (int64_t first = 0; first < count; first += ROW_BLOCK) {
        vec block = {0};
        if (count - first >= ROW_BLOCK) {
            UNROLLED
            for (int i = 0; i < ROW_BLOCK; i += LANES) block += load(x + first + i);
        } else {
            for (int64_t i = first; i < count; i += LANES) block += load_up_to(x + i, count - i);
        }
        total += add_across(block);
    }
    return total;
}

INLINE real largest_of(const real *x, int64_t count) {
    real largest = x[0];
    bool has_nan = false;
    for (int64_t i = 0; i < count; i++) {
        largest = x[i] > largest ? x[i] : largest;
        has_nan |= isnan(x[i]);
    }
    return has_nan ? NAN : largest;
}

INLINE real largest_of_row(const real *x, int64_t count) {
    if (count < 2 * LANES) return largest_of(x, count);
    vec even = load(x), odd = load(x + LANES);
    for (int64_t i = 2 * LANES; i < count; i += 2 * LANES) {
        const real *pair = x + vg_min(i, count - 2 * LANES);
        even = larger(even, load(pair));
        odd = larger(odd, load(pair + LANES));
    }
    real lanes[LANES];
    store(lanes, larger(even, odd));
    return largest_of(lanes, LANES);
}

INLINE void reduce_columns(const vg_reduce_pass *pass, bool takes_max, const real *x, int64_t rows,
                           int64_t columns, real *y) {
    const vec nothing = broadcast(takes_max ? -INFINITY : 0);
    const int64_t pitch = pass->inner;
    vec totals[STRIP / LANES];
    for (int64_t c = 0; c < columns; c += LANES) totals[c / LANES] = nothing;
    for (int64_t first = 0; first < rows; first += COLUMN_BLOCK) {
        for (int64_t c = 0; c < columns; c += LANES) {
            vec block = nothing;
            if (rows - first >= COLUMN_BLOCK && columns - c >= LANES) {
                UNROLLED
                for (int row = 0; row < COLUMN_BLOCK; row++)
                    block = add_or_max(takes_max, block, load(x + (first + row) * pitch + c));
            } else {
                for (int64_t row = first; row < vg_min(first + COLUMN_BLOCK, rows); row++)
                    block = add_or_max(takes_max, block, load_up_to(x + row * pitch + c, columns - c));
            }
            totals[c / LANES] = add_or_max(takes_max, totals[c / LANES], block);
        }
    }
    for (int64_t c = 0; c < columns; c += LANES)
        store_up_to(y + c, pass->divisor == 1 ? totals[c / LANES] : totals[c / LANES] / (real)pass->divisor,
                    columns - c);
}

// A piece is one part of one `outer`. A task takes a strip of the columns of a few pieces.
typedef struct reduce_job {
    const vg_reduce_pass *pass;
    int64_t strips, task_pieces;
} reduce_job;

static void reduce_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const reduce_job *job = argument;
    const vg_reduce_pass pass = *job->pass;
    int64_t first = task / job->strips * job->task_pieces, column = task % job->strips * STRIP;
    int64_t end = vg_min(first + job->task_pieces, pass.outer * pass.parts),
            columns = vg_min(STRIP, pass.inner - column);
    int64_t row = first % pass.parts * pass.part_length;
    const real *x = (const real *)pass.x + (first / pass.parts * pass.length + row) * pass.inner + column;
    for (int64_t piece = first; piece < end; piece++) {
        int64_t rows = vg_min(pass.part_length, pass.length - row);
        real *y = (real *)pass.y + piece * pass.inner + column;
        if (pass.inner == 1)
            *y = pass.takes_max ? largest_of_row(x, rows) : (real)(sum_of_row(x, rows) / pass.divisor);
        else if (pass.takes_max)
            reduce_columns(&pass, true, x, rows, columns, y);
        else
            reduce_columns(&pass, false, x, rows, columns, y);
        x += rows * pass.inner;
        row = row + rows == pass.length ? 0 : row + rows;
    }
}

static void reduce_pass(vg_context *ctx, vg_dtype dtype, const vg_reduce_pass *pass) {
    (void)dtype;
    reduce_job job = {pass, vg_ceil_div(pass->inner, STRIP),
                      vg_ceil_div(FLAT_TASK, pass->part_length * vg_min(pass->inner, STRIP))};
    vg_parallel(ctx, vg_ceil_div(pass->outer * pass->parts, job.task_pieces) * job.strips, reduce_task, &job);
}

static void reduce(vg_context *ctx, const vg_call *call) {
    vg_reduce_in_passes(ctx, call, &(vg_reducer){FLAT_TASK, COLUMN_PART, reduce_pass});
}

INLINE int64_t argmax_task_outputs(vg_axis_view view) {
    return vg_ceil_div(FLAT_TASK, view.length);
}

// Neighbouring outputs read the same cache lines, one after the other.
static void argmax_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const vg_call *call = argument;
    const vg_axis_view view = vg_view_along(&call->in[0], call->params.along.axis);
    int64_t *indices = vg_array_data(&call->out[0]), first = task * argmax_task_outputs(view);
    int64_t end = vg_min(first + argmax_task_outputs(view), view.outer * view.inner),
            column = first % view.inner;
    const real *slab = input(call, 0) + (first - column) * view.length;
    for (int64_t i = first; i < end; i++) {
        const real *x = slab + column;
        real largest = x[0];
        int64_t best = 0;
        for (int64_t j = 0; j < view.length; j++) {
            real value = x[j * view.inner];
            best += (j - best) & -(int64_t) !(value <= largest); // a branch here would be a coin toss
            if (isnan(value)) break;
            largest = value > largest ? value : largest;
        }
        indices[i] = best;
        if (++column == view.inner) column = 0, slab += view.length * view.inner;
    }
}

static void argmax(vg_context *ctx, const vg_call *call) {
    vg_axis_view view = vg_view_along(&call->in[0], call->params.along.axis);
    vg_parallel(ctx, vg_ceil_div(view.outer * view.inner, argmax_task_outputs(view)), argmax_task, call);
}

#endif
