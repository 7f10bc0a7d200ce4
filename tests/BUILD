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
        "//tests/program/models:vg-models",
    ],
)

vg_library(
    name = "support",
    srcs = glob(["support/*.c"]),
    hdrs = glob(["*/*.h"]),
    # support.c finds the checkout, and the shared folder beside it, by the link to itself. One test reads the first file.
    data = [
        "program/exported_ops.h",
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

# CI builds every test here, but runs only those tagged "sample"; see .bazelrc.
SAMPLE = [
    "core/test_context.c",
    "kernels/test_rows.c",
    "ops/test_vg_cases.c",
]

[
    vg_test(
        name = source[source.index("/") + 1:-len(".c")],
        srcs = [source],
        linkopts = ["-Wl,--wrap=vg_pool_take"] if source.endswith("out_of_memory.c") else [],
        tags = ["sample"] if source in SAMPLE else [],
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
        tags = [
            "external",
            "sample",
        ],
    )
    for name, arguments in {
        "includes_point_down_the_layers": "includes",
        "only_os_uses_posix": "posix libvoxgrad.so",
    }.items()
]

cc_test(
    name = "test_cpp_header",
    srcs = ["compat/test_cpp_header.cpp"],
    copts = [
        "-std=c++20",
        "-pedantic",
        "-Wextra",
    ],
    linkopts = ["-lcmocka"],
    deps = ["//:voxgrad_shared"],
)

cc_test(
    name = "test_from_cpp",
    srcs = ["compat/test_from_cpp.cpp"],
    copts = [
        "-std=c++17",
        "-pedantic",
        "-Wextra",
    ],
    tags = ["sample"],
    deps = ["//:voxgrad_shared"],
)
