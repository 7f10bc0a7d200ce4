// How much memory a context takes, and from where.
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/support/support.h"

typedef struct borrow_list {
    int64_t blocks, requests, refuse_from;
    size_t bytes;
} borrow_list;

static void *allocate(void *user, size_t bytes) {
    borrow_list *book = user;
    if (book->requests++ >= book->refuse_from) return NULL;
    book->blocks++;
    book->bytes += bytes;
    return aligned_alloc(64, (bytes + 63) / 64 * 64);
}

static void release(void *user, void *block, size_t bytes) {
    borrow_list *book = user;
    book->blocks--;
    book->bytes -= bytes;
    free(block);
}

static double train_step(vg_module *model, vg_optimizer *optimizer, vg_context *ctx, vg_shape images) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor loss = vg_mean(vg_abs(vg_forward(model, vg_randn(ctx, VG_F32, images))));
    vg_backward(loss);
    vg_optimizer_step(optimizer);
    double value = vg_item(loss);
    vg_scope_end(scope);
    return value;
}

static double first_loss(vg_context *ctx, int64_t side) {
    vg_seed(ctx, 0);
    vg_module *model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 4, .levels = 2});
    vg_optimizer *optimizer = vg_sgd(ctx, vg_parameters(model), 0.1, NULL);
    double loss = train_step(model, optimizer, ctx, VG_SHAPE(1, 1, side, side, side));
    vg_optimizer_destroy(optimizer);
    vg_module_destroy(model);
    return loss;
}

static void the_callers_allocator_gives_and_gets_back_all_pool_memory(void **state) {
    (void)state;
    vg_context *plain = vg_context_create(&(vg_context_options){.device = "cpu"});
    double usual = first_loss(plain, 24);
    vg_context_destroy(plain);
    int64_t allowed = 0;
    for (bool refused = true; refused; allowed++) {
        borrow_list book = {.refuse_from = allowed};
        vg_context *ctx = vg_context_create(
            &(vg_context_options){.device = "cpu", .allocator = {allocate, release, .user = &book}});
        double loss = first_loss(ctx, 24);
        refused = book.requests > allowed;
        if (refused)
            expect_error(ctx, VG_ERROR_MEMORY, "out of memory");
        else
            expect_near(loss, usual, 0);
        vg_context_destroy(ctx);
        assert_true(book.blocks == 0 && book.bytes == 0);
    }
    assert_true(allowed > 2);
    vg_context *half = vg_context_create(&(vg_context_options){.allocator.allocate = allocate});
    expect_error(half, VG_ERROR_ARGUMENT, "both of its functions");
    vg_context_destroy(half);
}

static void a_limit_is_never_exceeded_and_nearly_all_of_it_can_be_used(void **state) {
    (void)state;
    enum { LIMIT = 16 << 20 };
    vg_context *ctx =
        vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1, .memory_limit = LIMIT});
    double usual = first_loss(ctx, 16);
    expect_near(first_loss(ctx, 96), NAN, 0);
    assert_in_range(vg_memory_statistics(ctx).reserved_bytes, 1, LIMIT);
    expect_error(ctx, VG_ERROR_MEMORY, "out of memory", "a limit of 16777216");
    expect_near(first_loss(ctx, 16), usual, 0);
    assert_true(vg_is_valid(vg_zeros(ctx, VG_U8, VG_SHAPE(LIMIT / 10 * 9))));
    assert_in_range(vg_memory_statistics(ctx).reserved_bytes, 1, LIMIT);
    vg_context_destroy(ctx);
}

static int64_t resident_bytes(void) {
    char line[128] = "", *rest;
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(line, sizeof line, file));
    fclose(file);
    strtoll(line, &rest, 10);
    return strtoll(rest, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void memory_is_flat_while_the_shapes_keep_changing(void **state) {
    (void)state;
    // Else the first byte touched in a reserved huge page would count as 2 MiB of growth.
    prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L);
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 1});
    vg_module *model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 4, .levels = 2});
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 1e-3, 0, NULL);
    train_step(model, optimizer, ctx, VG_SHAPE(2, 1, 16, 16, 16));
    vg_rng rng = {.seed = 1};
    vg_memory_stats early = {0};
    int64_t early_resident = 0;
    for (int step = 0, steps = sweep_size(400, 10000); step < steps; step++) {
        vg_shape shape = VG_SHAPE(vg_rng_int(&rng, 1, 3), 1, 0, 0, 0);
        for (int axis = 2; axis < 5; axis++) shape.dims[axis] = 2 * vg_rng_int(&rng, 2, 9);
        assert_true(isfinite(train_step(model, optimizer, ctx, shape)));
        if (step != steps / 10) continue;
        early = vg_memory_statistics(ctx);
        early_resident = resident_bytes();
    }
    vg_memory_stats late = vg_memory_statistics(ctx);
    assert_true(late.used_bytes == early.used_bytes && late.reserved_bytes == early.reserved_bytes);
    assert_true(resident_bytes() < early_resident + (2 << 20));
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_callers_allocator_gives_and_gets_back_all_pool_memory),
        cmocka_unit_test(a_limit_is_never_exceeded_and_nearly_all_of_it_can_be_used),
        cmocka_unit_test(memory_is_flat_while_the_shapes_keep_changing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
