// Finds a tensor's place in a list in constant time. A model may have tens of thousands, and searching the list
// for each of them would take longer than loading or updating them all.
#ifndef VG_NN_TENSOR_PLACES_H
#define VG_NN_TENSOR_PLACES_H

#include "core/context.h"

// A hash table by the tensors' slots. All zeros is empty, and has no room.
typedef struct vg_tensor_places {
    struct vg_tensor_place *cells;
    int64_t capacity;
} vg_tensor_places;

// An empty table with room for `count` tensors; all zeros on failure.
vg_tensor_places vg_places_allocate(vg_context *ctx, const char *caller, int64_t count);
void vg_places_free(vg_context *ctx, vg_tensor_places *places);

// Notes the tensor's place unless it has one already, and returns the one that it then has.
int64_t vg_places_add(const vg_tensor_places *places, vg_tensor tensor, int64_t place);

// -1 if the tensor was not added.
int64_t vg_places_find(const vg_tensor_places *places, vg_tensor tensor);

#endif
