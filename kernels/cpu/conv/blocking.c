#include "kernels/cpu/conv/blocking.h"

#include <string.h>

// Rows of this many positions keep the prefetchers running, so W is cut last.
enum { W_PREFERENCE = 8, MOST_TILE_ROWS = 16 };

vg_channel_plan vg_plan_channels(const vg_simd *simd, int64_t groups, int64_t read, int64_t written,
                                 int64_t chunk) {
    if (groups > 1 && read == 1 && written == 1)
        return (vg_channel_plan){true, 1, 1, 1, 1, vg_plan_panels(simd, groups)};
    chunk = vg_even_part(read, chunk);
    if (chunk > simd->lanes) chunk = vg_min(read, vg_round_up(chunk, simd->lanes));
    return (vg_channel_plan){
        false, groups, read, chunk, vg_ceil_div(read, chunk), vg_plan_panels(simd, written)};
}

static int64_t window_size(const vg_box_plan *plan, int axis) {
    return (plan->size[axis] - 1) * plan->step[axis] + plan->last_read[axis] - plan->first_read[axis] + 1;
}

int64_t vg_window_voxels(const vg_box_plan *plan) {
    return vg_volume((int64_t[]){window_size(plan, 0), window_size(plan, 1), window_size(plan, 2)});
}

// Cutting an axis costs least where the box is long compared with the overlap between windows.
static int axis_to_cut(const vg_box_plan *plan) {
    int best = -1;
    double best_length = 0;
    for (int axis = 0; axis < 3; axis++) {
        double overlap =
            (double)vg_max(0, plan->last_read[axis] - plan->first_read[axis] + 1 - plan->step[axis]);
        double length =
            (double)(plan->size[axis] * plan->step[axis]) / (overlap + (axis == 2 ? W_PREFERENCE : 0.01));
        if (plan->size[axis] > 1 && length > best_length) best = axis, best_length = length;
    }
    return best;
}

void vg_plan_boxes(vg_box_plan *plan, int64_t most_positions, int64_t most_voxels) {
    memcpy(plan->size, plan->positions, sizeof plan->size);
    int axis;
    while ((vg_volume(plan->size) > most_positions || vg_window_voxels(plan) > most_voxels) &&
           (axis = axis_to_cut(plan)) >= 0)
        plan->size[axis] = vg_even_part(plan->positions[axis], plan->size[axis] - 1 - plan->size[axis] / 8);
    for (axis = 0; axis < 3; axis++) plan->counts[axis] = vg_ceil_div(plan->positions[axis], plan->size[axis]);
}

vg_cut vg_cut_samples(const vg_box_plan *plan, int64_t batch, int64_t most_positions, int64_t most_voxels) {
    int64_t most = vg_min(most_positions / vg_volume(plan->size), most_voxels / vg_window_voxels(plan));
    return vg_cut_evenly(batch, vg_volume(plan->counts) > 1 ? 1 : vg_max(1, most), 1);
}

vg_box vg_box_at(const vg_box_plan *plan, int64_t index) {
    vg_box box;
    for (int axis = 2; axis >= 0; axis--) {
        box.first[axis] = index % plan->counts[axis] * plan->size[axis];
        box.end[axis] = vg_min(box.first[axis] + plan->size[axis], plan->positions[axis]);
        index /= plan->counts[axis];
    }
    return box;
}

vg_box vg_window_of(const vg_box_plan *plan, const vg_box *box) {
    vg_box window;
    for (int axis = 0; axis < 3; axis++) {
        window.first[axis] = box->first[axis] * plan->step[axis] + plan->first_read[axis];
        window.end[axis] = (box->end[axis] - 1) * plan->step[axis] + plan->last_read[axis] + 1;
    }
    return window;
}

// Windows are dense. Where they hold more than unfolding would copy, as with a wide dilation, im2col wins; but
// it copies one group's channels at a time, at the cost of a whole vector however few they are.
vg_fit vg_window_fit(const vg_context *ctx, const vg_simd *simd, const vg_channel_plan *channels,
                     const vg_box_plan *boxes, int64_t taps) {
    enum { ALWAYS_ALLOWED_BYTES = 1 << 20 };
    int64_t voxels = vg_window_voxels(boxes), voxel_bytes = vg_window_channels(channels) * simd->element_bytes;
    if (vg_saturating_mul(voxels, voxel_bytes) > vg_max(ALWAYS_ALLOWED_BYTES, ctx->workspace_limit))
        return VG_FIT_NONE;
    int64_t unfolded =
        vg_saturating_mul(vg_volume(boxes->size), taps * vg_ceil_div(simd->lanes, channels->depth));
    return voxels > unfolded ? VG_FIT_POOR : VG_FIT_GOOD;
}

static vg_voxels dense_voxels(char *data, int64_t height, int64_t width, int64_t voxel_bytes) {
    return (vg_voxels){data, {height * width * voxel_bytes, width * voxel_bytes, voxel_bytes}};
}

vg_voxels vg_sample_voxels(const vg_volumes *volumes, int64_t sample, int64_t channel) {
    const int64_t *size = volumes->size, element = volumes->simd->element_bytes;
    vg_voxels voxels =
        dense_voxels(volumes->parts[0].data, size[1], size[2], volumes->parts[0].channels * element);
    voxels.data += sample * size[0] * voxels.step[0] + channel * element;
    return voxels;
}

vg_voxels vg_pack_box(char *target, const vg_volumes *source, int64_t sample, const vg_box *box,
                      int64_t first_channel, int64_t channels, int64_t width) {
    vg_line line = {sample, {0, 0, box->first[2]}, 1, vg_box_size(box, 2), first_channel, channels};
    vg_voxels packed =
        dense_voxels(target, vg_box_size(box, 1), line.count, width * source->simd->element_bytes);
    for (line.first[0] = box->first[0]; line.first[0] < box->end[0]; line.first[0]++)
        for (line.first[1] = box->first[1]; line.first[1] < box->end[1];
             line.first[1]++, target += packed.step[1])
            vg_read_line(source, &line, (vg_grid){target, .row_step = packed.step[2]}, width);
    return packed;
}

static bool is_inside(const vg_box *box, const int64_t size[3]) {
    for (int axis = 0; axis < 3; axis++)
        if (box->first[axis] < 0 || box->end[axis] > size[axis]) return false;
    return true;
}

vg_voxels vg_load_window(const vg_channel_plan *plan, char *target, const vg_volumes *source, int64_t sample,
                         const vg_box *window, int64_t group, int64_t chunk, int64_t panel, bool read_once) {
    if (plan->lanewise)
        return vg_pack_box(target, source, sample, window, panel * plan->panels.width,
                           vg_panel_columns(&plan->panels, panel), plan->panels.width);
    int64_t first_channel = group * plan->depth + chunk * plan->chunk, channels = vg_chunk_depth(plan, chunk);
    if (!read_once || !vg_volumes_are_plain(source) || !is_inside(window, source->size))
        return vg_pack_box(target, source, sample, window, first_channel, channels, channels);
    vg_voxels voxels = vg_sample_voxels(source, sample, first_channel);
    voxels.data = vg_voxel_at(&voxels, window->first);
    return voxels;
}

void vg_list_weight_rows(int64_t *offsets, int64_t depth, int64_t taps, int64_t row_bytes, bool reversed) {
    for (int64_t channel = 0; channel < depth; channel++)
        for (int64_t tap = 0; tap < taps; tap++)
            *offsets++ = ((reversed ? taps - 1 - tap : tap) * depth + channel) * row_bytes;
}

int64_t vg_row_list_bytes(int64_t rows, int64_t classes) {
    return 2 * (rows + MOST_TILE_ROWS) * (int64_t)sizeof(int64_t) + 2 * classes * (int64_t)sizeof(vg_stretch);
}

vg_row_list vg_row_list_in(char *memory, int64_t rows, int tile_rows) {
    int64_t *offsets = (int64_t *)memory, room = rows + MOST_TILE_ROWS;
    return (vg_row_list){offsets, offsets + room, (vg_stretch *)(offsets + 2 * room), .tile_rows = tile_rows};
}

static void widen(vg_box *box, const vg_box *other) {
    for (int axis = 0; axis < 3; axis++) {
        box->first[axis] = vg_min(box->first[axis], other->first[axis]);
        box->end[axis] = vg_max(box->end[axis], other->end[axis]);
    }
}

// An unfinished tile always has a stretch to itself, so that widening it costs no other tile anything.
void vg_row_list_add_class(vg_row_list *list, int64_t count, const vg_box *loops) {
    int64_t first = vg_round_up(list->rows, list->tile_rows), end = list->rows + count;
    int64_t whole_end = end - end % list->tile_rows;
    if (first > list->rows) widen(&list->stretches[list->stretch_count - 1].loops, loops);
    if (whole_end > first) list->stretches[list->stretch_count++] = (vg_stretch){first, *loops};
    if (end > whole_end && whole_end >= first)
        list->stretches[list->stretch_count++] = (vg_stretch){whole_end, *loops};
    list->rows = end;
    for (int64_t row = end; row < vg_round_up(end, list->tile_rows); row++)
        list->a_rows[row] = list->a_rows[end - 1];
}
