load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "data",
    used_by = ["segment"],
    deps = [
        "//io",
        "//metrics",
        "//ops",
    ],
)
