// cp.async. A copy lands as late as it may, at the wait that covers its group. Its target is poisoned until
// then, and from then on counts as a write that the issuing thread made at the wait.
#include <stdlib.h>

#include "tests/support/stand_in/checks.h"

INLINED const char *checked_source(block *b, const warp *w, const ptx_instruction *at, int lane, int bytes,
                                   int source_bytes) {
    int thread = w->first_thread + lane;
    uint64_t address = source_of_copy(w, at, lane);
    check_alignment(b, at, thread, GLOBAL, address, bytes);
    const allocation *home = global_home(b, at, thread, address, source_bytes);
    uint64_t offset = address - home->address;
    if (source_bytes == ROW_BYTES) {
        check_global_row(b, w, at, OP_LD, thread, home, offset);
    } else {
        for (int byte = 0; byte < source_bytes; byte += 4)
            check_global(b, w, at, OP_LD, thread, home, offset + (uint64_t)byte,
                         source_bytes - byte < 4 ? source_bytes - byte : 4);
    }
    return home->data + offset;
}

INLINED void issue(block *b, warp *w, const ptx_instruction *at, int bytes, uint32_t lanes) {
    if (b->transactions) count_transactions(b, w, at, lanes);
    if (w->copy_count + LANES > w->copy_capacity) {
        w->copy_capacity = 2 * w->copy_capacity + 8 * LANES;
        w->copies = must_exist(realloc(w->copies, (size_t)w->copy_capacity * sizeof *w->copies));
    }
    while (lanes) {
        int lane = take_lane(&lanes), thread = w->first_thread + lane;
        uint32_t source_bytes = copied_bytes(w, at, lane), offset = shared_offset(b, w, at, lane, bytes);
        if (source_bytes > (uint32_t)bytes)
            fault(b, at, thread, VG_CU_ERROR_ILLEGAL_INSTRUCTION, "a cp.async of %d bytes cannot read %u",
                  bytes, source_bytes);
        const char *source = source_bytes ? checked_source(b, w, at, lane, bytes, (int)source_bytes) : NULL;
        check_shared(b, w, at, OP_COPY, thread, offset, bytes);
        w->copies[w->copy_count++] = (pending_copy){source,        offset,         w->committed_groups[lane],
                                                    (uint8_t)lane, (uint8_t)bytes, (uint8_t)source_bytes};
    }
}

static void land(block *b, const warp *w, const pending_copy *copy) {
    char *target = b->shared + copy->offset;
    if (copy->source_bytes == ROW_BYTES) {
        memcpy(target, copy->source, ROW_BYTES);
    } else {
        memset(target, 0, copy->bytes);
        if (copy->source) memcpy(target, copy->source, copy->source_bytes);
    }
    uint64_t stamp = b->now << TIME_SHIFT | (uint64_t)(w->first_thread + copy->lane);
    shared_cell *row = &b->rows[copy->offset / ROW_BYTES];
    if (row->write != SPLIT) {
        row->write = stamp;
        return;
    }
    for (uint32_t byte = 0; byte < copy->bytes; byte += 1U << b->cell_shift)
        b->cells[(copy->offset + byte) >> b->cell_shift].write = stamp;
}

static void commit(warp *w, uint32_t lanes) {
    for (int lane = 0; lane < LANES; lane++) w->committed_groups[lane] += lanes >> lane & 1;
}

// Lands all committed groups of these lanes but the newest `spared`.
static void wait_for_groups(block *b, warp *w, uint32_t lanes, uint32_t spared) {
    int kept = 0;
    for (const pending_copy *copy = w->copies; copy < w->copies + w->copy_count; copy++)
        if (lanes >> copy->lane & 1 && w->committed_groups[copy->lane] - copy->group > spared)
            land(b, w, copy);
        else
            w->copies[kept++] = *copy;
    w->copy_count = kept;
}

void run_copy_instruction(block *b, warp *w, const ptx_instruction *at, uint32_t lanes) {
    if (at->op == OP_COPY && at->elements == 4) issue(b, w, at, ROW_BYTES, lanes);
    if (at->op == OP_COPY && at->elements < 4) issue(b, w, at, 4 * at->elements, lanes);
    if (at->op == OP_COMMIT_COPIES || at->op == OP_WAIT_ALL_COPIES) commit(w, lanes);
    if (at->op >= OP_WAIT_COPIES) wait_for_groups(b, w, lanes, (uint32_t)read_operand(at, w->registers, 0, 0));
}

// A block may end with copies in flight, and their poison must not reach the next block.
void finish_copies(block *b, warp *w) {
    for (int index = 0; index < w->copy_count; index++) land(b, w, &w->copies[index]);
    w->copy_count = 0;
}
