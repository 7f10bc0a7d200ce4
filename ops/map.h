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

// The whole of such an op, where it has nothing more to check.
vg_tensor vg_map_op(const vg_op_rule *rule, vg_map_function function, vg_tensor a, vg_tensor b);

// The input broadcast to `shape`, which it must fit; the input itself if it has that shape.
vg_tensor vg_expand(vg_tensor input, vg_shape shape);

#endif
