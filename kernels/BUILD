load("//bazel:cc.bzl", "vg_layer", "vg_library")

# What a back end may include. No back end sees another, so the reference shares no code with what it checks.
vg_library(
    name = "interface",
    hdrs = glob([
        "*.h",
        "debug/*.h",
        "fusion/*.h",
        "shared/*.h",
    ]),
    visibility = ["//kernels:__subpackages__"],
    deps = ["//core"],
)

vg_layer(
    name = "kernels",
    srcs = glob([
        "*.c",
        "debug/*.c",
        "fusion/*.c",
        "shared/*.c",
    ]),
    hdrs = [],
    used_by = ["graph"],
    deps = [
        ":interface",
        "//kernels/cpu",
        "//kernels/cuda",
        "//kernels/reference",
    ],
)

exports_files(
    ["shared/index_tables.h"],
    visibility = ["//kernels/cuda:__pkg__"],
)
