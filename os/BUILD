load("//bazel:cc.bzl", "vg_layer")

vg_layer(
    name = "os",
    used_by = ["core"],
)
