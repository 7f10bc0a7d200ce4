#include "segment/predict/read_ahead.h"

#include <inttypes.h>

#include "data/dataset.h"
#include "data/worker.h"

bool vg_prepare_voxels(vg_context *ctx, const vg_scan_order *order, const vg_voxels *voxels, const char *source,
                       vg_prepared_case *prepared) {
    if (voxels->channels != order->channels)
        vg_fail(ctx, VG_ERROR_SHAPE, "predict: %s has %" PRId64 " channel(s), but the model takes %" PRId64,
                source, voxels->channels, order->channels);
    prepared->geometry = voxels->geometry;
    prepared->scans = vg_scratch(ctx, "predict", order->group_count, sizeof *prepared->scans);
    for (int64_t i = 0; prepared->scans && i < order->group_count; i++)
        vg_prepare_scan(ctx, voxels, &order->groups[i].options.preprocessing, &prepared->scans[i]);
    return vg_ok(ctx);
}

bool vg_prepare_case(vg_context *ctx, const vg_scan_order *order, const vg_dataset *dataset, int64_t index,
                     vg_prepared_case *prepared) {
    vg_scope reading = vg_scope_begin(ctx);
    vg_scan scan = vg_dataset_read(ctx, dataset, index);
    scan.image = vg_scope_return(reading, scan.image);
    if (!vg_ok(ctx)) return false;
    const vg_voxels voxels = vg_voxels_of(&scan);
    vg_prepare_voxels(ctx, order, &voxels, vg_dataset_source(dataset, index, false), prepared);
    vg_release(scan.image);
    return vg_ok(ctx);
}

static void *work(void *argument) {
    vg_read_ahead *ahead = argument;
    vg_prepare_case(ahead->worker, &ahead->order, ahead->dataset, ahead->index, &ahead->prepared);
    vg_trim_memory(ahead->worker);
    return NULL;
}

static void end_with_context(vg_resource *resource) {
    vg_drop_read_ahead((vg_read_ahead *)resource);
}

void vg_begin_read_ahead(vg_read_ahead *ahead, vg_context *ctx, const vg_scan_order *order,
                         const vg_dataset *dataset, int64_t index) {
    // The copy comes first: a context ends its newest resource first, and the thread must stop before it goes.
    *ahead =
        (vg_read_ahead){.owner = ctx, .order = *order, .dataset = vg_dataset_copy(dataset), .index = index};
    ahead->process = vg_process_id();
    ahead->worker = ahead->dataset ? vg_worker_context(ctx) : NULL;
    if (ahead->worker && vg_thread_start(&ahead->thread, work, ahead) == 0) {
        vg_resource_add(ctx, &ahead->resource, end_with_context);
        return;
    }
    vg_context_destroy(ahead->worker);
    vg_dataset_destroy(ahead->dataset);
    ahead->worker = NULL;
}

// A set and its parts share the entries of their cases.
static const json_t *entry_of(const vg_dataset *dataset, int64_t index) {
    return dataset ? json_array_get(dataset->cases, (size_t)index) : NULL;
}

vg_context *vg_take_read_ahead(vg_read_ahead *ahead, const vg_dataset *dataset, int64_t index,
                               vg_prepared_case *prepared) {
    vg_context *worker = ahead->worker;
    if (!worker) return NULL;
    // A forked child has no such thread, and its context may have been in the middle of a change.
    if (ahead->process == vg_process_id())
        vg_thread_join(ahead->thread);
    else
        worker = NULL;
    const bool has_case =
        worker && vg_ok(worker) && entry_of(dataset, index) == entry_of(ahead->dataset, ahead->index);
    vg_resource_remove(ahead->owner, &ahead->resource);
    vg_dataset_destroy(ahead->dataset);
    ahead->worker = NULL;
    if (has_case) {
        *prepared = ahead->prepared;
        return worker;
    }
    vg_context_destroy(worker);
    return NULL;
}

void vg_drop_read_ahead(vg_read_ahead *ahead) {
    vg_context_destroy(vg_take_read_ahead(ahead, NULL, 0, &ahead->prepared));
}
