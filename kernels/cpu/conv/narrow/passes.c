// direct3d_narrow and winograd3d_narrow: the forward pass and the input gradient. blocking.h has the method.
//
// Weights are packed as [tap along D, or Winograd's point][group][panel][step][output]. The steps are the
// channels and the taps along H and W, sorted by the output phase that they belong to.
#include <string.h>

#include "kernels/cpu/conv/narrow/blocking.h"
#include "kernels/cpu/conv/prefetch.h"

typedef struct narrow_job {
    vg_narrow_blocking blocking;
    vg_volumes source, target;
    const char *bias;
    int64_t steps, panel_bytes, slab_bytes; // a slab has the weights of one tap along D
    char *weights, *scratch;
    int64_t *offsets;                                                    // of each step's inputs in a plane
    int64_t phase_starts[VG_MOST_NARROW_TAPS * VG_MOST_NARROW_TAPS + 1]; // among the steps
} narrow_job;

// ---- Weights ----

// `plain` is [out][in][tap]. With Winograd's method the slabs are in the order of their shifts.
static void pack_step(const narrow_job *job, const float *plain, int64_t step, int64_t channel, int64_t tap) {
    const vg_narrow_blocking *b = &job->blocking;
    const vg_conv *c = b->conv;
    const int64_t plane_taps = c->kernel[1] * c->kernel[2], taps = c->kernel[0] * plane_taps;
    const int64_t out_step = c->group_in * taps, written_step = b->backwards ? taps : out_step;
    plain += channel * (b->backwards ? out_step : taps) + tap;
    for (int64_t d = 0; d < c->kernel[0]; d++, plain += plane_taps) {
        char *slab = job->weights + (b->points > 1 ? b->axes[0].taps[d].shift : d) * job->slab_bytes;
        for (int64_t group = 0; group < c->groups; group++) {
            const float *from = plain + group * c->group_out * out_step;
            float *to = (float *)(slab + group * b->panels * job->panel_bytes) + step * b->outputs;
            for (int64_t written = 0, i = 0; written < b->written; written++, from += written_step) {
                for (int64_t partial = 0; partial < b->partials; partial++) {
                    to[i++] = from[partial];
                    if (i == b->outputs) i = 0, to += job->steps * b->outputs;
                }
            }
        }
    }
}

static void list_steps(narrow_job *job, const float *plain) {
    const vg_narrow_blocking *b = &job->blocking;
    const vg_narrow_axis *h = &b->axes[1], *w = &b->axes[2];
    const int64_t *kernel = b->conv->kernel;
    const int64_t column_phases = b->partials > 1 ? 1 : w->write_phases;
    int64_t step = 0;
    for (int64_t phase = 0; phase < h->write_phases * column_phases; job->phase_starts[++phase] = step) {
        for (int64_t channel = 0; channel < b->read; channel++) {
            for (int64_t tap = 0; tap < kernel[1] * kernel[2]; tap += b->partials) {
                const vg_narrow_tap *row = &h->taps[tap / kernel[2]],
                                    *column = b->partials > 1 ? &(vg_narrow_tap){0} : &w->taps[tap % kernel[2]];
                if (row->write_phase * column_phases + column->write_phase != phase) continue;
                int64_t array =
                    (row->read_phase * w->read_phases + column->read_phase) * b->groups.size * b->read +
                    channel;
                job->offsets[step] =
                    array * b->input_bytes + row->shift * b->row_bytes + column->shift * (int64_t)sizeof(float);
                pack_step(job, plain, step++, channel, tap);
            }
        }
    }
}

static void transform(const vg_narrow_blocking *b, vg_transform_kind kind, int values, char *plain,
                      char *at_points, int64_t line_bytes) {
    b->simd->transform(&(vg_transform){kind,
                                       b->points,
                                       values,
                                       {plain, .line_step = line_bytes},
                                       {at_points, .line_step = line_bytes},
                                       {1, 1},
                                       line_bytes});
}

// ---- A task ----

typedef struct work {
    const narrow_job *job;
    int64_t sample, first_group, groups;
    int64_t lattice[3], first[3], size[3]; // of the box
    char *ring, *at_points, *sums, *partials;
    vg_cut strips; // of a plane's tiles
    vg_prefetch_list *prefetches;
} work;

// The first row of an input plane's first phases.
static vg_line input_line(const work *w, int64_t plane, int64_t phase) {
    const vg_narrow_blocking *b = &w->job->blocking;
    vg_line line = {
        w->sample,          {0}, b->axes[2].read_step, w->size[2] + b->axes[2].reach, w->first_group * b->read,
        w->groups * b->read};
    for (int axis = 0; axis < 3; axis++) {
        const vg_narrow_axis *a = &b->axes[axis];
        line.first[axis] = a->read_first + w->lattice[axis] * a->lattice_step + w->first[axis] * a->read_step;
    }
    line.first[0] += plane * b->axes[0].read_step + phase * b->axes[0].phase_step;
    return line;
}

static vg_line output_line(const work *w, int64_t plane, int64_t phase) {
    const vg_narrow_blocking *b = &w->job->blocking;
    vg_line line = {
        w->sample, {0}, b->axes[2].write_step, w->size[2], w->first_group * b->written, w->groups * b->written};
    for (int axis = 0; axis < 3; axis++)
        line.first[axis] = w->lattice[axis] + w->first[axis] * b->axes[axis].write_step;
    line.first[0] += plane * b->axes[0].write_step + phase;
    return line;
}

static bool is_inside(const vg_volumes *volumes, const vg_line *line) {
    return line->first[0] >= 0 && line->first[0] < volumes->size[0];
}

static char *ring_slot(const work *w, int64_t plane, int64_t phase) {
    const vg_narrow_blocking *b = &w->job->blocking;
    return w->ring + (phase * b->ring_planes + plane % b->ring_planes) * b->input_plane_bytes;
}

// The padding along H and W is zero from the task's start, and nothing overwrites it.
static void load_plane(const work *w, int64_t plane, int64_t phase, char *slot) {
    const vg_narrow_blocking *b = &w->job->blocking;
    const vg_narrow_axis *rows = &b->axes[1], *columns = &b->axes[2];
    const vg_line corner = input_line(w, plane, phase);
    const int64_t phase_bytes = b->groups.size * b->read * b->input_bytes;
    if (!is_inside(&w->job->source, &corner)) {
        if (b->points > 1) memset(slot, 0, (size_t)b->input_plane_bytes);
        return;
    }
    vg_line line = corner;
    for (int64_t row = 0; row < w->size[1] + rows->reach; row++) {
        vg_grid target = {slot + row * b->row_bytes, .row_step = b->input_bytes};
        for (int64_t i = 0; i < rows->read_phases; i++) {
            line.first[1] = corner.first[1] + row * rows->read_step + i * rows->phase_step;
            for (int64_t j = 0; j < columns->read_phases; j++, target.data += phase_bytes) {
                line.first[2] = corner.first[2] + j * columns->phase_step;
                vg_read_line_planar(&w->job->source, &line, target);
            }
        }
    }
}

// Writes one phase along H, with all its phases along W, of the plane that starts at `corner`.
static void store_plane(const work *w, const vg_line *corner, int64_t row_phase, char *sums) {
    const vg_narrow_blocking *b = &w->job->blocking;
    const int64_t phase_bytes = b->groups.size * b->written * b->sum_bytes;
    vg_line line = *corner;
    for (int64_t row = 0; row < w->size[1]; row++) {
        line.first[1] = corner->first[1] + row * b->axes[1].write_step + row_phase;
        for (int64_t phase = 0; phase < b->axes[2].write_phases; phase++) {
            line.first[2] = corner->first[2] + phase;
            vg_write_line_planar(
                &w->job->target, &line,
                (vg_grid){sums + phase * phase_bytes + row * b->row_bytes, .row_step = b->sum_bytes},
                w->job->bias);
        }
    }
}

// A strip of a few tiles goes through all panels while its inputs are in the first-level cache. Each product
// fetches one range, and the rows of a lattice are a range each, so those need more products.
static vg_cut strips_of(const work *w) {
    const vg_narrow_blocking *b = &w->job->blocking;
    const int64_t pitch = b->row_bytes / (int64_t)sizeof(float);
    const int64_t positions = (w->size[1] - 1) * pitch + w->size[2] + (b->partials > 1 ? b->axes[2].reach : 0);
    const int64_t tiles = b->axes[1].lattices > 1 ? 1 : b->panels > 1 ? 2 : 4;
    return vg_cut_evenly(vg_ceil_div(positions, b->tile), tiles, 1);
}

// `phase` is that of the steps.
static void multiply_group(const work *w, vg_narrow_product *product, int64_t group, int64_t phase,
                           char *sums) {
    const narrow_job *job = w->job;
    const vg_narrow_blocking *b = &job->blocking;
    const vg_cut strips = w->strips;
    const int64_t first_step = job->phase_starts[phase];
    product->outputs = b->outputs, product->c_step = b->sum_bytes;
    product->offsets = job->offsets + first_step, product->steps = job->phase_starts[phase + 1] - first_step;
    for (int64_t strip = 0; strip < strips.count; strip++) {
        const int64_t first_byte = strip * strips.size * b->tile * (int64_t)sizeof(float);
        product->tiles = vg_cut_size(&strips, strip);
        product->input_offset = group * b->read * b->input_bytes + first_byte;
        product->weight_offset = (w->first_group + group) * b->panels * job->panel_bytes +
                                 first_step * b->outputs * (int64_t)sizeof(float);
        for (int64_t panel = 0; panel < b->panels; panel++, product->weight_offset += job->panel_bytes) {
            product->c = sums + panel * b->outputs * b->sum_bytes + first_byte;
            product->prefetch = vg_next_prefetch(w->prefetches, job->weights);
            b->simd->multiply_narrow(product);
        }
    }
}

// The second pass is a product too, with weights of 1.
static void add_partials(const work *w, int64_t phase, char *sums) {
    const vg_narrow_blocking *b = &w->job->blocking;
    float ones[VG_MOST_NARROW_TAPS];
    int64_t offsets[VG_MOST_NARROW_TAPS], steps = 0;
    for (int64_t tap = 0; tap < b->partials; tap++) {
        if (b->axes[2].taps[tap].write_phase != phase) continue;
        ones[steps] = 1;
        offsets[steps++] = tap * b->sum_bytes + b->axes[2].taps[tap].shift * (int64_t)sizeof(float);
    }
    const int64_t tile_bytes = VG_MOST_NARROW_VECTORS * b->simd->lanes * (int64_t)sizeof(float);
    vg_narrow_product product = {1,
                                 1,
                                 vg_ceil_div(w->size[1] * b->row_bytes, tile_bytes),
                                 steps,
                                 {w->partials},
                                 {(const char *)ones},
                                 .offsets = offsets,
                                 .prefetch.start = sums};
    for (int64_t channel = 0; channel < b->written; channel++) {
        product.input_offset = channel * b->partials * b->sum_bytes;
        product.c = sums + channel * b->sum_bytes;
        b->simd->multiply_narrow(&product);
    }
}

// Rows that the last panel writes beyond its channels are written again by the next group or phase.
static void multiply_plane(const work *w, vg_narrow_product *product, int64_t row_phase, char *sums) {
    const vg_narrow_blocking *b = &w->job->blocking;
    const int64_t phases = b->axes[2].write_phases, group_bytes = b->written * b->sum_bytes;
    if (b->partials == 1) {
        for (int64_t phase = 0; phase < phases; phase++)
            for (int64_t group = 0; group < w->groups; group++)
                multiply_group(w, product, group, row_phase * phases + phase,
                               sums + (phase * b->groups.size + group) * group_bytes);
        return;
    }
    for (int64_t group = 0; group < w->groups; group++) {
        multiply_group(w, product, group, row_phase, w->partials);
        for (int64_t phase = 0; phase < phases; phase++)
            add_partials(w, phase, sums + (phase * b->groups.size + group) * group_bytes);
    }
}

// Lines in which a stride leaves out nothing count as one dense line.
static void prefetch_plane(const work *w, const vg_volumes *volumes, vg_line line, int64_t rows,
                           int64_t row_step, int64_t row_phases) {
    line.count *= line.step, line.step = 1;
    if (row_step == row_phases) rows *= row_step, row_step = 1;
    vg_prefetch_lines(w->prefetches, volumes, &line, rows, row_step);
}

// Lists the input planes of the next step, and the output planes of the one that starts at `plane`. A product
// fetches at most a cache line in each of its steps, and would drop the rest of a larger share.
static void list_prefetches(const work *w, int64_t plane) {
    const vg_narrow_blocking *b = &w->job->blocking;
    const vg_narrow_axis *d = &b->axes[0], *h = &b->axes[1];
    vg_prefetch_list *list = w->prefetches;
    vg_clear_prefetches(list);
    for (int64_t i = plane; i < plane + b->tile_depth; i++)
        for (int64_t phase = 0; phase < d->read_phases; phase++)
            prefetch_plane(w, &w->job->source, input_line(w, i + b->ring_planes, phase), w->size[1] + h->reach,
                           h->read_step, h->read_phases);
    for (int64_t i = plane; i < plane + b->tile_depth; i++)
        for (int64_t phase = 0; phase < d->write_phases; phase++)
            prefetch_plane(w, &w->job->target, output_line(w, i, phase), w->size[1], h->write_step,
                           h->write_phases);
    const int64_t phases = d->write_phases * h->write_phases * (b->partials > 1 ? 1 : b->axes[2].write_phases);
    const int64_t steps = w->strips.size * w->job->steps * (b->points > 1 ? 1 : b->conv->kernel[0]);
    vg_cut_prefetches(list, w->strips.count * w->groups * b->panels * b->points * phases);
    list->share = vg_min(list->share, vg_ceil_div(steps, phases) * VG_CACHE_LINE);
}

// Taps that meet only the padding along D are skipped.
static void convolve_directly(const work *w, int64_t plane) {
    const narrow_job *job = w->job;
    const vg_narrow_blocking *b = &job->blocking;
    const vg_narrow_axis *d = &b->axes[0];
    for (int64_t i = plane ? plane + d->reach : 0; i <= plane + d->reach; i++)
        for (int64_t phase = 0; phase < d->read_phases; phase++)
            load_plane(w, i, phase, ring_slot(w, i, phase));
    for (int64_t phase = 0; phase < d->write_phases; phase++) {
        const vg_line corner = output_line(w, plane, phase);
        if (!is_inside(&job->target, &corner)) return;
        vg_narrow_product product = {0};
        for (const vg_narrow_tap *tap = d->taps; tap < d->taps + b->conv->kernel[0]; tap++) {
            const vg_line read = input_line(w, plane + tap->shift, tap->read_phase);
            if (tap->write_phase != phase || !is_inside(&job->source, &read)) continue;
            product.inputs[product.planes] = ring_slot(w, plane + tap->shift, tap->read_phase);
            product.weights[product.planes++] = job->weights + (tap - d->taps) * job->slab_bytes;
        }
        for (int64_t row_phase = 0; row_phase < b->axes[1].write_phases; row_phase++) {
            multiply_plane(w, &product, row_phase, w->sums);
            store_plane(w, &corner, row_phase, w->sums);
        }
    }
}

// The transform wants its planes in order, so those that two tiles share move to the front.
static void convolve_by_winograd(const work *w, int64_t plane) {
    const narrow_job *job = w->job;
    const vg_narrow_blocking *b = &job->blocking;
    const int64_t plane_bytes = b->input_plane_bytes, shared = plane ? b->axes[0].reach : 0;
    memmove(w->ring, w->ring + b->tile_depth * plane_bytes, (size_t)(shared * plane_bytes));
    for (int64_t i = shared; i < b->points; i++) load_plane(w, plane + i, 0, w->ring + i * plane_bytes);
    transform(b, VG_TRANSFORM_INPUT, b->tile_depth, w->ring, w->at_points, plane_bytes);
    for (int64_t row_phase = 0; row_phase < b->axes[1].write_phases; row_phase++) {
        for (int point = 0; point < b->points; point++) {
            vg_narrow_product product = {.planes = 1,
                                         .inputs = {w->at_points + point * plane_bytes},
                                         .weights = {job->weights + point * job->slab_bytes}};
            multiply_plane(w, &product, row_phase, w->sums + point * b->sum_plane_bytes);
        }
        transform(b, VG_TRANSFORM_OUTPUT, b->tile_depth, w->sums, w->sums, b->sum_plane_bytes);
        for (int64_t i = 0; i < b->tile_depth; i++) {
            const vg_line corner = output_line(w, plane + i, 0);
            store_plane(w, &corner, row_phase, w->sums + i * b->sum_plane_bytes);
        }
    }
}

static void narrow_task(const void *argument, int64_t task, int thread) {
    const narrow_job *job = argument;
    const vg_narrow_blocking *b = &job->blocking;
    const int64_t bytes = vg_narrow_scratch_bytes(b), groups = task % b->groups.count;
    vg_prefetch_list prefetches;
    work w = {job, .first_group = groups * b->groups.size, .groups = vg_cut_size(&b->groups, groups),
              .ring = job->scratch + thread * bytes, .prefetches = &prefetches};
    w.at_points = w.ring + b->ring_planes * b->input_plane_bytes;
    w.sums = w.ring + vg_narrow_input_planes(b) * b->input_plane_bytes;
    w.partials = w.sums + b->points * b->sum_plane_bytes;
    task /= b->groups.count;
    for (int axis = 2; axis >= 0; axis--) {
        const vg_narrow_axis *a = &b->axes[axis];
        w.lattice[axis] = task % a->lattices;
        task /= a->lattices;
        w.first[axis] = task % a->boxes.count * a->boxes.size;
        w.size[axis] = vg_cut_size(&a->boxes, task % a->boxes.count);
        task /= a->boxes.count;
    }
    w.sample = task;
    w.strips = strips_of(&w);
    memset(w.ring, 0, (size_t)bytes);
    for (int64_t plane = 0; plane < w.size[0]; plane += b->tile_depth) {
        list_prefetches(&w, plane);
        (b->points > 1 ? convolve_by_winograd : convolve_directly)(&w, plane);
    }
}

// ---- The kernels ----

static void run(vg_context *ctx, const vg_call *call, bool by_winograd) {
    narrow_job job = {.bias = vg_array_data(&call->in[2])};
    vg_narrow_blocking *b = &job.blocking;
    vg_block_narrow(ctx, call, by_winograd, b);
    vg_spread_narrow(b, ctx->thread_count);
    const vg_conv *c = b->conv;
    job.source = vg_volumes_of(b->simd, &call->in[0]);
    job.target = vg_volumes_of(b->simd, &call->out[0]);
    job.steps = b->read * c->kernel[1] * c->kernel[2] / b->partials;
    job.panel_bytes = job.steps * b->outputs * (int64_t)sizeof(float);
    job.slab_bytes = vg_round_up(c->groups * b->panels * job.panel_bytes, VG_CACHE_LINE);
    const int64_t weight_bytes = vg_max(c->kernel[0], b->points) * job.slab_bytes;
    const int64_t scratch_bytes = ctx->thread_count * vg_narrow_scratch_bytes(b);
    const int64_t bytes = scratch_bytes + weight_bytes + job.steps * (int64_t)sizeof *job.offsets;
    if (!(job.scratch = vg_take_data(ctx, bytes, "convolution"))) return;
    job.weights = job.scratch + scratch_bytes;
    job.offsets = (int64_t *)(job.weights + weight_bytes);
    memset(job.weights, 0, (size_t)weight_bytes);
    list_steps(&job, call->in[1].buffer->data);
    if (by_winograd)
        transform(b, VG_TRANSFORM_FILTER, (int)c->kernel[0], job.weights, job.weights, job.slab_bytes);
    vg_parallel(ctx, vg_narrow_tasks(b), narrow_task, &job);
    vg_give_data(ctx, job.scratch, bytes);
}

void vg_cpu_narrow(vg_context *ctx, const vg_call *call) {
    run(ctx, call, false);
}

void vg_cpu_narrow_winograd(vg_context *ctx, const vg_call *call) {
    run(ctx, call, true);
}
