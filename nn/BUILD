load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "nn",
    deps = [
        "//io",
        "//ops",
    ],
)
