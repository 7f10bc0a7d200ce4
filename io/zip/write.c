// Writing a zip archive. Sizes are always in zip64's wide fields, so large files take no path of their own.
#include <stddef.h>
#include <string.h>

#include "core/arithmetic.h"
#include "io/zip/records.h"
#include "io/zip/zip.h"

// The date is the format's first day, so the same tensors give the same bytes.
enum { ZIP64_VERSION = 45, FIRST_OF_JANUARY_1980 = 1 << 5 | 1, LOCAL_VALUES = 2, CENTRAL_VALUES = 3 };

static vg_zip_description describe(const vg_zip_entry *entry, size_t wide_values) {
    return (vg_zip_description){.version_needed = ZIP64_VERSION,
                                .flags = VG_ZIP_FLAG_UTF8,
                                .method = entry->member.deflated ? VG_ZIP_DEFLATED : VG_ZIP_STORED,
                                .date = FIRST_OF_JANUARY_1980,
                                .checksum = entry->member.checksum,
                                .stored_bytes = UINT32_MAX,
                                .bytes = UINT32_MAX,
                                .name_bytes = (uint16_t)strlen(entry->name),
                                .extra_bytes =
                                    (uint16_t)(sizeof(vg_zip_extra) + wide_values * sizeof(int64_t))};
}

static void write_name_and_sizes(vg_output *output, const vg_zip_entry *entry, size_t wide_values) {
    const int64_t values[] = {entry->member.bytes, entry->member.stored_bytes, entry->header_position};
    vg_zip_extra extra = {VG_ZIP_WIDE_EXTRA, (uint16_t)(wide_values * sizeof *values)};
    vg_output_write(output, entry->name, (int64_t)strlen(entry->name));
    vg_output_write(output, &extra, sizeof extra);
    vg_output_write(output, values, extra.bytes);
}

static void write_local_header(vg_output *output, const vg_zip_entry *entry) {
    vg_zip_local local = {VG_ZIP_LOCAL, describe(entry, LOCAL_VALUES)};
    vg_output_write(output, &local, sizeof local);
    write_name_and_sizes(output, entry, LOCAL_VALUES);
}

void vg_zip_begin_entry(vg_output *output, vg_zip_entry *entry) {
    entry->header_position = output->position;
    write_local_header(output, entry);
    vg_output_begin_member(output, &entry->member);
}

// The header is written again, now with sizes and checksum.
void vg_zip_end_entry(vg_output *output, vg_zip_entry *entry) {
    vg_output_end_member(output);
    int64_t end = output->position;
    output->position = entry->header_position;
    write_local_header(output, entry);
    output->position = end;
}

void vg_zip_write_directory(vg_output *output, const vg_zip_entry *entries, int64_t count) {
    int64_t start = output->position;
    for (int64_t i = 0; i < count; i++) {
        vg_zip_central central = {VG_ZIP_CENTRAL, ZIP64_VERSION, describe(&entries[i], CENTRAL_VALUES),
                                  .header_position = UINT32_MAX};
        vg_output_write(output, &central, sizeof central);
        write_name_and_sizes(output, &entries[i], CENTRAL_VALUES);
    }
    int64_t bytes = output->position - start;
    vg_zip_check_limits(&output->file, (uint64_t)count, (uint64_t)bytes);
    vg_zip_wide_end wide = {VG_ZIP_WIDE_END,
                            .remaining_bytes = sizeof wide - offsetof(vg_zip_wide_end, made_by),
                            .made_by = ZIP64_VERSION,
                            .version_needed = ZIP64_VERSION,
                            .count_on_disk = (uint64_t)count,
                            .count = (uint64_t)count,
                            .directory_bytes = (uint64_t)bytes,
                            .directory_position = (uint64_t)start};
    vg_zip_locator locator = {VG_ZIP_LOCATOR, .wide_end_position = (uint64_t)output->position, .disk_count = 1};
    vg_zip_end end = {VG_ZIP_END, .count_on_disk = (uint16_t)vg_min(count, UINT16_MAX),
                      .count = (uint16_t)vg_min(count, UINT16_MAX),
                      .directory_bytes = (uint32_t)vg_min(bytes, UINT32_MAX),
                      .directory_position = (uint32_t)vg_min(start, UINT32_MAX)};
    // NumPy knows an archive by its first bytes, and those of an empty one must be the narrow record's.
    if (count > 0) {
        vg_output_write(output, &wide, sizeof wide);
        vg_output_write(output, &locator, sizeof locator);
    }
    vg_output_write(output, &end, sizeof end);
}
