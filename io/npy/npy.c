// The public calls for .npy and .npz files.
#include "voxgrad/npy.h"

#include <string.h>

#include "core/options.h"
#include "core/tensor/tensor.h"
#include "io/archive.h"
#include "io/npy/format.h"
#include "io/saving.h"
#include "io/zip/zip.h"

#define SUFFIX ".npy"

enum { SUFFIX_BYTES = sizeof SUFFIX - 1 };

vg_tensor vg_npy_read(vg_context *ctx, const char *path) {
    vg_input input;
    vg_array array = {0};
    if (vg_input_open(&input, &(vg_file){ctx, "npy_read", path})) vg_npy_read_array(&input, &array);
    vg_input_close(&input);
    return vg_tensor_adopt(ctx, array, NULL);
}

bool vg_npy_write(vg_tensor tensor, const char *path) {
    vg_file file = {tensor.context, "npy_write", path};
    const vg_slot *slot = vg_use(file.ctx, tensor, file.caller, "tensor");
    if (!slot || !vg_check_path(&file) || !vg_check_not_quantized(&file, NULL, &slot->array)) return false;
    vg_output output;
    vg_output_open(&output, &file, false);
    vg_npy_write_array(&output, &slot->array);
    return vg_output_close(&output);
}

struct vg_npz {
    vg_archive archive;
    vg_zip_directory directory;
};

static void free_contents(vg_archive *archive) {
    vg_zip_directory_free(archive->input.file.ctx, &((vg_npz *)archive)->directory);
}

static bool list_arrays(vg_npz *npz) {
    vg_names *names = &npz->archive.names;
    if (!vg_names_allocate(&npz->archive.input.file, names, npz->directory.count)) return false;
    for (int64_t i = 0; i < names->count; i++) {
        char *name = npz->directory.entries[i].name, *dot = strrchr(name, '.');
        if (dot && strcmp(dot, SUFFIX) == 0) *dot = '\0';
        names->items[i] = name;
    }
    return vg_archive_index(&npz->archive);
}

vg_npz *vg_npz_open(vg_context *ctx, const char *path) {
    vg_npz *npz = vg_archive_open(&(vg_file){ctx, "npz_open", path}, sizeof *npz, free_contents);
    if (npz && vg_zip_directory_read(&npz->directory, &npz->archive.input) && list_arrays(npz)) return npz;
    vg_npz_close(npz);
    return NULL;
}

void vg_npz_close(vg_npz *file) {
    vg_archive_close((vg_archive *)file);
}

int64_t vg_npz_count(const vg_npz *file) {
    return vg_archive_count((const vg_archive *)file);
}

const char *vg_npz_name(const vg_npz *file, int64_t index) {
    return vg_archive_name((const vg_archive *)file, index);
}

bool vg_npz_has(const vg_npz *file, const char *name) {
    return vg_archive_has((const vg_archive *)file, name);
}

// Messages name the array as they would a file in the archive.
static bool read_array(vg_archive *archive, int64_t index, vg_array *array) {
    const vg_zip_entry *entry = &((const vg_npz *)archive)->directory.entries[index];
    vg_file_label outer = vg_label_of(&archive->input.file, NULL);
    vg_file file = {archive->input.file.ctx, outer.text, entry->name};
    vg_input content;
    bool ok = vg_zip_open_entry(&content, &archive->input, &file, entry) &&
              vg_npy_read_array(&content, array) && vg_input_verify(&content);
    vg_input_close(&content);
    return ok;
}

vg_tensor vg_npz_read(vg_npz *file, const char *name) {
    return vg_archive_read((vg_archive *)file, "npz_read", name, read_array);
}

// Returns the bytes that the entries and their names take; negative on failure.
static int64_t check_entries(const vg_file *file, const char *const *names, vg_tensors tensors) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < tensors.count && vg_ok(file->ctx); i++) {
        size_t length = strlen(names[i]);
        if (length > VG_ZIP_LONGEST_NAME - SUFFIX_BYTES)
            vg_file_fail(file, VG_ERROR_ARGUMENT, "the name \"%.200s...\" has %zu bytes, but the limit is %d",
                         names[i], length, VG_ZIP_LONGEST_NAME - SUFFIX_BYTES);
        vg_check_not_quantized(file, names[i], vg_saved_array(tensors.items[i]));
        bytes += (int64_t)(sizeof(vg_zip_entry) + length + sizeof SUFFIX);
    }
    return vg_ok(file->ctx) ? bytes : -1;
}

bool vg_npz_save(vg_context *ctx, const char *path, const char *const *names, vg_tensors tensors,
                 const vg_npz_options *options) {
    vg_file file = {ctx, "npz_save", path};
    if (!vg_check_named_tensors(&file, names, tensors) ||
        (options && !VG_CHECK_RESERVED(ctx, file.caller, options)))
        return false;
    int64_t bytes = check_entries(&file, names, tensors);
    vg_zip_entry *entries = bytes < 0 ? NULL : vg_take_record(ctx, bytes, file.caller);
    if (!entries) return false;
    char *name = (char *)(entries + tensors.count);
    vg_output output;
    vg_output_open(&output, &file, false);
    for (int64_t i = 0; i < tensors.count; i++) {
        entries[i] = (vg_zip_entry){name, .member.deflated = options && options->compressed};
        name += sprintf(name, "%s%s", names[i], SUFFIX) + 1;
        vg_zip_begin_entry(&output, &entries[i]);
        vg_npy_write_array(&output, vg_saved_array(tensors.items[i]));
        vg_zip_end_entry(&output, &entries[i]);
    }
    vg_zip_write_directory(&output, entries, tensors.count);
    vg_give_record(ctx, entries, bytes);
    return vg_output_close(&output);
}
