// Loads, stores and atomics.
#include "tests/support/stand_in/checks.h"

typedef struct request {
    ptx_op op;
    int element_bytes, elements;
} request;

INLINED char *checked_global(block *b, const warp *w, const ptx_instruction *at, request r, int thread,
                             uint64_t address) {
    int bytes = r.element_bytes * r.elements;
    const allocation *home = global_home(b, at, thread, address, bytes);
    uint64_t offset = address - home->address;
    if (bytes == ROW_BYTES && !at->unused) {
        check_global_row(b, w, at, r.op, thread, home, offset);
    } else {
        for (int index = 0; index < r.elements; index++, offset += (uint64_t)r.element_bytes)
            if (r.elements == 1 || !(at->unused >> index & 1))
                check_global(b, w, at, r.op, thread, home, offset, r.element_bytes);
    }
    return home->data + (address - home->address);
}

INLINED char *checked_variable(block *b, const warp *w, const ptx_instruction *at, request r, int thread,
                               uint64_t address) {
    int bytes = r.element_bytes * r.elements;
    const ptx_variable *variable = variable_home(b, at, thread, address, bytes);
    uint32_t offset = (uint32_t)address - variable->address + variable->storage;
    if (variable->space == SHARED) {
        if (r.elements == 1 || !at->unused)
            check_shared(b, w, at, r.op, thread, offset, bytes);
        else
            for (int index = 0; index < r.elements; index++)
                if (!(at->unused >> index & 1))
                    check_shared(b, w, at, r.op, thread, offset + (uint32_t)(index * r.element_bytes),
                                 r.element_bytes);
        return b->shared + offset;
    }
    if (variable->per_thread) return b->local + (size_t)thread * (size_t)b->kernel->local_bytes + offset;
    if (r.op != OP_LD) fault_read_only(b, at, thread, variable);
    return (char *)b->launch->image + offset;
}

INLINED char *checked_place(block *b, const warp *w, const ptx_instruction *at, request r, int lane) {
    int thread = w->first_thread + lane;
    uint64_t address = address_of(w, at, lane);
    check_alignment(b, at, thread, at->space, address, r.element_bytes * r.elements);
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
    else if (r.element_bytes == 4 && r.elements == 4)
        move_lanes(b, w, at, (request){r.op, 4, 4}, lanes);
    else if (r.element_bytes == 4)
        move_lanes(b, w, at, (request){r.op, 4, 2}, lanes);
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
    if (b->transactions) count_transactions(b, w, at, lanes);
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
