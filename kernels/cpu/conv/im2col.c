// Convolution as GEMM on an unfolded input, for shapes whose halo tiles are too sparse for the direct kernels.
// The unfolded matrix has a row per output position and a column per (tap, channel), and weights are taken
// channels-last to match. All threads share one tile of rows, so the workspace cap alone sets its size.
#include <string.h>

#include "core/arithmetic.h"
#include "kernels/cpu/matmul/gemm.h"
#include "kernels/shared/host_checks.h"

enum { ROWS_PER_UNFOLD_TASK = 16 };
static const char *const purpose = "convolution";

typedef struct unfolding {
    const vg_conv *conv;
    const vg_simd *simd;
    int64_t depth, positions;            // columns; rows over all samples
    int64_t row_bytes, x_bytes, y_bytes; // of a row, and of all channels of an input and an output position
    int64_t most_rows;
    char *rows;

    // The current tile and group. `x` and `y` point to the group's first channel.
    int64_t first, count;
    char *x, *y;
} unfolding;

// `extra_row_bytes` is other memory per row that counts toward the cap.
static bool begin_unfolding(vg_context *ctx, const vg_call *call, unfolding *u, int64_t extra_row_bytes) {
    const vg_conv *conv = &call->params.conv;
    *u = (unfolding){conv, vg_simd_for(ctx, call), conv->group_in * vg_volume(conv->kernel),
                     .positions = conv->batch * vg_volume(conv->out)};
    u->row_bytes = u->depth * u->simd->element_bytes;
    u->x_bytes = conv->groups * conv->group_in * u->simd->element_bytes;
    u->y_bytes = conv->groups * conv->group_out * u->simd->element_bytes;
    u->most_rows = vg_min(u->positions, vg_unfolded_positions(ctx, u->row_bytes + extra_row_bytes));
    if (u->most_rows) u->rows = vg_take_data(ctx, u->most_rows * u->row_bytes, purpose);
    return u->rows;
}

static void end_unfolding(vg_context *ctx, const unfolding *u) {
    vg_give_data(ctx, u->rows, u->most_rows * u->row_bytes);
}

static void begin_group(unfolding *u, int64_t group, const vg_array *x, const vg_array *y) {
    u->x = (char *)vg_array_data(x) + group * u->conv->group_in * u->simd->element_bytes;
    u->y = (char *)vg_array_data(y) + group * u->conv->group_out * u->simd->element_bytes;
    u->first = u->count = 0;
}

static bool next_tile(unfolding *u) {
    u->first += u->count;
    u->count = vg_min(u->most_rows, u->positions - u->first);
    return u->count > 0;
}

static vg_grid rows_of(const unfolding *u) {
    return (vg_grid){u->rows, u->row_bytes, u->simd->element_bytes};
}

static vg_grid y_of(const unfolding *u) {
    return (vg_grid){u->y + u->first * u->y_bytes, u->y_bytes, u->simd->element_bytes};
}

// One group's channels-last weights as [group_out, depth].
static vg_grid weights_of(const unfolding *u, const vg_array *weight, int64_t group) {
    char *first = (char *)vg_array_data(weight) + group * u->conv->group_out * u->row_bytes;
    return (vg_grid){first, u->row_bytes, u->simd->element_bytes};
}

static vg_grid transposed(vg_grid grid) {
    return (vg_grid){grid.data, grid.column_step, grid.row_step};
}

static void unfold_row(const unfolding *u, int64_t position, char *row) {
    const vg_conv *c = u->conv;
    int64_t origin[3], tap_bytes = c->group_in * u->simd->element_bytes, sample = position;
    for (int axis = 2; axis >= 0; axis--) {
        origin[axis] = sample % c->out[axis] * c->stride[axis] - c->padding[axis];
        sample /= c->out[axis];
    }
    int64_t first = vg_clamp_int(vg_ceil_div(-origin[2], c->dilation[2]), 0, c->kernel[2]);
    int64_t end = vg_clamp_int(vg_ceil_div(c->in[2] - origin[2], c->dilation[2]), first, c->kernel[2]);
    for (int64_t kd = 0; kd < c->kernel[0]; kd++) {
        for (int64_t kh = 0; kh < c->kernel[1]; kh++, row += c->kernel[2] * tap_bytes) {
            int64_t d = origin[0] + kd * c->dilation[0], h = origin[1] + kh * c->dilation[1];
            int64_t taps = d >= 0 && d < c->in[0] && h >= 0 && h < c->in[1] ? end - first : 0;
            if (taps < c->kernel[2]) memset(row, 0, (size_t)(c->kernel[2] * tap_bytes));
            if (taps == 0) continue;
            int64_t voxel =
                ((sample * c->in[0] + d) * c->in[1] + h) * c->in[2] + origin[2] + first * c->dilation[2];
            vg_grid source = {u->x + voxel * u->x_bytes, c->dilation[2] * u->x_bytes, u->simd->element_bytes};
            u->simd->pack((vg_grid){.data = row + first * tap_bytes, .row_step = tap_bytes}, source, taps,
                          c->group_in, c->group_in);
        }
    }
}

static void unfold_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const unfolding *u = job;
    for (int64_t row = task * ROWS_PER_UNFOLD_TASK; row < vg_min((task + 1) * ROWS_PER_UNFOLD_TASK, u->count);
         row++)
        unfold_row(u, u->first + row, u->rows + row * u->row_bytes);
}

static void unfold(vg_context *ctx, const unfolding *u) {
    vg_parallel(ctx, vg_ceil_div(u->count, ROWS_PER_UNFOLD_TASK), unfold_task, u);
}

static const char *group_bias(const unfolding *u, const vg_call *call, int64_t group, int64_t channels) {
    const char *bias = vg_array_data(&call->in[2]);
    return bias ? bias + group * channels * u->simd->element_bytes : NULL;
}

// The first and the last line of the input, each one sample, depth and height, that the tile's rows can touch.
static int64_t touched_line(const unfolding *u, bool last) {
    const vg_conv *c = u->conv;
    int64_t plane = (last ? u->first + u->count - 1 : u->first) / (c->out[1] * c->out[2]);
    int64_t d =
        plane % c->out[0] * c->stride[0] - c->padding[0] + (last ? (c->kernel[0] - 1) * c->dilation[0] : 0);
    return (plane / c->out[0] * c->in[0] + vg_clamp_int(d, 0, c->in[0] - 1)) * c->in[1] +
           (last ? c->in[1] - 1 : 0);
}

// The output index whose tap `k` reads `index`, or -1.
static int64_t reader_of(const vg_conv *c, int axis, int64_t index, int64_t k) {
    int64_t shifted = index + c->padding[axis] - k * c->dilation[axis];
    return shifted >= 0 && shifted % c->stride[axis] == 0 && shifted / c->stride[axis] < c->out[axis]
               ? shifted / c->stride[axis]
               : -1;
}

// Adds to one input line what the output line that starts at row `start` sends through taps `tap` onwards.
static void gather_line(const unfolding *u, char *line, int64_t start, int64_t tap) {
    const vg_conv *c = u->conv;
    int64_t begin = vg_max(0, u->first - start), end = vg_min(c->out[2], u->first + u->count - start);
    for (int64_t kw = 0; kw < c->kernel[2] && begin < end; kw++) {
        int64_t shift = kw * c->dilation[2] - c->padding[2];
        int64_t first = vg_max(begin, vg_ceil_div(-shift, c->stride[2]));
        int64_t count = vg_min(end, vg_ceil_div(c->in[2] - shift, c->stride[2])) - first;
        if (count <= 0) continue;
        vg_grid source = rows_of(u);
        source.data +=
            (start + first - u->first) * u->row_bytes + (tap + kw) * c->group_in * u->simd->element_bytes;
        vg_grid target = {line + (first * c->stride[2] + shift) * u->x_bytes,
                          .row_step = c->stride[2] * u->x_bytes};
        u->simd->add(target, target, source, count, c->group_in);
    }
}

// Each task owns one input line and pulls from the tile, so no two threads write to one element.
static void gather_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const unfolding *u = job;
    const vg_conv *c = u->conv;
    int64_t line = touched_line(u, false) + task;
    int64_t h = line % c->in[1], d = line / c->in[1] % c->in[0], sample = line / c->in[1] / c->in[0];
    for (int64_t kd = 0; kd < c->kernel[0]; kd++) {
        int64_t od = reader_of(c, 0, d, kd);
        for (int64_t kh = 0; kh < c->kernel[1] && od >= 0; kh++) {
            int64_t oh = reader_of(c, 1, h, kh);
            if (oh >= 0)
                gather_line(u, u->x + line * c->in[2] * u->x_bytes,
                            ((sample * c->out[0] + od) * c->out[1] + oh) * c->out[2],
                            (kd * c->kernel[1] + kh) * c->kernel[2]);
        }
    }
}

// y = rows weights'
static void forward_group(vg_context *ctx, const vg_call *call, unfolding *u, const vg_packed *weights,
                          int64_t group) {
    begin_group(u, group, &call->in[0], &call->out[0]);
    while (next_tile(u)) {
        unfold(ctx, u);
        vg_gemm(ctx, u->count, rows_of(u), weights, y_of(u), group_bias(u, call, group, u->conv->group_out),
                false);
    }
}

// rows = dy weights
static void input_grad_group(vg_context *ctx, const vg_call *call, unfolding *u, const vg_packed *weights,
                             int64_t group) {
    const vg_conv *c = u->conv;
    begin_group(u, group, &call->out[0], &call->in[0]);
    char *bias = (char *)group_bias(u, call, group, c->group_in);
    vg_grid repeated_bias = {bias ? bias : u->rows, 0, u->simd->element_bytes};
    u->simd->pack((vg_grid){.data = u->x, .row_step = u->x_bytes}, repeated_bias, c->batch * vg_volume(c->in),
                  bias ? c->group_in : 0, c->group_in);
    while (next_tile(u)) {
        vg_gemm(ctx, u->count, y_of(u), weights, rows_of(u), NULL, false);
        vg_parallel(ctx, touched_line(u, true) - touched_line(u, false) + 1, gather_task, u);
    }
}

static void multiply_by_weights(vg_context *ctx, const vg_call *call, bool forward) {
    unfolding u;
    if (!begin_unfolding(ctx, call, &u, 0)) return;
    int64_t group_out = u.conv->group_out;
    vg_array weight = vg_array_as(ctx, purpose, &call->in[1], call->in[1].dtype, VG_CHANNELS_LAST);
    vg_packed packed = vg_block_packed(u.simd, forward ? u.depth : group_out, forward ? group_out : u.depth);
    packed.data = vg_take_data(ctx, vg_packed_bytes(&packed), purpose);
    for (int64_t group = 0; group < u.conv->groups && vg_ok(ctx); group++) {
        vg_grid weights = weights_of(&u, &weight, group);
        vg_pack_matrix(ctx, &packed, forward ? transposed(weights) : weights);
        (forward ? forward_group : input_grad_group)(ctx, call, &u, &packed, group);
    }
    vg_give_data(ctx, packed.data, vg_packed_bytes(&packed));
    vg_array_drop(ctx, &weight);
    end_unfolding(ctx, &u);
}

void vg_cpu_im2col_forward(vg_context *ctx, const vg_call *call) {
    multiply_by_weights(ctx, call, true);
}

void vg_cpu_col2im(vg_context *ctx, const vg_call *call) {
    multiply_by_weights(ctx, call, false);
}

// dweight += dy' rows
void vg_cpu_im2col_weight_grad(vg_context *ctx, const vg_call *call) {
    const vg_conv *conv = &call->params.conv;
    vg_packed packed = vg_block_packed(vg_simd_for(ctx, call), 1, conv->group_in * vg_volume(conv->kernel));
    int64_t packed_row_bytes = vg_packed_bytes(&packed);
    unfolding u;
    if (!begin_unfolding(ctx, call, &u, packed_row_bytes)) return;
    packed.data = vg_take_data(ctx, u.most_rows * packed_row_bytes, purpose);
    vg_array grad = vg_array_like(&call->out[0]);
    grad.layout = VG_CHANNELS_LAST;
    vg_array_allocate(ctx, purpose, &grad);
    for (int64_t group = 0; group < conv->groups && vg_ok(ctx); group++) {
        for (begin_group(&u, group, &call->in[0], &call->in[1]); next_tile(&u);) {
            unfold(ctx, &u);
            packed.depth = u.count;
            vg_pack_matrix(ctx, &packed, rows_of(&u));
            vg_gemm(ctx, conv->group_out, transposed(y_of(&u)), &packed, weights_of(&u, &grad, group), NULL,
                    u.first > 0);
        }
    }
    if (vg_ok(ctx)) vg_array_copy(ctx, &call->out[0], &grad);
    vg_array_drop(ctx, &grad);
    vg_give_data(ctx, packed.data, u.most_rows * packed_row_bytes);
    end_unfolding(ctx, &u);
}
