// wgrad3d: the weight gradient, channels-last.
//
// The tile product runs with (tap, input channel) pairs as rows, output channels as columns and the positions
// of a box as loops; each tap loops only over the positions at which it reaches real data. A task owns one
// chunk of input channels and a few panels over one slice of the boxes, and sums into a block of its own,
// [slice][group][panel][chunk][tap][channel][panel width]. A second pass adds the slices in order, so the
// result does not depend on the number of threads.
#include "kernels/cpu/blocking.h"

// A chunk has as many channels as make 432 rows, 16 for a 3x3x3 kernel: a voxel of the window is then one cache
// line. Slices cost memory and a second pass, so they stop at 8 MiB in all.
enum { CHUNK_ROWS = 432, MOST_CHUNK = 256, WINDOW_BYTES = 128 << 10, BOX_POSITIONS = 1024 };
enum { MOST_TASK_PANELS = 8, MOST_SLICE_BYTES = 8 << 20 };

typedef struct wgrad_job {
    const vg_simd *simd;
    const vg_conv *conv;
    char *result;
    vg_volumes x, dy;
    int64_t taps;
    vg_channel_plan channels;
    vg_box_plan boxes;
    int64_t task_panels, panel_ranges;
    int64_t slices, slice_bytes;
    char *sums, *scratch;
    int64_t window_bytes, dy_bytes, thread_bytes;
} wgrad_job;

static wgrad_job plan(const vg_context *ctx, const vg_call *call) {
    const vg_conv *c = &call->params.conv;
    wgrad_job job = {vg_simd_for_panels(ctx, call, false), c, vg_array_data(&call->out[0]),
                     .taps = vg_volume(c->kernel)};
    job.channels = vg_plan_channels(job.simd, c->groups, c->group_in, c->group_out,
                                    vg_clamp_int(CHUNK_ROWS / job.taps, job.simd->lanes, MOST_CHUNK));
    for (int axis = 0; axis < 3; axis++) {
        job.boxes.positions[axis] = c->out[axis];
        job.boxes.step[axis] = c->stride[axis];
        job.boxes.first_read[axis] = -c->padding[axis];
        job.boxes.last_read[axis] = (c->kernel[axis] - 1) * c->dilation[axis] - c->padding[axis];
    }
    const vg_channel_plan *channels = &job.channels;
    vg_plan_boxes(&job.boxes, BOX_POSITIONS,
                  WINDOW_BYTES / (vg_window_channels(channels) * job.simd->element_bytes));

    int64_t panels = channels->panels.count, boxes = c->batch * vg_volume(job.boxes.counts);
    int64_t blocks = channels->groups * channels->chunks;
    job.slice_bytes =
        vg_saturating_mul(channels->groups * panels * channels->depth * job.taps, channels->panels.row_bytes);
    int64_t most_slices = vg_clamp_int(MOST_SLICE_BYTES / job.slice_bytes, 1, boxes);
    job.task_panels =
        channels->lanewise
            ? 1
            : vg_even_part(panels, vg_min(MOST_TASK_PANELS, blocks * panels * most_slices / VG_WANTED_TASKS));
    job.panel_ranges = vg_ceil_div(panels, job.task_panels);
    job.slices = vg_min(most_slices, vg_ceil_div(VG_WANTED_TASKS, blocks * job.panel_ranges));
    return job;
}

vg_fit vg_cpu_wgrad_fit(const vg_context *ctx, const vg_call *call) {
    wgrad_job job = plan(ctx, call);
    return vg_window_fit(ctx, job.simd, &job.channels, &job.boxes, job.taps);
}

// What a task is working on.
typedef struct block {
    int64_t slice, group, chunk, depth;
    vg_box box;
    vg_voxels window;
} block;

static char *sums_of(const wgrad_job *job, const block *b, int64_t panel) {
    const vg_channel_plan *channels = &job->channels;
    int64_t channel =
        (b->group * channels->panels.count + panel) * channels->depth + b->chunk * channels->chunk;
    return job->sums + b->slice * job->slice_bytes + channel * job->taps * channels->panels.row_bytes;
}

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
                int64_t offset = kd * c->dilation[0] * b->window.step[0] +
                                 kh * c->dilation[1] * b->window.step[1] +
                                 kw * c->dilation[2] * b->window.step[2];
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
                                const vg_box *reached, vg_product *product) {
    vg_voxels x = b->window;
    for (int axis = 0; axis < 3; axis++) x.step[axis] *= job->conv->stride[axis];
    bool empty = !vg_box_size(reached, 0) || !vg_box_size(reached, 1) || !vg_box_size(reached, 2);
    product->a = empty ? x.data : vg_voxel_at(&x, reached->first);
    product->b = empty ? dy->data : vg_voxel_at(dy, reached->first);
    product->loops[0] = (vg_loop){.count = 1};
    for (int axis = 0; axis < 2; axis++)
        product->loops[1 + axis] = (vg_loop){vg_box_size(reached, axis), x.step[axis], dy->step[axis]};
    product->run = vg_box_size(reached, 2);
    product->a_run_step = x.step[2];
}

static void wgrad_task(const void *argument, int64_t task, int thread) {
    const wgrad_job *job = argument;
    const vg_channel_plan *channels = &job->channels;
    const vg_panels *panels = &channels->panels;
    char *window_memory = job->scratch + thread * job->thread_bytes,
         *dy_memory = window_memory + job->window_bytes;
    int64_t first_panel = task % job->panel_ranges * job->task_panels, rest = task / job->panel_ranges;
    block b = {rest / channels->chunks / channels->groups, rest / channels->chunks % channels->groups,
               .chunk = rest % channels->chunks};
    b.depth = vg_chunk_depth(channels, b.chunk);
    int64_t per_sample = vg_volume(job->boxes.counts), boxes = job->conv->batch * per_sample;
    int64_t first_box = b.slice * boxes / job->slices, end_box = (b.slice + 1) * boxes / job->slices;
    for (int64_t box = first_box; box < end_box; box++) {
        int64_t sample = box / per_sample;
        b.box = vg_box_at(&job->boxes, box % per_sample);
        vg_box window = vg_window_of(&job->boxes, &b.box);
        b.window = vg_load_window(channels, window_memory, &job->x, sample, &window, b.group, b.chunk,
                                  first_panel, false);
        vg_row_list list = list_taps(job, &b, dy_memory + job->dy_bytes);
        for (int64_t panel = first_panel; panel < vg_min(first_panel + job->task_panels, panels->count);
             panel++) {
            vg_voxels dy = vg_pack_box(dy_memory, &job->dy, sample, &b.box,
                                       b.group * panels->columns + panel * panels->width,
                                       vg_panel_columns(panels, panel), panels->width);
            vg_product product = {.c = sums_of(job, &b, panel),
                                  .vectors = panels->vectors,
                                  .columns = panels->width,
                                  .lanewise = channels->lanewise,
                                  .accumulate = box > first_box};
            for (int64_t i = 0; i < list.stretch_count; i++) {
                vg_select_stretch(&list, i, &product);
                loop_over_positions(job, &b, &dy, &list.stretches[i].loops, &product);
                job->simd->multiply(&product);
            }
        }
    }
}

// Adds the slices of one block onto the first, and writes it out as [out][in][tap].
static void combine_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const wgrad_job *job = argument;
    const vg_channel_plan *channels = &job->channels;
    const vg_panels *panels = &channels->panels;
    block b = {.group = task / channels->chunks / panels->count, .chunk = task % channels->chunks};
    int64_t panel = task / channels->chunks % panels->count, depth = vg_chunk_depth(channels, b.chunk);
    int64_t element = job->simd->element_bytes, filter_bytes = job->taps * element;
    char *sums = sums_of(job, &b, panel);
    vg_grid later_slices = {.data = sums + job->slice_bytes, .row_step = job->slice_bytes};
    job->simd->add((vg_grid){.data = sums}, (vg_grid){.data = sums}, later_slices, job->slices - 1,
                   job->taps * depth * panels->width);

    int64_t first_out = b.group * panels->columns + panel * panels->width;
    for (int64_t channel = 0; channel < depth; channel++) {
        int64_t filter = first_out * channels->depth + b.chunk * channels->chunk + channel;
        vg_grid target = {.data = job->result + filter * filter_bytes,
                          .row_step = channels->depth * filter_bytes};
        vg_grid source = {sums + channel * panels->row_bytes, element, depth * panels->row_bytes};
        job->simd->pack(target, source, vg_panel_columns(panels, panel), job->taps, job->taps);
    }
}

void vg_cpu_wgrad(vg_context *ctx, const vg_call *call) {
    wgrad_job job = plan(ctx, call);
    if (!vg_open_volumes(ctx, call->op, job.simd, &call->in[0], &job.x) ||
        !vg_open_volumes(ctx, call->op, job.simd, &call->in[1], &job.dy))
        return;
    const vg_channel_plan *channels = &job.channels;
    job.window_bytes =
        vg_round_up(vg_window_voxels(&job.boxes) * vg_window_channels(channels) * job.simd->element_bytes, 64);
    job.dy_bytes = vg_volume(job.boxes.size) * channels->panels.row_bytes;
    job.thread_bytes = vg_round_up(
        job.window_bytes + job.dy_bytes + vg_row_list_bytes(job.taps * channels->chunk, job.taps), 128);
    job.sums = vg_take_data(ctx, job.slices * job.slice_bytes, "convolution");
    job.scratch = vg_take_data(ctx, ctx->thread_count * job.thread_bytes, "convolution");
    if (vg_ok(ctx)) {
        int64_t blocks = channels->groups * channels->chunks;
        vg_parallel(ctx, job.slices * blocks * job.panel_ranges, wgrad_task, &job);
        vg_parallel(ctx, blocks * channels->panels.count, combine_task, &job);
    }
    vg_give_data(ctx, job.scratch, ctx->thread_count * job.thread_bytes);
    vg_give_data(ctx, job.sums, job.slices * job.slice_bytes);
}
