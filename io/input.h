// Reads a regular file, plain or gzipped, or a member of one. It is not mapped: a file that shrinks is then an
// error, not a signal.
#ifndef VG_IO_INPUT_H
#define VG_IO_INPUT_H

#include "io/file.h"

typedef struct vg_input {
    vg_file file;
    int descriptor;               // negative if the file is not open
    int64_t size;                 // on disk
    int64_t position;             // in the content, after any decompression
    struct vg_inflater *inflater; // NULL unless the content is compressed
    bool in_member;
    vg_member member;
    uint32_t checksum; // of what has been read of a member
} vg_input;

// Both must be followed by vg_input_close, even if they fail. Reopening gives a second input on an open file.
bool vg_input_open(vg_input *input, const vg_file *file);
bool vg_input_reopen(vg_input *input, const vg_input *original, const vg_file *file);
void vg_input_close(vg_input *input);

// Called before the first read: if the file starts as gzip does, what is read is its decompressed content.
bool vg_input_detect_gzip(vg_input *input);

// From here on, the content is the rest of a plain file from `start` on, which is at most its size.
bool vg_input_start_at(vg_input *input, int64_t start);

// Called before the first read of that: fails unless it is a gzip or a zlib stream, which is then decompressed.
bool vg_input_expect_stream(vg_input *input);

// From here on, the content is the member's.
bool vg_input_enter_member(vg_input *input, const vg_member *member);

// The most content that the file can have: its size or, if it is compressed, what that could expand to.
int64_t vg_input_capacity(const vg_input *input);

// Fails if the content ends early. `part`, such as "header", says in the message what was being read.
bool vg_input_read(vg_input *input, void *data, int64_t bytes, const char *part);

// In compressed content, only forwards. A member that is not compressed cannot be verified afterwards.
bool vg_input_seek(vg_input *input, int64_t position, const char *part);

// Passes over the rest of such a stream and its checksum, and returns how many bytes that had. It may stop once
// they are `enough`.
int64_t vg_input_skip_to_end(vg_input *input, int64_t enough);

// Called after the last read: goes on to the checksum that covers what was read, if there is one.
bool vg_input_verify(vg_input *input);

#endif
