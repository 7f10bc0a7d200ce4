load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "program",
    used_by = ["nn"],
    deps = [
        "//io",
        "//ops",
    ],
)
