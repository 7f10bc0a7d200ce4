// The records of a zip archive as they lie in the file. A narrow field of all ones has its value in a wide one.
#ifndef VG_IO_ZIP_RECORDS_H
#define VG_IO_ZIP_RECORDS_H

#include <stdint.h>

enum {
    VG_ZIP_LOCAL = 0x04034b50,
    VG_ZIP_CENTRAL = 0x02014b50,
    VG_ZIP_END = 0x06054b50,
    VG_ZIP_WIDE_END = 0x06064b50,
    VG_ZIP_LOCATOR = 0x07064b50,
    VG_ZIP_WIDE_EXTRA = 1, // the extra field with those of bytes, stored bytes and position that are wide
    VG_ZIP_STORED = 0,
    VG_ZIP_DEFLATED = 8,
    VG_ZIP_FLAG_ENCRYPTED = 1,
    VG_ZIP_FLAG_UTF8 = 1 << 11
};

#pragma pack(push, 1)

typedef struct vg_zip_description {
    uint16_t version_needed, flags, method, time, date;
    uint32_t checksum, stored_bytes, bytes;
    uint16_t name_bytes, extra_bytes;
} vg_zip_description;

// Followed by the name, extra fields and the content.
typedef struct vg_zip_local {
    uint32_t signature;
    vg_zip_description description;
} vg_zip_local;

// Followed by the name, extra fields and a comment.
typedef struct vg_zip_central {
    uint32_t signature;
    uint16_t made_by;
    vg_zip_description description;
    uint16_t comment_bytes, disk, internal_attributes;
    uint32_t external_attributes, header_position;
} vg_zip_central;

// Followed by `bytes` more.
typedef struct vg_zip_extra {
    uint16_t kind, bytes;
} vg_zip_extra;

typedef struct vg_zip_wide_end {
    uint32_t signature;
    uint64_t remaining_bytes;
    uint16_t made_by, version_needed;
    uint32_t disk, directory_disk;
    uint64_t count_on_disk, count, directory_bytes, directory_position;
} vg_zip_wide_end;

// Lies right before the end record, if there is a wide one.
typedef struct vg_zip_locator {
    uint32_t signature, disk;
    uint64_t wide_end_position;
    uint32_t disk_count;
} vg_zip_locator;

// Followed by a comment.
typedef struct vg_zip_end {
    uint32_t signature;
    uint16_t disk, directory_disk, count_on_disk, count;
    uint32_t directory_bytes, directory_position;
    uint16_t comment_bytes;
} vg_zip_end;

#pragma pack(pop)

#endif
