load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "reference",
    used_by = ["kernels"],
    deps = ["//kernels:interface"],
)
