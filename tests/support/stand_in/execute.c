// Runs a launch, block by block. The lanes of a warp that are furthest behind in the code run together, which
// joins them again after a branch; only barriers and shuffles depend on their meeting.
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/stand_in/checks.h"
#include "tests/support/stand_in/device.h"

enum { LARGEST_SHARED_MEMORY = 256 << 10 };
static uint32_t next_ticket = 1;

void fault(block *b, const ptx_instruction *at, int thread, int result, const char *format, ...) {
    char reason[384];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments); // NOLINT(clang-analyzer-valist.*): started above
    va_end(arguments);
    const unsigned *size = b->launch->block, flat = (unsigned)thread;
    b->result = stand_in_report(result, "kernel %s, PTX line %d, block (%u,%u,%u), thread (%u,%u,%u): %s",
                                b->kernel->name, at->line, b->index[0], b->index[1], b->index[2],
                                flat % size[0], flat / size[0] % size[1], flat / size[0] / size[1], reason);
    longjmp(b->failed, 1);
}

static uint32_t true_lanes(const uint32_t *predicate) {
    uint32_t lanes = 0;
    for (int lane = 0; lane < LANES; lane++) lanes |= (predicate[lane] & 1) << lane;
    return lanes;
}

static uint32_t lanes_at(const warp *w, int place) {
    uint32_t lanes = 0;
    for (int lane = 0; lane < LANES; lane++) lanes |= (uint32_t)(w->next[lane] == place) << lane;
    return lanes;
}

static int earliest(const warp *w, uint32_t lanes) {
    int place = INT_MAX;
    for (int lane = 0; lane < LANES; lane++) {
        int candidate = w->next[lane] | (int)(((lanes >> lane & 1) - 1) & INT_MAX);
        place = candidate < place ? candidate : place;
    }
    return place;
}

static void park(warp *w, uint32_t *set, uint32_t lanes, int place) {
    for (int lane = 0; lane < LANES; lane++)
        w->next[lane] ^= (w->next[lane] ^ place) & -(int)(lanes >> lane & 1);
    *set |= lanes;
}

static int shuffle_source(const warp *w, const ptx_instruction *at, int lane, bool *in_range) {
    int step = (int)read_operand(at, w->registers, 2, lane) & 31;
    int bounds = (int)read_operand(at, w->registers, 3, lane), segment = bounds >> 8 & 31;
    int limit = (lane & segment) | (bounds & 31 & ~segment);
    int source = at->mode == SHUFFLE_UP     ? lane - step
                 : at->mode == SHUFFLE_DOWN ? lane + step
                 : at->mode == SHUFFLE_XOR  ? lane ^ step
                                            : (lane & segment) | (step & ~segment);
    *in_range = at->mode == SHUFFLE_UP ? source >= limit : source <= limit;
    return *in_range ? source : lane;
}

static void exchange(block *b, warp *w, const ptx_instruction *at, uint32_t lanes) {
    if (at->op == OP_WARP_BARRIER) w->synchronised_at = ++b->now;
    uint32_t values[LANES];
    memcpy(values, lanes_of(w->registers, at->operands[1]), sizeof values);
    uint32_t votes = true_lanes(values);
    while (lanes) {
        int lane = take_lane(&lanes), thread = w->first_thread + lane;
        uint32_t members = (uint32_t)read_operand(at, w->registers, MEMBERS, lane) & w->present;
        if (!(members >> lane & 1))
            fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED, "divergent shuffle: the mask leaves this lane out");
        if (at->op == OP_VOTE) {
            uint32_t ayes = votes & members;
            write_operand(at, w->registers, 0, lane,
                          at->mode == VOTE_ALL   ? ayes == members
                          : at->mode == VOTE_ANY ? ayes != 0
                                                 : ayes);
        } else if (at->op == OP_SHFL) {
            bool in_range;
            int source = shuffle_source(w, at, lane, &in_range);
            if (!(members >> source & 1))
                fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
                      "divergent shuffle: reads lane %d, which takes no part", source);
            write_operand(at, w->registers, 0, lane, values[source]);
            write_operand(at, w->registers, IN_RANGE, lane, in_range);
        }
    }
}

// Returns the lanes that go on: none, until all that their masks name have come.
static uint32_t gather(block *b, warp *w, int place, uint32_t lanes) {
    const ptx_instruction *at = &b->kernel->code[place];
    const uint32_t *members = lanes_of(w->registers, at->operands[MEMBERS]);
    if (w->gathering) lanes |= w->gathering & lanes_at(w, place);
    uint32_t named = 0;
    for (int lane = 0; lane < LANES; lane++) named |= members[lane] & -(lanes >> lane & 1);
    if (named & w->present & ~lanes) {
        park(w, &w->gathering, lanes, place);
        return 0;
    }
    w->gathering &= ~lanes;
    exchange(b, w, at, lanes);
    return lanes;
}

static void branch_by_index(block *b, warp *w, int place, uint32_t lanes) {
    const ptx_instruction *at = &b->kernel->code[place];
    w->ready |= lanes;
    while (lanes) {
        int lane = take_lane(&lanes);
        uint64_t index = read_operand(at, w->registers, 1, lane);
        if (index >= (uint64_t)at->offset)
            fault(b, at, w->first_thread + lane, VG_CU_ERROR_ILLEGAL_INSTRUCTION, "brx has no such target");
        w->next[lane] = (int)at[1 + index].offset;
    }
}

// As gather, for an instruction that needs the whole warp.
static uint32_t gather_warp(block *b, warp *w, int place, uint32_t lanes) {
    if (w->gathering) lanes |= w->gathering & lanes_at(w, place);
    if (lanes != UINT32_MAX) {
        park(w, &w->gathering, lanes, place);
        return 0;
    }
    w->gathering = 0;
    run_matrix_instruction(b, w, &b->kernel->code[place]);
    return lanes;
}

// Returns the lanes, of these or of those that waited for them, that go on to the next instruction.
static uint32_t steer(block *b, warp *w, int place, uint32_t lanes) {
    const ptx_instruction *at = &b->kernel->code[place];
    switch (at->op) {
    case OP_BRA: park(w, &w->ready, lanes, (int)at->offset); return 0;
    case OP_BRX: branch_by_index(b, w, place, lanes); return 0;
    case OP_BARRIER: park(w, &w->at_barrier, lanes, place + 1); return 0;
    case OP_TRAP: fault(b, at, w->first_thread + __builtin_ctz(lanes), VG_CU_ERROR_LAUNCH_FAILED, "trap");
    case OP_FENCE: b->has_fenced = true; return lanes;
    case OP_RET:
    case OP_EXIT: return 0;
    case OP_LDMATRIX:
    case OP_MMA: return gather_warp(b, w, place, lanes);
    default: return gather(b, w, place, lanes);
    }
}

static bool computes_in_f64(const ptx_instruction *at) {
    if (at->op == OP_CVT) return at->type == F64 || at->source_type == F64;
    return at->type == F64 && at->op > OP_CVT && at->op != OP_SELP;
}

// Runs the lanes until they part, stop, or reach others that are ready.
static void run_lanes(block *b, warp *w, int place, uint32_t active) {
    const ptx_instruction *code = b->kernel->code;
    const ptx_registers registers = w->registers;
    int others = earliest(w, w->ready);
    int64_t steps = 0, width = __builtin_popcount(active);
    while (place < others) {
        const ptx_instruction *at = &code[place++];
        uint32_t lanes = active;
        steps++;
        if (at->guard != UNGUARDED) {
            lanes &= true_lanes(registers.words + at->guard) ^ (at->flags & NEGATED_GUARD ? UINT32_MAX : 0);
            if (!lanes) continue;
        }
        if (at->compute) {
            at->compute(at, registers, lanes);
            if (computes_in_f64(at)) b->executed_in_f64 += __builtin_popcount(lanes);
        } else if (at->op <= OP_RED) {
            access_memory(b, w, at, lanes);
        } else if (at->op <= OP_WAIT_ALL_COPIES) {
            run_copy_instruction(b, w, at, lanes);
        } else if (at->op == OP_BRA && lanes == active) {
            place = (int)at->offset;
        } else {
            uint32_t going_on = steer(b, w, place - 1, lanes);
            if (going_on == lanes) continue;
            active = (active & ~lanes) | going_on;
            break;
        }
    }
    park(w, &w->ready, active, place);
    b->executed += steps * width;
    b->executed_by_warps += steps;
}

static void run_warp(block *b, warp *w) {
    while (w->ready) {
        int place = earliest(w, w->ready);
        uint32_t active = w->ready & lanes_at(w, place);
        w->ready &= ~active;
        run_lanes(b, w, place, active);
    }
    if (!w->gathering) return;
    int lane = __builtin_ctz(w->gathering);
    const ptx_instruction *at = &b->kernel->code[w->next[lane]];
    fault(b, at, w->first_thread + lane, VG_CU_ERROR_LAUNCH_FAILED,
          at->op <= OP_MMA ? "divergent mma or ldmatrix: only lanes 0x%08x of the warp arrive"
                           : "divergent shuffle: only lanes 0x%08x of those in the mask arrive",
          w->gathering & lanes_at(w, w->next[lane]));
}

static void start_warp(const block *b, warp *w) {
    const ptx_launch *launch = b->launch;
    uint32_t(*fixed)[LANES] = (uint32_t(*)[LANES])w->registers.words;
    unsigned first = (unsigned)w->first_thread, row = first / launch->block[0];
    unsigned x = first % launch->block[0], y = row % launch->block[1], z = row / launch->block[1];
    for (unsigned lane = 0; lane < LANES; lane++) {
        fixed[TID][lane] = x;
        fixed[TID + 1][lane] = y;
        fixed[TID + 2][lane] = z;
        if (++x < launch->block[0]) continue;
        x = 0;
        if (++y < launch->block[1]) continue;
        y = 0;
        z++;
    }
    for (int axis = 0; axis < 3; axis++)
        for (int lane = 0, index = (int)b->index[axis]; lane < LANES; lane++) fixed[CTAID + axis][lane] = index;
    memset(w->next, 0, sizeof w->next);
    w->ready = w->present;
}

// Returns false if all threads have exited. Otherwise all must be at one barrier, and may go on.
static bool pass_barrier(block *b, int warp_count) {
    const warp *first = b->warps;
    while (first < b->warps + warp_count && !first->at_barrier) first++;
    if (first == b->warps + warp_count) return false;
    int place = first->next[__builtin_ctz(first->at_barrier)];
    for (warp *w = b->warps; w < b->warps + warp_count; w++) {
        uint32_t missing = w->present & ~(w->at_barrier & lanes_at(w, place));
        if (missing)
            fault(b, &b->kernel->code[place - 1], w->first_thread + __builtin_ctz(missing),
                  VG_CU_ERROR_LAUNCH_FAILED, "divergent barrier: this thread %s",
                  w->at_barrier & missing & -missing ? "waits at another one" : "has exited");
        w->ready = w->present;
        w->at_barrier = 0;
    }
    return true;
}

static void run_block(block *b, int warp_count) {
    b->started_at = b->now + 1;
    b->has_fenced = false;
    b->block_ticket = next_ticket;
    do {
        b->barrier_at = ++b->now;
        b->ticket = next_ticket;
        next_ticket += (uint32_t)b->threads;
        for (warp *w = b->warps; w < b->warps + warp_count; w++) {
            if (b->ticket == b->block_ticket) start_warp(b, w);
            run_warp(b, w);
        }
    } while (pass_barrier(b, warp_count));
    for (warp *w = b->warps; w < b->warps + warp_count; w++) finish_copies(b, w);
}

static void run_grid(block *b, int warp_count) {
    if (setjmp(b->failed)) return;
    const unsigned *grid = b->launch->grid;
    uint64_t total = (uint64_t)grid[0] * grid[1] * grid[2];
    uint64_t count = b->sample && (uint64_t)b->sample < total ? (uint64_t)b->sample : total,
             share = total / count;
    for (uint64_t run = 0; run < count; run++) {
        // A sample takes a scattered block from each share of the grid, or all might lie on the same edge of a
        // volume.
        uint64_t flat = run * total / count + ((run + 1) * 0x9e3779b97f4a7c15 >> 32) % share;
        b->index[0] = (unsigned)(flat % grid[0]);
        b->index[1] = (unsigned)(flat / grid[0] % grid[1]);
        b->index[2] = (unsigned)(flat / grid[0] / grid[1]);
        run_block(b, warp_count);
        b->blocks_run++;
    }
}

// Without barriers each warp runs to its end, so all can use the same registers.
static void prepare_warps(block *b, int warp_count) {
    static char *registers;
    static size_t capacity;
    size_t bytes = (size_t)b->kernel->register_words * sizeof(uint32_t);
    size_t stride = b->kernel->has_barrier ? bytes : 0, needed = bytes + stride * (size_t)(warp_count - 1);
    if (!registers || needed > capacity) {
        free(registers);
        registers = memset(must_exist(aligned_alloc(64, needed)), 0, needed);
        capacity = needed;
    }
    for (int index = 0; index < warp_count; index++) {
        warp *w = &b->warps[index];
        w->registers = (ptx_registers){(uint32_t *)(registers + stride * (size_t)index), b->kernel->constants};
        w->first_thread = index * LANES;
        int count = b->threads - w->first_thread;
        w->present = count >= LANES ? UINT32_MAX : (1U << count) - 1;
        for (unsigned lane = 0; lane < LANES; lane++) {
            w->registers.words[LANE_ID * LANES + lane] = lane;
            for (unsigned axis = 0; axis < 3; axis++) {
                w->registers.words[(NTID + axis) * LANES + lane] = b->launch->block[axis];
                w->registers.words[(NCTAID + axis) * LANES + lane] = b->launch->grid[axis];
            }
        }
    }
}

static void prepare_memory(block *b) {
    const ptx_kernel *kernel = b->kernel;
    uint32_t static_bytes = ((uint32_t)kernel->shared_bytes + 15) & ~15U;
    b->variables = must_exist(calloc((size_t)kernel->variable_count + 1, sizeof *b->variables));
    for (int index = 0; index < kernel->variable_count; index++) {
        b->variables[index] = kernel->variables[index];
        if (!b->variables[index].sized_by_launch) continue;
        b->variables[index].storage = static_bytes;
        b->variables[index].bytes = b->launch->shared_bytes;
    }
    // These are kept, because fresh pages would cost a small launch more than its instructions do.
    static _Alignas(64) char shared[LARGEST_SHARED_MEMORY];
    static shared_cell rows[LARGEST_SHARED_MEMORY / ROW_BYTES], cells[LARGEST_SHARED_MEMORY];
    b->shared = shared;
    b->rows = memset(rows, 0, ((static_bytes + b->launch->shared_bytes) / ROW_BYTES + 1) * sizeof *rows);
    b->cells = cells;
    b->cell_shift = __builtin_ctz((unsigned)kernel->narrowest_shared);
    size_t local_bytes = (size_t)kernel->local_bytes * (size_t)b->threads + 1;
    b->local = memset(must_exist(malloc(local_bytes)), 0xff, local_bytes);
}

int run_launch(const ptx_launch *launch) {
    if (next_ticket > INT32_MAX) {
        forget_writers();
        next_ticket = 1;
    }
    block b = {.launch = launch, .kernel = launch->kernel, .launch_ticket = next_ticket};
    b.threads = (int)(launch->block[0] * launch->block[1] * launch->block[2]);
    int warp_count = (b.threads + LANES - 1) / LANES;
    b.layout_error = setting("STAND_IN_LAYOUT_ERROR", 0);
    b.sample = sampled_blocks();
    int traffic = setting("STAND_IN_TRAFFIC", 0);
    if (traffic) b.transactions = must_exist(calloc((size_t)b.kernel->code_count, sizeof *b.transactions));
    prepare_warps(&b, warp_count);
    prepare_memory(&b);
    run_grid(&b, warp_count);
    stand_in_totals.thread_instructions += b.executed;
    stand_in_totals.f64_instructions += b.executed_in_f64;
    stand_in_totals.mma_instructions += b.products;
    if (traffic) report_transactions(&b, traffic > 1);
    free(b.transactions);
    free(b.variables);
    for (int index = 0; index < warp_count; index++) free(b.warps[index].copies);
    free(b.local);
    return b.result;
}
