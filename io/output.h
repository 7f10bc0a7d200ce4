// Writes a file whole or not at all: the bytes go to a temporary file beside it, which then takes its place.
// Each step does nothing once an error is recorded, so only the result of vg_output_close needs checking.
#ifndef VG_IO_OUTPUT_H
#define VG_IO_OUTPUT_H

#include <limits.h>

#include "core/array.h"
#include "io/file.h"

typedef struct vg_output {
    vg_file file;
    int descriptor;               // of the temporary file; negative if there is none
    int64_t position;             // how many bytes the file has so far
    struct vg_deflater *deflater; // NULL unless the file is gzipped
    char target[PATH_MAX], temporary[PATH_MAX];
} vg_output;

// Must be followed by vg_output_close, even if it fails.
void vg_output_open(vg_output *output, const vg_file *file, bool gzipped);

void vg_output_write(vg_output *output, const void *data, int64_t bytes);

// Replaces bytes that were written before, in a field whose value was not known then.
void vg_output_patch(vg_output *output, int64_t position, const void *data, int64_t bytes);

// Writes the elements in row-major order, whatever their layout.
void vg_output_write_array(vg_output *output, const vg_array *array);

// Puts the file in place and returns true or, if an error is recorded, discards it.
bool vg_output_close(vg_output *output);

#endif
