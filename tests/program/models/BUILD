load("//bazel:cc.bzl", "vg_binary")

vg_binary(
    name = "vg-models",
    srcs = ["main.c"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//:voxgrad"],
)
