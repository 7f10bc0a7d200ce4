// The tree of a pool's free ranges, against a plain map of which bytes are free.
#include <string.h>

#include "core/holes.h"
#include "tests/support/support.h"

enum { SEGMENTS = 3, SEGMENT_BYTES = 700, BYTES = SEGMENTS * SEGMENT_BYTES, BLOCKS = 400 };

// The segments touch in memory, but are numbered against the order of their addresses.
static char memory[BYTES];

static vg_pool_range range_at(char *start, int64_t bytes) {
    return (vg_pool_range){start, bytes, SEGMENTS - 1 - (int)(start - memory) / SEGMENT_BYTES};
}

static vg_pool_range segment_range(int segment) {
    return range_at(memory + (SEGMENTS - 1 - segment) * SEGMENT_BYTES, SEGMENT_BYTES);
}

// A byte of `memory` is 1 while it is taken.
static char *first_fit(int64_t bytes) {
    for (int segment = 0; segment < SEGMENTS; segment++) {
        char *start = segment_range(segment).start;
        for (int64_t i = 0, run = 0; i < SEGMENT_BYTES; i++)
            if ((run = start[i] ? 0 : run + 1) == bytes) return start + i + 1 - bytes;
    }
    return NULL;
}

static void the_first_hole_that_fits_is_taken_and_neighbours_join(void **state) {
    (void)state;
    enum { STEPS = 20000 };
    vg_holes holes = {0};
    assert_null(vg_holes_take(&holes, 1));
    assert_true(vg_holes_reserve(&holes, BLOCKS + SEGMENTS));
    for (int segment = 0; segment < SEGMENTS; segment++) vg_holes_add(&holes, segment_range(segment));
    vg_pool_range blocks[BLOCKS] = {0};
    vg_rng rng = {.seed = 5};
    for (int step = 0; step < STEPS + BLOCKS; step++) {
        vg_pool_range *block = &blocks[step < STEPS ? vg_rng_int(&rng, 0, BLOCKS) : step - STEPS];
        if (block->start) {
            assert_false(vg_holes_remove(&holes, segment_range(block->segment)));
            memset(block->start, 0, (size_t)block->bytes);
            vg_holes_add(&holes, *block);
            block->start = NULL;
        } else if (step < STEPS) {
            const int64_t bytes = vg_rng_int(&rng, 1, 20);
            char *start = vg_holes_take(&holes, bytes);
            assert_ptr_equal(start, first_fit(bytes));
            if (start) *block = range_at(memset(start, 1, (size_t)bytes), bytes);
        }
    }
    for (int segment = 0; segment < SEGMENTS; segment++)
        assert_true(vg_holes_remove(&holes, segment_range(segment)));
    assert_null(vg_holes_take(&holes, 1));
    vg_holes_free(&holes);
}

// A tree that lost its balance would recurse as deep as there are holes, and overflow the stack.
static void holes_that_come_in_order_keep_the_tree_shallow(void **state) {
    (void)state;
    enum { HOLES = 1 << 18 };
    static char room[2 * HOLES];
    vg_holes holes = {0};
    assert_true(vg_holes_reserve(&holes, HOLES));
    for (int i = 0; i < HOLES; i++) vg_holes_add(&holes, (vg_pool_range){room + 2 * i, 1, 0});
    assert_null(vg_holes_take(&holes, 2));
    for (int i = HOLES - 1; i >= 0; i--) vg_holes_add(&holes, (vg_pool_range){room + 2 * i + 1, 1, 0});
    assert_ptr_equal(vg_holes_take(&holes, sizeof room), room);
    vg_holes_free(&holes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_hole_that_fits_is_taken_and_neighbours_join),
        cmocka_unit_test(holes_that_come_in_order_keep_the_tree_shallow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
