// One run of a function, as a program in which every size is a number.
#ifndef VG_PROGRAM_TRACE_TRACER_H
#define VG_PROGRAM_TRACE_TRACER_H

#include "graph/list.h"
#include "graph/op.h"
#include "kernels/fusion/fusion.h"
#include "program/trace/trace.h"

// A constant of up to this many elements may be a list of sizes, or of factors that follow from them.
enum { VG_LONGEST_SIZE_LIST = 2 * VG_MAX_RANK };

typedef struct vg_tracer {
    vg_op_observer observer;
    vg_context *ctx;
    const vg_traced_function *function;
    vg_fusion_rule rules[VG_KERNEL_COUNT + 1];
    vg_list records; // what is known of the tensor in each slot
    vg_list merged;  // of vg_tensor: weights with their adapters, which serve all runs

    // During a run.
    vg_program *program;
    uint64_t first_version; // of the buffers that it has made
    vg_list blanks;         // of vg_array
} vg_tracer;

void vg_tracer_begin(vg_tracer *tracer, vg_context *ctx, const vg_traced_function *function);
void vg_tracer_end(vg_tracer *tracer);

// Runs the function on inputs of these types and shapes; an absent one is VG_NONE. The result of each op has
// its shape in the program, which is tidy. NULL on failure, which is VG_ERROR_UNSUPPORTED if no program can do
// what the function does.
vg_program *vg_trace_once(vg_tracer *tracer, const vg_array *inputs, int count);

#endif
