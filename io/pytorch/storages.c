#include "io/pytorch/storages.h"

#include <string.h>

#include "core/arithmetic.h"

// A read may go through this many elements for each that it delivers, and a few more that cost nothing.
enum { MOST_WASTE = 4, FREE_ELEMENTS = 1024 };

enum { BLOCK = 2048, LARGEST_ELEMENT = 8, ELEMENTS_PER_TASK = 32 * BLOCK };

typedef struct vg_storage {
    bool is_verified, is_damaged;
    char *kept; // all of its bytes, or NULL
} vg_storage;

bool vg_storages_open(vg_storages *storages, const vg_records *records) {
    const vg_file *file = &records->archive->file;
    storages->records = records;
    storages->items =
        vg_take_record(file->ctx, records->directory.count * (int64_t)sizeof(vg_storage), file->caller);
    return storages->items != NULL;
}

void vg_storages_free(vg_context *ctx, vg_storages *storages) {
    if (!storages->items) return;
    const vg_zip_directory *directory = &storages->records->directory;
    for (int64_t i = 0; i < directory->count; i++)
        vg_give_data(ctx, storages->items[i].kept, directory->entries[i].member.bytes);
    vg_give_record(ctx, storages->items, directory->count * (int64_t)sizeof(vg_storage));
    *storages = (vg_storages){0};
}

// ---- From memory to the array ----

typedef struct gathering {
    const vg_storage_view *view;
    const char *source; // the view's first element
    bool big_endian;
    const vg_array *array;
} gathering;

// Each size is spelled out, so that the copy of an element becomes one move.
static void copy_line(char *target, const char *source, int64_t stride, int size, int64_t count) {
    for (int64_t i = 0; i < count; i++) switch (size) {
        case 1: target[i] = source[i * stride]; break;
        case 2: memcpy(target + 2 * i, source + 2 * i * stride, 2); break;
        case 4: memcpy(target + 4 * i, source + 4 * i * stride, 4); break;
        default: memcpy(target + 8 * i, source + 8 * i * stride, 8);
        }
}

static void gather_block(const gathering *job, int64_t first, int64_t count) {
    const vg_storage_view *view = job->view;
    int size = vg_stored_size(view->type), last = view->shape.rank - 1;
    int64_t line = last < 0 ? 1 : view->shape.dims[last], stride = last < 0 ? 0 : view->strides[last];
    char block[BLOCK * LARGEST_ELEMENT];
    for (int64_t done = 0, length; done < count; done += length) {
        length = vg_min(count - done, line - (first + done) % line);
        int64_t offset = vg_strided_offset(&view->shape, view->strides, first + done);
        copy_line(block + done * size, job->source + offset * size, stride, size, length);
    }
    if (job->big_endian) vg_swap_bytes(block, size, count);
    vg_widen_elements(job->array, first, view->type, block, count);
}

static void gather_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const gathering *job = argument;
    int64_t end = vg_min(vg_array_numel(job->array), (task + 1) * ELEMENTS_PER_TASK);
    for (int64_t first = task * ELEMENTS_PER_TASK; first < end; first += BLOCK)
        gather_block(job, first, vg_min(BLOCK, end - first));
}

// ---- From the file ----

typedef struct reading {
    const vg_records *records;
    const vg_storage_view *view;
    vg_storage *storage;
    const vg_array *array;
    vg_input content;
} reading;

// `bytes` are those of the storage from its byte `start` on.
static void gather(const reading *self, const char *bytes, int64_t start) {
    const vg_storage_view *view = self->view;
    const gathering job = {view, bytes + (view->offset * vg_stored_size(view->type) - start),
                           self->records->big_endian, self->array};
    vg_parallel(self->content.file.ctx, vg_ceil_div(vg_array_numel(self->array), ELEMENTS_PER_TASK),
                gather_task, &job);
}

static bool is_row_major(const vg_storage_view *view) {
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (view->shape.dims[axis] > 1 &&
            view->strides[axis] != vg_shape_span(&view->shape, axis + 1, view->shape.rank))
            return false;
    return true;
}

static bool verify_once(reading *self) {
    if (!self->storage->is_verified)
        self->storage->is_verified = vg_record_verify(&self->content, self->records);
    return self->storage->is_verified;
}

// A read from the start adds up the checksum as it goes. Any other needs a pass of its own for that.
static bool go_to(reading *self, int64_t start) {
    return start == 0 ||
           ((self->content.inflater || verify_once(self)) && vg_input_seek(&self->content, start, "data"));
}

static bool read_in_order(reading *self) {
    const vg_encoding encoding = {.type = self->view->type, .big_endian = self->records->big_endian};
    return go_to(self, self->view->offset * vg_stored_size(encoding.type)) &&
           vg_read_elements(&self->content, &encoding, self->array) && verify_once(self);
}

// Returns memory that the caller gives back; NULL on failure.
static char *read_stretch(reading *self, int64_t start, int64_t bytes) {
    const vg_file *file = &self->content.file;
    char *stretch = vg_take_data(file->ctx, bytes, file->caller);
    if (stretch && go_to(self, start) && vg_input_read(&self->content, stretch, bytes, "data") &&
        verify_once(self))
        return stretch;
    vg_give_data(file->ctx, stretch, bytes);
    return NULL;
}

static bool read_strided(reading *self) {
    int size = vg_stored_size(self->view->type);
    int64_t start = self->view->offset * size, bytes = self->view->extent * size;
    char *stretch = read_stretch(self, start, bytes);
    if (!stretch) return false;
    gather(self, stretch, start);
    vg_give_data(self->content.file.ctx, stretch, bytes);
    return true;
}

static bool read_from_kept(reading *self) {
    if (!self->storage->kept) self->storage->kept = read_stretch(self, 0, self->content.member.bytes);
    if (self->storage->kept) gather(self, self->storage->kept, 0);
    return self->storage->kept != NULL;
}

static bool read_view(reading *self) {
    const vg_storage_view *view = self->view;
    if (view->extent == 0) return true;
    int64_t passed = view->extent + (self->content.inflater ? view->offset : 0);
    if (self->storage->kept || passed > MOST_WASTE * vg_array_numel(self->array) + FREE_ELEMENTS)
        return read_from_kept(self);
    return is_row_major(view) ? read_in_order(self) : read_strided(self);
}

bool vg_storages_read(const vg_storages *storages, const vg_file *file, const vg_storage_view *view,
                      vg_array *array) {
    reading self = {storages->records, view, &storages->items[view->record], .array = array};
    if (self.storage->is_damaged)
        return vg_file_fail(file, VG_ERROR_FORMAT, "it is damaged, as an earlier read has found");
    *array = vg_array_spec(vg_widened_type(view->type), view->shape);
    bool ok = vg_record_open(&self.content, self.records, file, view->record) &&
              vg_array_allocate(file->ctx, file->caller, array) && read_view(&self);
    vg_input_close(&self.content);
    self.storage->is_damaged = vg_error(file->ctx) == VG_ERROR_FORMAT;
    return ok;
}
