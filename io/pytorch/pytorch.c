// The public calls for PyTorch's files. Opening turns the pickle into a list of views, and then lets it go.
#include "io/pytorch/pytorch.h"

#include "io/archive.h"
#include "io/pytorch/listing.h"
#include "io/pytorch/storages.h"

struct vg_pytorch {
    vg_archive common; // its names point into the listing, in its order
    vg_records records;
    vg_tensor_listing listing;
    vg_storages storages;
};

static void free_contents(vg_archive *common) {
    vg_pytorch *archive = (vg_pytorch *)common;
    vg_context *ctx = common->input.file.ctx;
    vg_storages_free(ctx, &archive->storages);
    vg_tensor_listing_free(ctx, &archive->listing);
    vg_records_free(ctx, &archive->records);
}

static bool list_tensors(vg_pytorch *archive) {
    vg_pickle pickle = {0};
    bool ok = vg_records_unpickle(&archive->records, &pickle) &&
              vg_list_tensors(&archive->listing, &archive->records, &pickle);
    vg_pickle_free(archive->common.input.file.ctx, &pickle);
    return ok;
}

static bool index_names(vg_pytorch *archive) {
    const vg_tensor_listing *listing = &archive->listing;
    const vg_listed_tensor *tensors = listing->tensors.items;
    vg_names *names = &archive->common.names;
    if (!vg_names_allocate(&archive->common.input.file, names, listing->tensors.count)) return false;
    for (int64_t i = 0; i < names->count; i++)
        names->items[i] = (const char *)listing->text.items + tensors[i].name;
    return vg_archive_index(&archive->common);
}

vg_pytorch *vg_pytorch_open(vg_context *ctx, const char *path) {
    vg_pytorch *archive =
        vg_archive_open(&(vg_file){ctx, "pytorch_open", path}, sizeof *archive, free_contents);
    if (archive && vg_records_open(&archive->records, &archive->common.input) && list_tensors(archive) &&
        index_names(archive) && vg_storages_open(&archive->storages, &archive->records))
        return archive;
    vg_pytorch_close(archive);
    return NULL;
}

void vg_pytorch_close(vg_pytorch *file) {
    vg_archive_close((vg_archive *)file);
}

int64_t vg_pytorch_count(const vg_pytorch *file) {
    return vg_archive_count((const vg_archive *)file);
}

const char *vg_pytorch_name(const vg_pytorch *file, int64_t index) {
    return vg_archive_name((const vg_archive *)file, index);
}

bool vg_pytorch_has(const vg_pytorch *file, const char *name) {
    return vg_archive_has((const vg_archive *)file, name);
}

static const vg_storage_view *view_at(const vg_pytorch *archive, int64_t index) {
    const vg_listed_tensor *tensors = archive->listing.tensors.items;
    return (const vg_storage_view *)archive->listing.views.items + tensors[index].view;
}

bool vg_pytorch_describe(const vg_pytorch *file, const char *name, vg_shape *shape, vg_dtype *dtype) {
    int64_t index = file ? vg_names_find(&file->common.names, "", name) : -1;
    const vg_storage_view *view = index < 0 ? NULL : view_at(file, index);
    if (!view || view->obstacle[0]) return false;
    *shape = view->shape;
    *dtype = vg_widened_type(view->type);
    return true;
}

bool vg_pytorch_unpickle(const vg_pytorch *file, vg_pickle *pickle) {
    return file && vg_records_unpickle(&file->records, pickle);
}

// Messages about the data name the tensor, and then its record as a file in the archive.
static bool read_array(vg_archive *common, int64_t index, vg_array *array) {
    const vg_pytorch *archive = (const vg_pytorch *)common;
    const vg_file *file = &common->input.file;
    const char *name = common->names.items[index];
    const vg_storage_view *view = view_at(archive, index);
    if (view->obstacle[0])
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED, "tensor \"%.200s\" cannot be read: %s", name,
                            view->obstacle);
    vg_file_label label = vg_label_of(file, name);
    const vg_file record = {file->ctx, label.text, archive->records.directory.entries[view->record].name};
    return vg_storages_read(&archive->storages, &record, view, array);
}

vg_tensor vg_pytorch_read(vg_pytorch *file, const char *name) {
    return vg_archive_read((vg_archive *)file, "pytorch_read", name, read_array);
}
