load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "metrics",
    deps = ["//core"],
)
