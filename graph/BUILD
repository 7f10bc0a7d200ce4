load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "graph",
    used_by = ["ops"],
    deps = ["//kernels"],
)
