// Files that list convolutions, one a line, as in shapes.txt. The oneDNN peer reads them with this code too.
#ifndef VG_BENCH_SHAPES_H
#define VG_BENCH_SHAPES_H

#include <stdbool.h>
#include <stdint.h>

// Triples are in D, H, W order.
typedef struct conv_shape {
    char name[128];
    int64_t batch, in_channels, out_channels, groups;
    int64_t input[3], kernel[3], stride[3], padding[3], dilation[3];
    int64_t output[3]; // follows from the rest
} conv_shape;

// Reads the whole file, so that a mistake in it shows before any time is spent. The caller frees the result.
// NULL, with the line and the reason on stderr, if the file is unreadable or malformed or lists nothing.
conv_shape *read_shapes(const char *path, int *count);

// Prints "name forward_ms input_grad_ms weight_grad_ms".
void print_conv_times(const conv_shape *shape, double forward_ms, double input_grad_ms, double weight_grad_ms);

#endif
