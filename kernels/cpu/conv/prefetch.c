#include "kernels/cpu/conv/prefetch.h"

#include "core/arithmetic.h"

static void add_range(vg_prefetch_list *list, vg_range range) {
    vg_range *last = list->count ? &list->ranges[list->count - 1] : NULL;
    if (last && last->start + last->bytes == range.start)
        last->bytes += range.bytes;
    else if (list->count < VG_MOST_PREFETCH_RANGES)
        list->ranges[list->count++] = range;
    else
        return;
    list->bytes += range.bytes;
}

void vg_prefetch_lines(vg_prefetch_list *list, const vg_volumes *volumes, const vg_line *line, int64_t rows,
                       int64_t row_step) {
    const int64_t *size = volumes->size, *at = line->first;
    int64_t first = vg_max(0, at[2]), end = vg_min(size[2], at[2] + line->count * line->step),
            first_channel = 0;
    if (at[0] < 0 || at[0] >= size[0] || end <= first) return;
    for (const vg_volume_part *part = volumes->parts; part < volumes->parts + volumes->part_count;
         first_channel += part++->channels) {
        int64_t used = vg_min(first_channel + part->channels, line->first_channel + line->channels) -
                       vg_max(first_channel, line->first_channel);
        if (2 * used < part->channels * line->step) continue;
        int64_t voxel_bytes = part->channels * part->element_bytes,
                plane = (line->sample * size[0] + at[0]) * size[1];
        for (int64_t row = 0, h = at[1]; row < rows && h < size[1]; row++, h += row_step)
            if (h >= 0)
                add_range(list, (vg_range){part->data + ((plane + h) * size[2] + first) * voxel_bytes,
                                           (end - first) * voxel_bytes});
    }
}

// The end of each range leaves a share partly unused.
void vg_cut_prefetches(vg_prefetch_list *list, int64_t shares) {
    list->share = vg_ceil_div(list->bytes, vg_max(1, shares - list->count));
}

vg_range vg_next_prefetch(vg_prefetch_list *list, const char *cached) {
    if (list->next == list->count) return (vg_range){cached, 0};
    vg_range *range = &list->ranges[list->next], share = {range->start, vg_min(range->bytes, list->share)};
    range->start += share.bytes;
    range->bytes -= share.bytes;
    list->next += range->bytes == 0;
    return share;
}

void vg_share_prefetches(vg_prefetch_list *list, int64_t products) {
    vg_cut_prefetches(list, VG_PREFETCH_STREAMS * products);
}

void vg_take_prefetches(vg_prefetch_list *list, vg_scratch_product *product) {
    for (int i = 0; i < VG_PREFETCH_STREAMS; i++) product->prefetch[i] = vg_next_prefetch(list, product->b);
}
