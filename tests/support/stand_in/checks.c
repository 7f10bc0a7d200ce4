// The faults that checks.h reports, and its rare paths.
#include "tests/support/stand_in/checks.h"

#include <inttypes.h>

static const char *const space_names[] = {"generic", "global", "shared", "local", "param", "const"};

static const char *verb(const ptx_instruction *at) {
    if (at->op == OP_LD || at->op == OP_LDMATRIX) return "read";
    return at->op == OP_ST ? "write" : at->op == OP_COPY ? "copy" : "atomic";
}

void fault_race(block *b, const ptx_instruction *at, int thread, uint32_t offset, uint64_t stamp,
                const char *deed) {
    int other = (int)(stamp & THREAD_MASK);
    if (stamp & IN_FLIGHT)
        fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
              "copy in flight: %s of shared byte %u before thread %d has waited for its cp.async", verb(at),
              offset, other);
    if (other == thread && at->op != OP_LDMATRIX)
        fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
              "shared-memory race: %s of byte %u, which other threads %s since the last barrier", verb(at),
              offset, deed);
    fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
          "shared-memory race: %s of byte %u, which thread %d %s since the last barrier", verb(at), offset,
          other, deed);
}

void fault_uninitialised_shared(block *b, const ptx_instruction *at, int thread, uint32_t offset) {
    fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED, "uninitialised shared %s of byte %u", verb(at), offset);
}

void fault_global_miss(block *b, const ptx_instruction *at, int thread, uint64_t address, int bytes) {
    fault(b, at, thread, VG_CU_ERROR_ILLEGAL_ADDRESS, "global %s: %s", verb(at),
          stand_in_describe_miss(address, (uint64_t)bytes));
}

void fault_variable_miss(block *b, const ptx_instruction *at, int thread, uint64_t address, int bytes,
                         const ptx_variable *variable) {
    if (variable)
        fault(b, at, thread, VG_CU_ERROR_ILLEGAL_ADDRESS,
              "out-of-bounds %s %s of %d bytes at byte %" PRId64 " of a variable of %u",
              space_names[variable->space], verb(at), bytes, (int64_t)(address - variable->address),
              variable->bytes);
    if (at->space <= GLOBAL) fault_global_miss(b, at, thread, address, bytes);
    fault(b, at, thread, VG_CU_ERROR_ILLEGAL_ADDRESS, "out-of-bounds %s %s at 0x%" PRIx64,
          space_names[at->space], verb(at), address);
}

void fault_misaligned(block *b, const ptx_instruction *at, int thread, ptx_space space, uint64_t address,
                      int bytes) {
    fault(b, at, thread, VG_CU_ERROR_MISALIGNED_ADDRESS, "misaligned %s %s of %d bytes at 0x%" PRIx64,
          space_names[space], verb(at), bytes, address);
}

void fault_read_only(block *b, const ptx_instruction *at, int thread, const ptx_variable *variable) {
    fault(b, at, thread, VG_CU_ERROR_ILLEGAL_ADDRESS, "%s of a read-only %s variable", verb(at),
          space_names[variable->space]);
}

void found_uninitialised_global(block *b, const ptx_instruction *at, int thread, const allocation *home,
                                uint64_t offset) {
    // The blocks that a sample leaves out have written nothing.
    if (b->sample) return;
    fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
          "uninitialised global %s at byte %" PRIu64 " of an allocation of %" PRIu64, verb(at), offset,
          home->bytes);
}

void check_global_writer(block *b, const warp *w, const ptx_instruction *at, int thread, uint64_t address,
                         uint32_t writer) {
    // From its first fence on, a block orders its accesses in a way of its own.
    if (b->has_fenced || at->flags & VOLATILE) return;
    if (writer >= b->block_ticket && writer < b->ticket) return;
    bool same_warp = writer >= b->ticket && (int)(writer - b->ticket) / LANES == thread / LANES;
    if (same_warp && w->synchronised_at > b->barrier_at) return;
    fault(b, at, thread, VG_CU_ERROR_LAUNCH_FAILED,
          "global-memory race: %s of 0x%" PRIx64 ", which a thread of %s block wrote in this launch", verb(at),
          address, writer < b->block_ticket ? "another" : "the same");
}

void split_row(block *b, uint32_t row) {
    size_t count = ROW_BYTES >> b->cell_shift;
    for (size_t index = 0; index < count; index++) b->cells[row * count + index] = b->rows[row];
    b->rows[row].write = SPLIT;
}

bool join_row(block *b, uint32_t row, bool is_overwritten) {
    size_t count = ROW_BYTES >> b->cell_shift;
    const shared_cell *cells = &b->cells[row * count];
    uint64_t recent = b->barrier_at << TIME_SHIFT, oldest = is_overwritten ? 0 : b->started_at << TIME_SHIFT;
    for (size_t index = 0; index < count; index++)
        if (cells[index].write >= recent || cells[index].read >= recent || cells[index].write < oldest)
            return false;
    b->rows[row] = cells[0];
    return true;
}
