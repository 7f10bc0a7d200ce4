#include "nn/tensor_places.h"

typedef struct vg_tensor_place {
    vg_tensor tensor;
    int64_t number; // its place plus 1, or 0 in an empty cell
} vg_tensor_place;

// At most half of the cells are taken, so a search soon meets an empty one.
vg_tensor_places vg_places_allocate(vg_context *ctx, const char *caller, int64_t count) {
    int64_t capacity = 2;
    while (capacity < 2 * count) capacity *= 2;
    vg_tensor_place *cells = vg_take_record(ctx, capacity * (int64_t)sizeof *cells, caller);
    return (vg_tensor_places){cells, cells ? capacity : 0};
}

void vg_places_free(vg_context *ctx, vg_tensor_places *places) {
    vg_give_record(ctx, places->cells, places->capacity * (int64_t)sizeof *places->cells);
    *places = (vg_tensor_places){0};
}

static bool is_same(vg_tensor one, vg_tensor other) {
    return one.context == other.context && one.slot == other.slot && one.generation == other.generation;
}

// The cell that has the tensor, or else the empty one where it would go.
static vg_tensor_place *cell_of(const vg_tensor_places *places, vg_tensor tensor) {
    for (uint64_t at = (uint64_t)tensor.slot * 0x9E3779B97F4A7C15U >> 32;; at++) {
        vg_tensor_place *cell = &places->cells[at & (uint64_t)(places->capacity - 1)];
        if (!cell->number || is_same(cell->tensor, tensor)) return cell;
    }
}

int64_t vg_places_add(const vg_tensor_places *places, vg_tensor tensor, int64_t place) {
    if (!places->cells) return place;
    vg_tensor_place *cell = cell_of(places, tensor);
    if (!cell->number) *cell = (vg_tensor_place){tensor, place + 1};
    return cell->number - 1;
}

int64_t vg_places_find(const vg_tensor_places *places, vg_tensor tensor) {
    return places->cells ? cell_of(places, tensor)->number - 1 : -1;
}
