#include "io/archive.h"

#include <inttypes.h>
#include <string.h>

#include "core/tensor/tensor.h"

static void destroy(vg_resource *resource) {
    vg_archive *archive = (vg_archive *)resource;
    vg_context *ctx = archive->input.file.ctx;
    vg_resource_remove(ctx, resource);
    archive->free_contents(archive);
    vg_names_free(ctx, &archive->names);
    vg_input_close(&archive->input);
    vg_give_record(ctx, archive, archive->record_bytes);
}

// A copy of the path lies behind the record.
void *vg_archive_open(const vg_file *file, int64_t bytes, void (*free_contents)(vg_archive *)) {
    if (!vg_check_path(file)) return NULL;
    int64_t path_bytes = (int64_t)strlen(file->path) + 1;
    vg_archive *archive = vg_take_record(file->ctx, bytes + path_bytes, file->caller);
    if (!archive) return NULL;
    archive->record_bytes = bytes + path_bytes;
    archive->free_contents = free_contents;
    vg_resource_add(file->ctx, &archive->resource, destroy);
    vg_file own = {file->ctx, file->caller, memcpy((char *)archive + bytes, file->path, (size_t)path_bytes)};
    if (vg_input_open(&archive->input, &own)) return archive;
    vg_archive_close(archive);
    return NULL;
}

void vg_archive_close(vg_archive *archive) {
    if (archive) destroy(&archive->resource);
}

int64_t vg_archive_count(const vg_archive *archive) {
    return archive ? archive->names.count : 0;
}

const char *vg_archive_name(const vg_archive *archive, int64_t index) {
    return archive ? vg_names_at(&archive->names, index) : NULL;
}

bool vg_archive_has(const vg_archive *archive, const char *name) {
    return archive && vg_names_find(&archive->names, "", name) >= 0;
}

bool vg_archive_index(const vg_archive *archive) {
    const char *repeated = vg_names_sort(&archive->names);
    return !repeated ||
           vg_file_fail(&archive->input.file, VG_ERROR_FORMAT, "two tensors are named \"%s\"", repeated);
}

vg_tensor vg_archive_read(vg_archive *archive, const char *caller, const char *name,
                          bool (*read)(vg_archive *archive, int64_t index, vg_array *array)) {
    if (!archive) return vg_failed_tensor(NULL);
    vg_file *file = &archive->input.file;
    file->caller = caller;
    vg_array array = {0};
    int64_t index = vg_names_find(&archive->names, "", name);
    if (!name)
        vg_file_fail(file, VG_ERROR_ARGUMENT, "name is NULL");
    else if (index < 0)
        vg_file_fail(file, VG_ERROR_ARGUMENT, "none of its %" PRId64 " tensors is named \"%s\"",
                     archive->names.count, name);
    else if (vg_ok(file->ctx))
        read(archive, index, &array);
    return vg_tensor_adopt(file->ctx, array, NULL);
}
