#include "kernels/cpu/conv/narrow/blocking.h"

#include <math.h>

#include "kernels/cpu/conv/winograd/blocking.h"

// Scratch memory should stay in a second-level cache of 512 KiB. A task reads whole cache lines if it has 16
// channels. Beyond the last two limits the other kernels fill their vectors, and need no transposition.
enum { SCRATCH_BYTES = 448 << 10, TASK_CHANNELS = 16, MOST_BOX_ROWS = 64, MOST_BOX_COLUMNS = 512 };
enum { MOST_WRITTEN = 64, MOST_READ = 256 };
enum { MOST_REACH = 1 << 16 }; // more could not fit, and this keeps the sizes from overflowing

// ---- Axes ----

static void describe_forward(const vg_conv *c, int axis, vg_narrow_axis *a) {
    const int64_t stride = c->stride[axis], dilation = c->kernel[axis] > 1 ? c->dilation[axis] : 1;
    const int64_t divisor = vg_common_divisor(stride, dilation), period = stride / divisor;
    const int64_t lattices = axis < 2 ? dilation / divisor : 1;
    *a = (vg_narrow_axis){lattices,
                          vg_min(period, c->kernel[axis]),
                          1,
                          -c->padding[axis],
                          stride,
                          dilation,
                          stride * lattices,
                          lattices,
                          .boxes.total = vg_ceil_div(c->out[axis], lattices)};
    for (int64_t tap = 0; tap < c->kernel[axis]; tap++)
        a->taps[tap] = (vg_narrow_tap){tap % period, 0, tap / period * (dilation / divisor / lattices)};
}

// Index i of x meets index (i + padding - tap dilation) / stride of y. The stride or the dilation is 1.
static void describe_backward(const vg_conv *c, int axis, vg_narrow_axis *a) {
    const int64_t stride = c->stride[axis], dilation = c->kernel[axis] > 1 ? c->dilation[axis] : 1;
    const int64_t lattices = axis < 2 ? dilation : 1, padding = c->padding[axis];
    const int64_t first = vg_ceil_div(padding - (c->kernel[axis] - 1) * dilation, stride);
    *a = (vg_narrow_axis){lattices,
                          1,
                          stride,
                          first,
                          1,
                          0,
                          lattices,
                          stride * lattices,
                          .boxes.total = vg_ceil_div(c->in[axis], stride * lattices)};
    for (int64_t tap = 0; tap < c->kernel[axis]; tap++) {
        int64_t distance = padding - tap * dilation, index = vg_ceil_div(distance, stride);
        a->taps[tap] = (vg_narrow_tap){0, index * stride - distance, (index - first) / lattices};
    }
}

static bool describe_axis(vg_narrow_blocking *b, int axis) {
    const vg_conv *c = b->conv;
    vg_narrow_axis *a = &b->axes[axis];
    const int64_t kernel = c->kernel[axis], stride = c->stride[axis];
    if (kernel > VG_MOST_NARROW_TAPS || stride > VG_MOST_NARROW_TAPS) return false;
    if (b->backwards && stride > 1 && kernel > 1 && c->dilation[axis] > 1) return false;
    (b->backwards ? describe_backward : describe_forward)(c, axis, a);
    for (int64_t tap = 0; tap < kernel; tap++) a->reach = vg_max(a->reach, a->taps[tap].shift);
    a->lattices = vg_min(a->lattices, b->backwards ? c->in[axis] : c->out[axis]);
    a->boxes = vg_cut_evenly(a->boxes.total, a->boxes.total, 1);
    return a->reach <= MOST_REACH;
}

// ---- Estimates, in cycles of a core that issues two loads and two multiply-adds in each ----

// Most loads of inputs cross a cache line if they are as wide as one, and then count four times.
static double step_cycles(const vg_simd *simd, int outputs) {
    double vectors = vg_narrow_vectors(simd->narrow_sums, outputs);
    double loads =
        vectors * (1 + 3 * (double)(simd->lanes * simd->element_bytes) / VG_CACHE_LINE) + outputs + 2;
    return fmax(vectors * outputs, loads) / 2 + loads / 16;
}

static void choose_panels(vg_narrow_blocking *b) {
    double best = INFINITY;
    for (int outputs = 1; outputs <= b->simd->narrow_outputs; outputs += outputs < 6 ? 1 : 2) {
        int64_t panels = vg_ceil_div(b->written * b->partials, outputs);
        int64_t tile = vg_narrow_vectors(b->simd->narrow_sums, outputs) * b->simd->lanes;
        double cycles = (double)panels * step_cycles(b->simd, outputs) / (double)tile;
        if (cycles < best) best = cycles, b->outputs = outputs, b->panels = panels, b->tile = tile;
    }
}

static double transposing_cycles(const vg_narrow_blocking *b, int64_t rows, int64_t columns, int64_t channels) {
    double per_value = columns < b->simd->lanes ? 1.5 : 0.45;
    return (double)rows * (60 + per_value * (double)(columns * vg_round_up(channels, channels > 1 ? 4 : 1)));
}

static double estimate(const vg_narrow_blocking *b) {
    const vg_narrow_axis *d = &b->axes[0], *h = &b->axes[1], *w = &b->axes[2];
    const int64_t pitch = w->boxes.size + w->reach, groups = b->groups.size, *kernel = b->conv->kernel;
    const double tiles = (double)(groups * b->panels * vg_ceil_div(h->boxes.size * pitch - w->reach, b->tile));
    const double depth_taps = b->points > 1 ? (double)b->points / b->tile_depth : (double)kernel[0];
    const double phases = (double)(d->write_phases * h->write_phases * w->write_phases);
    const double spread = (double)b->points / b->tile_depth;
    const int64_t steps = b->read * kernel[1] * kernel[2] / b->partials;
    double cycles = tiles * (depth_taps * (double)steps * step_cycles(b->simd, b->outputs) +
                             60 * spread * phases / (double)(b->partials > 1 ? w->write_phases : 1));
    if (b->partials > 1)
        cycles += spread * phases * (double)(groups * b->written) *
                  (30 + (double)(h->boxes.size * pitch) / (double)b->simd->lanes *
                            (1 + 2 * (double)b->partials / (double)w->write_phases));
    cycles += (double)(d->read_phases * h->read_phases * w->read_phases) *
              transposing_cycles(b, h->boxes.size + h->reach, pitch, groups * b->read);
    cycles += phases * transposing_cycles(b, h->boxes.size, w->boxes.size, groups * b->written);
    if (b->points > 1) cycles += 0.07 * spread * (double)(b->input_plane_bytes + b->sum_plane_bytes);
    if (vg_narrow_scratch_bytes(b) > SCRATCH_BYTES) cycles *= 1.2;
    return cycles * (double)vg_round_up(d->boxes.total, b->tile_depth) * (double)vg_narrow_tasks(b);
}

// ---- Boxes ----

// An odd number of cache lines spreads the arrays, and the planes, over all sets.
static int64_t in_odd_lines(int64_t bytes) {
    return (vg_ceil_div(bytes, VG_CACHE_LINE) | 1) * VG_CACHE_LINE;
}

// The last tile may read on into the next array, and the last panel may write rows that do not exist.
static void measure_scratch(vg_narrow_blocking *b) {
    const vg_narrow_axis *h = &b->axes[1], *w = &b->axes[2];
    const int64_t element = b->simd->element_bytes, tile_bytes = b->tile * element;
    b->row_bytes = (w->boxes.size + w->reach) * element;
    b->input_bytes = in_odd_lines((h->boxes.size + h->reach) * b->row_bytes);
    b->input_plane_bytes =
        in_odd_lines(h->read_phases * w->read_phases * b->groups.size * b->read * b->input_bytes + tile_bytes);
    const int64_t bytes = h->boxes.size * b->row_bytes, rows = b->panels * b->outputs;
    const int64_t adding_bytes = VG_MOST_NARROW_VECTORS * b->simd->lanes * element; // a tile of the second pass
    const bool is_apart = b->partials > 1;
    b->sum_bytes =
        in_odd_lines(vg_max(vg_round_up(bytes, tile_bytes), is_apart ? vg_round_up(bytes, adding_bytes) : 0));
    b->sum_plane_bytes = in_odd_lines(
        (w->write_phases * b->groups.size * b->written + (is_apart ? 0 : rows - b->written)) * b->sum_bytes);
    b->partial_bytes = is_apart ? (rows + 1) * b->sum_bytes : 0;
}

static void choose_boxes(vg_narrow_blocking *b, int64_t most_bytes) {
    vg_cut *rows = &b->axes[1].boxes, *columns = &b->axes[2].boxes, best_rows = *rows, best_columns = *columns;
    double best = INFINITY;
    int64_t width = vg_min(columns->total, MOST_BOX_COLUMNS);
    do {
        *columns = vg_cut_evenly(columns->total, width, b->simd->lanes);
        for (int64_t height = MOST_BOX_ROWS; height > 0; height = rows->size - 1 - rows->size / 8) {
            *rows = vg_cut_evenly(rows->total, height, 1);
            measure_scratch(b);
            double cycles = vg_narrow_scratch_bytes(b) > most_bytes ? INFINITY : estimate(b);
            if (cycles < best) best = cycles, best_rows = *rows, best_columns = *columns;
        }
    } while ((width /= 2) >= 2 * b->simd->lanes);
    *rows = best_rows, *columns = best_columns, b->cycles = best;
    measure_scratch(b);
}

bool vg_block_narrow(const vg_context *ctx, const vg_call *call, bool by_winograd, vg_narrow_blocking *b) {
    const vg_conv *c = &call->params.conv;
    const bool backwards = call->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    *b = (vg_narrow_blocking){vg_simd_of(ctx, VG_F32),
                              c,
                              backwards,
                              1,
                              1,
                              .partials = 1,
                              .read = backwards ? c->group_out : c->group_in,
                              .written = backwards ? c->group_in : c->group_out};
    if (b->read > MOST_READ || b->written > MOST_WRITTEN) return false;
    for (int axis = 0; axis < 3; axis++)
        if (!describe_axis(b, axis)) return false;
    if (by_winograd) {
        if (c->stride[0] > 1 || c->kernel[0] < 2 || c->kernel[0] >= VG_MOST_POINTS) return false;
        b->points = VG_MOST_POINTS;
        b->tile_depth = VG_MOST_POINTS + 1 - (int)c->kernel[0];
    }
    b->ring_planes = b->tile_depth + b->axes[0].reach;
    b->groups = vg_cut_evenly(c->groups, TASK_CHANNELS / vg_min(b->read, b->written), 1);
    const int64_t most_bytes = vg_min(2 * SCRATCH_BYTES, ctx->workspace_limit);
    vg_narrow_blocking apart = *b;
    choose_panels(b);
    choose_boxes(b, most_bytes);
    if (b->written < 4 && c->kernel[2] > 1 && b->axes[2].read_phases == 1) {
        apart.partials = c->kernel[2];
        choose_panels(&apart);
        choose_boxes(&apart, most_bytes);
        if (apart.cycles < b->cycles) *b = apart;
    }
    return isfinite(b->cycles);
}

int64_t vg_narrow_tasks(const vg_narrow_blocking *b) {
    int64_t tasks = b->conv->batch * b->groups.count;
    for (int axis = 0; axis < 3; axis++) tasks *= b->axes[axis].lattices * b->axes[axis].boxes.count;
    return tasks;
}

// Each piece copies a halo of its own, which costs as much as about a third of those planes. Tasks run in
// rounds, and as they are uneven, a part of one more is lost. Winograd's tiles stay where they were.
void vg_spread_narrow(vg_narrow_blocking *b, int64_t threads) {
    vg_cut *planes = &b->axes[0].boxes;
    const int64_t tasks = vg_narrow_tasks(b);
    double best = INFINITY;
    for (int64_t pieces = 1; threads > 1 && pieces <= 4 * threads; pieces++) {
        int64_t size = vg_round_up(vg_ceil_div(planes->total, pieces), b->tile_depth);
        vg_cut trial = vg_cut_evenly(planes->total, size, b->tile_depth);
        double time = ((double)trial.size + (double)(b->axes[0].reach + 1) / 3) *
                      ((double)vg_ceil_div(tasks * trial.count, threads) + 0.3);
        if (time < best) best = time, *planes = trial;
    }
}

// ---- The rule ----

enum { FEW_CHANNELS = 8 };

// The other estimates count the traffic with memory, and so must this. Their depthwise kernel has an edge where
// it fills its vectors.
static double cycles_of(const vg_context *ctx, const vg_call *call, bool by_winograd) {
    vg_narrow_blocking b;
    if (!vg_block_narrow(ctx, call, by_winograd, &b)) return INFINITY;
    double elements = (double)vg_array_numel(&call->in[0]) + (double)vg_array_numel(&call->out[0]);
    double weights = (double)vg_array_numel(&call->in[1]);
    return b.cycles * (b.conv->groups >= b.simd->lanes ? 1.3 : 1) + 0.35 * elements + 4 * weights;
}

// Winograd's method on all three axes rounds the most, and going forward that can flip an activation. With up
// to eight channels it also gains the least, and less than its estimate says, so there it has to win by far.
static double handicap_of_winograd(const vg_call *call, bool by_winograd) {
    const vg_conv *c = &call->params.conv;
    if (call->kernel == VG_KERNEL_CONV_FORWARD && vg_min(c->group_in, c->group_out) <= FEW_CHANNELS) return 2;
    return by_winograd ? 1 : 1.1;
}

// These rows come first, and so must find out whether a later one is faster. If the algorithm is forced, only
// its own other row competes.
static vg_fit fit_of(const vg_context *ctx, const vg_call *call, bool by_winograd) {
    const vg_conv *c = &call->params.conv;
    const bool is_forced = call->forced_algorithm,
               has_winograd = is_forced ? by_winograd : ctx->allows_winograd;
    if (call->in[0].dtype != VG_F32 || (by_winograd && !has_winograd) ||
        vg_min(c->group_in, c->group_out) > vg_max(FEW_CHANNELS, vg_simd_for(ctx, call)->lanes - 1) ||
        vg_cpu_patch_fit(ctx, call) == VG_FIT_GOOD)
        return VG_FIT_NONE;
    const double cycles = cycles_of(ctx, call, by_winograd);
    vg_winograd_blocking other;
    if (isinf(cycles) || !vg_block_winograd(ctx, call, &other)) return VG_FIT_NONE;
    double rival =
        has_winograd ? vg_winograd_cycles(&other) * handicap_of_winograd(call, by_winograd) : INFINITY;
    if (!by_winograd || !is_forced) rival = fmin(rival, vg_direct_cycles(&other) * (by_winograd ? 0.9 : 1));
    if (by_winograd && !is_forced && cycles < rival) rival = 0.9 * cycles_of(ctx, call, false);
    return cycles < rival ? VG_FIT_GOOD : is_forced ? VG_FIT_NONE : VG_FIT_POOR;
}

vg_fit vg_cpu_narrow_fit(const vg_context *ctx, const vg_call *call) {
    return fit_of(ctx, call, false);
}

vg_fit vg_cpu_narrow_winograd_fit(const vg_context *ctx, const vg_call *call) {
    return fit_of(ctx, call, true);
}
