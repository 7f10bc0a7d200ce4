load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "core",
    used_by = [
        "io",
        "kernels",
        "metrics",
    ],
    deps = [
        "//include",
        "//os",
    ],
)

exports_files(
    ["backend/map_functions.h"],
    visibility = ["//kernels/cuda:__pkg__"],
)
