load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "io",
    used_by = [
        "data",
        "nn",
        "program",
    ],
    deps = ["//core"],
)
