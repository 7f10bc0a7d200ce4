// Uploads on the copy stream: that they arrive in order, and that they wait for no more than they must.
#include "kernels/cuda/driver/nvidia.h"
#include "tests/support/stand_in/attach.h"
#include "tests/support/support.h"

static const stand_in_controls *driver;

// Enough f32 values to take the copy stream, and more uploads than it has transit buffers.
enum { LARGE = 1 << 15, UPLOADS = 20 };

static void close_and_expect_no_leak(vg_context *ctx) {
    vg_context_destroy(ctx);
    stand_in_counters left = driver->counters();
    assert_int_equal(left.live_allocations + left.live_host_allocations + left.live_streams + left.live_events,
                     0);
}

// The upload's block goes back to the pool while the kernel that reads it is still queued.
static vg_tensor sum_of_upload(vg_context *ctx, double value) {
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(LARGE), value), sum = vg_sum(x);
    vg_release(x);
    return sum;
}

static void uploads_into_reused_memory_keep_their_order_with_kernels(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(NULL);
    vg_tensor sums[UPLOADS];
    int64_t waits = driver->counters().stream_waits;
    for (int i = 0; i < UPLOADS; i++) sums[i] = sum_of_upload(ctx, i);
    assert_int_equal(driver->counters().stream_waits, waits);
    assert_int_equal(driver->counters().live_streams, 2);
    for (int i = 0; i < UPLOADS; i++) expect_values(sums[i], 0, VALUES(i * LARGE));
    close_and_expect_no_leak(ctx);
}

static void an_upload_larger_than_a_transit_buffer_arrives_whole(void **state) {
    (void)state;
    enum { COUNT = (9 << 20) / sizeof(double) };
    vg_context *ctx = vg_context_create(NULL);
    vg_tensor x = vg_randn(ctx, VG_F64, VG_SHAPE(COUNT));
    double *sent = values_of(x), sum = 0;
    for (int64_t i = 0; i < COUNT; i++) sum += sent[i];
    expect_values(vg_sum(x), 1e-6, VALUES(sum));
    assert_int_equal(driver->counters().live_streams, 2);
    free(sent);
    close_and_expect_no_leak(ctx);
}

static void the_next_steps_batch_does_not_wait_for_this_steps_kernels(void **state) {
    (void)state;
    setenv("STAND_IN_DRY", "1", 1);
    vg_context *ctx = vg_context_create(NULL);
    vg_module *model = vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 4, .levels = 2});
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), 1e-2, 0, NULL);
    stand_in_counters start = driver->counters();
    int64_t queued_before_last_step = 0;
    for (int step = 0; step < UPLOADS; step++) {
        int64_t queued = driver->counters().launches - start.launches;
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor logits = vg_forward(model, vg_zeros(ctx, VG_F32, VG_SHAPE(2, 1, 64, 64, 64)));
        driver->finish_last_upload();
        // The first step's last upload is a small weight, which stays on the compute stream.
        if (step > 1)
            assert_true(driver->counters().launches_run - start.launches_run <= queued_before_last_step);
        vg_tensor labels = vg_zeros(ctx, VG_I64, VG_SHAPE(2, 64, 64, 64));
        vg_backward(vg_cross_entropy(logits, labels, NULL));
        vg_optimizer_step(optimizer);
        vg_scope_end(scope);
        queued_before_last_step = queued;
    }
    expect_ok(ctx);
    close_and_expect_no_leak(ctx);
    unsetenv("STAND_IN_DRY");
}

static void transit_buffers_give_way_when_memory_is_short(void **state) {
    (void)state;
    enum { LIMIT = 96 << 20 };
    setenv("STAND_IN_DRY", "1", 1);
    for (int is_own_limit = 0; is_own_limit <= 1; is_own_limit++) {
        driver->limit_memory(is_own_limit ? -1 : LIMIT);
        vg_context *ctx =
            vg_context_create(&(vg_context_options){.device_memory_limit = is_own_limit ? LIMIT : 0});
        for (int i = 0; i < UPLOADS; i++) sum_of_upload(ctx, i);
        assert_in_range(driver->counters().live_bytes, 32 << 20, LIMIT);
        vg_sum(vg_zeros(ctx, VG_F32, VG_SHAPE((90 << 20) / sizeof(float))));
        assert_true(vg_synchronize(ctx) && driver->counters().live_bytes <= LIMIT);
        close_and_expect_no_leak(ctx);
    }
    unsetenv("STAND_IN_DRY");
}

static void an_upload_that_failed_at_any_call_can_be_repeated(void **state) {
    (void)state;
    bool failed = true;
    for (int nth = 1; failed; nth++) {
        vg_context *ctx = vg_context_create(NULL);
        driver->fail_call(nth, VG_CU_ERROR_INVALID_VALUE);
        failed = !vg_is_valid(sum_of_upload(ctx, 1));
        driver->fail_call(0, VG_CU_SUCCESS);
        assert_true(failed == !vg_ok(ctx));
        vg_clear_error(ctx);
        expect_values(sum_of_upload(ctx, 2), 0, VALUES(2 * LARGE));
        close_and_expect_no_leak(ctx);
    }
}

int main(void) {
    driver = attach_stand_in();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uploads_into_reused_memory_keep_their_order_with_kernels),
        cmocka_unit_test(an_upload_larger_than_a_transit_buffer_arrives_whole),
        cmocka_unit_test(the_next_steps_batch_does_not_wait_for_this_steps_kernels),
        cmocka_unit_test(transit_buffers_give_way_when_memory_is_short),
        cmocka_unit_test(an_upload_that_failed_at_any_call_can_be_repeated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
