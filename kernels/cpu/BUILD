load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "cpu",
    used_by = [
        "kernels",
        "kernels/cpu/variants",
    ],
    deps = ["//kernels:interface"],
)
