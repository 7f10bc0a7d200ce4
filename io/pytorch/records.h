// The zip archive that torch.save writes. Its records lie in one folder of any name:
//
//   data.pkl     the pickle of the saved object, in which a tensor refers to its storage by a key
//   data/KEY     the bytes of a storage
//   byteorder    "little" or "big", for the storages; little if the record is missing
#ifndef VG_IO_PYTORCH_RECORDS_H
#define VG_IO_PYTORCH_RECORDS_H

#include "io/names.h"
#include "io/pytorch/pickle.h"
#include "io/zip/zip.h"

// All zeros holds nothing.
typedef struct vg_records {
    vg_input *archive; // borrowed
    vg_zip_directory directory;
    vg_names names;    // of the directory's entries, in its order
    vg_growing folder; // its name with the slash, as a string
    bool big_endian;
    bool has_checksums; // torch.serialization.set_crc32_options can turn them off
} vg_records;

// Refuses PyTorch's other formats with advice. Must be followed by vg_records_free, even if it fails.
bool vg_records_open(vg_records *records, vg_input *archive);
void vg_records_free(vg_context *ctx, vg_records *records);

// The index in the directory of a record such as "data/0"; negative if there is none.
int64_t vg_records_find(const vg_records *records, const char *name);

// Opens an input on a record, and fails if the file is too small for what it claims to hold. Errors name
// `file`. Must be followed by vg_input_close, even if it fails.
bool vg_record_open(vg_input *content, const vg_records *records, const vg_file *file, int64_t index);

// Reads on to the record's end and checks its checksum, if it has one.
bool vg_record_verify(vg_input *content, const vg_records *records);

// Reads and parses data.pkl. Must be followed by vg_pickle_free, even if it fails.
bool vg_records_unpickle(const vg_records *records, vg_pickle *pickle);

#endif
