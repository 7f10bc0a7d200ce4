// Layers large enough to be cut into blocks, chunks, ranges and slices: the algorithms agree, and each gives
// the same bits however many threads the cuts are made for. And the rule that picks Winograd.
#include <stdlib.h>
#include <string.h>

#include "tests/support/conv_problems.h"
#include "tests/support/support.h"

static const conv_problem layers[] = {
    {.batch = 1,
     .group_in = 16,
     .group_out = 24,
     .size = {13, 34, 50},
     .kernel = CUBE(3),
     .options.padding = CUBE(1)},
    {.batch = 3,
     .group_in = 130,
     .group_out = 72,
     .size = {3, 5, 6},
     .kernel = CUBE(3),
     .options.padding = CUBE(1)},
    {.batch = 2,
     .group_in = 20,
     .group_out = 40,
     .size = {9, 30, 33},
     .kernel = CUBE(3),
     .options = {.stride = CUBE(2), .padding = CUBE(1)}},
    {.batch = 2,
     .group_in = 6,
     .group_out = 5,
     .size = {8, 17, 19},
     .kernel = {1, 7, 5},
     .options = {.dilation = {1, 2, 1}, .groups = 7}},
    {.batch = 2,
     .group_in = 1,
     .group_out = 16,
     .size = {12, 20, 40},
     .kernel = CUBE(3),
     .options.padding = CUBE(1)},
    {.batch = 2, .group_in = 24, .group_out = 54, .size = {11, 21, 23}, .kernel = CUBE(1)},
    {.batch = 1, .group_in = 32, .group_out = 3, .size = {9, 30, 30}, .kernel = CUBE(1)},
    {.batch = 1, .group_in = 600, .group_out = 290, .size = {2, 10, 11}, .kernel = CUBE(1)},
    {.batch = 2,
     .group_in = 70,
     .group_out = 36,
     .size = {5, 9, 10},
     .kernel = CUBE(2),
     .options.stride = CUBE(2),
     .transposed = true},
    {.batch = 2,
     .group_in = 40,
     .group_out = 33,
     .size = {9, 21, 20},
     .kernel = {1, 2, 2},
     .options.stride = {2, 2, 3}},
};

static vg_context *open_cpu(const char *isa, int threads) {
    return vg_context_create(&(vg_context_options){.device = "cpu", .isa = isa, .threads = threads});
}

static void check_layer(vg_context *const contexts[], int count, conv_problem p, int families) {
    const vg_conv_algorithms choices[] = {direct, unfolding, winograd};
    vg_tensor exact[RESULTS], alone[RESULTS], shared[RESULTS];
    for (int choice = 0; choice < families; choice++) {
        solve_problem(contexts[0], &p, choices[choice], choice ? alone : exact);
        for (int i = 0; i < RESULTS && choice; i++)
            if (!(relative_error(alone[i], exact[i]) <=
                  (choice == 2 ? rounding_tolerance(p.dtype) : tolerance_of(&p))))
                fail_msg("layer %d, algorithms %d: result %d is off by %g", p.number, choice, i,
                         relative_error(alone[i], exact[i]));
        for (int other = 1; other < count; other++) {
            solve_problem(contexts[other], &p, choices[choice], shared);
            for (int i = 0; i < RESULTS; i++)
                if (relative_error(shared[i], (choice ? alone : exact)[i]) != 0)
                    fail_msg("layer %d, algorithms %d: result %d changes with %d threads", p.number, choice, i,
                             vg_thread_count(contexts[other]));
        }
    }
}

// On integers the direct kernels are exact, and the other exact algorithm confirms it. Other values show the
// order of the sums.
static void large_layers_agree_and_do_not_depend_on_the_threads(void **state) {
    (void)state;
    for (int index = 0; index < sweep_size(1, 99) && vg_available_isa(index); index++) {
        const char *isa = vg_available_isa(index);
        vg_context *contexts[] = {open_cpu(isa, 1), open_cpu(isa, 64), open_cpu(isa, 3)};
        for (int number = 0; number < sweep_size(1, 4) * COUNT_OF(layers); number++) {
            conv_problem p = layers[number % COUNT_OF(layers)];
            p.number = number, p.has_bias = true, p.integers = number / COUNT_OF(layers) % 2;
            p.dtype = number < 2 * COUNT_OF(layers) ? VG_F32 : VG_F64;
            p.options.groups += !p.options.groups;
            vg_scope scopes[COUNT_OF(contexts)];
            for (int i = 0; i < COUNT_OF(contexts); i++) scopes[i] = vg_scope_begin(contexts[i]);
            check_layer(contexts, sweep_size(2, COUNT_OF(contexts)), p, 3);
            for (int i = 0; i < COUNT_OF(contexts); i++) vg_scope_end(scopes[i]);
        }
        for (int i = 0; i < COUNT_OF(contexts); i++) expect_ok(contexts[i]), vg_context_destroy(contexts[i]);
    }
}

// Rows that are no whole vectors are written where they lie, over the start of the next row.
static void thin_products_are_right_for_every_width(void **state) {
    (void)state;
    for (int index = 0; vg_available_isa(index); index++) {
        vg_context *contexts[] = {open_cpu(vg_available_isa(index), 1), open_cpu(vg_available_isa(index), 7)};
        for (int width = 1; width < 132; width += sweep_size(11, 1)) {
            conv_problem p = {width,
                              width % 4 ? VG_F32 : VG_F64,
                              .has_bias = true,
                              .batch = 1,
                              .group_in = width % 2 ? 3 : width,
                              .group_out = width,
                              .size = {7, 31, 33},
                              .kernel = CUBE(1),
                              .options.groups = 1};
            vg_scope scopes[] = {vg_scope_begin(contexts[0]), vg_scope_begin(contexts[1])};
            check_layer(contexts, 2, p, 2);
            for (int i = 0; i < 2; i++) vg_scope_end(scopes[i]);
        }
        for (int i = 0; i < 2; i++) expect_ok(contexts[i]), vg_context_destroy(contexts[i]);
    }
}

static bool picks_winograd(vg_context *ctx, vg_dtype dtype, int64_t channels) {
    vg_tensor x = leaf(vg_zeros(ctx, dtype, VG_SHAPE(1, channels, 12, 12, 12)));
    vg_tensor y = vg_conv3d(x, vg_zeros(ctx, dtype, VG_SHAPE(32, channels, 3, 3, 3)), VG_NONE, NULL);
    return strstr(tape_text(y), "winograd3d");
}

static void the_rule_picks_winograd_where_it_pays_and_is_allowed(void **state) {
    (void)state;
    vg_context *ctx = open_cpu(NULL, 0);
    assert_true(picks_winograd(ctx, VG_F32, 32));
    assert_false(picks_winograd(ctx, VG_F32, 1));
    assert_false(picks_winograd(ctx, VG_F64, 32));
    assert_true(vg_set_winograd(ctx, false));
    assert_false(picks_winograd(ctx, VG_F32, 32));
    vg_set_conv_algorithms(ctx, winograd);
    assert_true(picks_winograd(ctx, VG_F32, 32));
    vg_set_conv_algorithms(ctx, (vg_conv_algorithms){0});
    assert_false(vg_set_winograd(ctx, true));
    vg_set_workspace_limit(ctx, 64 << 10);
    assert_false(picks_winograd(ctx, VG_F32, 32));
    vg_context_destroy(ctx);
}

// With any algorithm it reaches at least the outputs that read it, and no other sample.
static void a_nan_spreads_only_over_its_own_tiles(void **state) {
    (void)state;
    enum { SIDE = 20, VOXELS = SIDE * SIDE * SIDE };
    vg_context *ctx = open_cpu(NULL, 0);
    static double values[2 * VOXELS];
    values[(8 * SIDE + 8) * SIDE + 8] = NAN;
    vg_tensor x = tensor_of(ctx, VG_F32, VG_SHAPE(2, 1, SIDE, SIDE, SIDE), values, COUNT_OF(values));
    for (int rounds = 0; rounds < 2; rounds++) {
        vg_conv_options options = {.same_padding = true, .algorithms = rounds ? winograd : direct};
        vg_read(vg_conv3d(x, vg_full(ctx, VG_F32, VG_SHAPE(1, 1, 3, 3, 3), 1), VG_NONE, &options), VG_F64,
                values, COUNT_OF(values));
        for (int i = 0; i < COUNT_OF(values); i++) {
            int distance =
                (int)fmax(fmax(abs(i / SIDE / SIDE - 8), abs(i / SIDE % SIDE - 8)), abs(i % SIDE - 8));
            if (distance <= 1) assert_true(isnan(values[i]));
            if (distance > (rounds ? 4 : 1)) assert_true(values[i] == 0);
        }
    }
    vg_context_destroy(ctx);
}

// The other voxels are 0, and so is every output outside the kernel, but for the outlier's rounding errors.
static void an_outlier_moves_its_tiles_by_a_bounded_share(void **state) {
    (void)state;
    enum { SIDE = 14, VOXELS = SIDE * SIDE * SIDE, CHANNELS = 32 };
    static float outputs[CHANNELS * VOXELS];
    vg_context *ctx = open_cpu(NULL, 0);
    vg_tensor weight = vg_rand(ctx, VG_F32, VG_SHAPE(CHANNELS, CHANNELS, 3, 3, 3), -0.04, 0.04);
    const double outlier = 1e8, bound = 1e-5 * outlier * 0.04;
    double largest = 0;
    for (int at = 5; at < 9; at++) // each place within a tile
        for (int rounds = 0; rounds < 2; rounds++) {
            static double inputs[CHANNELS * VOXELS];
            memset(inputs, 0, sizeof inputs);
            inputs[(at * SIDE + at) * SIDE + at] = outlier;
            vg_set_winograd(ctx, rounds);
            vg_conv_options options = {.same_padding = true,
                                       .algorithms = rounds ? winograd : (vg_conv_algorithms){0}};
            vg_tensor x =
                tensor_of(ctx, VG_F32, VG_SHAPE(1, CHANNELS, SIDE, SIDE, SIDE), inputs, COUNT_OF(inputs));
            assert_true(vg_read(vg_conv3d(x, weight, VG_NONE, &options), VG_F32, outputs, COUNT_OF(outputs)));
            for (int i = 0; i < COUNT_OF(outputs); i++) {
                int distance = (int)fmax(fmax(abs(i / SIDE / SIDE % SIDE - at), abs(i / SIDE % SIDE - at)),
                                         abs(i % SIDE - at));
                if (distance > 1) largest = fmax(largest, fabsf(outputs[i]));
                if (distance > (rounds ? 4 : 1)) assert_true(outputs[i] == 0);
            }
        }
    print_message("outputs outside the kernel move by up to %g\n", largest);
    assert_true(largest > 0 && largest <= bound);
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_layers_agree_and_do_not_depend_on_the_threads),
        cmocka_unit_test(thin_products_are_right_for_every_width),
        cmocka_unit_test(the_rule_picks_winograd_where_it_pays_and_is_allowed),
        cmocka_unit_test(a_nan_spreads_only_over_its_own_tiles),
        cmocka_unit_test(an_outlier_moves_its_tiles_by_a_bounded_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
