// Every blocking that fits the registers and the shared memory gets an estimate of its time, and the least
// wins. So the choice follows from the shapes and the size of the GPU, and is the same on every run.
//
// Times are in cycles of one multiprocessor. The rates below are estimates for an H100, and have not
// been fitted to any measurement.
#include "kernels/cuda/packed/blocking.h"

#include <math.h>

#include "core/arithmetic.h"
#include "kernels/cuda/packed/taps.h"

static const double product_cycles = 1.6; // of one mma.sync, with all four tensor cores at work
static const double chunk_cycles = 0.7;   // to fetch or store 16 bytes, and perhaps to normalise them
static const double wait_cycles = 1500;   // for the first bytes of a stage to arrive

// The estimate leaves out the cost of issuing instructions, and of the latency of loads that few products hide.
// So a main loop with fewer products than this among its instructions is chosen only if it is far ahead.
static const double wanted_product_share = 0.635;

enum { MOST_SHARED_BYTES = 99 << 10, RESERVED_SHARED_BYTES = 1 << 10, LOOP_INSTRUCTIONS = 6 };
enum { REGISTERS = 1 << 16, MOST_RESIDENT = 3 };      // of a multiprocessor
enum { MOST_CONV_TILES = 16, MOST_WGRAD_TILES = 28 }; // of sums in a warp, at 4 registers each
enum { SHORT_LOOP = 64, LONGEST_LOOP = 400 };         // in products

typedef struct search {
    const vg_mma_problem *problem;
    vg_axis_taps taps[3];
    int64_t input_chunks, output_chunks;
    vg_mma_choice best;
    double least_time;
} search;

// What a block does once for each of its stages, and the whole of its main loop.
typedef struct workload {
    double blocks, stages;
    double products, wavefronts, chunks;
    double stored_chunks; // once, at its end
    double loop_products, loop_others;
} workload;

vg_divisor vg_divisor_of(int64_t value) {
    unsigned shift = 31;
    while ((int64_t)1 << (shift - 31) < value) shift++;
    return (vg_divisor){(unsigned)value, (unsigned)vg_ceil_div((int64_t)1 << shift, value), shift};
}

// ---- What both kernels share ----

// The halo of a tile, for these many chunks. `by_plane` stages the taps along D one at a time.
static vg_mma_choice with_halo(const search *s, vg_mma_blocking b, const int tile[3], int chunks,
                               bool by_plane) {
    vg_mma_choice c = {.threads = 32 * b.m_warps * b.n_warps * b.k_warps, .tiles = s->problem->conv.batch};
    vg_box *halo = &b.halo;
    b.element_bytes = s->problem->element_bytes;
    for (int axis = 0; axis < 3; axis++) {
        const vg_axis_taps *taps = &s->taps[axis];
        b.axes[axis] = taps->axis;
        b.axes[axis].tile = tile[axis];
        halo->step[axis] = taps->step;
        halo->extent[axis] = (tile[axis] - 1) * taps->axis.stride + taps->reach + 1;
        c.tiles *= vg_ceil_div(taps->positions, tile[axis]);
    }
    if (by_plane) {
        halo->step[0] *= b.axes[0].stride;
        halo->extent[0] = tile[0];
        b.axes[0].stride = b.axes[0].spacing = b.axes[0].taps = 1;
    }
    halo->stride = b.axes[2].stride;
    halo->row =
        (halo->stride - 1) * (int)vg_ceil_div(halo->extent[2], halo->stride) + halo->extent[2] / halo->stride;
    int64_t places = vg_min((int64_t)halo->extent[0] * halo->extent[1] * halo->row, MOST_SHARED_BYTES);
    halo->chunks = chunks;
    halo->pitch = (int)vg_round_up(places + 4, 8) - 4;
    c.blocking = b;
    c.shared_bytes = chunks * halo->pitch * VG_CHUNK_BYTES;
    return c;
}

// Says whether a block fits, and counts those that a multiprocessor has room for.
//
// The assembler moves loads far ahead of their products. If it runs short of registers for that, it tends to
// spill sums. So `registers` is what it was seen to take for such a loop when left alone, and not the least
// that would do.
static bool fits(const search *s, vg_mma_choice *c, int registers) {
    int by_memory = s->problem->shared_bytes / (c->shared_bytes + RESERVED_SHARED_BYTES);
    c->blocking.resident =
        (int)vg_min(vg_min(by_memory, MOST_RESIDENT), REGISTERS / c->threads / vg_round_up(registers, 8));
    return c->blocking.resident > 0 && c->shared_bytes <= MOST_SHARED_BYTES && registers < 256;
}

// A multiprocessor's blocks hide each other's waits, and most of each other's staging.
static double time_of(const search *s, const vg_mma_choice *c, const workload *w) {
    double multiplying = w->stages * fmax(product_cycles * w->products, w->wavefronts);
    double moving = chunk_cycles * (w->stages * w->chunks + w->stored_chunks);
    double blocks = ceil(w->blocks / s->problem->multiprocessors);
    double busy = blocks * (fmax(multiplying, moving) + 0.3 * fmin(multiplying, moving));
    double waiting = ceil(blocks / c->blocking.resident) *
                     (multiplying + moving * 256 / c->threads + (w->stages + 1) * wait_cycles);
    double share = w->loop_products / (w->loop_products + w->loop_others + LOOP_INSTRUCTIONS);
    return (fmax(busy, waiting) + 0.1 * fmin(busy, waiting)) * (share < wanted_product_share ? 3 : 1);
}

static void offer(search *s, const vg_mma_choice *c, double time) {
    if (time >= s->least_time) return;
    s->least_time = time;
    s->best = *c;
}

static double staged_chunks(const vg_box *halo) {
    return (double)halo->chunks * halo->pitch;
}

// Whether a block of so many channels could be half as wide and still hold them all. Multiplying padding would
// otherwise be a way to raise the share of products.
static bool is_needlessly_wide(const search *s, int channels, int narrowest, int64_t chunks) {
    return channels > narrowest && channels / 2 >= chunks * VG_CHUNK_BYTES / s->problem->element_bytes;
}

// ---- Forward and input gradient ----

// The outermost loop with several turns stays a loop. So do more if its body would be very long, or have more
// loads than there are registers to move them ahead into. Returns how many steps of one plane the innermost
// loop covers, or 0 if there is none.
static double choose_unrolling(vg_mma_blocking *b, int products_of_step) {
    int steps = b->halo.chunks / 2, width_taps = b->axes[2].taps;
    bool loops_over_planes = b->axes[0].taps > 1, may_loop_along_w = b->axes[2].classes == 1 && width_taps > 1;
    b->step_unroll = loops_over_planes ? steps : (int)vg_max(1, steps / 2);
    while (b->step_unroll > 1 && b->step_unroll * products_of_step > LONGEST_LOOP) b->step_unroll /= 2;
    bool has_loop = loops_over_planes || steps > 1;
    bool is_short_of_registers =
        b->resident * b->m_warps * b->n_warps > 12 && b->m_tiles * b->n_tiles == MOST_CONV_TILES;
    bool is_long = products_of_step > (is_short_of_registers ? SHORT_LOOP : LONGEST_LOOP);
    b->width_unroll = may_loop_along_w && (!has_loop || is_long) ? 1 : width_taps;
    if (b->width_unroll < width_taps) b->step_unroll = 1;
    return b->width_unroll < width_taps ? 1.0 / width_taps : has_loop ? b->step_unroll : 0;
}

static void try_conv(search *s, vg_mma_blocking warps, const int tile[3], int steps, bool by_plane) {
    vg_mma_choice c = with_halo(s, warps, tile, 2 * steps, by_plane);
    vg_mma_blocking *b = &c.blocking;
    const vg_mma_axis *d = &b->axes[0], *h = &b->axes[1], *w = &b->axes[2];
    int rows = 8 * b->n_tiles * b->n_warps, plane_taps = h->taps * w->taps, count = c.threads / 32;
    int weight_chunks = 2 * steps * d->taps * plane_taps * rows;
    c.shared_bytes =
        (int)vg_max(c.shared_bytes + weight_chunks * VG_CHUNK_BYTES, b->m_warps * rows * VG_CHUNK_BYTES);
    c.plane_blocks = d->classes;
    bool is_plain = h->classes * w->classes == 1 && h->stride == 1 && h->spacing == 1 && b->m_tiles <= 4;
    int registers = 4 * h->classes * w->classes * b->m_tiles * b->n_tiles + (is_plain ? 64 : 96);
    if (2 * rows > c.threads || is_needlessly_wide(s, rows, 8, s->output_chunks) || !fits(s, &c, registers))
        return;

    // Of one warp, for one step and one tap along D.
    int products = plane_taps * b->m_tiles * b->n_tiles;
    int halo_loads = s->taps[2].offsets * (int)vg_min((b->m_tiles - 1) * h->stride + s->taps[1].reach + 1,
                                                      (int64_t)b->m_tiles * s->taps[1].offsets);
    double in_loop = choose_unrolling(b, products), chunk = (double)VG_CHUNK_BYTES / b->element_bytes;
    double planes = (double)s->problem->conv.kernel[0] / d->classes, staged = by_plane ? 1 : planes;
    offer(
        s, &c,
        time_of(s, &c,
                &(workload){
                    .blocks = (double)c.tiles * d->classes * ceil((double)s->output_chunks * chunk / rows),
                    .stages = (double)vg_ceil_div(s->input_chunks, 2 * steps) * planes / staged,
                    .products = count * steps * staged * products,
                    .wavefronts = count * steps * staged * (4 * halo_loads + 2 * plane_taps * b->n_tiles),
                    .chunks = staged_chunks(&b->halo) + weight_chunks * staged / d->taps,
                    .stored_chunks = 2.0 * tile[0] * tile[1] * tile[2] * h->classes * w->classes * rows / chunk,
                    .loop_products = in_loop * products,
                    .loop_others = in_loop * (halo_loads + plane_taps * ceil(b->n_tiles / 2.0))}));
}

// Warps lie along H first, and then take pairs of columns along W and D.
static void try_conv_tiles(search *s, vg_mma_blocking warps) {
    for (int along_h = 1; along_h <= warps.m_warps; along_h *= 2)
        for (int columns = 2 * warps.m_warps / along_h, along_w = 1; along_w <= vg_min(columns, 8);
             along_w *= 2)
            for (int steps = 1; steps <= 8 && steps < vg_max(2, s->input_chunks); steps *= 2)
                for (int by_plane = 0; by_plane <= (s->taps[0].axis.taps > 1); by_plane++)
                    try_conv(s, warps, (int[]){columns / along_w, along_h * warps.m_tiles, 8 * along_w}, steps,
                             by_plane);
}

// Four lanes store a voxel's channels of one warp. Those fill a sector, unless the classes leave no room.
static void search_conv(search *s) {
    int classes = s->taps[1].axis.classes * s->taps[2].axis.classes;
    bool needs_two = s->problem->element_bytes == 2 && s->output_chunks > 1 && 2 * classes <= MOST_CONV_TILES;
    for (int warps = 8; warps >= 4; warps /= 2)
        for (int n_warps = 1; n_warps <= 4; n_warps *= 2)
            for (int n = needs_two ? 2 : 1; n <= 4; n *= 2)
                for (int m = 1; m <= 8 && classes * m * n <= MOST_CONV_TILES; m *= 2)
                    try_conv_tiles(s, (vg_mma_blocking){.m_tiles = m,
                                                        .n_tiles = n,
                                                        .m_warps = warps / n_warps,
                                                        .n_warps = n_warps,
                                                        .k_warps = 1});
}

// ---- Weight gradient ----

// As many as give each multiprocessor its resident blocks once, and each of them about as many tiles.
int vg_mma_splits(const vg_mma_problem *problem, const vg_mma_choice *choice, int64_t blocks) {
    int64_t most = vg_max(1, (int64_t)problem->multiprocessors * choice->blocking.resident / blocks);
    return (int)vg_ceil_div(choice->tiles, vg_ceil_div(choice->tiles, most));
}

static void try_wgrad(search *s, vg_mma_blocking warps, const int tile[3], bool by_plane) {
    int chunk = VG_CHUNK_BYTES / s->problem->element_bytes, is_bf16 = chunk == 8;
    int outputs = 16 * warps.m_tiles * warps.m_warps, inputs = 8 * warps.n_tiles * warps.n_warps;
    int columns = tile[0] * tile[2] / 8, at_once = warps.k_warps * (1 + is_bf16), turns = columns / at_once;
    if (turns < 1 || turns * tile[1] < 2 * warps.row_unroll || (at_once < tile[2] / 8 && tile[0] > 1) ||
        outputs > 32 * chunk)
        return;
    if (is_needlessly_wide(s, outputs, 16, s->output_chunks) ||
        is_needlessly_wide(s, inputs, 8, s->input_chunks))
        return;
    if (inputs == chunk && s->input_chunks > 1) return; // it would read half of each sector
    vg_mma_choice c = with_halo(s, warps, tile, inputs / chunk, by_plane);
    vg_mma_blocking *b = &c.blocking;
    b->fold = s->problem->fold;
    int taps = b->axes[0].taps * b->axes[1].taps * b->axes[2].taps;
    int dy_chunks = outputs / chunk * (8 * columns * tile[1] + 4);
    int result_bytes = outputs * ((int)vg_round_up((int64_t)inputs * (taps | 1), 32) + 8) * (int)sizeof(float);
    c.shared_bytes = (int)vg_max(c.shared_bytes + dy_chunks * VG_CHUNK_BYTES, result_bytes);
    c.plane_blocks = s->taps[0].axis.taps / b->axes[0].taps;

    // Of one warp, for one turn.
    int sums = taps * b->m_tiles * b->n_tiles, products = sums * b->row_unroll;
    int x_rows = b->halo.extent[1] - (tile[1] - b->row_unroll) * b->axes[1].stride;
    int x_lines = b->axes[0].taps * b->axes[2].taps * b->n_tiles, dy_rows = b->row_unroll * b->m_tiles;
    int loads = x_lines * ((x_rows + 1) / 2) + dy_rows;
    if (!fits(s, &c, 4 * sums + 24 + 3 * (int)vg_clamp_int(loads, 12, 36)) || sums > MOST_WGRAD_TILES) return;
    turns *= tile[1] / b->row_unroll;
    int64_t blocks = vg_ceil_div(s->output_chunks * chunk, outputs) *
                     vg_ceil_div(s->input_chunks * chunk, inputs) * c.plane_blocks;
    int splits = vg_mma_splits(s->problem, &c, blocks);
    offer(s, &c,
          time_of(s, &c,
                  &(workload){.blocks = (double)blocks * splits,
                              .stages = (double)vg_ceil_div(c.tiles, splits),
                              .products = 4.0 * turns * products,
                              .wavefronts = 4.0 * turns * (2 * x_lines * x_rows + 4 * dy_rows),
                              .chunks = staged_chunks(&b->halo) + dy_chunks,
                              .stored_chunks =
                                  (b->k_warps + 2 * (splits > 1)) * (double)result_bytes / VG_CHUNK_BYTES,
                              .loop_products = products,
                              .loop_others = is_bf16 ? loads : 2 * (x_lines * x_rows + dy_rows)}));
}

static void try_wgrad_tiles(search *s, vg_mma_blocking warps) {
    for (int d = 1; d <= 16; d *= 2)
        for (int h = warps.row_unroll; h <= 16; h *= 2)
            for (int w = 8; w <= 64 && d * h * w <= 1024; w *= 2)
                for (int by_plane = 0; by_plane <= (s->taps[0].axis.taps > 1); by_plane++)
                    try_wgrad(s, warps, (int[]){d, h, w}, by_plane);
}

// A block has four warps.
static void search_wgrad(search *s) {
    int plane_taps = s->taps[1].axis.taps * s->taps[2].axis.taps;
    for (int m = 1; m <= 4; m *= 2)
        for (int n = 1; n <= 4 && plane_taps * m * n <= MOST_WGRAD_TILES; n *= 2)
            for (int m_warps = 1; m_warps <= 4; m_warps *= 2)
                for (int n_warps = 1; m_warps * n_warps <= 4; n_warps *= 2)
                    for (int rows = 8; rows >= 1; rows /= 2)
                        try_wgrad_tiles(s, (vg_mma_blocking){.m_tiles = m,
                                                             .n_tiles = n,
                                                             .m_warps = m_warps,
                                                             .n_warps = n_warps,
                                                             .k_warps = 4 / (m_warps * n_warps),
                                                             .row_unroll = rows});
}

// ---- The choice ----

// The kernels count voxels along an axis, chunks in a plane, tiles and a weight's elements in 32 bits.
static bool is_within_limits(const vg_mma_problem *problem) {
    const int64_t longest = 1 << 20, most = 1 << 30, widest_step = 64;
    const vg_conv *conv = &problem->conv;
    int64_t widest_stride = problem->kernel == VG_KERNEL_CONV_INPUT_GRAD ? VG_MOST_CLASSES : widest_step;
    for (int axis = 0; axis < 3; axis++)
        if (conv->kernel[axis] > VG_MOST_TAPS || conv->stride[axis] > widest_stride ||
            conv->dilation[axis] > widest_step ||
            vg_max(conv->padding[axis], vg_max(conv->in[axis], conv->out[axis])) > longest)
            return false;
    int64_t chunks = vg_ceil_div(vg_max(conv->group_in, conv->group_out), 4) + 1;
    int64_t plane = (vg_max(conv->in[1], conv->out[1]) + 256) * vg_max(conv->in[2], conv->out[2]);
    return chunks < longest && vg_saturating_mul(plane, chunks) < most &&
           (conv->group_in + 32) * (conv->group_out + 32) * vg_volume(conv->kernel) < most / 8;
}

void vg_walk_mma_problem(const vg_mma_problem *problem, vg_mma_choice *choice) {
    vg_mma_walk *walk = &choice->walk;
    choice->tiles = problem->conv.batch;
    for (int axis = 0; axis < 3; axis++) {
        vg_axis_taps taps = vg_taps_along(&problem->conv, axis, problem->kernel == VG_KERNEL_CONV_INPUT_GRAD);
        walk->size[axis] = taps.size;
        walk->origin[axis] = taps.origin;
        walk->tiles[axis] = vg_divisor_of(vg_ceil_div(taps.positions, choice->blocking.axes[axis].tile));
        choice->tiles *= walk->tiles[axis].value;
        choice->tap_order[axis] = taps.order;
        if (axis > 0) continue;
        walk->plane_spacing = taps.axis.spacing * taps.step;
        for (int i = 0; i < VG_MOST_CLASSES; i++) walk->planes[i] = taps.planes[i];
    }
}

vg_mma_choice vg_choose_mma_blocking(const vg_mma_problem *problem) {
    const vg_conv *conv = &problem->conv;
    if (!is_within_limits(problem)) return (vg_mma_choice){.threads = 0};
    bool backwards = problem->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    int chunk = VG_CHUNK_BYTES / problem->element_bytes;
    search s = {problem, .input_chunks = vg_ceil_div(backwards ? conv->group_out : conv->group_in, chunk),
                .output_chunks = vg_ceil_div(backwards ? conv->group_in : conv->group_out, chunk),
                .least_time = INFINITY};
    for (int axis = 0; axis < 3; axis++) s.taps[axis] = vg_taps_along(conv, axis, backwards);
    (problem->kernel == VG_KERNEL_CONV_WEIGHT_GRAD ? search_wgrad : search_conv)(&s);
    if (s.best.tiles > INT32_MAX / VG_MOST_CLASSES) s.best.threads = 0;
    if (s.best.threads) vg_walk_mma_problem(problem, &s.best);
    return s.best;
}
