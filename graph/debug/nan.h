// The mode that stops at the first NaN. Each function does nothing unless it is on.
#ifndef VG_GRAPH_DEBUG_NAN_H
#define VG_GRAPH_DEBUG_NAN_H

#include "graph/node.h"

// After an op's forward pass.
void vg_detect_in_output(vg_context *ctx, const vg_op_rule *rule, const vg_array *inputs, int count,
                         const vg_array *output);

// For the gradient that `node` gave its input `index`, alone or `summed` with those from other ops.
void vg_detect_in_gradient(vg_context *ctx, const vg_node *node, int index, const vg_array *grad, bool summed);

// For the gradient that a backward pass starts from.
void vg_detect_in_first_gradient(vg_context *ctx, const vg_array *grad);

#endif
