// Host buffers that code outside the library has borrowed: a DLPack consumer, or a context that shares weights.
// The borrower holds one more reference, so a write to the tensor goes to a copy. The buffer can be returned on
// any thread, and after the context has ended.
#ifndef VG_CORE_TENSOR_BORROWED_H
#define VG_CORE_TENSOR_BORROWED_H

#include "core/tensor/array.h"

// The first member of the borrower's record.
typedef struct vg_borrowed {
    struct vg_borrow_list *list;
    struct vg_borrowed *previous, *next;
    vg_array array;
} vg_borrowed;

// Takes over an array that is not wrapped, and gives a zeroed record of `bytes`. NULL on failure.
void *vg_borrow(vg_context *ctx, const char *caller, vg_array array, size_t bytes);

// Ends the record's life.
void vg_borrowed_return(vg_borrowed *borrowed);

// Drops the arrays that have been returned, which only the context's thread may do.
void vg_collect_returned(vg_context *ctx);

// For the end of a context. If buffers are still borrowed, its data pool lives on until the last is returned.
void vg_hand_pool_to_borrowers(vg_context *ctx);

#endif
