// The work that a GPU's compute stream is given, and the CUDA graphs made from it. queue.c explains how.
#ifndef VG_KERNELS_CUDA_DRIVER_QUEUE_H
#define VG_KERNELS_CUDA_DRIVER_QUEUE_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/cuda/driver/nvidia.h"

struct vg_gpu;

enum {
    VG_LONGEST_SEQUENCE = 512,
    VG_SEQUENCE_ARGUMENT_BYTES = 256 << 10,
    VG_MOST_GRAPHS = 64,
    VG_REMEMBERED_SEQUENCES = 256
};

typedef enum vg_command_kind { VG_COMMAND_KERNEL, VG_COMMAND_UPLOAD, VG_COMMAND_COPY } vg_command_kind;

// A launch or a copy, without its arguments. Commands are compared and hashed as bytes, so there is no padding.
typedef struct vg_command {
    const char *name; // a literal, for errors
    vg_cu_function function;
    int64_t size; // the blocks of a kernel, or the bytes of a copy
    int32_t kind, threads, shared_bytes, argument_bytes;
} vg_command;

// The arguments of a copy. The source of an upload is pinned, and stays as it is until the next wait.
typedef struct vg_copy_ends {
    void *to;
    const void *from;
} vg_copy_ends;

// Commands in order, with their arguments one after the other.
typedef struct vg_sequence {
    vg_command *commands;
    char *arguments;
    int count, argument_bytes;
} vg_sequence;

typedef struct vg_cuda_graph {
    vg_sequence sequence; // with the arguments that the executable has now
    int64_t last_used;
    vg_cu_graph handle;
    vg_cu_graph_exec executable;
    vg_cu_graph_node nodes[];
} vg_cuda_graph;

typedef struct vg_queue {
    vg_sequence recorded;
    int sent, sent_bytes;    // how much of it the driver has been given
    vg_cuda_graph *expected; // a graph that begins with all of it; if there is one, nothing has been sent
    int since_wait, failures;
    int64_t sequences, graphs_launched;

    vg_cuda_graph *graphs[VG_MOST_GRAPHS];
    int graph_count, next_hash;
    uint64_t hashes[VG_REMEMBERED_SEQUENCES]; // of the latest sequences that have no graph

    vg_command commands[VG_LONGEST_SEQUENCE];
    char arguments[VG_SEQUENCE_ARGUMENT_BYTES];
} vg_queue;

// queue.c. None of these needs the CUDA context to be current.
void vg_gpu_begin_queue(struct vg_gpu *gpu);

// If this records an error, the command will not run. The arguments are copied.
void vg_gpu_enqueue(struct vg_gpu *gpu, vg_command command, const void *arguments);

// Gives the driver all that is held back. Whatever else uses the compute stream or frees memory must call this
// first, and must not go on if it fails.
bool vg_gpu_flush(struct vg_gpu *gpu);

// Flushes, and waits for the compute stream. Needs the CUDA context to be current.
bool vg_gpu_finish(struct vg_gpu *gpu);

// For before memory or modules are freed, since graphs refer to both.
void vg_gpu_forget_graphs(struct vg_gpu *gpu);

// commands.c. These need the CUDA context to be current, and record no error.
vg_cu_result vg_gpu_send(struct vg_gpu *gpu, const vg_command *command, const void *arguments);

// NULL if the driver refuses, or memory is short.
vg_cuda_graph *vg_gpu_make_graph(struct vg_gpu *gpu, const vg_sequence *sequence);

// Launches the graph with other arguments for the same commands. If this fails, none of them runs.
bool vg_gpu_launch_graph(struct vg_gpu *gpu, vg_cuda_graph *graph, const char *arguments);
void vg_gpu_destroy_graph(struct vg_gpu *gpu, vg_cuda_graph *graph);

#endif
