// Sampling a volume at the positions of a grid, and both gradients.
//
// The voxels and weights of LANES positions are always found together, as one `cells`. What follows depends on
// the layout. In a planar volume the vectors stay along the positions, and load each lane from its own voxel. A
// block of positions then finishes one channel before the next, because channels are often a power of two
// apart and would evict each other from the cache. In a channels-last volume, vectors run along a voxel's
// channels.
//
// The volume's gradient is a scatter. Each task owns some planes of it, goes through all positions of the
// sample, and adds only what lands in those planes. So a voxel gets its terms in the order of the positions,
// however many tasks there are. For positions that are elsewhere, a task looks at z alone.
#ifndef VG_KERNELS_CPU_SIMD_GRID_H
#define VG_KERNELS_CPU_SIMD_GRID_H

#include <string.h>

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/tasks.h"

enum { CORNERS = 8, GRID_BLOCK = 16, GRID_TASK_ELEMENTS = 1 << 14 };

// Every task reads its sample's whole grid, so more of them would gain little.
enum { MOST_SLABS = 16 };

typedef struct grid_job {
    vg_grid_sampling mode;
    const real *x, *grid, *dy;
    real *result;
    int64_t channels, positions, voxels;
    int64_t size[3], step[3]; // in the order of a position: W, H, D
    bool along_channels;
    vg_cut cut; // of a sample's positions, or of its planes
} grid_job;

// Bit a of a corner's number says whether it is the upper neighbour on axis a. A nearest voxel is corner 0.
typedef struct cells {
    int_vec voxel[CORNERS]; // -1 where there is none to read
    vec weight[3][2];       // on each axis, of the lower and the upper neighbour
    vec slope[3];           // of the voxel coordinate by the grid's
    int64_t first, count;   // of the sample's positions
} cells;

// ---- Finding the voxels ----

INLINE int_vec lane_numbers(void) {
    int_vec numbers = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

// With ties to even. From `large` on, all numbers are whole.
INLINE vec nearest_whole(vec x) {
    const real large = BY_TYPE(0x1p23F, 0x1p52);
    vec shift = choose(x < 0, broadcast(-large), broadcast(large));
    return choose(magnitude(x) < large, x + shift - shift, x);
}

// From -1 to 1 into voxels, through the padding. NaN stays NaN.
INLINE vec voxel_coordinate(const grid_job *job, int axis, vec position, vec *slope) {
    real last = (real)(job->size[axis] - 1), margin = job->mode.align_corners ? 0 : 1, span = last + margin;
    vec at = ((position + 1) * span - margin) / 2;
    *slope = broadcast(span / 2);
    if (job->mode.padding == VG_GRID_ZEROS) return at;
    if (job->mode.padding == VG_GRID_REFLECTION && span > 0) {
        vec from_edge = at + margin / 2;
        from_edge -= 2 * span * nearest_whole(from_edge / (2 * span));
        *slope = choose(from_edge < 0, -*slope, *slope);
        at = magnitude(from_edge) - margin / 2;
    }
    *slope = only_where((at > 0) & (at < last), *slope);
    return choose(at < 0, (vec){0}, choose(at > last, broadcast(last), at));
}

// The two neighbours on one axis.
typedef struct neighbours {
    int_vec offset[2], is_inside[2];
} neighbours;

// Only the indices from `low` to below `end` count as inside. `triples` has the offset of each lane's position
// from `grid`, or -1.
INLINE neighbours find_neighbours(const grid_job *job, const real *grid, int_vec triples, int axis, int64_t low,
                                  int64_t end, cells *found) {
    vec at = voxel_coordinate(job, axis, load_each(grid + axis, triples), &found->slope[axis]);
    vec lower = nearest_whole(at);
    if (job->mode.nearest) at = lower;
    lower -= only_where(lower > at, broadcast(1));
    neighbours n;
    UNROLLED
    for (int side = 0; side < 2; side++) {
        vec index = lower + (real)side;
        n.is_inside[side] = (index >= (real)low) & (index < (real)end) & (triples >= 0);
        n.offset[side] =
            __builtin_convertvector(only_where(n.is_inside[side], index), int_vec) * (lane_int)job->step[axis];
    }
    found->weight[axis][1] = only_where(n.is_inside[0] | n.is_inside[1], at - lower);
    found->weight[axis][0] = 1 - found->weight[axis][1];
    return n;
}

// Fills a block from the sample's position `*next` on, and moves that on. Returns the number of entries. With a
// slab, which is the first plane and the one after the last, it leaves out the entries that miss those planes.
static int find_cells(const grid_job *job, int64_t sample, int64_t *next, int64_t end, const int64_t *slab,
                      cells block[GRID_BLOCK]) {
    int_vec lanes = lane_numbers();
    int count = 0;
    for (; *next < end && count < GRID_BLOCK; *next += LANES) {
        cells *found = &block[count];
        found->first = *next, found->count = vg_min(LANES, end - *next);
        const real *grid = job->grid + 3 * (sample * job->positions + *next);
        int_vec triples = 3 * lanes | (lanes >= (lane_int)found->count);
        neighbours z =
            find_neighbours(job, grid, triples, 2, slab ? slab[0] : 0, slab ? slab[1] : job->size[2], found);
        if (slab && add_across(only_where(z.is_inside[0] | z.is_inside[1], broadcast(1))) == 0) continue;
        neighbours y = find_neighbours(job, grid, triples, 1, 0, job->size[1], found);
        neighbours x = find_neighbours(job, grid, triples, 0, 0, job->size[0], found);
        UNROLLED
        for (int k = 0; k < CORNERS; k++)
            found->voxel[k] = (x.offset[k & 1] + y.offset[k >> 1 & 1] + z.offset[k >> 2]) |
                              ~(x.is_inside[k & 1] & y.is_inside[k >> 1 & 1] & z.is_inside[k >> 2]);
        count++;
    }
    return count;
}

// ---- Reading them ----

// The values at the corners of a cell and their weights, for each lane's position or each lane's channel.
typedef struct corners {
    vec value[CORNERS], weight[3][2];
} corners;

INLINE corners corners_of_positions(const cells *at, const real *channel) {
    corners read;
    UNROLLED
    for (int k = 0; k < CORNERS; k++) read.value[k] = load_each(channel, at->voxel[k]);
    UNROLLED
    for (int i = 0; i < 6; i++) read.weight[i / 2][i % 2] = at->weight[i / 2][i % 2];
    return read;
}

// The channels from `c` on. Lanes beyond the last channel run on into the next voxels, since a whole vector is
// quicker to load than a part; the caller must not use them.
INLINE vec channels_at(const grid_job *job, const real *volume, int64_t voxel, int64_t c) {
    int64_t first = voxel * job->channels + c;
    return voxel < 0 ? (vec){0} : load_up_to(volume + first, job->voxels * job->channels - first);
}

INLINE corners corners_of_channels(const grid_job *job, const cells *at, int lane, const real *volume,
                                   int64_t c) {
    corners read;
    UNROLLED
    for (int k = 0; k < CORNERS; k++) read.value[k] = channels_at(job, volume, at->voxel[k][lane], c);
    UNROLLED
    for (int i = 0; i < 6; i++) read.weight[i / 2][i % 2] = broadcast(at->weight[i / 2][i % 2][lane]);
    return read;
}

INLINE vec between(vec lower, vec upper, const vec weight[2]) {
    return fused(upper, weight[1], lower * weight[0]);
}

// The interpolated value, and its derivative along each axis. The compiler drops what a caller does not use.
typedef struct interpolation {
    vec value, derivative[3];
} interpolation;

INLINE interpolation interpolate_corners(corners read) {
    const vec *v = read.value, *x = read.weight[0], *y = read.weight[1], *z = read.weight[2];
    vec lines[] = {between(v[0], v[1], x), between(v[2], v[3], x), between(v[4], v[5], x),
                   between(v[6], v[7], x)};
    vec planes[] = {between(lines[0], lines[1], y), between(lines[2], lines[3], y)};
    return (interpolation){
        between(planes[0], planes[1], z),
        {between(between(v[1] - v[0], v[3] - v[2], y), between(v[5] - v[4], v[7] - v[6], y), z),
         between(lines[1] - lines[0], lines[3] - lines[2], z), planes[1] - planes[0]}};
}

// ---- Forward ----

static void sample_planar(const grid_job *job, const cells *block, int count, const real *x, real *y) {
    for (int64_t c = 0; c < job->channels; c++, x += job->voxels, y += job->positions)
        for (const cells *at = block; at < block + count; at++) {
            vec value = job->mode.nearest ? load_each(x, at->voxel[0])
                                          : interpolate_corners(corners_of_positions(at, x)).value;
            store_up_to(y + at->first, value, at->count);
        }
}

static void sample_channels_last(const grid_job *job, const cells *block, int count, const real *x, real *y) {
    for (const cells *at = block; at < block + count; at++)
        for (int lane = 0; lane < at->count; lane++)
            for (int64_t c = 0; c < job->channels; c += LANES) {
                vec value = job->mode.nearest
                                ? channels_at(job, x, at->voxel[0][lane], c)
                                : interpolate_corners(corners_of_channels(job, at, lane, x, c)).value;
                store_up_to(y + (at->first + lane) * job->channels + c, value, job->channels - c);
            }
}

// ---- The grid's gradient ----

// Both leave, for each entry of the block and each axis, the sum over the channels of dy times the derivative.
static void sum_planar(const grid_job *job, const cells *block, int count, const real *x, const real *dy,
                       vec sums[][3]) {
    for (int64_t c = 0; c < job->channels; c++, x += job->voxels, dy += job->positions)
        for (int i = 0; i < count; i++) {
            interpolation found = interpolate_corners(corners_of_positions(&block[i], x));
            vec pull = load_up_to(dy + block[i].first, block[i].count);
            UNROLLED
            for (int axis = 0; axis < 3; axis++)
                sums[i][axis] = fused(pull, found.derivative[axis], sums[i][axis]);
        }
}

static void sum_channels_last(const grid_job *job, const cells *block, int count, const real *x, const real *dy,
                              vec sums[][3]) {
    for (int i = 0; i < count; i++)
        for (int lane = 0; lane < block[i].count; lane++) {
            vec parts[3] = {0};
            for (int64_t c = 0; c < job->channels; c += LANES) {
                interpolation found = interpolate_corners(corners_of_channels(job, &block[i], lane, x, c));
                int64_t first = (block[i].first + lane) * job->channels + c;
                vec pull = load_up_to(dy + first, job->positions * job->channels - first);
                int_vec is_channel = lane_numbers() < (lane_int)vg_min(LANES, job->channels - c);
                UNROLLED
                for (int axis = 0; axis < 3; axis++)
                    parts[axis] += only_where(is_channel, pull * found.derivative[axis]);
            }
            UNROLLED
            for (int axis = 0; axis < 3; axis++) sums[i][axis][lane] = add_across(parts[axis]);
        }
}

static void differentiate_block(const grid_job *job, const cells *block, int count, const real *x,
                                const real *dy, real *dgrid) {
    vec sums[GRID_BLOCK][3] = {0};
    if (!job->mode.nearest)
        (job->along_channels ? sum_channels_last : sum_planar)(job, block, count, x, dy, sums);
    for (int i = 0; i < count; i++) {
        for (int axis = 0; axis < 3; axis++) sums[i][axis] *= block[i].slope[axis];
        for (int lane = 0; lane < block[i].count; lane++)
            for (int axis = 0; axis < 3; axis++)
                dgrid[3 * (block[i].first + lane) + axis] = sums[i][axis][lane];
    }
}

// Gives y, or if the job has a dy, the grid's gradient.
static void positions_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const grid_job *job = argument;
    int64_t sample = task / job->cut.count, next = task % job->cut.count * job->cut.size;
    int64_t end = next + vg_cut_size(&job->cut, task % job->cut.count), earlier = sample * job->positions;
    const real *x = job->x + sample * job->channels * job->voxels;
    cells block[GRID_BLOCK];
    for (int count; (count = find_cells(job, sample, &next, end, NULL, block));) {
        if (job->dy)
            differentiate_block(job, block, count, x, job->dy + earlier * job->channels,
                                job->result + 3 * earlier);
        else
            (job->along_channels ? sample_channels_last : sample_planar)(job, block, count, x,
                                                                         job->result + earlier * job->channels);
    }
}

// ---- The volume's gradient ----

// The corners' own weights, of which a nearest voxel has only the first.
typedef struct shares {
    vec of[CORNERS];
} shares;

// Adds one channel, whose elements are `step` apart in both arrays.
INLINE void spread_channel(const cells *at, const shares *share, int corner_count, const real *dy, real *dx,
                           int64_t step) {
    for (int lane = 0; lane < at->count; lane++) {
        real pull = dy[(at->first + lane) * step];
        UNROLLED
        for (int k = 0; k < CORNERS; k++)
            if (k < corner_count && at->voxel[k][lane] >= 0)
                dx[at->voxel[k][lane] * step] += share->of[k][lane] * pull;
    }
}

// Adds the first `whole` channels of a channels-last volume, which fill vectors.
INLINE void spread_vectors(const grid_job *job, const cells *at, const shares *share, int corner_count,
                           const real *dy, real *dx, int64_t whole) {
    for (int lane = 0; lane < at->count; lane++)
        for (int64_t c = 0; c < whole; c += LANES) {
            vec pull = load(dy + (at->first + lane) * job->channels + c);
            for (int k = 0; k < corner_count; k++) {
                if (at->voxel[k][lane] < 0) continue;
                real *to = dx + at->voxel[k][lane] * job->channels + c;
                store(to, fused(pull, broadcast(share->of[k][lane]), load(to)));
            }
        }
}

// Channels that do not fill a vector go one by one: a load would wait long for a partial store that it
// overlaps.
static void spread_block(const grid_job *job, const cells *block, int count, const real *dy, real *dx) {
    shares of_block[GRID_BLOCK];
    int corner_count = job->mode.nearest ? 1 : CORNERS;
    int64_t whole = job->along_channels ? job->channels / LANES * LANES : 0;
    for (int i = 0; i < count; i++) {
        const cells *at = &block[i];
        UNROLLED
        for (int k = 0; k < CORNERS; k++)
            of_block[i].of[k] = at->weight[0][k & 1] * at->weight[1][k >> 1 & 1] * at->weight[2][k >> 2];
        if (whole) spread_vectors(job, at, &of_block[i], corner_count, dy, dx, whole);
    }
    for (int64_t c = whole; c < job->channels; c++)
        for (int i = 0; i < count; i++) {
            if (job->along_channels)
                spread_channel(&block[i], &of_block[i], corner_count, dy + c, dx + c, job->channels);
            else
                spread_channel(&block[i], &of_block[i], corner_count, dy + c * job->positions,
                               dx + c * job->voxels, 1);
        }
}

static void slab_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const grid_job *job = argument;
    int64_t sample = task / job->cut.count, first = task % job->cut.count * job->cut.size, next = 0;
    int64_t planes = vg_cut_size(&job->cut, task % job->cut.count), slab[] = {first, first + planes};
    real *dx = job->result + sample * job->channels * job->voxels;
    int64_t adjacent = job->along_channels ? job->channels : 1, plane = job->step[2] * adjacent;
    for (int64_t c = 0; c < job->channels; c += adjacent)
        memset(dx + c * job->voxels + first * plane, 0, (size_t)(planes * plane) * sizeof(real));
    cells block[GRID_BLOCK];
    for (int count; (count = find_cells(job, sample, &next, job->positions, slab, block));)
        spread_block(job, block, count, job->dy + sample * job->channels * job->positions, dx);
}

// ---- Calls ----

// `volume` is x or its gradient, and `sampled` is y or its gradient.
static grid_job make_grid_job(const vg_call *call, const vg_array *volume, const vg_array *sampled) {
    const int64_t *size = volume->shape.dims;
    grid_job job = {call->params.grid,
                    .grid = input(call, 1),
                    .channels = size[1],
                    .positions = vg_array_positions(sampled),
                    .voxels = vg_array_positions(volume),
                    .size = {size[4], size[3], size[2]},
                    .step = {1, size[4], size[4] * size[3]}};
    // An array with one position has both layouts, and may be marked with either.
    job.along_channels = job.channels > 1 && (job.voxels > 1 ? volume : sampled)->layout == VG_CHANNELS_LAST;
    job.cut = vg_cut_evenly(job.positions, GRID_TASK_ELEMENTS / job.channels, (int64_t)GRID_BLOCK * LANES);
    return job;
}

static void grid_sample(vg_context *ctx, const vg_call *call) {
    grid_job job = make_grid_job(call, &call->in[0], &call->out[0]);
    job.x = input(call, 0), job.result = output(call, 0);
    vg_parallel(ctx, call->in[0].shape.dims[0] * job.cut.count, positions_task, &job);
}

static void grid_sample_grad(vg_context *ctx, const vg_call *call) {
    int64_t samples = call->in[0].shape.dims[0];
    grid_job job = make_grid_job(call, call->out[0].buffer ? &call->out[0] : &call->in[2], &call->in[0]);
    job.x = input(call, 2), job.dy = input(call, 0);
    if ((job.result = output(call, 1))) vg_parallel(ctx, samples * job.cut.count, positions_task, &job);
    if (!(job.result = output(call, 0))) return;
    int64_t slabs = vg_min(MOST_SLABS, vg_ceil_div(ctx->thread_count, samples));
    job.cut = vg_cut_evenly(job.size[2], vg_ceil_div(job.size[2], slabs), 1);
    vg_parallel(ctx, samples * job.cut.count, slab_task, &job);
}

#endif
