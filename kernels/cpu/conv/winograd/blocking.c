#include "kernels/cpu/conv/winograd/blocking.h"

#include <math.h>

#include "kernels/cpu/conv/winograd/filters.h"

// A block that transforms the weights for itself takes as long for that as for multiplying five tiles, and it
// transforms the voxels once for each chunk and range. These sizes keep both at a tenth of the time; larger
// ones lose as much in the caches. Stored filters let a block take most layers' channels at once; the limit is
// that of the error in integers, which grows with the length of a sum.
enum { MOST_CHANNELS = 64, MOST_STORED_CHANNELS = 256, MOST_GROUP_CHANNELS = 32 };
enum { BLOCK_VOXELS = 3072, MOST_BLOCK_TILES = 256 };
_Static_assert((int)MOST_CHANNELS <= (int)VG_MOST_ROUNDED_COLUMNS,
               "a weight gradient's block keeps its scales");

// A store pays once several blocks read it, and while the last-level cache holds it.
enum { FEWEST_POSITIONS_TO_STORE = 1000, MOST_STORE_BYTES = 16 << 20 };

// With fewer channels on either side, rounding to integers takes longer than it saves.
enum { FEWEST_INT16_CHANNELS = 16 };

enum { MOST_TAPS = VG_MOST_POINTS - 1 };

static bool block_axis(const vg_conv *c, int axis, bool backwards, vg_winograd_axis *blocked) {
    int64_t divisor = vg_common_divisor(c->stride[axis], c->dilation[axis]), kernel = c->kernel[axis];
    blocked->lattices = vg_max(1, c->dilation[axis] / divisor);
    blocked->phase_period = c->stride[axis] / divisor;
    blocked->piece_count = 0;
    blocked->used_lattices = vg_min(blocked->lattices, c->out[axis]);
    blocked->positions = backwards ? vg_ceil_div(c->in[axis], c->stride[axis] * blocked->lattices)
                                   : vg_ceil_div(c->out[axis], blocked->lattices);
    for (int phase = 0; phase < vg_min(blocked->phase_period, kernel); phase++) {
        int64_t taps = vg_ceil_div(kernel - phase, blocked->phase_period), run = vg_even_part(taps, MOST_TAPS);
        for (int64_t first = 0; first < taps; first += run) {
            if (blocked->piece_count == VG_MOST_PIECES) return false;
            blocked->pieces[blocked->piece_count++] =
                (vg_piece){phase, (int)first, (int)vg_min(run, taps - first)};
        }
    }
    return true;
}

bool vg_winograd_covers(const vg_winograd_blocking *blocking) {
    for (int axis = 0; axis < 3; axis++) {
        const vg_winograd_axis *a = &blocking->axes[axis];
        if (a->phase_period != blocking->conv->stride[axis] || a->phase_period > blocking->conv->kernel[axis] ||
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

static void cut_blocks(vg_winograd_blocking *blocking, int64_t most_tiles) {
    blocking->blocks = 1;
    for (int axis = 2; axis >= 0; axis--) {
        const vg_winograd_axis *a = &blocking->axes[axis];
        blocking->box[axis] = vg_cut_evenly(a->positions, most_tiles * a->tile, a->tile);
        most_tiles =
            blocking->box[axis].count > 1 ? 1 : vg_max(1, most_tiles / vg_ceil_div(a->positions, a->tile));
        blocking->blocks *= blocking->box[axis].count;
    }
    blocking->volumes = vg_cut_evenly(blocking->volumes.total, most_tiles, 1);
    blocking->blocks *= blocking->volumes.count;
}

static void set_pitches(vg_winograd_blocking *blocking) {
    int64_t lanes = blocking->simd->lanes;
    blocking->range_pitch = vg_round_up(blocking->ranges.size, lanes);
    blocking->read_pitch = vg_round_up(blocking->groups.size * blocking->chunks.size, lanes);
    blocking->written_pitch =
        vg_round_up((blocking->groups.size - 1) * blocking->ranges.size + blocking->range_pitch, lanes);
}

static void cut_channels(vg_winograd_blocking *blocking) {
    const vg_conv *c = blocking->conv;
    int64_t read = blocking->backwards ? c->group_out : c->group_in,
            written = blocking->backwards ? c->group_in : c->group_out;
    const int64_t most = blocking->stores_filters ? MOST_STORED_CHANNELS : MOST_CHANNELS;
    blocking->chunks = vg_cut_evenly(read, most, blocking->simd->lanes);
    blocking->ranges = vg_cut_evenly(written, most, blocking->simd->lanes);
    blocking->groups = vg_cut_evenly(c->groups, MOST_GROUP_CHANNELS / vg_max(read, written), 1);
    set_pitches(blocking);
}

static int64_t tiles_per_block(const vg_winograd_blocking *blocking) {
    int64_t tile_voxels = 1;
    for (int axis = 0; axis < 3; axis++) tile_voxels *= blocking->axes[axis].tile;
    // A strided layer's pieces have up to eight times the matrices' rows, and the weight gradient has its
    // filters to take back after each block.
    const bool is_light = blocking->read_pitch + blocking->written_pitch < MOST_CHANNELS;
    int64_t voxels = is_light && blocking->pieces == 1 ? 2 * BLOCK_VOXELS : BLOCK_VOXELS;
    if (blocking->pieces > 1 && blocking->stores_filters) voxels /= 2;
    if (blocking->pieces == 1 && blocking->of_weights) voxels = 2 * BLOCK_VOXELS;
    return vg_min(MOST_BLOCK_TILES, voxels / tile_voxels);
}

// Larger tiles multiply less, but waste more at the edges and have more weights to transform.
static void choose_tiles(vg_winograd_blocking *blocking) {
    vg_winograd_blocking trial = *blocking;
    int least[3], most[3];
    for (int axis = 0; axis < 3; axis++) {
        int taps = longest_piece(&blocking->axes[axis]);
        least[axis] = taps == 1 ? 1 : 2;
        most[axis] = taps == 1 ? 1 : VG_MOST_POINTS + 1 - taps;
    }
    double best = INFINITY;
    for (trial.axes[0].tile = least[0]; trial.axes[0].tile <= most[0]; trial.axes[0].tile++)
        for (trial.axes[1].tile = least[1]; trial.axes[1].tile <= most[1]; trial.axes[1].tile++)
            for (trial.axes[2].tile = least[2]; trial.axes[2].tile <= most[2]; trial.axes[2].tile++) {
                cut_blocks(&trial, tiles_per_block(&trial));
                double cycles = vg_winograd_cycles(&trial);
                if (cycles < best) *blocking = trial, best = cycles;
            }
}

static void cut_work(vg_winograd_blocking *blocking, bool may_store) {
    const vg_conv *c = blocking->conv;
    const bool joins_groups = c->groups > 1 && 2 * vg_max(c->group_in, c->group_out) <= MOST_GROUP_CHANNELS;
    if (joins_groups) blocking->int16 = NULL;
    blocking->in_strips = !blocking->of_weights && !joins_groups && blocking->simd->convolve_rows;
    blocking->stores_filters = blocking->in_strips && may_store;
    cut_channels(blocking);
    choose_tiles(blocking);
}

// ---- Tasks ----

static int64_t slices_of_blocks(const vg_winograd_blocking *blocking) {
    const vg_conv *c = blocking->conv;
    int64_t weight_bytes =
        c->groups * c->group_in * c->group_out * blocking->taps * blocking->simd->element_bytes;
    return vg_count_slices(weight_bytes, blocking->blocks,
                           blocking->groups.count * blocking->chunks.count * blocking->ranges.count);
}

bool vg_block_winograd(const vg_context *ctx, const vg_call *call, vg_winograd_blocking *blocking) {
    const vg_conv *c = &call->params.conv;
    bool backwards = call->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    *blocking = (vg_winograd_blocking){vg_simd_for_columns(ctx, call, backwards ? c->group_in : c->group_out),
                                       c,
                                       backwards,
                                       call->kernel == VG_KERNEL_CONV_WEIGHT_GRAD,
                                       .taps = vg_volume(c->kernel),
                                       .pieces = 1,
                                       .volumes.total = c->batch};
    for (int axis = 0; axis < 3; axis++) {
        if (!block_axis(c, axis, backwards, &blocking->axes[axis])) return false;
        blocking->pieces *= blocking->axes[axis].piece_count;
        blocking->volumes.total *= blocking->axes[axis].used_lattices;
    }
    if (blocking->simd == vg_simd_for(ctx, call) && vg_min(c->group_in, c->group_out) >= FEWEST_INT16_CHANNELS)
        blocking->int16 = vg_int16_for(ctx, call);
    cut_work(blocking, c->batch * vg_volume(c->out) >= FEWEST_POSITIONS_TO_STORE);
    if (blocking->stores_filters &&
        vg_filter_store_for(blocking).bytes > vg_min(MOST_STORE_BYTES, ctx->workspace_limit))
        cut_work(blocking, false);
    blocking->slices = slices_of_blocks(blocking);
    return true;
}

int64_t vg_winograd_tasks(const vg_winograd_blocking *blocking) {
    return blocking->groups.count * blocking->ranges.count *
           (blocking->of_weights ? blocking->slices * blocking->chunks.count : blocking->blocks);
}

int64_t vg_winograd_points(const vg_winograd_blocking *blocking) {
    int64_t points = 1;
    for (const vg_winograd_axis *axis = blocking->axes; axis < blocking->axes + 3; axis++) {
        int64_t on_axis = 0;
        for (const vg_piece *piece = axis->pieces; piece < axis->pieces + axis->piece_count; piece++)
            on_axis += vg_tile_outputs(axis, piece) + piece->taps - 1;
        points *= on_axis;
    }
    return points;
}

// Tasks run in rounds, and as they are uneven, a part of one more is lost.
static double time_with(const vg_winograd_blocking *blocking, int64_t threads) {
    int64_t tasks = vg_winograd_tasks(blocking);
    return vg_winograd_cycles(blocking) / (double)tasks * ((double)vg_ceil_div(tasks, threads) + 0.15);
}

// The weight gradient's sums run over the blocks, and those of the other passes over the chunks.
void vg_spread_winograd(vg_winograd_blocking *blocking, int64_t threads) {
    if (threads == 1 || vg_winograd_tasks(blocking) >= 8 * threads) return;
    const vg_winograd_blocking whole = *blocking;
    const int64_t lanes = blocking->simd->lanes;
    int64_t tiles = blocking->volumes.size;
    for (int axis = 0; axis < 3; axis++)
        tiles *= vg_ceil_div(blocking->box[axis].size, blocking->axes[axis].tile);
    double best = time_with(blocking, threads);
    for (int64_t narrower = 1; narrower <= 8; narrower *= 2) {
        for (int64_t smaller = 1; smaller <= 16; smaller *= 2) {
            vg_winograd_blocking trial = whole;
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
            if (time < best) *blocking = trial, best = time;
        }
    }
}

// ---- Where a piece reads and writes ----

void vg_next_tiling(const vg_winograd_blocking *blocking, int64_t block, int64_t piece, vg_tiling *t) {
    t->first_tap = piece ? t->first_tap + t->taps[0] * t->taps[1] * t->taps[2] : 0;
    for (int axis = 2; axis >= 0; axis--) {
        const vg_winograd_axis *a = &blocking->axes[axis];
        const vg_cut *cut = &blocking->box[axis];
        t->pieces[axis] = &a->pieces[piece % a->piece_count];
        t->taps[axis] = t->pieces[axis]->taps;
        t->outputs[axis] = vg_tile_outputs(a, t->pieces[axis]);
        t->points[axis] = t->outputs[axis] + t->taps[axis] - 1;
        t->first[axis] = block % cut->count * cut->size;
        t->tiles[axis] = vg_ceil_div(vg_cut_size(cut, block % cut->count), t->outputs[axis]);
        piece /= a->piece_count;
        block /= cut->count;
    }
    t->first_volume = block * blocking->volumes.size;
    t->volume_tiles = t->tiles[0];
    t->tiles[0] *= vg_cut_size(&blocking->volumes, block);
}

// Output l + lattices j and tap t of a phase meet at index `x` + (j + t) `x_step` of x.
vg_lattice vg_lattice_of(const vg_winograd_blocking *blocking, const vg_tiling *tiling, int64_t volume,
                         bool is_read) {
    const vg_conv *c = blocking->conv;
    vg_lattice result;
    for (int axis = 2; axis >= 0; axis--) {
        const vg_winograd_axis *a = &blocking->axes[axis];
        const vg_piece *piece = tiling->pieces[axis];
        int64_t y = volume % a->used_lattices, x_step = c->stride[axis] * a->lattices;
        int64_t x = y * c->stride[axis] + piece->phase * c->dilation[axis] - c->padding[axis];
        if (blocking
                ->backwards) { // position 0 is then the phase's first voxel of x, and the taps run in reverse
            int64_t skipped = vg_ceil_div(-x, x_step);
            x += skipped * x_step;
            y += (skipped - piece->first_tap - (piece->taps - 1)) * a->lattices;
        } else {
            x += piece->first_tap * x_step;
        }
        result.first[axis] = is_read == blocking->backwards ? y : x;
        result.step[axis] = is_read == blocking->backwards ? a->lattices : x_step;
        volume /= a->used_lattices;
    }
    result.sample = volume;
    return result;
}

void vg_place_taps(const vg_winograd_blocking *blocking, int64_t *places) {
    vg_tiling t;
    for (int64_t piece = 0; piece < blocking->pieces; piece++) {
        vg_next_tiling(blocking, 0, piece, &t);
        for (int place = 0; place < t.taps[0] * t.taps[1] * t.taps[2]; place++) {
            int64_t tap = 0, step = 1;
            for (int axis = 2, rest = place; axis >= 0;
                 rest /= t.taps[axis], step *= blocking->conv->kernel[axis--]) {
                int nth = blocking->backwards ? t.taps[axis] - 1 - rest % t.taps[axis] : rest % t.taps[axis];
                tap += (t.pieces[axis]->phase +
                        (t.pieces[axis]->first_tap + nth) * blocking->axes[axis].phase_period) *
                       step;
            }
            places[tap] = t.first_tap + place;
        }
    }
}
