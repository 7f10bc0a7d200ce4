load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "io",
    used_by = ["nn"],
    deps = ["//core"],
)
