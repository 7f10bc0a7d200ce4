// Loads, stores and atomics, with their checks. Races are found from who touched a place between which
// barriers, so the order in which threads happen to run here does not hide one in shared memory.
#include <inttypes.h>

#include "tests/support/stand_in/block.h"
#include "tests/support/stand_in/device.h"

enum { THREAD_MASK = 1023, OTHER_LANES = 1024, OTHER_WARPS = 2048, ATOMIC = 4096, TIME_SHIFT = 13 };
static const char *const space_names[] = {"generic", "global", "shared", "local", "param", "const"};

typedef struct request {
    ptx_op op;
    int element_bytes, elements;
} request;

static const char *verb(const ptx_instruction *at) {
    return at->op == OP_LD ? "read" : at->op == OP_ST ? "write" : "atomic";
}

static _Noreturn void fault_race(block *b, const ptx_instruction *at, int thread, uint64_t offset,
                                 uint64_t stamp, const char *deed) {
    if ((int)(stamp & THREAD_MASK) == thread)
        fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
              "shared-memory race: %s of byte %" PRIu64 ", which other threads %s since the last barrier",
              verb(at), offset, deed);
    fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
          "shared-memory race: %s of byte %" PRIu64 ", which thread %d %s since the last barrier", verb(at),
          offset, (int)(stamp & THREAD_MASK), deed);
}

// For an access since the block's last barrier.
INLINED bool conflicts(const warp *w, uint64_t stamp, int thread) {
    int other = (int)(stamp & THREAD_MASK);
    if (stamp & OTHER_WARPS || other / LANES != thread / LANES) return true;
    return (other != thread || stamp & OTHER_LANES) && stamp >> TIME_SHIFT >= w->synchronised_at;
}

// Adds this thread to those that a stamp from since the last barrier stands for.
INLINED uint64_t company(uint64_t stamp, int thread) {
    uint64_t difference = (stamp ^ (uint64_t)thread) & THREAD_MASK;
    return (stamp & (OTHER_LANES | OTHER_WARPS)) | (difference ? OTHER_LANES : 0) |
           (difference >= LANES ? OTHER_WARPS : 0);
}

INLINED void check_shared(block *b, const warp *w, const ptx_instruction *at, request r, int thread,
                          uint64_t offset) {
    uint64_t recent = b->barrier_at << TIME_SHIFT, mine = b->now << TIME_SHIFT | (uint64_t)thread;
    int shift = b->cell_shift;
    for (int byte = 0; byte < r.element_bytes; byte += 1 << shift) {
        shared_cell *cell = &b->cells[(offset + (uint64_t)byte) >> shift];
        bool both_atomic = r.op == OP_ATOM && cell->write & ATOMIC;
        if (cell->write >= recent) {
            if (!both_atomic && conflicts(w, cell->write, thread))
                fault_race(b, at, thread, offset, cell->write, "wrote");
        } else if (r.op != OP_ST && cell->write >> TIME_SHIFT < b->started_at) {
            fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED, "uninitialised shared %s of byte %" PRIu64,
                  verb(at), offset + (uint64_t)byte);
        }
        if (r.op == OP_LD) {
            cell->read = cell->read >= recent ? mine | company(cell->read, thread) : mine;
            continue;
        }
        if (cell->read >= recent && conflicts(w, cell->read, thread))
            fault_race(b, at, thread, offset, cell->read, "read");
        uint64_t others = both_atomic && cell->write >= recent ? company(cell->write, thread) : 0;
        cell->write = mine | others | (r.op == OP_ATOM ? ATOMIC : 0);
    }
}

static void check_global_writer(block *b, const warp *w, const ptx_instruction *at, int thread,
                                uint64_t address, uint32_t writer) {
    // A fence means that the kernel orders its accesses in a way of its own.
    if (b->kernel->has_fence || at->flags & VOLATILE) return;
    if (writer >= b->block_ticket && writer < b->ticket) return;
    bool same_warp = writer >= b->ticket && (int)(writer - b->ticket) / LANES == thread / LANES;
    if (same_warp && w->synchronised_at > b->barrier_at) return;
    fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
          "global-memory race: %s of 0x%" PRIx64 ", which a thread of %s block wrote in this launch", verb(at),
          address, writer < b->block_ticket ? "another" : "the same");
}

INLINED void check_global(block *b, const warp *w, const ptx_instruction *at, request r, int thread,
                          const allocation *home, uint64_t offset) {
    const uint64_t all_written = 0x0101010101010101;
    size_t bytes = (size_t)r.element_bytes;
    if (r.op == OP_ST)
        memcpy(home->written + offset, &all_written, bytes);
    else if (memcmp(home->written + offset, &all_written, bytes) != 0)
        fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
              "uninitialised global %s at byte %" PRIu64 " of an allocation of %" PRIu64, verb(at), offset,
              home->bytes);
    if (bytes < 4 || r.op == OP_ATOM) return;
    uint32_t *writer = &home->writers[offset / 4], mine = b->ticket + (uint32_t)thread;
    if (*writer >= b->launch_ticket && *writer != mine)
        check_global_writer(b, w, at, thread, home->address + offset, *writer);
    if (r.op == OP_ST) *writer = mine;
}

static _Noreturn void fault_miss(block *b, const ptx_instruction *at, int thread, uint64_t address,
                                 uint64_t bytes, const ptx_variable *variable) {
    if (variable)
        fault(b, at, thread, VG_CU_ERROR_ILLEGAL_ADDRESS,
              "out-of-bounds %s %s of %" PRIu64 " bytes at byte %" PRId64 " of a variable of %u",
              space_names[variable->space], verb(at), bytes, (int64_t)(address - variable->address),
              variable->bytes);
    if (at->space > GLOBAL)
        fault(b, at, thread, VG_CU_ERROR_ILLEGAL_ADDRESS, "out-of-bounds %s %s at 0x%" PRIx64,
              space_names[at->space], verb(at), address);
    fault(b, at, thread, VG_CU_ERROR_ILLEGAL_ADDRESS, "global %s: %s", verb(at),
          stand_in_describe_miss(address, bytes));
}

INLINED char *checked_global(block *b, const warp *w, const ptx_instruction *at, request r, int thread,
                             uint64_t address) {
    uint64_t bytes = (uint64_t)r.element_bytes * (uint64_t)r.elements;
    const allocation *home = allocation_near(address);
    if (!home || !lies_within(address - home->address, bytes, home->bytes))
        fault_miss(b, at, thread, address, bytes, NULL);
    uint64_t offset = address - home->address;
    for (int index = 0; index < r.elements; index++)
        if (r.elements == 1 || !(at->unused >> index & 1))
            check_global(b, w, at, r, thread, home, offset + (uint64_t)index * (uint64_t)r.element_bytes);
    return home->data + offset;
}

INLINED char *checked_variable(block *b, const warp *w, const ptx_instruction *at, request r, int thread,
                               uint64_t address) {
    uint64_t bytes = (uint64_t)r.element_bytes * (uint64_t)r.elements, number = (address >> WINDOW_BITS) - 1;
    const ptx_variable *variable = number < (uint64_t)b->kernel->variable_count ? &b->variables[number] : NULL;
    if (variable && at->space != GENERIC && at->space != variable->space) variable = NULL;
    if (!variable || !lies_within(address - variable->address, bytes, variable->bytes))
        fault_miss(b, at, thread, address, bytes, variable);
    uint64_t offset = address - variable->address + variable->storage;
    if (variable->space == SHARED) {
        for (int index = 0; index < r.elements; index++)
            if (r.elements == 1 || !(at->unused >> index & 1))
                check_shared(b, w, at, r, thread, offset + (uint64_t)index * (uint64_t)r.element_bytes);
        return b->shared + offset;
    }
    if (variable->per_thread) return b->local + (size_t)thread * (size_t)b->kernel->local_bytes + offset;
    if (r.op != OP_LD)
        fault(b, at, thread, VG_CU_ERROR_ILLEGAL_ADDRESS, "%s of a read-only %s variable", verb(at),
              space_names[variable->space]);
    return (char *)b->launch->image + offset;
}

INLINED char *checked_place(block *b, const warp *w, const ptx_instruction *at, request r, int lane) {
    int thread = w->first_thread + lane, bytes = r.element_bytes * r.elements;
    uint64_t address = read_operand(at, w->registers, ADDRESS, lane) + (uint64_t)at->offset;
    if (at->space > GLOBAL) address = (uint32_t)address;
    if (address & (uint64_t)(bytes - 1))
        fault(b, at, thread, VG_CU_ERROR_MISALIGNED_ADDRESS, "misaligned %s %s of %d bytes at 0x%" PRIx64,
              space_names[at->space], verb(at), bytes, address);
    return address >> 32 ? checked_global(b, w, at, r, thread, address)
                         : checked_variable(b, w, at, r, thread, address);
}

INLINED uint64_t loaded(const ptx_instruction *at, const char *place, int bytes) {
    uint64_t value = 0;
    memcpy(&value, place, (size_t)bytes);
    return is_signed(at->type) ? (uint64_t)((int64_t)(value << (64 - 8 * bytes)) >> (64 - 8 * bytes)) : value;
}

INLINED void move_lanes(block *b, const warp *w, const ptx_instruction *instruction, request r,
                        uint32_t lanes) {
    // Copies that no store can change, so that their fields stay in registers.
    const ptx_instruction copy = *instruction;
    const ptx_registers registers = w->registers;
    // A planted error flips the fifth bit of a mantissa, and so changes a float by 2 or 3 in 100.
    bool spoils = r.op == OP_ST && b->launch->is_wrong && copy.space <= GLOBAL;
    uint64_t flipped = !spoils ? 0 : r.element_bytes == 8 ? 1ULL << 47 : r.element_bytes == 4 ? 1 << 18 : 1;
    while (lanes) {
        int lane = take_lane(&lanes);
        char *place = checked_place(b, w, instruction, r, lane);
        for (int index = 0; index < r.elements; index++, place += r.element_bytes)
            if (r.op == OP_LD)
                write_operand(&copy, registers, index, lane, loaded(&copy, place, r.element_bytes));
            else
                memcpy(place, &(uint64_t){read_operand(&copy, registers, index, lane) ^ flipped},
                       (size_t)r.element_bytes);
    }
}

// Fixes the common sizes, so that each gets a loop of its own.
INLINED void move_sized(block *b, const warp *w, const ptx_instruction *at, request r, uint32_t lanes) {
    if (r.element_bytes == 4 && r.elements == 1)
        move_lanes(b, w, at, (request){r.op, 4, 1}, lanes);
    else if (r.element_bytes == 8 && r.elements == 1)
        move_lanes(b, w, at, (request){r.op, 8, 1}, lanes);
    else if (r.element_bytes == 4)
        move_lanes(b, w, at, (request){r.op, 4, r.elements}, lanes);
    else if (r.element_bytes == 8)
        move_lanes(b, w, at, (request){r.op, 8, r.elements}, lanes);
    else
        move_lanes(b, w, at, r, lanes);
}

static void update_atomically(block *b, const warp *w, const ptx_instruction *at, int bytes, uint32_t lanes) {
    while (lanes) {
        int lane = take_lane(&lanes);
        char *place = checked_place(b, w, at, (request){OP_ATOM, bytes, 1}, lane);
        uint64_t old = loaded(at, place, bytes);
        uint64_t result = atomic_result(at, old, read_operand(at, w->registers, 1, lane),
                                        read_operand(at, w->registers, 2, lane)) ^
                          b->launch->is_wrong;
        memcpy(place, &result, (size_t)bytes);
        if (at->op == OP_ATOM) write_operand(at, w->registers, 0, lane, old);
    }
}

// True if all lanes load one address that holds the same for each, as they do for parameters and weights.
static bool is_broadcast(const block *b, const warp *w, const ptx_instruction *at, uint32_t lanes) {
    if (at->op != OP_LD || lanes != UINT32_MAX) return false;
    uint64_t first = read_operand(at, w->registers, ADDRESS, 0), differences = 0;
    if (first != read_operand(at, w->registers, ADDRESS, LANES - 1)) return false;
    for (int lane = 0; lane < LANES; lane++)
        differences |= first ^ read_operand(at, w->registers, ADDRESS, lane);
    uint64_t number = ((uint32_t)(first + (uint64_t)at->offset) >> WINDOW_BITS) - 1;
    if (differences || at->space == GENERIC) return false;
    return at->space == GLOBAL ||
           (number < (uint64_t)b->kernel->variable_count && !b->variables[number].per_thread);
}

void access_memory(block *b, warp *w, const ptx_instruction *at, uint32_t lanes) {
    int bytes = bits_of(at->type) / 8;
    // Two lanes show every fault and race that all of them would.
    bool broadcast = is_broadcast(b, w, at, lanes);
    if (at->op == OP_LD)
        move_sized(b, w, at, (request){OP_LD, bytes, at->elements}, broadcast ? 3 : lanes);
    else if (at->op == OP_ST)
        move_sized(b, w, at, (request){OP_ST, bytes, at->elements}, lanes);
    else
        update_atomically(b, w, at, bytes, lanes);
    if (!broadcast) return;
    const ptx_instruction copy = *at;
    const ptx_registers registers = w->registers;
    for (int index = 0; index < copy.elements; index++) {
        uint64_t value = read_operand(&copy, registers, index, 0);
        for (int lane = 0; lane < LANES; lane++) write_operand(&copy, registers, index, lane, value);
    }
}
