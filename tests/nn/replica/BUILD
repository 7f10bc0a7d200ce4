load("//bazel:cc.bzl", "vg_test")

package(default_testonly = True)

# The tests under mpirun are CMake's alone, like the library that they test.
vg_test(
    name = "test_ranks",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = [
            "embedded_in_mpi.c",
            "test_mpirun.c",
            "under_mpi.c",
        ],
    ),
    visibility = ["//tests/kernels/cuda:__pkg__"],
    deps = ["//tests:support"],
)

filegroup(
    name = "thread_transport",
    srcs = [
        "scenarios.h",
        "threads.c",
        "threads.h",
    ],
    visibility = ["//tests/robustness/faults:__pkg__"],
)
