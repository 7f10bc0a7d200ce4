#include "kernels/cpu/conv/blocking.h"

#include <string.h>

// Rows of this many positions keep the prefetchers running, so W is cut last.
enum { W_PREFERENCE = 8, MOST_TILE_ROWS = 16 };

vg_channel_blocking vg_block_channels(const vg_simd *simd, int64_t groups, int64_t read, int64_t written,
                                      int64_t chunk) {
    if (groups > 1 && read == 1 && written == 1)
        return (vg_channel_blocking){true, 1, 1, 1, 1, vg_choose_panels(simd, groups)};
    chunk = vg_even_part(read, chunk);
    if (chunk > simd->lanes) chunk = vg_min(read, vg_round_up(chunk, simd->lanes));
    return (vg_channel_blocking){
        false, groups, read, chunk, vg_ceil_div(read, chunk), vg_choose_panels(simd, written)};
}

static int64_t halo_tile_size(const vg_box_blocking *blocking, int axis) {
    return (blocking->size[axis] - 1) * blocking->step[axis] + blocking->last_read[axis] -
           blocking->first_read[axis] + 1;
}

int64_t vg_halo_tile_voxels(const vg_box_blocking *blocking) {
    return vg_volume(
        (int64_t[]){halo_tile_size(blocking, 0), halo_tile_size(blocking, 1), halo_tile_size(blocking, 2)});
}

// Cutting an axis costs least where the box is long compared with the overlap between halo tiles.
static int axis_to_cut(const vg_box_blocking *blocking) {
    int best = -1;
    double best_length = 0;
    for (int axis = 0; axis < 3; axis++) {
        double overlap = (double)vg_max(0, blocking->last_read[axis] - blocking->first_read[axis] + 1 -
                                               blocking->step[axis]);
        double length = (double)(blocking->size[axis] * blocking->step[axis]) /
                        (overlap + (axis == 2 ? W_PREFERENCE : 0.01));
        if (blocking->size[axis] > 1 && length > best_length) best = axis, best_length = length;
    }
    return best;
}

void vg_block_boxes(vg_box_blocking *blocking, int64_t most_positions, int64_t most_voxels) {
    memcpy(blocking->size, blocking->positions, sizeof blocking->size);
    int axis;
    while ((vg_volume(blocking->size) > most_positions || vg_halo_tile_voxels(blocking) > most_voxels) &&
           (axis = axis_to_cut(blocking)) >= 0)
        blocking->size[axis] =
            vg_even_part(blocking->positions[axis], blocking->size[axis] - 1 - blocking->size[axis] / 8);
    for (axis = 0; axis < 3; axis++)
        blocking->counts[axis] = vg_ceil_div(blocking->positions[axis], blocking->size[axis]);
}

vg_cut vg_cut_samples(const vg_box_blocking *blocking, int64_t batch, int64_t most_positions,
                      int64_t most_voxels) {
    int64_t most =
        vg_min(most_positions / vg_volume(blocking->size), most_voxels / vg_halo_tile_voxels(blocking));
    return vg_cut_evenly(batch, vg_volume(blocking->counts) > 1 ? 1 : vg_max(1, most), 1);
}

vg_box vg_box_at(const vg_box_blocking *blocking, int64_t index) {
    vg_box box;
    for (int axis = 2; axis >= 0; axis--) {
        box.first[axis] = index % blocking->counts[axis] * blocking->size[axis];
        box.end[axis] = vg_min(box.first[axis] + blocking->size[axis], blocking->positions[axis]);
        index /= blocking->counts[axis];
    }
    return box;
}

vg_box vg_halo_tile_of(const vg_box_blocking *blocking, const vg_box *box) {
    vg_box halo_tile;
    for (int axis = 0; axis < 3; axis++) {
        halo_tile.first[axis] = box->first[axis] * blocking->step[axis] + blocking->first_read[axis];
        halo_tile.end[axis] = (box->end[axis] - 1) * blocking->step[axis] + blocking->last_read[axis] + 1;
    }
    return halo_tile;
}

// Halo tiles are dense. Where they hold more than unfolding would copy, as with a wide dilation, im2col wins;
// but it copies one group's channels at a time, at the cost of a whole vector however few they are.
vg_fit vg_halo_tile_fit(const vg_context *ctx, const vg_simd *simd, const vg_channel_blocking *channels,
                        const vg_box_blocking *boxes, int64_t taps) {
    enum { ALWAYS_ALLOWED_BYTES = 1 << 20 };
    int64_t voxels = vg_halo_tile_voxels(boxes),
            voxel_bytes = vg_halo_tile_channels(channels) * simd->element_bytes;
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
    const int64_t *size = volumes->size, element = volumes->parts[0].element_bytes;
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

vg_voxels vg_load_halo_tile(const vg_channel_blocking *blocking, char *target, const vg_volumes *source,
                            int64_t sample, const vg_box *halo_tile, int64_t group, int64_t chunk,
                            int64_t panel, bool read_once) {
    if (blocking->lanewise)
        return vg_pack_box(target, source, sample, halo_tile, panel * blocking->panels.width,
                           vg_panel_columns(&blocking->panels, panel), blocking->panels.width);
    int64_t first_channel = group * blocking->depth + chunk * blocking->chunk,
            channels = vg_chunk_depth(blocking, chunk);
    if (!read_once || !vg_volumes_are_plain(source) || !is_inside(halo_tile, source->size))
        return vg_pack_box(target, source, sample, halo_tile, first_channel, channels, channels);
    vg_voxels voxels = vg_sample_voxels(source, sample, first_channel);
    voxels.data = vg_voxel_at(&voxels, halo_tile->first);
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
