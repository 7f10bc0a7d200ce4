// Draws convolutions at random and compares every algorithm, on every instruction set, with the reference.
// A failure prints VG_TEST_CASE=n, which runs that case alone.
#include <stdlib.h>

#include "tests/support/conv_problems.h"
#include "tests/support/support.h"

enum { MOST_BACKENDS = 8, MOST_PRODUCTS = 30000000 };

static const char *const result_names[RESULTS] = {"output", "input gradient", "weight gradient",
                                                  "bias gradient"};

static const vg_conv_algorithms *const choices[] = {&direct, &unfolding, &winograd,
                                                    &(const vg_conv_algorithms){0}};

static void compare(vg_context *ctx, const conv_problem *p, int choice, const vg_tensor expected[RESULTS]) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor actual[RESULTS];
    solve_problem(ctx, p, *choices[choice], actual);
    if (!vg_ok(ctx)) print_problem(p);
    for (int i = 0; i < RESULTS; i++) {
        double error = relative_error(actual[i], expected[i]);
        bool may_round = choices[choice] != &direct && choices[choice] != &unfolding;
        if (error <= (may_round ? rounding_tolerance(p->dtype) : tolerance_of(p))) continue;
        print_problem(p);
        fail_msg("the %s is off by %g on %s with algorithm set %d", result_names[i], error, vg_isa_name(ctx),
                 choice);
    }
    vg_scope_end(scope);
}

static void every_algorithm_agrees_with_the_reference(void **state) {
    (void)state;
    vg_context *contexts[MOST_BACKENDS];
    int count = 0;
    while (count < MOST_BACKENDS && (contexts[count] = open_backend(count))) count++;
    assert_true(count >= 2);
    const char *only = getenv("VG_TEST_CASE");
    int first = only ? (int)strtol(only, NULL, 10) : 0, end = only ? first + 1 : sweep_size(200, 6000);
    for (int number = first; number < end; number++) {
        conv_problem p = draw_problem(number, MOST_PRODUCTS, false);
        vg_scope scope = vg_scope_begin(contexts[0]);
        vg_tensor expected[RESULTS];
        solve_problem(contexts[0], &p, unfolding, expected);
        for (int backend = 1; backend < count; backend++)
            for (int choice = 0; choice < COUNT_OF(choices); choice++)
                compare(contexts[backend], &p, choice, expected);
        vg_scope_end(scope);
    }
    for (int backend = 0; backend < count; backend++) vg_context_destroy(contexts[backend]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_algorithm_agrees_with_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
