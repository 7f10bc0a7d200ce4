load("//bazel:cc.bzl", "vg_binary")

vg_binary(
    name = "vg-bench",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//tests:__subpackages__"],
    deps = ["//:voxgrad"],
)
