load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "ops",
    used_by = ["nn"],
    deps = ["//graph"],
)
