// The mechanism behind every elementwise op. A new one needs a function in core/backend/map_functions.h, a line
// for it in each back end, a row of partial derivatives in map.c, and a public function that calls vg_map_op.
#ifndef VG_OPS_MAP_H
#define VG_OPS_MAP_H

#include "graph/op.h"

void vg_map_backward(vg_step *step);

#define VG_UNARY_RULE(name)            \
    {                                  \
        name, vg_map_backward, {       \
            { "input", VG_INPUT_REAL } \
        }                              \
    }
#define VG_BINARY_RULE(name, a, b) \
    {                              \
        name, vg_map_backward, {   \
            {a, VG_INPUT_REAL}, {  \
                b, VG_INPUT_REAL   \
            }                      \
        }                          \
    }

// Finishes an op of one or two inputs by mapping them, broadcast to each other.
vg_tensor vg_map_finish(vg_op *op, vg_map map);

// The same with an output of this shape, to which the inputs broadcast.
vg_tensor vg_map_finish_as(vg_op *op, vg_map map, vg_shape shape);

// The whole of such an op, where it has nothing more to check.
vg_tensor vg_map_op(const vg_op_rule *rule, vg_map_function function, vg_tensor a, vg_tensor b);

// ---- The steps of the above, for an op that arranges its own call ----

// The shape to which all inputs broadcast. Fails if there is none.
bool vg_map_shape(const vg_op *op, vg_shape *shape);

// Input `index` at the output's rank. The caller drops it.
vg_array vg_map_operand(const vg_op *op, int index, int rank);

// Runs the call, and keeps its parameters for the backward rule. See vg_run_in_any_type for integers.
void vg_map_run(vg_op *op, vg_call *call);

#endif
