// The default number of threads follows the affinity mask and a container's quota.
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#include "core/ranks/machine_share.h"
#include "os/control_groups.h"
#include "tests/support/support.h"

static void write_file(const char *name, const char *text) {
    test_path path = scratch_path(name);
    for (char *slash = strchr(path.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path.text, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path.text, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static int quota_with(const char *memberships, const char *root) {
    write_file("memberships", memberships);
    return vg_cpu_quota(scratch_path("memberships").text, scratch_path(root).text);
}

static void the_tightest_quota_of_a_group_and_its_ancestors_counts(void **state) {
    (void)state;
    write_file("v2/pods/cpu.max", "250000 100000\n");
    write_file("v2/pods/free/cpu.max", "max 100000\n");
    write_file("v2/pods/tight/cpu.max", "5000 100000\n");
    assert_int_equal(quota_with("0::/pods/free\n", "v2"), 3);
    assert_int_equal(quota_with("0::/pods/tight", "v2"), 1);
    assert_int_equal(quota_with("0::/\n", "v2"), INT_MAX);
    assert_int_equal(quota_with("nonsense\n\n0:\n", "v2"), INT_MAX);
    assert_int_equal(vg_cpu_quota(scratch_path("missing").text, scratch_path("v2").text), INT_MAX);
}

static void a_container_of_version_1_sees_its_group_as_the_root(void **state) {
    (void)state;
    write_file("v1/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
    write_file("v1/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_int_equal(quota_with("5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n0::/\n", "v1"), 4);
    write_file("v1/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(quota_with("4:cpu,cpuacct:/docker/a\n", "v1"), INT_MAX);
}

static void a_jobs_memory_limit_holds_for_its_tasks(void **state) {
    (void)state;
    write_file("slurm/job/memory.max", "8589934592\n");
    write_file("slurm/job/task/memory.max", "max\n");
    write_file("slurm/memory/job/memory.limit_in_bytes", "4096\n");
    const char *const memberships[] = {"0::/job/task\n", "3:cpu:/\n2:memory:/job/task\n", "0::/\n"};
    const int64_t limits[] = {(int64_t)8 << 30, 4096, INT64_MAX};
    for (int i = 0; i < COUNT_OF(limits); i++) {
        write_file("memberships", memberships[i]);
        assert_int_equal(vg_memory_quota(scratch_path("memberships").text, scratch_path("slurm").text),
                         limits[i]);
    }
    assert_in_range(vg_machine_memory(), 1 << 20, (int64_t)1 << 50);
}

static void one_allowed_cpu_means_one_thread(void **state) {
    cpu_set_t former, one;
    if (sched_getaffinity(0, sizeof former, &former) != 0) skip();
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(vg_find_machine_share(*state, 0).cpus, 1);
    sched_setaffinity(0, sizeof former, &former);
}

static void ranks_divide_the_cpus_that_they_have_in_common(void **state) {
    (void)state;
    const vg_rank_cpus unbound = {0, 16, INT_MAX, .cpu_set = 1}, first_socket = {3, 8, INT_MAX, .cpu_set = 1};
    const vg_rank_cpus second_socket = {3, 8, INT_MAX, .cpu_set = 2}, in_container = {6, 64, 5, .cpu_set = 1};
    const vg_rank_cpus one_core = {8, 1, INT_MAX, .cpu_set = 1};
    const vg_rank_cpus ranks[] = {unbound,      unbound,      unbound,      first_socket, second_socket,
                                  first_socket, in_container, in_container, one_core,     one_core};
    const vg_machine_share expected[] = {{0, 3, 6}, {1, 3, 5}, {2, 3, 5}, {0, 3, 4}, {1, 3, 8},
                                         {2, 3, 4}, {0, 2, 3}, {1, 2, 2}, {0, 2, 1}, {1, 2, 1}};
    for (int rank = 0; rank < COUNT_OF(ranks); rank++) {
        vg_machine_share share = vg_machine_share_of(ranks, COUNT_OF(ranks), rank);
        assert_memory_equal(&share, &expected[rank], sizeof share);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_quota_of_a_group_and_its_ancestors_counts),
        cmocka_unit_test(a_container_of_version_1_sees_its_group_as_the_root),
        cmocka_unit_test(a_jobs_memory_limit_holds_for_its_tasks),
        CONTEXT_TEST(one_allowed_cpu_means_one_thread),
        cmocka_unit_test(ranks_divide_the_cpus_that_they_have_in_common),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
