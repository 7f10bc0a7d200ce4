// Gives commands to the driver: one by one, or as a graph in which each node waits for the one before it.
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/driver/gpu.h"

// A kernel's launch as the driver takes it. It points into itself, and the driver copies all of it in each
// call.
typedef struct kernel_call {
    vg_cu_kernel_node node;
    size_t argument_bytes;
    void *extra[5];
} kernel_call;

static const vg_cu_kernel_node *describe_kernel(kernel_call *call, const vg_command *command,
                                                const void *arguments) {
    *call = (kernel_call){{command->function, (unsigned)command->size, 1, 1, (unsigned)command->threads, 1, 1,
                           (unsigned)command->shared_bytes, .extra = call->extra},
                          (size_t)command->argument_bytes,
                          {VG_CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)arguments, VG_CU_LAUNCH_PARAM_BUFFER_SIZE,
                           &call->argument_bytes, VG_CU_LAUNCH_PARAM_END}};
    return &call->node;
}

// A graph has only the general form of a copy, and can update one only if it is a single row.
static const vg_cu_copy_node *describe_copy(vg_cu_copy_node *copy, const vg_command *command,
                                            const void *arguments) {
    vg_copy_ends ends;
    memcpy(&ends, arguments, sizeof ends);
    size_t bytes = (size_t)command->size;
    vg_cu_copy_end row = {.memory_type = VG_CU_MEMORYTYPE_DEVICE, .pitch = bytes, .height = 1};
    *copy = (vg_cu_copy_node){row, row, bytes, 1, 1};
    copy->to.device = (uintptr_t)ends.to;
    if (command->kind == VG_COMMAND_UPLOAD) {
        copy->from.memory_type = VG_CU_MEMORYTYPE_HOST;
        copy->from.host = ends.from;
    } else {
        copy->from.device = (uintptr_t)ends.from;
    }
    return copy;
}

vg_cu_result vg_gpu_send(vg_gpu *gpu, const vg_command *command, const void *arguments) {
    const vg_driver *driver = &gpu->driver;
    if (command->kind == VG_COMMAND_KERNEL) {
        kernel_call call;
        const vg_cu_kernel_node *k = describe_kernel(&call, command, arguments);
        return driver->cuLaunchKernel(k->function, k->grid_x, 1, 1, k->block_x, 1, 1, k->shared_bytes,
                                      gpu->stream, NULL, k->extra);
    }
    vg_cu_copy_node copy;
    describe_copy(&copy, command, arguments);
    return command->kind == VG_COMMAND_UPLOAD
               ? driver->cuMemcpyHtoDAsync_v2(copy.to.device, copy.from.host, copy.row_bytes, gpu->stream)
               : driver->cuMemcpyDtoDAsync_v2(copy.to.device, copy.from.device, copy.row_bytes, gpu->stream);
}

static vg_cu_result add_node(vg_gpu *gpu, vg_cuda_graph *graph, int index, const void *arguments) {
    const vg_command *command = &graph->sequence.commands[index];
    vg_cu_graph_node *node = &graph->nodes[index], *before = index > 0 ? node - 1 : NULL;
    kernel_call call;
    vg_cu_copy_node copy;
    return command->kind == VG_COMMAND_KERNEL
               ? gpu->driver.cuGraphAddKernelNode_v2(node, graph->handle, before, index > 0,
                                                     describe_kernel(&call, command, arguments))
               : gpu->driver.cuGraphAddMemcpyNode(node, graph->handle, before, index > 0,
                                                  describe_copy(&copy, command, arguments), gpu->context);
}

static vg_cu_result update_node(vg_gpu *gpu, const vg_cuda_graph *graph, int index, const void *arguments) {
    const vg_command *command = &graph->sequence.commands[index];
    kernel_call call;
    vg_cu_copy_node copy;
    return command->kind == VG_COMMAND_KERNEL
               ? gpu->driver.cuGraphExecKernelNodeSetParams_v2(graph->executable, graph->nodes[index],
                                                               describe_kernel(&call, command, arguments))
               : gpu->driver.cuGraphExecMemcpyNodeSetParams(graph->executable, graph->nodes[index],
                                                            describe_copy(&copy, command, arguments),
                                                            gpu->context);
}

// The driver's graph is kept beside the executable, because its nodes are what an update names.
static bool instantiate(vg_gpu *gpu, vg_cuda_graph *graph) {
    vg_cu_graph handle;
    vg_cu_graph_exec executable;
    if (gpu->driver.cuGraphCreate(&handle, 0) != VG_CU_SUCCESS) return false;
    graph->handle = handle;
    const char *arguments = graph->sequence.arguments;
    for (int i = 0; i < graph->sequence.count; arguments += graph->sequence.commands[i++].argument_bytes)
        if (add_node(gpu, graph, i, arguments) != VG_CU_SUCCESS) return false;
    if (gpu->driver.cuGraphInstantiateWithFlags(&executable, handle, 0) != VG_CU_SUCCESS) return false;
    graph->executable = executable;
    return true;
}

vg_cuda_graph *vg_gpu_make_graph(vg_gpu *gpu, const vg_sequence *sequence) {
    size_t count = (size_t)sequence->count, argument_bytes = (size_t)sequence->argument_bytes;
    vg_cuda_graph *graph =
        calloc(1, sizeof *graph + count * (sizeof(vg_cu_graph_node) + sizeof(vg_command)) + argument_bytes);
    if (!graph) return NULL;
    vg_command *commands = (vg_command *)(graph->nodes + count);
    graph->sequence = *sequence;
    graph->sequence.commands = memcpy(commands, sequence->commands, count * sizeof *commands);
    graph->sequence.arguments = memcpy(commands + count, sequence->arguments, argument_bytes);
    if (instantiate(gpu, graph)) return graph;
    vg_gpu_destroy_graph(gpu, graph);
    return NULL;
}

// An update does not reach launches that are queued already, so it need not wait for them.
bool vg_gpu_launch_graph(vg_gpu *gpu, vg_cuda_graph *graph, const char *arguments) {
    char *former = graph->sequence.arguments;
    for (int i = 0; i < graph->sequence.count; i++) {
        size_t bytes = (size_t)graph->sequence.commands[i].argument_bytes;
        if (memcmp(former, arguments, bytes) != 0) {
            if (update_node(gpu, graph, i, arguments) != VG_CU_SUCCESS) return false;
            memcpy(former, arguments, bytes);
        }
        former += bytes, arguments += bytes;
    }
    return gpu->driver.cuGraphLaunch(graph->executable, gpu->stream) == VG_CU_SUCCESS;
}

// A launch that is under way still runs to its end.
void vg_gpu_destroy_graph(vg_gpu *gpu, vg_cuda_graph *graph) {
    if (graph->executable) gpu->driver.cuGraphExecDestroy(graph->executable);
    if (graph->handle) gpu->driver.cuGraphDestroy(graph->handle);
    free(graph);
}
