load("@rules_cc//cc:defs.bzl", "cc_test")
load("//bazel:cc.bzl", "vg_library", "vg_test")
load("//bazel:testing.bzl", "program_folder")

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

[
    vg_test(
        name = source[source.index("/") + 1:-len(".c")],
        srcs = [source],
        linkopts = ["-Wl,--wrap=vg_pool_take"] if source.endswith("out_of_memory.c") else [],
        deps = [":support"],
    )
    for source in glob(["*/test_*.c"])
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
