#include "data/scan_store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "data/folder_files.h"
#include "data/resample.h"
#include "os/files.h"
#include "voxgrad/metrics.h"

static const char caller[] = "loader";

bool vg_store_open(vg_context *ctx, vg_scan_store *store, const char *spill_folder) {
    store->spill_file = -1;
    store->scans =
        vg_take_record(ctx, vg_dataset_count(store->dataset) * (int64_t)sizeof *store->scans, caller);
    if (!spill_folder || !vg_ok(ctx)) return vg_ok(ctx);
    store->spill_file = vg_create_unnamed_file(spill_folder);
    if (store->spill_file < 0)
        return vg_fail(ctx, VG_ERROR_IO, "%s: cannot make a file in %s: %s", caller, spill_folder,
                       strerror(errno));
    return true;
}

void vg_store_close(vg_context *ctx, vg_scan_store *store) {
    int64_t count = vg_dataset_count(store->dataset);
    for (int64_t i = 0; store->scans && i < count; i++) free(store->scans[i].memory);
    vg_give_record(ctx, store->scans, count * (int64_t)sizeof *store->scans);
    if (store->spill_file >= 0) vg_close_descriptor(store->spill_file);
}

static int64_t image_offset(const vg_stored_scan *scan) {
    return scan->classes * VG_ANCHORS * (int64_t)sizeof(int64_t);
}

static int64_t labels_offset(const vg_scan_store *store, const vg_stored_scan *scan) {
    return image_offset(scan) + store->channels * vg_volume(scan->size) * (int64_t)sizeof(float);
}

static bool transfer(vg_context *ctx, const vg_scan_store *store, bool writing, void *data, int64_t bytes,
                     int64_t offset) {
    if (!vg_ok(ctx)) return false;
    bool moved = writing ? vg_write_all_at(store->spill_file, data, bytes, offset)
                         : vg_read_all_at(store->spill_file, data, bytes, offset);
    return moved || vg_fail(ctx, VG_ERROR_IO, "%s: cannot %s the file of scans beyond the memory limit: %s",
                            caller, writing ? "write" : "read", strerror(errno));
}

// Spreads each class's anchors evenly over its voxels, and returns how many classes there are. They are written
// backwards from `end`, so that they lie next to the image however many there are.
static int64_t pick_anchors(const uint8_t *labels, int64_t voxels, int64_t ignored, int64_t *end) {
    int64_t counts[VG_MAX_CLASSES] = {0}, seen[VG_MAX_CLASSES] = {0}, picked[VG_MAX_CLASSES] = {0}, classes = 0;
    int64_t *anchors[VG_MAX_CLASSES] = {0};
    for (int64_t i = 0; i < voxels; i++) counts[labels[i]]++;
    for (int c = 1; c < VG_MAX_CLASSES; c++)
        if (counts[c] && c != ignored) anchors[c] = end - ++classes * VG_ANCHORS;
    for (int64_t i = 0; i < voxels; i++) {
        int c = labels[i];
        if (!anchors[c]) continue;
        for (seen[c]++; picked[c] * counts[c] < seen[c] * VG_ANCHORS; picked[c]++) anchors[c][picked[c]] = i;
    }
    return classes;
}

// Returns the bytes at `scan->memory`; 0 on failure.
static int64_t prepare(vg_context *ctx, const vg_scan_store *store, int64_t index, vg_stored_scan *scan) {
    const char *source = vg_dataset_source(store->dataset, index, false);
    vg_scan read = vg_dataset_read(ctx, store->dataset, index);
    const vg_voxels stored = vg_voxels_of(&read);
    const bool has_mask = vg_shape_of(read.labels).rank == 3;
    vg_model_grid grid;
    if (!vg_make_model_grid(ctx, source, &stored, store->preprocessing, &grid)) return 0;
    if (stored.channels != store->channels || has_mask != store->has_masks)
        return vg_fail(ctx, VG_ERROR_SHAPE, "%s has %" PRId64 " channel(s) and %s, unlike the first case",
                       source, stored.channels, has_mask ? "a label for each voxel" : "one label");
    *scan = (vg_stored_scan){0};
    memcpy(scan->label, vg_host_data(read.labels), store->has_values ? sizeof(float) : 1);
    memcpy(scan->size, grid.size, sizeof scan->size);
    memcpy(scan->spacing, grid.spacing, sizeof scan->spacing);
    int64_t voxels = vg_volume(scan->size),
            anchor_room = (int64_t)sizeof(int64_t) * VG_ANCHORS * VG_MAX_CLASSES;
    int64_t bytes = vg_saturating_mul(voxels, store->channels * (int64_t)sizeof(float) + store->has_masks);
    vg_shape room = VG_SHAPE(vg_min(bytes, INT64_MAX - anchor_room) + anchor_room);
    char *memory = vg_host_data(vg_host_tensor(ctx, source, VG_U8, room));
    if (!memory) return 0;
    void *image = memory + anchor_room;
    uint8_t *labels = store->has_masks ? (uint8_t *)image + labels_offset(store, scan) : NULL;
    if (!vg_resample_image(ctx, source, &stored, store->preprocessing, &grid, image) ||
        (labels && !vg_resample_labels(ctx, source, vg_host_data(read.labels), &grid, labels)))
        return 0;
    if (labels) scan->classes = pick_anchors(labels, voxels, vg_dataset_ignore_index(store->dataset), image);
    scan->memory = (char *)image - image_offset(scan);
    return image_offset(scan) + bytes;
}

static void keep(vg_context *ctx, vg_scan_store *store, int64_t index, vg_stored_scan scan, int64_t bytes) {
    vg_stored_scan *kept = &store->scans[index];
    vg_mutex_lock(&store->mutex);
    store->stats.scans_read++;
    char *copy =
        !kept->claimed && bytes <= store->memory_limit - store->stats.held_bytes ? malloc((size_t)bytes) : NULL;
    bool spills = !kept->claimed && !copy && store->spill_file >= 0;
    scan.file_offset = store->stats.spilled_bytes;
    store->stats.held_bytes += copy ? bytes : 0;
    store->stats.spilled_bytes += spills ? bytes : 0;
    kept->claimed |= copy || spills;
    vg_mutex_unlock(&store->mutex);
    if (!copy && !spills) return;

    if (copy) memcpy(copy, scan.memory, (size_t)bytes);
    scan.ready = scan.claimed = copy || transfer(ctx, store, true, scan.memory, bytes, scan.file_offset);
    scan.memory = copy;
    vg_mutex_lock(&store->mutex);
    *kept = scan;
    vg_mutex_unlock(&store->mutex);
}

// Two threads that want a new scan at once both prepare it, and the first keeps it.
bool vg_store_fetch(vg_context *ctx, vg_scan_store *store, int64_t index, vg_stored_scan *scan) {
    vg_mutex_lock(&store->mutex);
    *scan = store->scans[index];
    vg_mutex_unlock(&store->mutex);
    int64_t bytes = scan->ready ? 0 : prepare(ctx, store, index, scan);
    if (bytes) keep(ctx, store, index, *scan, bytes);
    return vg_ok(ctx);
}

int64_t vg_store_anchor(vg_context *ctx, const vg_scan_store *store, const vg_stored_scan *scan,
                        int64_t number) {
    int64_t voxel = 0, offset = number * (int64_t)sizeof voxel;
    if (scan->memory)
        memcpy(&voxel, scan->memory + offset, sizeof voxel);
    else
        transfer(ctx, store, false, &voxel, sizeof voxel, scan->file_offset + offset);
    return voxel;
}

// The slab's part of `volumes` volumes that lie from `offset` on, with elements of `size` bytes.
static const void *slab_of(vg_context *ctx, const vg_scan_store *store, const vg_stored_scan *scan,
                           const vg_slab *slab, int64_t offset, int64_t volumes, int64_t size) {
    int64_t plane = scan->size[1] * scan->size[2] * size, planes = slab->end[0] - slab->first[0];
    offset += slab->first[0] * plane + slab->first[1] * scan->size[2] * size;
    if (scan->memory) return scan->memory + offset;
    int64_t part = slab->strides[0] * size;
    char *rows = vg_scratch(ctx, caller, volumes * planes, (size_t)part);
    for (int64_t i = 0; rows && i < volumes * planes; i++)
        transfer(ctx, store, false, rows + i * part, part,
                 scan->file_offset + offset + (i / planes * scan->size[0] + i % planes) * plane);
    return rows;
}

bool vg_store_fill_slab(vg_context *ctx, const vg_scan_store *store, const vg_stored_scan *scan,
                        vg_slab *slab) {
    slab->first[2] = 0;
    slab->end[2] = scan->size[2];
    slab->strides[2] = 1;
    slab->strides[1] = scan->size[2];
    slab->strides[0] = scan->size[2] * (scan->memory ? scan->size[1] : slab->end[1] - slab->first[1]);
    slab->channel_stride = slab->strides[0] * (scan->memory ? scan->size[0] : slab->end[0] - slab->first[0]);
    slab->image = slab_of(ctx, store, scan, slab, image_offset(scan), store->channels, sizeof(float));
    slab->labels = store->has_masks ? slab_of(ctx, store, scan, slab, labels_offset(store, scan), 1, 1) : NULL;
    return vg_ok(ctx);
}
