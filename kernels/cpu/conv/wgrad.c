// wgrad3d: the weight gradient, channels-last.
//
// The tile product runs with (tap, input channel) pairs as rows, output channels as columns and the positions
// of a box as loops; each tap loops only over the positions at which it reaches real data. A task owns one
// chunk of input channels and a few panels over one slice of the boxes, and sums into its scratch memory as
// [panel][tap][channel][panel width]. A second pass adds the slices in order, so the result does not depend on
// the number of threads.
#include "kernels/cpu/conv/blocking.h"
#include "kernels/cpu/move/transpose.h"

// A chunk has as many channels as make 432 rows, 16 for a 3x3x3 kernel: a voxel of the halo tile is then one
// cache line.
enum { CHUNK_ROWS = 432, MOST_CHUNK = 256, HALO_TILE_BYTES = 128 << 10, BOX_POSITIONS = 1024 };
enum { MOST_TASK_PANELS = 8 };

typedef struct wgrad_job {
    const vg_simd *simd;
    const vg_conv *conv;
    vg_volumes x, dy;
    int64_t taps;
    vg_channel_blocking channels;
    vg_box_blocking boxes;
    vg_cut samples, panel_ranges;
    int64_t blocks; // boxes of one or more samples
    vg_slices slices;
    char *scratch;
    int64_t halo_tile_bytes, dy_bytes, sum_bytes,
        thread_bytes; // the first two for one sample, the third for one panel
} wgrad_job;

static wgrad_job job_for(const vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    wgrad_job job = {vg_simd_for_panels(ctx, call, false), c, .taps = vg_volume(c->kernel)};
    job.channels = vg_block_channels(job.simd, c->groups, c->group_in, c->group_out,
                                     vg_clamp_int(CHUNK_ROWS / job.taps, job.simd->lanes, MOST_CHUNK));
    for (int axis = 0; axis < 3; axis++) {
        job.boxes.positions[axis] = c->out[axis];
        job.boxes.step[axis] = c->stride[axis];
        job.boxes.first_read[axis] = -c->padding[axis];
        job.boxes.last_read[axis] = (c->kernel[axis] - 1) * c->dilation[axis] - c->padding[axis];
    }
    const vg_channel_blocking *channels = &job.channels;
    int64_t element = job.simd->element_bytes,
            voxels = HALO_TILE_BYTES / (vg_halo_tile_channels(channels) * element);
    vg_block_boxes(&job.boxes, BOX_POSITIONS, voxels);
    job.samples = vg_cut_samples(&job.boxes, c->batch, BOX_POSITIONS, 2 * voxels);
    job.blocks = job.samples.count * vg_volume(job.boxes.counts);

    int64_t panels = channels->panels.count, chunks = channels->groups * channels->chunks;
    int64_t weight_bytes = c->groups * c->group_in * c->group_out * job.taps * element;
    job.slices.count =
        vg_count_slices(weight_bytes, job.blocks, chunks * vg_ceil_div(panels, MOST_TASK_PANELS));
    int64_t most_panels =
        vg_min(MOST_TASK_PANELS, chunks * panels * job.slices.count / vg_tasks_for(ctx->thread_count));
    job.panel_ranges = vg_cut_evenly(panels, channels->lanewise ? 1 : most_panels, 1);
    return job;
}

vg_fit vg_cpu_wgrad_fit(const vg_context *ctx, const vg_call *call) {
    wgrad_job job = job_for(ctx, call);
    return vg_halo_tile_fit(ctx, job.simd, &job.channels, &job.boxes, job.taps);
}

// What a task is working on.
typedef struct block {
    int64_t group, chunk, depth, first_sample, samples;
    vg_box box;
    vg_voxels halo_tile;
} block;

// Narrows one axis of `reached` to the positions, counted from the box's corner, at which tap `k` is inside x.
static void clip_to_input(const vg_conv *c, const vg_box *box, int axis, int64_t k, vg_box *reached) {
    int64_t read = box->first[axis] * c->stride[axis] - c->padding[axis] + k * c->dilation[axis];
    int64_t size = vg_box_size(box, axis);
    reached->first[axis] = vg_clamp_int(vg_ceil_div(-read, c->stride[axis]), 0, size);
    reached->end[axis] =
        vg_clamp_int(vg_ceil_div(c->in[axis] - read, c->stride[axis]), reached->first[axis], size);
}

static vg_row_list list_taps(const wgrad_job *job, const block *b, char *memory) {
    const vg_conv *c = job->conv;
    vg_row_list list = vg_row_list_in(memory, job->taps * b->depth, job->channels.panels.tile_rows);
    vg_box reached;
    for (int64_t kd = 0; kd < c->kernel[0]; kd++) {
        clip_to_input(c, &b->box, 0, kd, &reached);
        for (int64_t kh = 0; kh < c->kernel[1]; kh++) {
            clip_to_input(c, &b->box, 1, kh, &reached);
            for (int64_t kw = 0; kw < c->kernel[2]; kw++) {
                clip_to_input(c, &b->box, 2, kw, &reached);
                int64_t offset = kd * c->dilation[0] * b->halo_tile.step[0] +
                                 kh * c->dilation[1] * b->halo_tile.step[1] +
                                 kw * c->dilation[2] * b->halo_tile.step[2];
                for (int64_t channel = 0, row = list.rows; channel < b->depth; channel++, row++) {
                    list.a_rows[row] = offset + channel * job->simd->element_bytes;
                    list.c_rows[row] = row * job->channels.panels.row_bytes;
                }
                vg_row_list_add_class(&list, b->depth, &reached);
            }
        }
    }
    return list;
}

static void loop_over_positions(const wgrad_job *job, const block *b, const vg_voxels *dy,
                                int64_t dy_sample_step, const vg_box *reached, vg_product *product) {
    vg_voxels x = b->halo_tile;
    for (int axis = 0; axis < 3; axis++) x.step[axis] *= job->conv->stride[axis];
    bool empty = !vg_box_size(reached, 0) || !vg_box_size(reached, 1) || !vg_box_size(reached, 2);
    product->a = empty ? x.data : vg_voxel_at(&x, reached->first);
    product->b = empty ? dy->data : vg_voxel_at(dy, reached->first);
    product->loops[0] = (vg_loop){b->samples, job->halo_tile_bytes, dy_sample_step};
    for (int axis = 0; axis < 2; axis++)
        product->loops[1 + axis] = (vg_loop){vg_box_size(reached, axis), x.step[axis], dy->step[axis]};
    product->run = vg_box_size(reached, 2);
    product->a_run_step = x.step[2];
}

// Runs the product for one panel of the block. A dy that is just that panel is read where it lies.
static void add_panel(const wgrad_job *job, const block *b, const vg_row_list *list, int64_t panel,
                      char *dy_memory, vg_product *product) {
    const vg_panels *panels = &job->channels.panels;
    vg_voxels dy = vg_sample_voxels(&job->dy, b->first_sample, 0);
    int64_t sample_step = job->dy.size[0] * dy.step[0];
    if (vg_volumes_are_plain(&job->dy) && dy.step[2] == panels->row_bytes && job->channels.groups == 1) {
        dy.data = vg_voxel_at(&dy, b->box.first);
    } else {
        sample_step = job->dy_bytes;
        for (int64_t i = b->samples - 1; i >= 0; i--)
            dy = vg_pack_box(dy_memory + i * sample_step, &job->dy, b->first_sample + i, &b->box,
                             b->group * panels->columns + panel * panels->width,
                             vg_panel_columns(panels, panel), panels->width);
    }
    for (int64_t i = 0; i < list->stretch_count; i++) {
        vg_select_stretch(list, i, product);
        loop_over_positions(job, b, &dy, sample_step, &list->stretches[i].loops, product);
        job->simd->multiply(product);
    }
}

// Writes a panel's sums to `result` as [out][in][tap].
static void store_panel(const wgrad_job *job, const block *b, int64_t panel, vg_rows sums, char *result) {
    const vg_channel_blocking *channels = &job->channels;
    const vg_panels *panels = &channels->panels;
    int64_t element = job->simd->element_bytes, filter_bytes = job->taps * element;
    int64_t filter =
        (b->group * panels->columns + panel * panels->width) * channels->depth + b->chunk * channels->chunk;
    vg_transpose((vg_rows){result + filter * filter_bytes, .step = channels->depth * filter_bytes}, sums,
                 b->depth * job->taps, vg_panel_columns(panels, panel), element);
}

static void wgrad_task(const void *argument, int64_t task, int thread) {
    const wgrad_job *job = argument;
    const vg_channel_blocking *channels = &job->channels;
    const vg_panels *panels = &channels->panels;
    char *sums = job->scratch + thread * job->thread_bytes,
         *halo_tiles = sums + job->panel_ranges.size * job->sum_bytes;
    char *dy_memory = halo_tiles + job->samples.size * job->halo_tile_bytes,
         *list_memory = dy_memory + job->samples.size * job->dy_bytes;
    int64_t range = task % job->panel_ranges.count, rest = task / job->panel_ranges.count;
    int64_t first_panel = range * job->panel_ranges.size, panel_count = vg_cut_size(&job->panel_ranges, range);
    int64_t slice = rest / channels->chunks / channels->groups, boxes = vg_volume(job->boxes.counts);
    block b = {rest / channels->chunks % channels->groups, .chunk = rest % channels->chunks};
    b.depth = vg_chunk_depth(channels, b.chunk);
    int64_t first = slice * job->blocks / job->slices.count,
            end = (slice + 1) * job->blocks / job->slices.count;
    for (int64_t index = first; index < end; index++) {
        b.first_sample = index / boxes * job->samples.size;
        b.samples = vg_cut_size(&job->samples, index / boxes);
        b.box = vg_box_at(&job->boxes, index % boxes);
        vg_box halo_tile = vg_halo_tile_of(&job->boxes, &b.box);
        for (int64_t i = b.samples - 1; i >= 0; i--)
            b.halo_tile =
                vg_load_halo_tile(channels, halo_tiles + i * job->halo_tile_bytes, &job->x, b.first_sample + i,
                                  &halo_tile, b.group, b.chunk, first_panel, false);
        vg_row_list list = list_taps(job, &b, list_memory);
        for (int64_t i = 0; i < panel_count; i++)
            add_panel(job, &b, &list, first_panel + i, dy_memory,
                      &(vg_product){.c = sums + i * job->sum_bytes,
                                    .vectors = panels->vectors,
                                    .columns = panels->width,
                                    .lanewise = channels->lanewise,
                                    .accumulate = index > first});
    }
    vg_list_weight_rows((int64_t *)list_memory, b.depth, job->taps, panels->row_bytes, false);
    for (int64_t i = 0; i < panel_count; i++)
        store_panel(job, &b, first_panel + i,
                    (vg_rows){sums + i * job->sum_bytes, .offsets = (int64_t *)list_memory},
                    vg_slice_at(&job->slices, slice));
}

void vg_cpu_wgrad(vg_context *ctx, const vg_call *call) {
    wgrad_job job = job_for(ctx, call);
    job.x = vg_volumes_of(job.simd, &call->in[0]);
    job.dy = vg_volumes_of(job.simd, &call->in[1]);
    const vg_channel_blocking *channels = &job.channels;
    job.halo_tile_bytes = vg_round_up(
        vg_halo_tile_voxels(&job.boxes) * vg_halo_tile_channels(channels) * job.simd->element_bytes, 64);
    job.dy_bytes = vg_volume(job.boxes.size) * channels->panels.row_bytes;
    job.sum_bytes = job.taps * channels->chunk * channels->panels.row_bytes;
    job.thread_bytes = vg_round_up(job.panel_ranges.size * job.sum_bytes +
                                       job.samples.size * (job.halo_tile_bytes + job.dy_bytes) +
                                       vg_row_list_bytes(job.taps * channels->chunk, job.taps),
                                   128);
    job.scratch = vg_take_data(ctx, ctx->thread_count * job.thread_bytes, "convolution");
    if (vg_begin_slices(ctx, &job.slices, &call->out[0], job.slices.count))
        vg_parallel(ctx, job.slices.count * channels->groups * channels->chunks * job.panel_ranges.count,
                    wgrad_task, &job);
    vg_end_slices(ctx, &job.slices, job.simd);
    vg_give_data(ctx, job.scratch, ctx->thread_count * job.thread_bytes);
}
