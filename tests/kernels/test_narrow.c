// The kernels for layers with few channels, also on layers where the rule would prefer another.
#include <string.h>

#include "kernels/cpu/conv/narrow/blocking.h"
#include "tests/support/conv_problems.h"
#include "tests/support/files.h"

// What the layers have reached.
static struct {
    int winograd, partials, backwards, read_phases, write_phases, lattices, groups, boxes[3];
} seen;

static vg_fit fit_if_possible(const vg_context *ctx, const vg_call *call) {
    vg_narrow_blocking b;
    if (!vg_block_narrow(ctx, call, call->forced_algorithm == VG_CONV_WINOGRAD3D, &b)) return VG_FIT_NONE;
    vg_spread_narrow(&b, ctx->thread_count);
    seen.winograd += b.points > 1, seen.partials += b.partials > 1, seen.backwards += b.backwards;
    seen.groups += b.groups.size > 1 && b.groups.count > 1;
    for (int axis = 0; axis < 3; axis++) {
        const vg_narrow_axis *a = &b.axes[axis];
        seen.read_phases += a->read_phases > 1, seen.write_phases += a->write_phases > 1;
        seen.lattices += a->lattices > 1, seen.boxes[axis] += a->boxes.count > 1;
    }
    return VG_FIT_POOR;
}

// If an algorithm is forced, this context takes the narrow row wherever that can run.
static vg_context *open_narrow(const char *isa, int threads) {
    static vg_kernel_row rows[2 * VG_KERNEL_COUNT];
    static const vg_backend eager = {"cpu", .rows = rows};
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .isa = isa, .threads = threads});
    for (int i = 0; vg_cpu_backend.rows[i].name; i++) {
        rows[i] = vg_cpu_backend.rows[i];
        if (strstr(rows[i].name, "narrow")) rows[i].fit = fit_if_possible;
    }
    ctx->backend = &eager;
    return ctx;
}

// Lines are long enough for whole vectors, and some for several boxes.
static conv_problem draw_narrow_problem(int number) {
    vg_rng rng = {.seed = 18, .stream = (uint64_t)number};
    conv_problem p = {number,
                      VG_F32,
                      .transposed = number % 3 == 2,
                      .has_bias = number % 4 > 0,
                      .integers = number % 2,
                      .batch = PICK(&rng, 1, 1, 2)};
    p.options.groups = PICK(&rng, 1, 1, 1, 2, 19);
    p.group_in = p.options.groups > 2 ? 1 : PICK(&rng, 1, 2, 3, 4, 5, 8, 9);
    p.group_out = p.options.groups > 2 ? 1 : PICK(&rng, 1, 2, 3, 4, 5, 6, 7, 8, 13);
    for (int axis = 0; axis < 3; axis++) {
        p.kernel[axis] = PICK(&rng, 1, 2, 3, 3, 3, 4, 5);
        p.options.stride[axis] = PICK(&rng, 1, 1, 1, 2, 3);
        p.options.dilation[axis] = PICK(&rng, 1, 1, 1, 2, 3);
        const int64_t reach = (p.kernel[axis] - 1) * p.options.dilation[axis];
        p.options.padding[axis] = PICK(&rng, 0, reach / 2, reach / 2, reach + 1);
        p.size[axis] = vg_rng_int(&rng, 1, axis == 2 ? 45 : 7);
        if (number % 16 == 5 * axis) p.size[axis] = axis == 2 ? 530 : 70;
        const int64_t margin = 2 * p.options.padding[axis] - reach;
        p.size[axis] += vg_max(0, p.transposed ? margin : -margin);
        if (p.transposed) p.options.output_padding[axis] = vg_rng_int(&rng, 0, p.options.stride[axis]);
    }
    return p;
}

static void check_problem(vg_context *const contexts[2], const conv_problem *p) {
    vg_tensor expected[RESULTS], alone[RESULTS], shared[RESULTS];
    solve_problem(contexts[0], p, unfolding, expected);
    for (int rounds = 0; rounds < 2; rounds++) {
        vg_conv_algorithms algorithms = rounds ? winograd : direct;
        algorithms.weight_grad = VG_CONV_AUTO;
        solve_problem(contexts[0], p, algorithms, alone);
        solve_problem(contexts[1], p, algorithms, shared);
        for (int i = OUTPUT; i <= INPUT_GRAD; i++) {
            double error = relative_error(alone[i], expected[i]), change = relative_error(shared[i], alone[i]);
            if (error <= (rounds ? rounding_tolerance(VG_F32) : tolerance_of(p)) && change == 0) continue;
            print_problem(p);
            fail_msg("on %s%s, result %d is off by %g, and changes by %g with the threads",
                     vg_isa_name(contexts[0]), rounds ? " with Winograd" : "", i, error, change);
        }
    }
}

static void they_agree_with_unfolding_and_do_not_depend_on_the_threads(void **state) {
    (void)state;
    const int count = sweep_size(16, 600);
    for (int index = 0; vg_available_isa(index); index++) {
        vg_context *contexts[] = {open_narrow(vg_available_isa(index), 1),
                                  open_narrow(vg_available_isa(index), 3)};
        for (int number = index * count; number < (index + 1) * count; number++) {
            const conv_problem p = draw_narrow_problem(number);
            vg_scope scopes[] = {vg_scope_begin(contexts[0]), vg_scope_begin(contexts[1])};
            check_problem(contexts, &p);
            for (int i = 0; i < 2; i++) vg_scope_end(scopes[i]);
        }
        for (int i = 0; i < 2; i++) expect_ok(contexts[i]), vg_context_destroy(contexts[i]);
    }
    assert_true(seen.winograd && seen.partials && seen.backwards && seen.read_phases && seen.write_phases);
    assert_true(seen.lattices && seen.groups && seen.boxes[0] && seen.boxes[1] && seen.boxes[2]);
}

// The input is a norm with its activation beside a stored part, and its gradient is written as two parts.
static void they_give_the_same_bits_with_and_without_fusion(void **state) {
    (void)state;
    for (int index = 0; vg_available_isa(index / 2); index++) {
        vg_context *contexts[2];
        vg_tensor results[2][2];
        for (int i = 0; i < 2; i++) {
            vg_context *ctx = contexts[i] = open_narrow(vg_available_isa(index / 2), 2);
            if (i) ctx->fusion_rules = NULL;
            vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(2, 5, 5, 4, 21)));
            vg_tensor parts[] = {
                vg_leaky_relu(vg_instance_norm(as_conv_output(x), VG_NONE, VG_NONE, NULL), 0.1),
                as_conv_output(vg_slice(x, 1, 0, 2, 1))};
            results[i][0] = vg_conv3d(
                vg_cat(ctx, parts, 2, 1), vg_randn(ctx, VG_F32, VG_SHAPE(3, 7, 3, 3, 3)), VG_NONE,
                &(vg_conv_options){.same_padding = true, .algorithms = index % 2 ? winograd : direct});
            vg_backward_from(results[i][0], vg_detach(results[i][0]), NULL);
            results[i][1] = vg_grad(x);
        }
        for (int i = 0; i < 2; i++) expect_identical(results[0][i], results[1][i]);
        for (int i = 0; i < 2; i++) expect_ok(contexts[i]), vg_context_destroy(contexts[i]);
    }
}

static bool picks(vg_context *ctx, const char *row, int64_t channels) {
    vg_set_profile(ctx, true);
    vg_conv3d(vg_zeros(ctx, VG_F32, VG_SHAPE(1, channels, 8, 8, 64)),
              vg_zeros(ctx, VG_F32, VG_SHAPE(channels, channels, 3, 3, 3)), VG_NONE,
              &(vg_conv_options){.same_padding = true});
    return strstr(profile_text(ctx), row);
}

static void the_rule_picks_them_for_few_channels(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu"});
    assert_true(picks(ctx, "narrow", 2));
    assert_false(picks(ctx, "narrow", 32));
    vg_set_winograd(ctx, false);
    assert_true(picks(ctx, "direct3d_narrow", 3));
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(they_agree_with_unfolding_and_do_not_depend_on_the_threads),
        cmocka_unit_test(they_give_the_same_bits_with_and_without_fusion),
        cmocka_unit_test(the_rule_picks_them_for_few_channels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
