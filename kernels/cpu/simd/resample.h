// Resampling and pooling, one output line along W at a time. Resampling first blends the input lines that the
// taps on D and H name, which is a flat loop in either layout, and then applies the taps on W. Max pooling is
// channels-last, with vectors along the channels.
#ifndef VG_KERNELS_CPU_SIMD_RESAMPLE_H
#define VG_KERNELS_CPU_SIMD_RESAMPLE_H

#include <string.h>

#include "kernels/cpu/simd/flat.h"
#include "kernels/shared/indexing.h"

typedef struct tap_list {
    const vg_tap *first, *end;
} tap_list;

#define FOR_EACH_TAP(tap, list) \
    for (const vg_tap *tap = (list).first; (tap) < (list).end; (tap)++) // NOLINT(bugprone-macro-parentheses)

INLINE tap_list taps_of(const vg_tap_table *table, int64_t number) {
    return (tap_list){table->taps + table->starts[number], table->taps + table->starts[number + 1]};
}

INLINE tap_list taps_on_w(const vg_tap_table *table, int64_t w) {
    return taps_of(table, table->to[0] + table->to[1] + w);
}

typedef struct output_line {
    tap_list on_d, on_h;
    int64_t input, output; // where the input's volume and the output's line start
} output_line;

INLINE int64_t input_line(const vg_tap_table *table, const output_line *line, const vg_tap *d,
                          const vg_tap *h) {
    return line->input + (d->index * table->from[1] + h->index) * table->from[2] * table->inner;
}

typedef void (*line_function)(const vg_call *call, vg_tap_table table, output_line line, real *scratch);

typedef struct resample_job {
    const vg_call *call;
    vg_tap_table table;
    line_function run;
    int64_t lines, task_lines;
    char *scratch; // an input line per thread
    int64_t thread_bytes;
    int64_t run_first, run_end; // for copies: the longest run of outputs on W whose inputs follow each other
} resample_job;

static void resample_task(const void *argument, int64_t task, int thread) {
    const resample_job *job = argument;
    const vg_tap_table *p = &job->table;
    for (int64_t i = task * job->task_lines; i < vg_min((task + 1) * job->task_lines, job->lines); i++) {
        output_line line = {taps_of(p, i / p->to[1] % p->to[0]), taps_of(p, p->to[0] + i % p->to[1]),
                            i / p->to[1] / p->to[0] * p->from[0] * p->from[1] * p->from[2] * p->inner,
                            i * p->to[2] * p->inner};
        job->run(job->call, *p, line, (real *)(job->scratch + thread * job->thread_bytes));
    }
}

// Nearest interpolation and padding only copy: each output has one tap, of weight 1.
static bool only_copies(const vg_tap_table *table) {
    for (int64_t i = 0; i < table->to[0] + table->to[1] + table->to[2]; i++)
        if (table->starts[i + 1] != i + 1 || table->taps[i].weight != 1) return false;
    return true;
}

static void find_run(resample_job *job) {
    const vg_tap *w = taps_on_w(&job->table, 0).first;
    for (int64_t first = 0, end = 1; end <= job->table.to[2]; end++) {
        if (end < job->table.to[2] && w[end].index == w[end - 1].index + 1) continue;
        if (end - first > job->run_end - job->run_first) job->run_first = first, job->run_end = end;
        first = end;
    }
}

// Planar lines are short, so this finds them without dividing.
static void copy_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const resample_job job = *(const resample_job *)argument;
    const vg_tap_table *p = &job.table;
    const vg_tap *on_d = p->taps, *on_h = on_d + p->to[0], *on_w = on_h + p->to[1];
    const int64_t first = task * job.task_lines, width = p->to[2];
    int64_t h = first % p->to[1], d = first / p->to[1] % p->to[0], volume = first / p->to[1] / p->to[0];
    real *to = output(job.call, 0) + first * width;
    const real *x = input(job.call, 0), *before = NULL;
    for (int64_t left = vg_min(job.task_lines, job.lines - first); left > 0; left--, to += width) {
        const real *from =
            x + ((volume * p->from[0] + on_d[d].index) * p->from[1] + on_h[h].index) * p->from[2];
        if (from == before) {
            memcpy(to, to - width, (size_t)width * sizeof(real));
        } else {
            for (int64_t w = 0; w < job.run_first; w++) to[w] = from[on_w[w].index];
            memcpy(to + job.run_first, from + on_w[job.run_first].index,
                   (size_t)(job.run_end - job.run_first) * sizeof(real));
            for (int64_t w = job.run_end; w < width; w++) to[w] = from[on_w[w].index];
        }
        before = from;
        if (++h == p->to[1]) h = 0, d++;
        if (d == p->to[0]) d = 0, volume++;
    }
}

static void run_lines(vg_context *ctx, const vg_call *call, line_function run) {
    vg_stored_taps tables = vg_index_taps(ctx, call);
    if (!tables.block) return;
    const vg_tap_table *p = &tables.table;
    resample_job job = {call, *p, run, .lines = p->outer * p->to[0] * p->to[1],
                        .thread_bytes = vg_round_up(p->from[2] * p->inner * (int64_t)sizeof(real), 128)};
    job.task_lines = vg_ceil_div(job.lines, vg_max(flat_tasks(&call->in[0]), flat_tasks(&call->out[0])));
    int64_t bytes = vg_saturating_mul(ctx->thread_count, job.thread_bytes);
    if (call->kernel == VG_KERNEL_RESAMPLE && p->inner == 1 && only_copies(p)) {
        find_run(&job);
        vg_parallel(ctx, vg_ceil_div(job.lines, job.task_lines), copy_task, &job);
    } else if ((job.scratch = vg_take_data(ctx, bytes, call->op))) {
        vg_parallel(ctx, vg_ceil_div(job.lines, job.task_lines), resample_task, &job);
        vg_give_data(ctx, job.scratch, bytes);
    }
    vg_give_data(ctx, tables.block, tables.bytes);
}

// The sum is in `scratch`, unless it is one input line as it stands.
static const real *blend_lines(const real *x, const vg_tap_table *table, const output_line *line,
                               real *scratch) {
    const int64_t length = table->from[2] * table->inner;
    const vg_tap *only_d = line->on_d.first, *only_h = line->on_h.first;
    if (line->on_d.end == only_d + 1 && line->on_h.end == only_h + 1 && only_d->weight * only_h->weight == 1)
        return x + input_line(table, line, only_d, only_h);
    memset(scratch, 0, (size_t)vg_round_up(length, LANES) * sizeof(real));
    FOR_EACH_TAP (d, line->on_d) {
        FOR_EACH_TAP (h, line->on_h) {
            const real *from = x + input_line(table, line, d, h);
            vec weight = broadcast((real)(d->weight * h->weight));
            for (int64_t i = 0; i < length; i += LANES)
                store(scratch + i, fused(weight, load_up_to(from + i, length - i), load(scratch + i)));
        }
    }
    return scratch;
}

// Applies the taps on W to `vectors` vectors of channels, of which `left` remain.
INLINE void blend_voxels(const real *from, tap_list taps, int64_t pitch, real *to, int vectors, int64_t left) {
    vec sums[2] = {{0}, {0}};
    FOR_EACH_TAP (w, taps) {
        vec weight = broadcast((real)w->weight);
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[v] = fused(weight, load_up_to(from + w->index * pitch + v * LANES, left), sums[v]);
    }
    UNROLLED
    for (int v = 0; v < vectors; v++) store_up_to(to + v * LANES, sums[v], left);
}

static void resample_line(const vg_call *call, vg_tap_table table, output_line line, real *scratch) {
    const real *from = blend_lines(input(call, 0), &table, &line, scratch);
    real *to = output(call, 0) + line.output;
    for (int64_t o = 0; o < table.to[2]; o++, to += table.inner) {
        tap_list taps = taps_on_w(&table, o);
        int64_t c = 0;
        for (; c + 2 * LANES <= table.inner; c += 2 * LANES)
            blend_voxels(from + c, taps, table.inner, to + c, 2, LANES);
        for (; c + 3 < table.inner; c += LANES)
            blend_voxels(from + c, taps, table.inner, to + c, 1, table.inner - c);
        for (; c < table.inner; c++) {
            real sum = 0;
            FOR_EACH_TAP (w, taps) sum += (real)w->weight * from[w->index * table.inner + c];
            to[c] = sum;
        }
    }
}

static void resample(vg_context *ctx, const vg_call *call) {
    run_lines(ctx, call, resample_line);
}

// Winners are 32-bit in memory, and as wide as a lane here.
INLINE int_vec load_winners(const int32_t *from, int64_t left) {
    if (REAL_BITS == 32) return (int_vec)load_up_to((const real *)(const void *)from, left);
    int_vec lanes = {0};
    for (int lane = 0; lane < vg_min(LANES, left); lane++) lanes[lane] = from[lane];
    return lanes;
}

INLINE void store_winners(int32_t *to, int_vec lanes, int64_t left) {
    if (REAL_BITS == 32)
        store_up_to((real *)(void *)to, (vec)lanes, left);
    else
        for (int lane = 0; lane < vg_min(LANES, left); lane++) to[lane] = (int32_t)lanes[lane];
}

// The input lines pass by one after the other, and the output line holds the best so far.
static void max_pool_line(const vg_call *call, vg_tap_table table, output_line line, real *scratch) {
    (void)scratch;
    const int64_t channels = table.inner;
    real *y = output(call, 0) + line.output;
    int32_t *winners = (int32_t *)vg_array_data(&call->out[1]) + line.output;
    for (int64_t i = 0, count = table.to[2] * channels; i < count; i += LANES) {
        store_up_to(y + i, broadcast(-INFINITY), count - i);
        store_winners(winners + i, (int_vec){0} - 1, count - i);
    }
    FOR_EACH_TAP (d, line.on_d) {
        FOR_EACH_TAP (h, line.on_h) {
            const real *x = input(call, 0) + input_line(&table, &line, d, h);
            const int64_t line_place = d->place + h->place;
            for (int64_t o = 0; o < table.to[2]; o++) {
                tap_list taps = taps_on_w(&table, o);
                for (int64_t c = 0, i = o * channels; c < channels && taps.first < taps.end;
                     c += LANES, i += LANES) {
                    vec largest = load_up_to(y + i, channels - c);
                    int_vec winner = load_winners(winners + i, channels - c);
                    winner += (winner < 0) & (lane_int)(line_place + taps.first->place + 1);
                    FOR_EACH_TAP (w, taps) {
                        vec value = load_up_to(x + w->index * channels + c, channels - c);
                        int_vec wins = (value > largest) | ~(value >= -INFINITY);
                        largest = choose(wins, value, largest);
                        winner = (wins & (lane_int)(line_place + w->place)) | (~wins & winner);
                    }
                    store_up_to(y + i, largest, channels - c);
                    store_winners(winners + i, winner, channels - c);
                }
            }
        }
    }
}

INLINE vec larger_or_nan(vec largest, vec value) {
    return choose((value > largest) | ~(value >= -INFINITY), value, largest);
}

// Without winners the order is free. So the input lines first become one, in a flat loop.
static void max_pool_values_line(const vg_call *call, vg_tap_table table, output_line line, real *scratch) {
    const int64_t channels = table.inner, length = table.from[2] * channels;
    for (int64_t i = 0; i < length; i += LANES) store(scratch + i, broadcast(-INFINITY));
    FOR_EACH_TAP (d, line.on_d) {
        FOR_EACH_TAP (h, line.on_h) {
            const real *x = input(call, 0) + input_line(&table, &line, d, h);
            for (int64_t i = 0; i < length; i += LANES)
                store(scratch + i, larger_or_nan(load(scratch + i), load_up_to(x + i, length - i)));
        }
    }
    real *y = output(call, 0) + line.output;
    for (int64_t o = 0; o < table.to[2]; o++, y += channels) {
        const tap_list taps = taps_on_w(&table, o);
        for (int64_t c = 0; c < channels; c += LANES) {
            vec largest = broadcast(-INFINITY);
            FOR_EACH_TAP (w, taps)
                largest = larger_or_nan(largest, load_up_to(scratch + w->index * channels + c, channels - c));
            store_up_to(y + c, largest, channels - c);
        }
    }
}

static void max_pool(vg_context *ctx, const vg_call *call) {
    run_lines(ctx, call, call->out[1].buffer ? max_pool_line : max_pool_values_line);
}

static void max_pool_grad_line(const vg_call *call, vg_tap_table table, output_line line, real *scratch) {
    (void)scratch;
    const int64_t channels = table.inner;
    real *dx = output(call, 0) + line.output;
    memset(dx, 0, (size_t)(table.to[2] * channels) * sizeof(real));
    FOR_EACH_TAP (d, line.on_d) {
        FOR_EACH_TAP (h, line.on_h) {
            const real *dy = input(call, 0) + input_line(&table, &line, d, h);
            const int32_t *winners =
                (const int32_t *)vg_array_data(&call->in[1]) + input_line(&table, &line, d, h);
            const int64_t line_place = d->place + h->place;
            for (int64_t o = 0; o < table.to[2]; o++) {
                tap_list taps = taps_on_w(&table, o);
                for (int64_t c = 0, i = o * channels; c < channels; c += LANES, i += LANES) {
                    vec sum = load_up_to(dx + i, channels - c);
                    FOR_EACH_TAP (w, taps) {
                        int64_t j = w->index * channels + c;
                        sum += only_where(load_winners(winners + j, channels - c) ==
                                              (lane_int)(line_place + w->place),
                                          load_up_to(dy + j, channels - c));
                    }
                    store_up_to(dx + i, sum, channels - c);
                }
            }
        }
    }
}

static void max_pool_grad(vg_context *ctx, const vg_call *call) {
    run_lines(ctx, call, max_pool_grad_line);
}

#endif
