#include "io/pytorch/records.h"

#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "io/pytorch/pytorch.h"
#include "os/files.h"

#define PICKLE "data.pkl"

// ---- What a file's first bytes say ----

typedef enum signature { UNKNOWN, ZIP, LEGACY, LFS_POINTER } signature;

enum { SIGNATURE_BYTES = 32 };

static signature signature_of(const char start[SIGNATURE_BYTES]) {
    // The legacy format opens with the pickle of a magic number: after the protocol and, from 4 on, a frame.
    static const char magic[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    static const char pointer[] = "version https://git-lfs";
    if (start[0] == '\x80' && memcmp(start + (start[2] == '\x95' ? 11 : 2), magic, sizeof magic - 1) == 0)
        return LEGACY;
    if (memcmp(start, pointer, sizeof pointer - 1) == 0) return LFS_POINTER;
    // The length of a safetensors header can spell the same four bytes, but a brace follows it.
    return memcmp(start, "PK\3\4", 4) == 0 && start[8] != '{' ? ZIP : UNKNOWN;
}

bool vg_pytorch_recognizes(const char *path) {
    char start[SIGNATURE_BYTES] = {0};
    int descriptor = path ? vg_open_for_reading(path) : -1;
    if (descriptor < 0) return false;
    if (vg_inspect_descriptor(descriptor).kind == VG_PATH_FILE) vg_read_at(descriptor, start, sizeof start, 0);
    vg_close_descriptor(descriptor);
    return signature_of(start) != UNKNOWN;
}

static bool check_signature(vg_input *archive) {
    const vg_file *file = &archive->file;
    char start[SIGNATURE_BYTES] = {0};
    if (!vg_input_read(archive, start, vg_min(sizeof start, archive->size), "signature")) return false;
    switch (signature_of(start)) {
    case ZIP: return true;
    case LEGACY:
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                            "it is in the legacy format from before PyTorch 1.6. Convert it in Python: "
                            "torch.save(torch.load(\"old.pt\", map_location=\"cpu\"), \"new.pt\")");
    case LFS_POINTER:
        return vg_file_fail(file, VG_ERROR_FORMAT,
                            "it is a Git LFS pointer, not the file itself. Fetch that with: git lfs pull");
    default: return vg_file_fail(file, VG_ERROR_FORMAT, "not a file of torch.save: it is not a zip archive");
    }
}

// ---- Records ----

int64_t vg_records_find(const vg_records *records, const char *name) {
    return vg_names_find(&records->names, records->folder.items, name);
}

bool vg_record_open(vg_input *content, const vg_records *records, const vg_file *file, int64_t index) {
    const vg_zip_entry *entry = &records->directory.entries[index];
    if (!vg_zip_open_entry(content, records->archive, file, entry)) return false;
    return entry->member.bytes <= vg_input_capacity(content) ||
           vg_file_fail(file, VG_ERROR_FORMAT,
                        "it is damaged: the archive lists %" PRId64 " bytes, which its %" PRId64 " cannot hold",
                        entry->member.bytes, entry->member.stored_bytes);
}

bool vg_record_verify(vg_input *content, const vg_records *records) {
    return !records->has_checksums || vg_input_verify(content);
}

bool vg_records_unpickle(const vg_records *records, vg_pickle *pickle) {
    vg_file_label outer = vg_label_of(&records->archive->file, NULL);
    const vg_file file = {records->archive->file.ctx, outer.text, PICKLE};
    vg_input content;
    bool ok = vg_record_open(&content, records, &file, vg_records_find(records, PICKLE)) &&
              vg_pickle_read(pickle, &content, content.member.bytes) && vg_record_verify(&content, records) &&
              vg_pickle_parse(pickle, &file);
    vg_input_close(&content);
    return ok;
}

// ---- Opening ----

static bool index_entries(vg_records *records) {
    const vg_file *file = &records->archive->file;
    if (!vg_names_allocate(file, &records->names, records->directory.count)) return false;
    for (int64_t i = 0; i < records->names.count; i++)
        records->names.items[i] = records->directory.entries[i].name;
    const char *repeated = vg_names_sort(&records->names);
    return !repeated || vg_file_fail(file, VG_ERROR_FORMAT, "the archive has \"%s\" twice", repeated);
}

static const char *without_folder(const char *name) {
    const char *slash = strchr(name, '/');
    return slash ? slash + 1 : name;
}

// Older versions of torch.export write the first of these, and newer ones the second.
static bool is_exported_program(const char *record) {
    return strcmp(record, "serialized_exported_program.json") == 0 || strcmp(record, "archive_format") == 0;
}

// The folder is the one with the pickle. Whoever zips the records again may add other folders, or use none.
static bool find_folder(vg_records *records) {
    const vg_file *file = &records->archive->file;
    const vg_zip_entry *pickle = NULL;
    for (int64_t i = 0; i < records->directory.count; i++) {
        const vg_zip_entry *entry = &records->directory.entries[i];
        if (is_exported_program(without_folder(entry->name)))
            return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                                "it is a .pt2 archive of torch.export. Take its weights out in Python: "
                                "torch.save(torch.export.load(\"model.pt2\").state_dict, \"weights.pt\")");
        if (strcmp(without_folder(entry->name), PICKLE) != 0) continue;
        if (pickle)
            return vg_file_fail(file, VG_ERROR_FORMAT, "the archive has two pickles, \"%s\" and \"%s\"",
                                pickle->name, entry->name);
        pickle = entry;
    }
    if (!pickle)
        return vg_file_fail(file, VG_ERROR_FORMAT, "not a file of torch.save: the zip archive has no " PICKLE);
    records->has_checksums = pickle->member.checksum != 0;
    int64_t length = without_folder(pickle->name) - pickle->name;
    char *folder = vg_grow(file, &records->folder, length + 1, 1);
    if (folder) memcpy(folder, pickle->name, (size_t)length);
    return folder != NULL;
}

static bool check_not_torchscript(const vg_records *records) {
    return vg_records_find(records, "constants.pkl") < 0 ||
           vg_file_fail(&records->archive->file, VG_ERROR_UNSUPPORTED,
                        "it is a TorchScript archive. Take its weights out in Python: "
                        "torch.save(torch.jit.load(\"model.pt\", map_location=\"cpu\").state_dict(), "
                        "\"weights.pt\")");
}

static bool read_byte_order(vg_records *records) {
    int64_t index = vg_records_find(records, "byteorder");
    if (index < 0) return true;
    vg_file_label outer = vg_label_of(&records->archive->file, NULL);
    const vg_file file = {records->archive->file.ctx, outer.text, "byteorder"};
    char order[16] = "";
    vg_input content;
    bool ok = vg_record_open(&content, records, &file, index) &&
              vg_input_read(&content, order, vg_min(content.member.bytes, sizeof order - 1), "data");
    vg_input_close(&content);
    records->big_endian = strcmp(order, "big") == 0;
    return ok && (records->big_endian || strcmp(order, "little") == 0 ||
                  vg_file_fail(&file, VG_ERROR_FORMAT, "it is \"%s\", not \"little\" or \"big\"", order));
}

bool vg_records_open(vg_records *records, vg_input *archive) {
    records->archive = archive;
    return check_signature(archive) && vg_zip_directory_read(&records->directory, archive) &&
           index_entries(records) && find_folder(records) && check_not_torchscript(records) &&
           read_byte_order(records);
}

void vg_records_free(vg_context *ctx, vg_records *records) {
    vg_zip_directory_free(ctx, &records->directory);
    vg_names_free(ctx, &records->names);
    vg_growing_free(ctx, &records->folder);
}
