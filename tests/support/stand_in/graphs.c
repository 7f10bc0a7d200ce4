// Graphs of kernels and copies. A node's parameters are copied when it is added or updated, an executable has
// copies of its own, and a launch queues further copies: so nothing that changes later reaches work that is
// queued. Nodes run in the worst order that their dependencies allow, the newest first.
#include <stdlib.h>
#include <string.h>

#include "tests/support/stand_in/device.h"

VG_DRIVER_FUNCTIONS(DECLARE_EXPORTED)

// A kernel if it has a launch, and otherwise a copy.
typedef struct operation {
    vg_cu_function function;
    struct ptx_launch *launch;
    vg_cu_copy_node copy;
} operation;

struct CUgraphNode_st {
    object header;
    vg_cu_graph graph;
    size_t index, dependency_count, *dependencies;
    operation operation;
};

struct CUgraph_st {
    object header;
    size_t count;
    vg_cu_graph_node *nodes;
};

struct CUgraphExec_st {
    object header;
    vg_cu_graph graph;
    size_t count, *order;
    operation *operations;
};

// ---- Operations ----

static int kernel_operation(const vg_cu_kernel_node *kernel, operation *made) {
    if (!kernel) return VG_CU_ERROR_INVALID_VALUE;
    *made = (operation){.function = kernel->function};
    return prepare_launch(kernel, &made->launch);
}

static bool is_plain_row(const vg_cu_copy_end *end, size_t bytes) {
    return !end->x_bytes && !end->y && !end->z && !end->level && !end->array && !end->reserved &&
           end->pitch >= bytes;
}

// Pageable memory is refused, since a graph would read it long after the call.
static int check_copy_node(const vg_cu_copy_node *copy) {
    const vg_cu_copy_end *from = &copy->from;
    size_t bytes = copy->row_bytes;
    bool is_upload = from->memory_type == VG_CU_MEMORYTYPE_HOST;
    if (!bytes || copy->rows != 1 || copy->planes != 1 || !is_plain_row(from, bytes) ||
        !is_plain_row(&copy->to, bytes) || copy->to.memory_type != VG_CU_MEMORYTYPE_DEVICE ||
        (!is_upload && from->memory_type != VG_CU_MEMORYTYPE_DEVICE))
        return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "a copy node must take one row to the device");
    if (is_upload && !is_pinned(from->host))
        return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "a copy node reads %p, which is not pinned",
                               from->host);
    return is_upload ? check_host_copy(copy->to.device, from->host, bytes)
                     : check_device_copy(copy->to.device, from->device, bytes);
}

static int copy_operation(const vg_cu_copy_node *copy, vg_cu_context context, operation *made) {
    if (!copy || !context) return VG_CU_ERROR_INVALID_VALUE;
    *made = (operation){.copy = *copy};
    return check_copy_node(copy);
}

// Its module may have been unloaded, or its memory freed.
static int check_operation(const operation *op) {
    return op->launch ? stand_in_check_object(op->function, FUNCTION) : check_copy_node(&op->copy);
}

static int queue_operation(const operation *op, vg_cu_stream stream) {
    const vg_cu_copy_node *copy = &op->copy;
    stand_in_totals.graph_kernels += op->launch != NULL;
    stand_in_totals.graph_copies += op->launch == NULL;
    if (op->launch) return queue_launch(op->function, duplicate_launch(op->launch), stream);
    return copy->from.memory_type == VG_CU_MEMORYTYPE_HOST
               ? queue_upload(copy->to.device, copy->from.host, copy->row_bytes, stream)
               : queue_device_copy(copy->to.device, copy->from.device, copy->row_bytes, stream);
}

// ---- Graphs ----

vg_cu_result cuGraphCreate(vg_cu_graph *graph, unsigned flags) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result && (!graph || flags)) result = VG_CU_ERROR_INVALID_VALUE;
    if (result) return stand_in_leave(result);
    *graph = stand_in_new_object(GRAPH, sizeof **graph);
    stand_in_totals.live_graphs++;
    return stand_in_leave(VG_CU_SUCCESS);
}

vg_cu_result cuGraphDestroy(vg_cu_graph graph) {
    int result = stand_in_enter(__func__, NEEDS_INIT);
    if (!result) result = stand_in_check_object(graph, GRAPH);
    if (result) return stand_in_leave(result);
    for (size_t i = 0; i < graph->count; i++) {
        graph->nodes[i]->header.kind = DEAD;
        free(graph->nodes[i]->dependencies);
        free(graph->nodes[i]->operation.launch);
    }
    free(graph->nodes);
    graph->header.kind = DEAD;
    stand_in_totals.live_graphs--;
    return stand_in_leave(VG_CU_SUCCESS);
}

static int check_node(vg_cu_graph_node node, vg_cu_graph graph) {
    int result = stand_in_check_object(node, GRAPH_NODE);
    if (result || node->graph == graph) return result;
    return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "a node belongs to another graph");
}

static int check_place(vg_cu_graph graph, const vg_cu_graph_node *dependencies, size_t count) {
    int result = count && !dependencies ? VG_CU_ERROR_INVALID_VALUE : stand_in_check_object(graph, GRAPH);
    for (size_t i = 0; i < count && !result; i++) {
        result = check_node(dependencies[i], graph);
        for (size_t other = 0; other < i && !result; other++)
            if (dependencies[other] == dependencies[i])
                result = stand_in_report(VG_CU_ERROR_INVALID_VALUE, "a dependency is listed twice");
    }
    return result;
}

static vg_cu_graph_node add_node(vg_cu_graph graph, const vg_cu_graph_node *dependencies, size_t count,
                                 const operation *op) {
    vg_cu_graph_node node = stand_in_new_object(GRAPH_NODE, sizeof *node);
    *node = (struct CUgraphNode_st){
        node->header, graph, graph->count, count, must_exist(calloc(count + 1, sizeof(size_t))), *op};
    for (size_t i = 0; i < count; i++) node->dependencies[i] = dependencies[i]->index;
    graph->nodes = must_exist(realloc(graph->nodes, (graph->count + 1) * sizeof(vg_cu_graph_node)));
    return graph->nodes[graph->count++] = node;
}

vg_cu_result cuGraphAddKernelNode_v2(vg_cu_graph_node *node, vg_cu_graph graph,
                                     const vg_cu_graph_node *dependencies, size_t dependency_count,
                                     const vg_cu_kernel_node *kernel) {
    operation op;
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = check_place(graph, dependencies, dependency_count);
    if (!result) result = kernel_operation(kernel, &op);
    if (!result) *node = add_node(graph, dependencies, dependency_count, &op);
    return stand_in_leave(result);
}

vg_cu_result cuGraphAddMemcpyNode(vg_cu_graph_node *node, vg_cu_graph graph,
                                  const vg_cu_graph_node *dependencies, size_t dependency_count,
                                  const vg_cu_copy_node *copy, vg_cu_context context) {
    operation op;
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = check_place(graph, dependencies, dependency_count);
    if (!result) result = copy_operation(copy, context, &op);
    if (!result) *node = add_node(graph, dependencies, dependency_count, &op);
    return stand_in_leave(result);
}

// ---- Executables ----

static bool is_ready(vg_cu_graph_node node, const bool *is_placed) {
    bool ready = !is_placed[node->index];
    for (size_t i = 0; i < node->dependency_count; i++) ready &= is_placed[node->dependencies[i]];
    return ready;
}

// A dependency is older than its node, so the oldest node that is left is always ready.
static size_t *worst_order(vg_cu_graph graph) {
    size_t *order = must_exist(calloc(graph->count + 1, sizeof *order));
    bool *is_placed = must_exist(calloc(graph->count + 1, sizeof *is_placed));
    for (size_t placed = 0; placed < graph->count; placed++) {
        size_t index = graph->count - 1;
        while (!is_ready(graph->nodes[index], is_placed)) index--;
        is_placed[order[placed] = index] = true;
    }
    free(is_placed);
    return order;
}

vg_cu_result cuGraphInstantiateWithFlags(vg_cu_graph_exec *executable, vg_cu_graph graph,
                                         unsigned long long flags) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result)
        result = !executable || flags ? VG_CU_ERROR_INVALID_VALUE : stand_in_check_object(graph, GRAPH);
    if (result) return stand_in_leave(result);
    vg_cu_graph_exec made = *executable = stand_in_new_object(GRAPH_EXECUTABLE, sizeof *made);
    *made = (struct CUgraphExec_st){made->header, graph, graph->count, worst_order(graph),
                                    must_exist(calloc(graph->count + 1, sizeof(operation)))};
    for (size_t i = 0; i < graph->count; i++) {
        operation *op = &made->operations[i];
        *op = graph->nodes[i]->operation;
        if (op->launch) op->launch = duplicate_launch(op->launch);
    }
    stand_in_totals.graphs_instantiated++;
    stand_in_totals.live_graph_executables++;
    return stand_in_leave(VG_CU_SUCCESS);
}

vg_cu_result cuGraphExecDestroy(vg_cu_graph_exec executable) {
    int result = stand_in_enter(__func__, NEEDS_INIT);
    if (!result) result = stand_in_check_object(executable, GRAPH_EXECUTABLE);
    if (result) return stand_in_leave(result);
    for (size_t i = 0; i < executable->count; i++) free(executable->operations[i].launch);
    free(executable->operations);
    free(executable->order);
    executable->header.kind = DEAD;
    stand_in_totals.live_graph_executables--;
    return stand_in_leave(VG_CU_SUCCESS);
}

// The node must still be in its graph, and a copy's memory must be mapped as it was at instantiation.
static int check_update(vg_cu_graph_exec executable, vg_cu_graph_node node, bool is_kernel) {
    int result = stand_in_check_object(executable, GRAPH_EXECUTABLE);
    if (!result) result = check_node(node, executable->graph);
    if (!result && (node->index >= executable->count || is_kernel != (node->operation.launch != NULL)))
        return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "the executable has no such node of this kind");
    return result ? result : check_operation(&node->operation);
}

static void update(vg_cu_graph_exec executable, vg_cu_graph_node node, const operation *op) {
    bool is_lost = stand_in_lists("STAND_IN_WRONG", "graphs", 0);
    free(is_lost ? op->launch : executable->operations[node->index].launch);
    if (!is_lost) executable->operations[node->index] = *op;
    stand_in_totals.graph_updates++;
}

vg_cu_result cuGraphExecKernelNodeSetParams_v2(vg_cu_graph_exec executable, vg_cu_graph_node node,
                                               const vg_cu_kernel_node *kernel) {
    operation op;
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = check_update(executable, node, true);
    if (!result) result = kernel_operation(kernel, &op);
    if (!result) update(executable, node, &op);
    return stand_in_leave(result);
}

vg_cu_result cuGraphExecMemcpyNodeSetParams(vg_cu_graph_exec executable, vg_cu_graph_node node,
                                            const vg_cu_copy_node *copy, vg_cu_context context) {
    operation op;
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = check_update(executable, node, false);
    if (!result) result = copy_operation(copy, context, &op);
    if (!result && copy->from.memory_type != node->operation.copy.from.memory_type)
        result = stand_in_report(VG_CU_ERROR_INVALID_VALUE, "an update changes a copy's type of memory");
    if (!result) update(executable, node, &op);
    return stand_in_leave(result);
}

vg_cu_result cuGraphLaunch(vg_cu_graph_exec executable, vg_cu_stream stream) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = stand_in_check_object(executable, GRAPH_EXECUTABLE);
    for (size_t i = 0; !result && i < executable->count; i++)
        result = check_operation(&executable->operations[i]);
    for (size_t i = 0; !result && i < executable->count; i++)
        result = queue_operation(&executable->operations[executable->order[i]], stream);
    stand_in_totals.graph_launches += !result;
    return stand_in_leave(result);
}
