// Reading a zip archive. Sizes and checksums come from the directory: a local header may lack them.
#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "io/zip/records.h"
#include "io/zip/zip.h"

enum { MOST_ENTRIES = 1 << 20, LONGEST_DIRECTORY = 128 << 20 };

bool vg_zip_check_limits(const vg_file *file, uint64_t count, uint64_t bytes) {
    if (count > MOST_ENTRIES)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED, "it has %" PRIu64 " entries, but the limit is %d",
                            count, MOST_ENTRIES);
    return bytes <= LONGEST_DIRECTORY ||
           vg_file_fail(file, VG_ERROR_UNSUPPORTED, "its directory has %" PRIu64 " bytes, but the limit is %d",
                        bytes, LONGEST_DIRECTORY);
}

static bool read_at(vg_input *input, int64_t position, void *data, int64_t bytes, const char *part) {
    return vg_input_seek(input, position, part) && vg_input_read(input, data, bytes, part);
}

// Searches backwards, because a comment of unknown length follows the record. Negative on failure.
static int64_t find_end(vg_input *archive, vg_zip_end *end) {
    const vg_file *file = &archive->file;
    int64_t bytes = vg_min(archive->size, sizeof *end + UINT16_MAX), start = archive->size - bytes;
    char *tail = vg_take_data(file->ctx, bytes, file->caller);
    int64_t at = tail && read_at(archive, start, tail, bytes, "directory") ? bytes - (int64_t)sizeof *end : -1;
    for (; at >= 0; at--) {
        memcpy(end, tail + at, sizeof *end);
        if (end->signature == VG_ZIP_END && at + (int64_t)sizeof *end + end->comment_bytes <= bytes) break;
    }
    vg_give_data(file->ctx, tail, bytes);
    if (at >= 0) return start + at;
    vg_file_fail(file, VG_ERROR_FORMAT, "truncated, or not a zip archive: it does not end in a directory");
    return -1;
}

// Gives the end record in its wide form, whichever the archive has.
static bool locate_directory(vg_input *archive, vg_zip_wide_end *wide) {
    const vg_file *file = &archive->file;
    vg_zip_end end = {0};
    vg_zip_locator locator = {0};
    int64_t position = find_end(archive, &end);
    if (position >= (int64_t)sizeof locator)
        read_at(archive, position - (int64_t)sizeof locator, &locator, sizeof locator, "directory");
    if (!vg_ok(file->ctx)) return false;
    uint64_t limit = (uint64_t)position;
    *wide = (vg_zip_wide_end){.disk = end.disk,
                              .count = end.count,
                              .directory_bytes = end.directory_bytes,
                              .directory_position = end.directory_position};
    if (locator.signature == VG_ZIP_LOCATOR) {
        if (locator.wide_end_position < limit)
            read_at(archive, (int64_t)locator.wide_end_position, wide, sizeof *wide, "directory");
        if (wide->signature != VG_ZIP_WIDE_END)
            return vg_file_fail(file, VG_ERROR_FORMAT, "the zip64 end record is not at byte %" PRIu64,
                                (uint64_t)locator.wide_end_position);
    }
    uint64_t start = wide->directory_position, bytes = wide->directory_bytes, count = wide->count;
    if (wide->disk != 0) return vg_file_fail(file, VG_ERROR_UNSUPPORTED, "it is one part of a split archive");
    if (start > limit || bytes > limit - start || count > bytes / sizeof(vg_zip_central))
        return vg_file_fail(file, VG_ERROR_FORMAT,
                            "a directory of %" PRIu64 " entries in %" PRIu64 " bytes from byte %" PRIu64
                            " does not fit the file's %" PRId64,
                            count, bytes, start, archive->size);
    return vg_zip_check_limits(file, count, bytes);
}

typedef struct span {
    char *start;
    size_t bytes;
} span;

// Splits off the first bytes, and copies them if there is a `copy`. NULL if there are too few.
static char *take(span *rest, size_t bytes, void *copy) {
    if (bytes > rest->bytes) return NULL;
    char *start = rest->start;
    if (copy) memcpy(copy, start, bytes);
    *rest = (span){start + bytes, rest->bytes - bytes};
    return start;
}

static span find_wide_values(span extras) {
    vg_zip_extra extra;
    while (take(&extras, sizeof extra, &extra)) {
        char *values = take(&extras, extra.bytes, NULL);
        if (!values) break;
        if (extra.kind == VG_ZIP_WIDE_EXTRA) return (span){values, extra.bytes};
    }
    return (span){0};
}

static bool widen(int64_t *value, uint32_t narrow, span *wide_values) {
    *value = narrow;
    return narrow != UINT32_MAX || (take(wide_values, sizeof *value, value) && *value >= 0);
}

static bool parse_entry(span *rest, vg_zip_entry *entry) {
    vg_zip_central central;
    char *record = take(rest, sizeof central, &central);
    if (!record || central.signature != VG_ZIP_CENTRAL) return false;
    vg_zip_description said = central.description;
    char *name = take(rest, said.name_bytes, NULL), *extras = take(rest, said.extra_bytes, NULL);
    if (!name || !extras || !take(rest, central.comment_bytes, NULL) || memchr(name, 0, said.name_bytes))
        return false;
    // The name moves over the record, which makes room for a NUL.
    *entry = (vg_zip_entry){.name = memmove(record, name, said.name_bytes),
                            .method = said.method,
                            .encrypted = said.flags & VG_ZIP_FLAG_ENCRYPTED,
                            .member = {.checksum = said.checksum, .deflated = said.method == VG_ZIP_DEFLATED}};
    entry->name[said.name_bytes] = '\0';
    span wide_values = find_wide_values((span){extras, said.extra_bytes});
    return widen(&entry->member.bytes, said.bytes, &wide_values) &&
           widen(&entry->member.stored_bytes, said.stored_bytes, &wide_values) &&
           widen(&entry->header_position, central.header_position, &wide_values);
}

bool vg_zip_directory_read(vg_zip_directory *directory, vg_input *archive) {
    const vg_file *file = &archive->file;
    vg_zip_wide_end end = {0};
    if (!locate_directory(archive, &end)) return false;
    int64_t start = (int64_t)end.directory_position;
    directory->count = (int64_t)end.count;
    directory->memory_bytes = (int64_t)(end.count * sizeof(vg_zip_entry) + end.directory_bytes);
    directory->entries = vg_take_record(file->ctx, directory->memory_bytes, file->caller);
    if (!directory->entries) return false;
    span rest = {(char *)(directory->entries + directory->count), end.directory_bytes};
    if (!read_at(archive, start, rest.start, (int64_t)rest.bytes, "directory")) return false;
    for (int64_t i = 0, unclaimed = start; i < directory->count; i++) {
        vg_zip_entry *entry = &directory->entries[i];
        if (!parse_entry(&rest, entry))
            return vg_file_fail(file, VG_ERROR_FORMAT, "entry %" PRId64 " of the directory is malformed", i);
        if (entry->member.stored_bytes > start - entry->header_position)
            return vg_file_fail(file, VG_ERROR_FORMAT,
                                "\"%s\" takes %" PRId64 " bytes from byte %" PRId64
                                ", but the directory starts at %" PRId64,
                                entry->name, entry->member.stored_bytes, entry->header_position, start);
        // Members that shared their bytes would let a small file fill any amount of memory.
        unclaimed -= entry->member.stored_bytes;
        if (unclaimed < 0)
            return vg_file_fail(file, VG_ERROR_FORMAT,
                                "its members overlap: up to \"%s\", they take more than the %" PRId64
                                " bytes before the directory",
                                entry->name, start);
    }
    return rest.bytes == 0 ||
           vg_file_fail(file, VG_ERROR_FORMAT, "the directory has %zu bytes beyond its %" PRId64 " entries",
                        rest.bytes, directory->count);
}

void vg_zip_directory_free(vg_context *ctx, vg_zip_directory *directory) {
    vg_give_record(ctx, directory->entries, directory->memory_bytes);
    *directory = (vg_zip_directory){0};
}

bool vg_zip_open_entry(vg_input *content, const vg_input *archive, const vg_file *file,
                       const vg_zip_entry *entry) {
    if (!vg_input_reopen(content, archive, file)) return false;
    if (entry->encrypted) return vg_file_fail(file, VG_ERROR_UNSUPPORTED, "it is encrypted");
    if (entry->method != VG_ZIP_STORED && entry->method != VG_ZIP_DEFLATED)
        return vg_file_fail(
            file, VG_ERROR_UNSUPPORTED,
            "it is compressed by zip method %d, but only stored and deflated members can be read",
            entry->method);
    vg_zip_local local = {0};
    if (!read_at(content, entry->header_position, &local, sizeof local, "local header")) return false;
    if (local.signature != VG_ZIP_LOCAL)
        return vg_file_fail(file, VG_ERROR_FORMAT, "its local header is not at byte %" PRId64,
                            entry->header_position);
    vg_member member = entry->member;
    member.start = content->position + local.description.name_bytes + local.description.extra_bytes;
    return vg_input_enter_member(content, &member);
}
