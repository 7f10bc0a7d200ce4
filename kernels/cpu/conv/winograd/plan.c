#include "kernels/cpu/conv/winograd/plan.h"
#include <math.h>

// A block transforms the weights for itself, which takes as long as multiplying five tiles, and the voxels once
// for each chunk and range. These sizes keep both at a tenth of the time; larger ones lose as much in the
// caches.
enum { MOST_CHANNELS = 64, MOST_GROUP_CHANNELS = 32, BLOCK_VOXELS = 3072, MOST_BLOCK_TILES = 256 };
enum { MOST_TAPS = VG_MOST_POINTS - 1 };

static bool plan_axis(const vg_conv *c, int axis, bool backwards, vg_winograd_axis *planned) {
    int64_t divisor = vg_common_divisor(c->stride[axis], c->dilation[axis]), kernel = c->kernel[axis];
    planned->lattices = vg_max(1, c->dilation[axis] / divisor);
    planned->phase_period = c->stride[axis] / divisor;
    planned->piece_count = 0;
    planned->used_lattices = vg_min(planned->lattices, c->out[axis]);
    planned->positions = backwards ? vg_ceil_div(c->in[axis], c->stride[axis] * planned->lattices)
                                   : vg_ceil_div(c->out[axis], planned->lattices);
    for (int phase = 0; phase < vg_min(planned->phase_period, kernel); phase++) {
        int64_t taps = vg_ceil_div(kernel - phase, planned->phase_period), run = vg_even_part(taps, MOST_TAPS);
        for (int64_t first = 0; first < taps; first += run) {
            if (planned->piece_count == VG_MOST_PIECES) return false;
            planned->pieces[planned->piece_count++] =
                (vg_piece){phase, (int)first, (int)vg_min(run, taps - first)};
        }
    }
    return true;
}

bool vg_winograd_covers(const vg_winograd_plan *plan) {
    for (int axis = 0; axis < 3; axis++) {
        const vg_winograd_axis *a = &plan->axes[axis];
        if (a->phase_period != plan->conv->stride[axis] || a->phase_period > plan->conv->kernel[axis] ||
            a->used_lattices < a->lattices)
            return false;
    }
    return true;
}

static int longest_piece(const vg_winograd_axis *axis) {
    int taps = 1;
    for (int i = 0; i < axis->piece_count; i++) taps = (int)vg_max(taps, axis->pieces[i].taps);
    return taps;
}

// ---- Blocks ----

static void cut_blocks(vg_winograd_plan *plan, int64_t most_tiles) {
    plan->blocks = 1;
    for (int axis = 2; axis >= 0; axis--) {
        const vg_winograd_axis *a = &plan->axes[axis];
        plan->box[axis] = vg_cut_evenly(a->positions, most_tiles * a->tile, a->tile);
        most_tiles = plan->box[axis].count > 1 ? 1 : vg_max(1, most_tiles / vg_ceil_div(a->positions, a->tile));
        plan->blocks *= plan->box[axis].count;
    }
    plan->volumes = vg_cut_evenly(plan->volumes.total, most_tiles, 1);
    plan->blocks *= plan->volumes.count;
}

static void set_pitches(vg_winograd_plan *plan) {
    int64_t lanes = plan->simd->lanes;
    plan->range_pitch = vg_round_up(plan->ranges.size, lanes);
    plan->read_pitch = vg_round_up(plan->groups.size * plan->chunks.size, lanes);
    plan->written_pitch = vg_round_up((plan->groups.size - 1) * plan->ranges.size + plan->range_pitch, lanes);
}

static void cut_channels(vg_winograd_plan *plan) {
    const vg_conv *c = plan->conv;
    int64_t read = plan->backwards ? c->group_out : c->group_in,
            written = plan->backwards ? c->group_in : c->group_out;
    plan->chunks = vg_cut_evenly(read, MOST_CHANNELS, plan->simd->lanes);
    plan->ranges = vg_cut_evenly(written, MOST_CHANNELS, plan->simd->lanes);
    plan->groups = vg_cut_evenly(c->groups, MOST_GROUP_CHANNELS / vg_max(read, written), 1);
    set_pitches(plan);
}

static int64_t tiles_per_block(const vg_winograd_plan *plan) {
    int64_t tile_voxels = 1;
    for (int axis = 0; axis < 3; axis++) tile_voxels *= plan->axes[axis].tile;
    bool is_light = plan->pieces == 1 && plan->read_pitch + plan->written_pitch < MOST_CHANNELS;
    return vg_min(MOST_BLOCK_TILES, (is_light ? 2 : 1) * BLOCK_VOXELS / tile_voxels);
}

// Larger tiles multiply less, but waste more at the edges and have more weights to transform.
static void choose_tiles(vg_winograd_plan *plan) {
    vg_winograd_plan trial = *plan;
    int least[3], most[3];
    for (int axis = 0; axis < 3; axis++) {
        int taps = longest_piece(&plan->axes[axis]);
        least[axis] = taps == 1 ? 1 : 2;
        most[axis] = taps == 1 ? 1 : VG_MOST_POINTS + 1 - taps;
    }
    double best = INFINITY;
    for (trial.axes[0].tile = least[0]; trial.axes[0].tile <= most[0]; trial.axes[0].tile++)
        for (trial.axes[1].tile = least[1]; trial.axes[1].tile <= most[1]; trial.axes[1].tile++)
            for (trial.axes[2].tile = least[2]; trial.axes[2].tile <= most[2]; trial.axes[2].tile++) {
                cut_blocks(&trial, tiles_per_block(&trial));
                double cycles = vg_winograd_cycles(&trial);
                if (cycles < best) *plan = trial, best = cycles;
            }
}

// ---- Tasks ----

static int64_t slices_of_blocks(const vg_winograd_plan *plan) {
    const vg_conv *c = plan->conv;
    int64_t weight_bytes = c->groups * c->group_in * c->group_out * plan->taps * plan->simd->element_bytes;
    return vg_count_slices(weight_bytes, plan->blocks,
                           plan->groups.count * plan->chunks.count * plan->ranges.count);
}

bool vg_plan_winograd(const vg_context *ctx, const vg_call *call, vg_winograd_plan *plan) {
    const vg_conv *c = &call->params.conv;
    bool backwards = call->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    *plan = (vg_winograd_plan){vg_simd_for_columns(ctx, call, backwards ? c->group_in : c->group_out),
                               c,
                               backwards,
                               call->kernel == VG_KERNEL_CONV_WEIGHT_GRAD,
                               .taps = vg_volume(c->kernel),
                               .pieces = 1,
                               .volumes.total = c->batch};
    for (int axis = 0; axis < 3; axis++) {
        if (!plan_axis(c, axis, backwards, &plan->axes[axis])) return false;
        plan->pieces *= plan->axes[axis].piece_count;
        plan->volumes.total *= plan->axes[axis].used_lattices;
    }
    cut_channels(plan);
    choose_tiles(plan);
    plan->slices = slices_of_blocks(plan);
    return true;
}

int64_t vg_winograd_tasks(const vg_winograd_plan *plan) {
    return plan->groups.count * plan->ranges.count *
           (plan->of_weights ? plan->slices * plan->chunks.count : plan->blocks);
}

// Tasks run in rounds, and as they are uneven, a part of one more is lost.
static double time_with(const vg_winograd_plan *plan, int64_t threads) {
    int64_t tasks = vg_winograd_tasks(plan);
    return vg_winograd_cycles(plan) / (double)tasks * ((double)vg_ceil_div(tasks, threads) + 0.15);
}

// The weight gradient's sums run over the blocks, and those of the other passes over the chunks.
void vg_spread_winograd(vg_winograd_plan *plan, int64_t threads) {
    if (threads == 1 || vg_winograd_tasks(plan) >= 8 * threads) return;
    const vg_winograd_plan whole = *plan;
    const int64_t lanes = plan->simd->lanes;
    int64_t tiles = plan->volumes.size;
    for (int axis = 0; axis < 3; axis++) tiles *= vg_ceil_div(plan->box[axis].size, plan->axes[axis].tile);
    double best = time_with(plan, threads);
    for (int64_t narrower = 1; narrower <= 8; narrower *= 2) {
        for (int64_t smaller = 1; smaller <= 16; smaller *= 2) {
            vg_winograd_plan trial = whole;
            if (whole.groups.size > 1)
                trial.groups = vg_cut_evenly(whole.groups.total, whole.groups.size / narrower, 1);
            else
                trial.ranges =
                    vg_cut_evenly(whole.ranges.total, vg_max(lanes, whole.ranges.size / narrower), lanes);
            if (!whole.of_weights)
                cut_blocks(&trial, vg_ceil_div(tiles, smaller));
            else if (whole.groups.size == 1)
                trial.chunks =
                    vg_cut_evenly(whole.chunks.total, vg_max(lanes, whole.chunks.size / smaller), lanes);
            set_pitches(&trial);
            double time = time_with(&trial, threads);
            if (time < best) *plan = trial, best = time;
        }
    }
}

// ---- Where a piece reads and writes ----

void vg_next_tiling(const vg_winograd_plan *plan, int64_t block, int64_t piece, vg_tiling *t) {
    t->first_tap = piece ? t->first_tap + t->taps[0] * t->taps[1] * t->taps[2] : 0;
    for (int axis = 2; axis >= 0; axis--) {
        const vg_winograd_axis *a = &plan->axes[axis];
        const vg_cut *cut = &plan->box[axis];
        t->pieces[axis] = &a->pieces[piece % a->piece_count];
        t->taps[axis] = t->pieces[axis]->taps;
        t->outputs[axis] = t->taps[axis] == 1 ? 1 : a->tile;
        t->points[axis] = t->outputs[axis] + t->taps[axis] - 1;
        t->first[axis] = block % cut->count * cut->size;
        t->tiles[axis] = vg_ceil_div(vg_cut_size(cut, block % cut->count), t->outputs[axis]);
        piece /= a->piece_count;
        block /= cut->count;
    }
    t->first_volume = block * plan->volumes.size;
    t->volume_tiles = t->tiles[0];
    t->tiles[0] *= vg_cut_size(&plan->volumes, block);
}

// Output l + lattices j and tap t of a phase meet at index `x` + (j + t) `x_step` of x.
vg_lattice vg_lattice_of(const vg_winograd_plan *plan, const vg_tiling *tiling, int64_t volume, bool is_read) {
    const vg_conv *c = plan->conv;
    vg_lattice result;
    for (int axis = 2; axis >= 0; axis--) {
        const vg_winograd_axis *a = &plan->axes[axis];
        const vg_piece *piece = tiling->pieces[axis];
        int64_t y = volume % a->used_lattices, x_step = c->stride[axis] * a->lattices;
        int64_t x = y * c->stride[axis] + piece->phase * c->dilation[axis] - c->padding[axis];
        if (plan->backwards) { // position 0 is then the phase's first voxel of x, and the taps run in reverse
            int64_t skipped = vg_ceil_div(-x, x_step);
            x += skipped * x_step;
            y += (skipped - piece->first_tap - (piece->taps - 1)) * a->lattices;
        } else {
            x += piece->first_tap * x_step;
        }
        result.first[axis] = is_read == plan->backwards ? y : x;
        result.step[axis] = is_read == plan->backwards ? a->lattices : x_step;
        volume /= a->used_lattices;
    }
    result.sample = volume;
    return result;
}

void vg_place_taps(const vg_winograd_plan *plan, int64_t *places) {
    vg_tiling t;
    for (int64_t piece = 0; piece < plan->pieces; piece++) {
        vg_next_tiling(plan, 0, piece, &t);
        for (int place = 0; place < t.taps[0] * t.taps[1] * t.taps[2]; place++) {
            int64_t tap = 0, step = 1;
            for (int axis = 2, rest = place; axis >= 0;
                 rest /= t.taps[axis], step *= plan->conv->kernel[axis--]) {
                int nth = plan->backwards ? t.taps[axis] - 1 - rest % t.taps[axis] : rest % t.taps[axis];
                tap += (t.pieces[axis]->phase +
                        (t.pieces[axis]->first_tap + nth) * plan->axes[axis].phase_period) *
                       step;
            }
            places[tap] = t.first_tap + place;
        }
    }
}
