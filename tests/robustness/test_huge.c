// Convolutions of more than 2^31 elements. They take up to 17 GiB, so they run only if VG_TEST_HUGE is set, as
// `./run test-all` does, and that much memory is free.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/arithmetic.h"
#include "tests/support/support.h"

// The windows reach both ends of each axis, and the stride keeps the output small.
enum { KERNEL = 3, TAPS = KERNEL * KERNEL * KERNEL, STRIDE = 4, SIDE = 1027, MOST_WEIGHTS = 16 * TAPS };

static const int64_t needed_bytes = 18LL << 30;

// Decided once, so that the cases run or are skipped together: ctest takes one skipped case for a skipped
// program.
static bool may_run;

// What Linux can give without swapping, within a container's limit.
static int64_t available_bytes(void) {
    static const char key[] = "MemAvailable:";
    int64_t bytes = vg_machine_memory();
    FILE *file = fopen("/proc/meminfo", "r");
    for (char line[128]; file && fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = vg_min(bytes, 1024 * strtoll(line + strlen(key), NULL, 10));
    if (file) fclose(file);
    return bytes;
}

// On most systems, pages of zeros take no memory until they are written.
static float *map_zeros(int64_t count) {
    void *pages = mmap(NULL, (size_t)count * sizeof(float), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(pages != MAP_FAILED);
    return pages;
}

// The first or the last `size` voxels on each axis.
static vg_tensor corner(vg_tensor volume, bool last, int64_t size) {
    for (int axis = 2; axis < 5; axis++)
        volume = vg_slice(volume, axis, last ? -size : 0, last ? INT64_MAX : size, 1);
    return volume;
}

// The input is zero but for its first and last window. The output's gradient is 2 and 3 there, and else 1.
static void check_both_ends(int64_t channels, int64_t depth, vg_conv_algorithms algorithms) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .memory_limit = 17LL << 30});
    vg_set_verify(ctx, false);
    int64_t count = channels * depth * SIDE * SIDE, weights = channels * TAPS;
    assert_true(count > 1LL << 31);
    float *voxels = map_zeros(count);
    double w_values[MOST_WEIGHTS], dw[MOST_WEIGHTS] = {0}, dx[2][MOST_WEIGHTS], y_ends[2] = {0}, w_sum = 0;
    for (int64_t i = 0; i < weights; i++) {
        w_sum += w_values[i] = (double)(1 + i % 5);
        for (int last = 0; last < 2; last++) {
            int64_t d = i / 9 % 3 + last * (depth - KERNEL), start = last ? SIDE - KERNEL : 0;
            double value = (double)(1 + i + (last ? 1000 : 0));
            voxels[((i / TAPS * depth + d) * SIDE + start + i / 3 % 3) * SIDE + start + i % 3] = (float)value;
            y_ends[last] += value * w_values[i];
            dx[last][i] = (2 + last) * w_values[i];
            dw[i] += (2 + last) * value;
        }
    }
    vg_tensor x = leaf(vg_wrap(ctx, VG_F32, VG_SHAPE(1, channels, depth, SIDE, SIDE), voxels, NULL));
    vg_tensor w =
        leaf(tensor_of(ctx, VG_F32, VG_SHAPE(1, channels, KERNEL, KERNEL, KERNEL), w_values, weights));
    vg_tensor y = vg_conv3d(x, w, VG_NONE,
                            &(vg_conv_options){.stride = {STRIDE, STRIDE, STRIDE}, .algorithms = algorithms});
    vg_tensor total = vg_sum(y), first = corner(y, false, 1), last = corner(y, true, 1);
    expect_values(first, 0, VALUES(y_ends[0]));
    expect_values(last, 0, VALUES(y_ends[1]));
    expect_values(total, 0, VALUES(y_ends[0] + y_ends[1]));

    vg_backward(vg_add(total, vg_sum(vg_add(first, vg_add(last, last)))));
    expect_values(vg_grad(w), 0, dw, weights);
    for (int end = 0; end < 2; end++) expect_values(corner(vg_grad(x), end, KERNEL), 0, dx[end], weights);
    double dx_sum = w_sum * (double)(vg_numel(y) + 3);
    expect_values(vg_sum(vg_grad(x)), 1e-6 * dx_sum, VALUES(dx_sum));
    print_message("%lld elements, %.1f GiB at the peak\n", (long long)count,
                  (double)vg_memory_statistics(ctx).peak_bytes / (1 << 30));
    vg_context_destroy(ctx);
    munmap(voxels, (size_t)count * sizeof(float));
}

static void one_channel_holds_more_than_2_to_the_31_voxels(void **state) {
    (void)state;
    if (!may_run) skip();
    check_both_ends(1, 2039, direct);
    check_both_ends(1, 2039, unfolding);
}

// The back end also changes the layout of these.
static void sixteen_channels_hold_as_many_together(void **state) {
    (void)state;
    if (!may_run) skip();
    check_both_ends(16, 131, (vg_conv_algorithms){0});
}

int main(void) {
    int64_t available = available_bytes();
    may_run = getenv("VG_TEST_HUGE") && available >= needed_bytes;
    if (!may_run)
        printf("[  SKIPPED ] test_huge: needs VG_TEST_HUGE=1 and %d GiB of free memory; %d GiB are free\n",
               (int)(needed_bytes >> 30), (int)(available >> 30));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_channel_holds_more_than_2_to_the_31_voxels),
        cmocka_unit_test(sixteen_channels_hold_as_many_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
