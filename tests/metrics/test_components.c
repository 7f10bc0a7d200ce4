// Connected components: holes, and the largest piece of each class.
#include <string.h>

#include "metrics/components.h"
#include "tests/support/support.h"

enum { MOST_VOXELS = 6 * 7 * 21 };

typedef struct volume {
    int64_t size[3];
    int count;
    uint8_t voxels[MOST_VOXELS];
} volume;

// Values repeat along a row, so that there are runs of every length.
static volume random_volume(int trial, int classes) {
    vg_rng rng = {.seed = (uint64_t)trial};
    volume made = {.size = {1 + trial % 6, 1 + trial / 2 % 7, 1 + trial * 5 % 21}};
    made.count = (int)(made.size[0] * made.size[1] * made.size[2]);
    double density = vg_rng_uniform(&rng), repeats = trial % 3 * 0.45;
    for (int i = 0; i < made.count; i++)
        if (i > 0 && vg_rng_uniform(&rng) < repeats)
            made.voxels[i] = made.voxels[i - 1];
        else if (vg_rng_uniform(&rng) < density)
            made.voxels[i] = (uint8_t)(1 + vg_rng_uniform(&rng) * (classes - 1));
    return made;
}

// Names each voxel's component by its first voxel, by passing the lowest name on until nothing changes.
static void name_components(const volume *of, bool diagonals, bool foreground_as_one, int *names) {
    int depth = (int)of->size[0], height = (int)of->size[1], width = (int)of->size[2];
    for (int i = 0; i < of->count; i++) names[i] = i;
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = 0; i < of->count; i++)
            for (int step = 0; step < 27; step++) {
                int dz = step / 9 - 1, dy = step / 3 % 3 - 1, dx = step % 3 - 1;
                int z = i / width / height + dz, y = i / width % height + dy, x = i % width + dx;
                if (z < 0 || z >= depth || y < 0 || y >= height || x < 0 || x >= width) continue;
                if (!diagonals && dz * dz + dy * dy + dx * dx > 1) continue;
                int j = (z * height + y) * width + x, a = of->voxels[i], b = of->voxels[j];
                if ((a != b && !(foreground_as_one && a && b)) || names[j] >= names[i]) continue;
                names[i] = names[j];
                changed = true;
            }
    }
}

static void a_cavity_is_filled_unless_it_opens_through_a_face(void **state) {
    const int64_t size[3] = {3, 3, 3};
    uint8_t cube[27];
    memset(cube, 1, sizeof cube);
    cube[13] = cube[0] = cube[1] = 0; // the middle, a corner and the middle of an edge
    assert_true(vg_fill_holes(*state, "test", cube, size));
    assert_true(cube[13] == 1 && cube[0] == 0 && cube[1] == 0);
    cube[13] = cube[4] = 0; // the middle of a face
    assert_true(vg_fill_holes(*state, "test", cube, size));
    assert_true(cube[13] == 0 && cube[4] == 0);
}

static void holes_agree_with_a_flood_of_the_zeros(void **state) {
    int filled = 0;
    for (int trial = 0; trial < sweep_size(1500, 30000); trial++) {
        volume mask = random_volume(trial, 2), expected = mask;
        int names[MOST_VOXELS];
        bool is_open[MOST_VOXELS] = {0};
        name_components(&mask, false, false, names);
        for (int i = 0; i < mask.count; i++)
            for (int64_t axis = 2, rest = i; axis >= 0; rest /= mask.size[axis--])
                is_open[names[i]] |= rest % mask.size[axis] == 0 || (rest + 1) % mask.size[axis] == 0;
        for (int i = 0; i < mask.count; i++)
            if (!mask.voxels[i] && !is_open[names[i]]) expected.voxels[i] = 1, filled++;
        assert_true(vg_fill_holes(*state, "test", mask.voxels, mask.size));
        if (memcmp(mask.voxels, expected.voxels, MOST_VOXELS) != 0) fail_msg("trial %d", trial);
    }
    assert_true(filled > 100);
}

static void expect_kept(vg_tensor mask, bool foreground_as_one, const uint8_t *expected) {
    uint8_t kept[MOST_VOXELS];
    vg_tensor result =
        vg_keep_largest_components(mask, &(vg_component_options){.foreground_as_one = foreground_as_one});
    assert_true(vg_dtype_of(result) == VG_U8 && vg_shape_equal(vg_shape_of(result), vg_shape_of(mask)));
    assert_true(vg_read(result, VG_U8, kept, vg_numel(mask)));
    assert_memory_equal(kept, expected, (size_t)vg_numel(mask));
}

static void each_class_keeps_its_largest_component_and_the_first_of_equals(void **state) {
    vg_tensor mask = tensor_of(*state, VG_F32, VG_SHAPE(1, 2, 6), VALUES(1, 0, 2, 1, 0, 2, 0, 0, 0, 0, 1, 0));
    expect_kept(mask, false, (uint8_t[]){0, 0, 2, 1, 0, 0, 0, 0, 0, 0, 1, 0});
    expect_kept(mask, true, (uint8_t[]){0, 0, 2, 1, 0, 2, 0, 0, 0, 0, 1, 0});
}

static void largest_components_agree_with_a_flood_of_each_class(void **state) {
    for (int trial = 0; trial < sweep_size(300, 6000); trial++) {
        volume mask = random_volume(trial, 2 + trial % 5 * 2), expected = mask;
        bool as_one = trial % 4 == 3;
        int names[MOST_VOXELS], sizes[MOST_VOXELS] = {0};
        name_components(&mask, true, as_one, names);
        for (int i = 0; i < mask.count; i++) sizes[names[i]]++;
        for (int i = 0; i < mask.count; i++)
            for (int j = 0; j < mask.count; j++)
                if (mask.voxels[j] && (as_one || mask.voxels[j] == mask.voxels[i]) &&
                    sizes[j] + (j < names[i]) > sizes[names[i]])
                    expected.voxels[i] = 0;
        expect_kept(vg_from_data(*state, VG_U8, vg_shape_from(3, mask.size), mask.voxels), as_one,
                    expected.voxels);
    }
}

static void the_mask_is_left_as_it_was_and_must_be_a_volume_of_classes(void **state) {
    vg_context *ctx = *state;
    uint8_t values[4] = {1, 0, 1, 1};
    vg_tensor mask = vg_from_data(ctx, VG_U8, VG_SHAPE(1, 1, 4), values);
    assert_int_equal(vg_numel(vg_keep_largest_components(mask, NULL)), 4);
    assert_true(vg_read(mask, VG_U8, values, 4) && values[0] == 1);
    assert_int_equal(vg_numel(vg_keep_largest_components(vg_zeros(ctx, VG_U8, VG_SHAPE(2, 0, 3)), NULL)), 0);
    assert_true(vg_ok(ctx));

    vg_keep_largest_components(vg_reshape(mask, VG_SHAPE(2, 2)), NULL);
    expect_error(ctx, VG_ERROR_SHAPE, "must be [D,H,W], but is [2,2]");
    vg_keep_largest_components(tensor_of(ctx, VG_F32, VG_SHAPE(1, 1, 2), VALUES(1, 0.5)), NULL);
    expect_error(ctx, VG_ERROR_FORMAT, "label 0.5 at x=1 y=0 z=0 is not a whole number");
    vg_keep_largest_components(mask, &(vg_component_options){.reserved = {1}});
    expect_error(ctx, VG_ERROR_ARGUMENT, "reserved");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_cavity_is_filled_unless_it_opens_through_a_face),
        CONTEXT_TEST(holes_agree_with_a_flood_of_the_zeros),
        CONTEXT_TEST(each_class_keeps_its_largest_component_and_the_first_of_equals),
        CONTEXT_TEST(largest_components_agree_with_a_flood_of_each_class),
        CONTEXT_TEST(the_mask_is_left_as_it_was_and_must_be_a_volume_of_classes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
