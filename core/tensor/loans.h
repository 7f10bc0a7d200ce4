// Host arrays lent to code outside the library. A loan is one more reference to a buffer, so a write to its
// tensor goes to a copy. It can be returned on any thread, and after the context has ended.
#ifndef VG_CORE_TENSOR_LOANS_H
#define VG_CORE_TENSOR_LOANS_H

#include "core/tensor/array.h"

// The first member of the borrower's record.
typedef struct vg_loan {
    struct vg_ledger *ledger;
    struct vg_loan *previous, *next;
    vg_array array;
} vg_loan;

// Takes over an array that is not wrapped, and gives a zeroed record of `bytes`. NULL on failure.
void *vg_lend(vg_context *ctx, const char *caller, vg_array array, size_t bytes);

// Ends the record's life.
void vg_loan_return(vg_loan *loan);

// Drops the arrays of returned loans, which only the context's thread may do.
void vg_collect_loans(vg_context *ctx);

// For the end of a context. If loans are out, they take over its data pool, and the last one frees it.
void vg_bequeath_to_loans(vg_context *ctx);

#endif
