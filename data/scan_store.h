// Keeps preprocessed scans for a loader's threads: in memory while they fit, and then in a file. Cases are
// drawn uniformly, so keeping the first to come is as good as any eviction.
#ifndef VG_DATA_SCAN_STORE_H
#define VG_DATA_SCAN_STORE_H

#include "os/threads.h"
#include "voxgrad/loader.h"

typedef struct vg_stored_scan {
    int64_t size[3];
    double spacing[3];
    uint8_t label[4];    // if the whole scan has one: a class in the first byte, or an f32 value
    int64_t classes;     // of the foreground, that the scan has
    char *memory;        // VG_ANCHORS voxel numbers for each of those, then the channels, then the labels
    int64_t file_offset; // of the same bytes, if `memory` is NULL
    bool claimed, ready;
} vg_stored_scan;

enum { VG_ANCHORS = 128 };

typedef struct vg_scan_store {
    vg_dataset *dataset;
    const vg_preprocessing *preprocessing;
    int64_t channels, memory_limit;
    bool has_masks, has_values;
    int spill_file; // negative if there is none
    vg_mutex mutex; // guards the rest; whoever owns the threads makes and destroys it
    vg_stored_scan *scans;
    vg_loader_stats stats;
} vg_scan_store;

// The rows first[1] to end[1] of the planes first[0] to end[0] of a scan, at their full width.
typedef struct vg_slab {
    int64_t first[3], end[3];
    int64_t strides[3], channel_stride;
    const float *image;    // at `first`
    const uint8_t *labels; // NULL if the whole scan has one
} vg_slab;

// These take a thread's own context. What they return lasts until its current scope ends.
bool vg_store_fetch(vg_context *ctx, vg_scan_store *store, int64_t index, vg_stored_scan *scan);
bool vg_store_fill_slab(vg_context *ctx, const vg_scan_store *store, const vg_stored_scan *scan, vg_slab *slab);

// Anchor `number` of all that the scan has: a voxel of the foreground.
int64_t vg_store_anchor(vg_context *ctx, const vg_scan_store *store, const vg_stored_scan *scan,
                        int64_t number);

// Opening takes a store whose dataset is set, and must be followed by closing, even if it fails.
bool vg_store_open(vg_context *ctx, vg_scan_store *store, const char *spill_folder);
void vg_store_close(vg_context *ctx, vg_scan_store *store);

#endif
