// Writes a file whole or not at all: the bytes go to a temporary file beside it, which then takes its place.
// Each step does nothing once an error is recorded, so only the result of vg_output_close needs checking.
#ifndef VG_IO_OUTPUT_H
#define VG_IO_OUTPUT_H

#include "core/tensor/array.h"
#include "io/file.h"
#include "os/files.h"

typedef struct vg_output {
    vg_file file;
    int descriptor;               // of the temporary file; negative if there is none
    int64_t position;             // where the next bytes go; may be moved back to write a field again
    struct vg_deflater *deflater; // NULL unless what is written is compressed
    vg_member *member;            // that is being written, or NULL
    char target[VG_PATH_BYTES], temporary[VG_PATH_BYTES];
} vg_output;

// Must be followed by vg_output_close, even if it fails.
void vg_output_open(vg_output *output, const vg_file *file, bool gzipped);

void vg_output_write(vg_output *output, const void *data, int64_t bytes);

// Writes up to 1,023 bytes of text, with numbers as in the C locale.
void vg_output_print(vg_output *output, const char *format, ...) VG_PRINTF(2);

// What is written between these two is a compressed stream within a file that is not gzipped.
typedef enum vg_stream_format { VG_STREAM_DEFLATE, VG_STREAM_GZIP, VG_STREAM_ZLIB } vg_stream_format;
void vg_output_begin_stream(vg_output *output, vg_stream_format format);
void vg_output_end_stream(vg_output *output);

// What is written between these two is a member of a file that is not gzipped. The caller sets
// `member->deflated`, and these the rest.
void vg_output_begin_member(vg_output *output, vg_member *member);
void vg_output_end_member(vg_output *output);

// Writes the elements in row-major order, whatever their layout.
void vg_output_write_array(vg_output *output, const vg_array *array);

// Puts the file in place and returns true or, if an error is recorded, discards it.
bool vg_output_close(vg_output *output);

#endif
