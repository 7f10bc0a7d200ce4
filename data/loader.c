// Threads fill a ring of batches, one sample at a time, for the steps from the one that is wanted on.
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "data/dataset.h"
#include "data/preprocess.h"
#include "data/sampler.h"
#include "data/worker.h"
#include "os/clock.h"
#include "os/threads.h"
#include "voxgrad/ranks.h"

enum { MOST_AHEAD = 4, MOST_THREADS = 64, LARGEST_BATCH = 1 << 20, USUAL_MEMORY_LIMIT = 1 << 30 };
static const char caller[] = "loader_create";

typedef struct slot {
    float *images;         // followed by the labels
    int64_t finished;      // samples
    int64_t failed_sample; // the first, so that the message does not depend on the threads
    vg_status status;
    char message[1024];
} slot;

typedef struct worker {
    vg_loader *loader;
    vg_context *ctx;
    vg_thread thread;
} worker;

struct vg_loader {
    vg_resource resource;
    vg_context *ctx;
    vg_loader_options options;
    vg_scan_store store;
    int64_t image_values, label_values; // of a sample; the second in bytes
    int64_t slot_bytes, slot_count;
    double waited_seconds;
    int process, worker_count;
    worker workers[MOST_THREADS];

    vg_mutex mutex; // guards the rest
    vg_condition changed;
    slot slots[MOST_AHEAD];
    int64_t wanted_step;            // negative while the threads are to rest
    int64_t next_step, next_sample; // that no thread has taken yet
    int busy;
    bool stopping;
};

static uint8_t *labels_of(const vg_loader *loader, const slot *batch) {
    return (uint8_t *)(batch->images + loader->options.sample_count * loader->image_values);
}

// Called, and returns, with the mutex held.
static void make_next_sample(vg_loader *loader, vg_context *ctx) {
    int64_t step = loader->next_step, sample = loader->next_sample++;
    if (loader->next_sample == loader->options.sample_count) loader->next_step++, loader->next_sample = 0;
    slot *batch = &loader->slots[step % loader->slot_count];
    loader->busy++;
    vg_mutex_unlock(&loader->mutex);

    vg_scope scope = vg_scope_begin(ctx);
    vg_draw_sample(ctx, &loader->store, &loader->options, step, loader->options.first_sample + sample,
                   batch->images + sample * loader->image_values,
                   labels_of(loader, batch) + sample * loader->label_values);
    vg_scope_end(scope);

    vg_mutex_lock(&loader->mutex);
    if (!vg_ok(ctx) && (batch->status == VG_OK || sample < batch->failed_sample)) {
        batch->status = vg_error(ctx);
        batch->failed_sample = sample;
        snprintf(batch->message, sizeof batch->message, "%s", vg_error_message(ctx));
    }
    vg_clear_error(ctx);
    batch->finished++;
    loader->busy--;
    vg_condition_broadcast(&loader->changed);
}

static void *work(void *argument) {
    const worker *self = argument;
    vg_loader *loader = self->loader;
    vg_mutex_lock(&loader->mutex);
    while (!loader->stopping) {
        if (loader->wanted_step >= 0 && loader->next_step < loader->wanted_step + loader->slot_count)
            make_next_sample(loader, self->ctx);
        else
            vg_condition_wait(&loader->changed, &loader->mutex);
    }
    vg_mutex_unlock(&loader->mutex);
    return NULL;
}

static bool is_inherited(const vg_loader *loader) {
    return loader->process != vg_process_id();
}

static void stop_workers(vg_loader *loader) {
    vg_mutex_lock(&loader->mutex);
    loader->stopping = true;
    vg_condition_broadcast(&loader->changed);
    vg_mutex_unlock(&loader->mutex);
    for (int i = 0; i < loader->worker_count; i++) {
        vg_thread_join(loader->workers[i].thread);
        vg_context_destroy(loader->workers[i].ctx);
    }
    vg_condition_destroy(&loader->changed);
    vg_mutex_destroy(&loader->mutex);
    vg_mutex_destroy(&loader->store.mutex);
}

// A forked child cannot free the workers' contexts, which may have been in the middle of a change.
static void destroy(vg_resource *resource) {
    vg_loader *loader = (vg_loader *)resource;
    vg_context *ctx = loader->ctx;
    if (!is_inherited(loader)) stop_workers(loader);
    for (int i = 0; i < MOST_AHEAD; i++)
        if (loader->slots[i].images) vg_give_data(ctx, loader->slots[i].images, loader->slot_bytes);
    vg_store_close(ctx, &loader->store);
    vg_dataset_destroy(loader->store.dataset);
    vg_resource_remove(ctx, resource);
    vg_give_record(ctx, loader, sizeof *loader);
}

void vg_loader_destroy(vg_loader *loader) {
    if (loader) destroy(&loader->resource);
}

static bool complete_options(vg_context *ctx, vg_loader_options *options) {
    options->batch = vg_int_option(options->batch, 2);
    options->memory_limit = vg_int_option(options->memory_limit, USUAL_MEMORY_LIMIT);
    options->threads = (int)vg_int_option(options->threads, vg_clamp_int(vg_thread_count(ctx) / 4, 1, 8));
    if (!vg_check_int(ctx, caller, "batch", options->batch, 1, LARGEST_BATCH)) return false;
    vg_portion own = vg_own_portion(ctx, options->batch);
    if (options->first_sample || options->sample_count) {
        own.first = vg_int_option(options->first_sample, 0);
        if (!vg_check_int(ctx, caller, "first_sample", own.first, 0, options->batch - 1)) return false;
        own.count = vg_int_option(options->sample_count, options->batch - own.first);
        vg_check_int(ctx, caller, "sample_count", own.count, 1, options->batch - own.first);
    }
    options->first_sample = own.first;
    options->sample_count = own.count;
    return vg_check_int(ctx, caller, "threads", options->threads, 1, MOST_THREADS) &&
           vg_check_real(ctx, caller, "foreground_share", vg_real_option(options->foreground_share, 0),
                         VG_SHARE) &&
           vg_check_patch(ctx, caller, options->patch) &&
           vg_check_preprocessing(ctx, caller, &options->preprocessing) &&
           vg_check_augmentation(ctx, caller, &options->augmentation) &&
           VG_CHECK_RESERVED(ctx, caller, options);
}

// The first case tells the shape of a sample.
static void make_slots(vg_loader *loader) {
    vg_context *ctx = loader->ctx;
    vg_scan_store *store = &loader->store;
    vg_scope scope = vg_scope_begin(ctx);
    vg_scan first = vg_dataset_read(ctx, store->dataset, 0);
    store->channels = vg_shape_of(first.image).dims[0];
    store->has_masks = vg_shape_of(first.labels).rank == 3;
    store->has_values = store->dataset->task == VG_TASK_REGRESSION;
    vg_scope_end(scope);
    if (!vg_ok(ctx)) return;

    int64_t voxels = vg_volume(loader->options.patch), limit = loader->options.memory_limit;
    loader->image_values = vg_saturating_mul(store->channels, voxels);
    loader->label_values = store->has_masks ? voxels : store->has_values ? (int64_t)sizeof(float) : 1;
    loader->slot_bytes =
        vg_saturating_mul(vg_saturating_mul(loader->options.sample_count, voxels),
                          4 * store->channels + (voxels < loader->label_values ? loader->label_values : 1));
    loader->slot_count = vg_min(MOST_AHEAD, limit / vg_max(1, loader->slot_bytes));
    if (loader->slot_count < 1)
        vg_fail(ctx, VG_ERROR_MEMORY, "%s: a batch needs %" PRId64 " bytes, but memory_limit is %" PRId64,
                caller, loader->slot_bytes, limit);
    for (int i = 0; i < loader->slot_count && vg_ok(ctx); i++)
        loader->slots[i].images = vg_take_data(ctx, loader->slot_bytes, caller);
    store->stats.held_bytes = loader->slot_count * loader->slot_bytes;
}

static void start_workers(vg_loader *loader) {
    while (loader->worker_count < loader->options.threads && loader->options.sample_count > 0 &&
           vg_ok(loader->ctx)) {
        worker *next = &loader->workers[loader->worker_count];
        *next = (worker){.loader = loader, .ctx = vg_worker_context(loader->ctx)};
        int failure = next->ctx ? vg_thread_start(&next->thread, work, next) : ENOMEM;
        if (failure) {
            vg_fail(loader->ctx, VG_ERROR_MEMORY, "%s: cannot start a thread: %s", caller, strerror(failure));
            vg_context_destroy(next->ctx);
        }
        loader->worker_count += !failure;
    }
}

vg_loader *vg_loader_create(const vg_dataset *dataset, const vg_loader_options *options) {
    if (!dataset) return NULL;
    vg_context *ctx = dataset->ctx;
    vg_loader_options given = options ? *options : (vg_loader_options){0};
    if (dataset->unlabelled && !vg_has_targets(dataset))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the dataset has no labels", caller);
    // The copy comes first: a context ends its newest resource first, and the threads must stop before it goes.
    vg_dataset *copy = complete_options(ctx, &given) ? vg_dataset_copy(dataset) : NULL;
    vg_loader *loader = copy ? vg_take_record(ctx, sizeof *loader, caller) : NULL;
    if (!loader) {
        vg_dataset_destroy(copy);
        return NULL;
    }
    loader->ctx = ctx;
    loader->options = given;
    loader->process = vg_process_id();
    loader->wanted_step = -1;
    loader->store = (vg_scan_store){copy, &loader->options.preprocessing, .memory_limit = given.memory_limit};
    vg_mutex_init(&loader->store.mutex);
    vg_mutex_init(&loader->mutex);
    vg_condition_init(&loader->changed);
    vg_resource_add(ctx, &loader->resource, destroy);
    if (vg_store_open(ctx, &loader->store, given.spill_folder)) make_slots(loader);
    start_workers(loader);
    if (vg_ok(ctx)) return loader;
    vg_loader_destroy(loader);
    return NULL;
}

static void clear(slot *batch) {
    batch->finished = 0;
    batch->status = VG_OK;
}

// Called with the mutex held. Drops what was made for other steps.
static void restart_at(vg_loader *loader, int64_t step) {
    loader->wanted_step = -1;
    while (loader->busy) vg_condition_wait(&loader->changed, &loader->mutex);
    for (int i = 0; i < loader->slot_count; i++) clear(&loader->slots[i]);
    loader->wanted_step = loader->next_step = step;
    loader->next_sample = 0;
    vg_condition_broadcast(&loader->changed);
}

vg_batch vg_loader_batch(vg_loader *loader, int64_t step) {
    vg_context *ctx = loader ? loader->ctx : NULL;
    vg_batch result = {.images = vg_failed_tensor(ctx), .labels = vg_failed_tensor(ctx)};
    if (loader && is_inherited(loader))
        vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                "loader_batch: the loader's threads are in process %d, from which this one was forked; create "
                "a new loader here",
                loader->process);
    if (!loader || !vg_check_int(ctx, "loader_batch", "step", step, 0, INT64_MAX / 2)) return result;
    double start = vg_seconds();
    const int64_t count = loader->options.sample_count, *patch = loader->options.patch;
    slot *batch = &loader->slots[step % loader->slot_count];
    vg_mutex_lock(&loader->mutex);
    if (step != loader->wanted_step) restart_at(loader, step);
    while (batch->finished < count) vg_condition_wait(&loader->changed, &loader->mutex);
    vg_mutex_unlock(&loader->mutex);

    if (batch->status != VG_OK) vg_fail(ctx, batch->status, "%s", batch->message);
    result.images = vg_from_data(
        ctx, VG_F32, VG_SHAPE(count, loader->store.channels, patch[0], patch[1], patch[2]), batch->images);
    result.labels =
        vg_from_data(ctx, loader->store.has_values ? VG_F32 : VG_U8,
                     loader->store.has_masks ? VG_SHAPE(count, patch[0], patch[1], patch[2]) : VG_SHAPE(count),
                     labels_of(loader, batch));

    vg_mutex_lock(&loader->mutex);
    clear(batch);
    loader->wanted_step++;
    vg_condition_broadcast(&loader->changed);
    vg_mutex_unlock(&loader->mutex);
    loader->waited_seconds += vg_seconds() - start;
    return result;
}

vg_loader_stats vg_loader_statistics(vg_loader *loader) {
    if (!loader || is_inherited(loader)) return (vg_loader_stats){0};
    vg_mutex_lock(&loader->store.mutex);
    vg_loader_stats stats = loader->store.stats;
    vg_mutex_unlock(&loader->store.mutex);
    stats.waited_seconds = loader->waited_seconds;
    return stats;
}
