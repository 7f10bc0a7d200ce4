load("@rules_cc//cc:defs.bzl", "cc_test")
load("//bazel:cc.bzl", "vg_library", "vg_test")
load("//bazel:testing.bzl", "command_test", "program_folder")

package(
    default_testonly = True,
    default_visibility = [":__subpackages__"],
)

program_folder(
    name = "bin",
    programs = [
        "//bench:vg-bench",
        "//cli:voxgrad",
        "//examples",
        "//tests/ops/cases:vg-cases",
    ],
)

vg_library(
    name = "support",
    srcs = glob(["support/*.c"]),
    hdrs = glob(["*/*.h"]),
    # support.c finds the checkout, and the shared folder beside it, by the link to itself.
    data = [
        "support/support.c",
        ":bin",
        "//include:headers",
    ],
    linkopts = ["-lcmocka"],
    local_defines = [
        'PROGRAM_DIR=\\"tests/bin\\"',
        'SOURCE_DIR=\\".\\"',
    ],
    deps = ["//:internals"],
)

# CI runs these under CMake, with and without sanitizers, and only builds them here.
SLOW = [
    "kernels/test_conv_property.c",
    "nn/test_training.c",
    "ops/test_every_op.c",
]

[
    vg_test(
        name = source[source.index("/") + 1:-len(".c")],
        srcs = [source],
        linkopts = ["-Wl,--wrap=vg_pool_take"] if source.endswith("out_of_memory.c") else [],
        tags = ["slow"] if source in SLOW else [],
        deps = [":support"],
    )
    for source in glob(["*/test_*.c"])
]

# The script finds the checkout by the link to itself. Bazel does not know of those sources, and the tag keeps it
# from reusing an old result.
[
    command_test(
        name = name,
        command = "tests/os/check-layers " + arguments,
        data = [
            "os/check-layers",
            "//:libvoxgrad.so",
        ],
        tags = ["external"],
    )
    for name, arguments in {
        "includes_point_down_the_layers": "includes",
        "only_os_uses_posix": "posix libvoxgrad.so",
    }.items()
]

cc_test(
    name = "test_from_cpp",
    srcs = ["compat/test_from_cpp.cpp"],
    copts = [
        "-std=c++17",
        "-pedantic",
        "-Wextra",
    ],
    deps = ["//:voxgrad_shared"],
)
