load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "core",
    used_by = [
        "io",
        "kernels",
    ],
    deps = ["//include"],
)

exports_files(
    ["map_functions.h"],
    visibility = ["//kernels/cuda:__pkg__"],
)
