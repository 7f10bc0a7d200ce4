load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "ops",
    used_by = [
        "data",
        "nn",
        "program",
    ],
    deps = ["//graph"],
)
