load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "segment",
    deps = [
        "//data",
        "//nn",
    ],
)
