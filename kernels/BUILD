load("//bazel:cc.bzl", "vg_layer", "vg_library")

# What a back end may include. No back end sees another, so the reference shares no code with what it checks.
vg_library(
    name = "interface",
    hdrs = glob(["*.h"]),
    visibility = ["//kernels:__subpackages__"],
    deps = ["//core"],
)

vg_layer(
    name = "kernels",
    srcs = glob(
        ["**/*.c"],
        # Stubs for the small builds, which only CMake makes.
        exclude = ["absent/**"],
    ),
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
    ["plans.h"],
    visibility = ["//kernels/cuda:__pkg__"],
)
