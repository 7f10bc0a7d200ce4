// The checks on every access to memory: bounds, alignment, initialisation and races.
//
// Races are found from who touched a place between which barriers, so the order in which threads happen to run
// here does not hide one in shared memory. Each place keeps a stamp of its last write and one of its last
// reads: the time, the thread, and whether other lanes or warps did the same since the block's last barrier. If
// thread 3 writes a word and thread 40 reads it with no barrier between, the read finds a recent stamp of
// another thread.
//
// Tensor-core kernels move 16 bytes at a time, so a row of 16 bytes has one pair of stamps for as long as it is
// only used whole. A narrower access splits the row into cells with a pair each, and a whole access joins them
// again.
#ifndef VG_TESTS_SUPPORT_STAND_IN_CHECKS_H
#define VG_TESTS_SUPPORT_STAND_IN_CHECKS_H

#include "tests/support/stand_in/block.h"
#include "tests/support/stand_in/device.h"

enum { ROW_BYTES = 16 };
enum { THREAD_MASK = 1023, OTHER_LANES = 1024, OTHER_WARPS = 2048, ATOMIC = 4096, TIME_SHIFT = 13 };

// As write stamps, both are later than any time. The first poisons the target of a cp.async until it lands.
#define IN_FLIGHT ((uint64_t)1 << 63)
#define SPLIT UINT64_MAX

// checks.c has the faults, and the paths that are too rare to inline.
_Noreturn void fault_race(block *b, const ptx_instruction *at, int thread, uint32_t offset, uint64_t stamp,
                          const char *deed);
_Noreturn void fault_uninitialised_shared(block *b, const ptx_instruction *at, int thread, uint32_t offset);
_Noreturn void fault_global_miss(block *b, const ptx_instruction *at, int thread, uint64_t address, int bytes);
_Noreturn void fault_variable_miss(block *b, const ptx_instruction *at, int thread, uint64_t address, int bytes,
                                   const ptx_variable *variable);
_Noreturn void fault_misaligned(block *b, const ptx_instruction *at, int thread, ptx_space space,
                                uint64_t address, int bytes);
_Noreturn void fault_read_only(block *b, const ptx_instruction *at, int thread, const ptx_variable *variable);
void found_uninitialised_global(block *b, const ptx_instruction *at, int thread, const allocation *home,
                                uint64_t offset);
void check_global_writer(block *b, const warp *w, const ptx_instruction *at, int thread, uint64_t address,
                         uint32_t writer);
void split_row(block *b, uint32_t row);

// Joins the row's cells if nothing has touched them since the last barrier and all hold a value, or all will.
bool join_row(block *b, uint32_t row, bool is_overwritten);

INLINED uint64_t address_of(const warp *w, const ptx_instruction *at, int lane) {
    uint64_t address = read_operand(at, w->registers, ADDRESS, lane) + (uint64_t)at->offset;
    return at->space > GLOBAL ? (uint32_t)address : address;
}

INLINED uint64_t source_of_copy(const warp *w, const ptx_instruction *at, int lane) {
    return read_operand(at, w->registers, COPY_SOURCE, lane) + (uint64_t)at->source_offset;
}

// How many bytes of the lane's cp.async come from its source. The rest are zeros.
INLINED uint32_t copied_bytes(const warp *w, const ptx_instruction *at, int lane) {
    uint32_t operand = (uint32_t)read_operand(at, w->registers, COPY_SOURCE_BYTES, lane);
    return at->mode != IGNORE_SOURCE ? operand : operand ? 0 : 4U * at->elements;
}

INLINED void check_alignment(block *b, const ptx_instruction *at, int thread, ptx_space space, uint64_t address,
                             int bytes) {
    if (address & (uint64_t)(bytes - 1)) fault_misaligned(b, at, thread, space, address, bytes);
}

INLINED const allocation *global_home(block *b, const ptx_instruction *at, int thread, uint64_t address,
                                      int bytes) {
    const allocation *home = allocation_near(address);
    if (!home || !lies_within(address - home->address, (uint64_t)bytes, home->bytes))
        fault_global_miss(b, at, thread, address, bytes);
    return home;
}

INLINED const ptx_variable *variable_near(const block *b, uint64_t address) {
    uint64_t number = (address >> WINDOW_BITS) - 1;
    return number < (uint64_t)b->kernel->variable_count ? &b->variables[number] : NULL;
}

INLINED const ptx_variable *variable_home(block *b, const ptx_instruction *at, int thread, uint64_t address,
                                          int bytes) {
    const ptx_variable *variable = variable_near(b, address);
    if (variable && at->space != GENERIC && at->space != variable->space) variable = NULL;
    if (!variable || !lies_within(address - variable->address, (uint64_t)bytes, variable->bytes))
        fault_variable_miss(b, at, thread, address, bytes, variable);
    return variable;
}

// For an instruction that addresses shared memory only: where in it the lane's bytes are.
INLINED uint32_t shared_offset(block *b, const warp *w, const ptx_instruction *at, int lane, int bytes) {
    uint64_t address = address_of(w, at, lane);
    check_alignment(b, at, w->first_thread + lane, SHARED, address, bytes);
    const ptx_variable *variable = variable_home(b, at, w->first_thread + lane, address, bytes);
    return (uint32_t)address - variable->address + variable->storage;
}

// For a stamp from since the block's last barrier. An ldmatrix reads for the whole warp, not for one thread.
INLINED bool conflicts(const warp *w, ptx_op op, uint64_t stamp, int thread) {
    int other = (int)(stamp & THREAD_MASK);
    if (stamp & (OTHER_WARPS | IN_FLIGHT) || other / LANES != thread / LANES) return true;
    bool is_alone = other == thread && !(stamp & OTHER_LANES) && op != OP_LDMATRIX;
    return !is_alone && stamp >> TIME_SHIFT >= w->synchronised_at;
}

// Adds this thread to those that a stamp from since the last barrier stands for.
INLINED uint64_t company(uint64_t stamp, int thread) {
    uint64_t difference = (stamp ^ (uint64_t)thread) & THREAD_MASK;
    return (stamp & (OTHER_LANES | OTHER_WARPS)) | (difference ? OTHER_LANES : 0) |
           (difference >= LANES ? OTHER_WARPS : 0);
}

INLINED void check_cell(block *b, const warp *w, const ptx_instruction *at, ptx_op op, int thread,
                        uint32_t offset, shared_cell *cell) {
    uint64_t recent = b->barrier_at << TIME_SHIFT, mine = b->now << TIME_SHIFT | (uint64_t)thread;
    bool both_atomic = op == OP_ATOM && cell->write & ATOMIC;
    if (cell->write >= recent) {
        if (!both_atomic && conflicts(w, op, cell->write, thread))
            fault_race(b, at, thread, offset, cell->write, "wrote");
    } else if (op != OP_ST && op != OP_COPY && cell->write >> TIME_SHIFT < b->started_at) {
        fault_uninitialised_shared(b, at, thread, offset);
    }
    if (op == OP_LD || op == OP_LDMATRIX) {
        if (op == OP_LDMATRIX) mine |= OTHER_LANES;
        cell->read = cell->read >= recent ? mine | company(cell->read, thread) : mine;
        return;
    }
    if (cell->read >= recent && conflicts(w, op, cell->read, thread))
        fault_race(b, at, thread, offset, cell->read, "read");
    uint64_t others = both_atomic && cell->write >= recent ? company(cell->write, thread) : 0;
    cell->write = mine | others | (op == OP_ATOM ? ATOMIC : op == OP_COPY ? IN_FLIGHT : 0);
}

INLINED void check_shared(block *b, const warp *w, const ptx_instruction *at, ptx_op op, int thread,
                          uint32_t offset, int bytes) {
    uint32_t row = offset / ROW_BYTES, end = offset + (uint32_t)bytes;
    if (bytes == ROW_BYTES && offset % ROW_BYTES == 0 &&
        (b->rows[row].write != SPLIT || join_row(b, row, op == OP_ST || op == OP_COPY))) {
        check_cell(b, w, at, op, thread, offset, &b->rows[row]);
        return;
    }
    int shift = b->cell_shift;
    for (; offset < end; offset += 1U << shift) {
        if (b->rows[offset / ROW_BYTES].write != SPLIT) split_row(b, offset / ROW_BYTES);
        check_cell(b, w, at, op, thread, offset, &b->cells[offset >> shift]);
    }
}

// For at most 8 bytes.
INLINED void check_global(block *b, const warp *w, const ptx_instruction *at, ptx_op op, int thread,
                          const allocation *home, uint64_t offset, int bytes) {
    const uint64_t all_written = 0x0101010101010101;
    if (op == OP_ST)
        memcpy(home->written + offset, &all_written, (size_t)bytes);
    else if (memcmp(home->written + offset, &all_written, (size_t)bytes) != 0)
        found_uninitialised_global(b, at, thread, home, offset);
    if (bytes < 4 || op == OP_ATOM) return;
    uint32_t *writer = &home->writers[offset / 4], mine = b->ticket + (uint32_t)thread;
    if (*writer >= b->launch_ticket && *writer != mine)
        check_global_writer(b, w, at, thread, home->address + offset, *writer);
    if (op == OP_ST) *writer = mine;
}

// Most rows are read after an earlier launch wrote all of them, which takes one test.
INLINED void check_global_row(block *b, const warp *w, const ptx_instruction *at, ptx_op op, int thread,
                              const allocation *home, uint64_t offset) {
    if (op == OP_LD) {
        const uint64_t *written = (const uint64_t *)(home->written + offset);
        const uint32_t *writers = &home->writers[offset / 4], first = b->launch_ticket;
        if ((written[0] & written[1]) == 0x0101010101010101 && writers[0] < first && writers[1] < first &&
            writers[2] < first && writers[3] < first)
            return;
    }
    for (uint64_t byte = 0; byte < ROW_BYTES; byte += 4)
        check_global(b, w, at, op, thread, home, offset + byte, 4);
}

#endif
