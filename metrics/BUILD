load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "metrics",
    used_by = ["data"],
    deps = ["//core"],
)
