// Turns launches that repeat into CUDA graphs, unasked.
//
// A launch costs the host some microseconds, which is about as long as the kernels of a small network run. A
// graph is launched with one call. So kernels and small copies are recorded here as commands, and a flush ends
// the recorded sequence. A wait flushes, and so do a large upload, a cuBLAS product and the end of an
// optimizer's step. A training loop thus makes the same few sequences over and over:
//
//   first time:   each command is sent at once; the flush keeps a hash of the sequence
//   second time:  each command is sent at once; the flush finds the hash, and makes a graph
//   from then on: commands are held back while they match a graph, and its last one launches it
//
// Sequences are matched without their arguments, and a node whose arguments differ from last time is updated
// before the launch. So addresses, learning rates and dropout keys may change freely, and the GPU runs exactly
// what it would run without graphs. A command that matches no graph sends itself and all that was held back.
//
// Holding back a whole step would leave the GPU idle while the host records it. So the first sequence after a
// wait is cut short, and each next one may be twice as long: 155 launches become graphs of 32, 64 and 59, and
// the GPU works on one while the host records the next.
//
// The library takes held commands for done: an optimizer has already dropped its gradients. So they are never
// discarded. A graph that fails gives way to plain launches, and what the driver refuses even then stays here
// for the next flush.
#include <string.h>

#include "kernels/cuda/driver/gpu.h"

enum {
    SHORTEST_GRAPH = 4, // below this, a graph's launch costs as much as it saves
    FIRST_SEQUENCE = 32,
    MOST_DOUBLINGS = 4,
    LARGEST_ARGUMENTS = 4096, // what a kernel may take under any driver
    MOST_FAILURES = 8,        // after which the driver is taken to be unfit for graphs
    // A graph gives up its place only after this many sequences without a use. Otherwise a loop with more
    // sequences than there are places would make a new graph for each of them, for ever.
    IDLE_SEQUENCES = 1024
};
_Static_assert(FIRST_SEQUENCE << MOST_DOUBLINGS == VG_LONGEST_SEQUENCE, "the longest sequence fills the queue");
_Static_assert(sizeof(vg_command) == 2 * sizeof(void *) + 24, "a command has no padding");

// ---- The graphs ----

static bool begins_with(const vg_cuda_graph *graph, const vg_sequence *start, int known_equal) {
    return graph->sequence.count >= start->count &&
           memcmp(graph->sequence.commands + known_equal, start->commands + known_equal,
                  (size_t)(start->count - known_equal) * sizeof(vg_command)) == 0;
}

// Called after each new command.
static vg_cuda_graph *match(const vg_queue *queue) {
    const vg_sequence *recorded = &queue->recorded;
    if (queue->expected && begins_with(queue->expected, recorded, recorded->count - 1)) return queue->expected;
    for (int i = 0; i < queue->graph_count && queue->sent == 0; i++)
        if (begins_with(queue->graphs[i], recorded, 0)) return queue->graphs[i];
    return NULL;
}

static void remove_graph(vg_gpu *gpu, vg_cuda_graph *graph) {
    vg_queue *queue = &gpu->queue;
    int index = 0;
    while (queue->graphs[index] != graph) index++;
    queue->graphs[index] = queue->graphs[--queue->graph_count];
    if (queue->expected == graph) queue->expected = NULL;
    vg_gpu_destroy_graph(gpu, graph);
}

void vg_gpu_forget_graphs(vg_gpu *gpu) {
    while (gpu->queue.graph_count > 0) remove_graph(gpu, gpu->queue.graphs[0]);
    memset(gpu->queue.hashes, 0, sizeof gpu->queue.hashes);
}

// Two sequences with one hash would only get their graphs early, since matching compares the commands.
static bool is_repeat(vg_queue *queue) {
    uint64_t hash = 0, word;
    for (size_t at = 0; at < (size_t)queue->recorded.count * sizeof(vg_command); at += sizeof word) {
        memcpy(&word, (const char *)queue->commands + at, sizeof word);
        hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15U;
    }
    for (int i = 0; i < VG_REMEMBERED_SEQUENCES; i++)
        if (queue->hashes[i] == hash) return true;
    queue->hashes[queue->next_hash] = hash;
    queue->next_hash = (queue->next_hash + 1) % VG_REMEMBERED_SEQUENCES;
    return false;
}

// A graph that begins with the new one would never be reached again, as the new one is launched first.
static bool make_place(vg_gpu *gpu) {
    vg_queue *queue = &gpu->queue;
    for (int i = queue->graph_count - 1; i >= 0; i--)
        if (begins_with(queue->graphs[i], &queue->recorded, 0)) remove_graph(gpu, queue->graphs[i]);
    if (queue->graph_count < VG_MOST_GRAPHS) return true;
    vg_cuda_graph *oldest = queue->graphs[0];
    for (int i = 1; i < queue->graph_count; i++)
        if (queue->graphs[i]->last_used < oldest->last_used) oldest = queue->graphs[i];
    if (queue->sequences - oldest->last_used < IDLE_SEQUENCES) return false;
    remove_graph(gpu, oldest);
    return true;
}

// The sequence has been sent, so a failure here must not become an error.
static void learn_sequence(vg_gpu *gpu) {
    vg_queue *queue = &gpu->queue;
    if (queue->recorded.count < SHORTEST_GRAPH || queue->failures >= MOST_FAILURES || !is_repeat(queue) ||
        !make_place(gpu) || gpu->driver.cuCtxPushCurrent_v2(gpu->context) != VG_CU_SUCCESS)
        return;
    vg_cuda_graph *graph = vg_gpu_make_graph(gpu, &queue->recorded);
    vg_gpu_leave(gpu);
    queue->failures += !graph;
    if (!graph) return;
    graph->last_used = queue->sequences;
    queue->graphs[queue->graph_count++] = graph;
}

// ---- Sending ----

static bool is_complete(const vg_queue *queue) {
    return queue->expected && queue->expected->sequence.count == queue->recorded.count;
}

static void start_sequence(vg_queue *queue) {
    queue->recorded = (vg_sequence){queue->commands, queue->arguments, 0, 0};
    queue->sent = queue->sent_bytes = 0;
    queue->expected = NULL;
}

static void end_sequence(vg_queue *queue) {
    queue->sequences++;
    queue->since_wait += queue->since_wait < MOST_DOUBLINGS;
    start_sequence(queue);
}

static bool launch_expected(vg_gpu *gpu) {
    vg_queue *queue = &gpu->queue;
    if (!vg_gpu_launch_graph(gpu, queue->expected, queue->arguments)) {
        queue->failures++;
        remove_graph(gpu, queue->expected);
        return false;
    }
    queue->expected->last_used = queue->sequences;
    queue->graphs_launched++;
    end_sequence(queue);
    return true;
}

static void send_one_by_one(vg_gpu *gpu) {
    vg_queue *queue = &gpu->queue;
    queue->expected = NULL;
    for (; queue->sent < queue->recorded.count; queue->sent++) {
        const vg_command *command = &queue->commands[queue->sent];
        if (!vg_gpu_check(gpu, command->name, vg_gpu_send(gpu, command, queue->arguments + queue->sent_bytes)))
            return;
        queue->sent_bytes += command->argument_bytes;
    }
}

static bool send_held(vg_gpu *gpu) {
    vg_queue *queue = &gpu->queue;
    if (queue->sent < queue->recorded.count && vg_gpu_enter(gpu)) {
        if (!is_complete(queue) || !launch_expected(gpu)) send_one_by_one(gpu);
        vg_gpu_leave(gpu);
    }
    return queue->sent == queue->recorded.count;
}

bool vg_gpu_flush(vg_gpu *gpu) {
    if (!send_held(gpu)) return false;
    if (gpu->queue.recorded.count == 0) return true;
    learn_sequence(gpu);
    end_sequence(&gpu->queue);
    return true;
}

bool vg_gpu_finish(vg_gpu *gpu) {
    if (!vg_gpu_flush(gpu)) return false;
    gpu->queue.since_wait = 0;
    return VG_DRIVER_CALL(gpu, cuStreamSynchronize, gpu->stream);
}

// ---- Recording ----

void vg_gpu_begin_queue(vg_gpu *gpu) {
    start_sequence(&gpu->queue);
}

static bool is_full(const vg_queue *queue) {
    return queue->recorded.count >= FIRST_SEQUENCE << queue->since_wait ||
           queue->recorded.argument_bytes > VG_SEQUENCE_ARGUMENT_BYTES - LARGEST_ARGUMENTS;
}

void vg_gpu_enqueue(vg_gpu *gpu, vg_command command, const void *arguments) {
    vg_queue *queue = &gpu->queue;
    vg_sequence *recorded = &queue->recorded;
    if (!gpu->settings.makes_graphs || command.argument_bytes > LARGEST_ARGUMENTS) {
        if (!vg_gpu_flush(gpu) || !vg_gpu_enter(gpu)) return;
        vg_gpu_check(gpu, command.name, vg_gpu_send(gpu, &command, arguments));
        vg_gpu_leave(gpu);
        return;
    }
    recorded->commands[recorded->count++] = command;
    memcpy(recorded->arguments + recorded->argument_bytes, arguments, (size_t)command.argument_bytes);
    recorded->argument_bytes += command.argument_bytes;
    queue->expected = match(queue);
    if (is_full(queue) ? vg_gpu_flush(gpu) : (queue->expected && !is_complete(queue)) || send_held(gpu)) return;
    // The caller hears of the error, and may try its command again.
    recorded->count--;
    recorded->argument_bytes -= command.argument_bytes;
    queue->expected = NULL;
}
