load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "nn",
    used_by = ["segment"],
    deps = [
        "//io",
        "//ops",
        "//program",
    ],
)
