// From a function that is written in C to a program, by watching the ops that it calls.
//
//   tracer.c      runs the function once, on tensors that have shapes but no values
//   translate.c   turns each op into instructions; windows.c and losses.c have two families of them
//   sizes.c       runs it again with other sizes, to find the axes that may vary
//   formulas.c    says how each number that then changes follows from the shapes
#ifndef VG_PROGRAM_TRACE_TRACE_H
#define VG_PROGRAM_TRACE_TRACE_H

#include "program/program.h"

typedef struct vg_traced_function {
    void (*run)(void *state, const vg_tensor *inputs, vg_tensor *outputs);
    void *state;
    int output_count;
    vg_tensors parameters; // which keep their names in the program; other tensors become constants
    char *const *names;
} vg_traced_function;

// The program has an input for each example that is not VG_NONE. Its sizes are the examples', but for those
// that `opens_sizes` can leave open. Its parameters may be Q4_K, so it is for writing, and not for running.
// NULL on failure.
vg_program *vg_trace_function(vg_context *ctx, const vg_traced_function *function, vg_tensors examples,
                              bool opens_sizes);

#endif
