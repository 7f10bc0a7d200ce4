load("//bazel:cc.bzl", "vg_binary", "vg_library", "vg_test")
load("//bazel:testing.bzl", "command_test")

package(default_testonly = True)

vg_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    visibility = ["//tests/kernels/cuda:__pkg__"],
    deps = ["//kernels/cuda:nvidia"],
)

# The interpreter is slow without the vectors and fused multiply-adds of the machine that runs the tests.
COPTS = [
    "-fno-strict-aliasing",
    "-fno-trapping-math",
] + select({
    "//bazel:x86_64": ["-march=native"],
    "//conditions:default": [],
})

[
    vg_binary(
        name = name,
        srcs = srcs,
        copts = COPTS,
        linkopts = [
            "-Wl,-soname,%s,-z,nodelete,-Bsymbolic-functions" % name,
            "-lm",
            "-pthread",
        ],
        linkshared = True,
        visibility = ["//tests/kernels/cuda:__pkg__"],
        deps = [":headers"],
    )
    for name, srcs in {
        "libcublas.so.13": [
            "cublas.c",
            ":libcuda.so.1",
        ],
        "libcuda.so.1": glob(
            ["*.c"],
            exclude = [
                "cublas.c",
                "fixture.c",
                "nccl.c",
                "test_*",
            ],
        ),
        "libnccl.so.2": [
            "nccl.c",
            ":libcuda.so.1",
        ],
    }.items()
]

vg_library(
    name = "fixture",
    srcs = [
        "fixture.c",
        ":libcublas.so.13",
        ":libcuda.so.1",
    ],
    linkopts = [
        # An RPATH, unlike a RUNPATH, wins over a real driver in LD_LIBRARY_PATH.
        "-Wl,--disable-new-dtags",
        "-lcmocka",
        "-ldl",
        "-lm",
    ],
    deps = [":headers"],
)

vg_test(
    name = "test_stand_in",
    srcs = ["test_stand_in.c"],
    deps = [":fixture"],
)

vg_test(
    name = "test_stand_in_graphs",
    srcs = ["test_stand_in_graphs.c"],
    deps = [":fixture"],
)

vg_test(
    name = "test_stand_in_tensor_cores",
    srcs = ["test_tensor_cores.c"],
    deps = [":fixture"],
)

# The script `witness` runs this, with PTX that takes a download to make.
vg_binary(
    name = "test_witness",
    srcs = ["test_witness.c"],
    deps = [":fixture"],
)

vg_binary(
    name = "run_compiled",
    srcs = ["test_stand_in_compiled.c"],
    deps = [":fixture"],
)

command_test(
    name = "test_stand_in_compiled",
    command = "tests/support/stand_in/run_compiled $cuda/lib64/libnvrtc.so tests/support/stand_in/samples.cu",
    data = [
        "samples.cu",
        ":run_compiled",
    ],
    needs_from_cuda = "lib64/libnvrtc.so",
)

command_test(
    name = "check_declarations",
    command = "c++ -std=c++17 -fsyntax-only -I. -isystem $cuda/include tests/support/stand_in/check_declarations.cpp",
    data = glob(["*.h"]) + [
        "check_declarations.cpp",
        "//kernels/cuda:driver/nvidia.h",
    ],
    needs_from_cuda = "include/cublas_api.h",
)
