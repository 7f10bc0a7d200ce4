// direct3d: the forward pass and the input gradient, channels-last.
//
// A task takes a box of output positions. For each chunk of input channels it copies the box's halo tile, zero
// padding included, into scratch that stays in the second-level cache, and runs the tile product with positions
// as rows and taps and channels as loops. Positions are listed by which taps reach real data, so tiles at the
// border skip the padding. Weights are packed as [group][panel][chunk][tap][channel][panel width]: once
// for all, or where they are large and few boxes use them, by each task as it needs them.
//
// The input gradient is the same with the kernel reversed and its channel roles swapped. Under a stride s, the
// positions of each axis fall into s phases, each a convolution of stride 1 with its own subset of the taps.
#include <string.h>

#include "kernels/cpu/conv/blocking.h"
#include "kernels/cpu/conv/weights.h"

// A chunk has as many channels as make 864 loop steps, 32 for a 3x3x3 kernel: enough to hide a tile's loads and
// stores. Its halo tile, one panel of its weights and the box's outputs then share a 512 KiB cache.
enum { CHUNK_STEPS = 864, MOST_CHUNK = 128, HALO_TILE_BYTES = 160 << 10, BOX_POSITIONS = 1024 };
enum { MOST_TASK_PANELS = 8, MOST_CLASSES = 8, OWN_WEIGHT_BYTES = 256 << 10, SHORTEST_RUN = 16 };

typedef struct direct_job {
    const vg_simd *simd;
    const vg_conv *conv;
    bool backwards;
    const vg_array *weights;
    const char *bias;
    vg_volumes source, target;
    int64_t taps, phases[3];
    vg_channel_blocking channels;
    vg_box_blocking boxes;
    vg_cut samples, panel_ranges;
    bool tasks_pack_weights;
    bool lists_steps; // with few channels, loops over the taps would be too short
    char *packed_weights, *scratch;
    int64_t halo_tile_bytes, list_bytes, offset_bytes, thread_bytes; // the first for one sample
} direct_job;

// One axis of one phase. Position j writes index j * out_step + out_first. Its tap t reads index
// j * step + read_first + t * read_step, with the packed weights of tap weight_first + t * weight_step.
typedef struct axis_phase {
    int64_t positions, out_first, out_step;
    int64_t taps, read_first, read_step, weight_first, weight_step;
} axis_phase;

// Neighbouring positions whose taps first_tap <= t < end_tap reach the source.
typedef struct axis_class {
    int64_t first, end, first_tap, end_tap;
} axis_class;

static axis_phase phase_of(const direct_job *job, int axis, int64_t phase) {
    const vg_conv *c = job->conv;
    int64_t kernel = c->kernel[axis], stride = c->stride[axis], dilation = c->dilation[axis];
    if (!job->backwards) return (axis_phase){c->out[axis], 0, 1, kernel, -c->padding[axis], dilation, 0, 1};
    int64_t divisor = vg_common_divisor(stride, dilation), tap = 0;
    int64_t shift = phase + c->padding[axis] - (kernel - 1) * dilation;
    while (tap < kernel && (shift + tap * dilation) % stride != 0) tap++;
    axis_phase result = {vg_ceil_div(c->in[axis] - phase, stride),
                         phase,
                         stride,
                         .read_first = job->boxes.first_read[axis],
                         .read_step = dilation / divisor,
                         .weight_step = stride / divisor};
    if (tap == kernel) return result;
    result.taps = vg_ceil_div(kernel - tap, result.weight_step);
    result.read_first = (shift + tap * dilation) / stride;
    result.weight_first = tap;
    return result;
}

static void block_axis(direct_job *job, int axis) {
    const vg_conv *c = job->conv;
    vg_box_blocking *boxes = &job->boxes;
    int64_t stride = c->stride[axis], padding = c->padding[axis],
            reach = (c->kernel[axis] - 1) * c->dilation[axis];
    job->phases[axis] = job->backwards ? vg_min(stride, c->in[axis]) : 1;
    boxes->positions[axis] = job->backwards ? vg_ceil_div(c->in[axis], stride) : c->out[axis];
    boxes->step[axis] = job->backwards ? 1 : stride;
    boxes->first_read[axis] = job->backwards ? vg_ceil_div(padding - reach, stride) : -padding;
    boxes->last_read[axis] = job->backwards ? (padding + stride - 1) / stride : reach - padding;
}

static direct_job job_for(const vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    bool backwards = call->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    direct_job job = {vg_simd_for_panels(ctx, call, backwards),
                      c,
                      backwards,
                      &call->in[1],
                      vg_array_data(&call->in[2]),
                      .taps = vg_volume(c->kernel)};
    for (int axis = 0; axis < 3; axis++) block_axis(&job, axis);
    int64_t phases = vg_volume(job.phases), phase_taps = vg_ceil_div(job.taps, phases);
    job.channels = vg_block_channels(job.simd, c->groups, job.backwards ? c->group_out : c->group_in,
                                     job.backwards ? c->group_in : c->group_out,
                                     vg_clamp_int(CHUNK_STEPS / phase_taps, job.simd->lanes, MOST_CHUNK));
    // So few outputs would leave most lanes idle, and the sums are long enough to be split over lanes instead.
    int64_t lanes = job.simd->lanes, element = job.simd->element_bytes, columns = job.channels.panels.columns;
    if (2 * columns <= lanes && job.channels.depth % lanes == 0 && job.channels.chunk % lanes == 0 &&
        phase_taps * job.channels.chunk >= 16 * lanes)
        job.channels.panels = (vg_panels){columns, columns, 1, element, 0, job.simd->tile_rows[0]};

    int64_t positions = vg_max(BOX_POSITIONS / phases, BOX_POSITIONS / 8);
    int64_t voxels = HALO_TILE_BYTES / (vg_halo_tile_channels(&job.channels) * element);
    vg_block_boxes(&job.boxes, positions, voxels);
    job.samples = vg_cut_samples(&job.boxes, c->batch, positions, 2 * voxels);
    const vg_panels *panels = &job.channels.panels;
    job.lists_steps = (!backwards || vg_volume(c->stride) == 1) && !job.channels.lanewise &&
                      job.channels.chunks == 1 && panels->vectors > 0 &&
                      job.channels.depth * c->kernel[2] < SHORTEST_RUN;

    // A task reuses its halo tile for as many panels as still leaves enough tasks.
    int64_t blocks = job.samples.count * vg_volume(job.boxes.counts),
            block_bytes = job.taps * job.channels.chunk * panels->row_bytes;
    int64_t most_panels = vg_min(MOST_TASK_PANELS, panels->count * blocks * job.channels.groups /
                                                       vg_tasks_for(ctx->thread_count));
    job.tasks_pack_weights =
        blocks <= 4 && panels->count * job.channels.chunks * block_bytes > OWN_WEIGHT_BYTES;
    if (job.tasks_pack_weights) most_panels = vg_min(most_panels, OWN_WEIGHT_BYTES / block_bytes);
    job.panel_ranges = vg_cut_evenly(panels->count, job.channels.lanewise ? 1 : most_panels, 1);
    return job;
}

vg_fit vg_cpu_direct_fit(const vg_context *ctx, const vg_call *call) {
    direct_job job = job_for(ctx, call);
    return vg_halo_tile_fit(ctx, job.simd, &job.channels, &job.boxes, job.taps);
}

// Chunks are added up in the output, so bf16 takes a layer that has one.
bool vg_cpu_direct_gives_bf16(const vg_context *ctx, const vg_call *call) {
    const direct_job job = job_for(ctx, call);
    return vg_cpu_is_mixed(ctx, call) && job.channels.chunks == 1 &&
           job.channels.panels.columns % job.simd->lanes == 0;
}

// What a task is working on.
typedef struct block {
    int64_t first_sample, samples, group, chunk, first_panel, end_panel;
    vg_box box;
    vg_voxels halo_tile;
    char *list_memory, *weights; // the job's packed weights, or the task's own
    int64_t *offsets;            // of the rows of weights while they are packed, then of the steps of a product
} block;

static char *weight_block(const direct_job *job, const block *b, int64_t panel) {
    const vg_channel_blocking *channels = &job->channels;
    int64_t channel_bytes = job->taps * channels->panels.row_bytes;
    if (job->tasks_pack_weights) return b->weights + (panel - b->first_panel) * channels->chunk * channel_bytes;
    int64_t channel =
        (b->group * channels->panels.count + panel) * channels->depth + b->chunk * channels->chunk;
    return b->weights + channel * channel_bytes;
}

static void pack_weights(const direct_job *job, const block *b, int64_t panel) {
    const vg_channel_blocking *channels = &job->channels;
    const vg_panels *panels = &channels->panels;
    int64_t depth = vg_chunk_depth(channels, b->chunk), columns = vg_panel_columns(panels, panel);
    const int64_t first_output = b->group * job->conv->group_out, first_column = panel * panels->width;
    const int64_t first_read = b->chunk * channels->chunk;
    vg_rows target = {weight_block(job, b, panel), .offsets = b->offsets};
    vg_list_weight_rows(b->offsets, depth, job->taps, panels->row_bytes, job->backwards);
    if (columns < panels->width) memset(target.data, 0, (size_t)(depth * job->taps * panels->row_bytes));
    if (job->backwards)
        vg_pack_weights_backwards(job->conv, target, panels->row_bytes, job->weights, first_output + first_read,
                                  depth, first_column, columns);
    else
        vg_pack_weights(job->simd, target, job->weights, first_output + first_column, columns,
                        first_read * job->taps, depth * job->taps);
}

static void pack_weights_task(const void *argument, int64_t task, int thread) {
    const direct_job *job = argument;
    const vg_channel_blocking *channels = &job->channels;
    block b = {.group = task / channels->chunks / channels->panels.count,
               .chunk = task % channels->chunks,
               .weights = job->packed_weights,
               .offsets = (int64_t *)(job->scratch + thread * job->thread_bytes)};
    pack_weights(job, &b, task / channels->chunks % channels->panels.count);
}

// Returns the number of classes. Beyond MOST_CLASSES, the last one takes in the rest.
static int classify(const direct_job *job, int axis, const axis_phase *phase, const vg_box *box,
                    axis_class *classes) {
    classes[0] = (axis_class){box->first[axis], vg_min(box->end[axis], phase->positions), 0, phase->taps};
    if (job->lists_steps) return 1;
    int64_t size = job->source.size[axis], tap_step = vg_max(1, phase->read_step);
    int count = 0;
    for (int64_t j = box->first[axis]; j < vg_min(box->end[axis], phase->positions); j++) {
        int64_t read = j * job->boxes.step[axis] + phase->read_first, first_tap = 0, end_tap = phase->taps;
        if (read < 0) first_tap = vg_min(vg_ceil_div(-read, tap_step), phase->taps);
        if (read + (phase->taps - 1) * tap_step >= size)
            end_tap = vg_clamp_int(vg_ceil_div(size - read, tap_step), first_tap, phase->taps);
        axis_class *last = count ? &classes[count - 1] : NULL;
        if (last && (count == MOST_CLASSES || (last->first_tap == first_tap && last->end_tap == end_tap)))
            *last = (axis_class){last->first, j + 1, vg_min(last->first_tap, first_tap),
                                 vg_max(last->end_tap, end_tap)};
        else
            classes[count++] = (axis_class){j, j + 1, first_tap, end_tap};
    }
    return count;
}

// Where one phase of a box reads and writes: position j is at j * steps, from the products' bases.
typedef struct phase_layout {
    axis_phase axes[3];
    int64_t read_steps[3], write_steps[3];
    int64_t samples, read_sample_step, write_sample_step;
} phase_layout;

static void list_class(vg_row_list *list, const phase_layout *layout, const vg_box *box, const axis_class *d,
                       const axis_class *h, const axis_class *w) {
    const int64_t *read = layout->read_steps, *write = layout->write_steps;
    int64_t row = list->rows, length = w->end - w->first, read_step = read[2], write_step = write[2];
    for (int64_t sample = 0; sample < layout->samples; sample++) {
        for (int64_t i = d->first; i < d->end; i++) {
            for (int64_t j = h->first; j < h->end; j++, row += length) {
                int64_t a = sample * layout->read_sample_step + (i - box->first[0]) * read[0] +
                            (j - box->first[1]) * read[1] + (w->first - box->first[2]) * read_step;
                int64_t c =
                    sample * layout->write_sample_step + i * write[0] + j * write[1] + w->first * write_step;
                for (int64_t k = 0; k < length; k++) {
                    list->a_rows[row + k] = a + k * read_step;
                    list->c_rows[row + k] = c + k * write_step;
                }
            }
        }
    }
    vg_box taps = {{d->first_tap, h->first_tap, w->first_tap}, {d->end_tap, h->end_tap, w->end_tap}};
    vg_row_list_add_class(list, row - list->rows, &taps);
}

static vg_row_list list_positions(const direct_job *job, const phase_layout *layout, const vg_box *box,
                                  char *memory) {
    vg_row_list list =
        vg_row_list_in(memory, job->samples.size * vg_volume(job->boxes.size), job->channels.panels.tile_rows);
    axis_class classes[3][MOST_CLASSES];
    int counts[3];
    for (int axis = 0; axis < 3; axis++)
        counts[axis] = classify(job, axis, &layout->axes[axis], box, classes[axis]);
    for (int d = 0; d < counts[0]; d++)
        for (int h = 0; h < counts[1]; h++)
            for (int w = 0; w < counts[2]; w++)
                list_class(&list, layout, box, &classes[0][d], &classes[1][h], &classes[2][w]);
    return list;
}

// Sets the product's loops to a range of taps. `weights` is the packed block of its panel and chunk.
static void loop_over_taps(const direct_job *job, const block *b, const phase_layout *layout,
                           const vg_box *taps, const char *weights, vg_product *product) {
    int64_t depth = vg_chunk_depth(&job->channels, b->chunk), row_bytes = job->channels.panels.row_bytes;
    int64_t tap_bytes = depth * row_bytes, a_offset = 0, b_offset = 0;
    for (int axis = 2; axis >= 0; tap_bytes *= job->conv->kernel[axis], axis--) {
        const axis_phase *phase = &layout->axes[axis];
        vg_loop loop = {vg_box_size(taps, axis), phase->read_step * b->halo_tile.step[axis],
                        phase->weight_step * tap_bytes};
        product->loops[axis] = loop;
        if (loop.count == 0) continue;
        a_offset += (phase->read_first - job->boxes.first_read[axis]) * b->halo_tile.step[axis] +
                    taps->first[axis] * loop.a_step;
        b_offset += phase->weight_first * tap_bytes + taps->first[axis] * loop.b_step;
    }
    product->a = b->halo_tile.data + a_offset;
    product->b = weights + b_offset;
    product->run = depth;
    product->a_run_step = job->simd->element_bytes;
    if (job->lists_steps) return;
    // The taps along W join the innermost loop where both operands simply continue.
    vg_loop *along_w = &product->loops[2];
    if (along_w->b_step != depth * row_bytes || (depth > 1 && along_w->a_step != depth * product->a_run_step))
        return;
    if (depth == 1) product->a_run_step = along_w->a_step;
    product->run *= along_w->count;
    along_w->count = 1;
}

// Turns the product's loops into one.
static void list_steps(vg_product *product, int64_t *offsets) {
    const vg_loop *loops = product->loops;
    int64_t count = 0;
    for (int64_t i = 0; i < loops[0].count; i++)
        for (int64_t j = 0; j < loops[1].count; j++)
            for (int64_t k = 0; k < loops[2].count; k++)
                for (int64_t step = 0; step < product->run; step++)
                    offsets[count++] = i * loops[0].a_step + j * loops[1].a_step + k * loops[2].a_step +
                                       step * product->a_run_step;
    product->a_steps = offsets;
    product->run = count;
}

static void run_phase(const direct_job *job, const block *b, int64_t phase) {
    const vg_panels *panels = &job->channels.panels;
    vg_voxels target = vg_sample_voxels(&job->target, b->first_sample, b->group * panels->columns);
    phase_layout layout = {.samples = b->samples,
                           .read_sample_step = job->halo_tile_bytes,
                           .write_sample_step = job->target.size[0] * target.step[0]};
    for (int axis = 2; axis >= 0; phase /= job->phases[axis], axis--) {
        layout.axes[axis] = phase_of(job, axis, phase % job->phases[axis]);
        layout.read_steps[axis] = job->boxes.step[axis] * b->halo_tile.step[axis];
        layout.write_steps[axis] = layout.axes[axis].out_step * target.step[axis];
        target.data += layout.axes[axis].out_first * target.step[axis];
    }
    vg_row_list list = list_positions(job, &layout, &b->box, b->list_memory);
    vg_product product = {.vectors = panels->vectors,
                          .lanewise = job->channels.lanewise,
                          .accumulate = b->chunk > 0,
                          .gives_bf16 = vg_part_is_bf16(job->target.parts)};
    for (int64_t panel = b->first_panel; panel < b->end_panel; panel++) {
        product.c = target.data + panel * panels->width * job->target.parts[0].element_bytes;
        product.columns = vg_panel_columns(panels, panel);
        if (job->bias)
            product.bias =
                job->bias + b->group * panels->columns * job->simd->element_bytes + panel * panels->row_bytes;
        for (int64_t i = 0; i < list.stretch_count; i++) {
            vg_select_stretch(&list, i, &product);
            loop_over_taps(job, b, &layout, &list.stretches[i].loops, weight_block(job, b, panel), &product);
            if (job->lists_steps) list_steps(&product, b->offsets);
            job->simd->multiply(&product);
        }
    }
}

static void direct_task(const void *argument, int64_t task, int thread) {
    const direct_job *job = argument;
    const vg_channel_blocking *channels = &job->channels;
    char *scratch = job->scratch + thread * job->thread_bytes,
         *halo_tiles = scratch + job->offset_bytes + job->list_bytes;
    int64_t boxes = vg_volume(job->boxes.counts), phases = vg_volume(job->phases),
            ranges = job->panel_ranges.count;
    int64_t range = task % ranges, box = task / ranges / channels->groups;
    block b = {box / boxes * job->samples.size,
               vg_cut_size(&job->samples, box / boxes),
               task / ranges % channels->groups,
               .first_panel = range * job->panel_ranges.size,
               .end_panel = range * job->panel_ranges.size + vg_cut_size(&job->panel_ranges, range),
               .box = vg_box_at(&job->boxes, box % boxes),
               .list_memory = scratch + job->offset_bytes,
               .weights = job->tasks_pack_weights ? halo_tiles + job->samples.size * job->halo_tile_bytes
                                                  : job->packed_weights,
               .offsets = (int64_t *)scratch};
    vg_box halo_tile = vg_halo_tile_of(&job->boxes, &b.box);
    for (b.chunk = 0; b.chunk < channels->chunks; b.chunk++) {
        for (int64_t i = b.samples - 1; i >= 0; i--)
            b.halo_tile = vg_load_halo_tile(channels, halo_tiles + i * job->halo_tile_bytes, &job->source,
                                            b.first_sample + i, &halo_tile, b.group, b.chunk, b.first_panel,
                                            job->taps == 1 && b.samples == 1);
        for (int64_t panel = b.first_panel; job->tasks_pack_weights && panel < b.end_panel; panel++)
            pack_weights(job, &b, panel);
        for (int64_t phase = 0; phase < phases; phase++) run_phase(job, &b, phase);
    }
}

void vg_cpu_direct(vg_context *ctx, const vg_call *call) {
    direct_job job = job_for(ctx, call);
    job.source = vg_volumes_of(job.simd, &call->in[0]);
    job.target = vg_volumes_of(job.simd, &call->out[0]);
    const vg_channel_blocking *channels = &job.channels;
    int64_t panels = channels->groups * channels->panels.count, positions = vg_volume(job.boxes.size);
    int64_t channel_bytes = job.taps * channels->panels.row_bytes;
    int64_t shared_bytes =
        job.tasks_pack_weights ? 0 : vg_saturating_mul(panels * channels->depth, channel_bytes);
    int64_t own_bytes = job.tasks_pack_weights ? job.panel_ranges.size * channels->chunk * channel_bytes : 0;
    int64_t classes = vg_min(positions, MOST_CLASSES * MOST_CLASSES * MOST_CLASSES);
    job.halo_tile_bytes = vg_round_up(
        vg_halo_tile_voxels(&job.boxes) * vg_halo_tile_channels(channels) * job.simd->element_bytes, 64);
    job.list_bytes = vg_round_up(vg_row_list_bytes(job.samples.size * positions, classes), 64);
    job.offset_bytes = vg_round_up(channels->chunk * job.taps * (int64_t)sizeof(int64_t), 64);
    job.thread_bytes = vg_round_up(
        job.offset_bytes + job.list_bytes + job.samples.size * job.halo_tile_bytes + own_bytes, 128);
    job.packed_weights = vg_take_data(ctx, shared_bytes, "convolution");
    job.scratch = vg_take_data(ctx, ctx->thread_count * job.thread_bytes, "convolution");
    if (vg_ok(ctx)) {
        if (!job.tasks_pack_weights) vg_parallel(ctx, panels * channels->chunks, pack_weights_task, &job);
        vg_parallel(ctx,
                    job.samples.count * vg_volume(job.boxes.counts) * channels->groups * job.panel_ranges.count,
                    direct_task, &job);
    }
    vg_give_data(ctx, job.scratch, ctx->thread_count * job.thread_bytes);
    vg_give_data(ctx, job.packed_weights, shared_bytes);
}
